"""Tests on a real Ray instance, on loopback and with usage reporting off."""

import json
import os
import signal
from pathlib import Path

import pytest
from batch_helpers import read_tree
from scenes import make_scene, save_image

from denseface import Detector, UsageError
from denseface.batch.inputs import find_inputs
from denseface.batch.jobs import FileJob
from denseface.batch.processors import DetectProcessor
from denseface.batch.runner import RunConfig, run_batch
from denseface.batch.writers.text import TextWriter


class CrashingProcessor(DetectProcessor):
    """Kills its worker the first time that it is given image 100."""

    def process(self, job, worker_count):
        marker = Path(job.input_file.path).parent.with_name("killed")
        if job.input_file.path.endswith("100.jpg") and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().process(job, worker_count)


def save_images(directory, count):
    for index in range(count):
        save_image(directory / f"{index:03}.jpg", make_scene(128, 96, (40 + index % 47, 48, 30 + index % 13))[0])
    (directory / "007.jpg").write_bytes(b"")


def print_results(processor, directory, **options):
    inputs = find_inputs([directory])
    jobs = [FileJob(file) for file in inputs.files]
    return run_batch(processor, jobs, inputs, writer=TextWriter(None), config=RunConfig(worker_count=2, **options))


def test_standard_output_equals_a_local_run_after_a_worker_is_killed(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    save_images(tmp_path / "in", 300)
    detector = Detector(threads=1)
    summary = print_results(DetectProcessor(detector), tmp_path / "in")
    expected = capsys.readouterr().out
    assert summary.face_count >= 297
    assert "error" in json.loads(expected.splitlines()[7])
    print_results(CrashingProcessor(detector), tmp_path / "in", ray_address="local")
    assert (tmp_path / "killed").exists()
    assert capsys.readouterr().out == expected


def test_blur_writes_the_same_files_as_a_local_run(run_cli, spawn_cli):
    save_images(Path("in"), 10)
    assert spawn_cli("blur", "in", "-o", "ray", "--ray").wait() == 1
    assert run_cli("blur", "in", "-o", "local").exit_code == 1
    assert len(read_tree("local")) == 9
    assert read_tree("ray") == read_tree("local")
    assert "9 up to date" in run_cli("blur", "in", "-o", "ray", "--resume").stderr


def test_cuda_asks_for_a_gpu(tmp_path, monkeypatch, detector):
    """Ray is replaced by a stub, which records what each task would ask for."""
    import ray.data

    class RequestRecorder:
        context = ray.data.DataContext()

        def map(self, _function, **resources):
            raise UsageError(f"num_gpus={resources['num_gpus']}")

    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray.data, "from_items", lambda *_, **__: RequestRecorder())
    save_images(tmp_path, 1)
    for device, gpu_count in (("cpu", 0), ("cuda", 1)):
        with pytest.raises(UsageError, match=f"num_gpus={gpu_count}"):
            print_results(DetectProcessor(detector), tmp_path, ray_address="local", device=device)
