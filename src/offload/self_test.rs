//! Checks a device against the CPU before it is trusted. Some drivers give wrong numbers and no error.

use std::sync::Arc;

use super::folder::Checks;
use super::split::Split;
use super::trial::{Trial, as_floats, worst_error};
use super::{Recipe, specimens};
use crate::backend::{Backend, Output};
use crate::error::{Result, ensure, try_reserve};
use crate::gpu::GpuTiles;
use crate::plan::{Activation, CacheType, Input, Matrix, Op, Part, Plan};
use crate::vulkan::{Device, Settings};

/// The tokens and the outputs of each pass: every size that has a kernel of its own.
const PASSES: &[[usize; 2]] = &[[9, 9], [3, 3], [1, 1]];
/// These also pass a page's end, and then are long enough to be cut into pieces.
const ATTENTION_PASSES: &[[usize; 2]] = &[[128, 9], [12, 9], [1, 1]];
/// With `MOST_ROWS`, the first nearly fills a tile, of which each subgroup computes its own part.
const PRODUCT_PASSES: &[[usize; 2]] = &[[63, 63], [3, 3], [1, 1]];
const MOST_ROWS: usize = 64;
const TOLERANCE: f32 = 0.01;

/// A product as its pipelines know it.
#[derive(Clone, Copy)]
struct Product<'a> {
    matrix: &'a Matrix,
    is_normed: bool,
    gate: Option<Activation>,
}

/// Whatever `checks` has is not tried again, which also spares the model's later layers.
pub fn run(
    recipe: &Recipe,
    device: &Arc<Device>,
    part: &Part,
    settings: Settings,
    checks: &mut Checks,
) -> Result<()> {
    let (plan, mut tester) = (
        &recipe.plan,
        Tester {
            recipe,
            device,
            settings,
            checks,
        },
    );
    let ops = Vec::from_iter(
        plan.legs(part)
            .into_iter()
            .flat_map(|leg| &plan.ops[leg.ops]),
    );
    let head = plan.head.iter().filter(|_| part.has_output);
    let head = head.map(|head| Product::of(&head.matrix, Some(&plan.last), None));
    for product in head.chain(ops.iter().flat_map(|op| products(op))) {
        tester.product(product)?;
    }
    tester.check("norm", "", PASSES, TOLERANCE, &|_| specimens::rows())?;
    ops.into_iter().try_for_each(|op| tester.other(op))
}

struct Tester<'a> {
    recipe: &'a Recipe,
    device: &'a Arc<Device>,
    settings: Settings,
    checks: &'a mut Checks,
}

