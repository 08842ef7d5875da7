"""Interleaved timing of calls, and the time and memory of whole processes."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from denseface.utils.arrays import Array

# A child's peak memory starts from its parent's, so a minimal interpreter starts the measured command.
LAUNCHER_SCRIPT = """import os, sys, time
print(time.monotonic(), flush=True)
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(status != 0)"""


class ProcessCost(NamedTuple):
    total_seconds: float
    first_line_seconds: float
    peak_megabytes: float


def time_interleaved(
    calls: Mapping[str, Callable[[Any], object]], inputs: Sequence[Any], round_count: int = 3
) -> dict[str, Array]:
    """Return each call's minimum time on each input, in ms. The calls alternate, so that noise affects all alike."""
    seconds = np.zeros((len(inputs), round_count, len(calls)))
    for input_index, value in enumerate(inputs):
        for round_index in range(round_count):
            for call_index, call in enumerate(calls.values()):
                start_time = time.perf_counter()
                call(value)
                seconds[input_index, round_index, call_index] = time.perf_counter() - start_time
    return dict(zip(calls, 1000 * seconds.min(axis=1).T, strict=True))


def measure_process(*command: object) -> ProcessCost:
    """Run a command, whose first element is an absolute path, and return its cost. Exit if it fails."""
    launcher = [sys.executable, "-S", "-c", LAUNCHER_SCRIPT, *map(str, command)]
    with subprocess.Popen(launcher, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        start_time = float(process.stdout.readline())
        lines = [process.stdout.readline()]
        first_line_seconds = time.monotonic() - start_time
        lines += process.stdout.readlines()
    if process.returncode:
        raise SystemExit(f"command failed: {command}")
    return ProcessCost(time.monotonic() - start_time, first_line_seconds, int(lines[-1]) / 1024)


def measure_median_costs(commands: Mapping[str, Sequence[object]], round_count: int) -> dict[str, ProcessCost]:
    """Run the commands alternately, and return the median of each cost."""
    costs: dict[str, list[ProcessCost]] = {name: [] for name in commands}
    for _ in range(round_count):
        for name, command in commands.items():
            costs[name].append(measure_process(*command))
    return {name: ProcessCost(*map(statistics.median, zip(*runs, strict=True))) for name, runs in costs.items()}
