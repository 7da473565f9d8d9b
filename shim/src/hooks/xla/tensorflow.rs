//! The calls in which Python waits for TensorFlow.

use std::ffi::c_int;

use whyoom_track::framework::Framework;

use crate::hooks::pools::waiting::waiting;

wrappers! { CALLS:
    TFE_Execute(op: usize, results: usize, count: usize, status: usize) -> () => |call| waiting(Framework::TensorFlow, call);
    TF_SessionRun(
        session: usize, options: usize, inputs: usize, values: usize, input_count: c_int, outputs: usize, results: usize,
        output_count: c_int, targets: usize, target_count: c_int, metadata: usize, status: usize
    ) -> () => |call| waiting(Framework::TensorFlow, call);
}
