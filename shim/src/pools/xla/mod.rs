//! The allocators that TensorFlow and JAX share. TensorFlow exports their methods, so these rows take them over. JAX
//! hides them, and `jax.rs` puts the same rows into its vtables.

pub mod bfc;

use whyoom_explain::occasion::Failure;
use whyoom_track::framework::Framework;

use super::scope::{self, Scope, Way};
use super::tensorflow::shapes;
use super::{jax, verdicts};
use crate::hook::Call;
use crate::watch::{self, Watch};

/// `AllocationAttributes`, whose first field is `retry_on_failure`.
type Attributes = *const u8;

wrappers! { BFC by Object:
    _ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE(
        this: usize, alignment: usize, bytes: usize, attributes: Attributes
    ) -> usize => |call| bfc::allocate(call, this, bytes as u64, is_optional(attributes));
    _ZN3tsl12BFCAllocator13DeallocateRawEPv(this: usize, address: u64) -> () => |call| bfc::free(call, this, address);
}

// The sources of a BFC pool's regions
wrappers! { SOURCES by Object:
    _ZN15stream_executor18DeviceMemAllocator5AllocEmmPm(this: usize, alignment: usize, bytes: usize, got: *const u64)
        -> u64 => |call| bfc::extend(call, got);
    _ZN15stream_executor19DeviceHostAllocator5AllocEmmPm(this: usize, alignment: usize, bytes: usize, got: *const u64)
        -> u64 => |call| bfc::extend(call, got);
    _ZN15stream_executor23StreamExecutorAllocator5AllocEmmPm(this: usize, alignment: usize, bytes: usize, got: *const u64)
        -> u64 => |call| bfc::extend(call, got);
    _ZN10tensorflow17BasicCPUAllocator5AllocEmmPm(this: usize, alignment: usize, bytes: usize, got: *const u64)
        -> u64 => |call| bfc::extend(call, got);
}

// The allocators that leave each tensor to the driver
wrappers! { PLAIN by Object:
    _ZN15stream_executor27GpuCudaMallocAsyncAllocator11AllocateRawEmm(this: usize, alignment: usize, bytes: usize)
        -> usize => |call| allocate(call, Way::Async, this, bytes as u64);
    _ZN15stream_executor29StreamExecutorMemoryAllocator11AllocateRawEmm(this: usize, alignment: usize, bytes: usize)
        -> usize => |call| allocate(call, Way::Direct, this, bytes as u64);
    _ZN15stream_executor27GpuCudaMallocAsyncAllocator29SetStreamAndPreallocateMemoryEPv(this: usize, stream: usize)
        -> () => |call| preallocate(call, this);
    // The base class's, which drops the attributes and calls one of the first two rows.
    _ZN3tsl9Allocator11AllocateRawEmmRKNS_20AllocationAttributesE(
        this: usize, alignment: usize, bytes: usize, attributes: Attributes
    ) -> usize => |call| with_attributes(call, attributes);
}

// The `platform` allocator of older releases, under both its names. The result is returned through `out`.
wrappers! { DIRECT:
    _ZN15stream_executor29StreamExecutorMemoryAllocator8AllocateEimbl(
        out: usize, this: usize, device: usize, bytes: u64, may_retry: usize, space: usize
    ) -> usize => |call| allocate_directly(call, this, bytes, may_retry as u8 == 0);
    _ZN15stream_executor30StreamExecutorAddressAllocator8AllocateEimbl(
        out: usize, this: usize, device: usize, bytes: u64, may_retry: usize, space: usize
    ) -> usize => |call| allocate_directly(call, this, bytes, may_retry as u8 == 0);
}

per_thread! {
    static IS_OPTIONAL: bool = false;
}

fn is_optional(attributes: Attributes) -> bool {
    // SAFETY: by the mangled name it is a reference, and so has at least one byte.
    unsafe { *attributes == 0 }
}

pub fn vtable(this: usize) -> usize {
    // SAFETY: it is an object whose virtual method is running, and those begin with their vtable.
    unsafe { *(this as *const usize) }
}

pub fn enter(way: Way, this: usize) -> Scope {
    let framework = if jax::plugin_at(vtable(this)).is_some() { Framework::Jax } else { Framework::TensorFlow };
    Scope::enter(framework, way, this)
}

pub fn give_verdict(watch: &Watch, failure: Failure, is_optional: bool, note: impl FnOnce() -> Option<String>) {
    match is_optional {
        true => watch.verdicts.hold_back(watch, failure),
        false => watch.verdicts.report(watch, failure, note()),
    }
}

fn with_attributes(call: Call<usize>, attributes: Attributes) -> usize {
    IS_OPTIONAL.set(is_optional(attributes));
    let address = (call.forward)();
    IS_OPTIONAL.set(false);
    address
}

fn preallocate(call: Call<()>, this: usize) {
    let _scope = enter(Way::Preallocating, this);
    (call.forward)()
}

/// The driver's hooks record the chunk.
fn allocate(call: Call<usize>, way: Way, this: usize, bytes: u64) -> usize {
    let (_scope, is_optional) = (enter(way, this), IS_OPTIONAL.take());
    let address = (call.forward)();
    if address == 0 {
        fail_if_refused(bytes, is_optional);
    }
    address
}

fn allocate_directly(call: Call<usize>, this: usize, bytes: u64, is_optional: bool) -> usize {
    let _scope = enter(Way::Direct, this);
    let result = (call.forward)();
    fail_if_refused(bytes, is_optional);
    result
}

fn fail_if_refused(bytes: u64, is_optional: bool) {
    let Some(inside) = scope::current().filter(|inside| inside.is_refused && inside.way != Way::Preallocating) else {
        return;
    };
    watch::observe(|watch| {
        let failure = verdicts::failure(watch, inside, Some(bytes), (inside.asked, inside.pool(watch, inside.asked)));
        let shape = shapes::take(inside.allocator, bytes);
        give_verdict(watch, Failure { shape, ..failure }, is_optional, || None);
    });
}
