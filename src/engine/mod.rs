//! Runs sequences of tokens through a model.

mod context;
mod options;

pub use context::Context;
pub use options::ContextOptions;
