//! Numba, which has no pool.

use super::description::{Description, Terms};

pub const DESCRIPTION: Description = Description {
    title: "Numba",
    owns_code: |code| code.file.contains("/numba/cuda/cudadrv/"),
    terms: Some(TERMS),
    ..Description::PLAIN
};

const KEEP: &str = "Keep x.copy_to_host() instead, or make the device array once and reuse it.";
const DEALLOCATE: &str = "Call numba.cuda.current_context().deallocations.clear().";
const TERMS: Terms = Terms {
    keep: KEEP,
    join: KEEP,
    rebuild: KEEP,
    shrink: "del each device array when it is done with, or send the data with cuda.to_device one piece at a time.",
    divide: "Check the device array's shape and dtype, or do this work",
    defragment: DEALLOCATE,
    cap: "the limit of Numba's memory manager",
    stop_preallocating: DEALLOCATE,
    give_back: DEALLOCATE,
};
