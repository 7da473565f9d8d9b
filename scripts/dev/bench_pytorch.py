"""Measures what a tensor and a CPU-bound training step cost in PyTorch, beside its own recorder."""

from __future__ import annotations

from pathlib import Path

from .bench_jobs import in_pytorch, least, measure

ROUNDS = 5
MOST_SHARE_OF_RECORDER, MOST_STEP_RATIO = 1 / 10, 1.03


def run(shim: Path) -> bool:
    modes: dict[str, tuple[Path | None, dict[str, str]]] = {
        "bare": (None, {}),
        "whyoom": (shim, {}),
        "  no host": (shim, {"WHYOOM_HOST": "0"}),
        "recorder": (None, {"RECORDER": "1"}),
    }
    command = in_pytorch("running")
    rounds = [
        {mode: measure(preload, command, **settings) for mode, (preload, settings) in modes.items()}
        for _ in range(ROUNDS)
    ]
    best = {mode: least([one[mode] for one in rounds]) for mode in modes}
    added = {mode: figures["allocation"] - best["bare"]["allocation"] for mode, figures in best.items()}
    ratio = {mode: figures["step"] / best["bare"]["step"] for mode, figures in best.items()}
    print(f"{'':10}{'allocation and free':>22}{'added':>10}{'CPU-bound step':>18}{'ratio':>8}")
    for mode, figures in best.items():
        allocation, step = figures["allocation"] * 1e9, figures["step"] * 1e3
        print(f"{mode:10}{allocation:19.0f} ns{added[mode] * 1e9:7.0f} ns{step:15.2f} ms{ratio[mode]:8.3f}")
    return added["whyoom"] <= MOST_SHARE_OF_RECORDER * added["recorder"] and ratio["whyoom"] <= MOST_STEP_RATIO
