import io
import os
import resource
import signal
import struct
from contextlib import contextmanager
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from clips import write_clip
from PIL import Image, ImageCms, ImageSequence, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from scenes import assert_masked, load_small_portrait, make_scene, save_image

from denseface.errors import OutputError
from denseface.media.editable import read_editable_image
from denseface.media.image_writing import write_image
from denseface.media.images import read_embedded_xmp, read_frame, read_frames, read_rgb
from denseface.media.orientation import unorient_image

pillow_heif.register_heif_opener()
IMAGE, BOX = load_small_portrait()
DEEP_IMAGE = IMAGE.astype(np.uint16) * 256 + 77
ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
BT2020_PQ = (9, 16)


def build_camera_exif(orientation=1):
    exif = Image.Exif()
    exif.update({Base.Orientation: orientation, Base.Make: "Maker", Base.Copyright: "Owner"})
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (1.0, 2.0, 3.0)}
    exif[IFD.Exif] = {Base.MakerNote: b"SECRET preview", Base.DateTimeOriginal: "2020:01:02 03:04:05"}
    return exif.tobytes()


def copy_image(source, target_name=None, keep_location=False):
    """Rewrite an image without edits, by default to the same format."""
    target = source.with_name(target_name or f"copy{source.suffix}")
    image = read_editable_image(source, keep_location)
    write_image(image, target, [lambda page: None] * len(image.pages))
    return target


@contextmanager
def limit_file_size(byte_count):
    previous_handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
        signal.signal(signal.SIGXFSZ, previous_handler)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic", "tif"])
@pytest.mark.parametrize("orientation", [1, 7])
def test_blur_removes_face_and_location_and_keeps_appearance(run_cli, tmp_path, suffix, orientation):
    options = {"exif": build_camera_exif(orientation), "icc_profile": ICC_PROFILE, "xmp": b"<x>SECRET</x>"}
    source = save_image(tmp_path / f"a.{suffix}", unorient_image(IMAGE, orientation), quality=90, speed=10, **options)
    assert run_cli("blur", source, "-o", "out").exit_code == 0
    target = Path("out", source.name)
    output = Image.open(target)
    assert output.format == Image.open(source).format
    assert output.info["icc_profile"] == ICC_PROFILE
    assert output.getexif()[Base.Copyright] == "Owner"
    assert output.getexif().get_ifd(IFD.Exif) == {Base.DateTimeOriginal: "2020:01:02 03:04:05"}
    assert not output.getexif().get_ifd(IFD.GPSInfo)
    assert b"SECRET" not in target.read_bytes()
    assert_masked(read_rgb(target), IMAGE, BOX)
    assert np.abs(read_rgb(target)[:, 260:].astype(int) - read_rgb(source)[:, 260:]).mean() < 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize("is_deep", [False, True])
def test_tags_and_orientation_are_kept_in_each_format_and_depth(tmp_path, suffix, is_deep):
    source = save_image(tmp_path / "a.png", IMAGE[:64, :96], exif=build_camera_exif(6))
    image = read_editable_image(source, keep_location=True)
    if is_deep:
        image.pages[0].array = image.pages[0].array.astype(np.uint16) * 257
    target = tmp_path / f"b.{suffix}"
    write_image(image, target, [lambda page: None])
    exif = Image.open(target).getexif()
    assert exif[Base.Make] == "Maker"
    assert exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2020:01:02 03:04:05"
    assert exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] == (1, 2, 3)
    assert np.abs(read_rgb(target).astype(int) - read_rgb(source)).mean() < 3


def test_jpeg_thumbnail_second_image_and_motion_clip_are_dropped(tmp_path):
    thumbnail = io.BytesIO()
    Image.fromarray(IMAGE).resize((80, 64)).save(thumbnail, "JPEG")
    options = {"exif": build_camera_exif() + thumbnail.getvalue(), "comment": b"SECRET"}
    source = save_image(
        tmp_path / "a.jpg", IMAGE, format="MPO", save_all=True, append_images=[Image.fromarray(IMAGE)], **options
    )
    source.write_bytes(source.read_bytes() + b"\0\0\0\x18ftypmp42SECRET")
    assert source.read_bytes().count(b"\xff\xd8\xff") >= 3
    content = copy_image(source).read_bytes()
    assert content.count(b"\xff\xd8\xff") == 1
    assert content.endswith(b"\xff\xd9")
    assert b"SECRET" not in content


