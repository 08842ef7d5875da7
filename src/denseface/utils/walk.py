"""The recursive directory listing that input discovery and the data set readers share."""

import os
from collections import deque
from collections.abc import Callable


def walk_files(
    root: str | os.PathLike[str],
    should_skip: Callable[[os.DirEntry[str]], bool] | None = None,
    on_error: Callable[[str, OSError], None] | None = None,
) -> list[str]:
    """List everything under a directory that is not itself a directory, sorted by path component.

    Symbolic links to directories are followed last, and only to directories that were not visited yet. So loops end,
    and a directory that is also reachable through a link is listed once, under its real name.

    Args:
        root: The directory. Each returned path starts with it.
        should_skip: Returns True for a file to omit, or a directory not to enter.
        on_error: Receives each directory that cannot be listed, and the error. By default the error is raised.
    """
    paths: list[str] = []
    visited: set[str] = set()
    queue = deque([os.fspath(root)])
    while queue:
        directory = queue.popleft()
        real_path = os.path.realpath(directory)
        if real_path in visited:
            continue
        visited.add(real_path)
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            if on_error is None:
                raise
            on_error(directory, error)
            continue
        for entry in entries:
            if should_skip is not None and should_skip(entry):
                continue
            if not is_directory(entry):
                paths.append(entry.path)
            elif entry.is_symlink():
                queue.append(entry.path)
            else:
                queue.appendleft(entry.path)
    return sorted(paths, key=split_components)


def is_directory(entry: os.DirEntry[str]) -> bool:
    """Whether an entry is a directory or a link to one. Unlike `entry.is_dir`, a link to itself raises no error."""
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def split_components(path: str) -> list[str]:
    """The sort key that keeps a directory's contents together."""
    return path.split(os.sep)
