"""What the tests of DCF and DDFD share."""

from pathlib import Path

import numpy as np
import torch
from labelled import write_coco, write_face_images

import denseface
from denseface.models.registry import find_model_directory
from denseface.models.sessions import Session, SessionFactory, get_network_path
from denseface.training import TrainConfig, train

FORMAT_1_DIRECTORY = Path(__file__).parent / "fixtures/format1"


class FloatSessionFactory(SessionFactory):
    """Opens the float graphs on the CPU."""

    def open(self, name):
        return Session(get_network_path(self.model_directory, name, "float"))


def open_sessions(model, precision="int8"):
    return (FloatSessionFactory if precision == "float" else SessionFactory)(find_model_directory(model))


def assert_close_on_average(actual, expected, tolerance=0.1):
    """Bound the mean error by `tolerance` times the mean magnitude."""
    expected = np.asarray(expected)
    assert np.abs(actual - expected).mean() < tolerance * np.abs(expected).mean() + 0.01


def train_on_scenes(directory, recipe, steps, **options):
    """Train on four scenes with one face each. Return the run directory and the labels' path."""
    labels = write_coco(directory / "set", write_face_images(directory / "set", 4))
    train(TrainConfig(recipe, [str(labels)], holdout=0, steps=steps, **options), directory / "run")
    return directory / "run", labels


def measure_average_precision(model, labels, **settings):
    detector = denseface.Detector(model, threshold=0, threads=1, settings=settings)
    return denseface.evaluate("coco", labels, detector, workers=1).scores["AP"]


@torch.no_grad()
def measure_ranking_accuracy(network, batch):
    """Return the fraction of (positive, negative) pairs in which the positive has the higher logit."""
    logits = network.eval()(batch.inputs)[0].flatten().numpy()
    positives, negatives = np.split(logits, [len(batch.box_deltas)])
    return (positives[:, None] > negatives).mean()
