//! Runs a plan that belongs to no model, so that two backends can be compared on it.

use std::sync::Arc;

use super::Recipe;
use crate::Token;
use crate::backend::{Backend, Batch, Limits, Output, Pass, Run};
use crate::cache::Cache;
use crate::error::{Result, try_copy, try_filled};
use crate::os::Interrupt;
use crate::plan::{Matrix, Plan};
use crate::profile::Profile;
use crate::quant::{TensorType, dequantize};

const VOCAB_SIZE: usize = 13;

pub struct Trial<B> {
    pub backend: B,
    pub cache: Cache,
    plan: Arc<Plan>,
    threads: usize,
}

impl Recipe {
    /// For `plan` and one sequence of up to `len` tokens.
    pub(super) fn for_trial(&self, plan: Plan, len: usize) -> Result<Self> {
        Ok(Self {
            rotations: plan
                .ropes
                .iter()
                .map(|rope| rope.rotation(len))
                .collect::<Result<_>>()?,
            plan: Arc::new(plan),
            limits: Limits {
                context_len: len,
                batch_len: len,
                sequences: 1,
                snapshots: 0,
                ..self.limits
            },
            ..self.clone()
        })
    }
}

impl<B: Backend> Trial<B> {
    pub fn new(backend: B, recipe: &Recipe) -> Result<Self> {
        let plan = Arc::clone(&recipe.plan);
        Ok(Self {
            backend,
            cache: Cache::new(
                &plan.kv_layers,
                !plan.state_lens.is_empty(),
                recipe.limits.capacity(),
            )?,
            plan,
            threads: recipe.limits.threads,
        })
    }

    /// Each of `runs` is a sequence, the tokens that it gains, and how many of them give an output.
    pub fn pass(&mut self, runs: &[[usize; 3]], output: Output) -> Result<Vec<f32>> {
        let runs = Vec::from_iter(runs.iter().map(|&[sequence, len, outputs]| Run {
            sequence,
            len,
            first_slot: self.cache.len(sequence),
            first_position: self.cache.len(sequence),
            outputs,
        }));
        let tokens = runs.iter().flat_map(|run| {
            let slots = run.first_slot..run.first_slot + run.len;
            slots.map(|slot| ((slot + slot / 5 + 3 * run.sequence) % VOCAB_SIZE) as Token)
        });
        let width = match (output, &self.plan.head) {
            (Output::Logits, Some(head)) => head.matrix.rows,
            _ => self.plan.last.value.width,
        };
        let rows: usize = runs.iter().map(|run| run.outputs).sum();
        let mut out = try_filled(0.0, rows * width, "a self-test")?;
        self.cache
            .claim(runs.iter().map(|run| (run.sequence, run.len)))?;
        let pass = Pass {
            tokens: &Vec::from_iter(tokens),
            batch: Batch {
                runs: &runs,
                cache: &self.cache,
            },
            output,
            threads: self.threads,
            interrupt: &Interrupt::default(),
        };
        self.backend.run(&pass, &mut out, &mut Profile::default())?;
        self.cache.publish();
        Ok(out)
    }
}

fn floats_matrix(rows: usize, floats: &[f32]) -> Result<Matrix> {
    let bytes: Vec<u8> = try_copy(bytemuck::cast_slice(floats), "a self-test")?;
    Ok(Matrix::new(
        TensorType::F32,
        rows,
        floats.len() / rows,
        bytes.into(),
    ))
}

/// The same weights in F32.
pub fn as_floats(matrix: &Matrix) -> Result<Matrix> {
    let mut floats = try_filled(0.0, matrix.rows * matrix.columns, "a self-test")?;
    dequantize(matrix.ty, &matrix.data, &mut floats)?;
    let exact = floats_matrix(matrix.rows, &floats)?;
    Ok(Matrix {
        ty: exact.ty,
        data: exact.data,
        ..*matrix
    })
}

/// Numbers between -1 and 1 with no pattern to speak of.
pub fn embeddings(width: usize) -> Result<Matrix> {
    let mut floats = try_filled(0.0, VOCAB_SIZE * width, "a self-test")?;
    let mut state = 1_u32;
    for number in &mut floats {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        *number = state as i32 as f32 / i32::MAX as f32;
    }
    floats_matrix(VOCAB_SIZE, &floats)
}

/// The greatest distance between two rows, relative to the typical length of a row.
pub fn worst_error(found: &[f32], expected: &[f32], width: usize) -> f32 {
    let square = |x: f32| f64::from(x).powi(2);
    let typical =
        expected.iter().copied().map(square).sum::<f64>() / (expected.len() / width) as f64;
    let rows = found.chunks(width).zip(expected.chunks(width));
    let distances =
        rows.map(|(found, expected)| found.iter().zip(expected).map(|(a, b)| square(a - b)).sum());
    (distances.fold(0.0, f64::max) / (typical + 1e-30)).sqrt() as f32
}
