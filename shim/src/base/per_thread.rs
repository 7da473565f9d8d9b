//! The shim's only kind of thread-local: a cell in initial-exec storage. Rust's `thread_local!` calls the loader at each use,
//! which is slow, and which may call `malloc` and `free`.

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
pub struct Image<T>(pub Cell<T>);

// SAFETY: only the loader reads the static that holds it. Code names it only to find the thread's copy.
unsafe impl<T> Sync for Image<T> {}

/// `static NAME: T = value;` gives each thread a `Cell<T>`, which is never dropped. Assembly names it as `NAME::IMAGE`.
macro_rules! per_thread {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr;)*) => {$(
        #[allow(non_snake_case, unused_imports, private_interfaces)]
        $visibility mod $name {
            use super::*;

            // SAFETY: this section makes the symbol a thread-local one, and it is named only as such.
            #[unsafe(link_section = ".tdata")]
            pub(crate) static IMAGE: $crate::base::per_thread::Image<$type> =
                $crate::base::per_thread::Image(std::cell::Cell::new($value));
        }

        $(#[$attribute])*
        $visibility const $name: $crate::base::per_thread::PerThread<$type> = {
            #[inline(always)]
            fn own() -> &'static std::cell::Cell<$type> {
                // SAFETY: the copy lasts as long as the thread, which a reference to a cell cannot leave.
                unsafe { &*own_copy_of!($name::IMAGE).cast() }
            }
            $crate::base::per_thread::PerThread(own)
        };
    )*};
}
