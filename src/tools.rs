//! What the tool commands and the tests need beyond the stable API. None of it is promised.

pub use crate::chat::answers::{find_answer, store_answer};
pub use crate::cpu::Meter;
pub use crate::engine::{profile, profile_embedder};
pub use crate::gguf::{TensorInfo, Writer, part_paths};
#[cfg(feature = "cli")]
pub use crate::os::abandon_files_and_exit;
pub use crate::os::{AtomicFile, Size};
pub use crate::quant::quantize;
pub use crate::simd::exponentiate;
pub use crate::text::reply::style::ReplyStyle;
pub use crate::text::tokenizer_bytes;
pub use crate::workshop::quantize::fitted;
pub use crate::workshop::synthetic::RandomWeights;
pub use crate::workshop::traffic::cache_bytes_read;
pub use crate::workshop::{
    calibrate::*, convert::*, importance::*, merge::*, output::check_not_an_input, repack::*,
};
