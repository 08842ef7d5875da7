"""The cascade's proposal network: a backbone, a two-level feature pyramid and a head."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from denseface.detectors.cascade import PROPOSAL_LOGIT_SCALE
from denseface.models.architecture import CascadeArchitecture
from denseface.training.networks.layers import PredictionConv, make_block, make_residual_blocks, make_stage, make_stem

# The scaled logit, four box deltas, the roll vector, and one unused channel without which the int8 kernel is slower.
HEAD_CHANNELS = 8
INITIAL_LOGIT = -4.5


class ProposalPredictions(NamedTuple):
    """Predictions for the A anchors of N images: those of stride 8 row by row, then those of stride 16."""

    logits: Tensor  # (N, A)
    box_deltas: Tensor  # (N, A, 4)
    roll_vectors: Tensor  # (N, A, 2)

    @classmethod
    def from_outputs(cls, outputs: Sequence[Tensor]) -> ProposalPredictions:
        """Split the network's two (N, rows, columns, 8) outputs into named fields."""
        channels = torch.cat([output.flatten(1, 2) for output in outputs], 1)
        scaled_logits, box_deltas, roll_vectors, _ = channels.split([1, 4, 2, 1], 2)  # type: ignore[no-untyped-call]
        return cls(scaled_logits[..., 0] * PROPOSAL_LOGIT_SCALE, box_deltas, roll_vectors)


def make_proposal_prediction_conv(in_channels: int) -> PredictionConv:
    """Make the output convolution of one level, initialized to a low score."""
    return PredictionConv(in_channels, HEAD_CHANNELS, INITIAL_LOGIT / PROPOSAL_LOGIT_SCALE)


def upsample_nearest(features: Tensor, reference: Tensor) -> Tensor:
    """Double the resolution of (N, C, H, W) `features`, to the height and width of `reference`.

    Gathers fit odd sizes, and are far faster in int8 than a resize.
    """
    channels_last = features.permute(0, 2, 3, 1)
    for axis in (2, 1):
        indices = torch.arange(reference.shape[axis + 1], device=reference.device).div(2, rounding_mode="trunc")
        channels_last = channels_last.index_select(axis, indices)
    return channels_last.permute(0, 3, 1, 2)


class _Backbone(nn.Module):
    """Feature maps at strides 8, 16 and 32. The last is projected to the width of the second."""

    def __init__(self, architecture: CascadeArchitecture) -> None:
        super().__init__()
        c3_channels, c4_channels, c5_channels = architecture.proposal_channels
        c3_depth, c4_depth, c5_depth = architecture.proposal_depths
        self.c3 = nn.Sequential(
            make_stem(architecture.proposal_stem_channels, architecture.stem_size),
            make_block(architecture.proposal_stem_channels, c3_channels, kernel_size=1),
            *make_residual_blocks(c3_channels, c3_depth),
        )
        self.c4 = make_stage(c3_channels, c4_channels, c4_depth)
        self.c5 = nn.Sequential(
            make_stage(c4_channels, c5_channels, c5_depth), make_block(c5_channels, c4_channels, kernel_size=1)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        c3 = self.c3(images)
        c4 = self.c4(c3)
        return c3, c4, self.c5(c4)


class _Neck(nn.Module):
    """The top-down path, which gives feature maps at strides 8 and 16."""

    def __init__(self, architecture: CascadeArchitecture) -> None:
        super().__init__()
        p3_channels, p4_channels, _ = architecture.proposal_channels
        self.p4 = make_block(p4_channels, p4_channels)
        self.lateral = make_block(p4_channels, p3_channels, kernel_size=1)
        self.p3 = make_block(p3_channels, p3_channels, architecture.neck_kernel_size)

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> tuple[Tensor, Tensor]:
        p4 = self.p4(c4 + upsample_nearest(c5, c4))
        p3 = self.p3(c3 + upsample_nearest(self.lateral(p4), c3))
        return p3, p4


class _Head(nn.Module):
    def __init__(self, architecture: CascadeArchitecture) -> None:
        super().__init__()
        p3_channels, p4_channels, _ = architecture.proposal_channels
        self.p3 = make_proposal_prediction_conv(p3_channels)
        self.p4 = make_proposal_prediction_conv(p4_channels)

    def forward(self, p3: Tensor, p4: Tensor) -> tuple[Tensor, Tensor]:
        return self.p3(p3).permute(0, 2, 3, 1), self.p4(p4).permute(0, 2, 3, 1)


class ProposalNetwork(nn.Module):
    """RGB images viewed as (N, H, W/8, 24) uint8 -> (N, H/8, W/8, 8) and (N, H/16, W/16, 8) outputs."""

    def __init__(self, architecture: CascadeArchitecture) -> None:
        super().__init__()
        self.backbone = _Backbone(architecture)
        self.neck = _Neck(architecture)
        self.head = _Head(architecture)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(*self.neck(*self.backbone(images.permute(0, 3, 1, 2))))
