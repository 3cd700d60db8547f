//! Quipu runs GGUF language models on the device.

pub mod error;

pub mod quant;

pub use error::{Error, ErrorKind, Result};

/// A token's index in the model's vocabulary.
pub type Token = u32;
