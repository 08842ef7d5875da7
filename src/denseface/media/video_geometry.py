"""How a stored video frame is displayed: cropping, pixel aspect ratio, rotation and projection."""

import struct

import av
import numpy as np

from denseface.media.frame import validate_size
from denseface.media.orientation import orient_size

# The signs of a display matrix's a, b, c and d -> the EXIF orientation that does the same.
ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
# FFmpeg's AVSphericalProjection values for an equirectangular frame, whole or with bounds.
EQUIRECTANGULAR_PROJECTIONS = (0, 2)
MAX_PIXEL_ASPECT_RATIO = 8


def get_display_matrix(frame: av.VideoFrame) -> list[int] | None:
    """Return the nine fixed-point entries of the frame's display matrix, if it has one."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return None if side_data is None else np.frombuffer(bytes(side_data), np.int32).tolist()


def get_orientation(frame: av.VideoFrame) -> int:
    """Return the EXIF orientation, from 1 to 8, that is nearest to the frame's display matrix."""
    matrix = get_display_matrix(frame)
    if matrix is None:
        return 1
    linear_part = [matrix[index] for index in (0, 1, 3, 4)]
    scale = max(*map(abs, linear_part), 1)
    a, b, c, d = (round(entry / scale) for entry in linear_part)
    return ORIENTATIONS.get((a, b, c, d), 1)


class VideoGeometry:
    """The display properties that a container stores for a whole stream."""

    def __init__(self, stream: av.VideoStream) -> None:
        side_data = stream.codec_context.coded_side_data
        self._crop_margins = struct.unpack("<4I", side_data.get("frame_cropping", bytes(16)))
        spherical = side_data.get("spherical")
        self.is_equirectangular = bool(
            spherical and struct.unpack_from("i", spherical)[0] in EQUIRECTANGULAR_PROJECTIONS
        )
        ratio = float(stream.sample_aspect_ratio or 1)
        self._pixel_aspect_ratio = ratio if 1 / MAX_PIXEL_ASPECT_RATIO <= ratio <= MAX_PIXEL_ASPECT_RATIO else 1

    @property
    def is_cropped(self) -> bool:
        """Whether the container hides margins of the coded frame, as with QuickTime's clean aperture."""
        return any(self._crop_margins)

    def crop_frame(self, frame: av.VideoFrame) -> None:
        """Remove the hidden margins in place, without copying pixels."""
        top, bottom, left, right = self._crop_margins
        if self.is_cropped and top + bottom < frame.height and left + right < frame.width:
            frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = self._crop_margins
            frame.apply_cropping(unaligned=True)

    def get_square_pixel_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return the (width, height) before rotation. The squeezed axis is stretched, so no detail is lost."""
        ratio = self._pixel_aspect_ratio
        size = (round(frame.width * max(ratio, 1)), round(frame.height / min(ratio, 1)))
        validate_size(*size)
        return size

    def get_displayed_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return the (width, height) of a cropped frame as displayed."""
        return orient_size(self.get_square_pixel_size(frame), get_orientation(frame))
