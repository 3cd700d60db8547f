//! Runs sequences of tokens through a model.

mod context;
mod options;
mod runner;

pub use context::Context;
#[cfg(feature = "tools")]
pub use context::profile;
pub use options::ContextOptions;
