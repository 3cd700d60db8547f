//! Collects a model's operations, then shares scratch slots between values by liveness.

use super::{
    Activation, Affine, Attend, Input, KvLayer, MAX_PROJECTIONS, Matrix, Op, Plan, Pooler, Rope,
    Sight, Value,
};

/// Until [`PlanBuilder::finish`], each value has a slot of its own.
pub(crate) struct PlanBuilder {
    embeddings: Matrix,
    ops: Vec<Op>,
    kv_layers: Vec<KvLayer>,
    values: usize,
}

impl PlanBuilder {
    /// Starts a plan, and gives the value that holds the embeddings.
    pub fn new(embeddings: Matrix) -> (Self, Value) {
        let builder = Self {
            embeddings,
            ops: Vec::new(),
            kv_layers: Vec::new(),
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

    fn value(&mut self, width: usize) -> Value {
        self.values += 1;
        Value {
            slot: self.values - 1,
            width,
        }
    }

    pub fn linear<const N: usize>(&mut self, input: Input, weights: [Affine; N]) -> [Value; N] {
        const { assert!(N <= MAX_PROJECTIONS) };
        let values = weights
            .each_ref()
            .map(|weights| self.value(weights.matrix.rows));
        self.ops.push(Op::Linear {
            input,
            outputs: weights.into_iter().zip(values).collect(),
        });
        values
    }

    pub fn add_linear(&mut self, sum: Value, input: Value, weights: Affine) {
        self.ops.push(Op::AddLinear {
            input: input.into(),
            weights,
            sum,
        });
    }

    pub fn gated_linear(&mut self, input: Input, gate: Affine, up: Affine) -> Value {
        let out = self.value(up.matrix.rows);
        self.ops.push(Op::GatedLinear {
            input,
            activation: Activation::Silu,
            gate,
            up,
            out,
        });
        out
    }

    pub fn rope(&mut self, value: Value, head_len: usize) {
        self.ops.push(Op::Rope { value, head_len });
    }

    /// Adds a layer to the cache and stores in it. Gives the layer's index.
    pub fn store_kv(&mut self, shape: KvLayer, keys: Value, values: Value) -> usize {
        let layer = self.kv_layers.len();
        self.kv_layers.push(shape);
        self.ops.push(Op::StoreKv {
            layer,
            keys,
            values,
        });
        layer
    }

    pub fn attend(&mut self, layer: usize, queries: Value, scale: f32) -> Value {
        let shape = self.kv_layers[layer];
        let out = self.value(queries.width / shape.key_len * shape.value_len);
        self.ops.push(Op::Attend {
            queries,
            attend: Attend {
                layer,
                sight: Sight::Causal,
                scale,
                cap: None,
            },
            out,
        });
        out
    }

    pub fn finish(
        mut self,
        mut head: (Input, Matrix),
        rope: Rope,
        trained_context_len: usize,
    ) -> Plan {
        let last_store = self
            .ops
            .iter()
            .rposition(|op| matches!(op, Op::StoreKv { .. }));
        self.ops
            .insert(last_store.map_or(0, |index| index + 1), Op::KeepOutputs);

        let mut input = self.input();
        let mut steps = vec![vec![&mut input]];
        steps.extend(self.ops.iter_mut().map(Op::values_mut));
        steps.push(vec![&mut head.0.value]);
        let slot_widths = share_slots(steps, self.values);
        let Self {
            embeddings,
            ops,
            kv_layers,
            ..
        } = self;
        Plan {
            input,
            embeddings,
            ops,
            last: head.0,
            head: Some(head.1),
            pooler: Pooler::default(),
            state_lens: Vec::new(),
            slot_widths,
            kv_layers,
            rope,
            trained_context_len,
            skipped: Vec::new(),
        }
    }
}

/// Renumbers the values that each step touches, and gives the width of each slot.
fn share_slots(steps: Vec<Vec<&mut Value>>, values: usize) -> Vec<usize> {
    let mut last_step = vec![0; values];
    for (step, touched) in steps.iter().enumerate() {
        touched
            .iter()
            .for_each(|value| last_step[value.slot] = step);
    }
    let mut assigned = vec![None; values];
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
    widths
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
            );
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
