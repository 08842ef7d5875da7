"""Weight averaging: one cascade from the mean of several that were fine-tuned from the same weights."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from denseface.errors import ModelError, UsageError
from denseface.models.architecture import get_architecture
from denseface.models.metadata import WEIGHTS_FILE, ModelMetadata
from denseface.models.registry import find_model_directory
from denseface.training.checkpoint import load_weights
from denseface.training.context import TrainContext
from denseface.training.data.loader import CALIBRATION_BATCH_COUNT
from denseface.training.export.cascade import export_cascade_networks
from denseface.training.hyperparameters import Hyperparameters
from denseface.training.recipes.base import StageBudget, per_run
from denseface.training.recipes.cascade import build_cascade_networks, create_cascade_metadata

# The kernels of independently trained networks have a cosine similarity near 0, and their mean detects nothing.
MIN_KERNEL_SIMILARITY = 0.5


def _flatten_kernels(network: nn.Module) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters() if parameter.ndim == 4])


@dataclass(frozen=True, kw_only=True)
class AveragingRecipe(Hyperparameters):
    """Averages the float weights and batch norm statistics of cascades, and quantizes the result. It trains nothing.

    Attributes:
        models: The models to average with the starting model, as one string with commas. All have equal weight.
        architecture: A key of `ARCHITECTURES`, inherited from the starting model.
        calibration_batches: The number of batches from which each network's int8 ranges are measured.
    """

    models: str = per_run("")
    architecture: str = "default"
    calibration_batches: int = per_run(CALIBRATION_BATCH_COUNT)

    def create_metadata(self) -> ModelMetadata:
        return create_cascade_metadata(get_architecture(self.architecture))

    def get_stage_budgets(self) -> dict[str, StageBudget]:
        return {}

    def build_networks(self) -> nn.ModuleDict:
        return build_cascade_networks(get_architecture(self.architecture))

    def average_weights(self, networks: nn.ModuleDict) -> None:
        """Replace the starting model's weights in `networks` by their mean with those of `models`."""
        states = [networks.state_dict()]
        for model in self.models.split(","):
            other_networks = self.build_networks()
            try:
                load_weights(other_networks, find_model_directory(model) / WEIGHTS_FILE)
            except ModelError as error:
                raise ModelError(f"cannot average {model} with the starting model: {error}") from error
            for name, network in networks.items():
                kernels = _flatten_kernels(network), _flatten_kernels(other_networks[name])
                similarity = float(functional.cosine_similarity(*kernels, dim=0))
                if similarity < MIN_KERNEL_SIMILARITY:
                    raise ModelError(
                        f"{model} and the starting model must be fine-tuned from the same weights: their {name} "
                        f"kernels have a cosine similarity of {similarity:.2f}, under {MIN_KERNEL_SIMILARITY}"
                    )
            states.append(other_networks.state_dict())
        for key, tensor in states[0].items():
            if tensor.is_floating_point():
                tensor.copy_(torch.stack([state[key] for state in states]).mean(0))

    def validate_inputs(self, start: ModelMetadata | None) -> None:
        """Raise `UsageError` unless there are at least two models."""
        if start is None or not all(self.models.split(",")):
            raise UsageError("the average recipe needs --start-from MODEL and --set models=MODEL[,MODEL...]")

    def train(self, networks: nn.ModuleDict, context: TrainContext) -> None:
        """Export `networks`, which `average_weights` has set."""
        export_cascade_networks(
            networks.eval(), context.face_sampler, context.export_directory, self.calibration_batches
        )
        self.create_metadata().write(context.export_directory)


PRESETS = {"average": AveragingRecipe()}
