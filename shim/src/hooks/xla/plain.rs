//! The allocators that leave each tensor to the driver.

use whyoom_explain::occasion::Failure;

use super::calls::{Attributes, enter, give_verdict, is_optional};
use super::shapes;
use crate::hooks::pools::scope::{self, Way};
use crate::loader::Call;
use crate::watch;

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
        let failure = scope::failure(watch, inside, Some(bytes), (inside.asked, inside.pool(inside.asked)));
        let shape = shapes::take(inside.allocator, bytes);
        give_verdict(watch, Failure { shape, ..failure }, is_optional, || None);
    });
}
