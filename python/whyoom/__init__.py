"""Asks whyoom about this process's GPU memory, from a notebook or a script.

    whyoom.mark("loaded")
    ...
    whyoom.since("loaded")    # what has piled up
    whyoom.report()           # a page in Jupyter, and text elsewhere

The process must have been started with the preload.
"""

from __future__ import annotations

import json

from ._library import NotWatchedError, ask, is_watched
from ._results import Mark, Pile, Report, Site

__all__ = ["Mark", "NotWatchedError", "Pile", "Report", "Site", "is_watched", "mark", "report", "since"]

# The latest is last.
_marks: dict[str, Mark] = {}


def report() -> Report:
    """What is on the GPU now, and any cause that shows in it. It writes no file."""
    answer = ask("report")
    return Report(json.loads(answer["json"]), answer["summary"], answer["log"], answer["html"])


def mark(name: str = "mark") -> Mark:
    """Remembers this moment for `since`. An earlier mark of that name is replaced."""
    if not isinstance(name, str):
        raise TypeError(f"a mark's name must be a str, not {type(name).__name__}")
    answer = ask("mark")
    _marks.pop(name, None)
    _marks[name] = Mark(name, answer["seconds"], answer["in_use_bytes"])
    return _marks[name]


def since(mark: str | Mark | None = None) -> Pile:
    """What was made after a mark and is still alive, by line. The default is the latest mark."""
    start = mark if isinstance(mark, Mark) else _find(mark)
    answer = ask("since", start.seconds, start.in_use_bytes)
    sites = tuple(Site._from_json(site, place) for site, place in answer["sites"])
    return Pile(start, answer["bytes"], answer["in_use_bytes"], sites, f"Since {start.name!r}, {answer['text']}")


def _find(name: str | None) -> Mark:
    if not _marks:
        # The want of the preload is the first thing to put right.
        ask("mark")
        raise LookupError('there is no mark yet: call whyoom.mark("name") first')
    if name is None:
        return next(reversed(_marks.values()))
    if name not in _marks:
        raise LookupError(f"there is no mark named {name!r}, only {', '.join(map(repr, _marks))}")
    return _marks[name]
