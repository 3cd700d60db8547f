//! What the tool commands and the tests need beyond the stable API. None of it is promised.

pub use crate::cpu::Meter;
pub use crate::engine::profile;
pub use crate::gguf::{TensorInfo, Writer};
pub use crate::os::AtomicFile;
pub use crate::quant::quantize;
pub use crate::workshop::RandomWeights;
pub use crate::workshop::{adapter_base, convert, convert_adapter};
