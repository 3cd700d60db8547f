//! The products of a mixture of experts, batched by expert.
//!
//! The tokens' choices, sorted by expert, are taken in waves of bounded size, so the scratch does not
//! grow with the batch. A wave is one phase for gate and up and one for down, and a single token is
//! one wave. Each token adds its experts to its result in the order of their indexes.

use std::ops::Range;
use std::sync::Arc;

use super::chunk::{CHUNK_TOKENS, Chunk, Rows, add_scaled, even_run, panels};
use super::low_rank::with_factors;
use super::multiplier::{Multiplier, Operand};
use super::routing::{Choice, Router};
use crate::cpu::activations::Activations;
use crate::cpu::matmul::PanelSums;
use crate::cpu::workers::Workers;
use crate::error::Result;
use crate::os::Reserved;
use crate::plan::{Lora, Mixture, Mode};
use crate::simd::{Simd, dispatch};

/// The most choices in a wave: few enough that its activations stay in the second-level cache.
const WAVE_LEN: usize = CHUNK_TOKENS;

/// What fetching and unpacking a panel costs, in tokens.
const PANEL_COST: usize = 4;

pub struct Experts {
    pub router: Router,
    wave: Wave,
    wave_len: usize,
}

/// Has a row for each of its choices.
struct Wave {
    shares: Vec<Share>,
    /// The input of gate and up, and then that of down.
    x: Activations,
    hidden: Reserved<f32>,
}

/// The rows of a wave that go through one expert.
struct Share {
    expert: usize,
    rows: Range<usize>,
}

impl Share {
    fn chunk(&self, panel: usize) -> Chunk {
        Chunk {
            panel,
            tokens: self.rows.clone(),
        }
    }
}

impl Experts {
    pub fn new(
        mixtures: &[&Mixture],
        adapters: &[(Arc<Lora>, f32)],
        batch_len: usize,
        workers: usize,
    ) -> Result<Self> {
        let most = |size: fn(&Mixture) -> usize| {
            mixtures
                .iter()
                .map(|mixture| size(mixture))
                .max()
                .unwrap_or(0)
        };
        let used = most(|mixture| mixture.routing.used);
        let experts = mixtures.iter().flat_map(|mixture| &mixture.experts);
        let matrices = experts.flat_map(|expert| [&expert.gate, &expert.up, &expert.down]);
        let hidden = most(|mixture| mixture.experts[0].gate.rows);
        let wave_len = WAVE_LEN.min(batch_len.saturating_mul(used));
        Ok(Self {
            router: Router::new(
                most(|mixture| mixture.experts.len()),
                used,
                batch_len,
                workers,
            )?,
            wave: Wave {
                shares: Vec::with_capacity(wave_len),
                x: Activations::new(&with_factors(adapters, matrices)?, wave_len)?,
                hidden: Reserved::new(&[wave_len, hidden], "the experts' scratch")?,
            },
            wave_len,
        })
    }

    /// The most operands in a phase, and the most tokens over all of them.
    pub fn largest_phase(&self) -> (usize, usize) {
        (2 * self.wave_len, 2 * self.wave_len)
    }

    /// Adds the experts that the router last chose to each token's row of `out`.
    pub fn add_chosen(
        &mut self,
        workers: &mut Workers,
        multiplier: &mut Multiplier,
        x: &Activations,
        mixture: &Mixture,
        out: &mut [f32],
        mut watch: impl FnMut(&mut Workers, &[Choice], &[f32]),
    ) {
        let width = mixture.experts[0].down.columns;
        let Self { router, wave, .. } = self;
        let runs = router.chosen().flat_map(|(expert, span)| {
            let (run, end) = (even_run(span.len(), WAVE_LEN), span.end);
            span.step_by(run)
                .map(move |first| (expert, first..end.min(first + run)))
        });
        let mut runs = runs.peekable();
        while let Some((_, first)) = runs.peek() {
            let mut span = first.start..first.start;
            wave.shares.clear();
            while let Some((expert, run)) =
                runs.next_if(|(_, run)| run.end - span.start <= WAVE_LEN)
            {
                let rows = run.start - span.start..run.end - span.start;
                wave.shares.push(Share { expert, rows });
                span.end = run.end;
            }
            let choices = router.choices(span);
            wave.x
                .gather(workers, x, choices.len(), |row| choices[row].token as usize);
            wave.fill_hidden(workers, multiplier, mixture);
            for Share { rows, .. } in &wave.shares {
                let hidden = &wave.hidden[rows.start * width..rows.end * width];
                watch(workers, &choices[rows.clone()], hidden);
            }
            wave.add_down(workers, multiplier, mixture, choices, out);
        }
    }
}

