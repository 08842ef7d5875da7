"""`evaluate --detections`."""

import json

import numpy as np
import pytest
from labelled import write_coco, write_face_images, write_images, write_text, write_yolo

import denseface
from denseface import LabelError

BOX = [10, 20, 50, 60]
LABELS = {name: (100, 80, np.array([BOX], float), None) for name in ("a.jpg", "sub/a.jpg")}
ONE_OF_TWO_FACES_AP = 100 * 51 / 101


def format_jsonl(path, **fields):
    return json.dumps({"path": path, "faces": [{"box": BOX, "score": 0.9}]} | fields) + "\n"


def format_results(*entries):
    return json.dumps([{"image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 40], "score": 0.9} | e for e in entries])


@pytest.fixture
def score_text(tmp_path):
    """Return a function that gives the AP of a detection file's text against `LABELS`."""
    write_images(tmp_path / "val", LABELS)
    label_path = write_coco(tmp_path / "val", LABELS)

    def compute_ap(text):
        return denseface.evaluate("coco", label_path, detections=write_text(tmp_path / "detections", text)).scores["AP"]

    return compute_ap


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 0.9 10 20 50 60",
        "a\n1\n10 20 40 40 0.9\n",
        format_jsonl("val/images/a.jpg"),
        format_jsonl("a.jpg", frame="0") + format_jsonl("sub/a.jpg", frame=1),
        format_jsonl("a.jpg") + json.dumps({"path": "other.jpg", "error": "the file is empty"}),
        format_jsonl("train/images/a.jpg", faces=[{"box": [60, 0, 90, 30], "score": 1}])
        + format_jsonl("val/images/a.jpg"),
        "path,score,x1,y1,x2,y2\n./a.jpg,0.9,10,20,50,60\nsub/a.jpg,,,,,\n",
        "Faces of May\n\nPath;X1;Y1;X2;Y2;Score\r\na.jpg;10,0;20;50;60;0,9\r\n;;;;;\r\n",
        format_jsonl(" A.JPG "),
        format_results({}),
        json.dumps(
            {
                "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "sub/a.jpg", "frame": 1}],
                "annotations": json.loads(format_results({}, {"image_id": 2})),
            }
        ),
        format_results({"image_id": "1", "category_id": 0}),
    ],
)
def test_each_format_gives_the_same_score(score_text, text):
    assert score_text(text) == pytest.approx(ONE_OF_TWO_FACES_AP)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a.jpg 10 20 50 60 0.9", "line 1: the box has a negative width or height; expected name, score, x1"),
        ("a.jpg 0.9 60 20 30 40", "line 1: the box has a negative width or height"),
        ("a.jpg,0.9,10,20,50,60", "line 1: expected name, score, x1, y1, x2, y2, separated by spaces"),
        ('path,score,x1,y1,x2,y2\na.jpg,0.9,0,0,"1,050",60', "line 2: expected a number, found '1,050'"),
        ("a.jpg 0.9 0.1 0.2 0.5 0.6", "expected boxes in pixels"),
        ("other.jpg 0.9 10 20 50 60", "names none of the set's images"),
        (format_jsonl("a.jpg", width=200, height=160), r"image of 200x160, but .*a\.jpg displays as 100x80"),
        (json.dumps({"path": "a.jpg", "error": "the file is empty"}), "detection failed for this image"),
        (format_jsonl("day1/a.jpg") + format_jsonl("day2/a.jpg"), "both day1/a.jpg and day2/a.jpg could be"),
        (format_results({"image_id": 9}), "entry 0: no image of the labels has the id 9"),
        (format_results({}, {"category_id": 5}), "entry 1: the results have several categories"),
        ("score     x1     y1     x2     y2  angle  file\n", "the table format"),
    ],
)
def test_invalid_detections_are_rejected_with_their_cause(score_text, text, expected_message):
    with pytest.raises(LabelError, match=expected_message):
        score_text(text)


def test_results_of_other_categories_are_skipped(score_text, tmp_path):
    document = json.loads((tmp_path / "val/labels.json").read_text())
    document["categories"].append({"id": 2, "name": "person"})
    write_text(tmp_path / "val/labels.json", json.dumps(document))
    assert score_text(format_results({}, {"image_id": 2, "category_id": 2})) == pytest.approx(ONE_OF_TWO_FACES_AP)


def test_results_list_names_images_by_stem_if_the_labels_have_no_ids(tmp_path):
    write_images(tmp_path, LABELS)
    results_path = write_text(tmp_path / "predictions.json", format_results({"image_id": "a"}))
    report = denseface.evaluate("yolo", write_yolo(tmp_path, LABELS), detections=results_path)
    assert report.scores["AP"] == pytest.approx(ONE_OF_TWO_FACES_AP)


@pytest.mark.parametrize(("output_format", "name"), [("jsonl", "a.jsonl"), ("csv", "a.csv"), ("coco", "a.json")])
def test_output_of_detect_can_be_scored(run_cli, tmp_path, output_format, name):
    source = write_coco(tmp_path, write_face_images(tmp_path, 3))
    run_cli("detect", "images/0.jpg", "images/1.jpg", "images/none.jpg", "--format", output_format, "-o", name)
    assert run_cli("evaluate", "coco", source, "--detections", name).stdout == "AP: 66.34\n"
