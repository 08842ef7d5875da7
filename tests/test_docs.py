"""The manual's examples, run as they are written. Those that need outside data are only parsed."""

import argparse
import importlib
import itertools
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from clips import write_clip
from labelled import write_coco, write_face_images
from scenes import load_portrait, load_small_portrait, save_image

from denseface.detectors import PIPELINES, load_pipeline_type

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORT_TRAINING_ARGUMENTS = ("--steps", 4, "--set", "mosaics=1")
OUTPUT_OPTIONS = ("-o", "--output", "--draw", "--plot", "--save-masks")
RAY_SETUP = "import ray; ray.init('local', num_cpus=2, include_dashboard=False, object_store_memory=2**28)"
RAY_LOOPBACK_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

# Appended to the Python examples of a page, whose variables they read.
PYTHON_ASSERTIONS = {
    "pipelines.md": "assert [len(json.loads(row['faces'])) for row in rows] == [len(table), len(detections)] == [1, 1]",
    "library.md": """
from scenes import assert_masked, load_small_portrait
assert len(faces) == len(image_faces) == len(aligned_crops) == len(plain_crops) == 1
assert frame_faces.track_ids.tolist() == tracked_faces.track_ids.tolist() == [1]
assert len(masked_images) == frame.index + 1 == 3
for masked_image in masked_images:
    assert_masked(masked_image[..., ::-1], *load_small_portrait())
""",
}


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def find_commands(page, prefix):
    lines = "".join(find_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line.removeprefix(prefix), comments=True) for line in lines if line.startswith(prefix)]


def parametrize_pages(find_examples, selector):
    pages = [page for page in PAGES if find_examples(page, selector)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def assert_outputs_exist(arguments):
    for option, value in itertools.pairwise(arguments):
        if option in OUTPUT_OPTIONS:
            path = Path(value)
            assert any(file.is_file() and file.stat().st_size for file in [path, *path.rglob("*")]), path


@pytest.fixture
def example_files(tmp_path):
    for name in ("photo.jpg", "photos/a.jpg", "photos/2019/b.png"):
        save_image(tmp_path / name, load_portrait())
    write_clip(tmp_path / "clip.mp4", [load_small_portrait()[0]] * 3)
    write_coco(tmp_path / "set", write_face_images(tmp_path / "set", 4))


@parametrize_pages(find_commands, "denseface ")
def test_command_examples(page, example_files, run_cli, spawn_cli, monkeypatch):
    monkeypatch.setattr("denseface.review.server.ReviewServer.serve_forever", lambda self: None)
    monkeypatch.setattr("webbrowser.open", lambda url: True)
    for name, *arguments in find_commands(page, "denseface "):
        if any("$DATA" in argument for argument in arguments):
            parser = argparse.ArgumentParser()
            importlib.import_module(f"denseface.cli.{name}").add_arguments(parser)
            parser.parse_intermixed_args(arguments)
            continue
        if "--ray" in arguments:
            assert spawn_cli(name, *arguments).wait() == 0
        else:
            has_training_steps = name == "train" and arguments[0] != "average"
            result = run_cli(name, *arguments, *(SHORT_TRAINING_ARGUMENTS if has_training_steps else ()))
            assert result.exit_code == 0, result.stderr
            if name == "detect" and {"-o", "--format", "--help"}.isdisjoint(arguments):
                assert result.records[0]["faces"]
        if name != "review":  # which writes its output only on request
            assert_outputs_exist(arguments)


@parametrize_pages(find_code_blocks, "python")
def test_python_examples(page, example_files, tmp_path):
    code = "\n".join(find_code_blocks(page, "python"))
    setup = RAY_SETUP if "import ray" in code else f"import sys; sys.path.append({str(ROOT / 'tests')!r})"
    program = "\n".join([setup, code, PYTHON_ASSERTIONS.get(page.name, "")])
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | RAY_LOOPBACK_ENVIRONMENT, check=True)


@parametrize_pages(find_commands, "python -m ")
def test_benchmarks_and_experiments_accept_their_arguments(page, monkeypatch):
    class ArgumentsParsed(Exception):
        pass

    def parse_and_stop(parser):
        assert not parser.parse_known_args()[1]
        raise ArgumentsParsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    for module, *arguments in find_commands(page, "python -m "):
        if any("$DATA" in argument for argument in arguments):
            monkeypatch.setattr(sys, "argv", [module, *arguments])
            monkeypatch.delitem(sys.modules, module, raising=False)
            with pytest.raises(ArgumentsParsed):
                runpy.run_module(module, run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("method", PIPELINES)
def test_library_reference_lists_exactly_the_settings(method):
    tables = (ROOT / "docs/library.md").read_text("utf-8").split("\n\n")
    selected_tables = [table for table in tables if re.match(rf"\| \[?({method}|Every method)", table, re.IGNORECASE)]
    documented_names = re.findall(r"^\| `(\w+)`", "\n".join(selected_tables), re.MULTILINE)
    assert sorted(documented_names) == sorted(load_pipeline_type(method).config_type().to_settings())
