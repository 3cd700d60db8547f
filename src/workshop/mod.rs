//! Tools that make model files.

mod convert;
mod synthetic;
mod traffic;

pub use convert::{adapter_base, convert, convert_adapter};
pub use synthetic::RandomWeights;
pub use traffic::cache_bytes_read;
