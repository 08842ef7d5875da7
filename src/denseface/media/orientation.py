"""Converting between stored and displayed coordinates under the eight EXIF orientations."""

import cv2

from denseface.utils.arrays import Array

EXIF_ORIENTATION_TAG = 0x0112

# EXIF orientation -> whether to transpose, and then OpenCV's flip code (1 horizontal, 0 vertical, -1 both).
_TRANSFORMS = {
    1: (False, None),
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}
_INVERSES = {6: 8, 8: 6}


def parse_orientation(tag_value: object) -> int:
    """Return the orientation from 1 to 8 in an EXIF tag's value; viewers treat any other value as 1."""
    return int(tag_value) if isinstance(tag_value, int) and tag_value in _TRANSFORMS else 1


def orient_image(stored_image: Array, orientation: int) -> Array:
    """Return an (H, W) or (H, W, C) array as displayed. Orientation 1 returns the array itself."""
    is_transposed, flip_code = _TRANSFORMS[orientation]
    image = cv2.transpose(stored_image) if is_transposed else stored_image
    if flip_code is None:
        return image
    return cv2.flip(image, flip_code, image if is_transposed else None)


def unorient_image(displayed_image: Array, orientation: int) -> Array:
    """Invert `orient_image`."""
    return orient_image(displayed_image, _INVERSES.get(orientation, orientation))


def orient_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Convert a stored (width, height) to the displayed one, or the reverse."""
    is_transposed, _ = _TRANSFORMS[orientation]
    return (size[1], size[0]) if is_transposed else size


def unorient_boxes(normalized_boxes: Array, orientation: int) -> Array:
    """Convert (N, 4) x1, y1, x2, y2 boxes from fractions of the displayed image to fractions of the stored one."""
    is_transposed, flip_code = _TRANSFORMS[orientation]
    stored_boxes = normalized_boxes.copy()
    if flip_code in (1, -1):
        stored_boxes[:, [0, 2]] = 1 - normalized_boxes[:, [2, 0]]
    if flip_code in (0, -1):
        stored_boxes[:, [1, 3]] = 1 - normalized_boxes[:, [3, 1]]
    return stored_boxes[:, [1, 0, 3, 2]] if is_transposed else stored_boxes
