"""Input discovery: every file is processed, reported or counted."""

import io
import ntpath
import os
import sys
import types
from pathlib import Path

import pytest
from batch_helpers import read_tree, save_faces_image

from denseface.batch import inputs
from denseface.batch.inputs import build_relative_paths, find_inputs
from denseface.utils.walk import walk_files


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def find_names(*paths, **options):
    return [file.name for file in find_inputs(paths, **options).files]


def test_walk_lists_each_directory_once_under_its_real_name():
    create_files("in/real/a.jpg", "in/real b.jpg", "elsewhere/c.jpg")
    for name, target in {"latest": "real", "real/loop": "..", "outside": "../elsewhere", "self": "self"}.items():
        Path("in", name).symlink_to(target)
    assert walk_files("in") == ["in/outside/c.jpg", "in/real/a.jpg", "in/real b.jpg", "in/self"]


@pytest.mark.parametrize("paths", [("photos/2019", "photos"), ("photos", "photos/2019"), ("photos", "photos")])
def test_overlapping_directories_give_each_file_once(paths):
    create_files("photos/2019/a.jpg")
    (file,) = find_inputs(paths).files
    assert (file.relative_path, file.error) == ("2019/a.jpg", "")


@pytest.mark.parametrize("separator", [b"\n", b"\r\n", b"\0"])
def test_paths_are_read_from_standard_input(monkeypatch, separator):
    create_files("a.jpg", "b c.jpg")
    listing = b"\xef\xbb\xbf" + separator.join([b"b c.jpg", b"a.jpg", b""])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(listing)))
    assert find_names("-") == ["b c.jpg", "a.jpg"]


@pytest.mark.parametrize(
    ("pattern", "expected_excluded"),
    [
        ("*.png", {"photos/b.PNG", "photos/2019/drafts/deep/d.png"}),
        ("drafts", {"photos/2019/drafts/deep/d.png", "photos/drafts/e.jpg"}),
        ("drafts/", {"photos/2019/drafts/deep/d.png", "photos/drafts/e.jpg"}),
        ("*/drafts/*", {"photos/2019/drafts/deep/d.png", "photos/drafts/e.jpg"}),
        ("**/drafts/**", {"photos/2019/drafts/deep/d.png", "photos/drafts/e.jpg"}),
        ("2019/drafts", {"photos/2019/drafts/deep/d.png"}),
        ("./photos/drafts", {"photos/drafts/e.jpg"}),
        ("{cwd}/photos/drafts", {"photos/drafts/e.jpg"}),
        ("2019/*.jpg", {"photos/2019/c.jpg"}),
        ("old [2001]", {"photos/old [2001]/f.jpg"}),
        ("draft", set()),
    ],
)
def test_exclude_matches_searched_and_named_files(pattern, expected_excluded):
    names = ["a.jpg", "b.PNG", "2019/c.jpg", "2019/drafts/deep/d.png", "drafts/e.jpg", "old [2001]/f.jpg"]
    names = {f"photos/{name}" for name in names}
    create_files(*names)
    exclude = [pattern.format(cwd=os.getcwd())]
    assert names - set(find_names("photos", exclude=exclude)) == expected_excluded
    assert names - set(find_names(*names, exclude=exclude)) == expected_excluded


def test_hidden_directories_are_omitted_from_an_index_but_anonymized(run_cli):
    names = ["in/.b.png", "in/.thumbnails/a.png", "in/@eaDir/a.png/THUMB.png", "in/a.png"]
    for name in names:
        save_faces_image(name)
    result = run_cli("detect", "in")
    assert [record["path"] for record in result.records] == ["in/.b.png", "in/a.png"]
    assert "skipped 2 hidden or thumbnail directories" in result.stderr
    assert [record["path"] for record in run_cli("detect", "in", "--include-hidden").records] == names
    assert find_names("in/.thumbnails") == ["in/.thumbnails/a.png"]
    run_cli("blur", "in", "-o", "out")
    assert read_tree("out").keys() == read_tree("in").keys()


def test_summary_counts_the_files_that_are_not_processed(run_cli):
    save_faces_image("in/a.png")
    create_files("in/a.xmp", "in/b.XMP", "in/README", "in/draft.png", "in/empty.jpg")
    os.mkfifo("in/pipe.png")
    Path("in/broken.jpg").symlink_to("missing.jpg")
    result = run_cli("detect", "in", "--exclude", "draft*")
    assert result.exit_code == 1
    assert result.stderr.splitlines() == [
        "denseface: in/broken.jpg: No such file or directory",
        "denseface: in/empty.jpg: the file is empty",
        "1 file done, 1 face, 2 failed; skipped 4 other files (.xmp, no suffix, .png), 1 excluded path",
    ]


def test_an_unreadable_directory_is_reported_and_keeps_its_outputs(run_cli, monkeypatch):
    save_faces_image("in/a.png")
    save_faces_image("in/locked/b.png")
    run_cli("crop", "in", "-o", "out")
    scandir = os.scandir

    def scan_unless_locked(path):
        if path == "in/locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_locked)
    result = run_cli("crop", "in", "-o", "out", "--resume")
    assert result.exit_code == 1
    assert "in/locked: Permission denied" in result.stderr
    assert Path("out/locked/b.png.face1.png").exists()


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([r"C:\photos\a.jpg", r"D:\photos\a.jpg"], [r"C\photos\a.jpg", r"D\photos\a.jpg"]),
        ([r"C:\a.jpg", r"\\nas\share\a.jpg"], [r"C\a.jpg", r"nas\share\a.jpg"]),
        ([r"C:\photos\x\a.jpg", r"c:\Photos\y\a.jpg"], [r"x\a.jpg", r"y\a.jpg"]),
    ],
)
def test_relative_paths_on_windows_drives(monkeypatch, paths, expected):
    monkeypatch.setattr(inputs, "os", types.SimpleNamespace(path=ntpath, sep="\\"))
    assert build_relative_paths(paths, map(ntpath.dirname, paths)) == expected
