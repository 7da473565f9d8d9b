"""Makes Python's exit wait until autograd's threads are idle. A program runs this file with `runpy`.

PyTorch can abort, watched or not, if Python shuts down while one of them is still letting go of its task.
"""

import atexit


def wait_for_autograd():
    import contextlib
    import pathlib
    import time

    def is_busy(stat):
        # The read gives up the GIL, so a thread that was waiting for that shows as running.
        with contextlib.suppress(OSError):
            name, state = stat.read_text().rsplit(") ", 1)
            return "(pt_autograd" in name and state[0] != "S"

    idle_looks = 0
    while idle_looks < 3:
        idle_looks = 0 if any(map(is_busy, pathlib.Path("/proc/self/task").glob("*/stat"))) else idle_looks + 1
        time.sleep(0.001)


atexit.register(wait_for_autograd)
