"""Opening a video, and decoding its frames onto one increasing timeline."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer

from denseface.errors import MediaError
from denseface.media import formats
from denseface.media.error_wrapping import wrap_media_errors
from denseface.media.frame import validate_size
from denseface.media.timeline import Timeline
from denseface.media.video_geometry import VideoGeometry

type Packet = av.Packet[Any]

# Playlists and the like are not in the table: they would make FFmpeg open other files or addresses.
DEMUXERS = ",".join(entry.reader for entry in formats.FORMATS if entry.media_type == "video" and entry.reader)
# Concatenating files of these formats gives a valid file whose timestamps jump.
JOINABLE_DEMUXERS = ("mpegts", "mpeg")
# These state their duration in the header, so a shorter file is cut off.
STATED_DURATION_DEMUXERS = ("mov", "matroska", "avi", "asf", "flv", "mxf")
# Recorders and DVDs split these at any byte, so a file may start and end within a frame.
SPLITTABLE_DEMUXERS = ("mpeg", "mpegvideo", "h264", "hevc")
MAX_PARTIAL_FRAMES = 2
DEFAULT_FRAME_RATE = Fraction(25)
MAX_MISSING_SECONDS = 0.5


def _open_container(path: str | os.PathLike[str], stack: ExitStack) -> InputContainer:
    file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
    header = file.peek(formats.HEADER_BYTES)[: formats.HEADER_BYTES]
    if not header:
        raise MediaError("the file is empty")
    file_format = formats.identify_format(header, path)
    if file_format and not file_format.reader:
        raise MediaError(file_format.refusal_message)
    try:
        restrictions = {"format_whitelist": DEMUXERS, "protocol_whitelist": "none"}
        return stack.enter_context(av.open(file, "r", container_options=restrictions))
    except av.FFmpegError as error:
        raise MediaError("not a video, or it is damaged or cut off") from error


def _find_video_stream(container: InputContainer) -> av.VideoStream:
    for stream in container.streams.video:
        if stream.disposition & av.stream.Disposition.attached_pic:
            continue
        decoder: av.VideoCodecContext | None = stream.codec_context
        if decoder is None:
            raise MediaError("its video codec is not supported")
        validate_size(max(decoder.width, 1), max(decoder.height, 1))
        decoder.thread_type = "AUTO"
        return stream
    raise MediaError("holds no video")


class VideoInput:
    """An open video file and its first video stream that is not cover art."""

    def __init__(self, path: str | os.PathLike[str], container: InputContainer) -> None:
        self.path = path
        self.container = container
        self.stream = _find_video_stream(container)
        self.geometry = VideoGeometry(self.stream)
        self.demuxer = container.format.name.partition(",")[0]
        self.frame_rate = self.stream.guessed_rate or DEFAULT_FRAME_RATE
        self._has_decoded = False
        self._damage_position: int | None = None

    def _validate_integrity(self, is_damaged: bool, packet_count: int) -> None:
        if self.demuxer == "mpegts":
            return  # a transport stream is made to survive lost packets, and a join looks like one
        is_splittable = self.demuxer in SPLITTABLE_DEMUXERS
        if is_damaged and self._damage_position is None and (self._has_decoded or not is_splittable):
            self._damage_position = packet_count
        if self._damage_position is None:
            return
        if not is_splittable or packet_count > self._damage_position + MAX_PARTIAL_FRAMES:
            raise MediaError(f"cut off or damaged at frame {self._damage_position}")

    def decode_packet(self, packet: Packet | None, packet_count: int) -> list[av.VideoFrame]:
        """Return the cropped frames that the `packet_count`-th packet completes; None flushes the decoder."""
        try:
            frames = self.stream.decode(packet)
            is_damaged = (packet is not None and packet.is_corrupt) or any(frame.decode_error_flags for frame in frames)
        except av.InvalidDataError:
            frames = []
            is_damaged = True
        self._validate_integrity(is_damaged, packet_count)
        self._has_decoded = self._has_decoded or bool(frames)
        for frame in frames:
            self.geometry.crop_frame(frame)
        return frames

    def _validate_duration(self, end_seconds: float, packet_count: int) -> None:
        stated_seconds = (self.container.duration or 0) / av.time_base
        is_short = end_seconds < stated_seconds - MAX_MISSING_SECONDS and packet_count != self.stream.frames
        if is_short and self.demuxer in STATED_DURATION_DEMUXERS:
            raise MediaError(f"cut off: it ends after {end_seconds:.1f} of {stated_seconds:.1f} seconds")

    def _iterate_raw_items(self) -> Iterator[av.VideoFrame | Packet]:
        timeline = Timeline() if self.demuxer in JOINABLE_DEMUXERS else None
        packet_count = 0
        end_seconds = 0.0
        repeat_pts = None
        last_frame = None
        for packet in self.container.demux():
            is_video = packet.stream_index == self.stream.index
            is_audio = packet.stream is not None and packet.stream.type == "audio"
            if timeline and (is_video or is_audio):
                timeline.shift_packet(packet)
            if packet.pts is not None and packet.time_base:
                end_seconds = max(end_seconds, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if is_video and packet.size:
                packet_count += 1
                repeat_pts = None
                for last_frame in self.decode_packet(packet, packet_count):
                    yield last_frame
            elif is_video and packet.pts is not None:
                repeat_pts = packet.pts  # an empty packet repeats the previous frame, but would flush the decoder
            elif is_audio and packet.size:
                yield packet
        for last_frame in self.decode_packet(None, packet_count):
            yield last_frame
        if last_frame is None:
            raise MediaError("holds no frames")
        self._validate_duration(end_seconds, packet_count)
        if repeat_pts is not None:
            # Without its last repetition, the video would end early.
            last_frame.pts = repeat_pts
            yield last_frame

    def iterate_items(self) -> Iterator[av.VideoFrame | Packet]:
        """Yield the decoded frames, with strictly increasing timestamps, and the audio packets, in file order.

        The frames must not be modified. A cut-off or damaged file ends in a `MediaError`.
        """
        time_base = self.stream.time_base
        default_duration = max(round(1 / self.frame_rate / time_base), 1)
        previous_pts = None
        next_pts = 0
        with wrap_media_errors(self.path):
            for item in self._iterate_raw_items():
                if isinstance(item, av.VideoFrame):
                    if item.pts is None or (previous_pts is not None and item.pts <= previous_pts):
                        item.pts = next_pts
                    item.time_base = time_base
                    previous_pts = item.pts
                    next_pts = item.pts + (item.duration or default_duration)
                yield item

    def iterate_frames(self) -> Iterator[av.VideoFrame]:
        """Yield the frames of `iterate_items`."""
        return (item for item in self.iterate_items() if isinstance(item, av.VideoFrame))


@contextmanager
def open_video(path: str | os.PathLike[str]) -> Iterator[VideoInput]:
    """Open a video file. Errors raised inside the block pass unchanged."""
    with ExitStack() as stack:
        with wrap_media_errors(path):
            video = VideoInput(path, _open_container(path, stack))
        yield video
