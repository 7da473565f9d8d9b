//! State that a forked child does not inherit.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// State that is made at its first use, and anew in a forked child.
pub struct PerProcess<T>(Slot, PhantomData<T>);

struct Slot {
    value: AtomicPtr<()>,
    was_abandoned: AtomicBool,
}

/// Every slot that has been used, for a child to empty.
static SLOTS: [AtomicPtr<Slot>; 16] = [const { AtomicPtr::new(ptr::null_mut()) }; 16];

impl<T: Sync> PerProcess<T> {
    pub const fn new() -> Self {
        PerProcess(Slot { value: AtomicPtr::new(ptr::null_mut()), was_abandoned: AtomicBool::new(false) }, PhantomData)
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: it is null, or from a box of a `T` that is never freed.
        unsafe { self.0.value.load(Acquire).cast::<T>().as_ref() }
    }

    /// For work that runs under `protect`, since it may allocate.
    #[inline]
    pub fn own(&'static self) -> &'static T
    where
        T: Default,
    {
        self.get().unwrap_or_else(|| self.start_with_default())
    }

    #[cold]
    fn start_with_default(&'static self) -> &'static T
    where
        T: Default,
    {
        self.start(T::default()).0
    }

    /// Returns the value that is in use, and whether that is this one.
    pub fn start(&'static self, value: T) -> (&'static T, bool) {
        let own = ptr::from_ref(&self.0).cast_mut();
        let is_listed_in = |place: &AtomicPtr<Slot>| {
            place.compare_exchange(ptr::null_mut(), own, SeqCst, SeqCst).err().is_none_or(|other| other == own)
        };
        assert!(SLOTS.iter().any(is_listed_in), "there are more of `PerProcess` than `SLOTS` has room for");
        let value: &'static T = Box::leak(Box::new(value));
        let pointer = ptr::from_ref(value).cast_mut().cast();
        let is_first = self.0.value.compare_exchange(ptr::null_mut(), pointer, SeqCst, SeqCst).is_ok();
        (self.get().unwrap_or(value), is_first)
    }

    /// Whether this process was forked from one that had a value.
    pub fn was_abandoned(&self) -> bool {
        self.0.was_abandoned.load(SeqCst)
    }
}

/// In a forked child. Any lock in the values may be held by a thread that no longer exists.
pub fn abandon_all() {
    // SAFETY: each is null, or part of a static.
    for slot in SLOTS.iter().filter_map(|slot| unsafe { slot.load(SeqCst).as_ref() }) {
        slot.was_abandoned.fetch_or(!slot.value.swap(ptr::null_mut(), SeqCst).is_null(), SeqCst);
    }
}
