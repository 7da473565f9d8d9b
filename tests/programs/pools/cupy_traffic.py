"""Makes and frees arrays on several threads and in every way, prints CuPy's own figures, and asks for too much."""

import contextlib
import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy

kinds = {
    "default": cupy.get_default_memory_pool,
    "managed": lambda: cupy.cuda.MemoryPool(cupy.cuda.malloc_managed),
    "async": lambda: cupy.cuda.MemoryAsyncPool("default"),
}
pool = kinds[sys.argv[1]]()
cupy.cuda.set_allocator(pool.malloc)


class Counter(cupy.cuda.MemoryHook):
    calls = 0

    def malloc_postprocess(self, **_):
        self.calls += 1


def work(seed):
    sizes = random.Random(seed)
    return [cupy.empty(sizes.randrange(1, 10 ** sizes.randrange(1, 7)), "uint8") for _ in range(60)][::2]  # work


with ThreadPoolExecutor(4) as threads:
    kept = list(threads.map(work, range(8)))
del kept[::2]
with Counter() as counter:
    odd = cupy.empty(1001, "uint8")  # odd
    nothing = cupy.empty(0)
if sys.argv[1] != "async":
    freed_by_hand = pool.malloc(5000)
    freed_by_hand.mem.free()
    del freed_by_hand
try:
    pool.malloc("much")
except TypeError:
    hooks = list(cupy.cuda.memory_hook.get_memory_hooks())
if sys.argv[1] != "managed":
    with contextlib.suppress(MemoryError):
        cupy.empty(1 << 40, "uint8")  # fails
sizes = sorted(array.nbytes for arrays in [*kept, [odd]] for array in arrays)
print(
    json.dumps(
        {"sizes": sizes, "used": pool.used_bytes(), "total": pool.total_bytes(), "hooks": [counter.calls, hooks]}
    )
)
# They outlive this script, for a test that asks for its report afterwards.
cupy.kept = kept, odd
