//! A model as a straight list of coarse operations, which any backend can run.

mod builder;
mod rope;

pub(crate) use builder::PlanBuilder;
pub use rope::RopeScaling;
pub(crate) use rope::{Rope, Rotation};

use crate::os::Bytes;
use crate::quant::TensorType;

/// The most matrices that one [`Op::Linear`] applies.
pub(crate) const MAX_PROJECTIONS: usize = 3;

pub(crate) struct Plan {
    /// Holds each token's embedding when the operations start, whether it came from `embeddings`
    /// or from elsewhere.
    pub input: Value,
    pub embeddings: Matrix,
    pub ops: Vec<Op>,
    /// Applied to what the operations leave, for the tokens that want logits.
    pub head: (Input, Matrix),
    /// The floats per token of each scratch slot.
    pub slot_widths: Vec<usize>,
    /// The heads of each layer of the cache.
    pub kv_layers: Vec<KvLayer>,
    pub rope: Rope,
    pub trained_context_len: usize,
}

/// One row of floats for each token of a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    /// Values that are alive together never share a slot.
    pub slot: usize,
    pub width: usize,
}

/// Weights, read in place. `data` is exactly `rows` rows of a supported type.
#[derive(Clone)]
pub(crate) struct Matrix {
    pub ty: TensorType,
    pub rows: usize,
    pub columns: usize,
    pub data: Bytes,
    /// Multiplies each product, before any bias. Usually 1.
    pub scale: f32,
}

impl Matrix {
    pub fn row_bytes(&self) -> usize {
        self.columns / self.ty.block_len() * self.ty.block_bytes()
    }

    pub fn row(&self, index: usize) -> &[u8] {
        &self.data[index * self.row_bytes()..][..self.row_bytes()]
    }
}

/// A matrix and an optional bias.
pub(crate) struct Affine {
    pub matrix: Matrix,
    pub bias: Option<Vec<f32>>,
}

/// Division by the root of the mean square, then a gain for each element.
pub(crate) struct Norm {
    pub gains: Vec<f32>,
    pub epsilon: f32,
}

/// What a matrix is applied to. The norm is part of it so that its result need never be stored.
pub(crate) struct Input {
    pub value: Value,
    pub norm: Option<Norm>,
}

impl From<Value> for Input {
    fn from(value: Value) -> Self {
        Self { value, norm: None }
    }
}

/// How long a layer keeps the state of a token. Layers that agree share a page table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retention {
    /// For the life of the sequence.
    Full,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct KvLayer {
    pub retention: Retention,
    pub heads: usize,
    pub key_len: usize,
    pub value_len: usize,
}

pub(crate) enum Op {
    /// Sets each value to its projection of one input.
    Linear {
        input: Input,
        outputs: Vec<(Affine, Value)>,
    },
    /// Adds a projection to `sum`.
    AddLinear {
        input: Input,
        weights: Affine,
        sum: Value,
    },
    /// `silu(gate(input)) * up(input)`.
    GatedLinear {
        input: Input,
        gate: Affine,
        up: Affine,
        out: Value,
    },
    /// Rotates each head of `value` by its token's position, in place.
    Rope { value: Value, head_len: usize },
    /// Writes each token's keys and values to its slot in a layer of the cache.
    StoreKv {
        layer: usize,
        keys: Value,
        values: Value,
    },
    /// Causal attention over a layer of the cache. Consecutive query heads share a KV head.
    Attend {
        layer: usize,
        queries: Value,
        scale: f32,
        out: Value,
    },
    /// No later operation writes the cache, so tokens that want no logits stop here.
    KeepOutputs,
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Linear { .. } => "linear",
            Self::AddLinear { .. } => "add linear",
            Self::GatedLinear { .. } => "gated linear",
            Self::Rope { .. } => "rope",
            Self::StoreKv { .. } => "store kv",
            Self::Attend { .. } => "attend",
            Self::KeepOutputs => "keep outputs",
        }
    }

    fn values_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Linear { input, outputs } => outputs
                .iter_mut()
                .map(|(_, out)| out)
                .chain([&mut input.value])
                .collect(),
            Self::AddLinear {
                input, sum: out, ..
            }
            | Self::GatedLinear { input, out, .. } => {
                vec![&mut input.value, out]
            }
            Self::Rope { value, .. } => vec![value],
            Self::StoreKv { keys, values, .. } => vec![keys, values],
            Self::Attend { queries, out, .. } => vec![queries, out],
            Self::KeepOutputs => Vec::new(),
        }
    }
}

impl Plan {
    /// Every matrix that is multiplied.
    pub fn matrices(&self) -> Vec<&Matrix> {
        let mut matrices = vec![&self.head.1];
        for op in &self.ops {
            match op {
                Op::Linear { outputs, .. } => {
                    matrices.extend(outputs.iter().map(|(weights, _)| &weights.matrix))
                }
                Op::AddLinear { weights, .. } => matrices.push(&weights.matrix),
                Op::GatedLinear { gate, up, .. } => matrices.extend([&gate.matrix, &up.matrix]),
                Op::Rope { .. } | Op::StoreKv { .. } | Op::Attend { .. } | Op::KeepOutputs => {}
            }
        }
        matrices
    }

    pub fn vocab_size(&self) -> usize {
        self.head.1.rows
    }
}
