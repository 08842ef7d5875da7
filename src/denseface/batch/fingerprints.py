"""What an output was made from, in a form that two runs can compare."""

import hashlib
import json
import os
import pickle
import stat
from collections.abc import Mapping

import denseface
from denseface.batch.jobs import FileJob
from denseface.detector import Detector
from denseface.models.registry import find_model_directory


def read_input_signature(path: str) -> str | None:
    """A value that changes when the file does; None if it is missing or not a regular file.

    It includes the inode change time, because metadata editors can keep both the size and the modification time.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if stat.S_ISREG(status.st_mode) else None


def read_output_signature(path: str | os.PathLike[str]) -> str | None:
    """The size and modification time of a regular file, or None."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_size} {status.st_mtime_ns}" if stat.S_ISREG(status.st_mode) else None


def describe_model(model: str | os.PathLike[str]) -> dict[str, str | None]:
    """The signature of each file of a model, given its name or directory."""
    return {path.name: read_output_signature(path) for path in find_model_directory(model).iterdir()}


def describe_detector(detector: Detector) -> dict[str, object]:
    """Everything about a detector that affects its results."""
    return {
        "model": describe_model(detector.model_directory),
        "threshold": detector.threshold,
        "min_size": detector.min_size,
        "thorough": detector.thorough,
        "device": detector.device,
        "settings": detector.config.to_settings(),
    }


def compute_options_digest(options: Mapping[str, object]) -> bytes:
    """A digest of a processor's options and the program's version."""
    return hashlib.sha256(json.dumps([denseface.__version__, options], sort_keys=True, default=str).encode()).digest()


def compute_job_digest(job: FileJob, options_digest: bytes) -> str:
    """A digest of everything but the input's content that determines a job's output."""
    digest = hashlib.sha256(options_digest)
    digest.update(os.fsencode(job.output_path or ""))
    if job.payload is not None:
        digest.update(pickle.dumps(job.payload))
    return digest.hexdigest()[:32]
