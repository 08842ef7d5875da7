"""`denseface.anonymize`, and the options of `denseface blur` that concern masks."""

import json
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from clips import read_clip, write_clip
from PIL import Image
from scenes import assert_masked, load_small_portrait, make_background, make_scene, paste_face, save_image

import denseface
from denseface.ops import box_ops

PORTRAIT, PORTRAIT_BOX = load_small_portrait()


def get_region(array, box):
    left, top, right, bottom = np.maximum(box, 0).astype(int)
    return array[top:bottom, left:right]


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.fixture
def inputs(tmp_path):
    save_image(tmp_path / "in/a.png", PORTRAIT)
    write_clip(
        tmp_path / "in/b.mp4",
        [make_scene(320, 192, (80 + 9 * index, 96, 70))[0] for index in range(6)],
        audio_codec="aac",
    )


@pytest.mark.parametrize("name", ["a.png", "b.mp4"])
def test_anonymize_writes_what_the_command_writes(run_cli, inputs, name):
    assert run_cli("blur", f"in/{name}", "-o", "command").exit_code == 0
    plan = denseface.anonymize(f"in/{name}", f"library/{name}")
    assert plan.hidden_track_count == 1
    assert Path("library", name).read_bytes() == Path("command", name).read_bytes()


@pytest.mark.parametrize(
    ("source", "target", "error_type", "expected_message"),
    [
        ("in/a.png", "in/../in/a.png", denseface.UsageError, "is the input"),
        ("in/a.png", "out.mp4", denseface.UsageError, "an image cannot be saved as .mp4"),
        ("missing.png", "out.png", denseface.MediaError, "missing.png"),
        (PORTRAIT, "out.png", denseface.UsageError, "source must be a path"),
    ],
)
def test_anonymize_rejects_invalid_paths(inputs, tmp_path, monkeypatch, source, target, error_type, expected_message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error_type, match=expected_message):
        denseface.anonymize(source, target)
    assert np.array_equal(Image.open("in/a.png"), PORTRAIT)
    assert not list(tmp_path.glob("out*"))


def test_rotating_face_that_is_briefly_covered_is_never_exposed(tmp_path):
    scenes = [make_scene(480, 256, (90 + 7 * index, 128, 80, 4 * index)) for index in range(40)]
    covered_indices = {0, 1, *range(15, 25), 38, 39}
    # Only the head is pasted, and all of it is covered: hair or a collar beside the occluder would be detected.
    images = [make_background(480, 256) for _ in scenes]
    for index, (scene, (box,)) in enumerate(scenes):
        head_box = box_ops.expand_boxes(box, 0.3)
        get_region(images[index], head_box)[:] = 90 if index in covered_indices else get_region(scene, head_box)
    source = write_clip(tmp_path / "a.mp4", images)
    plan = denseface.anonymize(source, tmp_path / "b.mp4", style="solid")
    assert plan.shot_starts == ()
    for frame, (_, (box,)) in zip(read_clip(tmp_path / "b.mp4"), scenes, strict=True):
        luma = frame.to_ndarray(format="gray")
        assert get_region(luma, box).max() < 20
        get_region(luma, box_ops.expand_boxes(box, 1))[:] = 255
        assert (luma < 20).mean() < 0.005


def test_mask_and_track_id_end_at_a_cut(run_cli, tmp_path):
    first_shot, _ = make_scene(320, 192, (100, 96, 70))
    second_shot = make_background(320, 192)[::-1, ::-1].copy()
    box = paste_face(second_shot, 110, 96, 70)
    empty_shot = make_background(320, 192)[:, :, ::-1]
    source = write_clip(tmp_path / "a.mkv", [first_shot] * 6 + [second_shot] * 6 + [empty_shot] * 3, codec="ffv1")
    assert [row["faces"][0]["track"] for row in run_cli("detect", source).records[:12]] == [1] * 6 + [2] * 6
    assert denseface.anonymize(source, "b.mkv").shot_starts == (6, 12)
    before, after = ([frame.to_ndarray(format="rgb24") for frame in read_clip(path)] for path in (source, "b.mkv"))
    assert_masked(after[6], before[6], box)
    assert np.array_equal(after[12:], before[12:])


@pytest.mark.parametrize("color", ["#c82850", "c82850", "200,40,80"])
def test_solid_color_is_the_same_in_images_and_video(run_cli, inputs, color):
    assert run_cli("blur", "in", "-o", "out", "--style", "solid", "--color", color).exit_code == 0
    assert (get_region(np.array(Image.open("out/a.png")), PORTRAIT_BOX) == (200, 40, 80)).all()
    assert np.allclose(read_clip("out/b.mp4")[0].to_ndarray(format="rgb24")[80:110, 65:95], (200, 40, 80), atol=5)


def test_default_shape_is_an_ellipse(run_cli, inputs):
    fill_fractions = []
    for options in ((), ("--shape", "rectangle")):
        run_cli("blur", "in/a.png", "-o", "out.png", "--style", "solid", "--color", "lime", *options)
        is_masked = (np.array(Image.open("out.png")) == (0, 255, 0)).all(axis=2).astype(np.uint8)
        _, _, width, height = cv2.boundingRect(is_masked)
        fill_fractions.append(is_masked.sum() / (width * height))
    assert fill_fractions == pytest.approx([np.pi / 4, 1], abs=0.02)


def test_drop_audio(run_cli, inputs):
    run_cli("blur", "in/b.mp4", "-o", "silent.mp4", "--drop-audio")
    with av.open("silent.mp4") as container:
        assert [stream.type for stream in container.streams] == ["video"]


