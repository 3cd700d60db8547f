//! One block of each of eight rows, whose scales and factors are decoded together, a row to a lane.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::quant::{Format, widen_min_factors};
use crate::simd::{Simd, unroll};

/// Eight rows of one length.
#[derive(Clone, Copy)]
pub struct Eight<'a> {
    starts: [*const u8; 8],
    len: usize,
    rows: PhantomData<&'a [u8]>,
}

impl<'a> Eight<'a> {
    /// The rows of `data` from the `first`th. A row past the end repeats the last, so that kernels
    /// need no case for a short panel.
    #[inline(always)]
    pub fn new(data: &'a [u8], len: usize, first: usize) -> Self {
        let last = data.len().checked_sub(len).expect("a panel has a row");
        let mut starts = [data.as_ptr(); 8];
        unroll!(row in 8 => starts[row] = data.as_ptr().wrapping_add(((first + row) * len).min(last)));
        Self {
            starts,
            len,
            rows: PhantomData,
        }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [u8] {
        // SAFETY: each row starts at least `len` bytes before the end of the borrowed data.
        unsafe { std::slice::from_raw_parts(self.starts[row], self.len) }
    }

    /// The blocks of the `step`th step, which may be short.
    #[inline(always)]
    pub fn step<F: Format>(&self, step: usize) -> impl Iterator<Item = Blocks<'_, F>> {
        let (whole, first) = (self.len / F::BYTES, step * (8 / F::PARTS));
        (first..whole.min(first + 8 / F::PARTS)).map(|block| Blocks {
            rows: self,
            at: block * F::BYTES,
            format: PhantomData,
        })
    }

    /// The blocks at byte `at`.
    #[inline(always)]
    pub fn blocks<F: Format>(&self, at: usize) -> Blocks<'_, F> {
        assert!(at <= self.len && F::BYTES <= self.len - at);
        Blocks {
            rows: self,
            at,
            format: PhantomData,
        }
    }
}

pub struct Blocks<'a, F> {
    rows: &'a Eight<'a>,
    at: usize,
    format: PhantomData<F>,
}

impl<'a, F: Format> Blocks<'a, F> {
    #[inline(always)]
    pub fn get(&self, row: usize) -> &'a [u8] {
        // SAFETY: `Eight` gives only blocks that lie within its rows.
        unsafe {
            self.rows
                .row(row)
                .get_unchecked(self.at..self.at + F::BYTES)
        }
    }

    #[inline(always)]
    pub fn factors<S: Simd>(&self, s: S, span: usize) -> S::Floats {
        let mut bits = [0; 8];
        unroll!(row in 8 => bits[row] = F::factor(self.get(row), span));
        F::widen(s, s.gather_u16(bits))
    }

    #[inline(always)]
    pub fn min_factors<S: Simd>(&self, s: S) -> S::Floats {
        let mut bits = [0; 8];
        unroll!(row in 8 => bits[row] = F::min_factor(self.get(row)));
        widen_min_factors::<S, F>(s, s.gather_u16(bits))
    }

    /// A nested format's scales and then its minimums, four sub-blocks to a vector.
    #[inline(always)]
    pub fn scales<S: Simd>(&self, s: S) -> [[S::Ints; 4]; 2] {
        let mut pairs = [s.splat_int(0); 4];
        unroll!(row in 4 => pairs[row] = s.join_halves(F::scales(s, self.get(row)), F::scales(s, self.get(row + 4))));
        F::split_scales(s, s.transpose_halves(pairs))
    }
}
