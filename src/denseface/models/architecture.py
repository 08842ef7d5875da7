"""The cascade's architecture config, which is stored with each model, and its named variants."""

from dataclasses import dataclass, fields

import numpy as np

from denseface.errors import UsageError

_GEOMETRY_FIELDS = ("stem_size", "strides", "patch_size")


@dataclass(frozen=True, kw_only=True)
class CascadeArchitecture:
    """Widths, depths and input geometry of the proposal and refinement networks.

    A depth counts a stage's residual 3x3 blocks, which follow the convolution that sets its width.

    Attributes:
        proposal_stem_channels: Width of the proposal network's stem.
        proposal_channels: Widths of the stages c3, c4 and c5, at strides 8, 16 and 32.
        proposal_depths: Depths of those stages.
        neck_kernel_size: Kernel size, 1 or 3, of the neck's block at stride 8.
        refinement_channels: Widths of the refinement network's stages, at strides 4, 8 and 16.
        refinement_depths: Depths of those stages.
        stem_size: Side, in pixels, of the squares that the proposal network's stem reads.
        strides: Strides, in pixels, of the proposal network's two outputs.
        patch_size: Side, in pixels, of the refinement network's input.

    The last three have one supported value each. They are stored so that a model with another input geometry is
    refused, where it would otherwise give wrong boxes.
    """

    proposal_stem_channels: int = 64
    proposal_channels: tuple[int, int, int] = (32, 64, 96)
    proposal_depths: tuple[int, int, int] = (2, 3, 1)
    neck_kernel_size: int = 1
    refinement_channels: tuple[int, int, int] = (32, 64, 128)
    refinement_depths: tuple[int, int, int] = (1, 2, 1)
    stem_size: int = 8
    strides: tuple[int, int] = (8, 16)
    patch_size: int = 64

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in _GEOMETRY_FIELDS and value != field.default:
                raise UsageError(f"{field.name} must be {field.default}, got {value!r}")
            if isinstance(field.default, tuple):
                length = len(field.default)
                if not isinstance(value, tuple) or len(value) != length or not all(map(_is_positive_integer, value)):
                    raise UsageError(f"{field.name} must be {length} integers >= 1, got {value!r}")
            elif not _is_positive_integer(value):
                raise UsageError(f"{field.name} must be an integer >= 1, got {value!r}")
        if self.neck_kernel_size not in (1, 3):
            raise UsageError(f"neck_kernel_size must be 1 or 3, got {self.neck_kernel_size}")

    def can_widen_to(self, other: CascadeArchitecture) -> bool:
        """Return whether `other` has every block of this architecture, at the same index and at least as wide."""
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        is_contained = all(np.less_equal(value, other_value).all() for value, other_value in pairs)
        return is_contained and self.refinement_depths[0] == other.refinement_depths[0]


def _is_positive_integer(value: object) -> bool:
    return type(value) is int and value >= 1


ARCHITECTURES = {
    "default": CascadeArchitecture(),
    "large": CascadeArchitecture(
        proposal_stem_channels=128,
        proposal_channels=(64, 128, 160),
        proposal_depths=(3, 3, 2),
        neck_kernel_size=3,
        refinement_channels=(48, 96, 192),
        refinement_depths=(1, 3, 2),
    ),
}


def get_architecture(name: str) -> CascadeArchitecture:
    """Return the variant called `name`, or raise `UsageError`."""
    if name not in ARCHITECTURES:
        raise UsageError(f"architecture must be one of {', '.join(ARCHITECTURES)}, got {name!r}")
    return ARCHITECTURES[name]
