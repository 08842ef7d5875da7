"""Exporting the cascade's two networks. docs/architecture.md gives the contract of the files."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from denseface.detectors.cascade import PROPOSAL_NETWORK, REFINEMENT_NETWORK, STEM_SIZE, STRIDES, ProposalStage
from denseface.models.metadata import ModelMetadata
from denseface.models.sessions import SessionFactory
from denseface.training.data.hard_examples import HardExampleConfig, HardExamples
from denseface.training.data.loader import CALIBRATION_BATCH_COUNT, sample_calibration_inputs
from denseface.training.data.mining import mine_proposals
from denseface.training.data.mosaic import MosaicGenerator
from denseface.training.data.patches import PatchGenerator
from denseface.training.data.proposers import propose_at_random_scale
from denseface.training.data.samplers import FaceSampler
from denseface.training.export.float_weights import write_float_weights
from denseface.training.export.gptq import quantize_network_gptq
from denseface.training.export.onnx_export import ExportConfig, export_network

MAX_CALIBRATION_MOSAICS = 16
MAX_CALIBRATION_MINED_IMAGES = 300

PROPOSAL_EXPORT = ExportConfig(
    input_name="image",
    output_names=[f"stride{stride}" for stride in STRIDES],
    dynamic_axes={1: "height", 2: "width_in_blocks"},
    bottom_padding=STEM_SIZE - 1,
    fuse_at_load=True,
)
REFINEMENT_EXPORT = ExportConfig(
    input_name="patches",
    output_names=["logit", "box_and_roll", "landmarks"],
    dynamic_axes={0: "patch_count"},
    fuse_at_load=True,
)


def export_proposal_network(
    network: nn.Module, face_sampler: FaceSampler, mosaic_count: int, batch_count: int, directory: Path
) -> None:
    """Export a proposal network, calibrated on `batch_count` batches of up to 16 mosaics."""
    generator = MosaicGenerator(face_sampler, min(mosaic_count, MAX_CALIBRATION_MOSAICS))
    # The graph takes one image, so each batch is stacked into a tall one.
    images = [inputs.reshape(1, -1, *inputs.shape[2:]) for inputs in sample_calibration_inputs(generator, batch_count)]
    export_network(
        network, directory, PROPOSAL_NETWORK, images, PROPOSAL_EXPORT, quantize_network_gptq(network, images)
    )


def export_refinement_network(network: nn.Module, generator: PatchGenerator, batch_count: int, directory: Path) -> None:
    """Export a refinement network, calibrated on `batch_count` batches of `generator`."""
    patches = sample_calibration_inputs(replace(generator, landmark_teacher=None), batch_count)
    export_network(
        network, directory, REFINEMENT_NETWORK, patches, REFINEMENT_EXPORT, quantize_network_gptq(network, patches)
    )


def export_cascade_networks(
    networks: nn.ModuleDict,
    face_sampler: FaceSampler,
    directory: Path,
    batch_count: int = CALIBRATION_BATCH_COUNT,
    mosaic_count: int = MAX_CALIBRATION_MOSAICS,
) -> None:
    """Export both networks. The refinement network is calibrated on the exported proposal network's proposals."""
    export_proposal_network(networks[PROPOSAL_NETWORK], face_sampler, mosaic_count, batch_count, directory)
    propose = partial(propose_at_random_scale, ProposalStage(SessionFactory(directory).open(PROPOSAL_NETWORK)))
    mined = mine_proposals(propose, face_sampler.samples, np.random.default_rng(0), MAX_CALIBRATION_MINED_IMAGES)
    generator = PatchGenerator(HardExamples(face_sampler, mined, HardExampleConfig()))
    export_refinement_network(networks[REFINEMENT_NETWORK], generator, batch_count, directory)


def export_cascade_model(
    networks: nn.ModuleDict, metadata: ModelMetadata, face_sampler: FaceSampler, model_directory: Path
) -> None:
    """Write a complete model directory for trained cascade networks of any architecture.

    Args:
        networks: The proposal and refinement networks, by their names.
        metadata: Becomes `card.json`. Its architecture must be that of `networks`.
        face_sampler: The images on which the int8 ranges are calibrated.
        model_directory: Created if necessary.
    """
    export_cascade_networks(networks, face_sampler, model_directory)
    write_float_weights(networks, model_directory)
    metadata.write(model_directory)
