//! Runs a phase of products, and gives each chunk its finished sums: scaled, adapted and biased.

use std::ops::Range;

use super::chunk::{CHUNK_TOKENS, Chunk, add};
use super::low_rank::LowRank;
use crate::cpu::activations::Activations;
use crate::cpu::matmul::{PanelScratch, PanelSums, multiply};
use crate::cpu::nonlinear::activate;
use crate::cpu::workers::{Scratch, Workers};
use crate::error::Result;
use crate::plan::{Activation, Matrix};
use crate::simd::{Lanes, Simd, Target, dispatch};

/// One of the matrices of a phase.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    /// Its place among those given to [`Multiplier::begin`].
    pub index: usize,
    pub matrix: &'a Matrix,
    pub bias: Option<&'a [f32]>,
}

impl<'a> Operand<'a> {
    pub fn unbiased(index: usize, matrix: &'a Matrix) -> Self {
        Self {
            index,
            matrix,
            bias: None,
        }
    }
}

pub struct Multiplier {
    panels: Scratch<PanelScratch>,
    sums: Scratch<PanelSums>,
    pub low_rank: Option<LowRank>,
}

impl Multiplier {
    pub fn new(workers: usize) -> Result<Self> {
        Ok(Self {
            panels: Scratch::new(workers, &[1])?,
            sums: Scratch::new(workers, &[2, CHUNK_TOKENS])?,
            low_rank: None,
        })
    }

    /// All that read the input of `matrices`: they, and the first factors of their adapters.
    pub fn readers<'a, 'b: 'a>(
        &'a self,
        matrices: impl Iterator<Item = &'b Matrix> + Clone,
    ) -> impl Iterator<Item = &'a Matrix> + Clone {
        // The closure shortens the lifetime to that of the adapters' own matrices.
        let matrices = matrices.map(|matrix| -> &'a Matrix { matrix });
        let adapted = matrices.clone();
        let factors = self.low_rank.iter().flat_map(move |low_rank| {
            let changes = adapted.clone().flat_map(|matrix| low_rank.changes(matrix));
            changes.map(|(change, _)| &change.a)
        });
        matrices.chain(factors)
    }

    /// Names the matrices of the next phase, each with the tokens of `x` that it multiplies.
    pub fn begin<'a>(
        &mut self,
        workers: &mut Workers,
        x: &Activations,
        operands: impl Iterator<Item = (&'a Matrix, Range<usize>)>,
    ) {
        if let Some(low_rank) = &mut self.low_rank {
            low_rank.reduce(workers, x, operands);
        }
    }

    /// Calls `job` with each index under `count`, and the worker that it fell to.
    pub fn run(
        &self,
        workers: &mut Workers,
        x: &Activations,
        count: usize,
        job: impl Fn(usize, &mut Worker) + Sync,
    ) {
        let target = workers.target;
        workers.team.run(count, &|index, id| {
            let mut worker = Worker {
                kernel: Kernel {
                    target,
                    id,
                    x,
                    low_rank: self.low_rank.as_ref(),
                    panel: &mut self.panels.of(id)[0],
                },
                sums: &mut self.sums.of(id),
            };
            job(index, &mut worker);
        });
    }
}

/// One thread's part in a phase.
pub struct Worker<'a> {
    kernel: Kernel<'a>,
    sums: &'a mut [PanelSums],
}

impl Worker<'_> {
    /// The sums of each of the chunk's tokens.
    pub fn product(&mut self, operand: Operand, chunk: &Chunk) -> &[PanelSums] {
        let sums = &mut self.sums[..chunk.tokens.len()];
        self.kernel.compute(operand, chunk, sums);
        sums
    }

    /// `activation(gate(x)) * up(x)` for each of the chunk's tokens.
    pub fn gated_product(
        &mut self,
        activation: Activation,
        [gate, up]: [Operand; 2],
        chunk: &Chunk,
    ) -> &[PanelSums] {
        let tokens = chunk.tokens.len();
        let (gates, ups) = self.sums[..2 * tokens].split_at_mut(tokens);
        self.kernel.compute(gate, chunk, gates);
        self.kernel.compute(up, chunk, ups);
        let (gates, results) = (gates.as_flattened(), ups.as_flattened_mut());
        dispatch!(self.kernel.target, s => apply_gates(s, activation, gates, results));
        ups
    }
}

struct Kernel<'a> {
    target: Target,
    id: usize,
    x: &'a Activations,
    low_rank: Option<&'a LowRank>,
    panel: &'a mut PanelScratch,
}

impl Kernel<'_> {
    fn compute(&mut self, operand: Operand, chunk: &Chunk, sums: &mut [PanelSums]) {
        let matrix = operand.matrix;
        multiply(
            self.target,
            (matrix, chunk.panel),
            (self.x, chunk.tokens.clone()),
            self.panel,
            sums,
        );
        scale(sums.as_flattened_mut(), matrix.stored_scale);
        if let Some(low_rank) = self.low_rank {
            low_rank.expand(self.target, self.id, operand.index, chunk, sums);
        }
        scale(sums.as_flattened_mut(), matrix.scale);
        if let Some(bias) = operand.bias {
            sums.iter_mut()
                .for_each(|sums| add(sums, &bias[chunk.rows(matrix)]));
        }
    }
}

pub fn scale(values: &mut [f32], factor: f32) {
    if factor != 1.0 {
        values.iter_mut().for_each(|value| *value *= factor);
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
