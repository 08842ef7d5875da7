import os
from pathlib import Path

import numpy as np
import pytest
from batch_helpers import make_faces_image, read_csv_rows, save_faces_image
from clips import write_clip
from PIL import Image
from scenes import assert_detected, make_scene

from denseface.batch.writers.text import BOX_COLUMNS


def test_manifest_gives_the_origin_of_each_crop(run_cli):
    save_faces_image("in/sub/=a.tif", 2, page_count=2)
    save_faces_image("=b.png")
    run_cli("crop", "in", "-o", "out")
    run_cli("crop", "=b.png", "-o", "out")
    *rows, last_row = read_csv_rows("out/manifest.csv")
    assert (last_row["crop"], last_row["source"]) == ("./=b.png.face1.png", "./=b.png")
    marks = ["face1", "face2", "frame1.face1", "frame1.face2"]
    assert [row["crop"] for row in rows] == [f"sub/=a.tif.{mark}.png" for mark in marks]
    assert [row["frame"] for row in rows] == ["0", "0", "1", "1"]
    assert {(row["source"], row["time"], row["track"]) for row in rows} == {("in/sub/=a.tif", "", "")}
    assert_detected([{"box": [float(row[name]) for name in BOX_COLUMNS]} for row in rows[:2]], make_faces_image(2)[1])
    with Image.open(Path("out", rows[3]["crop"])) as image:
        assert image.size == (112, 112)


def test_another_programs_manifest_is_not_overwritten(run_cli):
    Path("manifest.csv").write_text("name,age\n")
    assert run_cli("crop", save_faces_image("a.png"), "-o", ".").exit_code == 2
    assert Path("manifest.csv").read_text() == "name,age\n"


@pytest.mark.parametrize("has_journal", [True, False])
def test_cropping_again_removes_the_crops_of_faces_that_are_gone(run_cli, monkeypatch, has_journal):
    run_cli("crop", save_faces_image("a.tif", 2, page_count=2), "-o", "out")
    if not has_journal:
        monkeypatch.setenv("DENSEFACE_STATE_DIR", "new-state")
    run_cli("crop", save_faces_image("a.tif", 1), "-o", "out")
    assert sorted(os.listdir("out")) == ["a.tif.face1.png", "manifest.csv"]


def test_manifest_lists_every_crop_of_a_truncated_video(run_cli):
    path = write_clip(Path("clip.mkv"), [np.roll(make_faces_image(2)[0], shift, axis=0) for shift in range(-15, 15)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert run_cli("crop", path, "-o", "out", "--workers", 2).exit_code == 1
    crop_names = {row["crop"] for row in read_csv_rows("out/manifest.csv")}
    assert crop_names
    assert set(os.listdir("out")) == {"manifest.csv", *crop_names}


def test_size_applies_with_margin(run_cli):
    run_cli("crop", save_faces_image("a.png"), "-o", "out", "--margin", 0.2, "--size", 48, "--format", "jpg")
    with Image.open("out/a.png.face1.jpg") as image:
        assert (image.format, image.size) == ("JPEG", (48, 48))


def test_best_per_track_keeps_the_largest_view_of_each_face(run_cli):
    """The left face is largest in frame 3, and leaves long before the end. The right one is largest in frame 10."""
    left_heights = [36, 42, 50, 64, 50, 42]
    right_heights = [40] * 9 + [50, 64, 50]
    frames = [
        make_scene(320, 128, (240, 64, height), *[(70, 64, size) for size in left_heights[index : index + 1]])[0]
        for index, height in enumerate(right_heights)
    ]
    write_clip(Path("clip.mp4"), frames, times=range(0, 12 * 800, 800))
    run_cli("crop", "clip.mp4", "-o", "out")
    all_rows = read_csv_rows("out/manifest.csv")
    assert len(all_rows) == 18
    run_cli("crop", "clip.mp4", "-o", "out", "--best-per-track")
    rows = read_csv_rows("out/manifest.csv")
    assert [row["frame"] for row in rows] == ["3", "10"]
    assert len({row["track"] for row in rows}) == 2
    assert all(row in all_rows for row in rows)
    assert set(os.listdir("out")) == {"manifest.csv", *(row["crop"] for row in rows)}
