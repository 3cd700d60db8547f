//! Matrix products, a panel of rows at a time.
//!
//! A few tokens take the stream driver, which unpacks weights in registers. More take the tile
//! driver, which unpacks each step of the panel once and shares it. Both do the same arithmetic.

mod blocks;
mod floats;
mod panel;
mod stream;
#[cfg(test)]
mod tests;
mod tile;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use self::blocks::Eight;
use super::activations::Activations;
use crate::plan::Matrix;
use crate::quant::{FloatFormat, Format, Shape, Visitor, visit};
use crate::simd::{PANEL_ROWS, Simd, Target, dispatch, prefetch};

/// One token's products with the rows of a panel.
pub type PanelSums = [f32; PANEL_ROWS];

/// Where the tile driver unpacks weights.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PanelScratch {
    blocks: panel::Panel,
    floats: floats::Panel,
}

/// Sets `sums` to the products of `tokens` with the `panel`th [`PANEL_ROWS`] rows of `matrix`.
/// Sums past the matrix's last row mean nothing.
pub fn multiply(
    target: Target,
    (matrix, panel): (&Matrix, usize),
    (x, tokens): (&Activations, Range<usize>),
    scratch: &mut PanelScratch,
    sums: &mut [PanelSums],
) {
    let row_bytes = matrix.row_bytes();
    let rows = panel * PANEL_ROWS..matrix.rows.min((panel + 1) * PANEL_ROWS);
    let rows = Rows {
        data: &matrix.data[rows.start * row_bytes..rows.end * row_bytes],
        row_bytes,
    };
    let sums = &mut sums[..tokens.len()];
    dispatch!(target, s => visit(matrix.ty, Product { s, rows, x, tokens, scratch, sums }))
        .expect("plans hold only supported types");
}

/// The rows of one panel.
#[derive(Clone, Copy)]
struct Rows<'a> {
    data: &'a [u8],
    row_bytes: usize,
}

impl<'a> Rows<'a> {
    /// The `group`th eight rows.
    #[inline(always)]
    fn eight(&self, group: usize) -> Eight<'a> {
        Eight::new(self.data, self.row_bytes, 8 * group)
    }

    /// The groups of eight that hold some row.
    #[inline(always)]
    fn groups(&self) -> usize {
        (self.data.len() / self.row_bytes).div_ceil(8)
    }

    /// A prefetcher that starts `bytes` after `row`, which may be in the next panel.
    #[inline(always)]
    fn ahead(&self, row: usize, bytes: usize) -> Ahead {
        Ahead(
            self.data
                .as_ptr()
                .wrapping_add(row * self.row_bytes + bytes),
        )
    }
}

/// Prefetches in file order while a kernel reads earlier rows side by side, which is a pattern that
/// the processor's own prefetchers follow poorly.
pub struct Ahead(pub *const u8);

impl Ahead {
    #[inline(always)]
    pub fn advance(&mut self, bytes: usize) {
        for line in 0..bytes.div_ceil(64) {
            prefetch(self.0.wrapping_add(64 * line));
        }
        self.0 = self.0.wrapping_add(bytes);
    }
}

/// Some of the tokens of a `[step][token]` array.
#[derive(Clone)]
struct Steps<'a, T> {
    all: &'a [T],
    stride: usize,
    tokens: Range<usize>,
}

impl<'a, T> Steps<'a, T> {
    #[inline(always)]
    fn get(&self, step: usize) -> &'a [T] {
        &self.all[step * self.stride..][self.tokens.clone()]
    }
}

struct Product<'a, S> {
    s: S,
    rows: Rows<'a>,
    x: &'a Activations,
    tokens: Range<usize>,
    scratch: &'a mut PanelScratch,
    sums: &'a mut [PanelSums],
}

impl<S: Simd> Visitor for Product<'_, S> {
    type Output = ();

    fn blocks<F: Format>(self) {
        let x = Steps {
            all: self.x.quantized(F::Shape::NESTED),
            stride: self.x.tokens(),
            tokens: self.tokens,
        };
        let (s, rows, sums) = (self.s, self.rows, self.sums);
        // With more tokens, the tile driver's cheaper products repay its unpacking.
        match sums.len() {
            1 => stream::multiply::<S, F, 1>(s, rows, x, sums),
            2 if const { stream::pairs_rows::<S, F, 2>() } => {
                stream::multiply::<S, F, 2>(s, rows, x, sums)
            }
            3 if const { stream::pairs_rows::<S, F, 3>() && !F::Shape::NESTED } => {
                stream::multiply::<S, F, 3>(s, rows, x, sums)
            }
            _ if const { stream::pairs_rows::<S, F, 4>() } => {
                tile::multiply::<S, F>(s, rows, x, &mut self.scratch.blocks, sums)
            }
            2 if const { S::STREAMS_FEW } => stream::multiply::<_, F, 2>(s.few(), rows, x, sums),
            3 if const { S::STREAMS_FEW } => stream::multiply::<_, F, 3>(s.few(), rows, x, sums),
            4 if const { S::STREAMS_FEW && (F::Shape::NESTED || F::Shape::IS_SIGNED) } => {
                stream::multiply::<_, F, 4>(s.few(), rows, x, sums)
            }
            _ => tile::multiply::<S, F>(s, rows, x, &mut self.scratch.blocks, sums),
        }
    }

    fn floats<F: FloatFormat>(self) {
        let x = Steps {
            all: self.x.floats(),
            stride: self.x.tokens(),
            tokens: self.tokens,
        };
        match self.sums {
            [sums] => floats::stream::<S::Base, F>(self.s.base(), self.rows, x, sums),
            sums => floats::tile::<S, F>(self.s, self.rows, x, &mut self.scratch.floats, sums),
        }
    }
}
