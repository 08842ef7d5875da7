"""YuNet and SCRFD on ONNX Runtime or OpenVINO, from weights in a directory that the caller names.

Each baseline is optimized for speed: YuNet's input cast is part of the graph, only anchors over the threshold are
decoded, and OpenCV does the NMS.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx

from denseface import Faces
from denseface.utils.arrays import Array, RgbImage

BASELINE_FILES = {
    "YuNet-n": "yunet_n_dynamic.onnx",
    "YuNet-s": "yunet_s_dynamic.onnx",
    "SCRFD-0.5G": "scrfd_500m_kps.onnx",
    "SCRFD-2.5G": "scrfd_2.5g_kps.onnx",
}
STRIDES = (8, 16, 32)
NMS_IOU_THRESHOLD = 0.45
SCRFD_ANCHORS_PER_POSITION = 2

type RunFn = Callable[[Array], list[Array]]


class Candidates(NamedTuple):
    boxes: Array
    scores: Array
    landmarks: Array


def _load_with_dynamic_shapes(path: Path) -> onnx.ModelProto:
    model = onnx.load(path)
    del model.graph.value_info[:]
    for value_index, value in enumerate((*model.graph.input, *model.graph.output)):
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            if value_index or axis > 1:
                dimension.dim_param = f"{value.name}{axis}"
    return model


def _convert_input_to_uint8(model: onnx.ModelProto) -> None:
    (image_input,) = model.graph.input
    cast = onnx.helper.make_node("Cast", ["uint8_image"], [image_input.name], to=onnx.TensorProto.FLOAT)
    model.graph.node.insert(0, cast)
    image_input.name = "uint8_image"
    image_input.type.tensor_type.elem_type = onnx.TensorProto.UINT8


def _compile_for_onnxruntime(model: bytes, thread_count: int) -> RunFn:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    input_name = session.get_inputs()[0].name
    return lambda planes: session.run(None, {input_name: planes})


def _compile_for_openvino(model: bytes, thread_count: int) -> RunFn:
    import openvino

    core = openvino.Core()
    compiled_model = core.compile_model(core.read_model(model), "CPU", {"INFERENCE_NUM_THREADS": thread_count})
    request = compiled_model.create_infer_request()
    return lambda planes: list(request.infer([planes], share_inputs=True, share_outputs=True).values())


def _build_padded_planes(image: RgbImage, channel_indices: list[int]) -> Array:
    height, width = image.shape[:2]
    planes = np.zeros((1, 3, math.ceil(height / 32) * 32, math.ceil(width / 32) * 32), np.uint8)
    for channel_index, plane in zip(channel_indices, cv2.split(image), strict=True):
        planes[0, channel_index, :height, :width] = plane
    return planes


def _get_grid_positions(flat_indices: Array, column_count: int) -> Array:
    return np.stack([flat_indices % column_count, flat_indices // column_count], axis=1)


class BaselineDetector:
    """A function from an (H, W, 3) uint8 image to `Faces`.

    Args:
        name: A key of `BASELINE_FILES`.
        baseline_directory: The directory with that file.
        threshold: The minimum score.
        threads: The number of threads for one call.
        openvino: Whether to run on OpenVINO instead of ONNX Runtime.
        bgr: Whether images come in OpenCV's channel order.
    """

    def __init__(
        self,
        name: str,
        baseline_directory: Path,
        threshold: float = 0.5,
        threads: int = 1,
        openvino: bool = False,
        bgr: bool = False,
    ) -> None:
        self.threshold = threshold
        is_yunet = name.startswith("YuNet")
        self._predict = self._predict_yunet if is_yunet else self._predict_scrfd
        self._channel_indices = [2, 1, 0] if is_yunet != bgr else [0, 1, 2]
        model = _load_with_dynamic_shapes(baseline_directory / BASELINE_FILES[name])
        if is_yunet:
            _convert_input_to_uint8(model)
        self._output_names = [output.name for output in model.graph.output]
        compile_model = _compile_for_openvino if openvino else _compile_for_onnxruntime
        self._run = compile_model(model.SerializeToString(), threads)

    def _predict_yunet(self, planes: Array) -> list[Candidates]:
        outputs = dict(zip(self._output_names, self._run(planes), strict=True))
        candidates = []
        for stride in STRIDES:
            scores = (outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"]).ravel()
            keep_indices = np.flatnonzero(scores >= self.threshold)
            positions = _get_grid_positions(keep_indices, planes.shape[3] // stride)
            box_deltas = outputs[f"bbox_{stride}"][0, keep_indices]
            centers = positions + box_deltas[:, :2]
            half_sizes = np.exp(box_deltas[:, 2:]) / 2
            boxes = np.hstack([centers - half_sizes, centers + half_sizes])
            landmarks = positions[:, None] + outputs[f"kps_{stride}"][0, keep_indices].reshape(-1, 5, 2)
            candidates.append(Candidates(boxes * stride, scores[keep_indices], landmarks * stride))
        return candidates

    def _predict_scrfd(self, planes: Array) -> list[Candidates]:
        flat_planes = planes.reshape(-1, planes.shape[3])
        normalized = cv2.addWeighted(flat_planes, 1 / 128, flat_planes, 0, -127.5 / 128, dtype=cv2.CV_32F)
        # The outputs are identified by their shape: (anchor count, channel count).
        matrices = (output.reshape(-1, output.shape[-1]) for output in self._run(normalized.reshape(planes.shape)))
        outputs = {matrix.shape: matrix for matrix in matrices}
        candidates = []
        for stride in STRIDES:
            anchor_count = SCRFD_ANCHORS_PER_POSITION * math.prod(planes.shape[2:]) // stride**2
            scores = outputs[anchor_count, 1].ravel()
            keep_indices = np.flatnonzero(scores >= self.threshold)
            positions = _get_grid_positions(keep_indices // SCRFD_ANCHORS_PER_POSITION, planes.shape[3] // stride)
            distances = outputs[anchor_count, 4][keep_indices]
            boxes = np.hstack([positions - distances[:, :2], positions + distances[:, 2:]])
            landmarks = positions[:, None] + outputs[anchor_count, 10][keep_indices].reshape(-1, 5, 2)
            candidates.append(Candidates(boxes * stride, scores[keep_indices], landmarks * stride))
        return candidates

    def __call__(self, image: RgbImage) -> Faces:
        candidates = self._predict(_build_padded_planes(image, self._channel_indices))
        boxes, scores, landmarks = map(np.concatenate, zip(*candidates, strict=True))
        xywh_boxes = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        keep_indices = np.array(cv2.dnn.NMSBoxes(xywh_boxes, scores, 0, NMS_IOU_THRESHOLD), int)
        return Faces(boxes[keep_indices], scores[keep_indices], landmarks[keep_indices])
