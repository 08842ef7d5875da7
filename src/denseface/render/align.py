"""Face crops: aligned to the ArcFace template, or plain boxes."""

from typing import TYPE_CHECKING, overload

import cv2
import numpy as np

from denseface.errors import UsageError
from denseface.media.images import ImageSource, read_rgb
from denseface.ops import affine, box_ops
from denseface.ops.pyramid import Pyramid
from denseface.render.canvas import ArraySource, as_faces, is_pil_image
from denseface.structures import Face, Faces
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from PIL import Image

ARCFACE_SIZE = 112
ARCFACE_LANDMARKS = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
# Where the template puts the box of a typical face.
TEMPLATE_BOX_CENTER = np.array([56.0, 60.0])
TEMPLATE_BOX_SIZE = 96.0
MAX_CROP_SIZE = 4096
MAX_MARGIN = 10


def validate_crop_options(size: int | None, margin: float | None) -> None:
    """Raise `UsageError` unless `crop` accepts these values."""
    if size is not None and not (isinstance(size, int | np.integer) and 1 <= size <= MAX_CROP_SIZE):
        raise UsageError(f"size must be an integer in [1, {MAX_CROP_SIZE}], got {size}")
    if margin is not None and not 0 <= margin <= MAX_MARGIN:
        raise UsageError(f"margin must be in [0, {MAX_MARGIN}], got {margin}")


@overload
def crop(
    image: Image.Image, faces: Faces | Face, size: int | None = None, margin: float | None = None
) -> list[Image.Image]: ...
@overload
def crop(
    image: ArraySource, faces: Faces | Face, size: int | None = None, margin: float | None = None
) -> list[Array]: ...
def crop(
    image: ImageSource, faces: Faces | Face, size: int | None = None, margin: float | None = None
) -> list[Image.Image] | list[Array]:
    """Crop each face: by default upright, 112 px square, and aligned to the ArcFace template.

    Args:
        image: A path, bytes, binary file, PIL image or RGB array.
        faces: In pixels of the image as displayed.
        size: The side of each crop in pixels, in [1, 4096].
        margin: Crop the box without aligning it, with this fraction of its width and height added on each side, in
            [0, 10]. Without `size`, it keeps its resolution and is clipped to the image. With `size`, its shorter
            side is extended to make a square, and the image's edge pixels are repeated where it lies outside.

    Returns:
        One crop per face: RGB PIL images for a PIL image, otherwise (H, W, 3) uint8 arrays.
    """
    validate_crop_options(size, margin)
    faces = as_faces(faces)
    rgb_image = read_rgb(image)
    if margin is not None and size is None:
        crops = _slice_boxes(rgb_image, box_ops.expand_boxes(faces.boxes, margin))
    else:
        size = size or ARCFACE_SIZE
        if margin is None:
            transforms = _build_template_transforms(faces)
            transforms[:, :, :2] *= ARCFACE_SIZE / size
        else:
            transforms = _build_square_transforms(box_ops.expand_boxes(faces.boxes, margin), size)
        crops = list(Pyramid(rgb_image).warp_patches(transforms, (size, size), cv2.BORDER_REPLICATE))
    if is_pil_image(image):
        from PIL import Image

        return [Image.fromarray(face_crop) for face_crop in crops]
    return crops


def _slice_boxes(image: Array, boxes: Array) -> list[Array]:
    """Copy the pixels of (N, 4) boxes, clipped to the image. A box inside the image gives at least one pixel."""
    height, width = image.shape[:2]
    pixel_boxes = np.rint(box_ops.clip_boxes(boxes, width, height)).astype(int).tolist()
    return [image[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)].copy() for x1, y1, x2, y2 in pixel_boxes]


def _build_square_transforms(boxes: Array, size: int) -> Array:
    """(N, 2, 3) crop-to-image transforms of the smallest squares around (N, 4) boxes."""
    scales = box_ops.get_box_wh(boxes).max(axis=1) / size
    return affine.build_patch_transforms(box_ops.get_centers(boxes), scales, np.zeros(len(boxes)), (size, size))


def _build_template_transforms(faces: Faces) -> Array:
    """(N, 2, 3) template-to-image transforms. A face without landmarks is positioned by its box."""
    if faces.landmarks is None:
        angles = np.zeros(len(faces)) if faces.angles is None else faces.angles
        scales = box_ops.compute_sqrt_areas(faces.boxes) / TEMPLATE_BOX_SIZE
        return affine.build_patch_transforms(box_ops.get_centers(faces.boxes), scales, angles, 2 * TEMPLATE_BOX_CENTER)
    template = ARCFACE_LANDMARKS + 0.5  # from pixel indices to continuous coordinates
    template_center = template.mean(axis=0)
    centers = faces.landmarks.mean(axis=1)
    # With points as complex numbers, the least-squares similarity from the landmarks to the template is one ratio.
    source_points = (faces.landmarks - centers[:, None]) @ (1, 1j)
    target_points = (template - template_center) @ (1, 1j)
    inverse_ratios = (np.abs(source_points) ** 2).sum(axis=1) / (source_points.conj() @ target_points + 1e-12)
    angles = -np.angle(inverse_ratios, deg=True)
    return affine.build_patch_transforms(centers, np.abs(inverse_ratios), angles, 2 * template_center)
