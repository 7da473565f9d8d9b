"""Keeps a pile of tensors in one way after another, runs out of memory each time, and prints the holders found."""

import collections
import contextlib
import functools
import gc
import glob
import json
import sys
import threading
import types

import torch

CALLS = []


def pile():
    tensors = []
    for _ in range(60):
        scratch = torch.empty(256, device="cuda")
        tensors.append(torch.empty(1 << 21, device="cuda"))
    del scratch
    return tensors


def fail():
    try:
        torch.empty(150 << 20, device="cuda")
    except torch.cuda.OutOfMemoryError:
        with open(max(glob.glob("whyoom-reports/*-oom.json"))) as file:
            return json.load(file)["findings"][0]["holder"]


def noting(name, result=None):
    return lambda *_, **__: CALLS.append(name) or result


class Noisy(type):
    __getattribute__ = noting("metaclass")


class Trap(dict):
    """Every way of looking at it leaves a trace."""

    __getattribute__, __getattr__ = noting("__getattribute__"), noting("__getattr__")
    __repr__, __len__, __iter__, items = noting("repr", ""), noting("len", 0), noting("iter"), noting("items")
    __dict__ = __class__ = property(noting("property"))


class Key(str):
    __repr__ = __str__ = noting("key", "")


class Subclass(torch.Tensor):
    __torch_function__ = classmethod(noting("__torch_function__"))


class Slotted:
    __slots__ = ("kept",)


class Registry:
    shared = None


def in_a_local():
    history = pile()
    return fail(), history


def in_attributes_and_items():
    state = types.SimpleNamespace(logs={"eval": (0, Slotted())})
    state.logs["eval"][1].kept = collections.deque(pile())
    return fail()


def in_a_module():
    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.ModuleDict({"head": torch.nn.ReLU()}))
    model[1]["head"].outputs = pile()
    return fail()


def in_a_class():
    Registry.shared = set(pile())
    return fail(), delattr(Registry, "shared")


def in_another_module():
    collections.forgotten = pile()
    return fail(), delattr(collections, "forgotten")


def recorder():
    seen = pile()

    def hook():
        return seen

    return hook


def in_a_closure():
    callback = functools.partial(recorder())
    return fail(), callback


def loader():
    cached = pile()
    yield len(cached)


def in_a_generator():
    batches = loader()
    return next(batches) and fail()


def in_a_dead_closure():
    def leave():
        table = pile()

        def lookup():
            return lookup, table

    gc.disable()
    leave()
    return fail()


def in_another_thread():
    ready, done = threading.Event(), threading.Event()

    def prefetch():
        batches = pile()
        ready.set()
        return done.wait(), batches

    thread = threading.Thread(target=prefetch)
    thread.start()
    ready.wait()
    return fail(), done.set(), thread.join()


def behind_traps():
    trap = Trap({Key("inner"): Trap()})
    object.__setattr__(dict.__getitem__(trap, "inner"), "kept", pile())
    others = [Noisy("Loud", (), {}), torch.Tensor._make_subclass(Subclass, torch.empty(9, device="cuda"))]
    CALLS.clear()
    return fail(), others


def under_a_long_path():
    nest = pile()
    for _ in range(40):
        nest = {"level": nest}
    return fail()


class Cycle:
    __del__ = noting("__del__")


def in_garbage():
    gc.disable()
    cycle = Cycle()
    cycle.again, cycle.payload = cycle, pile()
    del cycle
    return fail()


def failing():
    decoded = pile()
    raise KeyError(len(decoded))


def in_a_traceback():
    kept = {}
    try:
        failing()
    except KeyError as error:
        kept["last"] = error
    return fail(), kept.clear()


def with_nothing_kept():
    history = pile()
    counts = [sys.getrefcount(thing) for thing in (history, history[0])]
    holder = fail()
    assert counts == [sys.getrefcount(thing) for thing in (history, history[0])] and gc.isenabled()
    del history
    assert torch.cuda.memory_allocated() == 0
    return holder


def while_threads_churn():
    def churn():
        while not done:
            nest = [{"tensor": torch.empty(9, device="cuda"), "cycle": []} for _ in range(20)]
            nest[0]["cycle"].append(nest)
            with contextlib.suppress(KeyError):
                nest[1]["missing"]

    done, history = [], pile()
    threads = [threading.Thread(target=churn) for _ in range(4)]
    for thread in threads:
        thread.start()
    for size in range(12):
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            torch.empty((150 + size) << 20, device="cuda")
    done.append(history)
    for thread in threads:
        thread.join()
    return len(history)


def beside_millions_of_objects():
    data_set = [[number] for number in range(6_000_000)]
    history = pile()
    return fail(), data_set, history


sys.addaudithook(lambda event, _: event.startswith("gc.") and CALLS.append(event))
found = {}
for name in sys.argv[1:]:
    answer = globals()[name]()
    found[name] = answer[0] if isinstance(answer, tuple) else answer
    found["calls"] = found.get("calls", []) + CALLS
    found[f"collects after {name}"] = gc.isenabled()
    del answer
    gc.enable()
    gc.collect()
    CALLS.clear()
print(json.dumps(found))
