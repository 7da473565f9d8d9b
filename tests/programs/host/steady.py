"""Jobs that hold much host memory, and do not leak."""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

MIB = 1 << 20


def work(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        b"x" * (4 * MIB)
        time.sleep(0.002)


def wait_for_own_state():
    """Takes enough memory to be watched."""
    globals()["ballast"] = b"x" * (64 * MIB)
    folder = os.environ.get("WHYOOM_DIR") or os.environ["XDG_STATE_HOME"] + "/whyoom"
    while not any(Path(folder).glob(f"*-{os.getpid()}-*.state")):
        time.sleep(0.01)


def loads_then_works(seconds):
    shards = []
    for _ in range(150):
        shards.append(b"x" * (2 * MIB))  # loads
        time.sleep(float(seconds) / 150)
    work(1.5 + float(seconds))


def holds():
    data = b"x" * (300 * MIB)  # holds
    work(1.5)
    print("ready", flush=True)
    work(120)
    del data


def fills_and_empties():
    for _ in range(8):
        epoch = [b"x" * (2 * MIB) for _ in range(100) if not time.sleep(0.004)]
        del epoch


def asks_for(mib, then="go on"):
    try:
        bytearray(int(mib) * MIB)  # asks
    except MemoryError:
        if then == "raise":
            raise
        print("refused")
    {"go on": lambda: None, "fail otherwise": lambda: 1 / 0}[then]()


def runs_into_its_ulimit():
    size = int(Path("/proc/self/statm").read_text().split()[0]) * 4096 + 400 * MIB
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
    kept = []
    try:
        while True:
            kept.append([str(n) for n in range(1000)])  # ulimit
    except MemoryError:
        del kept
        print("refused")


def ends(how):
    # A shell has a job in the background ignore it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    wait_for_own_state()
    {
        "return": lambda: None,
        "error": lambda: sys.exit(3),
        "_exit": lambda: os._exit(0),
        "exec": lambda: os.execve("/bin/true", ["true"], {}),
        "interrupt": lambda: signal.raise_signal(signal.SIGINT),
    }[how]()


def ends_its_workers():
    wait_for_own_state()
    context = multiprocessing.get_context("fork")
    with context.Pool(1) as pool:
        pool.apply(wait_for_own_state)
    started = context.Event()
    terminated = context.Process(target=lambda: (wait_for_own_state(), started.set(), time.sleep(60)))
    terminated.start()
    started.wait()
    terminated.terminate()
    terminated.join()
    joined = context.Process(target=wait_for_own_state)
    joined.start()
    joined.join()
    with subprocess.Popen([sys.executable, __file__, "waits"], stdout=subprocess.PIPE) as helper:
        helper.stdout.readline()
        helper.kill()


def waits():
    wait_for_own_state()
    print("ready", flush=True)
    time.sleep(120)


def forks():
    """Python warns here if the process has a second thread, and the handler runs before it counts them."""
    os.register_at_fork(after_in_parent=lambda: [time.sleep(0.001) for _ in range(5)])
    wait_for_own_state()
    for _ in range(20):
        os.fork() or os._exit(0)
    print("ready", flush=True)
    time.sleep(120)


def uses_small_blocks():
    """Of every size, from each function of Python's allocator, while its arenas grow."""
    import ctypes

    api, word = ctypes.pythonapi, ctypes.c_size_t
    for name, count in {"Malloc": 1, "Calloc": 2, "Realloc": 2, "Free": 1}.items():
        getattr(api, f"PyMem_{name}").argtypes, getattr(api, f"PyMem_{name}").restype = [word] * count, word

    def blocks_left_by(rounds):
        before, blocks = sys.getallocatedblocks(), {}
        for size in [*range(1, 513)] * rounds:
            first = api.PyMem_Malloc(size // 2)
            ctypes.memset(first, size % 256, size // 2)
            blocks[api.PyMem_Realloc(first, size)] = bytes([size % 256]) * (size // 2)
            blocks[api.PyMem_Calloc(size, 1)] = bytes(size)
        while blocks:
            address, content = blocks.popitem()
            assert address % 16 == 0 and ctypes.string_at(address, len(content)) == content
            api.PyMem_Free(address)
        return sys.getallocatedblocks() - before

    blocks_left_by(1)  # Fills the interpreter's caches.
    print(blocks_left_by(200))


def loads_objects(then):
    """It has more arenas while it loads, so what follows sets no new high."""
    sys.path.append(str(Path(__file__).parents[3] / "bench/workloads"))
    from in_host import is_wrapped

    scratch = [bytes(200) for _ in range(1_000_000)]
    data, more = [None] * 500_000, [None] * 500_000
    was_wrapped = False
    for index in range(len(data)):
        data[index] = bytes(207)  # stays
        was_wrapped = was_wrapped or (index % 1000 == 0 and is_wrapped())
    del scratch
    assert was_wrapped
    while is_wrapped():
        time.sleep(0.01)
    for index in range(len(data)):
        if then == "replaces":
            data[index] = bytes(207)  # replaces
        elif then == "adds":
            more[index] = bytes(207)  # adds
    print("ready", flush=True)
    time.sleep(120)


def drops_its_objects(library):
    """With an allocator of the library's underneath Python's."""
    import ctypes

    ctypes.PyDLL(library)
    kept = [str(n) for n in range(1_000_000)]
    for _ in range(20):
        [str(n) for n in range(200_000)]
    work(1.5)
    print("ready", flush=True)
    work(120)
    del kept


def traces():
    import tracemalloc

    kept = [str(n) for n in range(300_000)]
    tracemalloc.start()
    traced = [str(n) for n in range(100_000)]
    print(tracemalloc.get_traced_memory()[0] // MIB, len(kept + traced))
    print(len({str(tracemalloc.get_object_traceback(text)) for text in traced[10:]}))
    tracemalloc.stop()
    del kept, traced
    work(1.2)
    print(len([str(n) for n in range(600_000)]))


globals()[sys.argv[1]](*sys.argv[2:])
