import json

import numpy as np
import pytest

from denseface import Faces, UsageError


def make_faces(track_ids=None):
    landmarks = np.arange(20).reshape(2, 5, 2)
    return Faces([[0, 0, 10, 12], [20, 5, 30, 18]], [0.9, 0.75], landmarks, [3.5, -90], track_ids)


def test_integer_index_gives_one_face():
    face = make_faces()[1]
    assert face.box.tolist() == [20, 5, 30, 18]
    assert (face.score, face.angle) == (0.75, -90)
    assert Faces.from_face(face) == make_faces()[1:]


@pytest.mark.parametrize("index", [slice(1, None), [1], np.array([False, True])])
def test_selection_keeps_all_columns(index):
    selected = make_faces([7, 4])[index]
    assert selected.scores.tolist() == [0.75]
    assert selected.track_ids.tolist() == [4]


@pytest.mark.parametrize("track_ids", [None, [7, 4]])
def test_dicts_round_trip_through_json(track_ids):
    faces = make_faces(track_ids)
    dicts = json.loads(json.dumps(faces.to_dicts()))
    assert dicts[0].get("track") == (track_ids and track_ids[0])
    assert Faces.from_dicts(dicts) == faces


def test_concatenate_drops_a_column_that_one_part_lacks():
    faces = Faces.concatenate([make_faces([7, 4]), make_faces()])
    assert faces.landmarks.shape == (4, 5, 2)
    assert faces.track_ids is None


def test_column_of_wrong_length_is_rejected():
    with pytest.raises(UsageError, match=r"scores must have shape \(2,\), got \(3,\)"):
        Faces(np.zeros((2, 4)), np.zeros(3))
