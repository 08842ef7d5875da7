"""Configuring the video encoder, so that the output is displayed like the source."""

import os
import struct
from typing import Any

import av
from av.container import OutputContainer
from av.video.reformatter import ColorRange

from denseface.media.containers import ContainerConfig
from denseface.media.demuxing import VideoInput
from denseface.media.video_geometry import get_display_matrix, get_orientation

# Codec -> encoder and options. Closed captions would pass through as frame side data unless disabled.
ENCODERS: dict[str, tuple[str, dict[str, str]]] = {
    "h264": ("libx264", {"crf": "18", "preset": "veryfast", "a53cc": "0"}),
    "hevc": ("libx265", {"crf": "20", "preset": "veryfast", "a53cc": "0", "x265-params": "log-level=none"}),
    "vp9": ("libvpx-vp9", {"crf": "24", "b": "0", "cpu-used": "5", "row-mt": "1"}),
    "av1": ("libsvtav1", {"crf": "24", "preset": "9"}),
    "ffv1": ("ffv1", {}),
    "mpeg4": ("mpeg4", {"qmin": "2", "qmax": "2"}),
}
PLANAR_YUV_FORMATS = [f"yuv{sampling}p{depth}" for sampling in (420, 422, 444) for depth in ("", "10le", "12le")]
# Stream properties that PyAV can write only by copying them from a template stream of the same codec.
TEMPLATE_SIDE_DATA = {"spherical", "stereo_3d", "mastering_display_metadata", "content_light_level"}
BT709 = 1


def _get_bit_depth(frame: av.VideoFrame) -> int:
    return frame.format.components[0].bits


def is_rgb(frame: av.VideoFrame) -> bool:
    """Return whether the frame's samples are RGB, directly or through a palette."""
    return frame.format.is_rgb or frame.format.has_palette


def _select_codec(video: VideoInput, first_frame: av.VideoFrame, config: ContainerConfig) -> str:
    source_codec = video.stream.codec_context.codec.canonical_name
    # Only a template of the same codec carries the projection over.
    if source_codec in config.video_codecs or "spherical" in video.stream.codec_context.coded_side_data:
        codec = source_codec
    else:
        codec = config.video_codecs[0]
    # The VP9 encoder in PyAV's wheels has no high bit depths.
    return "av1" if codec == "vp9" and _get_bit_depth(first_frame) > 8 else codec


def select_pixel_format(frame: av.VideoFrame, encoder: av.Codec) -> str:
    """Return the planar format to edit in: the frame's own if `encoder` takes it, else the nearest."""
    supported_formats = [video_format.name for video_format in encoder.video_formats or ()]
    bit_depth = _get_bit_depth(frame)
    if encoder.name == "ffv1" and is_rgb(frame):
        return "gbrp" if bit_depth <= 8 else "gbrp16le"
    if encoder.name == "ffv1" and frame.format.name.startswith("gray"):
        return "gray" if bit_depth <= 8 else "gray16le"
    # These encoders need whole chroma samples, in each field.
    row_multiple = 4 if frame.interlaced_frame else 2
    is_odd = encoder.name.startswith("libx26") and bool(frame.width % 2 or frame.height % row_multiple)
    own_format = frame.format.name
    is_plain = own_format.replace("yuvj", "yuv") in PLANAR_YUV_FORMATS
    is_lossless_yuv = encoder.name == "ffv1" and frame.format.is_planar and own_format.startswith("yuv4")
    if own_format in supported_formats and (is_plain or is_lossless_yuv) and not is_odd:
        return own_format
    has_chroma = len(frame.format.components) >= 3 or frame.format.has_palette
    sampling = 420
    if is_odd or (has_chroma and frame.format.chroma_height(4) == 4):
        sampling = 444 if is_odd or frame.format.chroma_width(4) == 4 else 422
    depth = "10le" if bit_depth > 8 else ""
    candidates = (f"yuv{sampling}p{depth}", f"yuv420p{depth}", "yuv420p")
    return next((name for name in candidates if name in supported_formats), supported_formats[0])


