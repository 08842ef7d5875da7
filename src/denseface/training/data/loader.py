"""Feeding the training loop: batches from worker processes, on the training device."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from denseface.training.checkpoint import TrainState
from denseface.utils.arrays import Array

ECHO_INTERVAL_BATCHES = 24  # distinct batches between two uses of one
CALIBRATION_BATCH_COUNT = 8


class Batch(Protocol):
    """A named tuple of tensors, or of such tuples, with the network's input as `inputs`."""

    @property
    def inputs(self) -> Tensor: ...


# A batch must depend on the random generator alone, which makes resuming exact.
type BatchGenerator[BatchType] = Callable[[np.random.Generator], BatchType]


@dataclass(frozen=True)
class LoaderConfig:
    """The seed of a stage's batches, the device that they go to, and the number of worker processes."""

    seed: int = 0
    device: str = "cpu"
    workers: int = 0


class Loader[BatchType](Protocol):
    def iterate_batches(self, state: TrainState, config: LoaderConfig) -> Iterator[BatchType]:
        """Yield the batch of each step from `state.step`. The training loop advances `state` between batches."""


def map_tensors[Tensors](function: Callable[..., Tensor], *batches: Tensors) -> Tensors:
    """Apply `function` to the corresponding tensors of one or more named tuples, which may nest."""
    first: Any = batches[0]
    if isinstance(first, Tensor):
        return function(*batches)  # type: ignore[return-value]
    return first._make(map_tensors(function, *values) for values in zip(*batches, strict=True))


class _SeededBatches[BatchType](torch.utils.data.Dataset[BatchType]):
    def __init__(self, generate_batch: BatchGenerator[BatchType], seed: int) -> None:
        self.generate_batch = generate_batch
        self.seed = seed

    def __getitem__(self, index: int) -> BatchType:
        return self.generate_batch(np.random.default_rng([self.seed, index]))


def load_batches[BatchType](
    generate_batch: BatchGenerator[BatchType], batch_indices: Iterable[int], config: LoaderConfig
) -> Iterator[BatchType]:
    """Yield the batch of each index, in order, on the device. The result does not depend on `config.workers`."""
    loader = torch.utils.data.DataLoader(
        _SeededBatches(generate_batch, config.seed),
        batch_size=None,
        sampler=batch_indices,
        num_workers=config.workers,
        pin_memory=config.device == "cuda",
        # Forked workers share the image cache; spawned ones would each get a copy.
        multiprocessing_context="fork" if config.workers and sys.platform == "linux" else None,
        # The loader draws a seed, which must not advance the global generator.
        generator=torch.Generator(),
    )
    for batch in loader:
        yield map_tensors(lambda tensor: tensor.to(config.device, non_blocking=True), batch)


class _BatchUse(NamedTuple):
    batch_index: int
    is_first: bool
    is_last: bool


@dataclass(frozen=True)
class BatchLoader[BatchType]:
    """Gives each generated batch to `data_echo_factor` steps: data echoing (Choi et al., 2019), to keep a GPU busy."""

    generate_batch: BatchGenerator[BatchType]
    data_echo_factor: int = 1

    def _plan_uses(self, start_step: int) -> Iterator[_BatchUse]:
        last_echo_index = self.data_echo_factor - 1
        for step in itertools.count(start_step):
            cycle_index, echo_index = divmod(step, self.data_echo_factor)
            previous_use_step = step - ECHO_INTERVAL_BATCHES * self.data_echo_factor - 1
            yield _BatchUse(
                batch_index=cycle_index + (last_echo_index - echo_index) * ECHO_INTERVAL_BATCHES,
                is_first=echo_index == 0 or previous_use_step < start_step,
                is_last=echo_index == last_echo_index,
            )

    def iterate_batches(self, state: TrainState, config: LoaderConfig) -> Iterator[BatchType]:
        """Yield the batch of each step from `state.step`."""
        batch_indices = (use.batch_index for use in self._plan_uses(state.step) if use.is_first)
        new_batches = load_batches(self.generate_batch, batch_indices, config)
        retained_batches = {}
        for use in self._plan_uses(state.step):
            if use.is_first:
                retained_batches[use.batch_index] = next(new_batches)
            yield retained_batches.pop(use.batch_index) if use.is_last else retained_batches[use.batch_index]


def sample_calibration_inputs(
    generate_batch: BatchGenerator[Batch], batch_count: int = CALIBRATION_BATCH_COUNT
) -> list[Array]:
    """Return the inputs of `batch_count` batches from a fixed seed, from which to measure int8 ranges."""
    rng = np.random.default_rng(0)
    return [generate_batch(rng).inputs.numpy() for _ in range(batch_count)]
