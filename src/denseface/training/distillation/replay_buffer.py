"""A ring buffer of examples on the training device, from which each step samples its batch.

Generating an example and running the teacher on it costs far more than a student's step, so each example serves
several steps, flipped at random. The buffer's content and each batch depend on the step alone, so resuming is exact.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from denseface.training.checkpoint import TrainState
from denseface.training.data.loader import Batch, BatchGenerator, LoaderConfig, load_batches, map_tensors
from denseface.training.hyperparameters import Hyperparameters


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(Hyperparameters):
    """A chunk is the examples that one worker generates at a time.

    Attributes:
        batch_size: The examples of one step.
        chunk_size: The mosaics, or the batches of patches, in one chunk.
        capacity_chunks: The buffer holds this many of the newest chunks.
        initial_chunks: The chunks that are generated before the first step.
        steps_per_chunk: One more chunk is generated after this many steps.
    """

    batch_size: int = 192
    chunk_size: int = 128
    capacity_chunks: int = 256
    initial_chunks: int = 16
    steps_per_chunk: int = 3


class ReplayBatch[Examples: Batch](NamedTuple):
    """One step's examples, and the fraction of the stage's budget that is spent."""

    examples: Examples
    progress: float

    @property
    def inputs(self) -> Tensor:
        return self.examples.inputs


def _allocate_storage(row_count: int, values: Tensor) -> Tensor:
    dtype = torch.float16 if values.is_floating_point() else values.dtype
    return values.new_empty((row_count, *values.shape[1:]), dtype=dtype)


def _write_rows(start: int, storage: Tensor, values: Tensor) -> Tensor:
    return storage[start : start + len(values)].copy_(values)


def _read_rows(indices: Tensor, storage: Tensor) -> Tensor:
    values = storage[indices]
    return values.float() if values.is_floating_point() else values


def _select_rows(row_mask: Tensor, where_true: Tensor, where_false: Tensor) -> Tensor:
    return torch.where(row_mask.view(-1, *[1] * (where_true.ndim - 1)), where_true, where_false)


@dataclass(frozen=True)
class ReplayLoader[Chunk, Examples: Batch]:
    """Feeds the training loop from a replay buffer.

    Attributes:
        generate_chunk: Runs in the worker processes.
        prepare_examples: Runs on the device, once per chunk. Every tensor that it returns has one row per example,
            and the number of examples is the same for every chunk.
        flip_examples: Flips examples, with their targets, horizontally.
        config: The sizes of the buffer and of a batch.
    """

    generate_chunk: BatchGenerator[Chunk]
    prepare_examples: Callable[[Chunk], Examples]
    flip_examples: Callable[[Examples], Examples]
    config: ReplayConfig

    def _count_chunks(self, step: int) -> int:
        return self.config.initial_chunks + step // self.config.steps_per_chunk

    def iterate_batches(self, state: TrainState, config: LoaderConfig) -> Iterator[ReplayBatch[Examples]]:
        """Yield the batch of each step from `state.step`, after refilling the buffer as it was at that step."""
        capacity = self.config.capacity_chunks
        batch_size = self.config.batch_size
        chunk_index = max(self._count_chunks(state.step) - capacity, 0)
        chunks = load_batches(self.generate_chunk, itertools.count(chunk_index), config)
        generator = torch.Generator(config.device)
        storage = None
        for step in itertools.count(state.step):
            while chunk_index < self._count_chunks(step):
                examples = self.prepare_examples(next(chunks))
                rows_per_chunk = len(examples.inputs)
                if storage is None:
                    storage = map_tensors(partial(_allocate_storage, capacity * rows_per_chunk), examples)
                map_tensors(partial(_write_rows, chunk_index % capacity * rows_per_chunk), storage, examples)
                chunk_index += 1
            assert storage is not None
            generator.manual_seed(config.seed + step)
            row_count = min(chunk_index, capacity) * rows_per_chunk
            indices = torch.randint(row_count, (batch_size,), generator=generator, device=config.device)
            flip_mask = torch.rand(batch_size, generator=generator, device=config.device) < 0.5
            batch = map_tensors(partial(_read_rows, indices), storage)
            batch = map_tensors(partial(_select_rows, flip_mask), self.flip_examples(batch), batch)
            yield ReplayBatch(batch, state.progress)
