//! `longjmp` passes a hook's frame with no clean-up, so what the thread has noted of the calls that it is inside is dropped here.

use super::parts;
use crate::base::arch::Entry;
use crate::base::guard;
use crate::loader;
use crate::loader::real::Next;

extern "C" fn before_jump(next: &'static Next, _: &Entry) -> usize {
    parts::PARTS.iter().for_each(|part| part.on_jump());
    loader::leave_listing();
    guard::leave_by_a_jump();
    next.address()
}

before!(before_jump: longjmp _longjmp siglongjmp __longjmp_chk);
