"""Random access to video frames by their exact index."""

import bisect
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self

import av
import numpy as np

from denseface.errors import UsageError
from denseface.media.demuxing import VideoInput, open_video
from denseface.media.error_wrapping import wrap_media_errors
from denseface.media.frame import DownscaleLimit, Frame
from denseface.media.video import FrameConverter

# In these containers, each packet is one frame and carries its presentation time.
INDEXED_DEMUXERS = ("mov", "matroska")
# Seeking in a file without an index may land after the target, so it is repeated from this much earlier.
SEEK_MARGINS_SECONDS = (0, 2)


def _index_packets(video: VideoInput) -> list[tuple[int, bool]] | None:
    """Return each frame's (timestamp, is_keyframe) without decoding; None if the packets may not match the frames."""
    if video.demuxer not in INDEXED_DEMUXERS or video.stream.codec_context.field_order > 1:  # fields may be packets
        return None
    entries: list[tuple[int, bool]] = []
    first_pts = None
    for packet in video.container.demux(video.stream):
        if packet.size:
            if packet.pts is None or (first_pts is None and not packet.is_keyframe):
                return None
            first_pts = packet.pts if first_pts is None else first_pts
            if not packet.is_discard:  # the decoder drops what an edit list cuts out
                entries.append((packet.pts, packet.is_keyframe))
    # Frames that are shown before the first keyframe may need pictures that the file lacks.
    is_decodable = first_pts is not None and all(timestamp >= first_pts for timestamp, _ in entries)
    return sorted(entries) if is_decodable and len(dict(entries)) == len(entries) else None


class SeekableVideo:
    """Reads any frame of a video, identical to what `read_video_frames` yields at that index. Not thread-safe.

    Opening reads the whole file once. It also decodes it, unless the container lists the frames.

    Attributes:
        frame_count: The number of frames.
        frame_times: (frame_count,) increasing presentation times in seconds.
        keyframe_indices: Increasing indices of the frames at which decoding can start.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        with open_video(path) as video, wrap_media_errors(path):
            entries = _index_packets(video)
        with open_video(path) as video:
            entries = entries or [(frame.pts or 0, frame.key_frame) for frame in video.iterate_frames()]
            self._converter = FrameConverter(video.geometry)
            self._is_seekable = video.stream.codec_context.pix_fmt != "pal8"  # a palette is sent only when it changes
            self._time_base = float(video.stream.time_base)
        self._timestamps = [timestamp for timestamp, _ in entries]
        self.frame_count = len(entries)
        self.frame_times = np.array(self._timestamps) * self._time_base
        self.keyframe_indices = [index for index, (_, is_keyframe) in enumerate(entries) if is_keyframe or not index]
        self._stack = ExitStack()
        self._video: VideoInput | None = None
        self._frames: Iterator[av.VideoFrame] = iter(())
        self._current: tuple[int, av.VideoFrame] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file. A later `read_frame` opens it again."""
        self._frames = iter(())
        self._current = None
        self._video = None
        self._stack.close()

    def _reopen(self) -> VideoInput:
        self.close()
        self._video = self._stack.enter_context(open_video(self._path))
        return self._video

    def _decode_after_seek(self, video: VideoInput, keyframe_index: int) -> Iterator[av.VideoFrame]:
        """Yield the frames from a keyframe on, for as long as their timestamps match the index."""
        index = keyframe_index
        has_started = False
        for packet in video.container.demux(video.stream):
            has_started = has_started or packet.is_keyframe
            if not has_started:
                continue
            for frame in video.decode_packet(packet if packet.size else None, index):
                if index == keyframe_index and frame.pts is not None and frame.pts < self._timestamps[index]:
                    continue
                if index == self.frame_count or frame.pts != self._timestamps[index]:
                    return
                frame.time_base = video.stream.time_base
                index += 1
                yield frame

    def _advance(self, next_index: int, target_index: int) -> av.VideoFrame | None:
        """Decode from the frame at `next_index` to that at `target_index`; None if the frames end before it."""
        self._current = None
        for index, frame in enumerate(self._frames, next_index):
            if index == target_index:
                self._current = (index, frame)
                return frame
        return None

    def _seek(self, keyframe_index: int, index: int) -> av.VideoFrame | None:
        video = self._video or self._reopen()
        for margin_seconds in SEEK_MARGINS_SECONDS:
            try:
                timestamp = self._timestamps[keyframe_index] - round(margin_seconds / self._time_base)
                video.container.seek(timestamp, stream=video.stream)
                self._frames = self._decode_after_seek(video, keyframe_index)
                if (frame := self._advance(keyframe_index, index)) is not None:
                    return frame
            except av.FFmpegError, ValueError:
                break  # a raw stream cannot seek
        return None

    def _decode_frame(self, index: int) -> av.VideoFrame | None:
        position = bisect.bisect_right(self.keyframe_indices, index)
        keyframe_index = self.keyframe_indices[position - 1] if position else 0
        frame = None
        if self._current is not None:
            current_index, current_frame = self._current
            if current_index == index:
                return current_frame
            if keyframe_index - 1 <= current_index < index:
                frame = self._advance(current_index + 1, index)
        if frame is None and keyframe_index and self._is_seekable:
            frame = self._seek(keyframe_index, index)
        if frame is None:
            # The stored timestamps are missing or were shifted, so only counting from the start is exact.
            frames = self._reopen().iterate_frames()
            self._frames = frames
            frame = self._advance(0, index)
        return frame

    def read_frame(self, index: int, get_max_downscale: DownscaleLimit | None = None) -> Frame:
        """Return the frame at the zero-based `index`. Stepping forward decodes no frame twice."""
        if not 0 <= index < self.frame_count:
            raise UsageError(f"index must be in [0, {self.frame_count - 1}], got {index}")
        with wrap_media_errors(self._path):
            frame = self._decode_frame(index)
            if frame is None:
                raise EOFError(f"cut off before frame {index}")
            return self._converter.convert_frame(frame, index, get_max_downscale)
