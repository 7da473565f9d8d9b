//! Tells those who remember code objects when one is freed.

use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

struct Freeing {
    destructor: AtomicUsize,
    listeners: [OnceLock<fn(usize)>; 2],
}

static FREEING: Freeing = Freeing { destructor: AtomicUsize::new(0), listeners: [const { OnceLock::new() }; 2] };

/// Who keeps stacks, and so the addresses of code objects.
pub enum Listener {
    Devices,
    Host,
}

pub fn tell_of_freed_code(listener: Listener, forget: fn(usize)) {
    _ = FREEING.listeners[listener as usize].set(forget);
}

/// Code objects' addresses are reused, and nothing in a new one tells it surely from the old.
pub fn watch_code_being_freed(slot: usize) {
    extern "C-unwind" fn free_code(code: usize) {
        FREEING.listeners.iter().filter_map(OnceLock::get).for_each(|forget| forget(code));
        // SAFETY: it is the destructor that this one replaced.
        unsafe { transmute::<usize, extern "C-unwind" fn(usize)>(FREEING.destructor.load(SeqCst))(code) }
    }
    // SAFETY: it is `tp_dealloc`, an aligned word in a writable static. A thread that reads it meanwhile gets either
    // destructor, and both work.
    let slot = unsafe { AtomicUsize::from_ptr(slot as *mut usize) };
    if FREEING.destructor.compare_exchange(0, slot.load(SeqCst), SeqCst, SeqCst).is_ok() {
        slot.store(free_code as *const () as usize, SeqCst);
    }
}
