//! Applies adapters beside the base weights, through the same kernels.
//!
//! A phase of its own first reduces the input by every `a` that the next phase needs. Each chunk of
//! that one then expands its own rows of `b`, while its sums are still in the cache.

use std::ops::Range;
use std::sync::Arc;

use super::chunk::{CHUNK_TOKENS, Chunk, Rows, add_scaled, even_run, panels};
use crate::cpu::activations::{Activations, Forms};
use crate::cpu::matmul::{PanelScratch, PanelSums, multiply};
use crate::cpu::workers::{Scratch, Workers};
use crate::error::{Result, try_collect, try_with_capacity};
use crate::os::Reserved;
use crate::plan::{Change, Lora, Matrix, Mode};
use crate::quant::dequantize;
use crate::simd::{PANEL_ROWS, Simd, Target, dispatch};

/// An `a` is often a single panel, so its tokens are what the threads share.
const REDUCED_TOKENS: usize = 48;

pub struct LowRank {
    adapters: Vec<(Arc<Lora>, f32)>,
    /// Those of the current phase, in the order of their operands and then of their adapters.
    terms: Vec<Term>,
    /// `a(x)`, in a row for each token of each term.
    reduced: Reserved<f32>,
    /// `reduced`, in the forms that each `b` needs.
    prepared: Activations,
    panels: Scratch<PanelScratch>,
    sums: Scratch<PanelSums>,
}

/// One adapter's change to one operand.
struct Term {
    operand: usize,
    change: Change,
    /// The adapter's scale times the change's.
    scale: f32,
    tokens: Range<usize>,
    /// Where the first of `tokens` is among the reduced rows.
    first_row: usize,
}

impl Term {
    fn rows(&self, tokens: &Range<usize>) -> Range<usize> {
        let first = self.first_row + (tokens.start - self.tokens.start);
        first..first + tokens.len()
    }
}

impl LowRank {
    /// No phase may have more than `operands`, or more than `tokens` over all of them.
    pub fn new(
        adapters: &[(Arc<Lora>, f32)],
        (operands, tokens): (usize, usize),
        workers: usize,
    ) -> Result<Self> {
        let changes = adapters
            .iter()
            .flat_map(|(lora, _)| lora.products.iter().chain(lora.tables.iter()));
        let rank = changes.clone().map(Change::rank).max().unwrap_or(0);
        let width = rank.next_multiple_of(PANEL_ROWS);
        let rows = tokens.saturating_mul(adapters.len());
        Ok(Self {
            adapters: adapters.to_vec(),
            terms: try_with_capacity(operands * adapters.len(), "the adapters' terms")?,
            reduced: Reserved::new(&[rows, width], "the adapters' scratch")?,
            prepared: Activations::with_room(changes.map(|change| (&change.b, width)), rows)?,
            panels: Scratch::new(workers, &[1])?,
            sums: Scratch::new(workers, &[CHUNK_TOKENS])?,
        })
    }

