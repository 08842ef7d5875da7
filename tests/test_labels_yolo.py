"""Reading YOLO data sets."""

import numpy as np
import pytest
from labelled import write_text, write_tree
from numpy.testing import assert_allclose

from denseface import LabelError
from denseface.datasets.formats import read_dataset, read_validation_split

BOX = "0.3 0.5 0.4 0.5"
BOX_PIXELS = [10, 20, 50, 60]
LANDMARKS = np.array([(0.2, 0.4), (0.4, 0.4), (0.3, 0.5), (0.22, 0.6), (0.38, 0.6)])


def write_splits(root, image_pattern="images/{}", label_pattern="labels/{}"):
    for split in ("train", "val", "test"):
        image_name = f"{image_pattern.format(split)}/{split}_image.jpg"
        write_tree(root, {image_name: None, f"{label_pattern.format(split)}/{split}_image.txt": f"0 {BOX}\n"})


def get_stems(samples):
    return [sample.path.stem for sample in samples]


def join_numbers(values):
    return " ".join(f"{value:.6f}" for value in np.ravel(values))


@pytest.mark.parametrize(
    ("config", "patterns"),
    [
        ("train: images/train\nval: images/val\ntest: images/test", ()),
        ("path: /another/machine\ntrain: [images/train]\nvalidation: images\\val\ntest: images/test", ()),
        ("path: set\ntrain: images/train\nval: images/val\ntest: images/test", ("set/images/{}", "set/labels/{}")),
        ("train: ../train/images\nval: ../val/images\ntest: ../test/images", ("{}/images", "{}/labels")),
        ("train: /old/set/images/train\nval: C:\\set\\images\\val\ntest: images/test", ()),
        ("train: train\nval: val\ntest: test", ("{}", "{}")),
        ("train: train.txt\nval: val.txt\ntest: test.txt", ()),
    ],
    ids=["plain", "moved", "path key", "roboflow", "stale absolute paths", "labels beside images", "lists"],
)
def test_data_yaml_splits_are_followed(tmp_path, config, patterns):
    write_splits(tmp_path, *patterns)
    write_tree(
        tmp_path, {f"{split}.txt": f"./images/{split}/{split}_image.jpg\n" for split in ("train", "val", "test")}
    )
    config_path = write_text(tmp_path / "data.yaml", f"{config}\nnames: [face]\n")
    for source in (config_path, tmp_path):
        assert get_stems(read_dataset(source)) == ["train_image"]
        assert get_stems(read_validation_split(source)) == ["val_image"]
        (sample,) = read_dataset(source, split="test")
        assert sample.path.stem == "test_image"
        assert_allclose(sample.boxes, [BOX_PIXELS])


def test_validation_split_excludes_training_images(tmp_path):
    write_splits(tmp_path)
    assert read_validation_split(tmp_path) is None
    write_text(tmp_path / "data.yaml", "train: images/train\nval: images/train\nnames: [face]")
    assert read_validation_split(tmp_path) is None
    write_text(tmp_path / "data.yaml", "train: images/train\nval: [images/train, images/val]\nnames: [face]")
    assert get_stems(read_validation_split(tmp_path)) == ["val_image"]


@pytest.mark.parametrize(
    ("split", "expected_message"), [("val", "the 'val' split is 'images/valid', but"), ("test", "no 'test' split")]
)
def test_missing_split_is_rejected(tmp_path, split, expected_message):
    write_splits(tmp_path)
    write_text(tmp_path / "data.yaml", "train: images/train\nval: images/valid\ntest:\nnames: [face]")
    with pytest.raises(LabelError, match=expected_message):
        read_dataset(tmp_path, split=split)


def test_evaluate_scores_the_validation_split(run_cli, tmp_path):
    write_splits(tmp_path)
    write_text(tmp_path / "data.yaml", "train: images/train\nval: images/val\ntest: images/test\nnames: [face]")
    write_text(tmp_path / "boxes.log", "val_image.jpg 0.9 10 20 50 60\ntest_image.jpg 0.9 60 0 90 30")
    arguments = ("evaluate", "yolo", "data.yaml", "--detections", "boxes.log")
    assert run_cli(*arguments).stdout == "AP: 100.00\n"
    assert run_cli(*arguments, "--split", "test").stdout == "AP: 0.00\n"


def test_class_names_come_from_the_named_yaml_file(tmp_path):
    files = {"images/a.jpg": None, "labels/a.txt": f"1 {BOX}\n0 0.8 0.8 0.1 0.1\n"}
    write_tree(tmp_path, files | {"backup.yaml": "names: [face, hat]", "data.yaml": "names: {0: hat, 1: face}"})
    assert_allclose(read_dataset(tmp_path / "data.yaml")[0].boxes, [BOX_PIXELS])
    assert_allclose(read_dataset(tmp_path)[0].boxes, [BOX_PIXELS])
    assert_allclose(read_dataset(tmp_path / "backup.yaml")[0].boxes, [[75, 60, 85, 68]])


