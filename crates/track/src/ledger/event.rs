//! What the hooks tell the ledger.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::chunk_map::Span;
use crate::frames::Maker;
use crate::framework::Framework;
use crate::shape::Shape;
use crate::stack::Stack;
use crate::time::{Clock, Time};

/// A CUDA device ordinal, as this process counts them.
pub type Device = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Context(pub u64);

/// A handle from `cuMemCreate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Handle(pub u64);

/// The address of a node in an autograd graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node(pub u64);

/// A `CUmemoryPool`, which serves the async calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DriverPool(pub u64);

/// Where a region's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Memory {
    Device(Device),
    /// Moves between host and devices unseen, so it is charged to neither.
    Managed,
    Pinned,
    /// Plain host memory, which is seen only where a BFC pool holds it.
    Pageable,
}

/// How the job names a region when it frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    Address(u64),
    Array(u64),
    /// Memory from `cuMemCreate`, by a number of the ledger's own, since it can outlive its handle.
    Physical(u64),
}

/// With a plain tag, in one word, two are quick to copy and to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(u8, align(4))]
pub enum PoolKind {
    PyTorch,
    /// PyTorch with `backend:cudaMallocAsync`.
    PyTorchAsync,
    /// Another framework's cache. The number tells its allocators in one memory apart.
    Caching(Framework, u8),
    /// Another framework on the async calls.
    AsyncOf(Framework),
    /// Every other user of the async calls.
    Async,
    /// Regions that no pool owns, each one chunk.
    Unpooled,
}

impl PoolKind {
    /// Whether the driver keeps the pool's regions to itself.
    pub fn is_async(self) -> bool {
        matches!(self, PoolKind::PyTorchAsync | PoolKind::AsyncOf(_) | PoolKind::Async)
    }

    pub fn framework(self) -> Option<Framework> {
        match self {
            PoolKind::PyTorch | PoolKind::PyTorchAsync => Some(Framework::PyTorch),
            PoolKind::Caching(framework, _) | PoolKind::AsyncOf(framework) => Some(framework),
            PoolKind::Async | PoolKind::Unpooled => None,
        }
    }
}

/// Who allocated, and when.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    #[serde(skip)]
    pub stack: Arc<Stack>,
    pub time: Time,
    pub thread: u32,
    /// Numbers the job's calls of TensorFlow and JAX, one of which may make many tensors. 0 outside them.
    pub call: u32,
    /// Set by the ledger, for memory that counts as in use on a device.
    #[serde(skip)]
    pub track: Option<TrackId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Region {
    pub memory: Memory,
    pub bytes: u64,
    /// Less than `bytes` where rows are padded, or where a pool uses less than the driver rounded up to.
    pub requested: u64,
    /// The context whose end frees it.
    pub context: Option<Context>,
    /// The pool whose code asked for it.
    pub pool: PoolKind,
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub bytes: u64,
    pub origin: Origin,
    pub shape: Option<Shape>,
    /// How much less than `bytes` was asked for, where the pool tells.
    pub padding: Option<u32>,
    /// It was made as a model was built, moved or loaded, or it is a leaf that requires a gradient.
    pub is_weight: bool,
    /// For a weight, the forward pass that last used it, counted by backward calls.
    pub(super) last_pass: u32,
}

impl Chunk {
    pub fn new(bytes: u64, origin: Origin, shape: Option<Shape>) -> Chunk {
        Chunk { bytes, is_weight: origin.stack.maker == Maker::Weights, origin, shape, padding: None, last_pass: 0 }
    }

    /// Without the allocator's rounding, where the shape is known.
    pub fn tensor_bytes(&self) -> u64 {
        self.shape.map_or(self.bytes, |shape| shape.bytes())
    }

    /// Whether it is a weight that this forward pass or the one before has saved.
    pub fn was_just_used(&self, now: &Clock) -> bool {
        self.last_pass != 0 && (now.backward_calls as u32).wrapping_add(1).wrapping_sub(self.last_pass) <= 1
    }
}

/// A release is recorded after the driver has carried it out, and by then another thread may have been given the same
/// address or handle. So each says when its call `began`, and spares whatever was recorded later.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    RegionTaken {
        key: Key,
        region: Region,
    },
    /// Ends a region or an async chunk: CUDA lets either call free either kind.
    Freed {
        key: Key,
        began: Time,
    },
    ChunkTaken {
        pool: PoolKind,
        device: Device,
        address: u64,
        chunk: Chunk,
        /// Tells apart the instructions and the `nn.Module` objects that share a stack.
        spot: u64,
    },
    ChunkReturned {
        pool: PoolKind,
        device: Device,
        address: u64,
    },
    /// A tensor has been made of memory that was allocated before. It counts if that has no shape yet, and just this size.
    ChunkShaped {
        address: u64,
        shape: Shape,
    },
    OffDeviceChunkTaken {
        pool: PoolKind,
        memory: Memory,
        address: u64,
        chunk: Chunk,
    },
    OffDeviceChunkReturned {
        pool: PoolKind,
        memory: Memory,
        address: u64,
    },
    /// The pool that has just taken the region at this address uses only so much of it.
    RegionUsed(Span),
    /// The pool will never take more than this.
    PoolLimited {
        pool: PoolKind,
        memory: Memory,
        limit: u64,
    },
    /// A driver call failed on behalf of this pool.
    Refused {
        pool: PoolKind,
        device: Device,
    },
    /// The pool belongs in reports, though it may have no chunk: it has given up on a request, or has preallocated.
    PoolSeen {
        pool: PoolKind,
        device: Device,
    },
    DriverPoolUsed {
        device: Device,
        pool: DriverPool,
    },
    DriverPoolDestroyed(DriverPool),
    HandleCreated {
        handle: Handle,
        region: Region,
    },
    HandleRetained {
        handle: Handle,
        address: u64,
        time: Time,
    },
    HandleReleased {
        handle: Handle,
        began: Time,
    },
    Mapped {
        span: Span,
        handle: Handle,
        time: Time,
    },
    Unmapped {
        span: Span,
        began: Time,
    },
    AddressesReserved {
        span: Span,
        time: Time,
    },
    AddressesFreed {
        start: u64,
        began: Time,
    },
    /// Of a stream into a CUDA graph. What PyTorch takes until the capture ends is the graph's private pool.
    CaptureBegan,
    CaptureEnded,
    /// A context other than a device's primary one.
    ContextCreated(Context),
    ContextDestroyed {
        context: Context,
        began: Time,
    },
    PrimaryContextReset {
        device: Device,
        began: Time,
    },
    /// For memory off the device. A region on a device says this itself.
    ContextUsed {
        context: Context,
        device: Device,
    },
    /// The job called `backward()`.
    Backward,
    /// A node has saved the tensor whose storage starts here. `is_new` for the first that it saves.
    Saved {
        node: Node,
        is_new: bool,
        address: u64,
    },
    /// A node has run in a backward pass that keeps the graph.
    NodeRetained(Node),
    /// A node has let go of what it saved, by running or by ending.
    NodeReleased(Node),
    /// The tensor whose storage starts here now requires a gradient.
    Trainable(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TrackId(pub(super) u32);
