//! Tools that make model files.

#[cfg(feature = "cli")]
mod convert;
mod synthetic;

#[cfg(feature = "cli")]
pub use convert::convert;
pub use synthetic::RandomWeights;
