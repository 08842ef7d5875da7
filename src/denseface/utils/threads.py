"""Thread-level parallelism. Decoders, ONNX Runtime and OpenCV all release the GIL."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def _read_cpu_quotas() -> Iterator[float]:
    """Yield the CPU quotas, in cores, of this process's control group and of its ancestors."""
    with suppress(OSError, ValueError):  # cgroup v1; the quota is -1 if unlimited
        quota, period = (int((CGROUP_ROOT / f"cpu/cpu.cfs_{name}_us").read_bytes()) for name in ("quota", "period"))
        if quota > 0:
            yield quota / period
    with suppress(OSError):  # cgroup v2; the quota is "max" if unlimited
        group = Path(CGROUP_MEMBERSHIP_FILE.read_text("utf-8").rpartition("0::/")[2].partition("\n")[0])
        for directory in (group, *group.parents):
            with suppress(OSError, ValueError):
                quota, period = map(int, (CGROUP_ROOT / directory / "cpu.max").read_bytes().split())
                yield quota / period


def count_available_cores() -> int:
    """Return the number of cores that this process may use, given its CPU affinity and its container's quota."""
    return min([os.process_cpu_count() or 1, *map(math.ceil, _read_cpu_quotas())])


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, ahead: int = 4
) -> Generator[Result]:
    """Like `map`, on a pool of threads.

    Unlike `Executor.map`, this yields the results of all items before an error that `items` itself raises,
    such as the frames before the damaged part of a video.

    Args:
        function: Called once per item.
        items: Consumed lazily, on the calling thread.
        workers: The number of threads. With 1, everything runs on the calling thread.
        ahead: The maximum number of unconsumed results per worker, which bounds memory.
    """
    if workers == 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    executor = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    iterator = iter(items)
    iteration_error = None
    try:
        while True:
            try:
                pending.append(executor.submit(function, next(iterator)))
            except StopIteration:
                break
            except Exception as error:
                iteration_error = error
                break
            while pending and (len(pending) >= ahead * workers or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if iteration_error is not None:
            raise iteration_error
    finally:
        executor.shutdown(cancel_futures=True)
