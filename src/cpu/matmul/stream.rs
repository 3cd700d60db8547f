//! The stream driver: `T` tokens against quantized rows, eight rows at a time.
//!
//! Each row's block gives one integer sum. Eight of those are completed together, a row to a lane,
//! so the float arithmetic that follows is the tile driver's exactly.

use std::hint::black_box;

use super::blocks::Blocks;
use super::{Ahead, PanelSums, Rows, Steps};
use crate::cpu::activations::QuantizedStep;
use crate::quant::{Format, Keys, Shape, signs};
use crate::simd::{PANEL_ROWS, PackedJob, Simd, dot_each_row, unroll};

pub fn multiply<S: Simd, F: Format, const T: usize>(
    s: S,
    rows: Rows,
    x: Steps<QuantizedStep>,
    out: &mut [PanelSums],
) {
    s.vectorize(
        #[inline(always)]
        move || {
            let mut ahead = rows.ahead(8, 0);
            let mut pending = Pending::new(s);
            for group in 0..rows.groups().min(PANEL_ROWS / 8) {
                let eight = rows.eight(group);
                let mut sums = [s.splat(0.0); T];
                for step in 0..rows.row_bytes.div_ceil(F::STEP_BYTES) {
                    let x: &[_; T] = x.get(step).first_chunk().expect("each token has a step");
                    for (block, blocks) in eight.step(step).enumerate() {
                        let blocks = &blocks;
                        if F::Shape::NESTED {
                            add_nested::<S, F, T>(s, &mut sums, blocks, x, &mut pending, &mut ahead);
                        } else {
                            ahead.advance(8 * F::BYTES);
                            unroll!(part in F::PARTS => add_flat::<S, F, T>(s, &mut sums, blocks, part, x, block * F::PARTS + part));
                        }
                    }
                }
                unroll!(token in T => s.store(sums[token], &mut out[token][8 * group..]));
            }
        },
    );
}

/// What each of eight rows has so far for one nested block.
#[repr(C, align(32))]
struct Pending<S: Simd, const T: usize> {
    keys: [Keys; 8],
    /// The scales as they were split, in the order `[row % 4][row / 4]`.
    split: [[[u8; 16]; 2]; 4],
    scales: [S::Scales; 8],
    dots: [[S::Sum; 8]; T],
}

impl<S: Simd, const T: usize> Pending<S, T> {
    #[inline(always)]
    fn new(s: S) -> Self {
        Self {
            keys: [[0; _]; 8],
            split: Default::default(),
            scales: [s.scales(32, [0; 16]); 8],
            dots: [[s.zero_sum(); 8]; T],
        }
    }
}

#[inline(always)]
fn add_nested<S: Simd, F: Format, const T: usize>(
    s: S,
    sums: &mut [S::Floats; T],
    blocks: &Blocks<F>,
    x: &[QuantizedStep; T],
    pending: &mut Pending<S, T>,
    ahead: &mut Ahead,
) {
    let mut offsets = [s.splat(0.0); T];
    // Scales take long to decode, so they are all ready before any product waits for one.
    if F::SPLITS_SCALES {
        let [scales, mins] = blocks.scales(s);
        let pairs = s.transpose_halves(scales);
        unroll!(row in 4 => s.store_bytes(pairs[row], pending.split[row].as_flattened_mut()));
        if F::Shape::HAS_MINS {
            offsets = weigh_mins(s, F::Shape::SUB, mins, x);
        }
    }
    let dots = if const { pairs_rows::<S, F, T>() } {
        dot_pairs(s, blocks, x, &mut pending.split, ahead)
    } else {
        dot_rows(s, blocks, x, pending, ahead)
    };
    let factors = blocks.factors(s, 0);
    let min_factors = if F::Shape::HAS_MINS {
        blocks.min_factors(s)
    } else {
        factors
    };
    unroll!(token in T => {
        let (sum, scale) = (&mut sums[token], s.splat(x[token].scales[0]));
        *sum = s.mul_add(s.to_floats(dots[token]), s.mul(factors, scale), *sum);
        if F::Shape::HAS_MINS {
            *sum = s.mul_add(offsets[token], s.mul(min_factors, scale), *sum);
        }
    });
}

/// Whether rows are taken two at a time for `T` tokens.
pub const fn pairs_rows<S: Simd, F: Format, const T: usize>() -> bool {
    // Pairs of weights that are this large for their work would only stall sooner.
    let waits_for_memory = T == 1 && F::STEP_BYTES > 192;
    let unpacks_pairs = F::PACKED.end > 0 || F::LEVELS.is_some() || !F::Shape::NESTED;
    S::PAIRS_ROWS && unpacks_pairs && !waits_for_memory
}

#[inline(always)]
fn dot_pairs<S: Simd, F: Format, const T: usize>(
    s: S,
    blocks: &Blocks<F>,
    x: &[QuantizedStep; T],
    scales: &mut [[[u8; 16]; 2]; 4],
    ahead: &mut Ahead,
) -> [S::Ints; T] {
    let sub = F::Shape::SUB;
    let (mut rows, mut tokens) = ([blocks.get(0); 8], [(&x[0].codes, x[0].int_sums(sub)); T]);
    unroll!(row in 8 => rows[row] = blocks.get(row));
    unroll!(token in T => tokens[token] = (&x[token].codes, x[token].int_sums(sub)));
    if !F::SPLITS_SCALES {
        unroll!(row in 4 => {
            let pair = s.join_halves(F::scales(s, rows[row]), F::scales(s, rows[row + 4]));
            s.store_bytes(pair, scales[row].as_flattened_mut());
        });
    }
    s.dot_packed::<F, T>(
        PackedJob {
            blocks: rows,
            scales,
            sub,
            bias: F::BIAS,
            x: tokens,
        },
        #[inline(always)]
        || ahead.advance((2 * F::BYTES).div_ceil(8)),
    )
}

