"""Chromium, and Playwright to drive it."""

from __future__ import annotations

import importlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from .cache import cached, run
from .packages import environment, site_packages

PLAYWRIGHT = ("3.12", "playwright==1.66.1")
NAMES = ["chromium", "chromium-browser", "google-chrome"]
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@cache
def playwright() -> Path:
    """The Python that has it."""
    return environment("playwright", *PLAYWRIGHT)


def installed() -> str | None:
    return next(filter(None, map(shutil.which, NAMES)), None)


def chromium() -> str:
    """The one on PATH. Root gets Debian's if there is none."""

    def install(_: Path) -> None:
        if not installed():
            run("apt-get", "update", "-qq")
            apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
            run(*apt, "install", "--yes", "--no-install-recommends", "chromium", "fonts-dejavu-core")

    if not installed() and os.geteuid() == 0 and shutil.which("apt-get"):
        # For its lock. No folder is made, so the next caller looks again.
        cached("chromium", None, install)
    found = installed()
    if not found:
        raise RuntimeError(f"the page needs a browser: install Chromium, as one of {', '.join(NAMES)} on PATH")
    return found


@contextmanager
def launched() -> Iterator[Any]:
    """Playwright's `Browser`. The caller must run on the version of Python in `PLAYWRIGHT`."""
    sys.path.append(str(site_packages(playwright())))
    with importlib.import_module("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium(), args=FLAGS)
