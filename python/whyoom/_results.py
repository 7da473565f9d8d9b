"""What the module's functions return."""

from __future__ import annotations

import html
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Mark:
    name: str
    seconds: float
    """Since the process started."""
    in_use_bytes: int
    """On all GPUs."""


@dataclass(frozen=True)
class Site:
    """What one line holds in one memory."""

    place: str
    """Such as `Cell In[3]:2 in step, float32[64, 1000]`."""
    file: str | None
    line: int | None
    source: str | None
    bytes: int
    count: int
    memory: str
    """`device`, `pinned`, `managed` or `pageable`."""
    device: int | None

    @classmethod
    def _from_json(cls, site: dict[str, Any], place: str) -> Site:
        at = site["location"] or {}
        figures = {name: site[name] for name in ["bytes", "count", "memory", "device"]}
        return cls(place, at.get("file"), at.get("line"), at.get("source"), **figures)


@dataclass(frozen=True, repr=False)
class Pile:
    """What was made after a mark and is still alive."""

    mark: Mark
    bytes: int
    """The part that is on GPUs."""
    in_use_bytes: int
    """Everything on GPUs, old and new."""
    sites: tuple[Site, ...]
    """Largest first."""
    text: str

    @property
    def growth_bytes(self) -> int:
        """`bytes`, less the older memory that has been freed."""
        return self.in_use_bytes - self.mark.in_use_bytes

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class Report:
    data: dict[str, Any] = field(hash=False)
    """The report's JSON."""
    summary: str
    """The first screen."""
    log: str
    """Every stack, and the pools' dumps."""
    html: str
    """A page that needs no network."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """As `.html`, `.json` or `.log`, by the name. The `whyoom` command reads the JSON."""
        forms = {".html": lambda: self.html, ".json": lambda: json.dumps(self.data), ".log": lambda: self.log}
        file = Path(path)
        if file.suffix.lower() not in forms:
            raise ValueError(f"cannot tell a format from {file.name!r}: end it in .html, .json or .log")
        file.write_text(forms[file.suffix.lower()](), encoding="utf-8")

    def __repr__(self) -> str:
        return self.summary.rstrip()

    def _repr_html_(self) -> str:
        # In a frame of its own, the page and the notebook cannot reach each other's styles and scripts.
        style = "width: 100%; height: 720px; border: 0; resize: vertical"
        page = html.escape(self.html)
        return f'<iframe title="whyoom report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
