//! The operations that are matrix products: divides them into chunks and finishes their sums.
#![allow(unsafe_code)]

mod chunk;
mod experts;
mod heads;
mod low_rank;
mod multiplier;
mod routing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::activations::Activations;
use super::workers::Workers;
use crate::backend::Limits;
use crate::error::Result;
use crate::plan::{
    Activation, Affine, Lora, MAX_PROJECTIONS, Matrix, Mixture, Mode, Norm, Op, Plan,
};
use crate::quant::dequantize;
use chunk::{Chunk, Rows, panels};
use experts::Experts;
use heads::Heads;
use low_rank::{LowRank, with_factors};
use multiplier::{Multiplier, Operand};
use routing::Choice;

/// A matrix, its bias and the rows that take its result.
pub struct Projection<'a> {
    matrix: &'a Matrix,
    bias: Option<&'a [f32]>,
    out: Rows<'a>,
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
            out: Rows::new(out, matrix.rows),
        }
    }

    fn operand(&self, index: usize) -> Operand<'a> {
        Operand {
            index,
            matrix: self.matrix,
            bias: self.bias,
        }
    }
}

/// The tokens' rows, and the norm to apply first.
pub type Source<'a> = (&'a [f32], Option<&'a Norm>);

/// The memory that matrix products work in.
pub struct Products {
    x: Activations,
    multiplier: Multiplier,
    experts: Experts,
    heads: Heads,
}

impl Products {
    /// Each of `adapters` is applied with its scale.
    pub fn new(plan: &Plan, limits: Limits, adapters: &[(Arc<Lora>, f32)]) -> Result<Self> {
        let (mut mixtures, mut heads) = (Vec::new(), Vec::new());
        for op in &plan.ops {
            match op {
                Op::Experts { mixture, .. } => mixtures.push(mixture),
                Op::HeadLinear { heads: all, .. } => heads.push(&all[..]),
                _ => {}
            }
        }
        let room = (limits.batch_len, limits.threads);
        Self::for_weights(&plan.matrices(), &mixtures, &heads, adapters, room)
    }

    #[cfg(feature = "tools")]
    pub fn for_matrices(matrices: &[&Matrix], batch_len: usize, workers: usize) -> Result<Self> {
        Self::for_weights(matrices, &[], &[], &[], (batch_len, workers))
    }

    fn for_weights(
        matrices: &[&Matrix],
        mixtures: &[&Mixture],
        heads: &[&[Matrix]],
        adapters: &[(Arc<Lora>, f32)],
        (batch_len, workers): (usize, usize),
    ) -> Result<Self> {
        let all_experts = mixtures.iter().flat_map(|mixture| &mixture.experts);
        let gated = all_experts.flat_map(|expert| [&expert.gate, &expert.up]);
        let inputs = with_factors(adapters, matrices.iter().copied().chain(gated))?;
        let experts = Experts::new(mixtures, adapters, batch_len, workers)?;
        let heads = Heads::new(heads, adapters, batch_len)?;
        let mut multiplier = Multiplier::new(workers)?;
        if !adapters.is_empty() {
            let dense = (MAX_PROJECTIONS, MAX_PROJECTIONS.saturating_mul(batch_len));
            let phases = [experts.largest_phase(), heads.largest_phase()].into_iter();
            let room = phases.fold(dense, |room, phase| {
                (room.0.max(phase.0), room.1.max(phase.1))
            });
            multiplier.low_rank = Some(LowRank::new(adapters, room, workers)?);
        }
        Ok(Self {
            x: Activations::new(&inputs, batch_len)?,
            multiplier,
            experts,
            heads,
        })
    }

    /// Sets `out` to a row of `table`, with its scale and any adapters.
    pub fn look_up(
        &mut self,
        workers: &mut Workers,
        table: &Matrix,
        row: usize,
        out: &mut [f32],
    ) -> Result<()> {
        dequantize(table.ty, table.row(row), out)?;
        multiplier::scale(out, table.stored_scale);
        if let Some(low_rank) = &mut self.multiplier.low_rank {
            low_rank.add_to_row(workers, table, row, out)?;
        }
        multiplier::scale(out, table.scale);
        Ok(())
    }

    /// Applies each matrix to its own equal share of each row.
    pub fn project_heads(
        &mut self,
        workers: &mut Workers,
        rows: &[f32],
        heads: &[Matrix],
        out: &mut [f32],
    ) {
        self.heads
            .project(workers, &mut self.multiplier, rows, heads, out);
    }

