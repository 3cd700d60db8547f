//! Sums of the cache's rows under float weights: the one product that attention needs.
//!
//! Each output is a chain of fused multiply-adds in row order, whatever the vector width or tile.
#![allow(unsafe_code)]

use std::ops::Range;

use super::kv::{STRIP, StripRow};
use crate::simd::{Lanes, Simd, Tile, prefetch, unroll};

/// For each query and column, `sum[query][column] += weight[query][row] * strips[column][row]`.
pub struct WeightedSum<'a> {
    /// One for each row of a strip, and `weight_stride` apart for each query.
    pub weights: &'a [f32],
    pub weight_stride: usize,
    pub queries: usize,
    /// Whole strips of `strip_len` rows.
    pub strips: &'a [StripRow],
    pub strip_len: usize,
    pub rows: Range<usize>,
    pub sum_stride: usize,
    /// Whether the sums start from zero.
    pub fresh: bool,
    /// What will be read next, which is prefetched at the pace of the reading.
    pub upcoming: &'a [StripRow],
}

impl WeightedSum<'_> {
    pub fn add_to<S: Simd>(&self, s: S, sums: &mut [f32]) {
        let mut query = 0;
        while query < self.queries {
            query += match self.queries - query {
                1 => self.add_queries::<S, 1>(s, query, sums),
                2 => self.add_queries::<S, 2>(s, query, sums),
                3 | 5 => self.add_queries::<S, 3>(s, query, sums),
                4 | 7 | 8 => self.add_queries::<S, 4>(s, query, sums),
                _ => self.add_queries::<S, 6>(s, query, sums),
            };
        }
    }

    fn add_queries<S: Simd, const QUERIES: usize>(
        &self,
        s: S,
        first: usize,
        sums: &mut [f32],
    ) -> usize {
        let (weights, sums) = (
            &self.weights[first * self.weight_stride..],
            &mut sums[first * self.sum_stride..],
        );
        s.vectorize(
            #[inline(always)]
            move || {
                let (w, strips) = (s.wide(), self.strips.len() / self.strip_len);
                let widest = const { tile_strips::<S::Wide>(QUERIES) };
                // Later queries find the strips in cache, and have nothing to add to the prefetching.
                let upcoming = if first == 0 {
                    self.upcoming
                } else {
                    self.strips
                };
                let mut strip = 0;
                while strip + widest <= strips {
                    self.add_tile::<_, QUERIES>(
                        w,
                        weights,
                        strip..strip + widest,
                        widest,
                        upcoming,
                        sums,
                    );
                    strip += widest;
                }
                for strip in strip..strips {
                    self.add_tile::<_, QUERIES>(w, weights, strip..strip + 1, 1, upcoming, sums);
                }
            },
        );
        QUERIES
    }

    /// `count` is the length of `strips` again, as a constant.
    #[inline(always)]
    fn add_tile<W: Lanes, const QUERIES: usize>(
        &self,
        w: W,
        weights: &[f32],
        strips: Range<usize>,
        count: usize,
        upcoming: &[StripRow],
        sums: &mut [f32],
    ) {
        let vectors = count * STRIP / W::LANES;
        let sum_at = |query: usize, vector: usize| {
            query * self.sum_stride + strips.start * STRIP + vector * W::LANES
        };
        let mut totals = [[w.splat(0.0); 8]; QUERIES];
        if !self.fresh {
            unroll!(query in QUERIES => unroll!(vector in vectors => totals[query][vector] = w.load(&sums[sum_at(query, vector)..])));
        }
        let tile = &self.strips[strips.start * self.strip_len..strips.end * self.strip_len];
        assert!(
            self.rows.end <= self.strip_len
                && (QUERIES - 1) * self.weight_stride + self.rows.end <= weights.len()
        );
        let mut ahead = upcoming
            .as_ptr()
            .wrapping_add(strips.start * self.strip_len);
        for row in self.rows.clone() {
            unroll!(line in count.div_ceil(2) => prefetch(ahead.wrapping_add(2 * line).cast()));
            ahead = ahead.wrapping_add(count);
            let mut values = [w.splat(0.0); 8];
            unroll!(vector in vectors => {
                let column = vector * W::LANES;
                // SAFETY: `tile` is `count` strips, and the row was checked to be inside a strip.
                let bits = unsafe { tile.get_unchecked(column / STRIP * self.strip_len + row) };
                values[vector] = w.load_f16(bytemuck::cast_slice(&bits[column % STRIP..]));
            });
            unroll!(query in QUERIES => {
                // SAFETY: the last query's last weight was checked to be inside `weights`.
                let weight = w.splat(unsafe { *weights.get_unchecked(query * self.weight_stride + row) });
                unroll!(vector in vectors => totals[query][vector] = w.mul_add(weight, values[vector], totals[query][vector]));
            });
        }
        unroll!(query in QUERIES => unroll!(vector in vectors => w.store(totals[query][vector], &mut sums[sum_at(query, vector)..])));
    }
}

/// The strips whose sums fit in registers for `queries` queries: 1, 2 or 4.
const fn tile_strips<W: Tile>(queries: usize) -> usize {
    match W::FLOAT_SUMS * W::LANES / STRIP / queries {
        0 | 1 => 1,
        2 | 3 => 2,
        _ => 4,
    }
}
