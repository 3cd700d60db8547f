//! The formats that tensors are stored in.

mod encode;
mod tensor_type;

pub use encode::quantize;
pub use tensor_type::TensorType;
