import re
from pathlib import Path

import av
import pytest
from clips import write_clip
from PIL import Image
from scenes import load_small_portrait, save_image

from denseface.media import formats
from denseface.media.containers import CONTAINERS
from denseface.media.editable import EditableImage, ImagePage
from denseface.media.image_writing import write_image
from denseface.media.output_formats import get_added_suffix

IMAGE, _ = load_small_portrait()
WRITTEN_IMAGE_FORMATS = [entry for entry in formats.FORMATS if entry.writer and entry.media_type == "image"]


def test_documented_table_equals_the_format_table():
    page = (Path(__file__).parents[1] / "docs/files.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| ([^|]+) \| (image|video) \| ([^|]+) \| ([^|]+) \|", page, re.MULTILINE)
    expected_rows = []
    for entry in formats.FORMATS:
        fallback = formats.PNG if entry.media_type == "image" else formats.MATROSKA
        support = "read, written" if entry.writer else f"read; copy is `{fallback.suffixes[0]}`"
        suffixes = f"`{' '.join(entry.suffixes)}`"
        expected_rows.append((entry.name, entry.media_type, suffixes, support if entry.reader else "refused"))
    assert sorted(rows) == sorted(expected_rows)


def test_table_is_consistent():
    suffixes = [suffix for entry in formats.FORMATS for suffix in entry.suffixes]
    assert len(suffixes) == len(set(suffixes))
    video_formats = [entry for entry in formats.FORMATS if entry.media_type == "video"]
    assert {entry.writer for entry in video_formats} - {None} == CONTAINERS.keys()
    for entry in video_formats:
        for demuxer in entry.reader.split(",") if entry.reader else ():
            assert av.ContainerFormat(demuxer, "r").is_input


@pytest.mark.parametrize("file_format", WRITTEN_IMAGE_FORMATS, ids=lambda entry: entry.name)
def test_image_content_matches_every_suffix(tmp_path, file_format):
    for suffix in file_format.suffixes:
        target = tmp_path / f"a{suffix.upper()}"
        write_image(EditableImage([ImagePage(IMAGE[:64, :64])], None), target, [lambda page: None])
        assert formats.identify_format(target.read_bytes()[: formats.HEADER_BYTES]) is file_format


@pytest.mark.parametrize("suffix", [".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".m2ts", ".flv"])
def test_video_content_matches_the_suffix(run_cli, tmp_path, suffix):
    source = write_clip(tmp_path / "a.mp4", [IMAGE[:64, :64]] * 2, audio_codec="aac")
    assert run_cli("blur", source, "-o", f"b{suffix}").exit_code == 0
    header = Path(f"b{suffix}").read_bytes()[: formats.HEADER_BYTES]
    assert formats.identify_format(header) is formats.get_format_by_suffix(f"b{suffix}")


@pytest.mark.parametrize(("source", "target"), [("a.mp4", "b.wmv"), ("a.mp4", "b.jpg"), ("a.png", "b.psd")])
def test_target_suffix_that_is_not_written_is_refused(run_cli, tmp_path, source, target):
    write_clip(tmp_path / "a.mp4", [IMAGE])
    save_image(tmp_path / "a.png", IMAGE)
    result = run_cli("blur", source, "-o", target)
    assert result.exit_code == 2
    assert f"cannot be saved as {Path(target).suffix}" in result.stderr
    assert not Path(target).exists()


@pytest.mark.parametrize(
    ("name", "pillow_format", "expected_suffix"),
    [("a.JFIF", "JPEG", ""), ("a.jpg", "PNG", ".png"), ("scan", "TIFF", ".tif"), ("a.tga", "TGA", ".png")],
)
def test_suffix_is_added_unless_the_name_fits_the_copy(tmp_path, name, pillow_format, expected_suffix):
    Image.fromarray(IMAGE).save(tmp_path / name, pillow_format)
    assert get_added_suffix(tmp_path / name) == expected_suffix


@pytest.mark.parametrize(
    ("name", "content", "expected_type"),
    [
        ("a.CR3", b"\0\0\0\x18ftypcrx \0\0\0\1", "image"),
        ("a.bin", b"FUJIFILMCCD-RAW 0201", "image"),
        ("a.jpg", b"", "image"),
        ("a.ogg", b"OggS" + bytes(24) + b"\x80theora", "video"),
        ("a.ogg", b"OggS" + bytes(24) + b"\x01vorbis", None),
        ("a.m4a", b"\0\0\0\x18ftypisom", None),
        ("a.ts", b"export const size = 1;\n", None),
        ("go.mod", b"module example\n", None),
        ("a.txt", b"G" * 1000, None),
        ("._a.jpg", b"\0\5\x16\7\0\2", None),
    ],
)
def test_media_type_is_detected(tmp_path, name, content, expected_type):
    (tmp_path / name).write_bytes(content)
    assert formats.detect_media_type(tmp_path / name) == expected_type


def test_refused_format_in_a_directory_is_reported(run_cli, tmp_path):
    save_image(tmp_path / "in/a.jpg", IMAGE)
    save_image(tmp_path / "in/b.nef", IMAGE, format="TIFF")
    result = run_cli("detect", "in")
    assert result.exit_code == 1
    assert "camera raw" in result.records[1]["error"]


@pytest.mark.parametrize("name", ["a.mp4", "a.png"])
def test_output_error_names_the_target(run_cli, tmp_path, name):
    write_clip(tmp_path / "a.mp4", [IMAGE])
    save_image(tmp_path / "a.png", IMAGE)
    Path("file").touch()
    result = run_cli("blur", name, "-o", f"file/b{Path(name).suffix}")
    assert result.exit_code != 0
    assert re.search(r"cannot write \S*file", result.stderr)