def test_heic_thumbnails_and_other_images_are_dropped(tmp_path):
    options = {"save_all": True, "append_images": [Image.fromarray(IMAGE)], "thumbnails": [128]}
    output = Image.open(copy_image(save_image(tmp_path / "a.heic", IMAGE, **options)))
    assert output.n_frames == 1
    assert not output.info.get("thumbnails")


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_jpeg_keeps_its_tables_subsampling_and_mode(tmp_path, mode):
    source = tmp_path / "a.jpg"
    Image.fromarray(IMAGE).convert(mode).save(source, quality=63, subsampling=0, progressive=True)
    original = Image.open(source)
    output = Image.open(copy_image(source))
    assert (output.mode, output.quantization, output.layer) == (mode, original.quantization, original.layer)
    assert output.info["progressive"]
    assert np.abs(np.asarray(output, int) - np.asarray(original)).mean() < 1


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "P"), ("a.gif", "P"), ("a.bmp", "RGB"), ("a.webp", "RGB"), ("a.png", "LA"), ("a.jp2", "RGB")],
)
def test_lossless_file_is_unchanged_away_from_the_face(run_cli, name, mode):
    image = Image.fromarray(IMAGE)
    (image.quantize() if mode == "P" else image.convert(mode)).save(name, lossless=True)
    run_cli("blur", name, "-o", "out")
    assert np.array_equal(read_rgb(f"out/{name}")[:, 260:], read_rgb(name)[:, 260:])
    assert_masked(read_rgb(f"out/{name}"), read_rgb(name), BOX)


@pytest.mark.parametrize("suffix", ["png", "tif", "pnm"])
@pytest.mark.parametrize("is_gray", [False, True])
@pytest.mark.parametrize(("gain", "offset"), [(256, 77), (4, 0), (16, 30000)])
def test_blur_masks_deep_samples_and_keeps_the_others(run_cli, suffix, is_gray, gain, offset):
    samples = (IMAGE[..., 1] if is_gray else IMAGE[..., ::-1]).astype(np.uint16) * gain + offset
    samples[-1, -1] = 65535
    cv2.imwrite(f"a.{suffix}", samples)
    assert run_cli("blur", f"a.{suffix}", "-o", f"b.{suffix}").exit_code == 0
    output = cv2.imread(f"b.{suffix}", cv2.IMREAD_UNCHANGED)
    assert np.array_equal(output[:, 260:], samples[:, 260:])
    assert_masked(output, samples, BOX)


def test_blur_masks_an_underexposed_face(run_cli, tmp_path):
    dark_image = np.rint(IMAGE * 0.03).astype(np.uint8)
    run_cli("blur", save_image(tmp_path / "a.png", dark_image), "-o", "b.png", "--style", "solid")
    left, top, right, bottom = BOX.astype(int)
    assert np.ptp(read_rgb("b.png")[top:bottom, left:right], axis=(0, 1)).max() == 0


@pytest.mark.parametrize("location", ["under transparency", "black ink", "white ink", "color and alpha"])
def test_blur_masks_a_face_in_any_channel(run_cli, tmp_path, location):
    gray = cv2.cvtColor(IMAGE, cv2.COLOR_RGB2GRAY)
    channels = {
        "under transparency": [IMAGE, 0 * gray],
        "black ink": [0 * IMAGE, 255 - gray],
        "white ink": [0 * IMAGE + 255, gray],
        "color and alpha": [IMAGE, 255 - gray],
    }[location]
    rgba = np.dstack(channels)
    run_cli("blur", save_image(tmp_path / "a.png", rgba), "-o", "b.png")
    output = np.array(Image.open("b.png"))
    assert np.array_equal(output[:, 260:], rgba[:, 260:])
    for channel in np.flatnonzero(np.ptp(rgba, axis=(0, 1))):
        assert_masked(output[..., channel], rgba[..., channel], BOX)


