"""ONNX Runtime sessions for a model's networks."""

import os
import weakref
from dataclasses import dataclass
from pathlib import Path

import onnxruntime

from denseface.errors import ModelError, UsageError
from denseface.models.metadata import WEIGHTS_FILE
from denseface.utils.arrays import Array

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
DEVICES = ("cpu", "cuda")


def get_network_path(model_directory: Path, name: str, precision: str) -> Path:
    """Return the ONNX file of the network `name`, where `precision` is "int8" or "float"."""
    return model_directory / f"{name}.{precision}.onnx"


def validate_device(device: str) -> None:
    """Raise `UsageError` unless `device` is one of `DEVICES`."""
    if device not in DEVICES:
        raise UsageError(f"device must be 'cpu' or 'cuda', got {device!r}")


class Session:
    """One ONNX network with a single input. It may be called from many threads, and in a forked child.

    Args:
        path: An int8 or float ONNX file.
        threads: The number of threads for one call.
        provider: The name of an ONNX Runtime execution provider.
    """

    def __init__(self, path: Path, threads: int = 1, provider: str = CPU_PROVIDER) -> None:
        self._path = path
        self._threads = threads
        self._provider = provider
        session = self._create_session()
        self._session: onnxruntime.InferenceSession | None = session
        self._input_name = session.get_inputs()[0].name
        self._output_names = [output.name for output in session.get_outputs()]
        if threads > 1:
            _threaded_sessions.add(self)

    def _create_session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        if self._provider != CUDA_PROVIDER:
            # The export has optimized the graph, and optimizing again would take most of the loading time.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Image sizes vary, and a cached memory plan for each would grow without bound.
        options.enable_mem_pattern = False
        # Worker threads spin between the layers of a call, but must not occupy a core after it.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            # Everything is loaded from bytes, so that a graph cannot refer to other files.
            graph = self._path.read_bytes()
            if self._path.name.endswith(".float.onnx") and WEIGHTS_FILE.encode() in graph:
                weights = self._path.with_name(WEIGHTS_FILE).read_bytes()
                options.add_external_initializers_from_files_in_memory([WEIGHTS_FILE], [weights], [len(weights)])
            session = onnxruntime.InferenceSession(graph, options, [self._provider], enable_fallback=0)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError(f"{self._path}: cannot load the network: {error}") from error
        if self._provider not in session.get_providers():
            raise ModelError(f"{self._provider} did not start; check that CUDA and cuDNN are installed")
        return session

    def discard_after_fork(self) -> None:
        """Leak the inherited session, whose destructor would wait for threads that exist only in the parent."""
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session = None

    def __call__(self, inputs: Array) -> list[Array]:
        """Return the network's outputs, in the order of the graph."""
        if self._session is None:
            self._session = self._create_session()
        outputs: list[Array] = self._session.run(self._output_names, {self._input_name: inputs})
        return outputs


_threaded_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _discard_inherited_sessions() -> None:
    for session in _threaded_sessions:
        session.discard_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_discard_inherited_sessions)


@dataclass(frozen=True)
class SessionFactory:
    """Opens the networks of one model directory: int8 on the CPU, and float on CUDA."""

    model_directory: Path
    threads: int = 1
    device: str = "cpu"

    def __post_init__(self) -> None:
        validate_device(self.device)
        if self.device == "cuda":
            if CUDA_PROVIDER not in onnxruntime.get_available_providers():
                raise ModelError("device 'cuda' needs ONNX Runtime's CUDA provider: use the package onnxruntime-gpu")
            onnxruntime.preload_dlls()  # finds CUDA and cuDNN that were installed as Python packages

    def _get_path(self, name: str) -> Path:
        return get_network_path(self.model_directory, name, "float" if self.device == "cuda" else "int8")

    def has_network(self, name: str) -> bool:
        """Return whether the model has the network `name` in this device's precision."""
        return self._get_path(name).is_file()

    def open(self, name: str) -> Session:
        """Load the network `name`."""
        return Session(self._get_path(name), self.threads, CUDA_PROVIDER if self.device == "cuda" else CPU_PROVIDER)
