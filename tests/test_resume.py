"""`--resume` brings an output up to date, and loses nothing."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from batch_helpers import make_faces_image, read_csv_rows, read_result_names, read_tree, save_faces_image
from PIL import Image

import denseface
from denseface.batch.writers import xmp
from denseface.models.registry import find_model_directory
from denseface.utils.atomic import PARTIAL_SUFFIX

FIXTURES = Path(__file__).parent / "fixtures/format1"
# Runs the command, and sends itself SIGKILL at the Nth time that it opens, renames or removes a file of the test.
KILLING_SCRIPT = """
import os, signal, sys
from denseface.cli import main

remaining_count = int(sys.argv[1])
directory = os.getcwd()

def count_event(name, arguments):
    global remaining_count
    if name in ("open", "os.rename", "os.remove") and isinstance(arguments[0], str | os.PathLike):
        if os.path.abspath(arguments[0]).startswith(directory):
            remaining_count -= 1
            if remaining_count == 0:
                os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count_event)
sys.exit(main(sys.argv[2:]))
"""


def run_until_killed(event_count, *arguments):
    command = [sys.executable, "-c", KILLING_SCRIPT, str(event_count), *arguments]
    return subprocess.run(command, capture_output=True).returncode


def change_random_input(rng):
    """Add, replace, corrupt, rename or delete a file. `in/keep.png` stays, so that there is always an input."""
    names = ["a.jpg", "b.png", "c.tif", "trip/a.jpg", "trip/day/d.png", "trip/e.tif"]
    path = Path("in", rng.choice(names))
    action = rng.choice(["write", "write", "corrupt", "rename", "delete"]) if path.exists() else "write"
    if action == "write":
        save_faces_image(path, rng.randint(0, 2), rng.randint(1, 3) if path.suffix == ".tif" else 1)
    elif action == "corrupt":
        path.write_bytes(b"")
    elif action == "rename":
        path.replace(path.with_stem("renamed"))
    else:
        path.unlink()


@pytest.mark.parametrize(
    ("command", "option_choices"),
    [
        ("detect in -o {}/faces.jsonl --draw {}/drawn", ["--min-size 50", "--threshold 1"]),
        ("detect in -o {}/faces.csv", ["--min-size 50", "--set merge=avg"]),
        ("detect in -o {}/faces.json", ["--min-size 50", "--threshold 1"]),
        ("detect in -o {} --format yolo", ["--keypoints", "--threshold 1"]),
        ("blur in -o {} --model default", ["--style solid", "--margin 0.5"]),
        ("crop in -o {}", ["--format jpg", "--margin 0.2 --size 32", "--threshold 1"]),
        ("heatmap in -o {}", ["--min-size 50"]),
    ],
)
def test_random_kills_and_changes_end_equal_to_a_fresh_run(run_cli, command, option_choices):
    rng = random.Random(command)
    save_faces_image("in/keep.png")
    for _ in range(6):
        change_random_input(rng)
    kill_count = 0
    options = []

    def change_inputs_and_options():
        nonlocal options
        for _ in range(rng.randint(1, 3)):
            change_random_input(rng)
        if rng.random() < 0.4:
            options = rng.choice(["", "--exclude trip", *option_choices]).split()

    def is_excluded(name):
        return "--exclude" in options and name.startswith("trip/")

    for round_index in range(6):
        arguments = command.replace("{}", "out").split()
        if round_index % 2 == 0:
            resume_options = ["--resume"] if rng.random() < 0.7 else []
            event_count = len(list(Path("in").rglob("*.*"))) + rng.randint(1, 10)
            kill_count += run_until_killed(event_count, *arguments, *options, *resume_options) == -signal.SIGKILL
        change_inputs_and_options()
        earlier_tree = read_tree("out")
        resumed = run_cli(*arguments, *options, "--resume")
        fresh = run_cli(*command.replace("{}", "fresh").split(), *options)
        assert fresh.exit_code in (0, 1), fresh.stderr
        assert resumed.exit_code == fresh.exit_code, resumed.stderr
        expected_tree = read_tree("fresh")
        if command.startswith("blur"):
            # The copy of an original that is deleted or empty is its only version.
            orphan_names = [
                name
                for name in earlier_tree
                if not name.endswith(PARTIAL_SUFFIX)
                and (not Path("in", name).exists() or not (is_excluded(name) or Path("in", name).stat().st_size))
            ]
            expected_tree |= {name: earlier_tree[name] for name in orphan_names}
        assert read_tree("out") == expected_tree, round_index
        shutil.rmtree("fresh")
        change_inputs_and_options()
    assert kill_count >= 1


@pytest.mark.parametrize("command", ["detect -o faces.jsonl", "blur -o out", "crop -o out", "heatmap -o out"])
def test_resume_processes_only_changed_inputs(run_cli, command):
    for name, face_count in (("a", 1), ("b", 0), ("c", 1)):
        save_faces_image(f"in/{name}.png", face_count)
    run_cli(*command.split(), "in")
    assert "0 files done, 3 up to date" in run_cli(*command.split(), "in", "--resume").stderr
    save_faces_image("in/a.png", 2)
    Path("in/c.png").unlink()
    summary = run_cli(*command.split(), "in", "--resume").stderr
    assert "1 file done" in summary
    assert "1 up to date, 1 earlier input dropped" in summary


def test_resume_detects_an_edit_that_keeps_size_and_modification_time(run_cli):
    path = save_faces_image("a.bmp", 1)
    status = path.stat()
    run_cli("detect", path, "-o", "faces.jsonl")
    save_faces_image(path, 2)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    run_cli("detect", path, "-o", "faces.jsonl", "--resume")
    assert len(json.loads(Path("faces.jsonl").read_text())["faces"]) == 2


def test_resume_detects_a_changed_model(run_cli):
    save_faces_image("a.png")
    shutil.copytree(find_model_directory("default"), "model")
    arguments = ("detect", "a.png", "-o", "faces.jsonl", "--model", "model", "--resume")
    run_cli(*arguments)
    assert "1 up to date" in run_cli(*arguments).stderr
    next(Path("model").glob("*.int8.onnx")).touch()
    assert "1 file done" in run_cli(*arguments).stderr


def test_blur_resume_replaces_files_that_it_did_not_write(run_cli):
    save_faces_image("in/a.png")
    shutil.copytree("in", "out")
    run_cli("blur", "in", "-o", "out", "--resume")
    expected = read_tree("out")
    assert list(expected) == ["a.png"]
    assert expected != read_tree("in")
    shutil.copy("in/a.png", "out")
    run_cli("blur", "in", "-o", "out", "--resume")
    assert read_tree("out") == expected


def test_blur_resume_removes_the_location_that_an_earlier_run_kept(run_cli):
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (10.0, 20.0, 0.0)}
    Image.fromarray(make_faces_image(1)[0]).save("a.jpg", exif=exif)
    for options, expected_tag_count in ((["--keep-location"], 2), (["--resume"], 0)):
        run_cli("blur", "a.jpg", "-o", "b.jpg", *options)
        with Image.open("b.jpg") as image:
            assert len(image.getexif().get_ifd(0x8825)) == expected_tag_count


def test_resume_writes_a_missing_page(run_cli):
    save_faces_image("a.tif", page_count=2)
    run_cli("heatmap", "a.tif", "-o", "out")
    Path("out/a.tif.heat.frame1.jpg").unlink()
    run_cli("heatmap", "a.tif", "-o", "out", "--resume")
    assert list(read_tree("out")) == ["a.tif.heat.frame1.jpg", "a.tif.heat.jpg"]


def test_resume_retries_a_failed_input(run_cli):
    save_faces_image("in/sub/a.png")
    Path("drawn").mkdir()
    Path("drawn/sub").touch()
    arguments = ("detect", "in", "-o", "faces.jsonl", "--draw", "drawn", "--resume")
    assert run_cli(*arguments).exit_code == 1
    Path("drawn/sub").unlink()
    assert run_cli(*arguments).exit_code == 0
    assert len(json.loads(Path("faces.jsonl").read_text())["faces"]) == 1
    assert Path("drawn/sub/a.png").exists()


def test_resume_deletes_only_unmodified_files_of_its_own(run_cli):
    for name in "abc":
        save_faces_image(f"in/{name}.png")
    run_cli("detect", "in", "--draw", "out", "-o", "faces.jsonl")
    save_faces_image("out/b.png", 0)
    save_faces_image("out/added.png")
    Path("in/a.png").unlink()
    Path("in/b.png").unlink()
    run_cli("detect", "in", "--draw", "out", "-o", "faces.jsonl")
    assert list(read_tree("out")) == ["a.png", "added.png", "b.png", "c.png"]
    run_cli("detect", "in", "--draw", "out", "-o", "faces.jsonl", "--resume")
    assert list(read_tree("out")) == ["added.png", "b.png", "c.png"]


def test_blur_resume_keeps_the_copies_of_lost_originals(run_cli):
    for name in "abc":
        save_faces_image(f"in/{name}.png")
    run_cli("blur", "in", "-o", "out")
    expected = read_tree("out")
    Path("in/a.png").unlink()
    Path("in/b.png").write_bytes(b"")
    for _ in range(2):
        assert "1 output of deleted inputs kept" in run_cli("blur", "in", "-o", "out", "--resume").stderr
        assert read_tree("out") == expected


@pytest.mark.parametrize("is_mount_point_left", [False, True])
def test_resume_deletes_nothing_when_the_input_drive_is_absent(run_cli, is_mount_point_left):
    save_faces_image("drive/a.png")
    run_cli("crop", "drive", "-o", "out")
    expected = read_tree("out")
    shutil.rmtree("drive")
    if is_mount_point_left:
        Path("drive").mkdir()
    assert run_cli("crop", "drive", "-o", "out", "--resume").exit_code == 1
    assert read_tree("out") == expected


@pytest.mark.parametrize("output", ["faces.jsonl", "faces.csv", "faces.json"])
def test_resume_with_other_inputs_keeps_earlier_rows(run_cli, output):
    for name in ("day1/a.png", "day1/b.png", "day2/a.png"):
        save_faces_image(name)
    run_cli("detect", "day1", "-o", output)
    run_cli("detect", "day2", "-o", output, "--resume")
    run_cli("detect", "day1", "day2", "-o", f"fresh-{output}")
    assert Path(output).read_text() == Path(f"fresh-{output}").read_text()


@pytest.mark.parametrize("command", ["blur", "crop"])
def test_resume_does_not_replace_the_output_of_another_input(run_cli, command):
    save_faces_image("day1/a.png", 1)
    save_faces_image("day2/a.png", 2)
    run_cli(command, "day1", "-o", "out")
    expected = read_tree("out")
    result = run_cli(command, "day2", "-o", "out", "--resume")
    assert result.exit_code == 2
    assert "name both inputs" in result.stderr
    assert read_tree("out") == expected
    run_cli(command, "day1", "day2", "-o", "out", "--resume")
    run_cli(command, "day1", "day2", "-o", "fresh")
    assert read_tree("out") == read_tree("fresh")


def test_a_run_without_resume_or_output_starts_again(run_cli):
    save_faces_image("day1/a.png")
    save_faces_image("day2/b.png")
    run_cli("detect", "day1", "-o", "faces.csv")
    run_cli("detect", "day2", "-o", "faces.csv")
    assert read_result_names("faces.csv") == ["day2/b.png"]
    Path("faces.csv").unlink()
    run_cli("detect", "day1", "-o", "faces.csv", "--resume")
    assert read_result_names("faces.csv") == ["day1/a.png"]


def test_resume_under_other_names_repeats_no_row(run_cli, monkeypatch):
    save_faces_image("in/a.png")
    Path("link").symlink_to("in")
    run_cli("detect", "in", "-o", "faces.jsonl")
    monkeypatch.chdir("in")
    assert "1 up to date" in run_cli("detect", ".", "-o", "../faces.jsonl", "--resume").stderr
    assert read_result_names("../faces.jsonl") == ["./a.png"]
    run_cli("detect", "../link", "-o", "../faces.jsonl", "--resume")
    assert read_result_names("../faces.jsonl") == ["../link/a.png"]


def test_resume_follows_a_list_of_files(run_cli):
    paths = [save_faces_image(f"in/{name}.png") for name in "abc"]
    run_cli("detect", *paths, "-o", "faces.csv")
    paths[1].unlink()
    run_cli("detect", paths[2], paths[0], "-o", "faces.csv", "--resume")
    assert read_result_names("faces.csv") == ["in/c.png", "in/a.png"]


@pytest.mark.parametrize("output_name", ["faces.jsonl", "faces.csv"])
@pytest.mark.parametrize("has_journal", [True, False])
def test_resume_repairs_a_file_truncated_anywhere(run_cli, monkeypatch, tmp_path, output_name, has_journal):
    save_faces_image("in/a.png", 2)
    save_faces_image('in/b"\n.tif', page_count=2)
    Path("in/c.jpg").touch()
    output = Path(output_name)
    run_cli("detect", "in", "-o", output)
    expected = output.read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(expected) if byte == ord("\n")]
    for length in [0, 3, *line_ends, *(end - 7 for end in line_ends)]:
        if not has_journal:
            monkeypatch.setenv("DENSEFACE_STATE_DIR", str(tmp_path / f"state{length}"))
        output.write_bytes(expected[:length])
        assert run_cli("detect", "in", "-o", output, "--resume").exit_code == 1
        assert output.read_bytes() == expected, length


@pytest.mark.parametrize("content", ["shopping list", '{"path": "a.png", "faces": []}\nnot JSON\n', "name,age\n"])
@pytest.mark.parametrize("output_name", ["notes.jsonl", "notes.csv"])
def test_resume_refuses_a_file_of_another_program(run_cli, content, output_name):
    Path(output_name).write_text(content)
    result = run_cli("detect", save_faces_image("a.png"), "-o", output_name, "--resume")
    assert result.exit_code == 2
    assert "cannot resume" in result.stderr
    assert Path(output_name).read_text() == content


def test_concurrent_runs_take_turns(spawn_cli, tmp_path):
    names = [save_faces_image(tmp_path / f"in/{index:02}.jpg").name for index in range(40)]
    processes = [spawn_cli("detect", "in", "-o", "faces.jsonl", "--resume", stderr=subprocess.PIPE) for _ in range(2)]
    summaries = [process.communicate()[1] for process in processes]
    assert read_result_names(tmp_path / "faces.jsonl") == [f"in/{name}" for name in names]
    assert sorted(b"40 up to date" in summary for summary in summaries) == [False, True]


def test_an_unusable_or_corrupt_journal_only_costs_time(run_cli, monkeypatch, tmp_path):
    arguments = ("crop", save_faces_image("a.png"), "-o", "out", "--resume")
    monkeypatch.setenv("DENSEFACE_STATE_DIR", "a.png/state")
    result = run_cli(*arguments)
    assert result.exit_code == 0
    assert "set DENSEFACE_STATE_DIR" in result.stderr
    monkeypatch.setenv("DENSEFACE_STATE_DIR", "state")
    run_cli(*arguments)
    next(Path("state").glob("*.sqlite")).write_bytes(b"corrupt" * 200)
    assert "1 file done" in run_cli(*arguments).stderr
    assert "1 up to date" in run_cli(*arguments).stderr
    assert len(read_csv_rows("out/manifest.csv")) == 1


def test_old_journals_of_deleted_outputs_are_pruned(run_cli, monkeypatch):
    monkeypatch.setenv("DENSEFACE_STATE_DIR", "state")
    path = save_faces_image("a.png")
    for output in ("kept.csv", "deleted.csv"):
        run_cli("detect", path, "-o", output)
    Path("deleted.csv").unlink()
    for state_path in Path("state").iterdir():
        os.utime(state_path, (0, 0))
    assert "1 up to date" in run_cli("detect", path, "-o", "kept.csv", "--resume").stderr
    assert len(list(Path("state").glob("*.sqlite"))) == 1


@pytest.fixture(params=["faces.jsonl", "faces.csv"])
def format1_results(request, run_cli):
    """The results that version 0.1 wrote for three images, and those images."""
    for name, face_count in (("a", 1), ("b", 2), ("c", 0)):
        save_faces_image(f"photos/{name}.png", face_count)
    return Path(shutil.copy(FIXTURES / request.param, "."))


def test_format1_results_are_scored(format1_results):
    images, annotations = [], []
    for image_id, (name, face_count) in enumerate((("a", 1), ("b", 2), ("c", 0))):
        images.append({"id": image_id, "file_name": f"photos/{name}.png", "width": 200, "height": 100})
        for x1, y1, x2, y2 in make_faces_image(face_count)[1].tolist():
            box = [x1, y1, x2 - x1, y2 - y1]
            annotations.append({"id": len(annotations), "image_id": image_id, "category_id": 1, "bbox": box})
    labels = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "face"}]}
    Path("labels.json").write_text(json.dumps(labels))
    report = denseface.evaluate("coco", "labels.json", detections=format1_results)
    assert "100.00" in str(report)


def test_format1_results_are_redone_by_resume(run_cli, format1_results):
    Path("photos/a.png").unlink()
    save_faces_image("photos/c.png", 1)
    assert "2 files done" in run_cli("detect", "photos", "-o", format1_results, "--resume").stderr
    run_cli("detect", "photos", "-o", f"fresh-{format1_results}")
    assert format1_results.read_text() == Path(f"fresh-{format1_results}").read_text()


@pytest.mark.parametrize("is_saved_on_windows", [False, True])
def test_format1_rows_of_other_inputs_are_kept_unchanged(run_cli, format1_results, is_saved_on_windows):
    expected = format1_results.read_text()
    if is_saved_on_windows:
        format1_results.write_text(expected.rstrip(), encoding="utf-8-sig", newline="\r\n")
    save_faces_image("more/d.png")
    for _ in range(2):
        assert run_cli("detect", "more", "-o", format1_results, "--resume").exit_code == 0
        assert format1_results.read_text().startswith(expected)
        assert read_result_names(format1_results)[-2:] == ["photos/c.png", "more/d.png"]


def read_modification_times(root):
    return {path: path.stat().st_mtime_ns for path in Path(root).rglob("*") if path.is_file()}


@pytest.mark.parametrize("options", ["-o out/faces.csv", "-o out/faces.json", "-o out --format yolo"])
def test_resume_writes_results_only_if_they_are_not_current(run_cli, options):
    save_faces_image("in/a.tif", page_count=2)
    arguments = ("detect", "in", *options.split(), "--resume")
    run_cli(*arguments)
    expected = read_tree("out")
    times = read_modification_times("out")
    run_cli(*arguments)
    assert read_modification_times("out") == times
    for path in times:
        path.unlink()
        assert "1 up to date" in run_cli(*arguments).stderr
        assert read_tree("out") == expected, path


def test_resume_keeps_the_export_of_an_absent_drive(run_cli):
    save_faces_image("drive/a.png")
    arguments = ("detect", "drive", "-o", "out", "--format", "yolo", "--resume")
    run_cli(*arguments)
    expected = read_tree("out")
    shutil.rmtree("drive")
    assert run_cli(*arguments).exit_code == 1
    assert read_tree("out") == expected


def test_resume_merges_only_into_sidecars_that_are_not_current(run_cli, monkeypatch):
    for name in "abc":
        save_faces_image(f"in/{name}.png")
    arguments = ("detect", "in", "--format", "xmp", "--resume")
    run_cli(*arguments)
    opened_names = []
    read_image_geometry = xmp.read_image_geometry

    def record_name(path):
        opened_names.append(path.name)
        return read_image_geometry(path)

    monkeypatch.setattr(xmp, "read_image_geometry", record_name)
    Path("in/b.png.xmp").unlink()
    Path("in/c.png").unlink()
    assert "2 up to date" in run_cli(*arguments).stderr
    assert opened_names == ["b.png"]
    assert list(read_tree("in")) == ["a.png", "a.png.xmp", "b.png", "b.png.xmp", "c.png.xmp"]
    run_cli(*arguments, "--region-name", "Unknown")
    assert "Unknown" in Path("in/a.png.xmp").read_text()
