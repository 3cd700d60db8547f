//! The pieces that a product is divided into, and the rows that take their sums.

use std::ops::Range;

use crate::cpu::disjoint::Disjoint;
use crate::cpu::matmul::PanelSums;
use crate::plan::{Matrix, Mode};
use crate::simd::{Lanes, PANEL_ROWS, Simd};

/// Enough tokens to make unpacking a panel cheap, and few enough that their sums stay cached.
pub const CHUNK_TOKENS: usize = 256;

/// One panel of rows, for some of the tokens.
pub struct Chunk {
    pub panel: usize,
    pub tokens: Range<usize>,
}

impl Chunk {
    pub fn count(panels: usize, tokens: usize) -> usize {
        panels * tokens.div_ceil(CHUNK_TOKENS)
    }

    /// Neighbouring chunks have neighbouring panels, so that a worker reads the file in order.
    pub fn new(index: usize, panels: usize, tokens: usize) -> Self {
        let run = even_run(tokens, CHUNK_TOKENS);
        let first = index / panels * run;
        Self {
            panel: index % panels,
            tokens: first..tokens.min(first + run),
        }
    }

    pub fn rows(&self, matrix: &Matrix) -> Range<usize> {
        self.panel * PANEL_ROWS..matrix.rows.min((self.panel + 1) * PANEL_ROWS)
    }
}

pub fn panels(matrix: &Matrix) -> usize {
    matrix.rows.div_ceil(PANEL_ROWS)
}

/// The length of the fewest runs, none over `limit`, that share `count` items evenly.
pub fn even_run(count: usize, limit: usize) -> usize {
    count.div_ceil(count.div_ceil(limit).max(1)).max(1)
}

/// A row of floats for each token, of which the chunks of a phase write their own parts.
pub struct Rows<'a> {
    floats: Disjoint<'a, f32>,
    width: usize,
}

impl<'a> Rows<'a> {
    pub fn new(floats: &'a mut [f32], width: usize) -> Self {
        Self {
            floats: Disjoint::new(floats),
            width,
        }
    }

    /// # Safety
    /// No other thread may be using these columns of this token.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub unsafe fn part(&self, token: usize, columns: &Range<usize>) -> &mut [f32] {
        // SAFETY: the caller keeps the part to this thread.
        unsafe {
            self.floats
                .part(token * self.width + columns.start, columns.len())
        }
    }

    /// Puts `sums` in `columns` of the tokens from `first`.
    ///
    /// # Safety
    /// No other thread may be using these columns of these tokens.
    pub unsafe fn write(
        &self,
        first: usize,
        columns: Range<usize>,
        sums: &[PanelSums],
        mode: Mode,
    ) {
        for (token, sums) in (first..).zip(sums) {
            // SAFETY: the caller keeps the part to this thread.
            let out = unsafe { self.part(token, &columns) };
            match (mode, <&mut PanelSums>::try_from(&mut *out)) {
                (Mode::Set, Ok(whole)) => *whole = *sums,
                (Mode::Set, Err(_)) => out.copy_from_slice(&sums[..columns.len()]),
                (Mode::Add, _) => add(out, sums),
            }
        }
    }
}

pub fn add(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut()
        .zip(terms)
        .for_each(|(sum, term)| *sum += term);
}

/// Adds `factor` times the first of `terms` to each of `sums`.
#[inline(always)]
pub fn add_scaled<S: Simd>(s: S, sums: &mut [f32], factor: f32, terms: &PanelSums) {
    if sums.len() < PANEL_ROWS {
        let mut whole = [0.0; PANEL_ROWS];
        whole[..sums.len()].copy_from_slice(sums);
        add_scaled_panel(s.wide(), &mut whole, factor, terms);
        return sums.copy_from_slice(&whole[..sums.len()]);
    }
    add_scaled_panel(s.wide(), sums, factor, terms);
}

#[inline(always)]
fn add_scaled_panel<L: Lanes>(l: L, sums: &mut [f32], factor: f32, terms: &PanelSums) {
    for vector in 0..PANEL_ROWS / L::LANES {
        let (sum, term) = (&mut sums[vector * L::LANES..], &terms[vector * L::LANES..]);
        l.store(l.mul_add(l.load(term), l.splat(factor), l.load(sum)), sum);
    }
}
