"""The one training loop, which every recipe uses."""

import json
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from denseface.errors import UsageError
from denseface.training.checkpoint import TrainState, load_checkpoint, save_checkpoint
from denseface.training.data.loader import Batch, Loader, LoaderConfig
from denseface.training.optimizers import OptimizerFactory, ScheduleConfig

logger = logging.getLogger(__name__)

LOG_FILE = "log.jsonl"
CHECKPOINT_INTERVAL_SECONDS = 30
VALIDATION_PROGRESS = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Stage[BatchType: Batch]:
    """What one call of the training loop trains.

    Attributes:
        name: Names the checkpoint and the log entries, and is hashed into the seed of the batches.
        network: Maps `batch.inputs` to a sequence of outputs. The children of an `nn.ModuleDict` count as separate
            networks, and their gradients are clipped separately.
        loader: Supplies the batch of each step.
        compute_losses: Maps the outputs and the batch to named terms, whose sum is minimized.
        build_optimizers: Creates the network's optimizers, with their peak learning rates.
        export: Writes the network's ONNX files into a directory. None for a network that is no part of the model.
        settings: The inference settings that differ from the finished model's while later stages are untrained.
        schedule: The learning-rate schedule and the gradient limit.
    """

    name: str
    network: nn.Module
    loader: Loader[BatchType]
    compute_losses: Callable[[list[Tensor], BatchType], dict[str, Tensor]]
    build_optimizers: OptimizerFactory
    export: Callable[[Path], None] | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)


@dataclass(frozen=True)
class Budget:
    """A stage ends at whichever limit it reaches first."""

    steps: int | None = None
    minutes: float | None = None

    def compute_progress(self, state: TrainState) -> float:
        """Return the fraction of the budget that is spent, in [0, 1]."""
        step_progress = state.step / self.steps if self.steps else 0.0
        time_progress = state.seconds / (60 * self.minutes) if self.minutes else 0.0
        return min(max(step_progress, time_progress), 1.0)


@dataclass(frozen=True)
class StageConfig:
    """What a run decides for a stage. `lr_scale` multiplies every optimizer's own learning rate."""

    run_directory: Path
    budget: Budget
    lr_scale: float = 1.0
    loader: LoaderConfig = field(default_factory=LoaderConfig)


def create_autocast(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 if the device has instructions for it."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16)


def append_log(run_directory: Path, stage_name: str, state: TrainState, metrics: dict[str, float]) -> None:
    """Add one line to the run's `log.jsonl`, and log it."""
    entry = {"network": stage_name, "step": state.step, "seconds": round(state.seconds)} | metrics
    with (run_directory / LOG_FILE).open("a") as file:
        print(json.dumps(entry), file=file)
    summary = "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())
    logger.info("%s %3.0f%%  step %d  %s", stage_name, 100 * state.progress, state.step, summary)


def _clip_gradients(network: nn.Module, max_norm: float) -> Tensor:
    """Clip in place, and return the sum of the norms before clipping."""
    networks = network.values() if isinstance(network, nn.ModuleDict) else [network]
    return torch.stack([nn.utils.clip_grad_norm_(part.parameters(), max_norm, foreach=True) for part in networks]).sum()


def fit[BatchType: Batch](
    stage: Stage[BatchType], config: StageConfig, validate: Callable[[], dict[str, float]] | None = None
) -> TrainState:
    """Train `stage.network` in place, from its checkpoint if there is one, and leave it on the CPU in eval mode.

    Args:
        stage: The network, its batches, losses and optimizers.
        config: The budget, the device and the directory of the checkpoint.
        validate: Returns metrics to log. It is called at `VALIDATION_PROGRESS`, outside the time budget.
    """
    device = torch.device(config.loader.device)
    network = stage.network
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimizers = stage.build_optimizers(network)
    checkpoint_path = config.run_directory / f"{stage.name}.checkpoint.safetensors"
    state = load_checkpoint(checkpoint_path, network, optimizers) if checkpoint_path.exists() else TrainState()
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    peak_learning_rates = [group["lr"] * config.lr_scale for group in groups]
    batches = stage.loader.iterate_batches(state, config.loader)
    autocast = create_autocast(device)
    saved_state = replace(state)
    # The sums stay on the device: reading a value at each step would stall a GPU.
    loss_sums: dict[str, Tensor] = {}
    gradient_norm_sum = torch.zeros((), device=device)
    while state.progress < 1:
        start_time = time.monotonic()
        lr_factor = stage.schedule.compute_lr_factor(state.step, state.progress)
        for group, peak_learning_rate in zip(groups, peak_learning_rates, strict=True):
            group["lr"] = peak_learning_rate * lr_factor
        batch = next(batches)
        # Stochastic layers must draw the same values in a resumed run.
        torch.manual_seed(config.loader.seed + state.step)
        with autocast:
            outputs = network(batch.inputs)
        losses = stage.compute_losses([output.float() for output in outputs], batch)
        network.zero_grad()
        torch.stack(list(losses.values())).sum().backward()  # type: ignore[no-untyped-call]
        gradient_norm_sum += _clip_gradients(network, stage.schedule.max_gradient_norm)
        for optimizer in optimizers:
            optimizer.step()
        loss_sums = {name: loss_sums.get(name, 0) + loss.detach() for name, loss in losses.items()}
        state.step += 1
        state.seconds += time.monotonic() - start_time
        state.progress = config.budget.compute_progress(state)
        if state.progress < 1 and state.seconds - saved_state.seconds <= CHECKPOINT_INTERVAL_SECONDS:
            continue

        if not math.isfinite(gradient_norm_sum.item()):
            raise UsageError(
                f"{stage.name}: the gradients were not finite between steps {saved_state.step} and {state.step}; "
                "start a run with a lower --rate"
            )
        save_checkpoint(checkpoint_path, network, optimizers, state)
        step_count = state.step - saved_state.step
        metrics = {name: round(total.item() / step_count, 4) for name, total in loss_sums.items()}
        is_validation_due = any(saved_state.progress < progress <= state.progress for progress in VALIDATION_PROGRESS)
        if validate and is_validation_due and state.progress < 1:
            metrics |= validate()
        append_log(config.run_directory, stage.name, state, metrics)
        loss_sums = {}
        saved_state = replace(state)
    network.zero_grad()
    network.cpu().eval()
    return state