def test_classes_select_faces_and_ignored_regions(tmp_path):
    label_text = "0 .5 .5 .9 .9\n1 .2 .2 .1 .1\n2 .7 .7 .2 .2\n"
    write_tree(tmp_path, {"images/a.jpg": None, "images/b.jpg": None, "labels/a.txt": label_text})
    with pytest.raises(LabelError, match="classes are 0, 1, 2; say which"):
        read_dataset(tmp_path)
    assert len(read_dataset(tmp_path, ["1", "2"])[0].boxes) == 2
    write_text(tmp_path / "data.yaml", "names: [person, Face, ignore]")
    for source in (tmp_path, tmp_path / "data.yaml", tmp_path / "images"):
        labelled_sample, background_sample = read_dataset(source)
        assert labelled_sample.ignore_mask.tolist() == [False, True]
        assert len(background_sample.boxes) == 0
    with pytest.raises(LabelError, match="none is hed"):
        read_dataset(tmp_path, ["hed"])


def test_object_of_unknown_class_is_an_ignored_region(tmp_path):
    write_tree(tmp_path, {"a.jpg": None, "a.txt": f"0 {BOX}\nNone {BOX}\n"})
    assert read_dataset(tmp_path)[0].ignore_mask.tolist() == [False, True]


@pytest.mark.parametrize("label_directory", ["labels", "images"])
@pytest.mark.parametrize("stem", ["test", "train.001", "val.rf.9f", "classes", "README"])
def test_images_with_auxiliary_file_names_keep_their_labels(tmp_path, label_directory, stem):
    auxiliary_files = {"test.txt": "images/test.jpg\n", "README.roboflow.txt": "1 image was exported\n", "val.txt": ""}
    write_tree(tmp_path, auxiliary_files | {f"images/{stem}.jpg": None, f"{label_directory}/{stem}.txt": f"0 {BOX}\n"})
    (sample,) = read_dataset(tmp_path)
    assert_allclose(sample.boxes, [BOX_PIXELS])


def test_images_outside_the_image_tree_are_not_backgrounds(tmp_path):
    write_tree(tmp_path, {"images/a.jpg": None, "labels/a.txt": f"0 {BOX}", "drawn/a.jpg": None, "results.png": None})
    assert [sample.name for sample in read_dataset(tmp_path)] == ["images/a.jpg"]


def test_label_file_without_its_image_is_rejected(tmp_path):
    write_tree(tmp_path, {"images/train/001.jpg": None, "labels/val/001.txt": f"0 {BOX}"})
    with pytest.raises(LabelError, match=r"val/001\.txt: no image named '001'"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("vertex_count", [3, 4, 7, 8, 30])
def test_polygon_gives_its_bounding_box(tmp_path, vertex_count):
    angles = np.arange(vertex_count) * 2 * np.pi / vertex_count
    vertices = np.column_stack([0.44 + 0.1 * np.cos(angles), 0.3 + 0.15 * np.sin(angles)])
    (sample,) = read_dataset(write_tree(tmp_path, {"a.jpg": None, "a.txt": f"0 {join_numbers(vertices)}"}))
    assert_allclose(sample.boxes, [np.r_[vertices.min(axis=0), vertices.max(axis=0)] * (100, 80, 100, 80)], atol=1e-3)
    assert np.isnan(sample.landmarks).all()


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("keypoints", [LANDMARKS, np.c_[LANDMARKS, [2] * 5], np.full((17, 3), (0.3, 0.4, 2))])
def test_keypoints_follow_the_box(tmp_path, keypoints, is_declared):
    write_tree(tmp_path, {"a.jpg": None, "a.txt": f"0 {BOX} {join_numbers(keypoints)}"})
    if is_declared:
        write_text(tmp_path / "data.yaml", f"names: [face]\nkpt_shape: {list(keypoints.shape)}")
    (sample,) = read_dataset(tmp_path)
    assert_allclose(sample.boxes, [BOX_PIXELS])
    assert_allclose(sample.landmarks[0], LANDMARKS * (100, 80) if len(keypoints) == 5 else np.nan)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        (f"1 {BOX}", "the class must be one of 0 as .* declares, got 1"),
        (f"0.5 {BOX}", "the class must be an integer"),
        ("0 30 40 40 40", "expected fractions"),
        ("0 0.3 0.5 0.4", "found 3 numbers"),
        ("0 0,3 0,5 0,4 0,5", "expected a number, found '0,3'"),
        (f"0 {BOX} {join_numbers(LANDMARKS * 100)}", "expected fractions"),
    ],
)
def test_invalid_line_is_rejected_with_its_cause(tmp_path, line, expected_message):
    write_tree(tmp_path, {"a.jpg": None, "a.txt": f"0 {BOX}\n{line}\n", "classes.txt": "face\n"})
    with pytest.raises(LabelError, match=rf"a\.txt, line 2: .*{expected_message}"):
        read_dataset(tmp_path)
