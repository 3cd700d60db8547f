//! The stream driver: one token against quantized rows, eight rows at a time.
//!
//! Each row's block gives one integer sum. Eight of those are completed together, a row to a lane,
//! so the float arithmetic that follows is the tile driver's exactly.
#![allow(unsafe_code)]

use super::{Ahead, PanelSums, Rows, Steps};
use crate::cpu::activations::QuantizedStep;
use crate::quant::{Format, Shape, widen_min_factors};
use crate::simd::{Simd, unroll};

pub fn multiply<S: Simd, F: Format>(
    s: S,
    rows: Rows,
    x: Steps<QuantizedStep>,
    sums: &mut PanelSums,
) {
    s.vectorize(
        #[inline(always)]
        move || {
            let mut ahead = rows.ahead(8, 0);
let mut pending = Pending { scales: [s.scales(32, [0; 16]); 8], dots: [s.zero_sum(); 8], mins: [s.zero_sum(); 8] };
            let groups = (rows.data.len() / rows.row_bytes).div_ceil(8);
            for (group, out) in sums.chunks_exact_mut(8).take(groups).enumerate() {
                let eight = rows.eight(group);
                let mut sum = s.splat(0.0);
                let blocks_in_step = 8 / F::PARTS;
                let row_blocks = rows.row_bytes / F::BYTES;
                for step in 0..row_blocks.div_ceil(blocks_in_step) {
                    let x = &x.get(step)[0];
                    let first = step * blocks_in_step;
                    for block in 0..blocks_in_step.min(row_blocks - first) {
                        let at = (first + block) * F::BYTES;
                        let blocks = Blocks { rows: &eight, at };
                        if F::Shape::NESTED {
                            sum = add_nested::<S, F>(s, sum, blocks, x, &mut pending, &mut ahead);
                        } else {
                            ahead.advance(8 * F::BYTES);
                            unroll!(part in F::PARTS => sum = add_flat::<S, F>(s, sum, blocks, part, x, block * F::PARTS + part));
                        }
                    }
                }
                s.store(sum, out);
            }
        },
    );
}

/// The blocks at one offset of eight rows. A whole block lies at that offset of each.
#[derive(Clone, Copy)]
struct Blocks<'a> {
    rows: &'a [&'a [u8]; 8],
    at: usize,
}

impl<'a> Blocks<'a> {
    #[inline(always)]
    fn get<F: Format>(self, row: usize) -> &'a [u8] {
        // SAFETY: `multiply` takes `at` from the number of whole blocks in a row.
        unsafe { self.rows[row].get_unchecked(self.at..self.at + F::BYTES) }
    }

    #[inline(always)]
    fn factors<S: Simd, F: Format>(self, s: S, span: usize) -> S::Floats {
        let mut bits = [0; 8];
        unroll!(row in 8 => bits[row] = F::factor(self.get::<F>(row), span));
        F::widen(s, s.gather_u16(bits))
    }

    #[inline(always)]
    fn min_factors<S: Simd, F: Format>(self, s: S) -> S::Floats {
        let mut bits = [0; 8];
        unroll!(row in 8 => bits[row] = F::min_factor(self.get::<F>(row)));
        widen_min_factors::<S, F>(s, s.gather_u16(bits))
    }
}

/// What each of eight rows has so far for one nested block.
struct Pending<S: Simd> {
    scales: [S::Scales; 8],
    dots: [S::Sum; 8],
    mins: [S::Sum; 8],
}

#[inline(always)]
fn add_nested<S: Simd, F: Format>(
    s: S,
    sum: S::Floats,
    blocks: Blocks,
    x: &QuantizedStep,
    Pending { scales, dots, mins }: &mut Pending<S>,
    ahead: &mut Ahead,
) -> S::Floats {
    let sub = F::Shape::SUB;
    // Scales take long to decode, so they are all ready before any product waits for one.
    for row in 0..8 {
        let block = blocks.get::<F>(row);
        scales[row] = s.scales(sub, F::scales(block));
        if F::Shape::HAS_MINS {
            mins[row] = s.dot_sums(sub, F::mins(block), 1, x.int_sums(sub));
        } else if F::BIAS != 0 {
            dots[row] = s.dot_sums(sub, F::scales(block), -(F::BIAS as i8), x.int_sums(sub));
        }
    }
    // Keeps them in memory, where reading one costs a load and not a shuffle.
    let scales = std::hint::black_box(&*scales);
    for row in 0..8 {
        ahead.advance(F::BYTES);
        let mut dot = if F::BIAS == 0 {
            s.zero_sum()
        } else {
            dots[row]
        };
        unroll!(part in 8 => {
            let pair = [F::codes(s, blocks.get::<F>(row), part), s.load_bytes(&x.codes[32 * part..])];
            dot = s.dot_scaled(dot, F::Shape::IS_SIGNED, sub, pair, &scales[row], part);
        });
        dots[row] = dot;
    }
    let dots = s.reduce(*dots);
    let scale = s.splat(x.scales[0]);
    let sum = s.mul_add(
        s.to_floats(dots),
        s.mul(blocks.factors::<S, F>(s, 0), scale),
        sum,
    );
    if F::Shape::HAS_MINS {
        return s.mul_add(
            s.to_floats(s.reduce(*mins)),
            s.mul(blocks.min_factors::<S, F>(s), scale),
            sum,
        );
    }
    sum
}

/// Adds the `part`th 32 values of each block, which meet the `x_part`th of `x`.
#[inline(always)]
fn add_flat<S: Simd, F: Format>(
    s: S,
    mut sum: S::Floats,
    blocks: Blocks,
    part: usize,
    x: &QuantizedStep,
    x_part: usize,
) -> S::Floats {
    let spans = 32 / F::Shape::SPAN;
    let scale = s.splat(x.scales[x_part]);
    unroll!(span in spans => {
        let mut codes = s.load_bytes(&x.codes[32 * x_part..]);
        if spans == 2 {
            let (first, second) = if span == 0 { (u64::MAX, 0) } else { (0, u64::MAX) };
            codes = s.and(codes, s.join_u64([first, first, second, second]));
        }
        let mut rows = [codes; 8];
        unroll!(row in 8 => rows[row] = F::codes(s, blocks.get::<F>(row), part));
        let mut dots = s.to_floats(s.dot_rows(F::Shape::MAX_CODE, rows, codes));
        let x_sum = s.splat(x.sums(F::Shape::SPAN)[x_part * spans + span]);
        if F::BIAS != 0 {
            dots = s.mul_add(x_sum, s.splat(-f32::from(F::BIAS)), dots);
        }
        sum = s.mul_add(dots, s.mul(blocks.factors::<S, F>(s, part * spans + span), scale), sum);
        if F::Shape::HAS_MINS {
            sum = s.mul_add(blocks.min_factors::<S, F>(s), s.mul(x_sum, scale), sum);
        }
    });
    sum
}