@pytest.mark.parametrize("bit_depth", [8, 16])
def test_png_keeps_its_color_chunks(tmp_path, bit_depth):
    chunks = {b"gAMA": struct.pack(">I", 100000), b"cHRM": bytes(range(32)), b"cICP": bytes([*BT2020_PQ, 0, 1])}
    content = imagecodecs.png_encode(IMAGE if bit_depth == 8 else DEEP_IMAGE)
    source = tmp_path / "a.png"
    with source.open("wb") as file:
        file.write(content[:33])
        for chunk_type, data in chunks.items():
            PngImagePlugin.putchunk(file, chunk_type, data)
        file.write(content[33:])
    output = copy_image(source).read_bytes()
    assert [output.count(chunk_type + data) for chunk_type, data in chunks.items()] == [1, 1, 1]
    assert np.array_equal(imagecodecs.png_decode(output), imagecodecs.png_decode(content))


@pytest.mark.parametrize("bit_depth", [8, 10, 12])
def test_avif_keeps_its_depth_and_color_codes(tmp_path, bit_depth):
    samples = IMAGE if bit_depth == 8 else DEEP_IMAGE >> (16 - bit_depth)
    source = tmp_path / "a.avif"
    source.write_bytes(
        imagecodecs.avif_encode(samples, 95, speed=10, bitspersample=bit_depth, primaries=9, transfer=16)
    )
    output = copy_image(source).read_bytes()
    info = imagecodecs.avif_info(output)
    assert (info["bitspersample"], info["primaries"], info["transfer"]) == (bit_depth, *BT2020_PQ)
    assert np.abs(imagecodecs.avif_decode(output).astype(int) - samples).mean() < 0.01 * 2**bit_depth


@pytest.mark.parametrize("bit_depth", [10, 12])
def test_heic_keeps_its_depth_and_color_codes(tmp_path, bit_depth):
    source = tmp_path / "a.heic"
    codes = {"color_primaries": 9, "transfer_characteristics": 18, "matrix_coefficients": 9, "full_range_flag": 1}
    pillow_heif.encode("RGB;16", (320, 256), DEEP_IMAGE.tobytes(), source, bit_depth=bit_depth, quality=95, **codes)
    output = pillow_heif.open_heif(copy_image(source), convert_hdr_to_8bit=False)
    assert output.info["bit_depth"] == bit_depth
    assert {name: output.info["nclx_profile"][name] for name in codes} == codes
    assert np.abs(np.asarray(output, int) - DEEP_IMAGE).mean() < 0.01 * 65535


