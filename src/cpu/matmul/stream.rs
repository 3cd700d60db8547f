//! The stream driver: one token against quantized rows, eight rows at a time.
//!
//! Each row's block gives one integer sum. Eight of those are completed together, a row to a lane,
//! so the float arithmetic that follows is the tile driver's exactly.

use super::blocks::Blocks;
use super::{Ahead, PanelSums, Rows, Steps};
use crate::cpu::activations::QuantizedStep;
use crate::quant::{Format, Keys, Shape, signs};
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
            let mut pending = Pending::new(s);
            for (group, out) in sums.chunks_exact_mut(8).take(rows.groups()).enumerate() {
                let eight = rows.eight(group);
                let mut sum = s.splat(0.0);
                for step in 0..rows.row_bytes.div_ceil(F::STEP_BYTES) {
                    let x = &x.get(step)[0];
                    for (block, blocks) in eight.step(step).enumerate() {
                        let blocks = &blocks;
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

/// What each of eight rows has so far for one nested block.
#[repr(C, align(32))]
struct Pending<S: Simd> {
    keys: [Keys; 8],
    /// The scales and then the minimums, as `[row % 4][row / 4]`.
    integers: [[[[u8; 16]; 2]; 4]; 2],
    scales: [S::Scales; 8],
    dots: [S::Sum; 8],
    mins: [S::Sum; 8],
}

impl<S: Simd> Pending<S> {
    #[inline(always)]
    fn new(s: S) -> Self {
        Self {
            keys: [[0; _]; 8],
            integers: Default::default(),
            scales: [s.scales(32, [0; 16]); 8],
            dots: [s.zero_sum(); 8],
            mins: [s.zero_sum(); 8],
        }
    }
}

#[inline(always)]
fn add_nested<S: Simd, F: Format>(
    s: S,
    sum: S::Floats,
    blocks: &Blocks<F>,
    x: &QuantizedStep,
    Pending {
        keys,
        integers,
        scales,
        dots,
        mins,
    }: &mut Pending<S>,
    ahead: &mut Ahead,
) -> S::Floats {
    let sub = F::Shape::SUB;
    // Signs go to the activations, which leaves the magnitudes with no need of a bias.
    let biased = F::BIAS != 0 && !F::HAS_SIGNS;
    // Scales take long to decode, so they are all ready before any product waits for one.
    if F::SPLITS_SCALES {
        let turned = blocks.scales(s);
        unroll!(kind in 1 + usize::from(F::Shape::HAS_MINS) => {
            let pairs = s.transpose_halves(turned[kind]);
            unroll!(row in 4 => s.store_bytes(pairs[row], integers[kind][row].as_flattened_mut()));
        });
    }
    let [of_scales, of_mins] = std::hint::black_box(&*integers);
    unroll!(row in 8 => {
        let own = if F::SPLITS_SCALES { of_scales[row % 4][row / 4] } else { F::scales(s, blocks.get(row)) };
        F::keys(s, blocks.get(row), &mut keys[row]);
        scales[row] = s.scales(sub, own);
        if F::Shape::HAS_MINS {
            mins[row] = s.dot_sums(sub, of_mins[row % 4][row / 4], 1, x.int_sums(sub));
        } else if biased {
            dots[row] = s.dot_sums(sub, own, -(F::BIAS as i8), x.int_sums(sub));
        }
    });
    // Keeps them in memory, where reading one costs a load and not a shuffle.
    let (keys, scales) = std::hint::black_box((&*keys, &*scales));
    for row in 0..8 {
        ahead.advance(F::BYTES);
        let mut dot = if biased { dots[row] } else { s.zero_sum() };
        unroll!(part in 8 => {
            let x = s.load_bytes(&x.codes[32 * part..]);
            let pair = if F::HAS_SIGNS {
                [F::codes(s, &keys[row], part), s.negate_bytes(x, signs(&keys[row], part))]
            } else {
                [F::codes(s, blocks.get(row), part), x]
            };
            dot = s.dot_scaled(dot, F::Shape::IS_SIGNED, sub, pair, &scales[row], part);
        });
        dots[row] = dot;
    }
    let dots = s.reduce(*dots);
    let scale = s.splat(x.scales[0]);
    let sum = s.mul_add(s.to_floats(dots), s.mul(blocks.factors(s, 0), scale), sum);
    if F::Shape::HAS_MINS {
        return s.mul_add(
            s.to_floats(s.reduce(*mins)),
            s.mul(blocks.min_factors(s), scale),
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
    blocks: &Blocks<F>,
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
        unroll!(row in 8 => rows[row] = F::codes(s, blocks.get(row), part));
        let mut dots = s.to_floats(s.dot_rows(F::Shape::MAX_CODE, rows, codes));
        let x_sum = s.splat(x.sums(F::Shape::SPAN)[x_part * spans + span]);
        if F::BIAS != 0 {
            dots = s.mul_add(x_sum, s.splat(-f32::from(F::BIAS)), dots);
        }
        sum = s.mul_add(dots, s.mul(blocks.factors(s, part * spans + span), scale), sum);
        if F::Shape::HAS_MINS {
            sum = s.mul_add(blocks.min_factors(s), s.mul(x_sum, scale), sum);
        }
    });
    sum
}
