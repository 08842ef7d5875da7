"""Carrying audio over: copied if the container takes it, and otherwise encoded again."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import av
from av.container import OutputContainer
from av.filter import Graph

from denseface.media.containers import CONTAINERS
from denseface.media.demuxing import Packet
from denseface.media.metadata import filter_video_tags

BIT_RATE_PER_CHANNEL = 96_000
DEFAULT_SAMPLE_RATE = 48_000
MAX_PRIMING_SECONDS = 0.1
CHANNEL_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}


def _copy_packet(packet: Packet, stream: av.stream.Stream) -> Packet:
    copy: Packet = av.Packet(bytes(packet))
    copy.stream = stream
    copy.time_base = packet.time_base
    copy.pts = packet.pts
    copy.dts = packet.dts
    copy.duration = packet.duration
    return copy


def can_copy_audio(source: av.AudioStream, packets: Sequence[Packet], muxer: str, options: Mapping[str, str]) -> bool:
    """Return whether the first `packets` of `source` still decode after a round trip through `muxer`.

    A muxer's codec list is no guide: some reject a listed codec, and MPEG-TS stores any as unplayable data.
    """
    allowed_codecs = CONTAINERS[muxer].audio_codecs
    if allowed_codecs and source.codec_context.codec.canonical_name not in allowed_codecs:
        return False
    buffer = io.BytesIO()
    try:
        with av.open(buffer, "w", muxer, container_options=options) as output:
            stream = output.add_stream_from_template(source)
            output.start_encoding()
            output.mux([_copy_packet(packet, stream) for packet in packets])
        if not packets:
            return True
        with av.open(io.BytesIO(buffer.getvalue()), "r", "mov" if muxer in ("mp4", "3gp") else muxer) as written:
            decoder = written.streams.audio[0].codec_context
            is_same_codec = decoder is not None and decoder.codec.id == source.codec_context.codec.id
            return is_same_codec and bool(list(written.decode(audio=0)))
    except av.FFmpegError, ValueError, IndexError:
        return False


class AudioWriter:
    """Writes one audio stream of the source to the output.

    Args:
        output: The container, before its header is written.
        source: The input stream.
        encoder_name: The encoder to use; None copies the packets.
    """

    def __init__(self, output: OutputContainer, source: av.AudioStream, encoder_name: str | None) -> None:
        self._output = output
        self._source = source
        self._is_copied = encoder_name is None
        self._stream = (
            self._add_encoded_stream(encoder_name) if encoder_name else output.add_stream_from_template(source)
        )
        self._stream.metadata.update(filter_video_tags(source.metadata, keep_location=False))
        self._previous_dts: int | None = None
        self._next_pts = 0
        self._has_played = False
        self._graph: Graph | None = None
        self._graph_input: tuple[str, str, int] | None = None

    def _add_encoded_stream(self, encoder_name: str) -> av.AudioStream:
        decoder = self._source.codec_context
        supported_rates = av.Codec(encoder_name, "w").audio_rates
        is_rate_supported = not supported_rates or decoder.sample_rate in supported_rates
        sample_rate = decoder.sample_rate if is_rate_supported and decoder.sample_rate else DEFAULT_SAMPLE_RATE
        layout = av.AudioLayout(CHANNEL_LAYOUTS.get(decoder.layout.nb_channels, "stereo"))
        stream: Any = self._output.add_stream(encoder_name, sample_rate, layout=layout)
        if encoder_name == "flac" and decoder.format and decoder.format.bits > 16:
            stream.codec_context.format = "s32"
        stream.codec_context.bit_rate = min(BIT_RATE_PER_CHANNEL, 4 * sample_rate) * layout.nb_channels
        return stream

    def _is_playable(self, packet: Packet) -> bool:
        """Reject packets that an edit list cuts out, and those that overlap earlier ones after a join."""
        # Discarded packets just before the start prime the decoder.
        is_priming = not self._has_played and (packet.pts or 0) * packet.time_base > -MAX_PRIMING_SECONDS
        if packet.is_discard and not is_priming:
            return False
        if packet.dts is not None:
            if self._previous_dts is not None and packet.dts <= self._previous_dts:
                return False
            self._previous_dts = packet.dts
        self._has_played = self._has_played or not packet.is_discard
        return True

    def _build_graph(self, frame: av.AudioFrame) -> Graph:
        """Return a filter that resamples for the encoder, and fills gaps so that the audio stays synchronized."""
        encoder: Any = self._stream.codec_context
        graph = Graph()
        source = graph.add_abuffer(
            sample_rate=frame.sample_rate, format=frame.format.name, layout=frame.layout.name, time_base=frame.time_base
        )
        conversion = f"{encoder.sample_rate}:osf={encoder.format.name}:ochl={encoder.layout.name}:async=1"
        graph.link_nodes(source, graph.add("aresample", conversion), graph.add("abuffersink")).configure()
        return graph

    def _encode_filtered_frames(self, frame: av.AudioFrame | None) -> None:
        if self._graph is None:
            return
        self._graph.push(frame)
        while True:
            try:
                filtered_frame: Any = self._graph.pull()
            except av.BlockingIOError, av.EOFError:
                return
            self._output.mux(self._stream.encode(filtered_frame))

    def _encode_packet(self, packet: Packet | None) -> None:
        try:
            frames = self._source.decode(packet)
        except av.InvalidDataError:
            return  # a recording may start or end within a packet; the filter fills the gap
        for frame in frames:
            frame.time_base = self._source.time_base
            if frame.pts is None:  # as in the frames that a decoder holds back until the end
                frame.pts = self._next_pts
            self._next_pts = frame.pts + round(frame.samples / frame.sample_rate / float(frame.time_base))
            frame_layout = (frame.format.name, frame.layout.name, frame.sample_rate)
            if frame_layout != self._graph_input:
                self._encode_filtered_frames(None)
                self._graph = self._build_graph(frame)
                self._graph_input = frame_layout
            self._encode_filtered_frames(frame)

    def write_packet(self, packet: Packet) -> None:
        """Write the next packet of the source stream."""
        if not self._is_playable(packet):
            return
        if self._is_copied:
            packet.stream = self._stream
            self._output.mux(packet)
        else:
            self._encode_packet(packet)

    def flush(self) -> None:
        """Write what the decoder, filter and encoder still hold."""
        if not self._is_copied:
            self._encode_packet(None)
            self._encode_filtered_frames(None)
            self._output.mux(self._stream.encode(None))
