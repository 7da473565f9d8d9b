//! What the search for holders asks of Python's objects.

mod buffers;
mod links;
pub mod objects;
mod scopes;
mod values;
