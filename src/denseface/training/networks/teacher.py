"""The distillation teacher: a pretrained timm backbone with the proposal network's input and outputs."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from denseface.errors import ModelError, UsageError, require_extra
from denseface.training.hyperparameters import Hyperparameters
from denseface.training.networks.layers import make_block, make_residual_blocks
from denseface.training.networks.proposal import make_proposal_prediction_conv, upsample_nearest

BACKBONE_STRIDES = [4, 8, 16, 32]
# ImageNet's statistics in uint8 levels, averaged over the channels.
INPUT_MEAN = 115
INPUT_STD = 58
P3_HEAD_DEPTH = 3
P4_HEAD_DEPTH = 2
ADAM_BETAS = (0.9, 0.99)


@dataclass(frozen=True, kw_only=True)
class TeacherConfig(Hyperparameters):
    """The teacher's network and its AdamW optimizer.

    Attributes:
        model: A trained cascade to use as the teacher, fused over flips and scales. The other fields then have no
            effect.
        backbone: The name of a timm model with feature maps at strides 4, 8, 16 and 32.
        pretrained: Start from that model's published weights, which timm downloads.
        channels: The width of the feature pyramid and the heads.
        mosaics: The batch size.
    """

    model: str = ""
    backbone: str = "convnext_tiny.fb_in22k"
    pretrained: bool = True
    channels: int = 160
    drop_path_probability: float = 0.15
    mosaics: int = 128
    backbone_learning_rate: float = 3e-4
    head_learning_rate: float = 1.5e-3
    weight_decay: float = 0.05

    def validate_backbone(self) -> None:
        """Raise `UsageError` unless timm is installed and knows `backbone`."""
        require_extra("train", "timm")
        import timm

        if not timm.is_model(self.backbone):
            raise UsageError(f"teacher.backbone must be the name of a timm model, got {self.backbone!r}")

    def build_optimizers(self, network: nn.Module) -> list[torch.optim.Optimizer]:
        """Return AdamW with a lower rate for the backbone, and without decay of biases and norms."""
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in network.named_parameters():
            learning_rate = self.backbone_learning_rate if name.startswith("backbone.") else self.head_learning_rate
            weight_decay = self.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((learning_rate, weight_decay), []).append(parameter)
        parameter_groups = [
            {"params": parameters, "lr": learning_rate, "weight_decay": weight_decay}
            for (learning_rate, weight_decay), parameters in groups.items()
        ]
        return [torch.optim.AdamW(parameter_groups, betas=ADAM_BETAS, fused=True)]


def _make_lateral(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, stride, stride, bias=False), nn.BatchNorm2d(out_channels))


class TeacherNetwork(nn.Module):
    """As `ProposalNetwork`, for images whose sides are multiples of 32. Stride 4 is merged into stride 8."""

    def __init__(self, config: TeacherConfig) -> None:
        import timm

        super().__init__()
        try:
            backbone = timm.create_model(
                config.backbone, config.pretrained, features_only=True, drop_path_rate=config.drop_path_probability
            )
        except Exception as error:  # timm and its download client share no error class
            raise ModelError(f"teacher.backbone {config.backbone!r} cannot be loaded: {error}") from error
        feature_info = backbone.feature_info
        assert isinstance(feature_info, timm.models.FeatureInfo)
        if (strides := feature_info.reduction()) != BACKBONE_STRIDES:
            raise UsageError(f"teacher.backbone must have feature maps at strides {BACKBONE_STRIDES}, got {strides}")
        channels = config.channels
        self.backbone = backbone
        self.laterals = nn.ModuleList(
            _make_lateral(level["num_chs"], channels, stride=2 if index == 0 else 1)
            for index, level in enumerate(feature_info.get_dicts())
        )
        self.p4 = make_block(channels, channels)
        self.p3_head = nn.Sequential(
            *make_residual_blocks(channels, P3_HEAD_DEPTH), make_proposal_prediction_conv(channels)
        )
        self.p4_head = nn.Sequential(
            *make_residual_blocks(channels, P4_HEAD_DEPTH), make_proposal_prediction_conv(channels)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        rgb_images = images.reshape(*images.shape[:2], -1, 3).permute(0, 3, 1, 2)
        feature_maps = self.backbone((rgb_images.float() - INPUT_MEAN) / INPUT_STD)
        c2, c3, c4, c5 = (lateral(features) for lateral, features in zip(self.laterals, feature_maps, strict=True))
        p4 = self.p4(c4 + upsample_nearest(c5, c4))
        p3 = c2 + c3 + upsample_nearest(p4, c3)
        return self.p3_head(p3).permute(0, 2, 3, 1), self.p4_head(p4).permute(0, 2, 3, 1)
