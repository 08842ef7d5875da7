"""Frames and thumbnails as JPEG, from the decoders that detection and export use, in bounded memory."""

import functools
import io
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from denseface.batch.inputs import InputFile
from denseface.media.frame import Frame
from denseface.review.readers import ReaderPool
from denseface.utils.arrays import Array, RgbImage

MAX_CACHE_BYTES = 64 * 2**20
JPEG_QUALITY = 88
THUMBNAIL_SIZE = 96
THUMBNAIL_SOURCE_SIZE = 2000
THUMBNAIL_MARGIN = 0.25
# A step back decodes from the last keyframe, so it also caches this many frames before the requested one.
BACKWARD_PREFETCH_FRAMES = 12


@dataclass(frozen=True)
class EncodedFrame:
    """A JPEG, possibly downscaled, of a frame that is `width` by `height` pixels as displayed."""

    content: bytes
    width: int
    height: int


def _encode_jpeg(image: RgbImage, max_size: int) -> bytes:
    scale = max_size / max(image.shape[:2])
    # Slight downscaling costs more than it saves, so the browser does it.
    if scale <= 0.5:
        size = [max(round(length * scale), 1) for length in image.shape[1::-1]]
        image = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


class FrameService:
    """Encodes frames and thumbnails. Thumbnails have their own readers, so they never move the viewer's decoder."""

    def __init__(self) -> None:
        self._viewer_readers = ReaderPool()
        self._thumbnail_readers = ReaderPool()
        # These are guarded by the lock of `_viewer_readers`.
        self._cache: OrderedDict[tuple[InputFile, int, int], EncodedFrame] = OrderedDict()
        self._cache_bytes = 0
        self._last_request: tuple[InputFile, int] | None = None
        # All face thumbnails of a photo are cut from one decoded copy.
        self._read_page = functools.lru_cache(maxsize=1)(self._decode_page)

    def read_video_index(self, input_file: InputFile) -> tuple[Sequence[float], Sequence[int]]:
        """Return a video's frame times in seconds from its first frame, and the indices of its keyframes."""
        from denseface.media.video_seeking import SeekableVideo

        with self._viewer_readers.acquire_reader(input_file) as reader:
            assert isinstance(reader, SeekableVideo)
            frame_times = np.asarray(reader.frame_times)
            return (frame_times - frame_times[0]).round(4).tolist(), list(map(int, reader.keyframe_indices))

    def encode_frame(self, input_file: InputFile, index: int, max_size: int) -> EncodedFrame:
        """Return a frame whose longer side is less than twice `max_size` pixels."""
        with self._viewer_readers.acquire_reader(input_file) as reader:
            is_step_back = self._last_request == (input_file, index + 1)
            self._last_request = (input_file, index)
            key = (input_file, index, max_size)
            if key not in self._cache:
                first_index = max(index - BACKWARD_PREFETCH_FRAMES, 0) if is_step_back else index
                for frame_index in range(first_index, index + 1):
                    frame = reader.read_frame(frame_index, lambda width, height: max(width, height) / max_size)
                    encoded_frame = EncodedFrame(_encode_jpeg(frame.image, max_size), frame.width, frame.height)
                    self._store_frame((input_file, frame_index, max_size), encoded_frame)
            self._cache.move_to_end(key)
            return self._cache[key]

    def encode_thumbnail(self, input_file: InputFile, index: int, box: Array | None) -> bytes:
        """Return a small JPEG of a frame, or of a square around the (4,) `box` in displayed pixels."""

        def get_max_downscale(width: int, height: int) -> float:
            return (min(width, height) if box is None else max(box[2:] - box[:2])) / THUMBNAIL_SIZE

        if not input_file.is_video and box is not None:
            frame = self._read_page(input_file, index)
        elif input_file.is_video and box is None and index == 0:
            from denseface.media.video import read_video_frames

            # Unlike seeking, this needs no index of the whole file.
            with closing(read_video_frames(input_file.path, get_max_downscale)) as frames:
                frame = next(frames)
        else:
            with self._thumbnail_readers.acquire_reader(input_file) as reader:
                frame = reader.read_frame(index, get_max_downscale)
        if box is None:
            return _encode_jpeg(frame.image, 2 * THUMBNAIL_SIZE)
        return _encode_jpeg(_crop_square(frame.image, box * frame.image.shape[1] / frame.width), THUMBNAIL_SIZE)

    def close(self) -> None:
        """Close all open files."""
        self._thumbnail_readers.close()
        self._viewer_readers.close()

    def _decode_page(self, input_file: InputFile, index: int) -> Frame:
        with self._thumbnail_readers.acquire_reader(input_file) as reader:
            return reader.read_frame(index, lambda width, height: max(width, height) / THUMBNAIL_SOURCE_SIZE)

    def _store_frame(self, key: tuple[InputFile, int, int], frame: EncodedFrame) -> None:
        if self._cache.setdefault(key, frame) is frame:
            self._cache_bytes += len(frame.content)
        while self._cache_bytes > MAX_CACHE_BYTES and len(self._cache) > 1:
            self._cache_bytes -= len(self._cache.popitem(last=False)[1].content)


def _crop_square(image: RgbImage, box: Array) -> RgbImage:
    """Return the square around a (4,) box with a margin, shifted and shrunk to lie inside the image."""
    image_size = np.array(image.shape[1::-1])
    side = int(np.clip(max(box[2:] - box[:2]) * (1 + 2 * THUMBNAIL_MARGIN), 1, min(image_size)))
    left, top = np.clip((box[:2] + box[2:] - side) / 2, 0, image_size - side).astype(int)
    return image[top : top + side, left : left + side]
