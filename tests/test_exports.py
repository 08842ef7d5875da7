"""`detect --format coco` and `--format yolo`, read back by our readers and by other tools."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import supervision
import yaml
from clips import write_clip
from labelled import write_text, write_tree
from numpy.testing import assert_allclose
from PIL import Image
from pycocotools.coco import COCO
from scenes import assert_detected, load_small_portrait, make_background, make_scene, save_image

from denseface import Faces
from denseface.batch.inputs import InputFile
from denseface.batch.records import FileResult, FrameResult
from denseface.batch.writers.yolo import YoloWriter
from denseface.datasets.formats import read_dataset

IMAGE, FACE_BOX = load_small_portrait()
YOLO_OPTIONS = ("--format", "yolo", "-o")


def list_tree(root):
    return sorted(path.relative_to(root).as_posix() for path in Path(root).rglob("*") if path.is_file())


@pytest.fixture
def photos(tmp_path):
    save_image(tmp_path / "photos/sub/a.jpg", IMAGE)
    save_image(tmp_path / "photos/b.png", make_background(50, 40))
    return tmp_path / "photos"


@pytest.fixture
def moving_face(photos):
    """A video and a two-page TIFF, in which each frame has its face somewhere else."""
    frames = [make_scene(256, 160, (60 + 60 * index, 80, 60))[0] for index in range(3)]
    write_clip(photos / "clip.mp4", frames)
    save_image(photos / "pages.tif", frames[0], save_all=True, append_images=[Image.fromarray(frames[2])])


def test_coco_export_loads_in_pycocotools(run_cli, photos):
    assert run_cli("detect", photos, "--format", "coco", "-o", "photos/faces.json").exit_code == 0
    printed_document = json.loads(run_cli("detect", photos, "--format", "coco").stdout)
    coco = COCO("photos/faces.json")
    assert [image["file_name"] for image in coco.imgs.values()] == ["b.png", "sub/a.jpg"]
    (annotation,) = coco.anns.values()
    assert annotation["num_keypoints"] == 5
    assert printed_document == coco.dataset


@pytest.mark.parametrize("output", ["photos/faces.json", "faces.json", "far/away/from/faces.json"])
def test_coco_export_reads_back_wherever_it_is_written(run_cli, photos, tmp_path, output):
    save_image(photos / "a.jpg", IMAGE[:, ::-1])
    save_image(tmp_path / "decoy/a.jpg", IMAGE)
    run_cli("detect", photos, "-o", output)
    assert [sample.path.resolve() for sample in read_dataset(output)] == [
        photos / name for name in ("a.jpg", "b.png", "sub/a.jpg")
    ]
    assert run_cli("evaluate", "coco", output).stdout == "AP: 100.00\n"


@pytest.mark.parametrize(("label_format", "output"), [("coco", "faces.json"), ("yolo", "set"), ("yolo", ".")])
def test_frames_are_exported_with_their_own_labels(run_cli, photos, moving_face, label_format, output):
    output = f"photos/{output}"
    for _ in range(2):  # the second run must not take the first one's frames for inputs
        assert run_cli("detect", "photos", "--format", label_format, "-o", output).exit_code == 0
    samples = read_dataset(output)
    names = {sample.path.name for sample in samples}
    assert names > {"clip.mp4.jpg", "clip.mp4.frame1.jpg", "clip.mp4.frame2.jpg", "pages.tif.frame1.jpg"}
    assert len(samples) == 7
    assert run_cli("evaluate", label_format, output).stdout == "AP: 100.00\n"
    run_cli("detect", "photos/clip.mp4", "photos/pages.tif", "photos/sub", "-o", "detections.csv")
    assert run_cli("evaluate", label_format, output, "--detections", "detections.csv").stdout == "AP: 100.00\n"


def test_yolo_export_is_self_contained(run_cli, photos, tmp_path):
    assert run_cli("detect", photos, *YOLO_OPTIONS, "set").exit_code == 0
    expected_files = [
        "classes.txt",
        "data.yaml",
        "images/b.png",
        "images/sub/a.jpg",
        "labels/b.txt",
        "labels/sub/a.txt",
    ]
    assert list_tree("set") == expected_files
    assert Path("set/images/sub/a.jpg").read_bytes() == (photos / "sub/a.jpg").read_bytes()
    assert yaml.safe_load(Path("set/data.yaml").read_text()) == {
        "train": "images",
        "val": "images",
        "names": {0: "face"},
    }
    shutil.rmtree(photos)
    os.rename("set", "moved")
    background_sample, face_sample = read_dataset("moved/data.yaml")
    assert len(background_sample.boxes) == 0
    assert_detected(face_sample, FACE_BOX)
    dataset = supervision.DetectionDataset.from_yolo("moved/images/sub", "moved/labels/sub", "moved/data.yaml")
    (detections,) = dataset.annotations.values()
    assert_allclose(detections.xyxy, face_sample.boxes, atol=0.01)


def test_yolo_keypoints_read_back_and_are_invisible_outside_the_image(tmp_path):
    write_tree(tmp_path, {"a.jpg": None})
    landmarks = np.array([[(-2, 30), (20, 30), (10, 40), (4, 50), (18, 81.0)]])
    file = InputFile("a.jpg", str(tmp_path / "a.jpg"), "a.jpg")
    frame = FrameResult("a.jpg", 0, 100, 80, Faces([[0, 10, 30, 80]], [0.9], landmarks))
    list(YoloWriter(tmp_path / "set", [file], has_keypoints=True).write([FileResult(file, [frame])]))
    config = yaml.safe_load((tmp_path / "set/data.yaml").read_text())
    assert config["kpt_shape"] == [5, 3]
    assert config["flip_idx"] == [1, 0, 2, 4, 3]
    assert np.loadtxt(tmp_path / "set/labels/a.txt")[5:8].tolist() == [0, 0, 0]
    landmarks[0, [0, 4]] = np.nan
    assert_allclose(read_dataset(tmp_path / "set")[0].landmarks, landmarks, atol=1e-3)


def test_yolo_export_keeps_colliding_and_unusual_images_apart(run_cli, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("a.jpg", "a.png", "classes.jpg", "test.jpg", "images/a.jpg", "b.ppm"):
        save_image(tmp_path / "photos" / name, IMAGE)
    save_image(tmp_path / "photos/rotated.png", np.rot90(IMAGE), exif=exif)
    assert run_cli("detect", "photos", *YOLO_OPTIONS, "set").exit_code == 0
    assert Path("set/classes.txt").read_text() == "face\n"
    samples = read_dataset("set")
    expected_names = {"a.jpg", "a~2.png", "classes.jpg", "test.jpg", "images/a.jpg", "b.ppm.jpg", "rotated.png.jpg"}
    assert {sample.name.removeprefix("images/") for sample in samples} == expected_names
    for sample in samples:
        assert_detected(sample, FACE_BOX)


@pytest.mark.parametrize(
    ("source", "output", "label_file"),
    [("images", "labels", "labels/a.txt"), ("images", "", "labels/a.txt"), ("photos", "photos", "photos/a.txt")],
)
def test_images_already_in_a_yolo_layout_are_not_copied(run_cli, tmp_path, source, output, label_file):
    image_path = save_image(tmp_path / "set" / source / "a.jpg", IMAGE)
    assert run_cli("detect", f"set/{source}", *YOLO_OPTIONS, f"set/{output}").exit_code == 0
    assert [name for name in list_tree("set") if Path(name).stem == "a"] == [f"{source}/a.jpg", label_file]
    for root in ("set", f"set/{output}/data.yaml"):
        (sample,) = read_dataset(root)
        assert sample.path == image_path
        assert_detected(sample, FACE_BOX)


def test_video_in_an_image_tree_is_extracted_into_the_label_directory(run_cli, tmp_path):
    save_image(tmp_path / "set/images/a.jpg", IMAGE)
    write_clip(tmp_path / "set/images/clip.mp4", [IMAGE])
    run_cli("detect", "set/images", *YOLO_OPTIONS, "set/labels")
    assert list_tree("set/images") == ["a.jpg", "clip.mp4"]
    assert [len(sample.boxes) for sample in read_dataset("set/labels")] == [1, 1]


def test_image_that_cannot_be_labelled_in_place_fails_alone(run_cli, tmp_path):
    run_cli("detect", save_image(tmp_path / "photos/a.jpg", IMAGE).parent, *YOLO_OPTIONS, "photos")
    save_image(tmp_path / "photos/classes.jpg", IMAGE)
    result = run_cli("detect", "photos", *YOLO_OPTIONS, "photos")
    assert result.exit_code == 1
    assert "already belongs to the class list" in result.stderr
    assert Path("photos/classes.txt").read_text() == "face\n"


@pytest.mark.parametrize("name", ["data.yaml", "classes.txt", "labels/b.txt", "images/b.png"])
def test_yolo_export_does_not_replace_the_users_data_set(run_cli, photos, tmp_path, name):
    path = write_text(tmp_path / "set" / name, "the user's own")
    result = run_cli("detect", photos, *YOLO_OPTIONS, "set")
    assert result.exit_code == 2
    assert "is not from an earlier export" in result.stderr
    assert list_tree("set") == [name]
    assert path.read_text() == "the user's own"


def test_resumed_yolo_export_follows_its_inputs(run_cli, photos):
    run_cli("detect", photos, *YOLO_OPTIONS, "set")
    (photos / "sub/a.jpg").unlink()
    save_image(photos / "b.png", IMAGE)
    assert run_cli("detect", photos, *YOLO_OPTIONS, "set", "--resume").exit_code == 0
    assert list_tree("set") == ["classes.txt", "data.yaml", "images/b.png", "labels/b.txt"]
    assert_detected(read_dataset("set")[0], FACE_BOX)
