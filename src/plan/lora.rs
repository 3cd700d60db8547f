//! Low-rank changes to a plan's matrices.

/// One adapter.
pub(crate) struct Lora {}
