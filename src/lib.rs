//! Quipu runs GGUF language models on the device.
//!
//! ```no_run
#![doc = include_str!("../examples/chat.rs")]
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Open a file, in place | [`Model`], from a [`Source`] |
//! | Know what it will take | [`MemoryPlan`], from [`Model::load_header`] |
//! | Set memory and threads aside | [`Context`], with [`GpuOptions`] for a GPU |
//! | Chat, with JSON and tools | [`Conversation`], or [`Chat`] for requests in OpenAI's shape |
//! | Cancel, pause or trim from any thread | [`Engine`] |
//! | Embed texts | [`Embedder`] |
//! | Apply LoRA | [`Adapter`] |
//! | Store a model in fewer bits | `Quantization` |
//! | Work token by token | [`Tokenizer`], [`Context::decode`], [`Sampler`] and [`Detokenizer`] |
//!
//! Every handle is `Send`, and keeps alive what it was made from. Bad input is an [`Error`], and never
//! a panic. Options structs may gain fields, so start from their `default()`.
//!
//! The default feature, `cli`, builds the `quipu` command. An app turns it off, and turns on any of
//! `constraints`, `answer-cache`, `vulkan` and `quantize`. Without one, what needs it is missing or
//! [`ErrorKind::Unsupported`], and GPU layers stay on the CPU.

mod error;

mod adapter;
mod arch;
mod backend;
mod cache;
mod chat;
mod cpu;
mod engine;
mod gguf;
mod gpu;
mod model;
mod offload;
mod os;
mod plan;
mod profile;
mod quant;
mod sample;
mod simd;
mod text;
#[cfg(feature = "vulkan")]
mod vulkan;
#[cfg(feature = "quantize")]
mod workshop;

mod capi;

#[cfg(feature = "tools")]
#[doc(hidden)]
pub mod tools;

pub use adapter::Adapter;
pub use chat::{AnswerCache, AnswerCacheOptions, CacheUsage, CacheUse, CachedAnswer};
pub use chat::{Chat, ChatOptions, ContextPolicy, Conversation, ReplyOptions, Restored};
pub use engine::{
    AnswerKey, Context, ContextOptions, Done, EmbedOptions, Embedder, EmbedderOptions, Engine,
    Event, Finish, MemoryPlan, Prefix, Progress, Reply, Request, Sequence, Stats, Text, TokenOdds,
    Trim, WhenFull,
};
pub use error::{Error, ErrorKind, Result};
pub use gguf::{
    Array, FromValue, Gguf, Identity, LoadOptions, Metadata, Source, Tensor, Value, ValueType,
};
pub use gpu::{
    GetInstanceProcAddr, GpuDevice, GpuId, GpuKind, GpuLayers, GpuOptions, GpuShare, GpuTiles,
    Placement, VulkanLoader,
};
pub use model::Model;
pub use offload::gpu_devices;
pub use os::{Bytes, FileRange, Team, TeamOptions, ThreadPriority};
pub use os::{available_memory, default_threads};
pub use plan::{CacheType, Pooling, RopeScaling};
pub use quant::{TensorType, dequantize};
pub use sample::{
    Constraint, Grammar, LogProbability, Mirostat, Sampler, SamplerOptions, log_probabilities,
};
pub use simd::{Isa, cpu_features};
pub use text::{
    ChatTemplate, Detokenizer, EncodeOptions, Message, Prompt, PromptOptions, SplitOptions,
    Tokenizer, Tool, ToolCall,
};
pub use text::{StopStrings, count_json_values};
#[cfg(feature = "quantize")]
pub use workshop::quantize::{Mix, Quantization, QuantizeOptions, TensorRule};

/// For a [`Tool`]'s schema and a template's variables.
pub use serde_json;

/// A token's index in the model's vocabulary.
pub type Token = u32;
