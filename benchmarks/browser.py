"""Headless Chromium, for the review page's benchmark and tests."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    """Start the `chromium` on PATH. Its sandbox is disabled only for root, for whom it would not start otherwise."""
    executable_path = shutil.which("chromium")
    if executable_path is None:
        raise FileNotFoundError("chromium is not on PATH")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        options = ["--disable-gpu", "--disable-quic"]
        with playwright.chromium.launch(
            executable_path=executable_path, chromium_sandbox=not is_root, args=options
        ) as browser:
            yield browser
