//! The gated delta rule.
//!
//! A block of a state's columns fits the first-level cache, and stays there while tokens pass over
//! it. Columns lie in the lanes, so every sum is a chain of fused multiply-adds in row order.
//!
//! A state is stored as a matrix and a factor. Decay changes only the factor, which leaves three
//! multiply-adds for each element: the update, this token's output and the next token's recall.
//! When the factor has become tiny it is multiplied in, and what would be subnormal becomes zero.
//! The factor is part of the state, so that happens at the same tokens however they are batched.

use std::ops::Range;

use super::LINE;
use crate::cpu::activations::inverse_rms;
use crate::cpu::disjoint::Disjoint;
use crate::plan::DeltaRule;
use crate::simd::{Lanes, Simd, prefetch, unroll};

const COLUMNS: usize = DeltaRule::BLOCK_COLUMNS;

/// The tokens that are prepared together, and then pass over one block after another.
const TILE: usize = 64;

/// A factor under this is multiplied in, and a token's decay is never stronger. Smaller numbers are
/// taken as zero, so that no product of two is subnormal.
const TINY: f32 = 1.0 / (1_u64 << 50) as f32;

type Row = [f32; COLUMNS];

/// The floats that a [`Part`] works in: a tile's queries and keys, and a state that is not kept.
pub fn scratch_len(rule: &DeltaRule) -> usize {
    2 * TILE * rule.key_len + rule.head_state_len()
}

/// What one token does to one head.
#[derive(Clone, Copy, Default)]
struct Gates {
    /// The state's factor with this token's decay.
    decayed: f32,
    /// The factor from now on: `decayed`, or 1 if that is to be multiplied in.
    factor: f32,
    beta: f32,
}

/// Some blocks of one value head.
pub struct Part<'a> {
    pub rule: &'a DeltaRule,
    pub head: usize,
    pub blocks: Range<usize>,
    pub input: &'a [f32],
    pub alphas: &'a [f32],
    pub betas: &'a [f32],
    pub out: &'a Disjoint<'a, f32>,
}

/// At most [`TILE`] tokens, prepared for one head.
struct Tile<'a> {
    tokens: Range<usize>,
    /// Each token's query and then its key.
    directions: &'a [f32],
    gates: &'a [Gates],
}

