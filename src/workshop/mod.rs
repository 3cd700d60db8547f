//! Tools that make model files.

mod convert;

pub use convert::convert;
