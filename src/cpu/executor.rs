//! Walks a plan's operations, on the caller's thread, and hands each to its kernel.

use std::ops::Range;
use std::sync::Arc;

use super::attention::Attention;
use super::kv::KvStore;
use super::linear::{Products, Projection};
use super::recurrent::Recurrent;
use super::rope::Angles;
use super::workers::Workers;
use crate::backend::{Backend, Batch, Limits, Pass, Run};
use crate::error::Result;
use crate::os::{Reserved, Team};
use crate::plan::{Input, Lora, MAX_PROJECTIONS, Mode, Op, Plan, Rotation, Value};
use crate::profile::Profile;
use crate::simd::Target;

pub(crate) struct Cpu {
    plan: Arc<Plan>,
    workers: Workers,
    slots: Vec<Reserved<f32>>,
    products: Products,
    angles: Angles,
    kv: KvStore,
    attention: Attention,
    recurrent: Recurrent,
}

impl Cpu {
    pub fn new(
        plan: Arc<Plan>,
        mut rotations: Vec<Rotation>,
        limits: Limits,
        target: Target,
    ) -> Result<Self> {
        let Limits {
            batch_len, threads, ..
        } = limits;
        let slot =
            |&width: &usize| Ok(Reserved::new(&[batch_len, width], "scratch")?.with_huge_pages());
        Ok(Self {
            workers: Workers {
                team: Team::new(threads)?,
                target,
            },
            slots: plan.slot_widths.iter().map(slot).collect::<Result<_>>()?,
            products: Products::new(&plan, limits)?,
            angles: Angles::new(rotations.remove(0), batch_len)?,
            kv: KvStore::new(&plan, limits)?,
            attention: Attention::new(&plan, limits)?,
            recurrent: Recurrent::new(&plan, limits)?,
            plan,
        })
    }
}

impl Backend for Cpu {
    fn project(&mut self, _pooled: &[f32], _out: &mut [f32]) -> Result<()> {
        todo!("arch")
    }

    fn set_adapters(&mut self, adapters: &[(Arc<Lora>, f32)]) -> Result<()> {
        self.products.set_adapters(adapters)
    }

    fn run(&mut self, pass: &Pass, logits: &mut [f32], profile: &mut Profile) -> Result<()> {
        let Self {
            plan,
            workers,
            slots,
            products,
            angles,
            kv,
            attention,
            recurrent,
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
            products.look_up(workers, &plan.embeddings, token as usize, row)?;
        }
        angles.start_pass(pass.batch.runs[0].first_position, pass.tokens.len());
        profile.record("embed");

        for op in &plan.ops {
            let (first_token, tokens) = (values.tokens.start, values.tokens.len());
            let run = pass.batch.runs[0];
            let runs = &[Run {
                len: tokens,
                first_slot: run.first_slot + first_token,
                ..run
            }];
            let batch = Batch { runs, ..pass.batch };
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
                    activation,
                    gate,
                    up,
                    out,
                } => {
                    let [x, out] = values.rows([input.value, *out]);
                    products.project_gated(
                        workers,
                        (x, input.norm.as_ref()),
                        (gate, *activation),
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
                    kv.store(workers, *layer, batch, [keys, stored]);
                }
                Op::Attend {
                    queries,
                    attend,
                    out,
                } => {
                    let [queries, out] = values.rows([*queries, *out]);
                    attention.run(workers, kv, attend, batch, queries, out);
                }
                Op::HeadLinear { input, heads, out } => {
                    let [x, out] = values.rows([*input, *out]);
                    products.project_heads(workers, x, heads, out);
                }
                Op::Experts {
                    input,
                    scores,
                    mixture,
                    mode,
                    out,
                } => {
                    let [x, scores, out] = values.rows([input.value, *scores, *out]);
                    products.mix_experts(
                        workers,
                        (x, input.norm.as_ref()),
                        scores,
                        mixture,
                        *mode,
                        out,
                    );
                }
                Op::Convolve { value, convolution } => {
                    let [rows] = values.rows([*value]);
                    recurrent.convolve(workers, convolution, batch, rows);
                }
                Op::DeltaRule {
                    input,
                    alphas,
                    betas,
                    rule,
                    out,
                } => {
                    let [x, alphas, betas, out] = values.rows([*input, *alphas, *betas, *out]);
                    recurrent.delta_rule(workers, rule, batch, [x, alphas, betas], out);
                }
                Op::KeepOutputs if logits.is_empty() => return Ok(()),
                Op::KeepOutputs => {
                    values.tokens.start = values.tokens.end - logits.len() / plan.vocab_size()
                }
            }
            profile.record(op.name());
        }
        let (Input { value, norm }, Some(matrix)) = (&plan.last, &plan.head) else {
            todo!("arch")
        };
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
