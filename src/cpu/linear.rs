//! The operations that are matrix products: divides them into chunks and finishes their sums.
#![allow(unsafe_code)]

use std::ops::Range;

use super::activations::Activations;
use super::disjoint::Disjoint;
use super::matmul::{PanelScratch, PanelSums, multiply};
use super::nonlinear::activate;
use super::workers::{Scratch, Workers};
use crate::backend::Limits;
use crate::error::Result;
use crate::plan::{Activation, Affine, Lora, MAX_PROJECTIONS, Matrix, Mixture, Mode, Norm, Plan};
use crate::quant::dequantize;
use crate::simd::{Lanes, PANEL_ROWS, Simd, Target, dispatch};
use std::sync::Arc;

/// Enough tokens to make unpacking a panel cheap, and few enough that their sums stay cached.
const CHUNK_TOKENS: usize = 256;

/// A matrix, its bias and the rows that take its result.
pub struct Projection<'a> {
    matrix: &'a Matrix,
    bias: Option<&'a [f32]>,
    out: Disjoint<'a, f32>,
}

impl<'a> Projection<'a> {
    pub fn new(weights: &'a Affine, out: &'a mut [f32]) -> Self {
        Self {
            bias: weights.bias.as_deref(),
            ..Self::unbiased(&weights.matrix, out)
        }
    }

    pub fn unbiased(matrix: &'a Matrix, out: &'a mut [f32]) -> Self {
        Self {
            matrix,
            bias: None,
            out: Disjoint::new(out),
        }
    }

    /// # Safety
    /// No other thread may be writing this chunk.
    unsafe fn write(&self, chunk: &Chunk, sums: &[PanelSums], mode: Mode) {
        let rows = chunk.rows(self.matrix);
        for (token, sums) in chunk.tokens.clone().zip(sums) {
            // SAFETY: the caller keeps these rows of these tokens to this thread.
            let out = unsafe {
                self.out
                    .part(token * self.matrix.rows + rows.start, rows.len())
            };
            match (mode, <&mut PanelSums>::try_from(&mut *out)) {
                (Mode::Set, Ok(whole)) => *whole = *sums,
                (Mode::Set, Err(_)) => out.copy_from_slice(&sums[..rows.len()]),
                (Mode::Add, _) => add(out, sums),
            }
        }
    }
}

/// The tokens' rows, and the norm to apply first.
pub type Source<'a> = (&'a [f32], Option<&'a Norm>);

/// One panel of rows, for some of the tokens.
struct Chunk {
    panel: usize,
    tokens: Range<usize>,
}

impl Chunk {
    fn count(panels: usize, tokens: usize) -> usize {
        panels * tokens.div_ceil(CHUNK_TOKENS)
    }

    /// Neighbouring chunks have neighbouring panels, so that a worker reads the file in order.
    fn new(index: usize, panels: usize, tokens: usize) -> Self {
        let run = tokens.div_ceil(tokens.div_ceil(CHUNK_TOKENS));
        let first = index / panels * run;
        Self {
            panel: index % panels,
            tokens: first..tokens.min(first + run),
        }
    }

    fn rows(&self, matrix: &Matrix) -> Range<usize> {
        self.panel * PANEL_ROWS..matrix.rows.min((self.panel + 1) * PANEL_ROWS)
    }
}

fn panels(matrix: &Matrix) -> usize {
    matrix.rows.div_ceil(PANEL_ROWS)
}

fn add(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut()
        .zip(terms)
        .for_each(|(sum, term)| *sum += term);
}

/// The memory that matrix products work in.
pub struct Products {
    x: Activations,
    panels: Scratch<PanelScratch>,
    sums: Scratch<PanelSums>,
}

impl Products {
    pub fn new(plan: &Plan, limits: Limits) -> Result<Self> {
        Self::for_matrices(&plan.matrices(), limits.batch_len, limits.threads)
    }

    /// Replaces the adapters, each with its scale. After an error the old ones still apply.
    pub fn set_adapters(&mut self, _plan: &Plan, _adapters: &[(Arc<Lora>, f32)]) -> Result<()> {
        todo!("products")
    }

    /// Sets `out` to a row of `table`, with its scale and any adapters.
    pub fn look_up(&mut self, table: &Matrix, row: usize, out: &mut [f32]) -> Result<()> {
        dequantize(table.ty, table.row(row), out)?;
        out.iter_mut().for_each(|value| *value *= table.scale);
        Ok(())
    }

    pub fn project_heads(
        &mut self,
        _workers: &mut Workers,
        _rows: &[f32],
        _heads: &[Matrix],
        _out: &mut [f32],
    ) {
        todo!("products")
    }

