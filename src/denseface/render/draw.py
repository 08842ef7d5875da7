"""Drawing boxes, landmarks and scores."""

from typing import TYPE_CHECKING, overload

import cv2
import numpy as np

from denseface.media.images import ImageSource, read_rgb
from denseface.ops import box_ops
from denseface.render.canvas import ArraySource, OutputImage, as_faces, convert_to_source_type
from denseface.structures import Face, Faces
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from PIL import Image

BOX_COLOR = (40, 230, 90)
LANDMARK_COLORS = ((255, 70, 70), (70, 150, 255), (255, 230, 60), (255, 70, 70), (70, 150, 255))
MIN_DETAILED_FACE_SIZE = 32
# Line width and font scale are proportional to the face, with a minimum line width that is proportional to the image.
FACE_SIZE_PER_LINE_PIXEL = 60
IMAGE_SIZE_PER_LINE_PIXEL = 1200
FACE_SIZE_PER_FONT_SCALE = 220
MIN_FONT_SCALE = 0.35
TEXT_HEIGHT_PER_FONT_SCALE = 26


@overload
def draw(image: Image.Image, faces: Faces | Face) -> Image.Image: ...
@overload
def draw(image: ArraySource, faces: Faces | Face) -> Array: ...
def draw(image: ImageSource, faces: Faces | Face) -> OutputImage:
    """Draw each face's box on a copy of an image, with the landmarks and score for faces from 32 px.

    Args:
        image: A path, bytes, binary file, PIL image or RGB array.
        faces: In pixels of the image as displayed.

    Returns:
        An RGB PIL image for a PIL image, otherwise an (H, W, 3) uint8 array.
    """
    faces = as_faces(faces)
    canvas = read_rgb(image).copy()
    min_line_width = max(round(max(canvas.shape) / IMAGE_SIZE_PER_LINE_PIXEL), 1)
    for face, face_size in zip(faces, box_ops.compute_sqrt_areas(faces.boxes).tolist(), strict=True):
        left, top, right, bottom = np.rint(face.box).astype(int).tolist()
        line_width = max(round(face_size / FACE_SIZE_PER_LINE_PIXEL), min_line_width)
        cv2.rectangle(canvas, (left, top), (right, bottom), BOX_COLOR, line_width)
        if face_size < MIN_DETAILED_FACE_SIZE:
            continue
        font_scale = max(face_size / FACE_SIZE_PER_FONT_SCALE, MIN_FONT_SCALE)
        origin = (left, max(top - 3 * line_width, round(TEXT_HEIGHT_PER_FONT_SCALE * font_scale)))
        text = f"{face.score:.2f}"
        cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, BOX_COLOR, line_width, cv2.LINE_AA)
        if face.landmarks is not None:
            for point, color in zip(face.landmarks.astype(int).tolist(), LANDMARK_COLORS, strict=True):
                cv2.circle(canvas, point, line_width + 1, color, cv2.FILLED, cv2.LINE_AA)
    return convert_to_source_type(image, canvas)
