"""Dividing samples into training, validation and excluded ones."""

import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from denseface.datasets.names import split_image_name
from denseface.datasets.readers.text import read_lines
from denseface.datasets.sample import Sample


def split_train_val(samples: Sequence[Sample], val_fraction: float) -> tuple[list[Sample], list[Sample]]:
    """Split by a hash of the file's stem, so that an image stays in its split when others are added or removed.

    Args:
        samples: The samples to split.
        val_fraction: The expected fraction of validation samples, in [0, 1].

    Returns:
        The training samples and the validation samples, each in the order given.
    """
    train_samples: list[Sample] = []
    val_samples: list[Sample] = []
    for sample in samples:
        stem_hash = zlib.crc32(sample.path.stem.encode(errors="replace")) / 2**32
        (val_samples if stem_hash < val_fraction else train_samples).append(sample)
    return train_samples, val_samples


def build_exclusion_filter(listing_path: str | os.PathLike[str] | None) -> Callable[[Sample], bool]:
    """Return a predicate that is true for samples whose path ends in a line of the file. `#` starts a comment line."""
    lines = read_lines(Path(listing_path)) if listing_path else []
    tails = {split_image_name(line.text) for line in lines if not line.text.startswith("#")}
    tail_lengths = set(map(len, tails))

    def is_excluded(sample: Sample) -> bool:
        parts = split_image_name(str(sample.path.absolute()))
        return any(parts[-length:] in tails for length in tail_lengths)

    return is_excluded
