"""Figure 9: R-CNN on the same network: selective search, a linear SVM on fc7, and box regression.

Selective search needs opencv-contrib-python-headless in place of opencv-python-headless.
"""

import functools
from typing import NamedTuple

import cv2
import numpy as np
import torch
from sklearn.svm import LinearSVC
from torch.nn import functional

from denseface import Faces, nms_max
from denseface.detectors.ddfd_scorer import PATCH_SIZE, WINDOW_SIZE
from denseface.ops import affine, box_ops
from denseface.ops.activations import sigmoid
from denseface.ops.box_coder import decode_boxes
from denseface.ops.packing import pack_pixels
from denseface.ops.pyramid import Pyramid
from denseface.training import load_trained
from denseface.training.data.mining import MATCH_IOU_THRESHOLD
from denseface.training.data.samplers import FaceSampler
from denseface.training.data.windows import WindowSampler
from denseface.training.networks.alexnet import AlexNet
from denseface.training.networks.layers import reparameterize_model
from denseface.training.recipes.ddfd import ALEXNET, SAMPLING, generate_batch
from denseface.utils.arrays import Array, RgbImage
from experiments.bootstrap import bootstrap_mean
from experiments.common import DevSplit, build_parser, compute_model_digest
from experiments.ddfd.settings import PRINTED_PYRAMID
from experiments.training_runs import load_training_faces

SEARCH_WIDTH = 500
MIN_PROPOSAL_SIZE = 32
MAX_ASPECT_RATIO = 2
SVM_BATCH_COUNT = 40
SVM_IMAGE_COUNT = 8
BATCH_SIZE = 8


class Descriptors(NamedTuple):
    """The network's outputs for N patches."""

    fc7: Array  # (N, units)
    box_deltas: Array  # (N, 4)


def run_selective_search(image: RgbImage) -> Faces:
    """Return the proposals of fast mode at a width of 500 px, as in R-CNN, without those that no face could fill."""
    scale = SEARCH_WIDTH / image.shape[1]
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.resize(image[:, :, ::-1], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    search.switchToSelectiveSearchFast()
    boxes = box_ops.convert_xywh_to_xyxy(search.process() / scale)
    box_wh = box_ops.get_box_wh(boxes)
    is_large = box_ops.compute_sqrt_areas(boxes) >= MIN_PROPOSAL_SIZE
    boxes = boxes[is_large & (box_wh.max(axis=1) <= MAX_ASPECT_RATIO * box_wh.min(axis=1))]
    return Faces(boxes, np.ones(len(boxes)))


@torch.no_grad()
def _describe_patches(network: AlexNet, packed_patches: torch.Tensor) -> Descriptors:
    pool5 = network.extract_pool5(packed_patches.float())
    box_deltas = functional.linear(pool5, network.box_weight, network.box_bias)
    return Descriptors(network.extract_fc7(pool5).numpy(), box_deltas.numpy())


def _describe_proposals(network: AlexNet, pyramid: Pyramid, boxes: Array) -> Descriptors:
    patch_shape = (PATCH_SIZE, PATCH_SIZE)
    scales = box_ops.compute_sqrt_areas(boxes) / WINDOW_SIZE
    transforms = affine.build_patch_transforms(box_ops.get_centers(boxes), scales, np.zeros(len(boxes)), patch_shape)
    parts = [
        _describe_patches(network, torch.from_numpy(pack_pixels(pyramid.warp_patches(batch, patch_shape))))
        for batch in np.array_split(transforms, len(transforms) // BATCH_SIZE + 1)
    ]
    return Descriptors(*map(np.concatenate, zip(*parts, strict=True)))


def train_svm(network: AlexNet, face_sampler: FaceSampler) -> LinearSVC:
    """Fit the SVM to sampled windows, and to the background proposals of a few training images."""
    sampler = WindowSampler(face_sampler, SAMPLING)
    rng = np.random.default_rng(0)
    features = []
    labels = []
    for _ in range(SVM_BATCH_COUNT):
        batch = generate_batch(sampler, rng, batch_size=48)
        features.append(_describe_patches(network, batch.inputs).fc7)
        labels.append(np.arange(len(batch.inputs)) < len(batch.box_deltas))
    for sample in face_sampler.samples[:: len(face_sampler.samples) // SVM_IMAGE_COUNT + 1]:
        boxes = run_selective_search(sample.pyramid[0]).boxes
        boxes = boxes[box_ops.compute_pairwise_iou(boxes, sample.boxes).max(axis=1, initial=0) < MATCH_IOU_THRESHOLD]
        features.append(_describe_proposals(network, sample.pyramid, boxes).fc7)
        labels.append(np.zeros(len(boxes), bool))
    return LinearSVC(C=0.001, random_state=0).fit(np.concatenate(features), np.concatenate(labels))


def main() -> None:
    args = build_parser(__doc__, "ddfd").parse_args()
    torch.set_num_threads(1)
    dev = DevSplit(args)
    network = reparameterize_model(load_trained(args.model)[ALEXNET]).to(memory_format=torch.channels_last)
    get_svm = functools.cache(lambda: train_svm(network, load_training_faces(args)))

    def score_proposals(image: RgbImage) -> Faces:
        """Return N proposals with their scores, followed by the same N after regression."""
        boxes = run_selective_search(image).boxes
        descriptors = _describe_proposals(network, Pyramid(image), boxes)
        sizes = box_ops.compute_sqrt_areas(boxes)[:, None]
        regressed = decode_boxes(box_ops.get_centers(boxes), sizes, descriptors.box_deltas)
        return Faces(np.vstack([boxes, regressed]), np.tile(sigmoid(get_svm().decision_function(descriptors.fc7)), 2))

    detections = dev.detect_cached(score_proposals, ["R-CNN", compute_model_digest(args.model), args.every])
    proposals = [faces[: len(faces) // 2] for faces in detections]
    dev.print_comparison(
        {
            "DDFD": dev.detect_faces(args.model, PRINTED_PYRAMID | {"regress": False}),
            "DDFD with regression": dev.detect_faces(args.model, PRINTED_PYRAMID),
            "R-CNN": [nms_max(faces) for faces in proposals],
            "R-CNN with regression": [nms_max(faces[len(faces) // 2 :]) for faces in detections],
        }
    )
    best_ious = [
        box_ops.compute_pairwise_iou(truth.regions[truth.valid_masks["easy"]], faces.boxes).max(axis=1, initial=0)
        for truth, faces in zip(dev.ground_truths, proposals, strict=True)
    ]
    image_indices = np.repeat(np.arange(len(dev)), [len(ious) for ious in best_ious])
    recall = bootstrap_mean(100.0 * (np.concatenate(best_ious) >= 0.5), image_indices, len(dev))
    print(f"Selective search proposes {recall}% of the easy faces.")


if __name__ == "__main__":
    main()
