"""The pixels that `denseface.blur` writes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import assert_masked, load_small_portrait, make_scene

import denseface
from denseface import Faces
from denseface.render.blur import MaskConfig, apply_masks

NOISE = np.random.default_rng(0).integers(1, 255, (200, 240, 3), np.uint8)
FACES = Faces([[80, 60, 160, 140]], [0.9])


@given(
    st.tuples(st.floats(-20, 230), st.floats(-20, 190), st.floats(1, 150), st.floats(1, 150)),
    st.sampled_from([0, 0.1, 0.25, 1]),
    st.sampled_from(["ellipse", "rectangle"]),
)
def test_mask_is_opaque_on_every_pixel_that_the_box_touches(xywh, margin, shape):
    x, y, width, height = xywh
    box = np.array([x, y, x + width, y + height])
    output = denseface.blur(NOISE, Faces([box], [1]), "solid", margin, shape=shape)
    left, top = np.floor(box[:2] + 1e-6).clip(0).astype(int)
    right, bottom = np.ceil(box[2:] - 1e-6).clip(0).astype(int)
    assert not output[top:bottom, left:right].any()


def test_ellipse_is_feathered_outside_its_margin_only():
    output = denseface.blur(np.full((200, 240), 200, np.uint8), FACES, "solid")
    row = output[100, 120:].astype(int)
    assert not row[:60].any()
    assert (np.diff(row[60:69]) > 0).all()
    assert (row[69:] == 200).all()
    assert output[42, 62] == 200  # in the corner of the rectangle


def test_rectangle_is_the_box_with_its_margin():
    is_changed = (denseface.blur(NOISE, FACES, "solid", shape="rectangle") != NOISE).any(axis=2)
    assert is_changed[40:160, 60:180].all()
    assert is_changed.sum() == 120 * 120


@pytest.mark.parametrize("shape", ["ellipse", "rectangle"])
@pytest.mark.parametrize(("style", "max_rank"), [("blur", 9), ("mosaic", 16), ("solid", 0)])
def test_masked_face_holds_only_a_few_values_of_the_source(style, max_rank, shape):
    # The small box inside the face must not add samples of its own.
    boxes = np.array([[20.0, 20, 60, 60], [28, 28, 36, 36]])
    images = np.random.default_rng(0).random((40, 80, 80), np.float32)
    for image in images:
        apply_masks(image, boxes, MaskConfig(style, shape))
    assert np.linalg.matrix_rank(images[:, 20:60, 20:60].reshape(40, -1), tol=1e-3) == max_rank


@pytest.mark.parametrize("height", [20, 100, 600])
def test_blur_strength_grows_with_the_face(height):
    image, boxes = make_scene(1400, 1400, (700, 700, height))
    output = denseface.blur(image, Faces(boxes, [1]))
    assert_masked(output, image, boxes[0])
    assert np.array_equal(output[:150], image[:150])


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image[:, :, 0],
        lambda image: image / 255,
        lambda image: image.astype(np.uint16) * 257,
        lambda image: np.dstack([image, image[:, :, 0]]),
    ],
    ids=["gray", "float", "uint16", "rgba"],
)
def test_blur_keeps_channels_and_depth(convert):
    portrait, box = load_small_portrait()
    image = convert(portrait)
    output = denseface.blur(image, Faces([box], [1]))
    assert (output.shape, output.dtype) == (image.shape, image.dtype)
    assert_masked(output, image, box)


@pytest.mark.parametrize("style", ["blur", "mosaic"])
def test_overlapping_masks_sample_the_source_in_any_order(style):
    faces = Faces([[40, 60, 100, 120], [80, 60, 160, 140]], [0.9, 0.9])
    output = denseface.blur(NOISE, faces, style)
    assert np.array_equal(output, denseface.blur(NOISE, faces[::-1], style))
    assert np.array_equal(output[60:140, 80:160], denseface.blur(NOISE, faces[1], style)[60:140, 80:160])


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (NOISE, [255, 0, 51]),
        (NOISE // 30, [255, 0, 51]),
        (NOISE.astype(np.uint16) * 257, [65535, 0, 51 * 257]),
        (NOISE.astype(np.float32) / 255, [1, 0, 0.2]),
        (np.dstack([NOISE, NOISE[:, :, 0]]), [255, 0, 51, 255]),
        (NOISE[:, :, :1], [82]),
        (Image.fromarray(NOISE).convert("CMYK"), [0, 255, 204, 0]),
    ],
    ids=["rgb", "dark", "uint16", "float", "rgba", "gray", "cmyk"],
)
def test_solid_is_the_given_color_in_the_image_channels(image, expected):
    output = np.asarray(denseface.blur(image, FACES[0], "solid", color=(255, 0, 51)))
    assert output.dtype == np.asarray(image).dtype
    assert np.allclose(output[60:140, 80:160], expected)
    assert np.array_equal(output[:, :40], np.asarray(image)[:, :40])


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"style": "swirl"}, "style must be one of blur, mosaic, solid, got 'swirl'"),
        ({"shape": "star"}, "shape must be one of"),
        ({"margin": -1}, "margin must be"),
        ({"margin": float("nan")}, "margin must be"),
        ({"color": (0, 0, 256)}, "color must be three integers"),
        ({"color": "red"}, "color must be three integers"),
    ],
)
def test_blur_rejects_invalid_options(options, expected_message):
    with pytest.raises(denseface.UsageError, match=expected_message):
        denseface.blur(NOISE, FACES, **options)
