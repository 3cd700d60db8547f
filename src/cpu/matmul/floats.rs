//! Both drivers for weights that are floats.
//!
//! Within a step, the products of every eighth value are summed in order, and those eight sums are
//! then added to the total in order. The stream driver keeps the eight in the lanes of a vector,
//! and the tile driver takes them one after another with rows in the lanes.

use bytemuck::{Pod, Zeroable};

use super::{Ahead, Eight, PanelSums, Rows, Steps};
use crate::cpu::activations::FloatStep;
use crate::quant::FloatFormat;
use crate::simd::{Lanes, PANEL_ROWS, STEP, Simd, Tile, unroll};

/// One step as `[value % 8][value / 8][row]`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Panel([[[f32; PANEL_ROWS]; STEP / 8]; 8]);

/// The `step`th step of each of eight rows.
#[inline(always)]
fn step_of<'a, F: FloatFormat>(rows: &Eight<'a>, step: usize) -> [&'a [u8]; 8] {
    let start = step * STEP * F::BYTES;
    let len = (rows.row(0).len() - start).min(STEP * F::BYTES);
    let mut pieces: [&[u8]; 8] = [&[]; 8];
    unroll!(row in 8 => pieces[row] = &rows.row(row)[start..][..len]);
    pieces
}

/// Runs `body` on every eight values of eight rows that have one length.
macro_rules! for_octets {
    ($s:ident, $format:ty, $rows:ident, $ahead:ident, |$octet:ident, $values:ident| $body:block) => {{
        let size = 8 * <$format>::BYTES;
        let whole = $rows[0].len() / size;
        let mut $values = [$s.splat(0.0); 8];
        for $octet in 0..whole.min(STEP / 8) {
            $ahead.advance(8 * size);
            unroll!(row in 8 => $values[row] = <$format>::load($s, &$rows[row][$octet * size..][..size]));
            $body
        }
        if whole * size < $rows[0].len() {
            let $octet = whole;
            unroll!(row in 8 => $values[row] = <$format>::load_padded($s, &$rows[row][whole * size..]));
            $body
        }
    }};
}

pub fn stream<S: Simd, F: FloatFormat>(
    s: S,
    rows: Rows,
    x: Steps<FloatStep>,
    sums: &mut PanelSums,
) {
    s.vectorize(
        #[inline(always)]
        move || {
            let mut ahead = rows.ahead(8, 0);
            for (group, out) in sums.chunks_exact_mut(8).take(rows.groups()).enumerate() {
                let eight = rows.eight(group);
                let mut sum = s.splat(0.0);
                for step in 0..rows.row_bytes.div_ceil(STEP * F::BYTES) {
                    let (pieces, x) = (step_of::<F>(&eight, step), &x.get(step)[0]);
                    let mut lanes = [s.splat(0.0); 8];
                    for_octets!(s, F, pieces, ahead, |octet, weights| {
                        let x = s.load(&x[8 * octet..]);
                        unroll!(row in 8 => lanes[row] = s.mul_add(weights[row], x, lanes[row]));
                    });
                    let lanes = s.transpose_floats(lanes);
                    unroll!(lane in 8 => sum = s.add(sum, lanes[lane]));
                }
                s.store(sum, out);
            }
        },
    );
}

pub fn tile<S: Simd, F: FloatFormat>(
    s: S,
    rows: Rows,
    x: Steps<FloatStep>,
    panel: &mut Panel,
    sums: &mut [PanelSums],
) {
    let columns = rows.row_bytes / F::BYTES;
    let mut ahead = rows.ahead(PANEL_ROWS, 0);
    sums.as_flattened_mut().fill(0.0);
    for step in 0..columns.div_ceil(STEP) {
        fill::<S::Base, F>(s.base(), rows, step, panel, &mut ahead);
        let octets = (columns - step * STEP).min(STEP).div_ceil(8);
        let (mut x, mut sums) = (x.get(step), &mut *sums);
        if const { S::Wide::FLOAT_SUMS >= 24 } {
            add_tiles::<S, 12>(s, panel, octets, &mut x, &mut sums);
        }
        add_tiles::<S, 6>(s, panel, octets, &mut x, &mut sums);
        add_tiles::<S, 4>(s, panel, octets, &mut x, &mut sums);
        add_tiles::<S, 2>(s, panel, octets, &mut x, &mut sums);
        add_tiles::<S, 1>(s, panel, octets, &mut x, &mut sums);
    }
}

fn fill<S: Simd, F: FloatFormat>(
    s: S,
    rows: Rows,
    step: usize,
    panel: &mut Panel,
    ahead: &mut Ahead,
) {
    s.vectorize(
        #[inline(always)]
        move || {
            for group in 0..PANEL_ROWS / 8 {
                let pieces = step_of::<F>(&rows.eight(group), step);
                for_octets!(s, F, pieces, ahead, |octet, weights| {
                    let columns = s.transpose_floats(weights);
                    unroll!(lane in 8 => s.store(columns[lane], &mut panel.0[lane][octet][8 * group..]));
                });
            }
        },
    );
}

/// Takes as many tiles of `T` tokens as there are from the front of `x` and `sums`.
fn add_tiles<S: Simd, const T: usize>(
    s: S,
    panel: &Panel,
    octets: usize,
    x: &mut &[FloatStep],
    sums: &mut &mut [PanelSums],
) {
    let (x_tiles, sum_tiles);
    (x_tiles, *x) = x.as_chunks::<T>();
    (sum_tiles, *sums) = std::mem::take(sums).as_chunks_mut::<T>();
    s.vectorize(
        #[inline(always)]
        move || {
            for (x, sums) in x_tiles.iter().zip(sum_tiles) {
                for pair in 0..PANEL_ROWS / (2 * S::Wide::LANES) {
                    add_tile(s.wide(), panel, octets, pair * 2 * S::Wide::LANES, x, sums);
                }
            }
        },
    );
}

#[inline(always)]
fn add_tile<W: Lanes, const T: usize>(
    w: W,
    panel: &Panel,
    octets: usize,
    row: usize,
    x: &[FloatStep; T],
    sums: &mut [PanelSums; T],
) {
    for lane in 0..8 {
        let mut partial = [[w.splat(0.0); 2]; T];
        for octet in 0..octets.min(STEP / 8) {
            let weights = &panel.0[lane][octet][row..];
            let weights = [w.load(weights), w.load(&weights[W::LANES..])];
            for token in 0..T {
                let x = w.splat(x[token][8 * octet + lane]);
                for vector in 0..2 {
                    partial[token][vector] = w.mul_add(weights[vector], x, partial[token][vector]);
                }
            }
        }
        for token in 0..T {
            for vector in 0..2 {
                let sum = &mut sums[token][row + vector * W::LANES..];
                w.store(w.add(w.load(sum), partial[token][vector]), sum);
            }
        }
    }
}
