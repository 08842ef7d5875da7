"""Conversions between what callers pass to the rendering functions and the arrays that they work on."""

import os
import sys
from typing import IO, TYPE_CHECKING, TypeIs

import numpy as np

from denseface.media.images import ArrayLike, ImageSource, is_array_source, read_rgb
from denseface.structures import Face, Faces
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from PIL import Image

type OutputImage = Array | Image.Image
# Every image source but a PIL image. These give arrays.
type ArraySource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | ArrayLike


def as_faces(faces: Faces | Face) -> Faces:
    """Accept one `Face` wherever `Faces` is expected."""
    return Faces.from_face(faces) if isinstance(faces, Face) else faces


def is_pil_image(source: object) -> TypeIs[Image.Image]:
    """An `isinstance` check that does not import Pillow, which is slow to import."""
    module = sys.modules.get("PIL.Image")
    return isinstance(source, getattr(module, "Image", ()))


def read_native_image(source: ImageSource) -> tuple[Array, str]:
    """Return a copy of an image as displayed, and its PIL mode.

    An array or PIL image keeps its channels and depth. A file is read as (H, W, 3) uint8 RGB.
    """
    if is_pil_image(source):
        from denseface.media.pil_images import read_native_array

        return read_native_array(source)
    rgb_image = read_rgb(source)  # also validates an array
    return (np.asarray(source).copy() if is_array_source(source) else rgb_image), "RGB"


def convert_to_source_type(source: ImageSource, image: Array, mode: str = "RGB") -> OutputImage:
    """Return `image` as a PIL image of `mode` if `source` is a PIL image, otherwise unchanged."""
    if not is_pil_image(source):
        return image
    from PIL import Image

    return Image.frombytes(mode, image.shape[1::-1], image.tobytes())