    /// Puts in `out` the weighted sum of the experts that `scores` choose for each token.
    pub fn mix_experts(
        &mut self,
        workers: &mut Workers,
        source: Source,
        scores: &[f32],
        mixture: &Mixture,
        mode: Mode,
        out: &mut [f32],
    ) {
        self.mix_watched(workers, source, scores, mixture, (mode, out), |_, _, _| {});
    }

    /// The same, and shows `watch` runs of one expert's choices, in the order of their tokens, with
    /// the input of its down projection for each.
    pub fn mix_watched(
        &mut self,
        workers: &mut Workers,
        (rows, norm): Source,
        scores: &[f32],
        mixture: &Mixture,
        (mode, out): (Mode, &mut [f32]),
        watch: impl FnMut(&mut Workers, &[Choice], &[f32]),
    ) {
        let Self {
            x,
            multiplier,
            experts,
            ..
        } = self;
        experts.router.route(workers, mixture, scores);
        if workers.team.is_stopped() {
            return;
        }
        let chosen = experts.router.chosen().flat_map(|(index, _)| {
            let expert = &mixture.experts[index];
            [&expert.gate, &expert.up]
        });
        x.prepare(workers, rows, norm, multiplier.readers(chosen));
        if mode == Mode::Set {
            out.fill(0.0);
        }
        experts.add_chosen(workers, multiplier, x, mixture, out, watch);
    }

    /// Readies one input for all of `matrices`, which become the operands in order.
    fn begin<'a>(
        &mut self,
        workers: &mut Workers,
        (rows, norm): Source,
        matrices: impl Iterator<Item = &'a Matrix> + Clone,
    ) {
        let Self { x, multiplier, .. } = self;
        x.prepare(workers, rows, norm, multiplier.readers(matrices.clone()));
        multiplier.begin(workers, x, matrices.map(|matrix| (matrix, 0..x.tokens())));
    }

    /// Applies up to [`MAX_PROJECTIONS`] projections to one input, in one phase.
    pub fn project<'a>(
        &mut self,
        workers: &mut Workers,
        source: Source,
        projections: impl IntoIterator<Item = Projection<'a>>,
        mode: Mode,
    ) {
        let mut projections = projections.into_iter();
        let projections: [_; MAX_PROJECTIONS] = std::array::from_fn(|_| projections.next());
        let matrices = projections
            .iter()
            .flatten()
            .map(|projection| projection.matrix);
        self.begin(workers, source, matrices.clone());
        let (all_panels, tokens) = (matrices.map(panels).sum(), self.x.tokens());
        let count = Chunk::count(all_panels, tokens);
        self.multiplier
            .run(workers, &self.x, count, |index, worker| {
                let mut chunk = Chunk::new(index, all_panels, tokens);
                for (index, projection) in projections.iter().flatten().enumerate() {
                    if let Some(later) = chunk.panel.checked_sub(panels(projection.matrix)) {
                        chunk.panel = later;
                        continue;
                    }
                    let sums = worker.product(projection.operand(index), &chunk);
                    let columns = chunk.rows(projection.matrix);
                    // SAFETY: each index names a different chunk of one projection, and runs once.
                    return unsafe {
                        projection
                            .out
                            .write(chunk.tokens.start, columns, sums, mode)
                    };
                }
            });
    }

    /// Sets the rows of `up` to `activation(gate(x)) * up(x)`.
    pub fn project_gated(
        &mut self,
        workers: &mut Workers,
        source: Source,
        (gate, activation): (&Affine, Activation),
        up: Projection,
    ) {
        self.begin(workers, source, [&gate.matrix, up.matrix].into_iter());
        let gate = Operand {
            index: 0,
            matrix: &gate.matrix,
            bias: gate.bias.as_deref(),
        };
        let (panels, tokens) = (panels(up.matrix), self.x.tokens());
        let count = Chunk::count(panels, tokens);
        self.multiplier
            .run(workers, &self.x, count, |index, worker| {
                let chunk = Chunk::new(index, panels, tokens);
                let sums = worker.gated_product(activation, [gate, up.operand(1)], &chunk);
                // SAFETY: each index names a different chunk, and runs once.
                unsafe {
                    up.out
                        .write(chunk.tokens.start, chunk.rows(up.matrix), sums, Mode::Set)
                };
            });
    }
}
