"""The one table of file formats, used for finding, reading and writing."""

import os
import re
from dataclasses import dataclass
from typing import Literal

type MediaType = Literal["image", "video"]

HEADER_BYTES = 1024
CAMERA_RAW_MESSAGE = "camera raw files are not supported; export the photo first"


@dataclass(frozen=True)
class FileFormat:
    """One row of the format table.

    Attributes:
        name: The name used in messages and in the documentation.
        media_type: Whether the image or the video reader opens it.
        suffixes: Lower-case file name suffixes, the usual one first.
        signature: A regular expression that matches the start of a file; None if only the suffix identifies it.
        reader: For images a module in `codecs`, for video an FFmpeg demuxer; None if the format is refused.
        writer: For images a module in `codecs`, for video an FFmpeg muxer; None if the format is not written.
    """

    name: str
    media_type: MediaType
    suffixes: tuple[str, ...]
    signature: bytes | None
    reader: str | None = None
    writer: str | None = None

    @property
    def refusal_message(self) -> str:
        """The error text for a format without a reader."""
        return CAMERA_RAW_MESSAGE if self is CAMERA_RAW else f"{self.name} files are not supported; convert it first"


def _define(
    name: str,
    media_type: MediaType,
    suffixes: str,
    signature: bytes | None,
    reader: str | None = None,
    writer: str | None = None,
) -> FileFormat:
    return FileFormat(name, media_type, tuple(suffixes.split()), signature, reader, writer)


JPEG = _define("JPEG", "image", ".jpg .jpeg .jpe .jfif .mpo .insp", rb"\xff\xd8\xff", "jpeg", "jpeg")
PNG = _define("PNG", "image", ".png .apng", rb"\x89PNG", "png", "png")
TIFF = _define("TIFF", "image", ".tif .tiff", rb"II[*+]\0|MM\0[*+]", "tiff", "tiff")
CAMERA_RAW = _define(
    "Camera raw",
    "image",
    ".dng .cr2 .cr3 .crw .nef .nrw .arw .sr2 .srf .raf .rw2 .rwl .orf .pef .srw .x3f .mrw .3fr .iiq .erf .kdc .gpr",
    rb"II\*\0.{4}CR\x02|.{4}ftypcrx |II\x1a\0\0\0HEAPCCDR|FUJIFILMCCD-RAW|IIR[OS]\x08|MMOR\0|IIU\0|FOVb|\0MRM",
)
MP4 = _define("MP4", "video", ".mp4 .m4v", rb".{4}ftyp(?!M4[ABP])", "mov", "mp4")
MATROSKA = _define("Matroska", "video", ".mkv", rb"\x1aE\xdf\xa3", "matroska", "matroska")
MOTION_JPEG = _define("Motion JPEG", "video", ".mjpeg .mjpg", None, "mjpeg,jpeg_pipe,mpjpeg")

# The first matching signature wins, so a specific one precedes a general one.
FORMATS = (
    JPEG,
    PNG,
    _define("WebP", "image", ".webp", rb"RIFF.{4}WEBP", "webp", "webp"),
    _define("AVIF", "image", ".avif", rb".{4}ftyp(avi[fs]|m[is]f1.{4,32}avi[fs])", "avif", "avif"),
    _define("HEIC", "image", ".heic .heif .hif", rb".{4}ftyp(hei|hev|mif|msf)", "heif", "heif"),
    CAMERA_RAW,
    TIFF,
    _define("GIF", "image", ".gif", rb"GIF8[79]a", "gif", "gif"),
    _define("BMP", "image", ".bmp", rb"BM.{4}\0\0\0\0", "bmp", "bmp"),
    _define("PPM", "image", ".ppm .pgm .pnm .pbm", rb"P[1-6]\s+(#|\d+\s+\d)", "ppm", "ppm"),
    _define("JPEG 2000", "image", ".jp2 .jpf .jpx", rb"\0\0\0\x0cjP  ", "jpeg2000", "jpeg2000"),
    _define("JPEG 2000 codestream", "image", ".j2k .j2c", rb"\xffO\xffQ", "jpeg2000"),
    _define("JPEG XL", "image", ".jxl", rb"\0\0\0\x0cJXL |\xff\x0a", "jpegxl", "jpegxl"),
    _define("Photoshop", "image", ".psd", rb"8BPS\0", "other"),
    _define("QOI", "image", ".qoi", rb"qoif", "other"),
    _define("TGA", "image", ".tga", None, "other"),
    _define("PCX", "image", ".pcx", None, "other"),
    _define("OpenEXR", "image", ".exr", rb"v/1\x01"),
    _define("Radiance HDR", "image", ".hdr", rb"#\?(RADIANCE|RGBE)"),
    _define("JPEG XR", "image", ".jxr .wdp", rb"II\xbc\x01"),
    _define("DICOM", "image", ".dcm", rb".{128}DICM"),
    _define("QuickTime", "video", ".mov", rb".{4}ftypqt|\0.{3}(moov|wide)|.{4}mdat.*\0", "mov", "mov"),
    _define("3GP", "video", ".3gp", rb".{4}ftyp3g", "mov", "3gp"),
    MP4,
    _define("WebM", "video", ".webm", rb"\x1aE\xdf\xa3.{,40}webm", "matroska", "webm"),
    MATROSKA,
    _define("AVI", "video", ".avi", rb"RIFF.{4}AVI", "avi", "avi"),
    _define("MPEG-TS", "video", ".ts .mts .m2ts .m2t", rb"(?=.*\0)(.{4})?(G.{187}(.{4})?){3}G", "mpegts", "mpegts"),
    _define("FLV", "video", ".flv", rb"FLV\x01", "flv", "flv"),
    _define("MPEG-PS", "video", ".mpg .mpeg .vob .mod", rb"\0\0\x01\xba", "mpeg"),
    _define("MPEG video stream", "video", ".m1v .m2v", rb"\0\0\x01\xb3", "mpegvideo"),
    _define("ASF", "video", ".wmv .asf", rb"0&\xb2u\x8ef\xcf\x11", "asf"),
    _define("Ogg", "video", ".ogv .ogg", rb"OggS.*(\x80theora|OVP80|\x01video)", "ogg"),
    _define("MXF", "video", ".mxf", rb"\x06\x0e\+4\x02\x05\x01\x01", "mxf"),
    _define("DV", "video", ".dv .dif", rb"\x1f\x07\0[\x3f\xbf]", "dv"),
    _define("H.264 stream", "video", ".h264 .264", rb"\0\0\0\x01[\x27\x47\x67][BMXdnz\xf4]", "h264"),
    _define("HEVC stream", "video", ".hevc .h265 .265", rb"\0\0\0\x01@\x01", "hevc"),
    MOTION_JPEG,
    _define("RealMedia", "video", ".rmvb .rm", rb"\.RMF\0", "rm"),
    _define("Dahua", "video", ".dav", rb"(DHAV|DAHUA).*\0", "dhav"),
    _define("IVF", "video", ".ivf", rb"DKIF\0", "ivf"),
    _define("Y4M", "video", ".y4m", rb"YUV4MPEG2 ", "yuv4mpegpipe"),
    _define("RED raw", "video", ".r3d", rb".{4}RED[12]\x04"),
)

