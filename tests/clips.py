"""Writing and reading small videos."""

import struct
from fractions import Fraction

import av
import numpy as np

TIME_BASE = Fraction(1, 1000)
FAST_ENCODER_OPTIONS = {
    "libx264": {"crf": "20", "preset": "veryfast"},
    "libx265": {"crf": "20", "preset": "veryfast", "x265-params": "log-level=none"},
    "libvpx-vp9": {"crf": "20"},
    "libsvtav1": {"preset": "11"},
}
# MP4 boxes that hold other boxes -> the number of bytes before the first child.
CONTAINER_BOXES = {b"moov": 0, b"trak": 0, b"edts": 0, b"mdia": 0, b"minf": 0, b"stbl": 0, b"stsd": 8}


def _write_tone(container, stream, seconds):
    sample_rate = stream.codec_context.sample_rate
    samples = np.sin(np.arange(round(seconds * sample_rate), dtype=np.float32) * (2 * np.pi * 440 / sample_rate)) / 2
    for start in range(0, len(samples), 1920):
        frame = av.AudioFrame.from_ndarray(samples[None, start : start + 1920], "fltp", "mono")
        frame.sample_rate = sample_rate
        frame.pts = start
        container.mux(stream.encode(frame))
    container.mux(stream.encode())


def write_clip(
    path,
    frames,
    times=None,
    codec="libx264",
    pixel_format="yuv420p",
    *,
    rotation=0,
    audio_codec=None,
    audio_seconds=0.5,
    tags=(),
    encoder_options=(),
    muxer=None,
    time_base=TIME_BASE,
    **muxer_options,
):
    """Encode RGB arrays or `av.VideoFrame`s. `times` are in milliseconds; by default there are 25 frames a second."""
    with av.open(str(path), "w", muxer, container_options=muxer_options) as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, 25, FAST_ENCODER_OPTIONS.get(codec, {}) | dict(encoder_options))
        stream.codec_context.pix_fmt = pixel_format
        stream.time_base = stream.codec_context.time_base = time_base
        if rotation:
            stream.set_display_rotation(rotation)
        if audio_codec:
            audio_stream = container.add_stream(audio_codec, 48000, layout="stereo")
            audio_stream.codec_context.bit_rate = 128000
        for index, image in enumerate(frames):
            frame = image
            if isinstance(image, np.ndarray):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            if not index:
                stream.codec_context.width = frame.width
                stream.codec_context.height = frame.height
            frame.pts = round((40 * index if times is None else times[index]) * TIME_BASE / time_base)
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio_codec:
            _write_tone(container, audio_stream, audio_seconds)
    return path


def read_clip(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def read_audio_packets(path):
    """Return the time and the bytes of each packet of the first audio stream."""
    with av.open(str(path)) as container:
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in container.demux(audio=0) if packet.size]


def pack_box(box_type, payload):
    return struct.pack(">I4s", len(payload) + 8, box_type) + payload


def edit_mp4_boxes(content, edit_payload):
    """Pass each box through `edit_payload(box_type, payload)`. The header must follow the media data."""
    boxes = []
    while content:
        size, box_type = struct.unpack_from(">I4s", content)
        payload = content[8:size]
        if box_type in CONTAINER_BOXES:
            start = CONTAINER_BOXES[box_type]
            payload = payload[:start] + edit_mp4_boxes(payload[start:], edit_payload)
        boxes.append(pack_box(box_type, edit_payload(box_type, payload)))
        content = content[size:]
    return b"".join(boxes)


def append_mp4_box(path, parent_type, box):
    """Append `box` to each box of `parent_type` in the MP4 file at `path`."""
    path.write_bytes(edit_mp4_boxes(path.read_bytes(), lambda name, data: data + box if name == parent_type else data))
    return path


def set_edit_list(path, *segments):
    """Make an MP4 whose tracks count 48,000 ticks a second play only the (start, duration) segments, in seconds."""
    entries = [
        struct.pack(">3I", round(duration * 1000), round(start * 48000), 1 << 16) for start, duration in segments
    ]
    payload = struct.pack(">2I", 0, len(entries)) + b"".join(entries)
    path.write_bytes(edit_mp4_boxes(path.read_bytes(), lambda name, data: payload if name == b"elst" else data))
    return path


def mark_equirectangular(path):
    """Add a Spherical Video V2 box to an H.264 MP4."""
    projection = pack_box(b"proj", pack_box(b"prhd", bytes(16)) + pack_box(b"equi", bytes(20)))
    return append_mp4_box(path, b"avc1", pack_box(b"sv3d", pack_box(b"svhd", bytes(5)) + projection))


def make_numbered_frames(count):
    """Return 96x64 RGB frames in which a white bar's position gives the index, for `read_frame_number`."""
    frames = np.full((count, 64, 96, 3), 60, np.uint8)
    for index, frame in enumerate(frames):
        frame[:, 2 * index : 2 * index + 2] = 250
    return frames


def read_frame_number(image):
    return int(image.mean(axis=(0, 2)).argmax()) // 2
