"""Reading video frames in order, as displayed."""

import os
from collections.abc import Generator

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from denseface.media.deinterlacing import deinterlace, is_interlaced
from denseface.media.demuxing import open_video
from denseface.media.error_wrapping import wrap_media_errors
from denseface.media.frame import DownscaleLimit, Frame, list_downscale_factors
from denseface.media.orientation import orient_image, orient_size
from denseface.media.video_geometry import VideoGeometry, get_orientation
from denseface.utils.arrays import RgbImage

# Up to this size, threads add a third to the CPU time of a conversion that takes a millisecond.
MAX_SINGLE_THREAD_PIXELS = 1920 * 1088


class FrameConverter:
    """Converts the decoded frames of one stream to RGB as displayed."""

    def __init__(self, geometry: VideoGeometry) -> None:
        self._geometry = geometry
        self._reformatter = VideoReformatter()

    def _convert_to_rgb(self, frame: av.VideoFrame, width: int, height: int) -> RgbImage:
        thread_count = 1 if frame.width * frame.height <= MAX_SINGLE_THREAD_PIXELS else 0  # 0 is automatic
        rgb_frame = self._reformatter.reformat(
            frame, width, height, "rgb24", interpolation="AREA", threads=thread_count
        )
        return np.asarray(rgb_frame.to_ndarray())

    def convert_frame(self, frame: av.VideoFrame, index: int, get_max_downscale: DownscaleLimit | None) -> Frame:
        """Return `frame` deinterlaced, with square pixels, rotated, and downscaled as far as is allowed."""
        orientation = get_orientation(frame)
        width, height = self._geometry.get_square_pixel_size(frame)
        displayed_size = orient_size((width, height), orientation)
        allowed_factors = list_downscale_factors(*displayed_size, get_max_downscale)
        factor = max(factor for factor in allowed_factors if width % factor == height % factor == 0)
        size = (width // factor, height // factor)
        has_two_fields = is_interlaced(frame)
        if has_two_fields:
            # Scaling vertically would blend the fields, so it comes last. An RGB frame is the decoder's own.
            image = self._convert_to_rgb(frame, size[0], frame.height).copy()
            deinterlace(image)
            if size[1] != frame.height:
                interpolation = cv2.INTER_AREA if size[1] < frame.height else cv2.INTER_LINEAR
                image = np.asarray(cv2.resize(image, size, interpolation=interpolation))
        else:
            image = self._convert_to_rgb(frame, *size)
        return Frame(
            orient_image(image, orientation),
            *displayed_size,
            downscale_factor=factor,
            index=index,
            time=float(frame.time or 0),
            is_equirectangular=self._geometry.is_equirectangular,
            is_interlaced=has_two_fields,
        )


def read_video_frames(
    path: str | os.PathLike[str], get_max_downscale: DownscaleLimit | None = None
) -> Generator[Frame]:
    """Decode every frame of a video, with its index and its time in seconds.

    Args:
        path: The video file.
        get_max_downscale: Limits the downscaling during conversion to RGB; None gives the full size.

    Raises:
        MediaError: The file is not a video, or is cut off or damaged; the frames before the damage are yielded.
    """
    with open_video(path) as video, wrap_media_errors(path):
        converter = FrameConverter(video.geometry)
        for index, frame in enumerate(video.iterate_frames()):
            yield converter.convert_frame(frame, index, get_max_downscale)
