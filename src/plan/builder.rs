//! Collects a model's operations, then shares scratch slots between values by liveness.

use super::{
    Activation, Affine, Attend, Columns, Combination, Index, Input, KvLayer, MAX_PROJECTIONS, Map,
    Matrix, Op, Plan, Pooler, Rope, Value,
};
use crate::error::{Result, try_filled, try_push, try_with_capacity};

const PURPOSE: &str = "the model's plan";

/// Until [`PlanBuilder::finish`], each value has a slot of its own.
pub(crate) struct PlanBuilder {
    embeddings: Matrix,
    ops: Vec<Op>,
    /// An error once there was no memory for an operation, which `finish` gives.
    outcome: Result<()>,
    kv_layers: Vec<KvLayer>,
    state_lens: Vec<usize>,
    ropes: Vec<Rope>,
    values: usize,
}

impl PlanBuilder {
    /// Starts a plan, and gives the value that holds the embeddings.
    pub fn new(embeddings: Matrix) -> (Self, Value) {
        let builder = Self {
            embeddings,
            ops: Vec::new(),
            outcome: Ok(()),
            kv_layers: Vec::new(),
            state_lens: Vec::new(),
            ropes: Vec::new(),
            values: 1,
        };
        let input = builder.input();
        (builder, input)
    }

    fn input(&self) -> Value {
        Value {
            slot: 0,
            width: self.embeddings.columns,
        }
    }

    pub fn embeddings(&self) -> &Matrix {
        &self.embeddings
    }

    pub fn kv_layers(&self) -> &[KvLayer] {
        &self.kv_layers
    }

    pub fn ropes(&self) -> &[Rope] {
        &self.ropes
    }

    /// Adds a layer to the cache, and gives its index.
    pub fn add_kv_layer(&mut self, shape: KvLayer) -> usize {
        self.kv_layers.push(shape);
        self.kv_layers.len() - 1
    }

    /// Adds a recurrent state of `len` floats, and gives its index.
    pub fn add_state(&mut self, len: usize) -> usize {
        self.state_lens.push(len);
        self.state_lens.len() - 1
    }

    /// Adds a table of angles, and gives its index.
    pub fn add_rope(&mut self, rope: Rope) -> usize {
        self.ropes.push(rope);
        self.ropes.len() - 1
    }

    /// A new value, which an operation has yet to set.
    pub fn value(&mut self, width: usize) -> Value {
        self.values += 1;
        Value {
            slot: self.values - 1,
            width,
        }
    }

    pub fn push(&mut self, op: Op) {
        if self.outcome.is_ok() {
            self.outcome = try_push(&mut self.ops, op, PURPOSE);
        }
    }

    pub fn linear<const N: usize>(&mut self, input: Input, weights: [Affine; N]) -> [Value; N] {
        const { assert!(N <= MAX_PROJECTIONS) };
        let values = weights
            .each_ref()
            .map(|weights| self.value(weights.matrix.rows));
        self.push(Op::Linear {
            input,
            outputs: weights.into_iter().zip(values).collect(),
        });
        values
    }

    pub fn gated_linear(
        &mut self,
        input: Input,
        activation: Activation,
        [gate, up]: [Affine; 2],
    ) -> Value {
        let out = self.value(up.matrix.rows);
        self.push(Op::GatedLinear {
            input,
            activation,
            gate,
            up,
            out,
        });
        out
    }

    pub fn head_linear(&mut self, input: Value, heads: Vec<Matrix>) -> Value {
        let out = self.value(heads.iter().map(|head| head.rows).sum());
        self.push(Op::HeadLinear { input, heads, out });
        out
    }

    /// Consecutive maps of a value become one operation, which visits each row once.
    pub fn map(&mut self, value: Value, map: Map) {
        match self.ops.last_mut() {
            Some(Op::Map { value: last, maps }) if *last == value => maps.push(map),
            _ => self.push(Op::Map {
                value,
                maps: vec![map],
            }),
        }
    }

    pub fn combine(&mut self, value: Value, combination: Combination, other: Value) {
        self.push(Op::Combine {
            value,
            combination,
            other,
        });
    }

    /// A new value with `heads` heads, each of which joins some parts of the given lengths.
    pub fn gather<const N: usize>(&mut self, heads: usize, parts: [(Columns, usize); N]) -> Value {
        let head_len = parts.iter().map(|(_, len)| len).sum();
        let out = self.value(heads * head_len);
        let mut start = 0;
        for (from, len) in parts {
            let to = out.columns(start, head_len);
            self.push(Op::Copy {
                from,
                to,
                heads,
                len,
            });
            start += len;
        }
        out
    }

    pub fn look_up(&mut self, table: Matrix, index: Index) -> Value {
        let out = self.value(table.columns);
        self.push(Op::LookUp { table, index, out });
        out
    }

