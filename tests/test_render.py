import cv2
import numpy as np
import pytest
from PIL import Image
from scenes import load_small_portrait, make_background, make_scene

import denseface
from denseface import Faces, UsageError
from denseface.render.align import ARCFACE_LANDMARKS

IMAGE, BOX = load_small_portrait()
FACES = Faces(BOX[None], np.ones(1))
RENDER_FUNCTIONS = {
    "draw": denseface.draw,
    "blur": denseface.blur,
    "crop": lambda image, faces: denseface.crop(image, faces)[0],
}


@pytest.mark.parametrize("render", RENDER_FUNCTIONS.values(), ids=RENDER_FUNCTIONS)
def test_input_is_unchanged_and_its_type_is_kept(render):
    array = IMAGE.copy()
    pil_image = Image.fromarray(IMAGE)
    array_output = render(array, FACES)
    pil_output = render(pil_image, FACES)
    assert np.array_equal(array, IMAGE)
    assert np.array_equal(pil_image, IMAGE)
    assert isinstance(pil_output, Image.Image)
    assert np.array_equal(array_output, pil_output)
    assert not np.array_equal(array_output, IMAGE)


@pytest.mark.parametrize("render", RENDER_FUNCTIONS.values(), ids=RENDER_FUNCTIONS)
def test_one_face_equals_faces_of_one_row(detector, render):
    faces = detector(IMAGE)
    assert np.array_equal(render(IMAGE, faces[0]), render(IMAGE, faces[:1]))


@pytest.mark.parametrize("options", [{}, {"margin": 0.2}, {"margin": 0.2, "size": 64}])
def test_no_faces_give_no_crops(options):
    assert denseface.crop(IMAGE, Faces(), **options) == []


@pytest.mark.parametrize("angle", [0, 40, 90, 180, 250])
def test_crops_are_upright_and_on_the_template(detector, angle):
    image, _ = make_scene(500, 500, (250, 250, 150, angle))
    (face_crop,) = denseface.crop(image, detector(image))
    assert face_crop.shape == (112, 112, 3)
    padded = make_background(224, 224)
    padded[56:168, 56:168] = face_crop
    assert np.abs(detector(padded).landmarks[0] - 56 - ARCFACE_LANDMARKS).max() < 8


@pytest.mark.parametrize("angle", [0, 40, 250])
def test_crop_maps_known_landmarks_exactly_to_the_template(angle):
    rotation = cv2.getRotationMatrix2D((0, 0), angle, 1.2)[:, :2]
    landmarks = (ARCFACE_LANDMARKS - 56) @ rotation.T + 150
    image = np.zeros((300, 300, 3), np.uint8)
    for point in landmarks.round().astype(int).tolist():
        cv2.circle(image, point, 3, (255, 255, 255), cv2.FILLED)
    (face_crop,) = denseface.crop(image, Faces(np.array([[90, 90, 210, 210]]), np.ones(1), landmarks[None] + 0.5))
    centroids = cv2.connectedComponentsWithStats((face_crop[:, :, 0] > 127).astype(np.uint8))[3][1:]
    assert np.linalg.norm(centroids[:, None] - ARCFACE_LANDMARKS, axis=2).min(axis=0).max() < 1


def test_crops_at_the_edge_have_no_black_corners(detector):
    image = np.maximum(make_scene(200, 200, (45, 50, 90, 30))[0], 20)
    (face_crop,) = denseface.crop(image, detector(image), size=224)
    assert face_crop.shape == (224, 224, 3)
    assert face_crop.min() >= 20


def test_plain_crop_is_the_box_and_its_margin():
    (face_crop,) = denseface.crop(IMAGE, Faces(np.array([[10, 100, 110, 200]]), np.ones(1)), margin=0.2)
    assert np.array_equal(face_crop, IMAGE[80:220, 0:130])


def test_plain_crop_with_a_size_is_the_square_around_the_margin():
    faces = Faces(np.array([[100, 60, 160, 160]]), np.ones(1))
    square = IMAGE[40:180, 60:200]
    assert np.array_equal(denseface.crop(IMAGE, faces, size=140, margin=0.2)[0], square)
    half_size = cv2.resize(square, (70, 70), interpolation=cv2.INTER_AREA)
    assert np.array_equal(denseface.crop(IMAGE, faces, size=70, margin=0.2)[0], half_size)


@pytest.mark.parametrize("options", [{"size": 0}, {"size": 5000}, {"size": 1.5}, {"margin": -1}, {"margin": np.nan}])
def test_crop_rejects_invalid_options(options):
    ((name, value),) = options.items()
    with pytest.raises(UsageError, match=f"{name} must be .*, got {value}"):
        denseface.crop(IMAGE, FACES, **options)


def test_overlay_needs_a_heat_map_of_the_images_size():
    with pytest.raises(UsageError, match=r"\(256, 320\), got \(320, 256\)"):
        denseface.overlay(IMAGE, np.zeros((320, 256)))
