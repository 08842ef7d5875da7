import os
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from denseface import OutputError
from denseface.utils import threads
from denseface.utils.atomic import atomic_output_path, remove_partial_files, write_atomically

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def test_interrupted_write_keeps_the_old_content(tmp_path):
    path = tmp_path / "output.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_output_path(path) as partial_path:
        partial_path.write_text("new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@posix_only
def test_short_write_keeps_the_old_content_and_names_the_output(tmp_path):
    path = tmp_path / "output.txt"
    path.write_text("old")
    program = """
import pathlib, resource, sys
from denseface.utils.atomic import write_atomically
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write_atomically(pathlib.Path(sys.argv[1]), bytes(2000))
"""
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert f"OutputError: cannot write {path}" in result.stderr
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_remove_partial_files_deletes_a_write_in_progress(tmp_path):
    with pytest.raises(OutputError), atomic_output_path(tmp_path / "output.txt") as partial_path:
        partial_path.write_text("new")
        remove_partial_files()
    assert list(tmp_path.iterdir()) == []


@posix_only
def test_replaced_file_keeps_its_permissions(tmp_path):
    path = tmp_path / "output.txt"
    path.touch(0o600)
    write_atomically(path, b"new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@posix_only
def test_named_pipe_is_written_and_not_replaced(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with ThreadPoolExecutor(1) as executor:
        write = executor.submit(write_atomically, path, b"content")
        assert path.read_bytes() == b"content"
        write.result()
    assert path.is_fifo()


@pytest.mark.parametrize(
    ("files", "expected_count"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "10000 100000"}, 1),
        ({"pod/cpu.max": "300000 100000", "pod/container/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_core_count_respects_the_container_quota(tmp_path, monkeypatch, files, expected_count):
    for name, content in (files | {"membership": "0::/pod/container"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(threads, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(threads, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert threads.count_available_cores() == expected_count


def test_map_ordered_yields_all_results_before_an_iteration_error():
    def generate_items():
        yield from range(5)
        raise ValueError("truncated input")

    def delay_early_items(item):
        time.sleep(0.002 * (5 - item))
        return item

    results = []
    with pytest.raises(ValueError, match="truncated input"):
        results.extend(threads.map_ordered(delay_early_items, generate_items(), workers=3))
    assert results == [0, 1, 2, 3, 4]


def test_map_ordered_reads_a_bounded_number_of_items_ahead():
    items = iter(range(1000))
    next(threads.map_ordered(abs, items, workers=2, ahead=3))
    assert next(items) <= 6
