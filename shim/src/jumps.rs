//! `longjmp` passes a hook's frame with no clean-up, so what the thread has noted of the calls that it is inside is dropped here.

use crate::arch::Entry;
use crate::cuda::calls;
use crate::loader::{self, Next};
use crate::pools::scope;
use crate::watch;

extern "C" fn before_jump(next: &'static Next, _: &Entry) -> usize {
    calls::leave_all();
    scope::leave_all();
    loader::leave_listing();
    watch::leave_by_a_jump();
    next.address()
}

before!(before_jump: longjmp _longjmp siglongjmp __longjmp_chk);
