//! Turns a plan's operations into dispatches, once, so that a pass has only to size them.

mod attention;
mod experts;
mod products;
mod recurrent;
mod rows;
mod tiles;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Device;
use super::commands::Kernel;
use super::descriptors::Descriptors;
use super::inputs::Inputs;
use super::memory::{Arena, Mapped, Region, product};
use super::pages::Pages;
use super::pipelines::Shader;
use super::step::{Extent, MOST_PIECES, Stage, Step};
use super::transfer::Transfer;
use super::weights::Weights;
use crate::backend::{Limits, Output};
use crate::error::{Result, ensure, error, granted};
use crate::gpu::GpuTiles;
use crate::plan::{Activation, Leg, Lora, Mode, Op, Plan, Value};
use products::Flow;
use rows::Formula;
pub use tiles::rounded_bytes;

/// What lasts from one program to the next.
pub struct Storage {
    pub plan: Arc<Plan>,
    pub legs: Vec<Leg>,
    pub limits: Limits,
    pub tiles: GpuTiles,
    pub slots: Vec<Region>,
    pub pages: Pages,
    pub inputs: Inputs,
    pub logits: Region,
    pub logit_rows: usize,
    pub results: Mapped,
}

impl Storage {
    /// The floats in a row of output, and the most rows that come back at once.
    pub fn output_size(&self, output: Output) -> Result<(usize, usize)> {
        match (output, &self.plan.head) {
            (Output::State, _) => Ok((self.plan.last.value.width, self.limits.batch_len)),
            (Output::Logits, Some(head)) => Ok((head.matrix.rows, self.logit_rows)),
            (Output::Logits, None) => Err(error!(
                InvalidArgument,
                "an embedding model gives no logits"
            )),
        }
    }
}

/// Each leg's steps, for one set of adapters.
pub struct Program {
    pub(super) legs: Vec<Vec<Step>>,
    _descriptors: Descriptors,
}

impl Program {
    /// `weights` has the model's own matrices, or gains them.
    pub(super) fn new(
        device: &Arc<Device>,
        storage: &Storage,
        weights: &mut Weights,
        transfer: &mut Transfer,
        adapters: &[(Arc<Lora>, f32)],
    ) -> Result<Self> {
        let mut compiler = Compiler {
            device,
            storage,
            weights,
            transfer,
            adapters,
            adapter_weights: Weights::new(device),
            arena: Arena::new(device),
            scratch: HashMap::new(),
            descriptors: Descriptors::new(device),
            steps: Vec::new(),
            stage: Stage::All,
            name: "",
            rounded: None,
        };
        let legs = storage.legs.iter().map(|leg| compiler.leg(leg));
        let legs = legs.collect::<Result<_>>()?;
        compiler.transfer.flush()?;
        compiler.weights.release_sources();
        Ok(Self {
            legs,
            _descriptors: compiler.descriptors,
        })
    }
}

struct Compiler<'a> {
    device: &'a Device,
    storage: &'a Storage,
    weights: &'a mut Weights,
    transfer: &'a mut Transfer,
    adapters: &'a [(Arc<Lora>, f32)],
    adapter_weights: Weights,
    arena: Arena,
    /// By purpose. What is there lasts only within one operation, so all the layers share it.
    scratch: HashMap<&'static str, Region>,
    descriptors: Descriptors,
    steps: Vec<Step>,
    stage: Stage,
    /// Of the operation that is being added.
    name: &'static str,
    /// What the last of its steps to round an input left in scratch.
    rounded: Option<tiles::Rounded>,
}

/// What a step is made from.
struct Dispatch<'a> {
    shader: Shader,
    constants: &'a [usize],
    /// The shader's bindings are these and then `writes`.
    reads: &'a [&'a Region],
    writes: &'a [&'a Region],
    arguments: &'a [usize],
    grid: [Extent; 3],
    when: RangeInclusive<usize>,
    skips_returned: bool,
    work: u64,
    window: usize,
}