    pub fn attend(&mut self, queries: Value, attend: Attend) -> Value {
        let shape = self.kv_layers[attend.layer];
        let out = self.value(queries.width / shape.key_len * shape.value_len);
        self.push(Op::Attend {
            queries,
            attend,
            out,
        });
        out
    }

    /// A plan that ends with each token's final state, and has no head or pooler yet.
    pub fn finish(mut self, mut last: Input, trained_context_len: usize) -> Result<Plan> {
        self.outcome.clone()?;
        self.keep_outputs(last.value)?;
        let mut input = self.input();
        let mut steps = try_with_capacity(self.ops.len() + 2, PURPOSE)?;
        steps.push(vec![&mut input]);
        steps.extend(self.ops.iter_mut().map(Op::values_mut));
        steps.push(vec![&mut last.value]);
        let slot_widths = share_slots(steps, self.values)?;
        Ok(Plan {
            input,
            embeddings: self.embeddings,
            ops: self.ops,
            last,
            head: None,
            logit_cap: None,
            pooler: Pooler::default(),
            slot_widths,
            kv_layers: self.kv_layers,
            state_lens: self.state_lens,
            ropes: self.ropes,
            trained_context_len,
            skipped: Vec::new(),
        })
    }

    /// Drops the tokens that want no output as soon as later tokens need nothing more of them.
    fn keep_outputs(&mut self, last: Value) -> Result<()> {
        let remembers = |op: &Op| {
            matches!(
                op,
                Op::StoreKv { .. } | Op::Convolve { .. } | Op::DeltaRule { .. }
            )
        };
        let at = self
            .ops
            .iter()
            .rposition(remembers)
            .map_or(0, |index| index + 1);
        let mut used_before = vec![false; self.values];
        used_before[self.input().slot] = true;
        let (before, after) = self.ops.split_at_mut(at);
        for value in before.iter_mut().flat_map(Op::values_mut) {
            used_before[value.slot] = true;
        }
        let used_after = after
            .iter_mut()
            .flat_map(Op::values_mut)
            .map(|value| *value);
        let live = used_after
            .chain([last])
            .filter(|value| std::mem::take(&mut used_before[value.slot]))
            .collect();
        try_push(&mut self.ops, Op::KeepOutputs { live }, PURPOSE)?;
        self.ops[at..].rotate_right(1);
        Ok(())
    }
}

/// Renumbers the values that each step touches, and gives the width of each slot.
fn share_slots(steps: Vec<Vec<&mut Value>>, values: usize) -> Result<Vec<usize>> {
    let mut last_step = try_filled(0, values, PURPOSE)?;
    for (step, touched) in steps.iter().enumerate() {
        touched
            .iter()
            .for_each(|value| last_step[value.slot] = step);
    }
    let mut assigned = try_filled(None, values, PURPOSE)?;
    let (mut widths, mut busy_through) = (Vec::<usize>::new(), Vec::<usize>::new());
    for (step, touched) in steps.into_iter().enumerate() {
        for value in touched {
            value.slot = *assigned[value.slot].get_or_insert_with(|| {
                let free = (0..widths.len()).filter(|&slot| busy_through[slot] < step);
                let slot = free
                    .min_by_key(|&slot| widths[slot].abs_diff(value.width))
                    .unwrap_or_else(|| {
                        widths.push(0);
                        busy_through.push(0);
                        widths.len() - 1
                    });
                widths[slot] = widths[slot].max(value.width);
                busy_through[slot] = last_step[value.slot];
                slot
            });
        }
    }
    Ok(widths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_are_alive_together_never_share_a_slot() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let widths: Vec<usize> = (0..30).map(|_| rng.usize(1..100)).collect();
            let mut touch = |step: usize| {
                let id = (step + rng.usize(..4)).min(29);
                Value {
                    slot: id,
                    width: widths[id],
                }
            };
            let before: Vec<Vec<Value>> =
                (0..30).map(|step| vec![touch(step), touch(step)]).collect();
            let mut after = before.clone();
            let slots = share_slots(
                after
                    .iter_mut()
                    .map(|step| step.iter_mut().collect())
                    .collect(),
                30,
            )
            .unwrap();
            assert!(slots.len() <= 4);

            let mut holder = vec![None; slots.len()];
            let mut born = [false; 30];
            for (old, new) in before.iter().zip(&after) {
                for (old, new) in old.iter().zip(new) {
                    if !std::mem::replace(&mut born[old.slot], true) {
                        holder[new.slot] = Some(old.slot);
                    }
                }
                for (old, new) in old.iter().zip(new) {
                    assert_eq!(holder[new.slot], Some(old.slot));
                    assert!(slots[new.slot] >= old.width);
                }
            }
        }
    }
}
