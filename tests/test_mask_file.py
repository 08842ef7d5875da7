import json
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from denseface.anonymization.mask_file import MaskFile, build_mask_entry
from denseface.anonymization.mask_format import encode_line, parse_track, serialize_track
from denseface.anonymization.plan import MaskPlan, MaskTrack
from denseface.errors import MaskFileError, MediaError

MASK_PATH = Path("masks.jsonl")
DETECTED_TRACK = MaskTrack(
    1, np.array([0, 9]), np.array([[1.5, 2, 30, 40], [5, 6, 35, 45.1]]), score=0.9, gaps=((3, 4),)
)
SUGGESTED_TRACK = MaskTrack(2, np.array([7]), np.array([[50.0, 50, 60, 60]]), False, 0.3, is_suggestion=True)
PLAN = MaskPlan((DETECTED_TRACK, SUGGESTED_TRACK), width=160, height=120, frame_count=60, shot_starts=(20,))
TYPED_TRACK = {"path": "clip.mp4", "track": 3, "hide": True, "boxes": [{"frame": 10, "box": [40, 30, 90, 95]}]}


def create_entry(name, content=b"content"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return build_mask_entry(name, name, PLAN)


def append_text(text):
    with MASK_PATH.open("a", encoding="utf-8") as file:
        file.write(text)


def read_tracks(name="clip.mp4"):
    return [serialize_track(track) for track in MaskFile.read(MASK_PATH).get_entry(name).plan.tracks]


@pytest.fixture
def mask_file(tmp_path, monkeypatch):
    """A mask file of 4 lines: the header, two tracks, and the input line of clip.mp4."""
    monkeypatch.chdir(tmp_path)
    mask_file = MaskFile.create(MASK_PATH)
    mask_file.save_entry(create_entry("clip.mp4"))
    return mask_file


def test_saved_entry_reads_back(mask_file):
    entry = MaskFile.read(MASK_PATH).get_entry("./clip.mp4")
    assert entry.size_bytes == 7
    assert entry.sha256 == "ed7002b439e9ac845f22357d822bac1444730fbdb6016d3ec9432297b9ec9f73"
    assert (entry.plan.width, entry.plan.height, entry.plan.frame_count) == (160, 120, 60)
    assert entry.plan.shot_starts == (20,)
    assert entry.plan.tracks[0].boxes.tolist() == [[1.5, 2, 30, 40], [5, 6, 35, 45.1]]
    assert entry.plan.tracks[0].gaps == ((3, 4),)
    assert entry.plan.tracks[1].is_suggestion
    assert not entry.plan.tracks[1].hide


@given(st.dictionaries(st.integers(0, 59), st.floats(-1e4, 1e4), min_size=1), st.booleans())
def test_track_round_trip_is_exact(offsets_by_frame, hide):
    frame_indices = sorted(offsets_by_frame)
    boxes = np.array([offsets_by_frame[frame_index] for frame_index in frame_indices])[:, None] + [0, 0, 9, 9]
    track = parse_track(
        json.loads(encode_line(serialize_track(MaskTrack(5, np.array(frame_indices), boxes, hide)))), PLAN
    )
    assert track.frame_indices.tolist() == frame_indices
    assert track.boxes.tolist() == boxes.tolist()
    assert track.hide == hide


@pytest.mark.parametrize("name", ['a "b".jpg', "é\u2028.jpg", "line\nbreak.jpg", os.fsdecode(b"latin\xe9.jpg")])
def test_unusual_names_read_back(mask_file, name):
    mask_file.save_entry(create_entry(name))
    assert MaskFile.read(MASK_PATH).get_entry(name).name == name


def test_typed_track_is_read_with_windows_line_ends_and_unordered_frames(mask_file):
    boxes = [{"frame": 20.0, "box": [0, 0, 9, 9]}, *TYPED_TRACK["boxes"]]
    append_text("\n" + json.dumps(TYPED_TRACK | {"path": "./clip.mp4", "boxes": boxes}))
    MASK_PATH.write_text(MASK_PATH.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert [keyframe["frame"] for keyframe in read_tracks()[2]["boxes"]] == [10, 20]


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"hide": "false"}, 'hide must be true or false, got "false"'),
        ({"hidden": True}, 'unknown key "hidden"'),
        ({"path": "clp.mp4"}, 'the path "clp.mp4" has no input line'),
        ({"path": 3}, "path must be the name of an input, got 3"),
        ({"track": 1}, "already has a track 1; use an id above 2"),
        ({"track": True}, "track must be an integer >= 0, got true"),
        ({"score": 7}, "score must be a number from 0 to 1, got 7"),
        ({"gaps": [[5, 2]]}, "the last frame of a gap must be an integer from 5 to 59, got 2"),
        ({"boxes": []}, "at least one box"),
        ({"boxes": [[1, 2, 3, 4]]}, "an item of boxes must be a JSON object"),
        ({"boxes": [{"box": [1, 2, 3, 4]}]}, 'lacks the key "frame"'),
        ({"boxes": [{"frame": 60, "box": [1, 2, 3, 4]}]}, "frame must be an integer from 0 to 59, got 60"),
        ({"boxes": [{"frame": 1.5, "box": [1, 2, 3, 4]}]}, "frame must be an integer"),
        ({"boxes": [{"frame": 1, "box": [1, 2, 3]}]}, "box must be 4 numbers"),
        ({"boxes": [{"frame": 1, "box": [1, 2, 3, float("nan")]}]}, "box must be 4 numbers"),
        ({"boxes": [{"frame": 1, "box": [40, 30, 20, 20]}]}, "x2 - x1 and y2 - y1 >= 1"),
        ({"boxes": [{"frame": 1, "box": [0.1, 0.1, 0.4, 0.5]}]}, "in pixels"),
        ({"boxes": TYPED_TRACK["boxes"] * 2}, "frame 10 is listed twice"),
    ],
)
def test_invalid_track_is_reported_with_line_number(mask_file, changes, expected_message):
    append_text(json.dumps(TYPED_TRACK | changes))
    for open_mask_file in (MaskFile.read, MaskFile.resume):
        with pytest.raises(MaskFileError, match=f"masks.jsonl, line 5: .*{re.escape(expected_message)}"):
            open_mask_file(MASK_PATH)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('{"path": "clip.mp4", "track": 3', "invalid JSON at column 32"),
        ("[1, 2]", "not a line of a mask file"),
        ('{"path": "a.jpg", "faces": []}', "not a line of a mask file"),
        ('{"format": "denseface-masks", "version": 2}', "version must be 1"),
        ('{"path": "a.jpg", "size": 3}', 'lacks the key "sha256"'),
    ],
)
def test_invalid_line_is_reported_and_kept(mask_file, line, expected_message):
    append_text(line)
    with pytest.raises(MaskFileError, match=f"line 5: .*{expected_message}"):
        MaskFile.resume(MASK_PATH)
    assert MASK_PATH.read_text().endswith(line)


