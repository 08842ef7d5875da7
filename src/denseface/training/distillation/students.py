"""Training the two students of one stage side by side, on the same batches."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from denseface.training.optimizers import MuonConfig


class StudentPair(nn.ModuleDict):
    """The same network of the primary and the large model. The outputs are the primary's, then the large one's."""

    def __init__(self, primary: nn.Module, large: nn.Module) -> None:
        super().__init__({"primary": primary, "large": large})

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return (*self["primary"](inputs), *self["large"](inputs))


def split_outputs(outputs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Return the primary and the large student's parts of a `StudentPair`'s outputs."""
    output_count = len(outputs) // 2
    return outputs[:output_count], outputs[output_count:]


def build_pair_optimizers(primary: MuonConfig, large: MuonConfig, students: nn.Module) -> list[torch.optim.Optimizer]:
    """Return the optimizers of both students of a `StudentPair`."""
    return [
        *primary.build_optimizers(students.get_submodule("primary")),
        *large.build_optimizers(students.get_submodule("large")),
    ]


def blend_losses(
    student_name: str, supervised: Mapping[str, Tensor], soft: Mapping[str, Tensor], soft_fraction: float
) -> dict[str, Tensor]:
    """Weight a student's supervised and soft losses, and name them `STUDENT.TERM` and `STUDENT.soft_TERM`."""
    losses = {f"{student_name}.{name}": (1 - soft_fraction) * loss for name, loss in supervised.items()}
    return losses | {f"{student_name}.soft_{name}": soft_fraction * loss for name, loss in soft.items()}
