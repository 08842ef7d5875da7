"""Running jobs on Ray Data. Every node must see the inputs and outputs at the same paths."""

import functools
import logging
import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from denseface.batch.jobs import FileJob, FileProcessor, run_with_error_capture
from denseface.batch.records import Record
from denseface.errors import UsageError, require_extra

IMAGES_PER_BLOCK = 32
LOCAL_ADDRESS = "local"
LOCAL_OBJECT_STORE_BYTES = 200 * 2**20


def run_on_ray(
    processor: FileProcessor, jobs: Sequence[FileJob], worker_count: int, address: str, device: str = "cpu"
) -> Iterator[Iterable[Record]]:
    """Each job's records, in order. Ray repeats the block of a worker that dies, which atomic writes make safe.

    Args:
        processor: Is pickled to each worker.
        jobs: Are sent in blocks.
        worker_count: The CPUs of a local instance.
        address: "local" starts an instance. It is ignored if the calling program has already connected to Ray.
        device: With "cuda", each task asks for one GPU.
    """
    require_extra("ray", "ray")
    blocks = [{"jobs": pickle.dumps(block)} for block in _split_into_blocks(jobs)]
    if not blocks:
        return
    gpu_count = 1 if device == "cuda" else 0
    # Ray prints warnings to standard output, from its own threads and at any time.
    with redirect_stdout(sys.stderr), _connect(address, worker_count, gpu_count):
        import ray.data

        dataset = ray.data.from_items(blocks, override_num_blocks=len(blocks))
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        process_block = functools.partial(_process_block, pickled_processor=pickle.dumps(processor))
        for batch in dataset.map(process_block, num_cpus=1, num_gpus=gpu_count).iter_batches(batch_size=None):
            for pickled_records in batch["records"]:
                yield from pickle.loads(pickled_records)


@contextmanager
def _connect(address: str, worker_count: int, gpu_count: int) -> Iterator[None]:
    # Ray reads these when it is imported.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    options: dict[str, Any] = {}
    if address == LOCAL_ADDRESS:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system: listen on loopback only
        options = {
            "num_cpus": worker_count,
            "num_gpus": None if gpu_count else 0,
            "include_dashboard": False,
            "object_store_memory": LOCAL_OBJECT_STORE_BYTES,
        }
    import ray
    import ray.data

    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"cannot reach Ray at {address}: {error}") from error
    try:
        # A cluster may add a GPU node on demand; a local instance would wait for one indefinitely.
        if gpu_count and address == LOCAL_ADDRESS and not ray.cluster_resources().get("GPU"):
            raise UsageError("device is 'cuda', but Ray finds no GPU on this machine")
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        yield
    finally:
        ray.shutdown()


def _split_into_blocks(jobs: Sequence[FileJob]) -> Iterator[list[FileJob]]:
    block: list[FileJob] = []
    for job in jobs:
        block.append(job)
        if job.input_file.is_video or len(block) == IMAGES_PER_BLOCK:
            yield block
            block = []
    if block:
        yield block


@functools.lru_cache(maxsize=1)
def _load_processor(pickled_processor: bytes) -> FileProcessor:
    """Load the model once per worker. The bytes come from this run's own driver."""
    import cv2

    cv2.setNumThreads(1)
    return pickle.loads(pickled_processor)


def _process_block(block: dict[str, bytes], pickled_processor: bytes) -> dict[str, bytes]:
    processor = _load_processor(pickled_processor)
    records = [list(run_with_error_capture(processor, job, 1)) for job in pickle.loads(block["jobs"])]
    return {"records": pickle.dumps(records)}