impl Dispatch<'_> {
    /// The rest has defaults: no constants, any number of rows, and no work to speak of.
    fn of(shader: Shader, grid: [Extent; 3]) -> Self {
        Self {
            shader,
            constants: &[],
            reads: &[],
            writes: &[],
            arguments: &[],
            grid,
            when: 1..=usize::MAX,
            skips_returned: false,
            work: 0,
            window: 1,
        }
    }
}

/// A float as an argument.
fn bits(number: f32) -> usize {
    number.to_bits() as usize
}

/// As `nonlinear.glsl` numbers them.
fn activation_code(activation: Activation) -> usize {
    match activation {
        Activation::Sigmoid => 0,
        Activation::Silu => 1,
        Activation::Gelu => 2,
        Activation::ExactGelu => 3,
    }
}

impl<'a> Compiler<'a> {
    fn leg(&mut self, leg: &Leg) -> Result<Vec<Step>> {
        self.stage = Stage::All;
        let mut ops = &self.storage.plan.ops[leg.ops.clone()];
        while let Some(op) = ops.first() {
            (self.name, self.rounded) = (op.name(), None);
            ops = &ops[self.add(ops)?..];
        }
        if leg.has_output {
            self.finish()?;
        }
        Ok(std::mem::take(&mut self.steps))
    }

    /// Adds the steps of the first operation, or of a few together, and gives how many it took.
    fn add(&mut self, ops: &'a [Op]) -> Result<usize> {
        match &ops[0] {
            Op::Linear { input, outputs } => {
                for (weights, out) in outputs {
                    self.affine(weights, self.flow(input, *out, Mode::Set))?;
                }
            }
            Op::AddLinear {
                input,
                weights,
                sum,
            } => self.affine(weights, self.flow(input, *sum, Mode::Add))?,
            Op::GatedLinear {
                input,
                activation,
                gate,
                up,
                out,
            } => {
                let (flow, biases) = (self.flow(input, *out, Mode::Set), [&gate.bias, &up.bias]);
                self.gated(
                    &[[&gate.matrix, &up.matrix]],
                    biases.map(Option::as_deref),
                    *activation,
                    flow,
                )?;
            }
            Op::HeadLinear { input, heads, out } => self.head_linear(*input, heads, *out)?,
            Op::Experts {
                input,
                scores,
                mixture,
                mode,
                out,
            } => self.experts(input, *scores, mixture, *mode, *out)?,
            Op::Convolve { value, convolution } => self.convolve(*value, convolution)?,
            Op::DeltaRule {
                input,
                alphas,
                betas,
                rule,
                out,
            } => self.delta_rule([*input, *alphas, *betas], rule, *out)?,
            Op::Map { value, maps } => maps.iter().try_for_each(|map| self.map(*value, map))?,
            Op::Combine {
                value,
                combination,
                other,
            } => {
                let formula = Formula::Combine(*combination, self.slot(*other));
                self.elementwise(self.slot(*value), value.width, formula)?;
            }
            Op::Copy {
                from,
                to,
                heads,
                len,
            } => self.copy(*from, *to, *heads, *len)?,
            &Op::Rope {
                value,
                rope,
                head_len,
                start,
            } => {
                // Queries and keys usually turn alike, one after the other.
                let second = match ops.get(1) {
                    Some(&Op::Rope {
                        value: next,
                        rope: r,
                        head_len: h,
                        start: s,
                    }) if (r, h, s) == (rope, head_len, start) && next.slot != value.slot => {
                        Some(next)
                    }
                    _ => None,
                };
                self.rope((value, second), rope, head_len, start)?;
                return Ok(1 + usize::from(second.is_some()));
            }
            Op::StoreKv {
                layer,
                keys,
                values,
            } => self.store(*layer, *keys, *values)?,
            Op::Attend {
                queries,
                attend,
                out,
            } => self.attend(*queries, attend, *out)?,
            Op::KeepOutputs { live } => self.keep_outputs(live)?,
            Op::LookUp { .. } => return Err(error!(Internal, "tables stay on the CPU")),
        }
        Ok(1)
    }

