//! CPython. A thread's own frames are read without the GIL: they cannot change under it, and they keep their code alive.
//! Everything else is read with it.

mod api;
pub mod cells;
mod codes;
mod finder;
mod freed_code;
mod interpreter;
mod layout;
#[rustfmt::skip]
mod layouts;
mod thread;
mod trace;
mod walk;

pub use api::{Api, Gil, MethodDef, flag};
pub use codes::Codes;
pub use finder::Finder;
pub use freed_code::{Listener, tell_of_freed_code};
pub use interpreter::Interpreter;
pub use layout::{Layout, field};
pub use thread::Thread;
pub use trace::Trace;
pub use walk::objects::find_tensor_class;
