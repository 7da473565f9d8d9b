"""Measures what a tensor and a CPU-bound training step cost in PyTorch, beside its own recorder."""

from __future__ import annotations

from pathlib import Path

from .jobs import Mode, Times, in_pytorch, in_turns

MOST_SHARE_OF_RECORDER, MOST_STEP_RATIO = 1 / 12, 1.05


def modes(shim: Path, settings: dict[str, str]) -> dict[str, Mode]:
    """With each part off in turn. A fault ends the watching at the first event, after which the hooks only forward."""
    return {
        "bare": (None, settings),
        "whyoom": (shim, settings),
        "  no host": (shim, settings | {"WHYOOM_HOST": "0"}),
        "  hooks alone": (shim, settings | {"WHYOOM_HOST": "0", "WHYOOM_FAULT": "ledger"}),
        "recorder": (None, settings | {"RECORDER": "1"}),
    }


def run(shim: Path) -> bool:
    summaries = in_turns(in_pytorch("running"), modes(shim, {}), ["step", "allocation"])
    return {name: show(name, times) for name, times in summaries.items()}["least"]


def show(name: str, times: Times) -> bool:
    added = {mode: figures["allocation"] - times["bare"]["allocation"] for mode, figures in times.items()}
    ratio = {mode: figures["step"] / times["bare"]["step"] for mode, figures in times.items()}
    print(f"{name:14}{'allocation and free':>22}{'added':>10}{'CPU-bound step':>18}{'ratio':>8}")
    for mode, figures in times.items():
        allocation, step = figures["allocation"] * 1e9, figures["step"] * 1e3
        print(f"{mode:14}{allocation:19.0f} ns{added[mode] * 1e9:7.0f} ns{step:15.2f} ms{ratio[mode]:8.3f}")
    return added["whyoom"] <= MOST_SHARE_OF_RECORDER * added["recorder"] and ratio["whyoom"] <= MOST_STEP_RATIO
