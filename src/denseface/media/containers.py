"""What each container that is written can hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ContainerConfig:
    """The capabilities of one FFmpeg muxer.

    Attributes:
        video_codecs: The codecs that a source may keep. The first replaces any other.
        audio_encoder: Encodes audio that the container cannot take as it is.
        audio_codecs: If not empty, the only codecs that are tried for copying.
        stores_rotation: Whether it stores a display matrix.
        stores_projection: Whether it stores a 360-degree projection.
    """

    video_codecs: tuple[str, ...]
    audio_encoder: str = "aac"
    audio_codecs: tuple[str, ...] = ()
    stores_rotation: bool = True
    stores_projection: bool = True


CONTAINERS = {
    "mp4": ContainerConfig(("h264", "hevc", "vp9")),
    "mov": ContainerConfig(("h264", "hevc")),
    "3gp": ContainerConfig(("h264",), stores_projection=False),
    "matroska": ContainerConfig(("h264", "hevc", "vp9", "ffv1"), "flac"),
    "webm": ContainerConfig(("vp9",), "libopus"),
    # AVI has no timestamps, and those of H.264 would be guessed one frame late, so MPEG-4 stays.
    "avi": ContainerConfig(
        ("h264", "mpeg4", "vp9", "ffv1"), "pcm_s16le", stores_rotation=False, stores_projection=False
    ),
    "mpegts": ContainerConfig(("h264", "hevc"), stores_rotation=False, stores_projection=False),
    # FFmpeg aborts the process when it writes some other audio codecs to FLV.
    "flv": ContainerConfig(
        ("h264", "hevc"), "aac", ("aac", "mp3", "nellymoser", "speex"), stores_rotation=False, stores_projection=False
    ),
}
