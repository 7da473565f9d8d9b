//! The fixes for the frameworks other than PyTorch, each in its own terms.

use crate::framework::Framework;

pub struct Terms {
    /// For arrays that pile up.
    pub keep: &'static str,
    /// For one that grows by concatenation.
    pub join: &'static str,
    /// For models that are built again and again.
    pub rebuild: &'static str,
    /// For a job that does not fit.
    pub shrink: &'static str,
    /// For a large request whose shape is not known. It goes on with "in N or more pieces".
    pub divide: &'static str,
    pub defragment: &'static str,
    /// What sets the pool's cap.
    pub cap: &'static str,
    /// For a pool that took the device at the start, and starves another.
    pub stop_preallocating: &'static str,
    /// For one that has grown, and does.
    pub give_back: &'static str,
}

pub fn of(framework: Option<Framework>) -> Option<&'static Terms> {
    match framework? {
        Framework::PyTorch => None,
        Framework::TensorFlow => Some(&TENSORFLOW),
        Framework::Jax => Some(&JAX),
        Framework::CuPy => Some(&CUPY),
        Framework::Numba => Some(&NUMBA),
    }
}

const TENSORFLOW: Terms = Terms {
    keep: "Keep x.numpy() or a number (float(x)) instead, or only the last few.",
    join: "Keep the pieces in a list on the host (x.numpy()) and join them once, or keep only the last few.",
    rebuild: "Each of these is a model's weights. Reuse one model, or del the old one and call \
              keras.backend.clear_session() before the next is built.",
    shrink: "Lower batch_size or use smaller inputs; or set keras.mixed_precision.set_global_policy(\"mixed_bfloat16\"); \
             or recompute activations with tf.recompute_grad; or use a smaller model.",
    divide: "If XLA compiled this, it is all of the function's temporaries, and jit_compile=False will show the layer. \
             Lower batch_size, or do this work",
    defragment: "Set TF_GPU_ALLOCATOR=cuda_malloc_async.",
    cap: "memory_limit in tf.config.set_logical_device_configuration (without one, it is what was free at the start)",
    stop_preallocating: "Set TF_FORCE_GPU_ALLOW_GROWTH=true. If TensorFlow only loads data here, call \
                         tf.config.set_visible_devices([], \"GPU\") before it starts.",
    give_back: "TensorFlow gives no memory back. Cap it with memory_limit in \
                tf.config.set_logical_device_configuration, or run that part in a process of its own.",
};

const JAX: Terms = Terms {
    keep: "Keep jax.device_get(x) or a number (float(x)) instead, or only the last few.",
    join: "Keep the pieces in a list on the host (jax.device_get(x)) and join them once, or keep only the last few.",
    rebuild: "Each of these is a model's parameters. Reuse one set, or keep the copies on the host (jax.device_get).",
    shrink: "Use a smaller batch; or let the step reuse its inputs with jax.jit(donate_argnums=...); or recompute \
             activations with jax.checkpoint; or use bfloat16.",
    divide: "It is one array, or all the temporaries of one compiled function, as \
             jax.jit(f).lower(...).compile().memory_analysis() shows. Use a smaller batch, or let jax.lax.map with a \
             batch_size do this work",
    defragment: "Set XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async.",
    cap: "XLA_PYTHON_CLIENT_MEM_FRACTION",
    stop_preallocating: "Set XLA_PYTHON_CLIENT_PREALLOCATE=false, or lower XLA_PYTHON_CLIENT_MEM_FRACTION.",
    give_back: "JAX's pool gives no memory back. Lower XLA_PYTHON_CLIENT_MEM_FRACTION, or set \
                XLA_PYTHON_CLIENT_ALLOCATOR=platform, which is slower.",
};

const FREE_BLOCKS: &str = "Call cupy.get_default_memory_pool().free_all_blocks() just before this line.";
const CUPY_KEEP: &str =
    "Keep x.get() or a number (float(x)) instead, or only the last few. A slice keeps its whole array.";
const CUPY: Terms = Terms {
    keep: CUPY_KEEP,
    join: "Keep the pieces in a list on the host (x.get()) and join them once, or keep only the last few.",
    rebuild: CUPY_KEEP,
    shrink: "del each large array when it is done with; or work in place (out=); or use float32; or keep the data on \
             the host and move one piece at a time.",
    divide: "Check that the array's shape and any broadcast are meant, use float32, or do this work",
    defragment: "Call cupy.get_default_memory_pool().free_all_blocks() once the large arrays are gone.",
    cap: "CUPY_GPU_MEMORY_LIMIT, or the pool's set_limit()",
    stop_preallocating: FREE_BLOCKS,
    give_back: FREE_BLOCKS,
};

const NUMBA_KEEP: &str = "Keep x.copy_to_host() instead, or make the device array once and reuse it.";
const DEALLOCATE: &str = "Call numba.cuda.current_context().deallocations.clear().";
const NUMBA: Terms = Terms {
    keep: NUMBA_KEEP,
    join: NUMBA_KEEP,
    rebuild: NUMBA_KEEP,
    shrink: "del each device array when it is done with, or send the data with cuda.to_device one piece at a time.",
    divide: "Check the device array's shape and dtype, or do this work",
    defragment: DEALLOCATE,
    cap: "the limit of Numba's memory manager",
    stop_preallocating: DEALLOCATE,
    give_back: DEALLOCATE,
};