impl Part<'_> {
    fn input_width(&self) -> usize {
        let rule = self.rule;
        2 * rule.key_heads * rule.key_len + rule.value_heads * rule.value_len
    }

    /// Takes the blocks' states through the rows `tokens`.
    ///
    /// # Safety
    /// No other thread may be writing these blocks' columns of `out`.
    pub unsafe fn advance<S: Simd>(
        &self,
        s: S,
        tokens: Range<usize>,
        before: Option<&[f32]>,
        after: Option<&mut [f32]>,
        scratch: &mut [f32],
    ) {
        let key_len = self.rule.key_len;
        let block_len = (key_len + 1) * COLUMNS;
        let (directions, spare) = scratch.split_at_mut(2 * TILE * key_len);
        let state = after.unwrap_or(&mut spare[..self.blocks.len() * block_len]);
        let mut factor = before.map_or(1.0, |before| before[key_len * COLUMNS]);
        let mut gates = [Gates::default(); TILE];
        for first in tokens.clone().step_by(TILE) {
            let rows = first..tokens.end.min(first + TILE);
            for (token, gates) in rows.clone().zip(&mut gates) {
                *gates = self.gates(token, factor);
                factor = gates.factor;
            }
            self.normalize(s.base(), rows.clone(), directions);
            let tile = Tile {
                gates: &gates[..rows.len()],
                tokens: rows,
                directions,
            };
            for (index, block) in state.chunks_exact_mut(block_len).enumerate() {
                let mut upcoming = block.as_ptr_range().end;
                match before.map(|before| &before[index * block_len..][..block_len]) {
                    _ if first > tokens.start => {}
                    Some(before) => {
                        block.copy_from_slice(before);
                        upcoming = before.as_ptr_range().end;
                    }
                    None => block.fill(0.0),
                }
                let (matrix, rest) = block.as_chunks_mut().0.split_at_mut(key_len);
                // SAFETY: the caller's promise.
                unsafe {
                    self.pass_over(s, &tile, self.blocks.start + index, matrix, upcoming.cast())
                };
                rest[0][0] = factor;
            }
        }
    }

    fn gates(&self, token: usize, factor: f32) -> Gates {
        let (rule, index) = (self.rule, token * self.rule.value_heads + self.head);
        let alpha = self.alphas[index] + rule.decay_biases[self.head];
        let softplus = if alpha > 20.0 {
            alpha
        } else {
            libm::log1pf(libm::expf(alpha))
        };
        let decay = libm::expf(rule.decay_rates[self.head] * softplus);
        let decayed = factor * decay.clamp(TINY, f32::MAX);
        Gates {
            decayed,
            factor: if (TINY..=1.0).contains(&decayed) {
                decayed
            } else {
                1.0
            },
            beta: 1.0 / (1.0 + libm::expf(-self.betas[index])),
        }
    }

    /// Writes each token's query and key, divided by their lengths, to `directions`.
    fn normalize<S: Simd>(&self, s: S, tokens: Range<usize>, directions: &mut [f32]) {
        let DeltaRule {
            key_heads,
            key_len,
            epsilon,
            ..
        } = *self.rule;
        let (width, head) = (self.input_width(), self.head % key_heads);
        // A length is the root mean square times the root of `len`.
        let len = key_len as f32;
        let gains = [1.0 / len, 1.0 / len.sqrt()];
        s.vectorize(
            #[inline(always)]
            move || {
                for (index, out) in
                    (2 * tokens.start..2 * tokens.end).zip(directions.chunks_exact_mut(key_len))
                {
                    let (token, kind) = (index / 2, index % 2);
                    let x = &self.input[token * width + (kind * key_heads + head) * key_len..]
                        [..key_len];
                    for line in x.chunks(LINE) {
                        prefetch(line.as_ptr().wrapping_add(2 * width).cast());
                    }
                    let gain = gains[kind] * inverse_rms(s, x, epsilon / len);
                    for (out, x) in out.iter_mut().zip(x) {
                        *out = flush(x * gain, TINY);
                    }
                }
            },
        );
    }

    /// Takes the `matrix` of the head's `block`th block through a tile. `upcoming` is where the
    /// next block will be read from.
    ///
    /// # Safety
    /// No other thread may be writing this block's columns of `out`.
    unsafe fn pass_over<S: Simd>(
        &self,
        s: S,
        tile: &Tile,
        block: usize,
        matrix: &mut [Row],
        upcoming: *const Row,
    ) {
        let DeltaRule {
            value_heads,
            key_len,
            value_len,
            ..
        } = *self.rule;
        let (width, out_width) = (self.input_width(), value_heads * value_len);
        let (column, columns) = (
            self.head * value_len + block * COLUMNS,
            COLUMNS.min(value_len - block * COLUMNS),
        );
        let direction = |index: usize| &tile.directions[index * key_len..][..key_len];
        let next_block = matrix.as_ptr_range().end.wrapping_add(1);
        s.vectorize(
            #[inline(always)]
            move || {
                let (w, mut change) = (s.wide(), [0.0; COLUMNS]);
                let mut recalled = recall(w, matrix, direction(1), upcoming);
                for (index, (token, gates)) in tile.tokens.clone().zip(tile.gates).enumerate() {
                    let values = &self.input[(token + 1) * width - out_width + column..][..columns];
                    // SAFETY: the caller has these columns.
                    let out = unsafe { self.out.part(token * out_width + column, columns) };
                    prefetch_row(values.as_ptr().wrapping_add(width).cast());
                    prefetch_row(out.as_ptr().cast());

                    let inverse = 1.0 / gates.factor;
                    for ((change, value), recalled) in change.iter_mut().zip(values).zip(&recalled)
                    {
                        let error = recalled.mul_add(-gates.decayed, *value);
                        *change = flush(error * gates.beta, TINY) * inverse;
                    }
                    if gates.factor != gates.decayed {
                        let bound = TINY / gates.decayed;
                        for element in matrix.as_flattened_mut() {
                            *element = flush(*element, bound) * gates.decayed;
                        }
                    }
                    let (query, key, sums);
                    (query, key) = (direction(2 * index), direction(2 * index + 1));
                    [sums, recalled] = if index + 1 < tile.gates.len() {
                        update(
                            w,
                            matrix,
                            key,
                            &change,
                            [query, direction(2 * index + 3)],
                            None,
                        )
                    } else {
                        update(w, matrix, key, &change, [query; 2], Some(next_block))
                    };
                    for (out, sum) in out.iter_mut().zip(&sums) {
                        *out = sum * gates.factor;
                    }
                }
            },
        );
    }
}

