//! CUDA arrays. The driver does not tell their size, so they count as their elements do, without padding.

use std::ffi::c_uint;

use whyoom_track::ledger::{Event, Key};

use super::calls::on_success;
use super::memory;
use super::types::{CUDA_ARRAY_DESCRIPTOR, CUDA_ARRAY3D_DESCRIPTOR, cudaChannelFormatDesc, cudaExtent, read};
use crate::loader::Call;
use crate::watch::driver::Status;

// The runtime and the driver agree on these flags.
const LAYERED_OR_CUBEMAP: c_uint = 0x01 | 0x04;
const SPARSE_OR_DEFERRED: c_uint = 0x40 | 0x80;

/// There is none for a block-compressed or planar format. Such an array stays in the unattributed rest.
pub struct Shape {
    extent: cudaExtent,
    element_bytes: u64,
    flags: c_uint,
    levels: c_uint,
}

impl Shape {
    pub fn of_driver(about: *const CUDA_ARRAY3D_DESCRIPTOR, levels: c_uint) -> Option<Shape> {
        let CUDA_ARRAY3D_DESCRIPTOR { extent, format, channels, flags } = read(about)?;
        Some(Shape { extent, element_bytes: element_bytes(format, channels)?, flags, levels })
    }

    pub fn of_driver_2d(about: *const CUDA_ARRAY_DESCRIPTOR) -> Option<Shape> {
        let CUDA_ARRAY_DESCRIPTOR { width, height, format, channels } = read(about)?;
        let extent = cudaExtent { width, height, depth: 0 };
        Some(Shape { extent, element_bytes: element_bytes(format, channels)?, flags: 0, levels: 1 })
    }

    pub fn of_runtime(
        format: *const cudaChannelFormatDesc,
        extent: cudaExtent,
        flags: c_uint,
        levels: c_uint,
    ) -> Option<Shape> {
        // Signed, unsigned and float.
        let format = read(format).filter(|format| (0..=2).contains(&format.kind))?;
        let element_bytes = format.bits.iter().map(|&bits| u64::from(bits.unsigned_abs())).sum::<u64>() / 8;
        Some(Shape { extent, element_bytes, flags, levels })
    }

    fn bytes(&self) -> Option<u64> {
        if self.flags & SPARSE_OR_DEFERRED != 0 {
            return None;
        }
        let cudaExtent { width, height, depth } = self.extent;
        // Layers and faces keep their number from level to level.
        let (depth, layers) = if self.flags & LAYERED_OR_CUBEMAP == 0 { (depth, 1) } else { (1, depth) };
        let levels = self.levels.clamp(1, width.max(height).max(depth).max(1).ilog2() + 1);
        (0..levels).try_fold(0u64, |total, level| {
            let sides = [width >> level, height >> level, depth >> level, layers].map(|side| side.max(1) as u64);
            total.checked_add(sides.into_iter().try_fold(self.element_bytes, u64::checked_mul)?)
        })
    }
}

fn element_bytes(format: c_uint, channels: c_uint) -> Option<u64> {
    let channel_bytes = match format {
        0x01 | 0x08 => 1,
        0x02 | 0x09 | 0x10 => 2,
        0x03 | 0x0a | 0x20 => 4,
        _ => return None,
    };
    Some(channel_bytes * u64::from(channels))
}

pub fn create(call: Call, out: *mut u64, shape: impl Fn() -> Option<Shape>) -> Status {
    let bytes = || shape()?.bytes();
    memory::in_context(call, None, bytes, || Some((Key::Array(read(out)?), bytes()?)))
}

pub fn destroy(call: Call, array: u64) -> Status {
    on_success(call, |began| Some(Event::Freed { key: Key::Array(array), began }))
}