impl Wave {
    fn fill_hidden(
        &mut self,
        workers: &mut Workers,
        multiplier: &mut Multiplier,
        mixture: &Mixture,
    ) {
        let Self { shares, x, hidden } = self;
        let operands = shares.iter().flat_map(|share| {
            let expert = &mixture.experts[share.expert];
            [&expert.gate, &expert.up].map(|matrix| (matrix, share.rows.clone()))
        });
        multiplier.begin(workers, x, operands);
        let shape = &mixture.experts[0].up;
        let (hidden, panels) = (Rows::new(hidden, shape.rows), panels(shape));

        // Experts differ widely in their tokens. Laying the panels end to end by cost, and cutting
        // that into equal pieces, leaves workers little to take from each other out of file order.
        let pieces = shares.len() * panels;
        let piece_cost = (x.tokens() + PANEL_COST * shares.len()).div_ceil(shares.len());
        multiplier.run(workers, x, pieces, |piece, worker| {
            let (from, to) = (piece * piece_cost, (piece + 1) * piece_cost);
            let start = |index: usize, row: usize| (row + PANEL_COST * index) * panels;
            for (index, share) in shares.iter().enumerate() {
                if start(index + 1, share.rows.end) <= from {
                    continue;
                }
                let (start, cost) = (
                    start(index, share.rows.start),
                    share.rows.len() + PANEL_COST,
                );
                if start >= to {
                    break;
                }
                let expert = &mixture.experts[share.expert];
                let gate = Operand::unbiased(2 * index, &expert.gate);
                let up = Operand::unbiased(2 * index + 1, &expert.up);
                let first_from = |at: usize| at.saturating_sub(start).div_ceil(cost).min(panels);
                for chunk in (first_from(from)..first_from(to)).map(|panel| share.chunk(panel)) {
                    let sums = worker.gated_product(mixture.activation, [gate, up], &chunk);
                    // SAFETY: each panel of each share starts in one piece, which runs once.
                    unsafe { hidden.write(share.rows.start, chunk.rows(shape), sums, Mode::Set) };
                }
            }
        });
    }

    fn add_down(
        &mut self,
        workers: &mut Workers,
        multiplier: &mut Multiplier,
        mixture: &Mixture,
        choices: &[Choice],
        out: &mut [f32],
    ) {
        let Self { shares, x, hidden } = self;
        let downs = shares
            .iter()
            .map(|share| &mixture.experts[share.expert].down);
        let shape = &mixture.experts[0].down;
        let hidden = &hidden[..choices.len() * shape.columns];
        x.prepare(workers, hidden, None, multiplier.readers(downs.clone()));
        let rows = shares.iter().map(|share| share.rows.clone());
        multiplier.begin(workers, x, downs.clone().zip(rows));

        // A piece is some columns of the result, through every expert in turn. It has as many
        // panels as still leave each worker several pieces, since those are read in file order.
        let (out, panels, target) = (Rows::new(out, shape.rows), panels(shape), workers.target);
        let run = (panels / (8 * workers.team.active())).max(1);
        multiplier.run(workers, x, panels.div_ceil(run), |piece, worker| {
            for (index, (share, down)) in shares.iter().zip(downs.clone()).enumerate() {
                let choices = &choices[share.rows.clone()];
                for panel in piece * run..panels.min((piece + 1) * run) {
                    let chunk = share.chunk(panel);
                    let sums = worker.product(Operand::unbiased(index, down), &chunk);
                    // SAFETY: each piece has different columns, and runs once.
                    dispatch!(target, s => unsafe { scatter(s, &out, chunk.rows(down), choices, sums) });
                }
            }
        });
    }
}

/// Adds each choice's sums, times its weight, to `columns` of its token.
///
/// # Safety
/// No other thread may be using these columns.
unsafe fn scatter<S: Simd>(
    s: S,
    out: &Rows,
    columns: Range<usize>,
    choices: &[Choice],
    sums: &[PanelSums],
) {
    s.vectorize(
        #[inline(always)]
        move || {
            for (choice, sums) in choices.iter().zip(sums) {
                // SAFETY: the caller keeps these columns to this thread.
                let out = unsafe { out.part(choice.token as usize, &columns) };
                add_scaled(s, out, choice.weight, sums);
            }
        },
    );
}
