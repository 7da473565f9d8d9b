"""Prints what each command of PyTorch's viewer makes of each snapshot, with one import of PyTorch for them all."""

import contextlib
import io
import json
import pickle
import runpy
import sys
from pathlib import Path

from torch.cuda import _memory_viz


def command(*arguments):
    """As `python -m torch.cuda._memory_viz` runs it."""
    sys.argv[1:] = arguments
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_module("torch.cuda._memory_viz", run_name="__main__")
    return printed.getvalue()


def views(path):
    snapshot = pickle.loads(Path(path).read_bytes())
    result = {name: command(name, path) for name in ["stats", "trace"]}
    for name in ["trace_plot", "segment_plot"]:
        command(name, path, "--output", "plot.html")
        result[name] = Path("plot.html").read_text()
    # Their commands would download flamegraph.pl, so these stop at the lines that it would be given.
    result |= {name: getattr(_memory_viz, name)(snapshot, format_flamegraph=str) for name in ["memory", "segments"]}
    with contextlib.redirect_stdout(io.StringIO()):
        result["compare"] = _memory_viz.compare([], snapshot["segments"], format_flamegraph=str)
    return result


print(json.dumps({path: views(path) for path in sys.argv[1:]}))
