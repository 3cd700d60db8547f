//! Turns scores into weights a span at a time, and joins the spans' partial results.

use std::ops::Range;

use super::SPAN;
use crate::cpu::kv::STRIP;
use crate::cpu::nonlinear::soft_cap;
use crate::simd::{Lanes, Simd, exp, exp_one};

/// Where a partial result of `len` floats has its greatest score, and the sum of its weights.
fn peak_and_weight(len: usize) -> (usize, usize) {
    (len - STRIP, len - STRIP + 1)
}

/// Turns the scores that each query has `seen` into weights, and starts its partial result.
pub fn soften<'a, S: Simd>(
    s: S,
    seen: impl Iterator<Item = Range<usize>>,
    cap: Option<f32>,
    scores: &mut [f32],
    partials: impl Iterator<Item = &'a mut [f32]>,
) {
    s.vectorize(
        #[inline(always)]
        move || {
            let w = s.wide();
            for ((seen, scores), partial) in seen.zip(scores.chunks_exact_mut(SPAN)).zip(partials) {
                // Whole strips, so that a slot's lane in the sums is always the same.
                let first = seen.start / STRIP * STRIP;
                let scores = &mut scores[first..seen.end.next_multiple_of(STRIP)];
                let hide_unseen = |scores: &mut [f32], filler: f32| {
                    scores[..seen.start - first].fill(filler);
                    scores[seen.end - first..].fill(filler);
                };
                if let Some(cap) = cap {
                    for scores in scores.chunks_exact_mut(S::Wide::LANES) {
                        w.store(soft_cap(w, cap, w.load(scores)), scores);
                    }
                }
                hide_unseen(scores, f32::MIN);
                let mut peaks = [s.splat(f32::MIN); 2];
                for strip in scores.as_chunks::<STRIP>().0 {
                    peaks = [
                        s.max(peaks[0], s.load(strip)),
                        s.max(peaks[1], s.load(&strip[8..])),
                    ];
                }
                let greatest = s
                    .to_array(s.max(peaks[0], peaks[1]))
                    .into_iter()
                    .fold(f32::MIN, |a, b| if a > b { a } else { b });
                for scores in scores.chunks_exact_mut(S::Wide::LANES) {
                    w.store(exp(w, w.sub(w.load(scores), w.splat(greatest))), scores);
                }
                hide_unseen(scores, 0.0);
                let mut sums = [s.splat(0.0); 2];
                for strip in scores.as_chunks::<STRIP>().0 {
                    sums = [
                        s.add(sums[0], s.load(strip)),
                        s.add(sums[1], s.load(&strip[8..])),
                    ];
                }
                let (peak, weight) = peak_and_weight(partial.len());
                partial[..peak].fill(0.0);
                (partial[peak], partial[weight]) = (greatest, s.sum_lanes(s.add(sums[0], sums[1])));
            }
        },
    );
}

/// Adds one query's `partial` result to its `total` of the spans before.
pub fn merge<S: Simd>(s: S, partial: &[f32], total: &mut [f32]) {
    let (peak, weight) = peak_and_weight(total.len());
    s.vectorize(
        #[inline(always)]
        move || {
            let greatest = total[peak].max(partial[peak]);
            let (old, new) = (
                exp_one(s, total[peak] - greatest),
                exp_one(s, partial[peak] - greatest),
            );
            for (total, partial) in total[..peak].iter_mut().zip(partial) {
                *total = *total * old + partial * new;
            }
            (total[peak], total[weight]) = (greatest, total[weight] * old + partial[weight] * new);
        },
    );
}

/// Divides one query's `total` by the sum of its weights.
pub fn finish(total: &[f32], out: &mut [f32]) {
    let inverse = 1.0 / total[peak_and_weight(total.len()).1];
    for (out, total) in out.iter_mut().zip(total) {
        *out = total * inverse;
    }
}
