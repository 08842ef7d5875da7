"""Writing a video again like the original, with its frames edited in their own pixel format."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.video.frame import PictureType
from av.video.reformatter import Colorspace, VideoReformatter

from denseface.errors import MediaError
from denseface.media import formats
from denseface.media.audio import AudioWriter, can_copy_audio
from denseface.media.containers import CONTAINERS
from denseface.media.deinterlacing import is_interlaced
from denseface.media.demuxing import Packet, VideoInput, open_video
from denseface.media.error_wrapping import wrap_encoder_errors
from denseface.media.metadata import filter_video_tags
from denseface.media.output_formats import get_output_format
from denseface.media.video_encoding import add_video_stream, is_rgb, select_pixel_format
from denseface.media.video_geometry import get_orientation
from denseface.utils.arrays import Array
from denseface.utils.atomic import atomic_output_path

PROBE_PACKET_COUNT = 8
MAX_PROBE_ITEMS = 2000
BLU_RAY_AUDIO_CODECS = ("pcm_bluray", "ac3", "eac3", "dts", "truehd")


def _get_planes(frame: av.VideoFrame) -> list[Array]:
    dtype = np.uint16 if frame.format.components[0].bits > 8 else np.uint8
    planes: Any = frame.planes
    return [
        np.ndarray((plane.height, plane.width), dtype, plane, strides=(plane.line_size, dtype().itemsize))
        for plane in planes
    ]


@dataclass(frozen=True, eq=False)
class EditableVideoFrame:
    """A frame on its way to the encoder.

    Attributes:
        planes: Writable (H, W) uint8 or uint16 arrays as stored. Each covers the whole frame at its own resolution.
        orientation: The EXIF orientation under which the planes are displayed.
        width: Displayed width in pixels, as in `Frame`.
        height: Displayed height in pixels, as in `Frame`.
        is_equirectangular: Whether the video is tagged as a 360-degree projection.
    """

    planes: list[Array]
    orientation: int
    width: int
    height: int
    is_equirectangular: bool
    _frame: av.VideoFrame

    @property
    def is_interlaced(self) -> bool:
        """Whether the planes hold two fields."""
        return is_interlaced(self._frame)

    def convert_color(self, rgb: tuple[int, int, int]) -> list[int]:
        """Convert an 8-bit RGB color to one sample value for each plane."""
        frame = self._frame
        swatch = av.VideoFrame.solid(16, 16, rgb, "rgb24")
        swatch.colorspace = frame.colorspace  # without arguments, the conversion takes the source's matrix
        converted = swatch.reformat(format=frame.format.name, dst_color_range=frame.color_range)
        return [int(plane[0, 0]) for plane in _get_planes(converted)]


type VideoEdit = Callable[[EditableVideoFrame], None]


class _FrameWriter:
    """Edits and encodes the frames of one video."""

    def __init__(self, output: OutputContainer, muxer: str, video: VideoInput, first_frame: av.VideoFrame) -> None:
        self._output = output
        self._geometry = video.geometry
        self._stream = add_video_stream(output, CONTAINERS[muxer], video, first_frame)
        self._pixel_format = select_pixel_format(first_frame, self._stream.codec_context.codec)
        self._reformatter = VideoReformatter()
        self._durations: dict[int | None, int] = {}

    def prepare_frame(self, frame: av.VideoFrame) -> tuple[av.VideoFrame, EditableVideoFrame]:
        """Return a frame in the encoder's size and format whose pixels the decoder does not need, and its planes."""
        encoder = self._stream.codec_context
        is_converted_to_yuv = is_rgb(frame) and self._pixel_format.startswith("yuv")
        converted = self._reformatter.reformat(
            frame,
            encoder.width,
            encoder.height,
            self._pixel_format,
            dst_colorspace=Colorspace.ITU709 if is_converted_to_yuv else None,
            src_color_range=frame.color_range,
            dst_color_range=encoder.color_range,
        )
        converted.make_writable()
        converted.pict_type = PictureType.NONE  # the encoder would obey the source's frame types
        width, height = self._geometry.get_displayed_size(frame)
        orientation = get_orientation(frame)
        is_equirectangular = self._geometry.is_equirectangular
        return converted, EditableVideoFrame(
            _get_planes(converted), orientation, width, height, is_equirectangular, converted
        )

    def encode_frame(self, frame: av.VideoFrame | None) -> None:
        """Encode and write a frame; None flushes the encoder."""
        # Encoders drop a frame's duration, and that of the last frame sets the duration of the video.
        if frame is not None:
            self._durations[frame.pts] = frame.duration
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._output.mux(packet)


