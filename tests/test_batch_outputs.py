"""No input, original or earlier output is lost, whatever the output path and however the run ends."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from batch_helpers import make_faces_image, read_tree, save_faces_image
from clips import write_clip

from denseface.batch.inputs import InputFile
from denseface.batch.outputs import plan_output_paths


@pytest.mark.parametrize(
    "command",
    [
        "blur photos -o photos",
        "blur photos -o photos/trip",
        "blur photos -o photos/trip --resume",
        "blur photos -o photos/trip --exclude trip",
        "blur photos -o photos/other",
        "blur photos -o link",
        "blur photos/trip -o photos",
        "blur photos/trip/a.png -o photos",
        "detect photos --draw photos",
        "detect photos --draw photos/trip",
        "detect photos/a.png --format csv -o photos/no-suffix",
        "crop photos -o photos/trip",
    ],
)
def test_an_output_among_originals_is_refused(run_cli, command):
    for name in ("a.png", "trip/a.png", "other/b.png"):
        save_faces_image(f"photos/{name}")
    shutil.copy("photos/a.png", "photos/no-suffix")
    Path("link").symlink_to("photos/trip")
    expected = read_tree("photos")
    result = run_cli(*command.split())
    assert result.exit_code == 2
    assert "choose another output" in result.stderr
    assert read_tree("photos") == expected


def test_an_output_file_among_the_inputs_is_refused(run_cli):
    save_faces_image("photos/a.png")
    expected = save_faces_image("photos/b.png", 2).read_bytes()
    assert run_cli("blur", "photos", "-o", "photos/b.png").exit_code == 2
    assert Path("photos/b.png").read_bytes() == expected


@pytest.mark.parametrize("command", ["blur -o", "detect --draw", "crop -o", "heatmap -o"])
def test_an_output_directory_inside_the_input_can_be_written_again(run_cli, command):
    save_faces_image("photos/a.png")
    assert run_cli(*command.split(), "photos/out", "photos").exit_code == 0
    expected = read_tree("photos")
    assert run_cli(*command.split(), "photos/out", "photos").exit_code == 0
    assert read_tree("photos") == expected


@pytest.mark.parametrize(
    ("names", "expected_names"),
    [
        (["a.gif", "a.gif.jpg"], ["a.gif~2.jpg", "a.gif.jpg"]),
        (["A.jpg", "a.jpg", "a~2.jpg"], ["A.jpg", "a~3.jpg", "a~2.jpg"]),
        (["a.gif", "a.gif.frame1.jpg"], ["a.gif.jpg", "a.gif.frame1~2.jpg"]),
    ],
)
def test_colliding_output_names_are_numbered(tmp_path, names, expected_names):
    files = [InputFile(name, str(tmp_path / name), name) for name in names]
    paths = plan_output_paths(files, tmp_path / "out", lambda file: file.name.removesuffix(".jpg") + ".jpg")
    assert [path.name for path in paths] == expected_names


@pytest.mark.parametrize(
    "command", ["detect -o out/faces.csv", "detect -o out/faces.json", "crop -o out", "blur -o out"]
)
def test_a_full_disk_keeps_the_earlier_output(run_cli, spawn_cli, command):
    save_faces_image("in/a.jpg", 2)
    run_cli(*command.split(), "in")
    expected = read_tree("out")
    process = spawn_cli(
        *command.split(),
        "in",
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    stderr = process.communicate()[1]
    assert process.returncode == 1
    assert os.strerror(errno.EFBIG) in stderr
    assert "Traceback" not in stderr
    assert read_tree("out") == expected


@pytest.mark.parametrize(("signal_number", "output"), [(signal.SIGTERM, "out"), (signal.SIGKILL, "out/clip.mp4")])
def test_no_temporary_file_outlives_a_signal(run_cli, spawn_cli, signal_number, output):
    image = make_faces_image(1)[0]
    write_clip(Path("clip.mp4"), [image] * 300)
    process = spawn_cli("blur", "clip.mp4", "-o", output, "--model", "default")
    while process.poll() is None and not any(Path("out").glob("*")):
        time.sleep(0.001)
    process.send_signal(signal_number)
    assert process.wait() != 0
    if signal_number == signal.SIGTERM:
        assert os.listdir("out") == []
    else:
        write_clip(Path("clip.mp4"), [image] * 3)
        run_cli("blur", "clip.mp4", "-o", output, "--resume")
        assert os.listdir("out") == ["clip.mp4"]


def test_results_are_written_through_a_link_and_into_an_empty_file(run_cli):
    Path("link.jsonl").symlink_to("faces.jsonl")
    with Path("faces.jsonl").open("w+") as file:
        run_cli("detect", save_faces_image("a.png"), "-o", "link.jsonl")
        assert json.load(file)["path"] == "a.png"
    run_cli("detect", save_faces_image("b.png"), "-o", "link.jsonl")
    assert json.loads(Path("faces.jsonl").read_text())["path"] == "b.png"


@pytest.mark.parametrize("result_format", ["jsonl", "coco"])
def test_results_are_written_through_a_pipe(run_cli, result_format):
    os.mkfifo("pipe")
    descriptor = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert run_cli("detect", save_faces_image("a.png"), "--format", result_format, "-o", "pipe").exit_code == 0
    assert json.loads(os.read(descriptor, 2**16))
    os.close(descriptor)
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("command", ["detect", "blur -o out.png", "crop -o out"])
def test_an_input_pipe_is_opened_once(spawn_cli, tmp_path, command):
    os.mkfifo(tmp_path / "pipe.png")
    process = spawn_cli(*command.split(), "pipe.png")
    (tmp_path / "pipe.png").write_bytes(save_faces_image(tmp_path / "a.png").read_bytes())
    try:
        assert process.wait(timeout=20) == 0
    finally:
        process.kill()