def test_typed_track_outside_the_image_is_rejected():
    plan = replace(PLAN, shot_starts=())
    assert parse_track(TYPED_TRACK | {"boxes": [{"frame": 0, "box": [150, -20, 200, 10]}]}, plan).hide
    with pytest.raises(ValueError, match="outside the 160x120 image"):
        parse_track(TYPED_TRACK | {"boxes": [{"frame": 0, "box": [170, 20, 200, 50]}]}, plan)


def test_input_listed_twice_is_rejected(mask_file):
    append_text(MASK_PATH.read_text().splitlines()[-1])
    with pytest.raises(MaskFileError, match=r"line 5: .* is listed twice"):
        MaskFile.read(MASK_PATH)


def test_changed_input_of_equal_size_is_rejected(mask_file):
    mask_file.get_entry("clip.mp4").verify_input("clip.mp4")
    Path("clip.mp4").write_bytes(b"CONTENT")
    with pytest.raises(MediaError, match=r"clip\.mp4: has changed"):
        mask_file.get_entry("clip.mp4").verify_input("clip.mp4")


def test_copy_of_an_input_is_missing_from_the_file(mask_file):
    create_entry("copy/clip.mp4")
    with pytest.raises(MediaError, match=r"copy/clip\.mp4: is missing from the mask file"):
        mask_file.get_entry("copy/clip.mp4")


def test_moved_inputs_are_matched_by_name_and_content(mask_file):
    for name in ("old/a/x.jpg", "old/b/x.jpg"):
        mask_file.save_entry(create_entry(name))
    Path("old").rename("new")
    create_entry("new/ambiguous/x.jpg")
    create_entry("other/a/x.jpg", b"CONTENT")
    reopened = MaskFile.read(MASK_PATH)
    assert reopened.get_entry("new/b/x.jpg").name == "old/b/x.jpg"
    assert reopened.find_entry("new/ambiguous/x.jpg") is None
    assert reopened.find_entry("other/a/x.jpg") is None


def test_replacing_an_entry_keeps_the_others(mask_file):
    mask_file.save_entry(create_entry("b.jpg"))
    edited_plan = replace(PLAN, tracks=(replace(DETECTED_TRACK, hide=False),))
    mask_file.save_entry(replace(mask_file.get_entry("clip.mp4"), plan=edited_plan))
    assert [track["hide"] for track in read_tracks()] == [False]
    assert len(read_tracks("b.jpg")) == 2


def test_append_after_a_line_without_line_end(mask_file):
    append_text(json.dumps(TYPED_TRACK))
    MaskFile.resume(MASK_PATH).save_entry(create_entry("b.jpg"))
    assert len(read_tracks()) == 3


def test_change_by_another_program_is_not_overwritten(mask_file):
    append_text(json.dumps(TYPED_TRACK))
    with pytest.raises(MaskFileError, match="changed by another program"):
        mask_file.save_entry(mask_file.get_entry("clip.mp4"))
    assert len(read_tracks()) == 3


def test_truncated_file_never_yields_a_partial_entry(mask_file):
    complete_content = MASK_PATH.read_bytes()
    mask_file.save_entry(create_entry("é.jpg"))
    content = MASK_PATH.read_bytes()
    for length in range(len(complete_content) + 1, len(content) - 1):
        MASK_PATH.write_bytes(content[:length])
        with pytest.raises(MaskFileError):
            MaskFile.read(MASK_PATH)
        if b"\n" not in content[length - 1 : length + 1]:
            assert MaskFile.resume(MASK_PATH).find_entry("é.jpg") is None
            assert MASK_PATH.read_bytes() == complete_content
