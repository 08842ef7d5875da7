import io
import struct
import subprocess
import sys
import warnings
import zlib

import av
import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import simplejpeg
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import assert_detected, load_small_portrait, make_scene

from denseface import MediaError
from denseface.media import images
from denseface.media.exposure import build_exposure_views
from denseface.media.orientation import orient_image, unorient_boxes, unorient_image

pillow_heif.register_heif_opener()
IMAGE, BOX = load_small_portrait()


def encode_image(image, pillow_format, **options):
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, pillow_format, **options)
    return buffer.getvalue()


def encode_tiff(*pages):
    """Encode (array, options) pairs."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for array, options in pages:
            writer.write(array, **options)
    return buffer.getvalue()


def compute_mean_error(image, expected):
    return np.abs(image.astype(int) - expected).mean()


@pytest.mark.parametrize(
    ("pillow_format", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "L", {}),
        *(("PNG", mode, {}) for mode in ("RGB", "RGBA", "P", "L", "LA")),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {"lossless": True}),
        ("AVIF", "RGB", {"speed": 10}),
        ("HEIF", "RGB", {}),
        *(("TIFF", mode, {}) for mode in ("CMYK", "F", "P", "1", "YCbCr", "LA")),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "YCbCr", {"compression": "jpeg"}),
        ("TIFF", "1", {"compression": "group4"}),
        ("BMP", "RGB", {}),
        ("GIF", "P", {}),
        ("PPM", "RGB", {}),
        ("JPEG2000", "RGB", {}),
        ("JPEG2000", "L", {"no_jp2": True}),
        ("QOI", "RGB", {}),
    ],
)
def test_format_is_identified_by_content_and_decoded_as_pillow_does(tmp_path, pillow_format, mode, options):
    path = tmp_path / "été, =1 '写真'.TXT"
    path.write_bytes(encode_image(Image.fromarray(IMAGE).convert(mode), pillow_format, **options))
    expected = np.asarray(Image.open(path).convert("RGB"))
    assert compute_mean_error(images.read_rgb(path), expected) < 0.6


@pytest.mark.parametrize("use_container", [False, True])
def test_jpeg_xl_is_read(use_container):
    assert np.array_equal(
        images.read_rgb(imagecodecs.jpegxl_encode(IMAGE, effort=1, usecontainer=use_container)), IMAGE
    )


def test_tiff_with_separate_planes_is_read():
    content = encode_tiff((IMAGE.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}))
    assert np.array_equal(images.read_rgb(content), IMAGE)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm", ".jp2"])
@pytest.mark.parametrize("is_gray", [False, True])
@pytest.mark.parametrize("gain", [4, 16, 257])
def test_10_12_and_16_bit_data_in_a_16_bit_file_gives_the_8_bit_image(suffix, is_gray, gain):
    expected = IMAGE[..., [1, 1, 1]] if is_gray else IMAGE
    samples = (expected[..., 0] if is_gray else expected[..., ::-1]).astype(np.uint16) * gain
    parameters = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    assert compute_mean_error(images.read_rgb(cv2.imencode(suffix, samples, parameters)[1].tobytes()), expected) < 1


@pytest.mark.parametrize("offset", [0, 8000, 32768, 64000])
@pytest.mark.parametrize("defect", ["none", "hot pixel", "hot column", "caption"])
def test_offset_and_saturated_pixels_do_not_change_the_levels(offset, defect):
    samples = IMAGE.astype(np.uint16) * 4 + offset
    if defect == "hot pixel":
        samples[250, 5] = 65535
        samples[252, 9] = 40000
    elif defect == "hot column":
        samples[:, 5] = 65000
    elif defect == "caption":
        samples[236:, :18] = 65535
    assert compute_mean_error(images.read_rgb(samples)[:, 20:], IMAGE[:, 20:]) < 1.5


def test_small_lit_region_in_a_dark_16_bit_image_is_not_clipped():
    image = np.full((1500, 1500, 3), 2, np.uint8)
    image[:32, :40] = IMAGE[::8, ::8]
    assert np.array_equal(images.read_rgb(image.astype(np.uint16) * 257), image)


@pytest.mark.parametrize("gain", [0.06, 0.02])
@pytest.mark.parametrize(("black_level", "has_lamp"), [(0, False), (0, True), (16, False)])
def test_face_in_an_underexposed_image_is_detected(detector, gain, black_level, has_lamp):
    noise = np.random.default_rng(0).normal(0, 0.5, IMAGE.shape)
    dark_image = np.clip(IMAGE * gain + noise + black_level + 0.5, 0, 255).astype(np.uint8)
    if has_lamp:
        dark_image[:50, -50:] = 255
    assert_detected(detector(dark_image), BOX)


def test_lit_face_in_a_dark_scene_is_detected_once(detector):
    image = np.full((480, 640, 3), 3, np.uint8)
    image[:128, :160] = IMAGE[::2, ::2]
    assert len(build_exposure_views(image)) == 2
    assert_detected(detector(image), BOX / 2)


@pytest.mark.parametrize("image", [IMAGE, 0 * IMAGE])
def test_normal_and_black_images_are_scanned_once(image):
    assert len(build_exposure_views(image)) == 1


def test_transparent_parts_are_shown_on_white():
    assert images.read_rgb(np.array([[[0, 100, 255, 0], [0, 100, 255, 51]]], np.uint8)).tolist() == [
        [[255, 255, 255], [204, 224, 255]]
    ]


@pytest.mark.parametrize("pillow_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_image_is_read_as_displayed(pillow_format, orientation):
    displayed = cv2.resize(IMAGE, (80, 64), interpolation=cv2.INTER_AREA)
    stored = unorient_image(displayed, orientation)
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encode_image(stored, pillow_format, exif=exif.tobytes(), speed=10)
    for source in (content, Image.open(io.BytesIO(content))):
        assert compute_mean_error(images.read_rgb(source), displayed) < 8
    assert images.read_displayed_size(content) == (80, 64)
    assert images.read_image_geometry(content) == (stored.shape[1], stored.shape[0], orientation)


@given(st.integers(1, 8), st.integers(0, 6), st.integers(0, 3))
def test_unorient_boxes_agrees_with_orient_image(orientation, left, top):
    displayed = np.zeros((6, 10), np.uint8)
    displayed[top : top + 2, left : left + 3] = 1
    stored = unorient_image(displayed, orientation)
    assert np.array_equal(orient_image(stored, orientation), displayed)
    normalized_box = unorient_boxes(np.array([[left, top, left + 3, top + 2]]) / (10, 6, 10, 6), orientation)[0]
    rows, columns = stored.nonzero()
    expected = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert normalized_box * np.tile(stored.shape[::-1], 2) == pytest.approx(expected)


@pytest.mark.parametrize("pillow_format", ["TIFF", "GIF", "PNG", "WEBP", "MPO", "HEIF", "AVIF"])
def test_every_page_is_read_in_order(pillow_format):
    levels = [40, 120, 200]
    first_page, *other_pages = (Image.new("RGB", (64, 64), (level,) * 3) for level in levels)
    content = encode_image(first_page, pillow_format, save_all=True, append_images=other_pages, speed=10)
    frames = list(images.read_frames(content))
    assert [frame.index for frame in frames] == [0, 1, 2]
    assert [frame.image.mean() for frame in frames] == pytest.approx(levels, abs=2)
    assert images.read_frame_at(content, 2).image.mean() == pytest.approx(200, abs=2)
    with pytest.raises(MediaError, match=r"index must be in \[0, 2\], got 3"):
        images.read_frame_at(content, 3)


@pytest.mark.parametrize("second_image", ["preview", "gray gain map", "tagged gain map", "missing"])
def test_jpeg_preview_or_gain_map_is_not_a_frame(second_image):
    extra = Image.fromarray(IMAGE).convert("L" if second_image == "gray gain map" else "RGB")
    if second_image == "tagged gain map":
        extra.encoderinfo = {"xmp": b"<HDRGainMap:HDRGainMapVersion>"}
    content = bytearray(encode_image(IMAGE, "MPO", save_all=True, append_images=[extra]))
    entry = Image.open(io.BytesIO(content)).mpinfo[0xB002][1]
    if second_image == "preview":
        type_offset = content.index(struct.pack("<II", entry["Size"], entry["DataOffset"])) - 4
        struct.pack_into("<I", content, type_offset, 0x010002)
    elif second_image == "missing":
        del content[-entry["Size"] :]
    assert len(list(images.read_frames(content))) == 1


@pytest.mark.parametrize("is_thumbnail_first", [False, True])
def test_tiff_thumbnail_is_not_a_page(is_thumbnail_first):
    pages = [(IMAGE, {}), (IMAGE[::4, ::4], {"subfiletype": 1})]
    (frame,) = images.read_frames(encode_tiff(*(reversed(pages) if is_thumbnail_first else pages)))
    assert np.array_equal(frame.image, IMAGE)


@pytest.mark.parametrize("pillow_format", ["JPEG", "PNG", "TIFF"])
def test_downscaled_decoding_keeps_the_displayed_size(pillow_format):
    image, _ = make_scene(1001, 753, (700, 400, 200))
    frame = images.read_frame(encode_image(image, pillow_format), lambda width, height: 5)
    assert (frame.width, frame.height, frame.downscale_factor) == (1001, 753, 4)
    expected = cv2.resize(image[:752, :1000], (250, 188), interpolation=cv2.INTER_AREA)
    assert compute_mean_error(frame.image[:188, :250], expected) < 2


@pytest.mark.parametrize("is_progressive", [False, True])
@pytest.mark.parametrize(
    "ending", [b"", bytes(700) + b"\xff\xd9", b"\0\0\0\x18ftypmp42" + bytes(600) + b"\xff\x9c video"]
)
def test_jpeg_with_complete_scans_and_an_irregular_ending_is_read(is_progressive, ending):
    content = encode_image(IMAGE, "JPEG", progressive=is_progressive)
    assert np.array_equal(images.read_rgb(content[:-2] + ending), images.read_rgb(content))


@pytest.mark.parametrize(
    "segment",
    [
        pytest.param(b"\xff\xe2\0\x14ICC_PROFILE\0\2\1data", id="ICC chunk out of sequence"),
        pytest.param(b"\xff\xe2\0\x14ICC_PROFILE\0\1\2data", id="ICC chunk missing"),
        pytest.param(b"\xff\xe0\0\x10JFIF\0\2\1\0\0\1\0\1\0\0", id="unknown JFIF version"),
        pytest.param(b"\xff\xfe\0\3a" + bytes(5), id="padding between segments"),
    ],
)
def test_jpeg_with_an_irregular_header_is_read_unless_truncated(segment):
    content = encode_image(IMAGE, "JPEG")
    irregular_content = content[:2] + segment + content[2:]
    assert np.array_equal(images.read_rgb(irregular_content), images.read_rgb(content))
    with pytest.raises(MediaError):
        images.read_rgb(irregular_content[: len(content) // 2])


def test_jpeg_with_unusual_subsampling_is_read():
    # No encoder here writes chroma planes of different shapes, so a header is relabeled at the same block count.
    encoder = av.CodecContext.create("mjpeg", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 320, 256, "yuvj444p", 1
    content = bytearray(encoder.encode(av.VideoFrame.from_ndarray(IMAGE, "rgb24"))[0])
    start = content.index(b"\xff\xc0\0\x11")
    assert content[start + 11 : start + 18 : 3] == b"\x12\x12\x12"
    content[start + 7 : start + 9] = struct.pack(">H", 640)
    content[start + 14] = 0x21
    with pytest.raises(ValueError, match="subsampling"):
        simplejpeg.decode_jpeg_header(content)
    assert np.array_equal(images.read_rgb(content), np.asarray(Image.open(io.BytesIO(content))))


@pytest.mark.parametrize("hole_size", [1024, 4096, 8192])
@pytest.mark.parametrize("is_optimized", [False, True])
def test_jpeg_with_zeroed_sectors_is_an_error(hole_size, is_optimized):
    # Zeros are valid codes. The decoder notices them because they hold another number of blocks than the lost data.
    content = bytearray(encode_image(IMAGE, "JPEG", quality=85, optimize=is_optimized))
    content[4096 : 4096 + hole_size] = bytes(hole_size)
    with pytest.raises(MediaError, match="damaged"):
        images.read_rgb(content)


@pytest.mark.parametrize("pillow_format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "JPEG2000"])
@pytest.mark.parametrize("fraction", [0, 0.002, 0.6])
def test_empty_or_truncated_file_is_an_error(tmp_path, pillow_format, fraction):
    content = encode_image(IMAGE, pillow_format, speed=10)
    path = tmp_path / "broken.img"
    path.write_bytes(content[: int(len(content) * fraction)])
    with pytest.raises(MediaError, match=r"broken\.img: .*" + ("" if fraction else "empty")):
        images.read_rgb(path)


def test_tiff_without_its_last_page_is_an_error():
    content = encode_tiff((IMAGE, {}), (IMAGE[:100], {}))
    with pytest.raises(MediaError, match="cut off after page 1"):
        images.read_rgb(content[: tifffile.TiffFile(io.BytesIO(content)).pages[1].offset])


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("missing.jpg", r"missing\.jpg: No such file"),
        (".", "directory"),
        ("https://example.com/a.jpg", "URLs are not read"),
        (np.zeros((3, 20, 30), np.uint8), "permute"),
        (encode_tiff((IMAGE, {"extratags": [(0xC612, "B", 4, b"\1\4\0\0")]})), "camera raw"),
        (b"II*\0\x10\0\0\0CR\x02\0" + bytes(100), "camera raw"),
        (b"v/1\x01" + bytes(100), "OpenEXR files are not supported"),
    ],
    ids=["missing", "directory", "URL", "channels first", "DNG", "CR2", "OpenEXR"],
)
def test_error_names_the_cause(source, expected_message):
    with pytest.raises(MediaError, match=expected_message):
        images.read_rgb(source)


@pytest.mark.parametrize("size", [18_000, 60_000])
def test_image_over_the_limit_is_refused_from_its_header(size):
    header = b"IHDR" + struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    jpeg = encode_image(IMAGE, "JPEG").replace(struct.pack(">BHH", 8, 256, 320), struct.pack(">BHH", 8, size, size))
    for content in (png, jpeg):
        with pytest.raises(MediaError, match="limit of 300 megapixels"):
            images.read_rgb(content)


@pytest.mark.parametrize("pillow_format", ["JPEG", "TIFF", "AVIF", "HEIF"])
def test_pillows_size_limit_does_not_apply(monkeypatch, pillow_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode_image(IMAGE, pillow_format, exif=exif.tobytes(), speed=10)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with warnings.catch_warnings(action="error"):
        (frame,) = images.read_frames(content)
    assert frame.image.shape == (320, 256, 3)
    assert Image.MAX_IMAGE_PIXELS == 1000


def test_import_leaves_pillows_size_limit_unchanged():
    script = (
        "from PIL import Image; limit = Image.MAX_IMAGE_PIXELS; import denseface.media.image_writing; "
        "assert Image.MAX_IMAGE_PIXELS == limit"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
