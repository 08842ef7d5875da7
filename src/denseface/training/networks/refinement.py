"""The cascade's refinement network."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from denseface.detectors.cascade.refinement import PATCH_STEM_SIZE
from denseface.models.architecture import CascadeArchitecture
from denseface.training.networks.layers import PredictionConv, make_block, make_residual_blocks, make_stage, make_stem

BACKBONE_STRIDE = 16


class RefinementPredictions(NamedTuple):
    """Predictions for N patches, relative to the patch's center and in units of the nominal face size."""

    logits: Tensor  # (N,)
    box_deltas: Tensor  # (N, 4)
    roll_vectors: Tensor  # (N, 2)
    landmarks: Tensor  # (N, 5, 2)

    @classmethod
    def from_outputs(cls, outputs: Sequence[Tensor]) -> RefinementPredictions:
        """Split the network's three outputs into named fields."""
        logits, pose, landmarks = outputs
        return cls(logits[:, 0], pose[:, :4], pose[:, 4:], landmarks.reshape(-1, 5, 2))


class RefinementNetwork(nn.Module):
    """RGB patches viewed as (N, 64, 16, 12) uint8 -> (N, 1) logits, (N, 6) box deltas and roll, (N, 10) landmarks.

    Each output has its own head, and so its own int8 range.
    """

    def __init__(self, architecture: CascadeArchitecture) -> None:
        super().__init__()
        c2_channels, c3_channels, self.channels = architecture.refinement_channels
        c2_depth, c3_depth, c4_depth = architecture.refinement_depths
        self.map_size = architecture.patch_size // BACKBONE_STRIDE
        self.backbone = nn.Sequential(
            make_stem(c2_channels, PATCH_STEM_SIZE),
            *make_residual_blocks(c2_channels, c2_depth),
            make_stage(c2_channels, c3_channels, c3_depth),
            make_stage(c3_channels, self.channels, c4_depth),
            make_block(self.channels, self.channels, kernel_size=self.map_size, stride=self.map_size),
        )
        self.score_head = PredictionConv(self.channels, 1)
        self.pose_head = PredictionConv(self.channels, 6)
        self.landmark_head = PredictionConv(self.channels, 10)

    def forward(self, patches: Tensor) -> tuple[Tensor, ...]:
        feature_maps = self.backbone[:-1](patches.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        # Stacked into one tall image, the patches share each read of the last layers' weights.
        stacked_maps = feature_maps.reshape(1, -1, self.map_size, self.channels).permute(0, 3, 1, 2)
        features = self.backbone[-1](stacked_maps)
        heads = (self.score_head, self.pose_head, self.landmark_head)
        return tuple(head(features).permute(0, 2, 3, 1).reshape(-1, head.out_channels) for head in heads)
