"""The evaluation protocols, against published results and independent implementations."""

import gzip
import json
import shutil

import numpy as np
import pytest
from labelled import WRITERS, convert_to_xywh, write_coco, write_face_images, write_images
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import denseface
from denseface import Faces, LabelError, UsageError
from denseface.datasets.readers.benchmarks import GroundTruth
from denseface.evaluation.protocols.wider import score_wider
from denseface.ops import box_ops


@pytest.mark.parametrize(
    ("protocol", "detector_name", "refitted_ap", "ap"),
    [
        ("afw", "dpm", 97.21, 92.04),
        ("afw", "headhunter", 97.14, 97.13),
        ("afw", "smallhardface", 99.60, 99.60),
        ("pascal", "dpm", 90.29, 86.30),
        ("pascal", "headhunter", 89.63, 87.18),
        ("pascal", "smallhardface", 99.00, 98.69),
    ],
)
def test_known_answers_of_afw_and_pascal(run_cli, test_data, protocol, detector_name, refitted_ap, ap):
    detections = test_data / f"known-answers/{protocol}/{detector_name}.txt"
    result = run_cli("evaluate", protocol, test_data / "labels" / protocol, "--detections", detections)
    assert result.stdout == f"AP: {ap:.2f}\nAP refitted: {refitted_ap:.2f}\n", result.stderr


@pytest.fixture(scope="module")
def fddb_root(test_data, tmp_path_factory):
    """The labels, and for each image a bare header that gives its size."""
    root = shutil.copytree(test_data / "labels/fddb", tmp_path_factory.mktemp("fddb"), dirs_exist_ok=True)
    sizes = json.loads((test_data / "known-answers/fddb/image-heights-and-widths.json").read_text())
    for name, (height, width) in sizes.items():
        path = root / "originalPics" / f"{name}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"P6 {width} {height} 255\n")
    return root


@pytest.mark.parametrize(
    ("detector_name", "discrete_recall", "false_positives", "continuous_recall"),
    [("mtcnn", 0.921679, 308, 0.68951), ("pcn", 0.885515, 141, 0.610899)],
)
def test_known_answers_of_fddb(
    test_data, fddb_root, detector_name, discrete_recall, false_positives, continuous_recall
):
    directory = test_data / "known-answers/fddb"
    curves = denseface.evaluate("fddb", fddb_root, detections=directory / f"{detector_name}.txt").curves
    assert curves["discrete"].recall[-1] == pytest.approx(discrete_recall, abs=1e-6)
    assert curves["discrete"].false_positives[-1] == false_positives
    assert curves["continuous"].recall[-1] == pytest.approx(continuous_recall, abs=1e-6)
    for recall, max_false_positives, *_ in np.loadtxt(directory / f"{detector_name}-DiscROC.txt")[::50]:
        assert curves["discrete"].compute_recall_at(max_false_positives) >= 100 * recall - 1e-3


@pytest.fixture(scope="module")
def wider_root(test_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("wider")
    (root / "WIDER_val").symlink_to(test_data / "sample/WIDER_val")
    for path in (test_data / "labels/wider").rglob("wider_*_val.mat*"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        (root / path.name.removesuffix(".gz")).write_bytes(content)
    return root


@pytest.mark.parametrize(
    ("model", "longest_side", "min_scores"),
    [("default", None, (86, 77, 73)), ("dcf", 512, (68, 25, 6)), ("ddfd", 512, (62, 20, 5))],
)
def test_accuracy_floor_on_the_wider_sample(wider_root, model, longest_side, min_scores):
    scores = denseface.evaluate("wider", wider_root, model, subset="present", longest_side=longest_side).scores
    assert all(score >= min_score for score, min_score in zip(scores.values(), min_scores, strict=True)), scores


def test_missing_benchmark_images_are_rejected_without_a_subset(wider_root):
    with pytest.raises(LabelError, match="no image"):
        denseface.evaluate("wider", wider_root)


def test_wider_scores_equal_a_manual_calculation():
    gt_boxes = np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9.0]])
    valid_masks = {"easy": np.array([1, 0, 0], bool), "medium": np.array([1, 1, 0], bool), "hard": np.ones(3, bool)}
    # By descending score: a true positive, its duplicate, then the third face. The second face is missed.
    detections = Faces(gt_boxes[[0, 0, 2]], np.array([0.9, 0.8, 0.7]))
    scores = score_wider([detections], [GroundTruth("a", gt_boxes, valid_masks)]).scores
    assert scores == pytest.approx({"easy": 100, "medium": 50, "hard": 100 * (1 + 2 / 3) / 3})


@pytest.mark.parametrize("seed", range(4))
def test_average_precision_equals_pycocotools(tmp_path, seed):
    rng = np.random.default_rng(seed)
    labels = {
        f"{index}.png": (200, 200, box_ops.convert_xywh_to_xyxy(rng.uniform(20, 100, (rng.integers(6), 4))), None)
        for index in range(15)
    }
    write_images(tmp_path, labels)
    label_path = write_coco(tmp_path, labels)
    document = json.loads(label_path.read_text())
    for annotation in document["annotations"][::6]:
        annotation["iscrowd"] = 1
    label_path.write_text(json.dumps(document))
    lines = []
    results = []
    for image_id, (name, (_, _, gt_boxes, _)) in enumerate(labels.items(), 1):
        for box in np.tile(gt_boxes, (2, 1)) + rng.uniform(-9, 9, (2 * len(gt_boxes), 4)) * 1.1:
            score = round(rng.random(), 1)
            lines.append(" ".join(map(str, [name, score, *box])))
            results.append({"image_id": image_id, "category_id": 1, "score": score, "bbox": convert_to_xywh(box)})
    (tmp_path / "detections.txt").write_text("\n".join(lines))
    (tmp_path / "detections.json").write_text(json.dumps(results))
    ground_truth = COCO(label_path)
    reference = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    expected_ap = 100 * reference.stats[1]
    assert 10 < expected_ap < 99
    for name in ("detections.txt", "detections.json"):
        ap = denseface.evaluate("coco", label_path, detections=tmp_path / name).scores["AP"]
        assert ap == pytest.approx(expected_ap, abs=1e-6)


@pytest.mark.parametrize(("label_format", "degrees"), [("coco", 0), ("yolo", 90), ("voc", 200)])
def test_model_is_scored_on_rotated_and_downscaled_images(run_cli, tmp_path, label_format, degrees):
    source = WRITERS[label_format](tmp_path, write_face_images(tmp_path, 4))
    result = run_cli("evaluate", label_format, source, "--turn", degrees, "--longest-side", 180, "--plot", "curve.png")
    assert result.stdout == "AP: 100.00\n"
    assert Image.open("curve.png").format == "PNG"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"subset": "half"}, "subset must be one of all, dev, present, got 'half'"),
        ({"split": "test"}, "split applies to the yolo protocol only"),
        ({"longest_side": 0}, "longest_side must be >= 1, got 0"),
        ({"turn": 90, "detections": "a.txt"}, "cannot be applied to stored detections"),
    ],
)
def test_invalid_arguments_are_rejected(options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        denseface.evaluate("coco", "labels.json", **options)


def test_labels_without_any_face_are_rejected(tmp_path):
    with pytest.raises(LabelError, match="no image has a labelled face"):
        denseface.evaluate("coco", write_coco(tmp_path, write_face_images(tmp_path, 0)))
