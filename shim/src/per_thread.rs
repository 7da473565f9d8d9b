//! Thread-local cells for the hooks that run for every tensor. `thread_local!` calls the loader at each use.

use std::cell::Cell;
use std::ops::Deref;

pub struct PerThread<T: 'static>(pub fn() -> &'static Cell<T>);

impl<T> Deref for PerThread<T> {
    type Target = Cell<T>;

    #[inline(always)]
    fn deref(&self) -> &Cell<T> {
        self.0()
    }
}

/// What each thread's cell starts as.
#[repr(transparent)]
pub struct Image<T: Copy>(pub Cell<T>);

// SAFETY: `per_thread!` hides the static that holds it, and only the loader reads that.
unsafe impl<T: Copy> Sync for Image<T> {}

/// `static NAME: T = value;` gives each thread a `Cell<T>`.
macro_rules! per_thread {
    ($($(#[$attribute:meta])* static $name:ident: $type:ty = $value:expr;)*) => {$(
        $(#[$attribute])*
        const $name: $crate::per_thread::PerThread<$type> = {
            // SAFETY: this section makes the symbol a thread-local one, and it is named only as such.
            #[unsafe(link_section = ".tdata")]
            static IMAGE: $crate::per_thread::Image<$type> = $crate::per_thread::Image(std::cell::Cell::new($value));

            #[inline(always)]
            fn own() -> &'static std::cell::Cell<$type> {
                // SAFETY: the copy lasts as long as the thread, which a reference to a cell cannot leave.
                unsafe { &*own_copy_of!(IMAGE).cast() }
            }
            $crate::per_thread::PerThread(own)
        };
    )*};
}