_FORMATS_BY_SUFFIX = {suffix: file_format for file_format in FORMATS for suffix in file_format.suffixes}
_READABLE = {suffix: entry.media_type for suffix, entry in _FORMATS_BY_SUFFIX.items() if entry.reader}
IMAGE_SUFFIXES = frozenset(suffix for suffix, media_type in _READABLE.items() if media_type == "image")
VIDEO_SUFFIXES = frozenset(suffix for suffix, media_type in _READABLE.items() if media_type == "video")

# Source code, audio and other data use these suffixes too, so only a signature identifies such a file.
_AMBIGUOUS_SUFFIXES = frozenset({".ts", ".mod", ".ogg", ".hdr", ".dif", ".rm"})
# Audio files that share a container with video.
_AUDIO_SUFFIXES = frozenset({".m4a", ".m4b", ".mka", ".weba", ".wma", ".3ga"})
# A signature and a suffix that together mean another format.
_REFINEMENTS = {(TIFF, CAMERA_RAW), (JPEG, MOTION_JPEG)}
_APPLE_DOUBLE_SIGNATURE = b"\0\5\x16\7"


def get_suffix(path: str | os.PathLike[str]) -> str:
    """Return the last suffix of `path` in lower case, with its dot."""
    return os.path.splitext(path)[1].lower()


def get_format_by_suffix(path: str | os.PathLike[str]) -> FileFormat | None:
    """Return the format that the suffix of `path` names, without opening the file."""
    return _FORMATS_BY_SUFFIX.get(get_suffix(path))


def identify_format(header: bytes, path: str | os.PathLike[str] = "") -> FileFormat | None:
    """Identify a format by its signature, or else by the suffix, so that a damaged file is reported.

    Args:
        header: The first `HEADER_BYTES` bytes of the file.
        path: The file's name, if it has one.
    """
    suffix = get_suffix(path)
    named_format = _FORMATS_BY_SUFFIX.get(suffix)
    for file_format in FORMATS:
        if file_format.signature and re.match(file_format.signature, header, re.DOTALL):
            if file_format.media_type == "video" and suffix in _AUDIO_SUFFIXES:
                return None
            return named_format if (file_format, named_format) in _REFINEMENTS else file_format
    if suffix in _AMBIGUOUS_SUFFIXES or header.startswith(_APPLE_DOUBLE_SIGNATURE):
        return None
    return named_format


def detect_format(path: str | os.PathLike[str]) -> FileFormat | None:
    """Identify the file at `path`. A pipe or device, which can be read only once, is identified by its suffix."""
    if not os.path.isfile(path):
        return identify_format(b"", path)
    try:
        with open(path, "rb", buffering=0) as file:
            header = file.read(HEADER_BYTES)
    except OSError:
        header = b""  # the reader reports the cause
    return identify_format(header, path)


def detect_media_type(path: str | os.PathLike[str]) -> MediaType | None:
    """Return "image" or "video", also for a refused format, or None for a file that is neither."""
    file_format = detect_format(path)
    return file_format.media_type if file_format else None