def _read_first_audio_packets(video: VideoInput, streams: list[av.AudioStream]) -> dict[int, list[Packet]]:
    packets: dict[int, list[Packet]] = {stream.index: [] for stream in streams}
    with suppress(av.FFmpegError):  # the full pass reports damage
        for _, packet in zip(range(MAX_PROBE_ITEMS), video.container.demux(), strict=False):
            if all(len(stream_packets) >= PROBE_PACKET_COUNT for stream_packets in packets.values()):
                break
            if packet.size and packet.stream_index in packets:
                packets[packet.stream_index].append(packet)
    return packets


def _list_audio_streams(video: VideoInput) -> list[av.AudioStream]:
    """Return the audio streams but those that FFmpeg cannot identify, such as an iPhone's second, spatial one."""
    all_streams = video.container.streams.audio
    streams = [stream for stream in all_streams if stream.codec_context is not None]
    if all_streams and not streams:
        raise MediaError(f"{os.fspath(video.path)}: its audio codec is not supported; drop the audio to convert it")
    return streams


def _build_muxer_options(muxer: str, target: Path, video: VideoInput, audio: list[av.AudioStream]) -> dict[str, str]:
    if muxer == "matroska":
        return {"avoid_negative_ts": "disabled"}
    if muxer == "mpegts" and formats.get_suffix(target) in (".mts", ".m2ts"):
        is_blu_ray = all(stream.codec_context.codec.canonical_name in BLU_RAY_AUDIO_CODECS for stream in audio)
        return {"mpegts_m2ts_mode": "1"} if is_blu_ray else {}
    if video.stream.codec_context.coded_side_data.keys() & {"spherical", "stereo_3d"}:
        return {"strict": "unofficial"}  # the MP4 muxer otherwise omits these boxes
    return {}


@contextmanager
def _open_output(target: Path, muxer: str, options: dict[str, str]) -> Iterator[OutputContainer]:
    with atomic_output_path(target) as temporary_path, temporary_path.open("wb") as file:
        output = av.open(file, "w", muxer, container_options=options)
        try:
            yield output
        except BaseException:
            with suppress(av.FFmpegError, OSError):  # the first error is the cause
                output.close()
            raise
        output.close()


def rewrite_video(
    path: str | os.PathLike[str],
    target: str | os.PathLike[str],
    edits: Iterable[VideoEdit],
    *,
    keep_location: bool = False,
    drop_audio: bool = False,
) -> None:
    """Write a copy with edited frames, atomically. Streams other than the video and the audio are dropped.

    Args:
        path: The source video.
        target: The output path, whose suffix selects the container.
        edits: Exactly one function for each frame of `read_video_frames`, which changes its planes in place.
        keep_location: Whether to keep the GPS position.
        drop_audio: Whether to leave out every audio stream.

    Raises:
        UsageError: No video format is written under the suffix of `target`.
        MediaError: The source cannot be read.
        OutputError: The container cannot hold the video, or the file cannot be written.
    """
    muxer = get_output_format(target, "video").writer
    assert muxer is not None
    if os.path.exists(path) and not os.path.isfile(path):
        raise MediaError(f"{os.fspath(path)}: a video is read more than once, so it must be a regular file")
    with open_video(path) as video:
        first_frame = next(video.iterate_frames())
    with open_video(path) as video:
        audio_streams = [] if drop_audio else _list_audio_streams(video)
        options = _build_muxer_options(muxer, Path(target), video, audio_streams)
        first_packets = _read_first_audio_packets(video, audio_streams)
        audio_encoders = {
            stream.index: None
            if can_copy_audio(stream, first_packets[stream.index], muxer, options)
            else CONTAINERS[muxer].audio_encoder
            for stream in audio_streams
        }
    with (
        open_video(path) as video,
        wrap_encoder_errors(target, OSError, av.FFmpegError),
        _open_output(Path(target), muxer, options) as output,
    ):
        with wrap_encoder_errors(target, ValueError):
            output.metadata.update(filter_video_tags(video.container.metadata, keep_location))
            frame_writer = _FrameWriter(output, muxer, video, first_frame)
            audio_writers = {
                stream.index: AudioWriter(output, stream, audio_encoders[stream.index])
                for stream in video.container.streams.audio
                if stream.index in audio_encoders
            }
        for frame, edit in zip(_route_audio(video, audio_writers), edits, strict=True):
            converted, editable = frame_writer.prepare_frame(frame)
            edit(editable)
            frame_writer.encode_frame(converted)
        frame_writer.encode_frame(None)
        for audio_writer in audio_writers.values():
            audio_writer.flush()


def _route_audio(video: VideoInput, audio_writers: dict[int, AudioWriter]) -> Iterator[av.VideoFrame]:
    """Yield the frames, and write the audio packets between them."""
    for item in video.iterate_items():
        if isinstance(item, av.VideoFrame):
            yield item
        elif item.stream_index in audio_writers:
            audio_writers[item.stream_index].write_packet(item)
