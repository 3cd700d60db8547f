//! Tools that make model files.

mod convert;
mod synthetic;

pub use convert::convert;
pub use synthetic::RandomWeights;
