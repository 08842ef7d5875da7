"""The metadata that an anonymized file keeps. Only listed tags pass, so no thumbnail or maker's preview can."""

from collections.abc import Mapping

from PIL import Image
from PIL.ExifTags import IFD, Base

_MAIN_TAGS = (
    Base.Make,
    Base.Model,
    Base.Orientation,
    Base.DateTime,
    Base.Copyright,
    Base.XResolution,
    Base.YResolution,
    Base.ResolutionUnit,
)
_EXIF_IFD_TAGS = (
    Base.DateTimeOriginal,
    Base.DateTimeDigitized,
    Base.OffsetTimeOriginal,
    Base.ExposureTime,
    Base.FNumber,
    Base.ISOSpeedRatings,
    Base.FocalLength,
    Base.ColorSpace,
    Base.LensModel,
)
_VIDEO_TAGS = ("creation_time", "language")


def filter_exif(exif: Image.Exif, keep_location: bool) -> Image.Exif:
    """Return the camera, exposure, date and copyright tags of `exif`, and the GPS tags if `keep_location`."""
    filtered = Image.Exif()
    filtered.update({tag: exif[tag] for tag in _MAIN_TAGS if tag in exif})
    exif_ifd = exif.get_ifd(IFD.Exif)
    if allowed_tags := {tag: exif_ifd[tag] for tag in _EXIF_IFD_TAGS if tag in exif_ifd}:
        filtered[IFD.Exif] = allowed_tags
    if keep_location and exif.get_ifd(IFD.GPSInfo):
        filtered[IFD.GPSInfo] = exif.get_ifd(IFD.GPSInfo)
    try:
        filtered.tobytes()
    except Exception:  # some software writes tags with the wrong type, which must not fail the image
        return Image.Exif()
    return filtered


def filter_video_tags(tags: Mapping[str, str], keep_location: bool) -> dict[str, str]:
    """Return the creation time and language among a container's or stream's tags, and the location if asked."""
    filtered = {name: value for name, value in tags.items() if name.lower() in _VIDEO_TAGS}
    locations = [value for name, value in tags.items() if name.lower().endswith(("location", "location.iso6709"))]
    if keep_location and locations:
        filtered["location"] = locations[0]
    return filtered
