"""What all label readers share, and COCO, VOC and the landmark sets."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled import WRITERS, write_coco, write_images, write_text, write_tree, write_voc
from numpy.testing import assert_allclose

from denseface import LabelError
from denseface.datasets.formats import load_dataset, read_dataset
from denseface.datasets.image_index import read_background_images
from denseface.datasets.readers.benchmarks import read_fddb
from denseface.datasets.splits import build_exclusion_filter, split_train_val
from denseface.ops import box_ops

ONE_FACE = {"a.jpg": (100, 80, np.array([[10.0, 20, 50, 60]]), None)}
TEXT_VARIANTS = {
    "clean": lambda text: text,
    "windows line ends": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\n"),
    "other case": lambda text: text.replace("sub/", "SUB/").replace(".jpg", ".JPG").replace(">face<", ">Face<"),
    "windows paths": lambda text: text.replace("sub/", "C:\\\\data\\\\sub\\\\"),
}
VOC_OBJECT = (
    "<object><name>face</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


def make_random_labels(seed):
    rng = np.random.default_rng(seed)
    labels = {}
    for index in range(3):
        face_count = rng.integers(index == 0, 4)
        boxes = box_ops.convert_xywh_to_xyxy(rng.uniform(1, 20, (face_count, 4)))
        landmarks = rng.uniform(1, 40, (face_count, 5, 2)) if seed % 2 else None
        labels[f"sub/image {index}.jpg"] = (64, 48, boxes, landmarks)
    return labels


def list_label_files(root):
    return sorted(path for path in root.rglob("*") if path.suffix in (".txt", ".xml", ".json"))


def format_coco(names, annotations=({},), categories=("face",)):
    defaults = {"image_id": 0, "category_id": 1, "bbox": [10, 20, 40, 40]}
    return json.dumps(
        {
            "images": [{"id": index, "file_name": name} for index, name in enumerate(names)],
            "annotations": [defaults | annotation for annotation in annotations],
            "categories": [{"id": index, "name": name} for index, name in enumerate(categories, 1)],
        }
    )


def format_voc(file_name="a.jpg", box=(11, 21, 50, 60)):
    return f"<annotation><filename>{file_name}</filename>{VOC_OBJECT.format(*box)}</annotation>"


def get_relative_paths(samples, root):
    return [sample.path.relative_to(root).as_posix() for sample in samples]


@pytest.mark.parametrize("label_format", WRITERS)
@given(st.integers(0, 2**32), st.lists(st.sampled_from(list(TEXT_VARIANTS)), max_size=3, unique=True))
def test_labels_round_trip_through_text_variants(label_format, seed, variants):
    labels = make_random_labels(seed)
    with tempfile.TemporaryDirectory() as directory:
        write_images(Path(directory), labels)
        source = WRITERS[label_format](Path(directory), labels)
        for path in list_label_files(Path(directory)):
            text = path.read_text()
            for variant in sorted(variants, key=lambda variant: variant == "byte-order mark"):
                text = TEXT_VARIANTS[variant](text)
            path.write_bytes(text.encode())
        samples = read_dataset(source)
    for sample, (name, (_, _, boxes, landmarks)) in zip(samples, labels.items(), strict=True):
        assert sample.path == Path(directory, "images", name)
        assert_allclose(sample.boxes, boxes)
        has_landmarks = landmarks is not None and label_format != "wider"
        assert_allclose(sample.landmarks, landmarks if has_landmarks else np.full((len(boxes), 5, 2), np.nan))


@pytest.mark.parametrize("label_format", WRITERS)
@settings(max_examples=80)
@given(
    st.floats(0, 1), st.integers(0, 12), st.sampled_from(["", "x", "-", "nan", "\n", "null", "1e999", '"', "<", "[]"])
)
def test_corrupted_file_gives_valid_boxes_or_a_located_error(label_format, position, removed_count, inserted_text):
    labels = make_random_labels(1)
    with tempfile.TemporaryDirectory() as directory:
        write_images(Path(directory), labels)
        source = WRITERS[label_format](Path(directory), labels)
        path = list_label_files(Path(directory))[0]
        text = path.read_text()
        offset = int(position * len(text))
        path.write_text(text[:offset] + inserted_text + text[offset + removed_count :])
        try:
            boxes = np.concatenate([sample.boxes for sample in read_dataset(source)])
        except LabelError as error:
            assert directory in str(error)
        else:
            assert (box_ops.compute_areas(boxes) > 0).all()
            assert np.array_equal(boxes, box_ops.clip_boxes(boxes, 64, 48))


@pytest.mark.parametrize(
    ("label_format", "location"),
    [
        ("coco", r"annotations\[0\]"),
        ("yolo", r"a\.txt, line 1"),
        ("voc", r"a\.xml, line 4"),
        ("wider", "line 3"),
        ("retinaface", "line 2"),
    ],
)
def test_boxes_are_dropped_if_empty_clipped_if_overhanging_and_rejected_if_outside(tmp_path, label_format, location):
    write_images(tmp_path, ONE_FACE)
    write_labels = WRITERS[label_format]
    (sample,) = read_dataset(
        write_labels(tmp_path, {"a.jpg": (100, 80, np.array([[5.0, 5, 5, 9], [80, -8, 110, 40]]), None)})
    )
    assert_allclose(sample.boxes, [[80, 0, 100, 40]])
    with pytest.raises(LabelError, match=location + ": the box lies outside"):
        read_dataset(write_labels(tmp_path, {"a.jpg": (100, 80, np.array([[110.0, 5, 130, 30]]), None)}))


@pytest.mark.parametrize("label_format", ["coco", "wider"])
def test_normalized_boxes_in_a_pixel_format_are_rejected(tmp_path, label_format):
    write_images(tmp_path, ONE_FACE)
    with pytest.raises(LabelError, match="expected a box in pixels"):
        read_dataset(WRITERS[label_format](tmp_path, {"a.jpg": (100, 80, np.array([[0.1, 0.2, 0.5, 0.6]]), None)}))


@pytest.mark.parametrize("write_labels", [write_coco, write_voc])
def test_labels_for_another_image_size_are_rejected(tmp_path, write_labels):
    write_images(tmp_path, ONE_FACE)
    with pytest.raises(LabelError, match=r"80x100, but a\.jpg displays as 100x80"):
        read_dataset(write_labels(tmp_path, {"a.jpg": (80, 100, *ONE_FACE["a.jpg"][2:])}))


@pytest.mark.parametrize(
    ("label_file", "names", "images"),
    [
        ("set/labels.json", ["val/001.jpg"], ["set/train/001.jpg"]),
        ("set/labels.json", ["camera1/001.jpg"], ["set/camera2/001.jpg"]),
        ("set/labels.json", ["/data/val/images/001.jpg"], ["set/train/images/001.jpg"]),
        ("set/train/labels.json", ["val/001.jpg"], ["set/train/001.jpg"]),
        ("set/labels.json", ["001.jpg", "002.jpg"], ["set/002.jpg", "set/crops/001.jpg"]),
        ("set/labels.json", ["001.jpg"], ["set/002.jpg", "other/001.jpg"]),
        ("annotations/faces_val.json", ["001.jpg", "002.jpg"], ["val/002.jpg", "train/001.jpg"]),
    ],
)
def test_missing_image_is_not_replaced_by_one_of_another_directory(tmp_path, label_file, names, images):
    write_tree(tmp_path, {label_file: format_coco(names)} | dict.fromkeys(images))
    with pytest.raises(LabelError, match=f"no image '{names[0]}'"):
        read_dataset(tmp_path / label_file)


@pytest.mark.parametrize(
    ("label_file", "names", "expected_paths", "other_images"),
    [
        ("labels.json", ["a.jpg", "sub/a.jpg"], ["a.jpg", "sub/a.jpg"], []),
        ("faces.json", ["a.jpg", "faces/a.jpg"], ["a.jpg", "faces/a.jpg"], []),
        ("labels.json", ["a.jpg", "a.png"], ["a.jpg", "a.png"], []),
        ("labels.json", ["a.jpg"], ["images/a.png"], []),
        ("labels.json", ["a.jpg"], ["images/a.jpg"], ["drawn/a.jpg"]),
        ("labels.json", ["/home/me/set/a.jpg"], ["images/a.jpg"], []),
        ("labels.json", ["a.jpg", "b.jpg"], ["2019/a.jpg", "2020/b.jpg"], []),
        ("annotations/instances_val2017.json", ["a.jpg"], ["val2017/a.jpg"], ["train2017/a.jpg"]),
        ("annotations/instances_val2017.json", ["a.jpg"], ["images/val2017/a.jpg"], ["images/train2017/a.jpg"]),
        ("annotations/val.json", ["a.jpg"], ["train2017/a.jpg"], []),
    ],
)
def test_coco_images_are_found_in_common_layouts(tmp_path, label_file, names, expected_paths, other_images):
    write_tree(tmp_path, {label_file: format_coco(names)} | dict.fromkeys(expected_paths + other_images))
    assert get_relative_paths(read_dataset(tmp_path / label_file), tmp_path) == expected_paths


def test_coco_box_with_negative_size_is_normalized(tmp_path):
    write_tree(tmp_path, {"a.jpg": None, "labels.json": format_coco(["a.jpg"], [{"bbox": [50, 60, -40, -40]}])})
    assert read_dataset(tmp_path)[0].boxes.tolist() == [[10, 20, 50, 60]]


def test_coco_undeclared_category_is_rejected(tmp_path):
    write_tree(tmp_path, {"a.jpg": None, "labels.json": format_coco(["a.jpg"], [{}, {"category_id": 7}])})
    with pytest.raises(LabelError, match=r"annotations\[1\]: category_id must be one of 1 .* got 7"):
        read_dataset(tmp_path)


def test_coco_keypoints_of_another_skeleton_are_skipped(tmp_path):
    annotations = [{"keypoints": [30, 40, 2] * 5}, {"category_id": 2, "keypoints": [1] * 51}]
    write_tree(tmp_path, {"a.jpg": None, "labels.json": format_coco(["a.jpg"], annotations, ["face", "person"])})
    assert read_dataset(tmp_path)[0].landmarks.tolist() == [[[30, 40]] * 5]


def test_class_names_ignore_case_and_spaces_and_must_exist(tmp_path):
    document = format_coco(["a.jpg"], [{}, {"category_id": 2}], ["adult", "child", "baby"])
    write_tree(tmp_path, {"a.jpg": None, "labels.json": document})
    (sample,) = load_dataset(tmp_path, ["Adult", " child", "baby", ""], require_all_classes=True).samples
    assert len(sample.boxes) == 2
    with pytest.raises(LabelError, match="classes are adult, child; none is chlid"):
        load_dataset(tmp_path, ["adult", "chlid"], require_all_classes=True)


def test_only_used_class_is_not_a_face_if_a_face_class_is_declared(tmp_path):
    write_tree(tmp_path, {"a.jpg": None, "labels.json": format_coco(["a.jpg"], [{}], ["hat", "face"])})
    with pytest.raises(LabelError, match="classes are hat; say which"):
        read_dataset(tmp_path)


def test_crowds_and_difficult_faces_are_ignored(tmp_path):
    difficult_face = format_voc().replace("<bndbox>", "<difficult>1</difficult><bndbox>")
    crowd = format_coco(["a.jpg"], [{"iscrowd": 1}])
    write_tree(tmp_path, {"images/a.jpg": None, "labels.json": crowd, "Annotations/a.xml": difficult_face})
    assert read_dataset(tmp_path / "labels.json")[0].ignore_mask.tolist() == [True]
    assert read_dataset(tmp_path / "Annotations")[0].ignore_mask.tolist() == [True]


@pytest.mark.parametrize(
    ("voc_box", "expected_box"),
    [((1, 1, 3, 3), [0, 0, 3, 3]), ((0, 0, 100, 80), [0, 0, 100, 80]), ((50, 60, 11, 21), [10, 20, 50, 60])],
)
def test_voc_boxes_are_one_based_and_inclusive(tmp_path, voc_box, expected_box):
    write_tree(tmp_path, {"a.jpg": None, "a.xml": format_voc(box=voc_box)})
    assert read_dataset(tmp_path)[0].boxes.tolist() == [expected_box]


@pytest.mark.parametrize(
    ("label_file", "expected_path", "other_images"),
    [
        ("Annotations/a.xml", "JPEGImages/a.jpg", ["SegmentationClass/a.png", "SegmentationObject/a.png"]),
        ("VOC2007/Annotations/a.xml", "VOC2007/JPEGImages/a.jpg", ["VOC2012/JPEGImages/a.jpg"]),
        ("val/a.xml", "val/a.jpg", ["train/a.jpg", "val/a.png"]),
        ("xml/a.xml", "pictures/a.jpg", []),
        ("Annotations/0001.xml", "JPEGImages/a.jpg", []),
        ("a.jpg.xml", "a.jpg", []),
    ],
)
def test_voc_images_are_found_in_common_layouts(tmp_path, label_file, expected_path, other_images):
    write_tree(tmp_path, {label_file: format_voc()} | dict.fromkeys([expected_path, *other_images]))
    assert get_relative_paths(read_dataset(tmp_path), tmp_path) == [expected_path]


@pytest.mark.parametrize(
    ("label_file", "images"),
    [
        ("Annotations/a.xml", ["JPEGImages/b.jpg", "SegmentationClass/a.png"]),
        ("val/a.xml", ["train/a.jpg"]),
        ("val/Annotations/a.xml", ["train/JPEGImages/a.jpg"]),
    ],
)
def test_missing_voc_image_is_not_replaced(tmp_path, label_file, images):
    write_tree(tmp_path, {label_file: format_voc()} | dict.fromkeys(images))
    with pytest.raises(LabelError, match=r"a\.xml: no image named 'a'"):
        read_dataset(tmp_path)


def make_ibug_landmarks():
    landmarks = np.random.default_rng(0).uniform(49, 51, (68, 2))
    landmarks[36:42] = (40, 30)
    landmarks[42:48] = (60, 30)
    landmarks[[30, 48, 54]] = [(50, 42), (43, 52), (57, 52)]
    return landmarks


CSV_ROW = "a.jpg," + ",".join(map(str, make_ibug_landmarks().ravel()))
PTS_LINES = "".join(f"{x} {y}\n" for x, y in make_ibug_landmarks() + 0.5)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("points.txt", "a.jpg 40 30 60 30 5e+01 42 50 52\n"),
        ("points.csv", f",{','.join(map(str, range(136)))}\n{CSV_ROW}\n"),
        ("points.csv", CSV_ROW),
        ("points.csv", f"Faces of May\nname,x0,y0\n{CSV_ROW.replace(',', ' , ')},\n"),
        ("points.csv", CSV_ROW.replace(",", ";").replace(".", ",").replace("a,jpg", "a.jpg")),
        ("a.pts", PTS_LINES),
        ("a.pts", f"version: 1\nn_points:  68\n{{\n{PTS_LINES}}}\n"),
    ],
    ids=["caltech", "csv", "csv without header", "csv with a title", "csv with decimal commas", "bare pts", "pts"],
)
def test_landmark_sets_get_pseudo_boxes(tmp_path, name, text):
    write_tree(tmp_path, {"a.jpg": None, name: text})
    (sample,) = read_dataset(tmp_path if name.endswith(".pts") else tmp_path / name)
    assert sample.has_pseudo_boxes
    assert not sample.is_fully_annotated
    assert_allclose(sample.landmarks[0, :3], [(40, 30), (60, 30), (50, 42)])
    assert box_ops.compute_pairwise_iou(sample.boxes, np.array([[28, 10, 72, 66]])) > 0.8


def test_pts_file_with_missing_points_is_rejected(tmp_path):
    write_tree(tmp_path, {"a.jpg": None, "a.pts": PTS_LINES.partition("\n")[2]})
    with pytest.raises(LabelError, match=r"a\.pts: expected 68 points, found 67"):
        read_dataset(tmp_path)


@given(st.lists(st.lists(st.tuples(*[st.floats(-500, 500)] * 5), max_size=3), min_size=1, max_size=3))
def test_fddb_ellipses_round_trip(ellipses_by_image):
    blocks = (
        f"2002/img_{index}\r\n{len(ellipses)}\r\n" + "".join(f"{' '.join(map(str, row))}  1\r\n" for row in ellipses)
        for index, ellipses in enumerate(ellipses_by_image)
    )
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "FDDB-fold-01-ellipseList.txt").write_text("".join(blocks))
        ground_truths = read_fddb(Path(directory))
    assert [list(map(tuple, ground_truth.regions)) for ground_truth in ground_truths] == ellipses_by_image


def test_background_images_are_listed_once_despite_a_link_loop(tmp_path):
    write_tree(tmp_path, dict.fromkeys(["a.jpg", ".thumbnails/a.jpg", "@eaDir/a.jpg/thumbnail.jpg"]))
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [sample.name for sample in read_background_images(tmp_path)] == ["a.jpg"]


def test_split_of_an_image_does_not_depend_on_the_others(tmp_path):
    samples = read_background_images(write_tree(tmp_path, {f"{index}.jpg": None for index in range(40)}))
    train_samples, val_samples = split_train_val(samples, 0.25)
    assert 3 < len(val_samples) < 18
    assert split_train_val(val_samples + train_samples[:5], 0.25) == (train_samples[:5], val_samples)


def test_exclusion_filter_matches_whole_path_components(tmp_path):
    samples = read_background_images(write_tree(tmp_path, dict.fromkeys(["pets/a.jpg", "carpets/a.jpg"])))
    is_excluded = build_exclusion_filter(write_text(tmp_path / "excluded.txt", "# comment\nPets\\a.JPG\n"))
    assert [sample.name for sample in samples if is_excluded(sample)] == ["pets/a.jpg"]