def _build_hdr_parameters(frame: av.VideoFrame, encoder_name: str) -> list[str]:
    """Return the frame's HDR10 metadata in the syntax of x264, x265 or SVT-AV1."""
    mastering_key, light_key = {
        "libx264": ("mastering-display", "cll"),
        "libx265": ("master-display", "max-cll"),
        "libsvtav1": ("mastering-display", "content-light"),
    }[encoder_name]
    parameters = []
    if (mastering := frame.side_data.get("MASTERING_DISPLAY_METADATA")) is not None:
        # AVMasteringDisplayMetadata: rationals for R, G, B and white x and y, then minimum and maximum luminance.
        integers = struct.unpack_from("20i", bytes(mastering))
        values = [numerator / (denominator or 1) for numerator, denominator in zip(*[iter(integers)] * 2, strict=True)]
        if encoder_name != "libsvtav1":
            values = [round(value * 50_000) for value in values[:8]] + [round(value * 10_000) for value in values[8:]]
        parameters.append(f"{mastering_key}=" + "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values))
    if (light_level := frame.side_data.get("CONTENT_LIGHT_LEVEL")) is not None:
        parameters.append(f"{light_key}=" + "{},{}".format(*struct.unpack_from("2I", bytes(light_level))))
    return parameters


def _build_encoder_options(codec: str, first_frame: av.VideoFrame) -> dict[str, Any]:
    encoder_name, default_options = ENCODERS.get(codec, (codec, {"qmin": "2", "qmax": "2"}))
    options = dict(default_options)
    if encoder_name in ("libx264", "libx265", "libsvtav1"):
        key = f"{encoder_name.removeprefix('lib')}-params"
        if parameters := [*options.get(key, "").split(), *_build_hdr_parameters(first_frame, encoder_name)]:
            options[key] = ":".join(parameters)
    if first_frame.interlaced_frame and codec in ("h264", "mpeg4"):
        options["flags"] = "+ildct+ilme"
    return options


def _create_stream(output: OutputContainer, video: VideoInput, codec: str) -> av.VideoStream:
    decoder = video.stream.codec_context
    side_data = decoder.coded_side_data
    is_spherical = "spherical" in side_data
    # A template would also declare the cropping that is already applied, and Dolby Vision data that is dropped.
    is_template_usable = codec == decoder.codec.canonical_name and not video.geometry.is_cropped
    if output.format.name == "webm" and codec not in ("vp8", "vp9", "av1"):
        is_template_usable = False
    if is_template_usable and TEMPLATE_SIDE_DATA & side_data.keys() and (is_spherical or "dovi_conf" not in side_data):
        stream = output.add_stream_from_template(video.stream, opaque=False)
        encoder = stream.codec_context
        encoder.extradata = None
        encoder.bit_rate = 0
        encoder.level = -99  # AV_LEVEL_UNKNOWN
        encoder.framerate = video.frame_rate
        if output.format.flags & av.format.Flags.global_header.value:
            encoder.flags |= av.codec.context.Flags.global_header
        return stream
    if is_spherical:
        raise ValueError("the 360-degree projection can be kept only with the source's codec and uncropped size")
    new_stream: Any = output.add_stream(ENCODERS[codec][0], video.frame_rate)
    return new_stream


def add_video_stream(
    output: OutputContainer, config: ContainerConfig, video: VideoInput, first_frame: av.VideoFrame
) -> av.VideoStream:
    """Add a stream with the size, timing, color and display properties of `video`, and open its encoder.

    Raises:
        ValueError: The container cannot store how the video is displayed.
    """
    is_spherical = "spherical" in video.stream.codec_context.coded_side_data
    if is_spherical and not config.stores_projection:
        raise ValueError("this container cannot store the 360-degree projection; use .mp4 or .mkv")
    if get_orientation(first_frame) != 1 and not config.stores_rotation:
        raise ValueError("this container cannot store the video's rotation; use .mp4 or .mkv")
    codec = _select_codec(video, first_frame, config)
    if codec == "av1":
        os.environ.setdefault("SVT_LOG", "1")  # the encoder has no other way to silence its banner
    stream = _create_stream(output, video, codec)
    encoder = stream.codec_context
    encoder.options = _build_encoder_options(codec, first_frame)
    encoder.width = first_frame.width
    encoder.height = first_frame.height
    pixel_format = select_pixel_format(first_frame, encoder.codec)
    encoder.pix_fmt = "bgr0" if pixel_format == "gbrp" else pixel_format  # FFV1 takes 8-bit RGB only interleaved
    stream.time_base = encoder.time_base = video.stream.time_base
    encoder.thread_type = "AUTO"
    # With reordered frames, containers get the duration of a variable-rate video wrong.
    encoder.max_b_frames = 0
    encoder.field_order = video.stream.codec_context.field_order
    if video.stream.sample_aspect_ratio:
        encoder.sample_aspect_ratio = video.stream.sample_aspect_ratio
    encoder.color_primaries = first_frame.color_primaries
    encoder.color_trc = first_frame.color_trc
    if is_rgb(first_frame) and pixel_format.startswith("yuv"):
        encoder.colorspace = BT709
        encoder.color_range = ColorRange.MPEG
    else:
        encoder.colorspace = first_frame.colorspace
        encoder.color_range = first_frame.color_range
    if codec == "hevc" and output.format.name in ("mp4", "mov"):
        encoder.codec_tag = "hvc1"  # Apple's players need it
    if (matrix := get_display_matrix(first_frame)) is not None:
        stream.set_display_matrix(matrix)
    encoder.open()
    return stream
