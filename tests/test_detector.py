"""The library's interface: inputs, arguments, batches, video, threads and processes."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scenes import assert_detected, load_portrait, load_small_portrait, make_background, make_scene, save_image

import denseface
from denseface import Detector, MediaError, ModelError, UsageError
from denseface.models.registry import find_model_directory, list_bundled_models

MODELS = list_bundled_models()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("merge", ["max", "avg"])
def test_every_model_detects_with_either_nms(model, merge):
    image, expected_boxes = make_scene(640, 400, (140, 200, 150), (450, 120, 70))
    detector = Detector(model, settings={"merge": merge})
    faces = detector(image)
    assert_detected(faces, expected_boxes)
    assert faces.scores[0] >= faces.scores[1]
    assert (faces.landmarks is not None) == (detector.card.method == "cascade")


@pytest.mark.parametrize("model", MODELS)
def test_heat_map_peaks_on_the_face(model):
    image, _ = make_scene(400, 300, (120, 150, 100))
    heatmap = Detector(model).heat_map(image)
    assert heatmap.shape == (300, 400)
    assert heatmap[150, 120] > 0.5
    assert heatmap[:, 280:].max() < 0.3


def test_min_size_excludes_smaller_faces(tmp_path):
    image, expected_boxes = make_scene(1600, 1200, (300, 300, 40), (1000, 700, 130))
    for source in (image, save_image(tmp_path / "a.jpg", image)):
        assert_detected(Detector(min_size=100)(source), expected_boxes[1])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("size", [(1, 1), (3, 500), (31, 17), (200, 200)])
def test_empty_result_is_accepted_everywhere(model, size):
    image = make_background(*size)
    faces = denseface.detect(image, model)
    assert faces.boxes.shape == (0, 4)
    assert list(faces) == faces.to_dicts() == denseface.crop(image, faces) == []
    assert len(faces[faces.scores > 0.5]) == len(denseface.nms_avg(faces)) == len(denseface.nms_max(faces)) == 0
    assert np.array_equal(denseface.blur(image, faces), image)
    assert np.array_equal(denseface.draw(image, faces), image)


class ArrayLike:
    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


def test_all_source_types_give_the_same_faces(detector, tmp_path):
    image, _ = load_small_portrait()
    path = save_image(tmp_path / "a.png", image)
    encoded = [path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), Image.fromarray(image)]
    converted = [image / 255, image.astype(np.float32), image.astype(int), image.astype(np.uint16) * 257]
    strided = [np.ascontiguousarray(image[:, :, ::-1])[:, :, ::-1], np.asfortranarray(image)]
    for source in (*encoded, *converted, *strided, ArrayLike(image)):
        assert detector(source) == detector(image)


def test_cpu_tensor_is_accepted(detector):
    torch = pytest.importorskip("torch")
    image, _ = load_small_portrait()
    assert detector(torch.from_numpy(image)) == detector(image)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda image: image.transpose(2, 0, 1),
        lambda image: image[None],
        lambda image: image / 127.5 - 1,
        lambda image: image > 9,
        lambda image: image * np.nan,
        lambda image: image[:0],
        lambda image: None,
    ],
)
def test_ambiguous_array_is_rejected(detector, corrupt):
    with pytest.raises(MediaError):
        detector(corrupt(load_portrait()))


def test_url_error_says_to_download(detector):
    with pytest.raises(MediaError, match="download"):
        detector("https://example.invalid/photo.jpg")


def test_bgr_channel_order_applies_to_arrays_only(detector, tmp_path):
    image, _ = load_small_portrait()
    bgr_image = np.ascontiguousarray(image[:, :, ::-1])
    bgra_image = np.dstack([bgr_image, np.full(image.shape[:2], 255, np.uint8)])
    sources = [
        bgr_image,
        bgra_image,
        ArrayLike(bgr_image),
        Image.fromarray(image),
        save_image(tmp_path / "a.png", image),
    ]
    bgr_detector = Detector(channel_order="bgr")
    expected = detector(image)
    assert detector(bgr_image) != expected
    assert bgr_detector.detect_batch(sources) == [expected] * len(sources)
    assert [faces for _, faces in bgr_detector.frames(bgr_image)] == [expected]
    assert denseface.detect(bgr_image, channel_order="bgr") == expected
    assert np.array_equal(bgr_detector.heat_map(bgr_image), detector.heat_map(image))
    assert np.array_equal(bgr_image, image[:, :, ::-1])


def test_threads_and_batches_give_the_single_thread_results(detector):
    images = [make_scene(200 + 30 * index, 240, (100, 120, 40 + 5 * index))[0] for index in range(12)] * 2
    expected = list(map(detector, images))
    assert all(map(len, expected))
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(Detector(threads=2), images)) == expected
    assert Detector(threads=2).detect_batch(iter(images), workers=3) == expected


def test_detect_batch_accepts_a_stacked_array_and_no_images(detector):
    image, _ = load_small_portrait()
    assert detector.detect_batch(np.stack([image, image])) == [detector(image)] * 2
    assert detector.detect_batch([]) == []


@pytest.mark.parametrize("source", ["a.jpg", b"bytes", np.zeros((9, 9, 3), np.uint8), Image.new("RGB", (9, 9))])
def test_detect_batch_rejects_a_single_image(detector, source):
    with pytest.raises(UsageError, match="iterable of images"):
        detector.detect_batch(source)


def test_detect_batch_names_the_unreadable_file(detector, tmp_path):
    with pytest.raises(MediaError, match=r"missing\.jpg"):
        detector.detect_batch([load_portrait(), tmp_path / "missing.jpg"], workers=2)


def test_video_frames_have_times_and_stable_track_ids(tmp_path):
    av = pytest.importorskip("av")
    scenes = [make_scene(320, 240, (70 + 3 * index, 120, 70), (250, 110, 44)) for index in range(8)]
    with av.open(tmp_path / "clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=320, height=240, bit_rate=2_000_000)
        for image, _ in scenes:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    results = list(Detector(threads=2).frames(tmp_path / "clip.mp4"))
    assert [frame.time for frame, _ in results] == pytest.approx(np.arange(8) / 10)
    for (_, faces), (_, expected_boxes) in zip(results, scenes, strict=True):
        assert_detected(faces, expected_boxes)
    track_ids = {tuple(faces.track_ids[faces.boxes[:, 0].argsort()]) for _, faces in results}
    assert track_ids in ({(1, 2)}, {(2, 1)})


def test_frames_are_downscaled_only_on_request(tmp_path):
    image, expected_boxes = make_scene(800, 600, (400, 300, 200))
    path = save_image(tmp_path / "a.jpg", image)
    detector = Detector(min_size=100)
    ((frame, faces),) = detector.frames(path)
    assert frame.image.shape == image.shape
    assert (frame.time, faces.track_ids) == (None, None)
    assert_detected(faces, expected_boxes)
    ((frame, faces),) = detector.frames(path, full_size=False)
    assert frame.downscale_factor > 1
    assert faces == detector(path)


def test_pickle_keeps_the_arguments():
    detector = Detector(threshold=0.7, min_size=30, settings={"first_weight": 0.3}, channel_order="bgr")
    image = load_portrait()[:, :, ::-1]
    assert pickle.loads(pickle.dumps(detector))(image) == detector(image)


def test_pickle_keeps_attributes_assigned_after_construction():
    detector = Detector()
    detector.threshold, detector.min_size, detector.thorough = 0.999, 30, True
    copy = pickle.loads(pickle.dumps(detector))
    assert (copy.threshold, copy.min_size, copy.thorough) == (0.999, 30, True)


def test_pickled_relative_model_path_loads_from_another_directory(tmp_path, monkeypatch):
    shutil.copytree(find_model_directory("default"), tmp_path / "custom")
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(Detector("custom"))
    monkeypatch.chdir(tmp_path.parent)
    assert pickle.loads(pickled).model_directory == tmp_path / "custom"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_detects_and_exits(tmp_path):
    program = """
