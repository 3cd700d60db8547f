//! Walks a plan's operations, on the caller's thread, and hands each to its kernel.

use std::ops::Range;
use std::sync::Arc;

use super::attention::{self, Attention};
use super::kv::KvStore;
use super::linear::{Mode, Products, Projection};
use super::rope::Angles;
use super::workers::Workers;
use crate::backend::{Backend, Limits, Pass};
use crate::error::Result;
use crate::os::{Reserved, Team};
use crate::plan::{Input, MAX_PROJECTIONS, Op, Plan, Rotation, Value};
use crate::profile::Profile;
use crate::quant::dequantize;
use crate::simd::Target;

pub(crate) struct Cpu {
    plan: Arc<Plan>,
    workers: Workers,
    slots: Vec<Reserved<f32>>,
    products: Products,
    angles: Angles,
    kv: KvStore,
    attention: Attention,
}

impl Cpu {
    pub fn new(
        plan: Arc<Plan>,
        rotation: Rotation,
        limits: Limits,
        target: Target,
    ) -> Result<Self> {
        let Limits {
            context_len,
            batch_len,
            threads,
        } = limits;
        let slot =
            |&width: &usize| Ok(Reserved::new(&[batch_len, width], "scratch")?.with_huge_pages());
        Ok(Self {
            workers: Workers {
                team: Team::new(threads)?,
                target,
            },
            slots: plan.slot_widths.iter().map(slot).collect::<Result<_>>()?,
            products: Products::new(&plan.matrices(), batch_len, threads)?,
            angles: Angles::new(rotation, batch_len)?,
            kv: KvStore::new(&plan.kv_layers, context_len)?,
            attention: Attention::new(&plan.kv_layers, context_len, threads)?,
            plan,
        })
    }
}

impl Backend for Cpu {
    fn run(&mut self, pass: &Pass, logits: &mut [f32], profile: &mut Profile) -> Result<()> {
        let Self {
            plan,
            workers,
            slots,
            products,
            angles,
            kv,
            attention,
        } = self;
        profile.record("between passes");
        workers.team.set_active(pass.threads);
        let mut values = Values {
            slots,
            tokens: 0..pass.tokens.len(),
        };
        let [input] = values.rows([plan.input]);
        for (&token, row) in pass
            .tokens
            .iter()
            .zip(input.chunks_exact_mut(plan.input.width))
        {
            dequantize(plan.embeddings.ty, plan.embeddings.row(token as usize), row)?;
        }
        angles.start_pass(pass.first_position, pass.tokens.len());
        profile.record("embed");

        for op in &plan.ops {
            let (first_token, tokens) = (values.tokens.start, values.tokens.len());
            let first_slot = pass.first_slot + first_token;
            match op {
                Op::Linear { input, outputs } => {
                    let mut wanted = [None; 1 + MAX_PROJECTIONS];
                    wanted[0] = Some(input.value);
                    for (wanted, (_, out)) in wanted[1..].iter_mut().zip(outputs) {
                        *wanted = Some(*out);
                    }
                    let [x, outs @ ..] = values.optional_rows(wanted);
                    let projections = outputs
                        .iter()
                        .zip(outs)
                        .map(|((weights, _), out)| Projection::new(weights, out));
                    products.project(workers, (x, input.norm.as_ref()), projections, Mode::Set);
                }
                Op::AddLinear {
                    input,
                    weights,
                    sum,
                } => {
                    let [x, sum] = values.rows([input.value, *sum]);
                    products.project(
                        workers,
                        (x, input.norm.as_ref()),
                        [Projection::new(weights, sum)],
                        Mode::Add,
                    );
                }
                Op::GatedLinear {
                    input,
                    gate,
                    up,
                    out,
                } => {
                    let [x, out] = values.rows([input.value, *out]);
                    products.project_gated(
                        workers,
                        (x, input.norm.as_ref()),
                        gate,
                        Projection::new(up, out),
                    );
                }
                Op::Rope { value, head_len } => {
                    let [rows] = values.rows([*value]);
                    angles.rotate(workers, rows, value.width, *head_len, first_token);
                }
                Op::StoreKv {
                    layer,
                    keys,
                    values: stored,
                } => {
                    let [keys, stored] = values.rows([*keys, *stored]);
                    kv.store(workers, *layer, pass.cache, first_slot, [keys, stored]);
                }
                Op::Attend {
                    layer,
                    queries,
                    scale,
                    out,
                } => {
                    let [queries, out] = values.rows([*queries, *out]);
                    let kv = kv.layer(*layer, pass.cache);
                    attention.run(
                        workers,
                        &attention::Job {
                            kv,
                            queries,
                            tokens,
                            first_slot,
                            scale: *scale,
                        },
                        out,
                    );
                }
                Op::KeepOutputs if logits.is_empty() => return Ok(()),
                Op::KeepOutputs => {
                    values.tokens.start = values.tokens.end - logits.len() / plan.vocab_size()
                }
            }
            profile.record(op.name());
        }
        let (Input { value, norm }, matrix) = &plan.head;
        let [x] = values.rows([*value]);
        products.project(
            workers,
            (x, norm.as_ref()),
            [Projection::unbiased(matrix, logits)],
            Mode::Set,
        );
        profile.record("logits");
        Ok(())
    }
}

/// The scratch slots, and the tokens that are still being computed.
struct Values<'a> {
    slots: &'a mut [Reserved<f32>],
    tokens: Range<usize>,
}

impl Values<'_> {
    fn rows<const N: usize>(&mut self, values: [Value; N]) -> [&mut [f32]; N] {
        self.optional_rows(values.map(Some))
    }

    /// The rows of values that are alive together, and so in different slots.
    fn optional_rows<const N: usize>(&mut self, values: [Option<Value>; N]) -> [&mut [f32]; N] {
        let mut rows: [&mut [f32]; N] = std::array::from_fn(|_| Default::default());
        for (slot, floats) in self.slots.iter_mut().enumerate() {
            let found = values.iter().enumerate().find_map(|(index, value)| {
                Some((index, value.filter(|value| value.slot == slot)?))
            });
            if let Some((index, value)) = found {
                rows[index] =
                    &mut floats[self.tokens.start * value.width..self.tokens.end * value.width];
            }
        }
        rows
    }
}
