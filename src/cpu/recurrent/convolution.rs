//! The short convolution. An output is a chain of fused multiply-adds, from the oldest tap on.

use std::ops::Range;

use super::LINE;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::nonlinear::activate;
use crate::plan::Convolution;
use crate::simd::{Lanes, Simd, prefetch};

/// The channels that go through a run together. Their taps and inputs stay in the first-level cache.
pub const BAND: usize = 256;

/// At most [`BAND`] channels of one run. Its state is its last inputs, as `[token][channel]`.
pub struct Band<'a> {
    pub convolution: &'a Convolution,
    pub rows: &'a Disjoint<'a, f32>,
    pub tokens: Range<usize>,
    pub columns: Range<usize>,
}

impl Band<'_> {
    /// # Safety
    /// No other thread may be using these columns of these rows.
    pub unsafe fn convolve<S: Simd>(
        &self,
        s: S,
        before: Option<&[f32]>,
        after: Option<&mut [f32]>,
    ) {
        let Convolution {
            channels,
            taps,
            activation,
            ..
        } = self.convolution;
        let (width, history) = (self.columns.len(), taps.len() / channels - 1);
        let row = |token: usize| {
            let start = (self.tokens.start + token) * channels + self.columns.start;
            // SAFETY: the caller has the columns, and each use of a row ends before the next starts.
            unsafe { self.rows.part(start, width) }
        };
        // The state's inputs, and then the run's.
        let input = |index: usize| -> &[f32] {
            match (index.checked_sub(history), before) {
                (Some(token), _) => row(token),
                (None, Some(before)) => &before[index * width..][..width],
                (None, None) => &[0.0; BAND][..width],
            }
        };
        for (index, kept) in
            (self.tokens.len()..).zip(after.unwrap_or_default().chunks_exact_mut(width))
        {
            kept.copy_from_slice(input(index));
        }
        s.vectorize(
            #[inline(always)]
            move || {
                let (w, mut sums) = (s.wide(), [0.0; BAND]);
                // Backwards, so that an input is replaced only when no token needs it any more.
                for token in (0..self.tokens.len()).rev() {
                    if token > history + 1 {
                        for line in row(token - history - 2).chunks(LINE) {
                            prefetch(line.as_ptr().cast());
                        }
                    }
                    let tap = |index: usize| &taps[index * channels..][self.columns.clone()];
                    for ((sum, tap), x) in sums.iter_mut().zip(tap(0)).zip(input(token)) {
                        *sum = tap * x;
                    }
                    for index in 1..=history {
                        for ((sum, tap), x) in
                            sums.iter_mut().zip(tap(index)).zip(input(token + index))
                        {
                            *sum = tap.mul_add(*x, *sum);
                        }
                    }
                    if let Some(activation) = *activation {
                        let lanes = S::Wide::LANES;
                        for sums in sums[..width.next_multiple_of(lanes)].chunks_exact_mut(lanes) {
                            w.store(activate(w, activation, w.load(sums)), sums);
                        }
                    }
                    row(token).copy_from_slice(&sums[..width]);
                }
            },
        );
    }
}
