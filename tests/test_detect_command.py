import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from batch_helpers import read_tree, save_faces_image
from PIL import Image
from scenes import assert_detected, load_small_portrait, make_background, save_image

from denseface.cli import COMMANDS
from denseface.render.draw import BOX_COLOR

IMAGE, BOX = load_small_portrait()
NAMES = ["photos/a.jpg", "photos/b/deep/c.PNG", "photos/b/no extension", "photos/empty.jpg", "photos/z.png"]


@pytest.fixture
def input_directory(tmp_path):
    for name in NAMES[:3]:
        save_image(tmp_path / name, IMAGE, format="JPEG")
    (tmp_path / NAMES[3]).touch()
    save_image(tmp_path / NAMES[4], make_background(64, 48))
    (tmp_path / "photos/notes.txt").write_text("not an image")
    (tmp_path / "photos/._a.jpg").write_bytes(b"\0\5\x16\7")
    (tmp_path / "photos/b/loop").symlink_to(tmp_path / "photos")
    return "photos"


def test_directory_gives_one_record_per_file_in_order(run_cli, input_directory):
    result = run_cli("detect", input_directory)
    assert result.exit_code == 1
    assert [record["path"] for record in result.records] == NAMES
    assert result.records[3] == {"path": NAMES[3], "error": f"{NAMES[3]}: the file is empty"}
    assert "the file is empty" in result.stderr
    assert result.records[4]["faces"] == []
    for record in result.records[:3]:
        assert list(record) == ["path", "frame", "width", "height", "faces"]
        assert (record["width"], record["height"]) == (320, 256)
        assert list(record["faces"][0]) == ["box", "score", "landmarks", "angle"]
        assert_detected(record["faces"], BOX)
    for worker_count in (1, 5):
        assert run_cli("detect", input_directory, "--workers", worker_count).stdout == result.stdout


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("", "required: COMMAND"),
        ("detct", "invalid choice"),
        ("detect", "required: PATH"),
        ("detect a.png --model x", "unknown model"),
        ("detect a.png --threshold 5", "threshold must be"),
        ("detect a.png --thresh 0.5", "unrecognized arguments"),
        ("blur a.png -o out --keep b.png", "unrecognized arguments"),
        ("detect a.png --resume", "--resume needs --output"),
        ("detect a.png -o - --resume", "--resume needs --output"),
        ("detect a.png -o out --format table --resume", "other than table"),
        ("detect a.png --format yolo", "needs --output"),
        ("detect a.png --keypoints", "needs --format yolo"),
        ("detect a.png --region-name x", "needs --format xmp"),
        ("detect a.png -o faces.xlsx", "expected the suffix"),
        ("detect a.png -o faces.jpg", "use --draw"),
        ("detect a.png -o faces.csv --format coco", "does not fit"),
        ("detect a.png -o out/", "is a directory"),
        ("detect a.png -o a.png/faces.csv", "a.png: is a file"),
        ("detect a.png -o - --format yolo", "must be a path"),
        ("detect a.png -o - --format xmp", "must be a path"),
        ("detect a.png --draw -", "standard output"),
        ("blur a.png -o -", "standard output"),
        ("crop a.png -o -", "standard output"),
        ("crop a.png -o face.png", "expected a directory"),
        ("crop a.png -o out --size 0", "size must be"),
        ("heatmap a.png -o heat.jpg", "expected a directory"),
    ],
)
def test_invalid_arguments_exit_with_2_and_write_nothing(run_cli, command, expected_message):
    save_faces_image("a.png")
    result = run_cli(*command.split())
    assert result.exit_code == 2
    assert expected_message in result.stderr
    assert not result.stdout
    assert os.listdir() == ["a.png"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_examples_and_defaults(run_cli, command):
    help_text = run_cli(command, "--help").stdout
    assert f"examples:\n  denseface {command} " in help_text
    assert "(default: cpu)" in " ".join(help_text.split())


@pytest.mark.parametrize(
    ("output", "result_format"), [("a.CSV", "csv"), ("a.ndjson", "jsonl"), ("a.json", "coco"), ("a", "jsonl")]
)
def test_format_follows_the_suffix(run_cli, output, result_format):
    path = save_faces_image("a.png")
    run_cli("detect", path, "-o", output)
    assert Path(output).read_text() == run_cli("detect", path, "--format", result_format, "-o", "-").stdout


def test_csv_has_the_values_of_json_lines(run_cli, input_directory):
    (face,) = run_cli("detect", NAMES[0]).records[0]["faces"]
    text = run_cli("detect", input_directory, "--format", "csv").stdout
    rows = list(csv.reader(text.splitlines()[1:], quoting=csv.QUOTE_NONNUMERIC))
    landmarks = np.ravel(face["landmarks"]).tolist()
    assert rows[0] == [NAMES[0], 0, "", 320, 256, "", face["score"], *face["box"], face["angle"], *landmarks, ""]
    assert rows[3] == [NAMES[3], *[""] * 21, f"{NAMES[3]}: the file is empty"]
    assert rows[4] == [NAMES[4], 0, "", 64, 48, *[""] * 18]


def test_file_names_stay_text(run_cli):
    names = ["=cmd|'x'!A1.jpg", "@sum.jpg", "+1.jpg", "1.5", 'a,"b";=1\n.jpg', "\x1b[2J.jpg"]
    for name in names:
        save_image(Path(name), IMAGE, format="JPEG")
    cells = [row["path"] for row in csv.DictReader(io.StringIO(run_cli("detect", *names, "--format", "csv").stdout))]
    assert cells == [f"./{name}" for name in names[:4]] + names[4:]
    table = run_cli("detect", *names, "--format", "table").stdout
    assert "\x1b" not in table
    assert len(table.splitlines()) == len(names) + 1


@pytest.mark.parametrize("result_format", ["csv", "table"])
def test_output_is_utf8_whatever_the_code_page(run_cli, monkeypatch, result_format):
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", stdout)
    assert run_cli("detect", save_faces_image("顔é.png"), "--format", result_format).exit_code == 0
    assert "顔é.png".encode() in stdout.buffer.getvalue()


@pytest.mark.parametrize(("output", "expected"), [("faces.jsonl", rb"caf\udce9"), ("faces.csv", b"caf\xe9")])
def test_file_name_that_is_not_utf8(run_cli, output, expected):
    save_faces_image(os.fsdecode(b"in/caf\xe9.jpg"))
    run_cli("detect", "in", "-o", output)
    assert "1 up to date" in run_cli("detect", "in", "-o", output, "--resume").stderr
    assert expected in Path(output).read_bytes()


def test_draw_mirrors_the_input_tree(run_cli, input_directory):
    run_cli("detect", input_directory, "--draw", "drawn")
    assert list(read_tree("drawn")) == ["a.jpg", "b", "b/deep", "b/deep/c.PNG", "b/no extension.jpg", "z.png"]
    with Image.open("drawn/b/deep/c.PNG") as image:
        assert (np.array(image) == BOX_COLOR).all(axis=2).sum() > 300


def test_heatmap_has_the_size_of_its_image(run_cli):
    assert run_cli("heatmap", save_faces_image("a.jpg"), "-o", "out").exit_code == 0
    with Image.open("out/a.jpg.heat.jpg") as image:
        assert image.size == (200, 100)


def test_detecting_one_jpeg_imports_only_what_it_needs(tmp_path):
    script = "import json, sys; from denseface.cli import main; main(sys.argv[1:]); print(json.dumps([*sys.modules]))"
    output = subprocess.check_output([sys.executable, "-c", script, "detect", save_faces_image(tmp_path / "a.jpg")])
    unneeded = {"av", "ray", "rich", "scipy", "sqlite3", "torch", "yaml"}
    unneeded |= {f"denseface.{name}" for name in ("anonymization", "datasets", "evaluation", "render", "tracking")}
    assert unneeded.isdisjoint(json.loads(output.splitlines()[-1]))