import os, signal, sys, denseface
detector = denseface.Detector(threads=2)
expected = detector(sys.argv[1])
for uses_detector in (False, True):
    if not (child_id := os.fork()):
        signal.alarm(30)
        sys.exit(uses_detector and detector(sys.argv[1]) != expected)
    print(os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1]))
"""
    path = save_image(tmp_path / "a.png", make_scene(1280, 960, (400, 300, 200))[0])
    assert subprocess.check_output([sys.executable, "-u", "-c", program, path], text=True).split() == ["0", "0"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"threshold": 50}, "threshold must be a number in [0, 1], got 50"),
        ({"threshold": float("nan")}, "threshold must be a number in [0, 1], got nan"),
        ({"min_size": 0}, "min_size must be a number > 0, got 0"),
        ({"threads": 1.5}, "threads must be an integer >= 1, got 1.5"),
        ({"device": "gpu"}, "device must be 'cpu' or 'cuda', got 'gpu'"),
        ({"channel_order": "grb"}, "channel_order must be 'rgb' or 'bgr', got 'grb'"),
        ({"settings": {"merg": 1}}, "unknown setting 'merg'"),
        ({"settings": {"merge": "min"}}, "merge must be one of max, avg, got 'min'"),
        ({"settings": {"overlap": "x"}}, "overlap must be a number in [0, 1], got 'x'"),
        ({"settings": {"overlap": 7}}, "overlap must be a number in [0, 1], got 7"),
        ({"settings": {"inside": -1}}, "inside must be a number in [0, 1], got -1"),
        ({"settings": {"first_weight": -1}}, "first_weight must be a number in [0, 1], got -1"),
        ({"settings": {"first_weight": True}}, "first_weight must be a number in [0, 1], got True"),
    ],
)
def test_invalid_argument_is_rejected(arguments, expected_message):
    with pytest.raises(UsageError) as error:
        Detector(**arguments)
    assert expected_message in str(error.value)


def test_numpy_scalars_are_valid_settings():
    assert Detector(settings={"overlap": np.float32(0.25)}).config.overlap == 0.25


@pytest.mark.parametrize("first_weight", [0, 0.999999, 1])
def test_extreme_first_weight_gives_scores_in_range(first_weight):
    image, expected_box = load_small_portrait()
    faces = Detector(settings={"first_weight": first_weight})(image)
    assert_detected(faces, expected_box)
    assert faces.scores[0] <= 1


def test_unknown_model_error_lists_the_bundled_models():
    with pytest.raises(ModelError, match=", ".join(MODELS)):
        Detector("defualt")


def test_corrupt_network_error_names_the_file(tmp_path):
    directory = shutil.copytree(find_model_directory("default"), tmp_path / "model")
    (directory / "first-pass.int8.onnx").write_bytes(b"junk")
    with pytest.raises(ModelError, match=r"first-pass\.int8\.onnx"):
        Detector(directory)


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [({"format": 99}, "format 99"), ({"method": "other"}, "'other'"), ({"settings": {"overlap": 7}}, "overlap")],
)
def test_invalid_metadata_is_a_model_error(tmp_path, changes, expected_message):
    metadata = json.loads((find_model_directory("default") / "card.json").read_bytes())
    (tmp_path / "card.json").write_text(json.dumps(metadata | changes))
    with pytest.raises(ModelError, match=expected_message):
        Detector(tmp_path)


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA is available")
def test_missing_cuda_error_names_the_package():
    with pytest.raises(ModelError, match="onnxruntime-gpu"):
        Detector(device="cuda")


def test_detection_imports_no_optional_or_rendering_module():
    program = f"""
import sys, numpy, denseface
for model in {MODELS}:
    denseface.detect(numpy.zeros((64, 64, 3), "uint8"), model)
print(*sys.modules)
"""
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not {"torch", "scipy", "av", "ray", "matplotlib", "denseface.render"} & modules


def test_every_public_name_can_be_imported():
    for name in denseface.__all__:
        assert getattr(denseface, name).__name__ == name
