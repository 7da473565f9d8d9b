"""What a job may do about an OOM. The argument picks one."""

import contextlib
import os
import runpy
import sys
import threading

import torch

MIB = 1 << 20


def take(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def finder():
    for mib in range(4000, 0, -100):
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            return take(mib)
        print("caught")


def finder_then_leak():
    finder()
    kept = []
    while True:
        kept.append(take(30) + 1)


def finder_then_another_error():
    finder()
    raise KeyError


def same_failure_at_last():
    for attempt in range(41):
        try:
            take(2000 if attempt != 1 else 3000)
        except torch.cuda.OutOfMemoryError:
            if attempt == 40:
                raise


def caught_at_the_end():
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        take(2000)


def logged_then_exit():
    caught_at_the_end()
    sys.exit(3)


def cleanup_then_raise():
    try:
        take(2000)
    except torch.cuda.OutOfMemoryError as error:
        take(1)
        raise RuntimeError("giving up") from error


def caught_in_backward():
    wide = torch.zeros(150 * MIB, device="cuda", requires_grad=True)
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        wide[:1].sum().backward()
    take(1)
    sys.exit(3)


def ends_a_thread():
    thread = threading.Thread(target=take, args=[2000])
    thread.start()
    thread.join()


def hard_exit():
    caught_at_the_end()
    os._exit(1)


runpy.run_path(f"{os.path.dirname(__file__)}/../autograd_at_exit.py")
globals()[sys.argv[1]]()
