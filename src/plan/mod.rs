//! A model as a straight list of coarse operations, which any backend can run.

mod attention;
mod builder;
mod experts;
mod lora;
mod pooling;
mod recurrent;
mod rope;
mod weights;

pub(crate) use builder::PlanBuilder;
pub use rope::RopeScaling;
pub(crate) use rope::{Rope, Rotation};

pub(crate) use attention::{Attend, KvLayer, Retention, Sight};
pub(crate) use experts::{Expert, Gating, Groups, Mixture, Routing};
pub(crate) use lora::{Change, Changes, Lora};
pub(crate) use pooling::Pooler;
pub use pooling::Pooling;
pub(crate) use recurrent::{Convolution, DeltaRule};
pub(crate) use weights::{Activation, Affine, Input, Matrix, Mode, Norm, Origin};

/// The most matrices that one [`Op::Linear`] applies.
pub(crate) const MAX_PROJECTIONS: usize = 4;

pub(crate) struct Plan {
    /// Holds each token's embedding when the operations start, whether it came from `embeddings`
    /// or from elsewhere.
    pub input: Value,
    pub embeddings: Matrix,
    pub ops: Vec<Op>,
    /// What the operations leave, and its norm: the final state of each token.
    pub last: Input,
    /// Turns a final state into logits. A model that only embeds has none.
    pub head: Option<Matrix>,
    pub pooler: Pooler,
    /// The floats per token of each scratch slot.
    pub slot_widths: Vec<usize>,
    /// The heads of each layer of the cache.
    pub kv_layers: Vec<KvLayer>,
    /// The floats of each recurrent state.
    pub state_lens: Vec<usize>,
    pub rope: Rope,
    pub trained_context_len: usize,
    /// The indexes of the file's tensors that have no effect, which an adapter may still name.
    pub skipped: Vec<usize>,
}

/// One row of floats for each token of a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    /// Values that are alive together never share a slot.
    pub slot: usize,
    pub width: usize,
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
    /// Applies each matrix to its own equal share of `input`, and sets `out` to the results in order.
    HeadLinear {
        input: Value,
        heads: Vec<Matrix>,
        out: Value,
    },
    /// Puts the experts' result in `out`. `scores` holds the router's score for each expert.
    Experts {
        input: Input,
        scores: Value,
        mixture: Mixture,
        mode: Mode,
        out: Value,
    },
    /// In place.
    Convolve {
        value: Value,
        convolution: Convolution,
    },
    /// `alphas` and `betas` have one number for each value head.
    DeltaRule {
        input: Value,
        alphas: Value,
        betas: Value,
        rule: DeltaRule,
        out: Value,
    },
    /// `activation(gate(input)) * up(input)`.
    GatedLinear {
        input: Input,
        activation: Activation,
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
    Attend {
        queries: Value,
        attend: Attend,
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
            Self::HeadLinear { .. } => "head linear",
            Self::Experts { .. } => "experts",
            Self::Convolve { .. } => "convolve",
            Self::DeltaRule { .. } => "delta rule",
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
            Self::HeadLinear { input, out, .. } => vec![input, out],
            Self::Experts {
                input, scores, out, ..
            } => vec![&mut input.value, scores, out],
            Self::DeltaRule {
                input,
                alphas,
                betas,
                out,
                ..
            } => vec![input, alphas, betas, out],
            Self::Rope { value, .. } | Self::Convolve { value, .. } => vec![value],
            Self::StoreKv { keys, values, .. } => vec![keys, values],
            Self::Attend { queries, out, .. } => vec![queries, out],
            Self::KeepOutputs => Vec::new(),
        }
    }
}

impl Plan {
    /// Every matrix that is multiplied by a whole input, which leaves out heads' and experts'.
    pub fn matrices(&self) -> Vec<&Matrix> {
        let dense = self.pooler.dense.iter().map(|weights| &weights.matrix);
        let mut matrices: Vec<_> = self.head.iter().chain(dense).collect();
        for op in &self.ops {
            match op {
                Op::Linear { outputs, .. } => {
                    matrices.extend(outputs.iter().map(|(weights, _)| &weights.matrix))
                }
                Op::AddLinear { weights, .. } => matrices.push(&weights.matrix),
                Op::GatedLinear { gate, up, .. } => matrices.extend([&gate.matrix, &up.matrix]),
                _ => {}
            }
        }
        matrices
    }

    /// Every matrix whose rows are looked up.
    pub fn tables(&self) -> Vec<&Matrix> {
        vec![&self.embeddings]
    }

    pub fn vocab_size(&self) -> usize {
        self.embeddings.rows
    }

    /// Whether a token's state depends only on the tokens before it. If not, a sequence must be
    /// whole in one pass.
    pub fn is_causal(&self) -> bool {
        !self
            .ops
            .iter()
            .any(|op| matches!(op, Op::Attend { attend, .. } if attend.sight != Sight::Causal))
    }
}
