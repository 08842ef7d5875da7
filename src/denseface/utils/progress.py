"""A progress bar on standard error, when that is a terminal."""

import sys
import time
from collections.abc import Iterable, Iterator

PROGRESS_DELAY_SECONDS = 0.5  # a shorter job does not pay for importing Rich


def _show_progress_bar[Item](items: Iterator[tuple[int, Item]], total: int, description: str) -> Iterator[Item]:
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    terminal = console.Console(stderr=True, soft_wrap=True)
    with progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task_id = bar.add_task(description, total=total)
        for group_index, item in items:
            bar.update(task_id, completed=group_index)
            yield item


def track_progress[Item](groups: Iterable[Iterable[Item]], total: int, description: str) -> Iterator[Item]:
    """Yield the items of all `groups`. The bar, labelled `description`, counts finished groups out of `total`."""
    items = ((group_index, item) for group_index, group in enumerate(groups) for item in group)
    start_time = time.monotonic()
    for _, item in items:
        yield item
        if time.monotonic() - start_time > PROGRESS_DELAY_SECONDS and sys.stderr.isatty():
            yield from _show_progress_bar(items, total, description)