    /// Each change to the products of `matrix`, with its adapter's scale.
    pub fn changes<'a>(
        &'a self,
        matrix: &'a Matrix,
    ) -> impl Iterator<Item = (&'a Change, f32)> + Clone {
        changes(&self.adapters, matrix)
    }

    /// Multiplies each operand's tokens by the `a` of each change to its matrix.
    pub fn reduce<'a>(
        &mut self,
        workers: &mut Workers,
        x: &Activations,
        operands: impl Iterator<Item = (&'a Matrix, Range<usize>)>,
    ) {
        self.terms.clear();
        let (mut rows, mut most_panels, mut most_tokens) = (0, 0, 0);
        for (operand, (matrix, tokens)) in operands.enumerate() {
            for (change, scale) in changes(&self.adapters, matrix) {
                self.terms.push(Term {
                    operand,
                    change: change.clone(),
                    scale: scale * change.scale,
                    tokens: tokens.clone(),
                    first_row: rows,
                });
                rows += tokens.len();
                most_panels = most_panels.max(panels(&change.a));
                most_tokens = most_tokens.max(tokens.len());
            }
        }
        let (width, run) = (
            most_panels * PANEL_ROWS,
            even_run(most_tokens, REDUCED_TOKENS),
        );
        let (reduced, target) = (Rows::new(&mut self.reduced, width), workers.target);
        let term_chunks = most_panels * most_tokens.div_ceil(run);
        workers
            .team
            .run(self.terms.len() * term_chunks, &|index, worker| {
                let (term, index) = (&self.terms[index / term_chunks], index % term_chunks);
                let (a, first) = (
                    &term.change.a,
                    term.tokens.start + index / most_panels * run,
                );
                let chunk = Chunk {
                    panel: index % most_panels,
                    tokens: first..term.tokens.end.min(first + run),
                };
                if chunk.tokens.is_empty() {
                    return;
                }
                // Kernels read a little past the rank, so every column there is zero.
                let sums = &mut self.sums.of(worker)[..chunk.tokens.len()];
                let ranks = chunk.rows(a).len();
                if ranks > 0 {
                    let panel = &mut self.panels.of(worker)[0];
                    multiply(
                        target,
                        (a, chunk.panel),
                        (x, chunk.tokens.clone()),
                        panel,
                        sums,
                    );
                }
                sums.iter_mut().for_each(|sums| sums[ranks..].fill(0.0));
                let columns = chunk.panel * PANEL_ROWS..(chunk.panel + 1) * PANEL_ROWS;
                // SAFETY: each index names a different chunk of one term's rows, and runs once.
                unsafe { reduced.write(term.rows(&chunk.tokens).start, columns, sums, Mode::Set) };
            });
        let forms = Forms::of(self.terms.iter().map(|term| &term.change.b));
        let reduced = &self.reduced[..];
        self.prepared
            .prepare_each(workers, forms, (rows, width), None, |row| {
                &reduced[row * width..]
            });
    }

    /// Adds the terms of an operand of the last [`Self::reduce`] to a chunk's sums.
    pub fn expand(
        &self,
        target: Target,
        worker: usize,
        operand: usize,
        chunk: &Chunk,
        sums: &mut [PanelSums],
    ) {
        let first = self.terms.partition_point(|term| term.operand < operand);
        for term in self.terms[first..]
            .iter()
            .take_while(|term| term.operand == operand)
        {
            let chunk = Chunk {
                tokens: term.rows(&chunk.tokens),
                ..*chunk
            };
            let weights = (&term.change.b, term.scale);
            self.add_product(target, worker, weights, chunk, sums.as_flattened_mut());
        }
    }

    /// Adds the changes to one row of a table.
    pub fn add_to_row(
        &mut self,
        workers: &mut Workers,
        table: &Matrix,
        row: usize,
        out: &mut [f32],
    ) -> Result<()> {
        for (lora, scale) in &self.adapters {
            let Some(Change { a, b, scale: own }) = lora.tables.of(table) else {
                continue;
            };
            let reduced = &mut self.reduced[..a.columns];
            dequantize(a.ty, a.row(row), reduced)?;
            self.prepared
                .prepare(workers, reduced, None, [b].into_iter());
            for (panel, out) in out.chunks_mut(PANEL_ROWS).enumerate() {
                let chunk = Chunk {
                    panel,
                    tokens: 0..1,
                };
                self.add_product(workers.target, 0, (b, scale * own), chunk, out);
            }
        }
        Ok(())
    }

    /// Adds a chunk of `scale * b(prepared)` to `out`, which has a panel for each token.
    fn add_product(
        &self,
        target: Target,
        worker: usize,
        (b, scale): (&Matrix, f32),
        chunk: Chunk,
        out: &mut [f32],
    ) {
        let terms = &mut self.sums.of(worker)[..chunk.tokens.len()];
        let panel = &mut self.panels.of(worker)[0];
        multiply(
            target,
            (b, chunk.panel),
            (&self.prepared, chunk.tokens),
            panel,
            terms,
        );
        dispatch!(target, s => add_panels(s, out, scale, terms));
    }
}

/// `matrices`, and the first factor of each change to them: all that read their inputs.
pub fn with_factors<'a>(
    adapters: &'a [(Arc<Lora>, f32)],
    matrices: impl Iterator<Item = &'a Matrix>,
) -> Result<Vec<&'a Matrix>> {
    let factors = |matrix| changes(adapters, matrix).map(|(change, _)| &change.a);
    let all = matrices.flat_map(|matrix| factors(matrix).chain([matrix]));
    try_collect(all.map(Ok), "the list of matrices")
}

fn changes<'a>(
    adapters: &'a [(Arc<Lora>, f32)],
    matrix: &'a Matrix,
) -> impl Iterator<Item = (&'a Change, f32)> + Clone {
    adapters
        .iter()
        .filter_map(|(lora, scale)| Some((lora.products.of(matrix)?, *scale)))
}

fn add_panels<S: Simd>(s: S, out: &mut [f32], scale: f32, terms: &[PanelSums]) {
    s.vectorize(
        #[inline(always)]
        move || {
            for (out, terms) in out.chunks_mut(PANEL_ROWS).zip(terms) {
                add_scaled(s, out, scale, terms);
            }
        },
    );
}