    fn finish(&mut self) -> Result<()> {
        let Storage { plan, logits, .. } = self.storage;
        (self.name, self.stage) = ("final state", Stage::Last(Output::State));
        if let Some(norm) = &plan.last.norm {
            self.normalise(plan.last.value, norm)?;
        }
        let Some(head) = &plan.head else {
            return Ok(());
        };
        (self.name, self.stage, self.rounded) = ("logits", Stage::Last(Output::Logits), None);
        let (last, width) = (plan.last.value, head.matrix.rows);
        let flow = Flow {
            norm: plan.last.norm.as_ref(),
            skips_returned: true,
            ..Flow::new((self.slot(last), last.width), (logits, width))
        };
        self.affine(head, flow)?;
        plan.logit_cap.map_or(Ok(()), |cap| {
            self.elementwise(logits, width, Formula::Cap(cap))
        })
    }

    fn slot(&self, value: Value) -> &'a Region {
        &self.storage.slots[value.slot]
    }

    /// The tables of the pass.
    fn pass(&self) -> &'a Region {
        &self.storage.inputs.region
    }

    /// Where in those the current rows are described.
    fn table(&self) -> usize {
        match self.stage {
            Stage::All => 0,
            _ => self.storage.inputs.kept_rows_at,
        }
    }

    fn most_rows(&self) -> usize {
        match self.stage {
            Stage::Last(Output::Logits) => self.storage.logit_rows,
            _ => self.storage.limits.batch_len,
        }
    }

    /// Room for as many words as the product of `dims`.
    fn scratch(&mut self, purpose: &'static str, dims: &[usize]) -> Result<Region> {
        let bytes = product(dims).saturating_mul(4);
        if let Some(region) = self
            .scratch
            .get(purpose)
            .filter(|region| region.len() >= bytes)
        {
            return Ok(region.clone());
        }
        let region = self.arena.take(bytes, purpose)?;
        self.scratch.insert(purpose, region.clone());
        Ok(region)
    }

    fn upload(&mut self, floats: &[f32]) -> Result<Region> {
        let region = self
            .arena
            .take(size_of_val(floats) as u64, "a layer's vectors")?;
        self.transfer
            .write(&region, 0, bytemuck::cast_slice(floats))?;
        Ok(region)
    }

    fn push(&mut self, dispatch: Dispatch) -> Result<()> {
        let Dispatch {
            shader, grid, when, ..
        } = dispatch;
        let rows = self.most_rows().min(*when.end());
        if rows < *when.start() {
            return Ok(());
        }
        for (extent, most) in grid.into_iter().zip(self.device.facts.most_workgroups) {
            let count = extent.count(rows, self.storage.limits.sequences, MOST_PIECES);
            ensure!(
                count <= most as usize,
                Unsupported,
                "the {} shader would need {count} workgroups, and the device allows {most}",
                shader.name()
            );
        }
        // Each is a float's bits, or counts what lies in a region.
        let words = |numbers: &[usize]| Vec::from_iter(numbers.iter().map(|&number| number as u32));
        let reads = dispatch.reads.iter().map(|&region| (region.clone(), false));
        let writes = dispatch.writes.iter().map(|&region| (region.clone(), true));
        let regions: Vec<_> = reads.chain(writes).collect();
        let Device { raw, pipelines, .. } = self.device;
        granted(self.steps.try_reserve(1), "the GPU's program")?;
        self.steps.push(Step {
            name: self.name,
            kernel: Kernel {
                pipeline: pipelines.get(raw, shader, &words(dispatch.constants))?,
                set: self
                    .descriptors
                    .set_of(regions.iter().map(|(region, _)| region))?,
                regions,
            },
            arguments: words(dispatch.arguments),
            grid,
            stage: self.stage,
            when,
            skips_returned: dispatch.skips_returned,
            work: dispatch.work,
            window: dispatch.window,
        });
        Ok(())
    }
}
