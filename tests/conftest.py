import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import denseface
from denseface.cli import main

# Tests run in parallel, and PyTorch's threads spin while they wait for a core.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    """Keep the journals of resumable runs out of the user's home directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("DENSEFACE_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def detector():
    return denseface.Detector(threads=1)


@pytest.fixture(scope="session")
def test_data():
    """The directory of labels, known answers and sample images that docs/development.md describes."""
    if not os.environ.get("DENSEFACE_TEST_DATA"):
        pytest.skip("DENSEFACE_TEST_DATA is not set")
    return Path(os.environ["DENSEFACE_TEST_DATA"]).absolute()


@dataclass(frozen=True)
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        """Standard output, parsed as JSON Lines."""
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Run the command in this process, with the test's temporary directory as the working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        try:
            exit_code = main([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            exit_code = system_exit.code
        return CliResult(exit_code, *capsys.readouterr())

    return run_command


@pytest.fixture
def spawn_cli(tmp_path):
    """Start the command as a subprocess in the test's temporary directory. Options go to `subprocess.Popen`."""

    def start_process(*arguments, **options):
        return subprocess.Popen([sys.executable, "-m", "denseface", *map(str, arguments)], cwd=tmp_path, **options)

    return start_process