def test_files_without_a_face_are_listed(run_cli, inputs):
    save_image(Path("in/empty.png"), make_background(64, 48))
    result = run_cli("blur", "in", "-o", "out")
    assert result.exit_code == 0
    assert [line for line in result.stderr.splitlines() if "no face" in line] == [
        "denseface: in/empty.png: no face found"
    ]
    assert Path("out/empty.png").exists()


def test_saved_masks_reproduce_the_output_without_a_detector(run_cli, inputs, monkeypatch):
    assert run_cli("blur", "in", "-o", "first", "--save-masks", "masks.jsonl").exit_code == 0
    monkeypatch.delattr(denseface.Detector, "detect_frame")
    assert run_cli("blur", "in", "-o", "second", "--masks", "masks.jsonl", "--save-masks", "copy.jsonl").exit_code == 0
    for name in ("a.png", "b.mp4"):
        assert Path("second", name).read_bytes() == Path("first", name).read_bytes()
    assert read_lines("copy.jsonl") == read_lines("masks.jsonl")


def test_edited_masks_are_applied(run_cli, inputs):
    run_cli("blur", "in/a.png", "-o", "out", "--save-masks", "masks.jsonl")
    lines = [line | {"hide": False} if "track" in line else line for line in read_lines("masks.jsonl")]
    lines.append({"path": "in/a.png", "track": 99, "hide": True, "boxes": [{"frame": 0, "box": [270, 200, 300, 230]}]})
    Path("masks.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert run_cli("blur", "in/a.png", "-o", "out", "--masks", "masks.jsonl", "--style", "solid").exit_code == 0
    output = np.array(Image.open("out/a.png"))
    assert np.array_equal(output[:, :250], PORTRAIT[:, :250])
    assert not output[200:230, 270:300].any()


def test_input_that_has_changed_or_is_missing_from_the_mask_file_is_not_written(run_cli, inputs):
    run_cli("blur", "in", "-o", "first", "--save-masks", "masks.jsonl")
    save_image(Path("in/a.png"), PORTRAIT[:, ::-1])
    save_image(Path("in/new.png"), PORTRAIT)
    result = run_cli("blur", "in", "-o", "out", "--masks", "masks.jsonl")
    assert result.exit_code == 1
    assert "in/a.png: has changed" in result.stderr
    assert "in/new.png: is missing from the mask file" in result.stderr
    assert [path.name for path in Path("out").iterdir()] == ["b.mp4"]


def test_resumed_run_saves_the_masks_of_skipped_files_too(run_cli, inputs):
    arguments = ("blur", "in", "-o", "out", "--save-masks", "masks.jsonl", "--resume")
    run_cli(*arguments)
    save_image(Path("in/c.png"), PORTRAIT)
    assert "2 up to date" in run_cli(*arguments).stderr
    assert [line["path"] for line in read_lines("masks.jsonl") if "sha256" in line] == [
        "in/a.png",
        "in/b.mp4",
        "in/c.png",
    ]


def test_resumed_run_renders_only_the_files_whose_masks_were_edited(run_cli, inputs):
    run_cli("blur", "in", "-o", "first", "--save-masks", "masks.jsonl")
    arguments = ("blur", "in", "-o", "out", "--masks", "masks.jsonl", "--resume")
    run_cli(*arguments)
    Path("masks.jsonl").write_text(Path("masks.jsonl").read_text().replace('"hide": true', '"hide": false', 1))
    assert "1 up to date" in run_cli(*arguments).stderr
    assert np.array_equal(Image.open("out/a.png"), PORTRAIT)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--masks", "masks.jsonl"), "masks.jsonl, line 2"),
        (("--masks", "masks.jsonl", "--threshold", "0.3"), "no effect with --masks"),
        (("--masks", "masks.jsonl", "--save-masks", "./masks.jsonl"), "is read by --masks"),
        (("--save-masks", "in/a.png"), "is an input"),
        (("--save-masks", "out/a.png"), "other than the outputs"),
        (("--color", "red"), "--color requires --style solid"),
        (("--style", "solid", "--color", "0,0,300"), "color must be three integers"),
        (("--style", "solid", "--color", "reddish"), "expected a color name"),
        (("--threshold", "2"), "threshold must be"),
        (("-o", "out.txt"), "cannot be saved as .txt"),
        (("--keep", "in/b.mp4"), "unrecognized arguments"),
    ],
)
def test_invalid_options_are_rejected_before_any_output(run_cli, inputs, options, expected_message):
    Path("masks.jsonl").write_text('{"format": "denseface-masks", "version": 1}\n{"path": \n')
    result = run_cli("blur", "in/a.png", "-o", "out", *options)
    assert result.exit_code == 2
    assert expected_message in result.stderr
    assert not list(Path().glob("out*"))


def test_small_face_in_a_large_image_is_masked(run_cli):
    image, boxes = make_scene(3000, 2000, (1500, 1000, 17))
    assert run_cli("blur", save_image(Path("a.bmp"), image), "-o", "b.bmp").exit_code == 0
    assert_masked(np.asarray(Image.open("b.bmp")), image, boxes[0])


def test_input_tree_is_mirrored_and_a_failed_file_is_not_written(run_cli):
    for name in ("x/a.jpg", "y/a.jpg", "y/truncated.jpg"):
        path = save_image(Path(name), PORTRAIT)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    result = run_cli("blur", "x", "y", "-o", "out")
    assert result.exit_code == 1
    assert "y/truncated.jpg" in result.stderr
    output_names = sorted(path.as_posix() for path in Path("out").rglob("*") if path.is_file())
    assert output_names == ["out/x/a.jpg", "out/y/a.jpg"]