impl Tester<'_> {
    fn product(
        &mut self,
        Product {
            matrix,
            is_normed,
            gate,
        }: Product,
    ) -> Result<()> {
        let (tiles, imports) = (self.settings.tiles, self.device.imports());
        let subject = format!("product with {} weights", matrix.ty);
        let kind = format!("{tiles} {imports} {} {is_normed} {gate:?}", matrix.columns);
        let tolerance = if tiles == GpuTiles::IntegerDot {
            3.0 * TOLERANCE
        } else {
            TOLERANCE
        };
        self.check(&subject, &kind, PRODUCT_PASSES, tolerance, &|is_for_cpu| {
            let stored = matrix.slice(0..matrix.rows.min(MOST_ROWS));
            // The CPU would round the input of quantized weights, and hide a small error.
            let weights = if is_for_cpu {
                as_floats(&stored)?
            } else {
                stored
            };
            specimens::product(weights, is_normed, gate)
        })
    }

    fn other(&mut self, op: &Op) -> Result<()> {
        let Recipe { plan, limits, .. } = self.recipe;
        match op {
            Op::Attend {
                queries, attend, ..
            } => {
                let types = [limits.key_type, limits.value_type];
                let kind = format!(
                    "{} {:?} {types:?}",
                    queries.width, plan.kv_layers[attend.layer]
                );
                // The two backends do not round to quite the same codes.
                let tolerance = if types == [CacheType::F16; 2] {
                    TOLERANCE
                } else {
                    0.15
                };
                let make = |_| specimens::attention(plan, queries.width, attend);
                self.check("attention", &kind, ATTENTION_PASSES, tolerance, &make)
            }
            &Op::Rope { rope, .. } => self.check("RoPE", "", PASSES, TOLERANCE, &|_| {
                specimens::rope(&plan.ropes[rope])
            }),
            Op::Experts { mixture, .. } => {
                let (count, used) = (mixture.experts.len(), mixture.routing.used);
                // Enough tokens to be listed by expert.
                let passes = [[(4 * count / used).clamp(8, 256) + 1; 2], [1, 1]];
                let kind = format!("{count} {used} {:?}", mixture.routing.gating);
                self.check("routing", &kind, &passes, TOLERANCE, &|_| {
                    specimens::routing(mixture)
                })
            }
            Op::Convolve { convolution, .. } => {
                let kind = (convolution.taps.len() / convolution.channels).to_string();
                self.check("convolution", &kind, PASSES, TOLERANCE, &|_| {
                    specimens::convolution(convolution)
                })
            }
            Op::DeltaRule { input, rule, .. } => {
                let make = |_| specimens::delta_rule(rule, input.width);
                self.check(
                    "delta rule",
                    &rule.key_len.to_string(),
                    PASSES,
                    TOLERANCE,
                    &make,
                )
            }
            _ => Ok(()),
        }
    }

    /// `make` gives the plan for the CPU, or else for the device.
    fn check(
        &mut self,
        subject: &str,
        kind: &str,
        passes: &[[usize; 2]],
        tolerance: f32,
        make: &dyn Fn(bool) -> Result<Plan>,
    ) -> Result<()> {
        self.checks
            .ensure(self.device, &format!("{subject} {kind}"), || {
                let len = passes.iter().map(|pass| pass[0]).sum();
                let cpu = self.recipe.for_trial(make(true)?, len)?;
                let expected = outputs(cpu.cpu(cpu.plan.ops.len())?, &cpu, passes)?;
                // Damaged weights say nothing about the device.
                if !expected.iter().all(|x| x.is_finite()) {
                    return Ok(());
                }
                let gpu = self.recipe.for_trial(make(false)?, len)?;
                let found = outputs(
                    Split::on(&gpu, self.device, 0, self.settings)?,
                    &gpu,
                    passes,
                )?;
                let error = worst_error(&found, &expected, cpu.plan.last.value.width);
                ensure!(
                    error <= tolerance,
                    Internal,
                    "in a self-test its {subject} differs from the CPU's by {:.0}%",
                    100.0 * error
                );
                Ok(())
            })
    }
}

impl<'a> Product<'a> {
    fn of(matrix: &'a Matrix, input: Option<&Input>, gate: Option<Activation>) -> Self {
        Self {
            matrix,
            is_normed: input.is_some_and(|input| input.norm.is_some()),
            gate,
        }
    }
}

/// Two matrices go through one kernel only if they have one type.
fn fused(gate: &Matrix, up: &Matrix, activation: Activation) -> Option<Activation> {
    (gate.ty == up.ty).then_some(activation)
}

fn products(op: &Op) -> Vec<Product<'_>> {
    let (input, gate) = match op {
        Op::Linear { input, .. } | Op::AddLinear { input, .. } => (Some(input), None),
        Op::GatedLinear {
            input,
            activation,
            gate,
            up,
            ..
        } => {
            let is_plain = gate.bias.is_none() && up.bias.is_none();
            (
                Some(input),
                fused(&gate.matrix, &up.matrix, *activation).filter(|_| is_plain),
            )
        }
        Op::Experts { input, mixture, .. } => {
            let expert = &mixture.experts[0];
            let gate = fused(&expert.gate, &expert.up, mixture.activation);
            let gated = |matrix| Product::of(matrix, Some(input), gate);
            return vec![
                gated(&expert.gate),
                gated(&expert.up),
                Product::of(&expert.down, None, None),
            ];
        }
        _ => (None, None),
    };
    let matrices = op.matrices().into_iter();
    matrices
        .map(|matrix| Product::of(matrix, input, gate))
        .collect()
}

/// The final states that the passes of one sequence give.
fn outputs(backend: impl Backend, recipe: &Recipe, passes: &[[usize; 2]]) -> Result<Vec<f32>> {
    let (mut trial, mut all) = (Trial::new(backend, recipe)?, Vec::new());
    for &[len, outputs] in passes {
        let states = trial.pass(&[[0, len, outputs]], Output::State)?;
        let total = all.len() + states.len();
        try_reserve(&mut all, total, "the GPU's self-test")?;
        all.extend(states);
    }
    Ok(all)
}