#[inline(always)]
fn dot_rows<S: Simd, F: Format, const T: usize>(
    s: S,
    blocks: &Blocks<F>,
    x: &[QuantizedStep; T],
    Pending {
        keys,
        split,
        scales,
        dots,
    }: &mut Pending<S, T>,
    ahead: &mut Ahead,
) -> [S::Ints; T] {
    let sub = F::Shape::SUB;
    // Signs go to the activations, which leaves the magnitudes with no need of a bias.
    let biased = F::BIAS != 0 && !F::HAS_SIGNS;
    let split = black_box(&*split);
    unroll!(row in 8 => {
        let own = if F::SPLITS_SCALES { split[row % 4][row / 4] } else { F::scales(s, blocks.get(row)) };
        F::keys(s, blocks.get(row), &mut keys[row]);
        scales[row] = s.scales(sub, own);
        if biased {
            unroll!(token in T => dots[token][row] = s.dot_sums(sub, own, -(F::BIAS as i8), x[token].int_sums(sub)));
        }
    });
    // Keeps them in memory, where reading one costs a load and not a shuffle.
    let (keys, scales) = black_box((&*keys, &*scales));
    for row in 0..8 {
        ahead.advance(F::BYTES);
        // Only one token's activations fit in registers.
        let x = if T > 1 { black_box(x) } else { x };
        let mut dot = [s.zero_sum(); T];
        if biased {
            unroll!(token in T => dot[token] = dots[token][row]);
        }
        unroll!(part in 8 => {
            let codes = F::codes(s, if F::HAS_SIGNS { &keys[row] } else { blocks.get(row) }, part);
            unroll!(token in T => {
                let mut x = s.load_bytes(&x[token].codes[32 * part..]);
                if F::HAS_SIGNS {
                    x = s.negate_bytes(x, signs(&keys[row], part));
                }
                dot[token] = s.dot_scaled(dot[token], F::Shape::IS_SIGNED, sub, [codes, x], &scales[row], part);
            });
        });
        unroll!(token in T => dots[token][row] = dot[token]);
    }
    let mut whole = [s.splat_int(0); T];
    unroll!(token in T => whole[token] = s.reduce(dots[token]));
    whole
}

/// The dot product of each row's minimums with each token's sums. It is a whole number under 2^24,
/// so floats sum it exactly.
#[inline(always)]
fn weigh_mins<S: Simd, const T: usize>(
    s: S,
    sub: usize,
    mins: [S::Ints; 4],
    x: &[QuantizedStep; T],
) -> [S::Floats; T] {
    let mut offsets = [s.splat(0.0); T];
    unroll!(word in 64 / sub => unroll!(byte in 4 => {
        let min = s.to_floats(s.and(s.shift_right(mins[word], 8 * byte as u32), s.splat_int(0xff)));
        unroll!(token in T => offsets[token] = s.mul_add(min, s.splat(x[token].sums(sub)[4 * word + byte]), offsets[token]));
    }));
    offsets
}

/// Adds the `part`th 32 values of each block, which meet the `x_part`th of `x`.
#[inline(always)]
fn add_flat<S: Simd, F: Format, const T: usize>(
    s: S,
    sums: &mut [S::Floats; T],
    blocks: &Blocks<F>,
    part: usize,
    x: &[QuantizedStep; T],
    x_part: usize,
) {
    let spans = 32 / F::Shape::SPAN;
    let mut rows = [s.splat_int(0); 8];
    unroll!(row in 8 => rows[row] = F::codes(s, blocks.get(row), part));
    unroll!(span in spans => {
        let mut factors = s.splat(0.0);
        unroll!(token in T => {
            let (x, sum) = (&x[token], &mut sums[token]);
            let mut codes = s.load_bytes(&x.codes[32 * x_part..]);
            if spans == 2 {
                let (first, second) = if span == 0 { (u64::MAX, 0) } else { (0, u64::MAX) };
                codes = s.and(codes, s.join_u64([first, first, second, second]));
            }
            let mut dots = s.to_floats(match const { S::PAIRS_ROWS && !pairs_rows::<S, F, T>() } {
                true => dot_each_row(s, F::Shape::MAX_CODE, rows, codes),
                false => s.dot_rows(F::Shape::MAX_CODE, rows, codes),
            });
            let (scale, x_sum) = (s.splat(x.scales[x_part]), s.splat(x.sums(F::Shape::SPAN)[x_part * spans + span]));
            if F::BIAS != 0 {
                dots = s.mul_add(x_sum, s.splat(-f32::from(F::BIAS)), dots);
            }
            // Gathered any earlier, they would hold the products up.
            if token == 0 {
                factors = blocks.factors(s, part * spans + span);
            }
            *sum = s.mul_add(dots, s.mul(factors, scale), *sum);
            if F::Shape::HAS_MINS {
                *sum = s.mul_add(blocks.min_factors(s), s.mul(x_sum, scale), *sum);
            }
        });
    });
}
