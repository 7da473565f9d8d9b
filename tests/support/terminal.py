"""Runs a command with a real terminal as its stdout and stderr."""

import fcntl
import os
import pty
import struct
import subprocess
import termios
from contextlib import suppress


def on_a_terminal(run, *command, **variables):
    ours, its = pty.openpty()
    fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("4H", 50, 120, 0, 0))
    options = run.options({"TERM": "xterm", "NO_COLOR": ""} | variables)
    printed = b""
    with subprocess.Popen(command, **options, stdout=its, stderr=its):
        os.close(its)
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while part := os.read(ours, 1 << 16):
                printed += part
    os.close(ours)
    return printed.decode().replace("\r\n", "\n")
