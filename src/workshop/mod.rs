//! Tools that make model files.

mod convert;
mod synthetic;

pub use convert::{adapter_base, convert, convert_adapter};
pub use synthetic::RandomWeights;
