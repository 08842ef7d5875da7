"""Training data and resumable training runs for the experiments."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from denseface.datasets.formats import read_dataset
from denseface.datasets.sample import Sample
from denseface.media.images import read_displayed_size
from denseface.training import TrainConfig, train
from denseface.training.data.image_cache import load_cached_samples
from denseface.training.data.samplers import FaceSampler
from experiments.common import DevSplit

# The sets on which the bundled dcf and ddfd models were trained, relative to the data directory.
TRAINING_SETS = ("wider", "mafa", "caltech", "youtube-faces/training_frames_keypoints.csv")
BACKGROUND_SET = "backgrounds"


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `train_model` reads."""
    parser.add_argument("--steps", type=int, help="shorten each training run to this many steps, for a smoke test")
    parser.add_argument("--sets", nargs="+", type=Path, help="train on these sets instead of the bundled models'")
    parser.add_argument("--seed", type=int, default=0)


def train_model(args: argparse.Namespace, run_name: str, recipe: str, settings: Mapping[str, Any]) -> Path:
    """Train `recipe` with `settings`, or resume that run, and return its directory."""
    torch.set_num_threads(1)
    run_directory: Path = args.runs / f"{run_name}-seed{args.seed}"
    config = TrainConfig(
        recipe,
        [str(path) for path in args.sets or (args.data / name for name in TRAINING_SETS)],
        backgrounds=[] if args.sets else [str(args.data / BACKGROUND_SET)],
        holdout=0,
        steps=args.steps,
        seed=args.seed,
        settings=dict(settings),
        cache=str(args.runs / "cache"),
    )
    train(config, run_directory, resume=True)
    return run_directory


def load_training_faces(args: argparse.Namespace) -> FaceSampler:
    """Return a sampler of WIDER FACE's training images."""
    return FaceSampler(load_cached_samples(read_dataset(args.data / "wider")[:: args.every], args.runs / "cache"))


def load_dev_faces(args: argparse.Namespace) -> FaceSampler:
    """Return a sampler of the dev split. Faces outside its hard list are ignored regions."""
    dev = DevSplit(args)
    samples = [
        Sample(
            path,
            truth.name,
            read_displayed_size(path),
            truth.regions,
            np.full((len(truth.regions), 5, 2), np.nan),
            ~truth.valid_masks["hard"],
        )
        for path, truth in zip(dev.paths, dev.ground_truths, strict=True)
    ]
    return FaceSampler(load_cached_samples(samples, args.runs / "cache"))