def test_lossless_jpeg_xl_keeps_its_samples_and_color_codes(tmp_path):
    source = tmp_path / "a.jxl"
    source.write_bytes(imagecodecs.jpegxl_encode(DEEP_IMAGE, effort=1, primaries=9, transfer=16))
    output = copy_image(source).read_bytes()
    info = imagecodecs.jpegxl_info(output)
    assert (info["primaries"], info["transfer"]) == BT2020_PQ
    assert np.array_equal(imagecodecs.jpegxl_decode(output), DEEP_IMAGE)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_tiff_keeps_white_is_zero(tmp_path, dtype):
    samples = ~(IMAGE[..., 1].astype(dtype) * dtype(np.iinfo(dtype).max // 255))
    source = tmp_path / "a.tif"
    tifffile.imwrite(source, samples, photometric="miniswhite")
    assert np.array_equal(read_rgb(source)[..., 1], IMAGE[..., 1])
    with tifffile.TiffFile(copy_image(source)) as output:
        assert output.pages[0].photometric == tifffile.PHOTOMETRIC.MINISWHITE
        assert np.array_equal(output.asarray(), samples)


def test_compressed_tiff_keeps_each_pages_tags_and_drops_its_thumbnail(tmp_path):
    source = tmp_path / "a.tif"
    with tifffile.TiffWriter(source) as writer:
        writer.write(
            DEEP_IMAGE, compression="lzw", resolution=(300, 300), extratags=[(Base.Copyright, "s", 0, "Owner")]
        )
        writer.write(IMAGE[::4, ::4], subfiletype=1)
        writer.write(IMAGE[:50, :, 0], compression="lzw", resolution=(72, 72), description="SECRET")
    target = copy_image(source)
    with tifffile.TiffFile(target) as output:
        assert [(page.shape, page.resolution) for page in output.pages] == [
            ((256, 320, 3), (300, 300)),
            ((50, 320), (72, 72)),
        ]
        assert output.pages[0].compression == tifffile.COMPRESSION.ADOBE_DEFLATE
        assert output.pages[0].tags[Base.Copyright].value == "Owner"
    assert b"SECRET" not in target.read_bytes()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic", "tif"])
def test_panorama_properties_are_the_only_xmp_that_is_kept(tmp_path, suffix):
    xmp = b"""<rdf:Description GPano:ProjectionType='equirectangular' GPano:CaptureSoftware="SECRET"
        dc:creator="SECRET"><GPano:PoseRollDegrees>-1.5</GPano:PoseRollDegrees></rdf:Description>"""
    target = copy_image(save_image(tmp_path / "a.jpg", IMAGE[:64, :128], xmp=xmp), f"b.{suffix}")
    assert read_frame(target).is_equirectangular
    assert b'GPano:PoseRollDegrees="-1.5"' in read_embedded_xmp(target)
    assert b"SECRET" not in read_embedded_xmp(target)


def test_partial_panorama_is_not_a_360_degree_projection(tmp_path):
    xmp = b'GPano:ProjectionType="equirectangular" GPano:FullPanoWidthPixels="900" '
    xmp += b'GPano:CroppedAreaImageWidthPixels="320"'
    assert not read_frame(save_image(tmp_path / "a.jpg", IMAGE, xmp=xmp)).is_equirectangular


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif", "tif"])
def test_blur_masks_every_frame_and_keeps_the_timing(run_cli, tmp_path, suffix):
    scenes = [make_scene(320, 200, (80 + 40 * index, 100, 70)) for index in range(3)]
    other_frames = [Image.fromarray(image) for image, _ in scenes[1:]]
    options = {"save_all": True, "append_images": other_frames, "duration": [50, 200, 90], "loop": 3, "speed": 10}
    source = save_image(tmp_path / f"a.{suffix}", scenes[0][0], **options)
    assert run_cli("blur", source, "-o", f"b.{suffix}").exit_code == 0
    for frame, (image, boxes) in zip(read_frames(f"b.{suffix}"), scenes, strict=True):
        assert_masked(frame.image, image, boxes[0])

    def read_timing(path):
        frames = ImageSequence.Iterator(Image.open(path))
        return [(frame.copy().info.get("duration"), frame.info.get("loop")) for frame in frames]

    assert read_timing(f"b.{suffix}") == read_timing(source)


def test_gif_gets_the_exact_color_of_a_solid_mask(run_cli, tmp_path):
    run_cli("blur", save_image(tmp_path / "a.gif", IMAGE), "-o", "b.gif", "--style", "solid", "--color", "#1e90ff")
    assert read_rgb("b.gif")[120, 128].tolist() == [30, 144, 255]


def test_format_without_frames_refuses_an_animation(tmp_path):
    source = save_image(tmp_path / "a.gif", IMAGE, save_all=True, append_images=[Image.fromarray(IMAGE[::-1])])
    with pytest.raises(OutputError, match=r"b\.jpg: JPEG output cannot hold 2 frames"):
        copy_image(source, "b.jpg")


@pytest.mark.parametrize("suffix", ["jpg", "tif", "bmp", "ppm", "mp4", "mkv"])
@pytest.mark.parametrize("missing_fraction", [0.5, 0.001])
def test_full_disk_keeps_the_previous_output_and_blames_the_target(tmp_path, suffix, missing_fraction):
    from denseface.media.video_writing import rewrite_video

    source = tmp_path / f"a.{suffix}"
    target = tmp_path / f"copy.{suffix}"
    is_video = suffix in ("mp4", "mkv")

    def write_copy():
        return rewrite_video(source, target, [lambda frame: None] * 2) if is_video else copy_image(source)

    if is_video:
        write_clip(source, [IMAGE, IMAGE[::-1]])
    else:
        save_image(source, IMAGE)
    write_copy()
    previous_content = target.read_bytes()
    with pytest.raises(OutputError, match=r"cannot write .*copy\.\w+: File too large"):  # noqa: SIM117
        with limit_file_size(int(len(previous_content) * (1 - missing_fraction))):
            write_copy()
    assert target.read_bytes() == previous_content
    assert sorted(os.listdir(tmp_path)) == [source.name, target.name]