    pub fn mix_experts(
        &mut self,
        _workers: &mut Workers,
        _source: Source,
        _scores: &[f32],
        _mixture: &Mixture,
        _mode: Mode,
        _out: &mut [f32],
    ) {
        todo!("products")
    }

    pub fn for_matrices(matrices: &[&Matrix], batch_len: usize, workers: usize) -> Result<Self> {
        Ok(Self {
            x: Activations::new(matrices, batch_len)?,
            panels: Scratch::new(workers, &[1])?,
            sums: Scratch::new(workers, &[2, CHUNK_TOKENS])?,
        })
    }

    fn compute(
        &self,
        target: Target,
        worker: usize,
        weights: (&Matrix, Option<&[f32]>),
        chunk: &Chunk,
        sums: &mut [PanelSums],
    ) {
        let (matrix, bias) = weights;
        let scratch = &mut self.panels.of(worker)[0];
        multiply(
            target,
            (matrix, chunk.panel),
            (&self.x, chunk.tokens.clone()),
            scratch,
            sums,
        );
        if matrix.scale != 1.0 {
            sums.as_flattened_mut()
                .iter_mut()
                .for_each(|sum| *sum *= matrix.scale);
        }
        if let Some(bias) = bias {
            sums.iter_mut()
                .for_each(|sums| add(sums, &bias[chunk.rows(matrix)]));
        }
    }

    /// Applies up to [`MAX_PROJECTIONS`] projections to one input, in one phase.
    pub fn project<'a>(
        &mut self,
        workers: &mut Workers,
        (rows, norm): Source,
        projections: impl IntoIterator<Item = Projection<'a>>,
        mode: Mode,
    ) {
        let mut projections = projections.into_iter();
        let projections: [_; MAX_PROJECTIONS] = std::array::from_fn(|_| projections.next());
        let matrices = projections
            .iter()
            .flatten()
            .map(|projection| projection.matrix);
        self.x.prepare(workers, rows, norm, matrices.clone());
        let (all_panels, target) = (matrices.map(panels).sum(), workers.target);
        workers.team.run(
            Chunk::count(all_panels, self.x.tokens()),
            &|index, worker| {
                let mut chunk = Chunk::new(index, all_panels, self.x.tokens());
                for projection in projections.iter().flatten() {
                    if let Some(later) = chunk.panel.checked_sub(panels(projection.matrix)) {
                        chunk.panel = later;
                        continue;
                    }
                    let sums = &mut self.sums.of(worker)[..chunk.tokens.len()];
                    self.compute(
                        target,
                        worker,
                        (projection.matrix, projection.bias),
                        &chunk,
                        sums,
                    );
                    // SAFETY: each index names a different chunk of one projection, and runs once.
                    return unsafe { projection.write(&chunk, sums, mode) };
                }
            },
        );
    }

    /// Sets the rows of `up` to `activation(gate(x)) * up(x)`.
    pub fn project_gated(
        &mut self,
        workers: &mut Workers,
        (rows, norm): Source,
        (gate, activation): (&Affine, Activation),
        up: Projection,
    ) {
        self.x
            .prepare(workers, rows, norm, [&gate.matrix, up.matrix].into_iter());
        let target = workers.target;
        workers.team.run(Chunk::count(panels(up.matrix), self.x.tokens()), &|index, worker| {
            let chunk = Chunk::new(index, panels(up.matrix), self.x.tokens());
            let mut sums = self.sums.of(worker);
            let (gates, ups) = sums[..2 * chunk.tokens.len()].split_at_mut(chunk.tokens.len());
            self.compute(target, worker, (&gate.matrix, gate.bias.as_deref()), &chunk, gates);
            self.compute(target, worker, (up.matrix, up.bias), &chunk, ups);
            dispatch!(target, s => apply_gates(s, activation, gates.as_flattened(), ups.as_flattened_mut()));
            // SAFETY: each index names a different chunk, and runs once.
            unsafe { up.write(&chunk, ups, Mode::Set) };
        });
    }
}

fn apply_gates<S: Simd>(s: S, activation: Activation, gates: &[f32], ups: &mut [f32]) {
    s.vectorize(
        #[inline(always)]
        move || {
            let w = s.wide();
            for (gate, up) in gates
                .chunks_exact(S::Wide::LANES)
                .zip(ups.chunks_exact_mut(S::Wide::LANES))
            {
                w.store(w.mul(activate(w, activation, w.load(gate)), w.load(up)), up);
            }
        },
    );
}
