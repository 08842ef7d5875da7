"""Faces across the seam and near the poles of 360-degree images and video."""

import cv2
import numpy as np
import pytest
from clips import read_clip, write_clip
from PIL import Image, PngImagePlugin
from scenes import make_background, make_scene

import denseface
from denseface.anonymization.panorama import has_panorama_seam

WIDTH, HEIGHT = 768, 384
FOCAL_LENGTH = 200
GPANO_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" GPano:ProjectionType="equirectangular"/>'
    "</rdf:RDF></x:xmpmeta>"
)


def make_panorama(longitude_degrees, latitude_degrees, has_horizon=False):
    """Return an equirectangular image with one face in the given direction, and the mask of the face's center."""
    view, ((left, top, right, bottom),) = make_scene(240, 240, (120, 120, 90))
    longitudes = np.radians((np.arange(WIDTH) + 0.5) / WIDTH * 360 - 180 - longitude_degrees)
    latitudes = np.radians(90 - (np.arange(HEIGHT)[:, None] + 0.5) / HEIGHT * 180)
    pitch = np.radians(latitude_degrees)
    horizontal = np.cos(latitudes) * np.cos(longitudes)
    depths = np.maximum(horizontal * np.cos(pitch) + np.sin(latitudes) * np.sin(pitch), 1e-3)
    x = 120 + FOCAL_LENGTH * np.cos(latitudes) * np.sin(longitudes) / depths
    y = 120 - FOCAL_LENGTH * (np.sin(latitudes) * np.cos(pitch) - horizontal * np.sin(pitch)) / depths
    image = np.full((HEIGHT, WIDTH, 3), 120, np.uint8)
    image[HEIGHT // 2 :] = 70 if has_horizon else 120
    maps = (x.astype(np.float32), y.astype(np.float32))
    cv2.remap(view, *maps, cv2.INTER_LINEAR, image, cv2.BORDER_TRANSPARENT)
    return image, (x > left + 8) & (x < right - 8) & (y > top + 10) & (y < bottom - 10)


@pytest.mark.parametrize("is_tagged", [True, False])
@pytest.mark.parametrize(
    ("longitude", "latitude"), [(180, 0), (174, 10), (-175, -30), (0, -70), (40, 55), (178, 72), (90, 88), (0, -90)]
)
def test_face_is_masked_in_any_direction(tmp_path, longitude, latitude, is_tagged):
    image, face_mask = make_panorama(longitude, latitude, has_horizon=not is_tagged)
    tags = PngImagePlugin.PngInfo()
    if is_tagged:
        tags.add_itxt("XML:com.adobe.xmp", GPANO_XMP)
    Image.fromarray(image).save(tmp_path / "a.png", pnginfo=tags, compress_level=1)
    denseface.anonymize(tmp_path / "a.png", tmp_path / "b.png", style="solid", color=(0, 255, 0), workers=1)
    is_masked = (np.array(Image.open(tmp_path / "b.png")) == (0, 255, 0)).all(axis=2)
    assert is_masked[face_mask].all()
    assert is_masked.sum() < 7 * face_mask.sum()


def test_face_that_crosses_the_seam_of_a_video_stays_masked(tmp_path):
    panoramas = [make_panorama(longitude, 0, has_horizon=True) for longitude in range(166, 195, 4)]
    source = write_clip(tmp_path / "a.mp4", [image for image, _ in panoramas])
    denseface.anonymize(source, tmp_path / "b.mp4", style="solid", workers=1)
    for frame, (_, face_mask) in zip(read_clip(tmp_path / "b.mp4"), panoramas, strict=True):
        luma = frame.to_ndarray(format="gray")
        assert luma[face_mask].max() < 20
        assert luma[:, 120:-120].min() > 50


def test_ordinary_wide_images_have_no_seam():
    assert not has_panorama_seam(make_background(WIDTH, HEIGHT))
    assert not has_panorama_seam(np.pad(make_background(WIDTH - 20, HEIGHT), ((0, 0), (10, 10), (0, 0))))
