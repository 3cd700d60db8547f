//! What operations read and set, which decides what crosses a cut in a plan.

use std::ops::Range;

use super::{Matrix, Mode, Op, Plan, Value};

/// What one device is given of a plan. None of its operations looks up a row, or reads a layer of
/// the cache that an earlier one wrote, and neither end is between two copies to one value.
#[derive(Clone)]
pub(crate) struct Part {
    pub ops: Range<usize>,
    /// The final norm and the logits.
    pub has_output: bool,
    /// Otherwise the CPU steps in for each mixture.
    pub has_experts: bool,
}

/// Operations that a device runs without the CPU.
pub(crate) struct Leg {
    pub ops: Range<usize>,
    pub has_output: bool,
    pub incoming: Vec<Value>,
    /// Those that it may change, and that are used later.
    pub outgoing: Vec<Value>,
    /// The operation that drops tokens, if it is one of these.
    pub keep_at: Option<usize>,
    /// Whether the part's earlier legs, if any, were told of other tokens than this one has.
    pub sends_tables: bool,
}

impl Plan {
    pub fn legs(&self, part: &Part) -> Vec<Leg> {
        let is_left_out =
            |&at: &usize| !part.has_experts && matches!(self.ops[at], Op::Experts { .. });
        let keep_in =
            |mut ops: Range<usize>| ops.find(|&at| matches!(self.ops[at], Op::KeepOutputs { .. }));
        let (mut legs, mut start) = (Vec::<Leg>::new(), part.ops.start);
        for end in part.ops.clone().filter(is_left_out).chain([part.ops.end]) {
            let (ops, has_output) = (start..end, part.has_output && end == part.ops.end);
            start = end + 1;
            if ops.is_empty() && !has_output {
                continue;
            }
            let mut outgoing = Vec::new();
            if !has_output {
                let own = || self.ops[ops.clone()].iter().flat_map(Op::uses);
                outgoing = self.values_needed(end..self.ops.len(), true);
                outgoing.retain(|value| own().any(|(used, _)| used.slot == value.slot));
            }
            legs.push(Leg {
                incoming: self.values_needed(ops.clone(), has_output),
                outgoing,
                keep_at: keep_in(ops.clone()),
                sends_tables: (legs.last())
                    .is_none_or(|last| keep_in(last.ops.start..ops.start).is_some()),
                ops,
                has_output,
            });
        }
        legs
    }

    /// The values that `ops`, and the output if it follows, read before they set them.
    fn values_needed(&self, ops: Range<usize>, has_output: bool) -> Vec<Value> {
        let mut is_met = vec![false; self.slot_widths.len()];
        let uses = self.ops[ops].iter().flat_map(Op::uses);
        uses.chain(has_output.then_some((self.last.value, Use::Read)))
            .filter(|(value, _)| !std::mem::replace(&mut is_met[value.slot], true))
            .filter_map(|(value, how)| (how == Use::Read).then_some(value))
            .collect()
    }
}

#[derive(PartialEq)]
enum Use {
    Read,
    Set,
}

impl Op {
    fn uses(&self) -> Vec<(Value, Use)> {
        let (read, set) = match self {
            Self::Linear { input, outputs } => {
                (vec![input.value], outputs.iter().map(|out| out.1).collect())
            }
            Self::AddLinear { input, sum, .. } => (vec![input.value, *sum], vec![]),
            Self::GatedLinear { input, out, .. } => (vec![input.value], vec![*out]),
            Self::Experts {
                input,
                scores,
                mode,
                out,
                ..
            } => match mode {
                Mode::Set => (vec![input.value, *scores], vec![*out]),
                Mode::Add => (vec![input.value, *scores, *out], vec![]),
            },
            Self::DeltaRule {
                input,
                alphas,
                betas,
                out,
                ..
            } => (vec![*input, *alphas, *betas], vec![*out]),
            Self::HeadLinear { input, out, .. }
            | Self::Attend {
                queries: input,
                out,
                ..
            } => (vec![*input], vec![*out]),
            Self::Convolve { value, .. } | Self::Map { value, .. } | Self::Rope { value, .. } => {
                (vec![*value], vec![])
            }
            Self::Combine { value, other, .. } => (vec![*value, *other], vec![]),
            Self::Copy { from, to, .. } => (vec![from.value], vec![to.value]),
            Self::LookUp { out, .. } => (vec![], vec![*out]),
            Self::StoreKv { keys, values, .. } => (vec![*keys, *values], vec![]),
            Self::KeepOutputs { live } => (live.clone(), vec![]),
        };
        let read = read.into_iter().map(|value| (value, Use::Read));
        read.chain(set.into_iter().map(|value| (value, Use::Set)))
            .collect()
    }

    /// Every matrix that it multiplies by.
    pub fn matrices(&self) -> Vec<&Matrix> {
        match self {
            Self::Linear { outputs, .. } => outputs.iter().map(|out| &out.0.matrix).collect(),
            Self::AddLinear { weights, .. } => vec![&weights.matrix],
            Self::GatedLinear { gate, up, .. } => vec![&gate.matrix, &up.matrix],
            Self::HeadLinear { heads, .. } => heads.iter().collect(),
            Self::Experts { mixture, .. } => (mixture.experts.iter())
                .flat_map(|expert| [&expert.gate, &expert.up, &expert.down])
                .collect(),
            _ => Vec::new(),
        }
    }
}
