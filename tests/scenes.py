"""Images with faces at known positions, made from NASA's public-domain portrait in scikit-image."""

import functools

import cv2
import numpy as np
from PIL import Image
from skimage import data

from denseface.ops import box_ops

PORTRAIT_FACE_BOX = np.array([177.0, 62.0, 272.0, 178.0])  # model-labelled
PORTRAIT_EYES = np.array([[203.0, 101.0], [247.0, 103.0]])


@functools.cache
def _load_astronaut():
    return data.astronaut()


def load_portrait():
    """Return a new 512x512 RGB image with one face, at `PORTRAIT_FACE_BOX`."""
    return _load_astronaut().copy()


def load_small_portrait():
    """Return a 320x256 RGB image and its face's box. It is not square, so a wrong rotation changes its shape."""
    return _load_astronaut()[:256, 96:416].copy(), PORTRAIT_FACE_BOX - (96, 0, 96, 0)


def make_background(width, height):
    """Return a smooth RGB gradient."""
    corner_colors = np.array([[[90, 120, 150], [170, 170, 160]], [[60, 90, 70], [140, 120, 100]]], np.uint8)
    return cv2.resize(corner_colors, (width, height))


def paste_face(image, x, y, height, angle=0):
    """Paste a head into `image`, with its face `height` px high and centered at x, y. Return the upright face's box."""
    scale = height / (PORTRAIT_FACE_BOX[3] - PORTRAIT_FACE_BOX[1])
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    head = cv2.resize(_load_astronaut()[:250, 120:330], None, fx=scale, fy=scale, interpolation=interpolation)
    center = (box_ops.get_centers(PORTRAIT_FACE_BOX) - (120, 0)) * scale
    radius = round(1.6 * height)
    left, top = max(round(x) - radius, 0), max(round(y) - radius, 0)
    region = image[top : round(y) + radius, left : round(x) + radius]
    transform = cv2.getRotationMatrix2D(center.tolist(), angle, 1)
    transform[:, 2] += (x - left, y - top) - center
    region[:] = cv2.warpAffine(head, transform, region.shape[1::-1], region.copy(), borderMode=cv2.BORDER_TRANSPARENT)
    return box_ops.convert_cxcywh_to_xyxy(np.array([x, y], float), box_ops.get_box_wh(PORTRAIT_FACE_BOX) * scale)


def make_scene(width, height, *faces):
    """Return an RGB image and its (N, 4) boxes. Each face is (x, y, height) or (x, y, height, angle)."""
    image = make_background(width, height)
    return image, np.reshape([paste_face(image, *face) for face in faces], (-1, 4))


def save_image(path, image, **options):
    """Save an array with Pillow, creating missing directories, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, **options)
    return path


def assert_detected(detections, expected_boxes, iou=0.5):
    """Assert that `detections`, as `Faces` or dicts, are exactly `expected_boxes`, in any order."""
    is_faces = hasattr(detections, "boxes")
    boxes = detections.boxes if is_faces else np.reshape([face["box"] for face in detections], (-1, 4))
    expected_boxes = np.reshape(expected_boxes, (-1, 4))
    assert len(boxes) == len(expected_boxes), boxes
    if len(expected_boxes):
        assert (box_ops.compute_pairwise_iou(expected_boxes, boxes).max(axis=1) > iou).all(), boxes


def measure_detail(image, box):
    """Return the mean contrast in the center of `box`, at the scale of a face's eyes and mouth."""
    left, top, right, bottom = np.maximum(box_ops.expand_boxes(np.asarray(box), -0.1), 0).astype(int)
    region = np.asarray(image, np.float32)[top:bottom, left:right]
    thumbnail = cv2.resize(region, (16, 16), interpolation=cv2.INTER_AREA)
    low_pass = cv2.GaussianBlur(thumbnail, (0, 0), 1.5, borderType=cv2.BORDER_REPLICATE)
    return float(np.abs(thumbnail - low_pass).mean())


def assert_masked(output_image, input_image, box):
    """Assert that `box` has lost most of its detail."""
    assert measure_detail(output_image, box) < 0.25 * measure_detail(input_image, box)