/// Zero in place of a number under `bound`. NaN stays NaN.
#[inline(always)]
fn flush(x: f32, bound: f32) -> f32 {
    if x.abs() < bound { 0.0 } else { x }
}

#[inline(always)]
fn prefetch_row(row: *const Row) {
    unroll!(line in COLUMNS / LINE => prefetch(row.cast::<f32>().wrapping_add(line * LINE).cast()));
}

#[inline(always)]
fn to_row<W: Lanes>(w: W, vectors: [W::Floats; 4]) -> Row {
    let mut row = [0.0; COLUMNS];
    unroll!(vector in COLUMNS / W::LANES => w.store(vectors[vector], &mut row[vector * W::LANES..]));
    row
}

/// The sum of the rows under `key`'s weights. Prefetches as many rows from `upcoming`.
#[inline(always)]
fn recall<W: Lanes>(w: W, matrix: &[Row], key: &[f32], upcoming: *const Row) -> Row {
    let mut sums = [w.splat(0.0); 4];
    for (index, (row, &key)) in matrix.iter().zip(key).enumerate() {
        prefetch_row(upcoming.wrapping_add(index));
        unroll!(vector in COLUMNS / W::LANES => {
            sums[vector] = w.mul_add(w.splat(key), w.load(&row[vector * W::LANES..]), sums[vector]);
        });
    }
    to_row(w, sums)
}

/// Adds `key` times `change` to the matrix, and gives [`recall`] of the result for both `probes`.
#[inline(always)]
fn update<W: Lanes>(
    w: W,
    matrix: &mut [Row],
    key: &[f32],
    change: &Row,
    probes: [&[f32]; 2],
    upcoming: Option<*const Row>,
) -> [Row; 2] {
    let (mut changes, mut sums) = ([w.splat(0.0); 4], [[w.splat(0.0); 4]; 2]);
    unroll!(vector in COLUMNS / W::LANES => changes[vector] = w.load(&change[vector * W::LANES..]));
    let weights = key.iter().zip(probes[0]).zip(probes[1]);
    for (index, (row, ((&key, &first), &second))) in matrix.iter_mut().zip(weights).enumerate() {
        if let Some(upcoming) = upcoming {
            prefetch_row(upcoming.wrapping_add(index));
        }
        unroll!(vector in COLUMNS / W::LANES => {
            let place = &mut row[vector * W::LANES..];
            let element = w.mul_add(w.splat(key), changes[vector], w.load(place));
            w.store(element, place);
            sums[0][vector] = w.mul_add(w.splat(first), element, sums[0][vector]);
            sums[1][vector] = w.mul_add(w.splat(second), element, sums[1][vector]);
        });
    }
    [to_row(w, sums[0]), to_row(w, sums[1])]
}
