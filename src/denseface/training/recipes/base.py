"""What a recipe is: a frozen dataclass of settings that builds networks and trains them through a `TrainContext`."""

from dataclasses import field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from torch import nn

from denseface.models.metadata import ModelMetadata

if TYPE_CHECKING:
    from denseface.training.context import TrainContext


class StageBudget(NamedTuple):
    """A stage's steps in the full recipe, and about how many minutes they take."""

    steps: int
    minutes: float


def per_run(default: Any) -> Any:
    """Declare a recipe field that fine-tuning does not inherit from the starting model."""
    return field(default=default, metadata={"per_run": True})


class Recipe(Protocol):
    """A frozen dataclass whose fields are the `--set` keys. Nested groups of hyperparameters have dotted keys."""

    def create_metadata(self) -> ModelMetadata:
        """Return the finished model's metadata, without provenance."""

    def get_stage_budgets(self) -> dict[str, StageBudget]:
        """Return each stage's budget by its name. `--steps` and `--minutes` are divided in these proportions."""

    def build_networks(self) -> nn.ModuleDict:
        """Return the model's untrained networks."""

    def train(self, networks: nn.ModuleDict, context: TrainContext) -> None:
        """Train and export `networks`. A resumed run calls this again, and the context skips what is finished."""
