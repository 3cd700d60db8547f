//! Quipu runs GGUF language models on the device.

mod error;

mod gguf;
mod os;
mod quant;
mod sample;
mod text;
#[cfg(feature = "cli")]
mod workshop;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod tools;

pub use error::{Error, ErrorKind, Result};
pub use gguf::{Array, FromValue, Gguf, LoadOptions, Metadata, Source, Tensor, Value, ValueType};
pub use os::{Bytes, FileRange};
pub use quant::TensorType;
pub use sample::{Sampler, SamplerOptions};
pub use text::{ChatTemplate, Detokenizer, EncodeOptions, Message, Tokenizer};

/// A token's index in the model's vocabulary.
pub type Token = u32;
