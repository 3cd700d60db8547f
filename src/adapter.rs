//! A loaded LoRA adapter.

use std::sync::Arc;

use crate::error::Result;
use crate::gguf::Source;
use crate::model::Model;
use crate::plan::Lora;

/// Low-rank changes to one model's weights, which any of its contexts can apply.
///
/// A clone is another handle to the same adapter.
#[derive(Clone)]
pub struct Adapter {}

impl Adapter {
    /// Opens an adapter and checks every tensor against `model`.
    pub fn load(_model: &Model, _source: Source) -> Result<Self> {
        todo!("products")
    }

    /// Checks that each adapter was loaded for `model` and that its scale is finite, and gives
    /// those that have an effect.
    pub(crate) fn applied(
        _model: &Model,
        _adapters: &[(&Self, f32)],
    ) -> Result<Vec<(Arc<Lora>, f32)>> {
        todo!("products")
    }
}
