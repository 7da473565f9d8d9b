//! What Python's objects say of a job that has failed: its models, its optimisers and its libraries' settings.

mod layer;
mod model;
mod objects;
mod optimisers;
mod read;
pub mod scores;
mod settings;

pub use layer::Weight;
pub use model::{Call, Model};
pub use objects::{Objects, Scope, Value};
pub use optimisers::Optimiser;
pub use read::Setup;
pub use settings::{Reading, Settings};
