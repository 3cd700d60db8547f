//! The states of recurrent layers, and the operations that advance them.

use super::workers::Workers;
use crate::backend::{Batch, Limits};
use crate::error::Result;
use crate::plan::{Convolution, DeltaRule, Plan};

pub struct Recurrent {}

impl Recurrent {
    pub fn new(_plan: &Plan, _limits: Limits) -> Result<Self> {
        Ok(Self {})
    }

    pub fn convolve(
        &mut self,
        _workers: &mut Workers,
        _convolution: &Convolution,
        _batch: Batch,
        _rows: &mut [f32],
    ) {
        todo!("state")
    }

    pub fn delta_rule(
        &mut self,
        _workers: &mut Workers,
        _rule: &DeltaRule,
        _batch: Batch,
        [_input, _alphas, _betas]: [&[f32]; 3],
        _out: &mut [f32],
    ) {
        todo!("state")
    }
}
