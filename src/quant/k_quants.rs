//! The K formats: 256 evenly spaced codes, with quantized scales for their sub-blocks.

use std::ops::Range;

use super::TensorType;
use super::format::{Format, MINS, Nested, bytes_at, u16_at};
use crate::simd::{Runs, Simd, unroll};

/// 16 bytes of scale and minimum nibbles, 64 of bit pairs, the factor and the minimums' factor.
pub struct Q2K;
/// 32 bytes of third bits, 64 of bit pairs, 12 of 6-bit scales and the factor.
pub struct Q3K;
/// The factor, the minimums' factor, 12 bytes of 6-bit scales and minimums, and 128 of nibbles.
pub struct Q4K;
/// As [`Q4K`], with 32 bytes of fifth bits before the nibbles.
pub struct Q5K;
/// 128 bytes of nibbles, 64 of high bit pairs, 16 signed scales and the factor.
pub struct Q6K;

/// Each 32 bytes hold four parts, two bits apiece.
#[inline(always)]
pub(super) fn bit_pairs<R: Runs>(runs: R, at: usize, part: usize, to: usize) -> R::Bytes {
    runs.field(at + part / 4 * 32, part % 4 * 2, 2, to)
}

/// Each 32 bytes hold two parts.
#[inline(always)]
fn nibbles<R: Runs>(runs: R, at: usize, part: usize) -> R::Bytes {
    runs.field(at + part / 2 * 32, part % 2 * 4, 4, 0)
}

/// Eight 6-bit numbers. Four fill the low bits of `own`. The other four have their low nibbles in
/// `shared` and their top two bits above those first four.
#[inline(always)]
fn six_bit_numbers<S: Simd>(s: S, own: S::Ints, shared: S::Ints, from: usize) -> [S::Ints; 4] {
    let last = s.or(s.field(shared, from, 4, 0), s.field(own, 6, 2, 4));
    [s.field(own, 0, 6, 0), last, s.splat_int(0), s.splat_int(0)]
}

impl Format for Q2K {
    const TYPE: TensorType = TensorType::Q2_K;
    const SPLITS_SCALES: bool = true;
    const PACKED: Range<usize> = 16..80;
    type Shape = Nested<16, 15, MINS>;

    #[inline(always)]
    fn packed_codes<R: Runs>(runs: R, part: usize) -> R::Bytes {
        bit_pairs(runs, 16, part, 0)
    }
    #[inline(always)]
    fn factor(block: &[u8], _span: usize) -> u16 {
        u16_at(block, 80)
    }
    #[inline(always)]
    fn min_factor(block: &[u8]) -> u16 {
        u16_at(block, 82)
    }
    #[inline(always)]
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
        bytes_at(block, 0)
    }
    #[inline(always)]
    fn split_scales<S: Simd>(s: S, words: [S::Ints; 4]) -> [[S::Ints; 4]; 2] {
        let mut split = [words; 2];
        unroll!(i in 8 => split[i / 4][i % 4] = s.field(words[i % 4], i / 4 * 4, 4, 0));
        split
    }
}

impl Format for Q3K {
    const TYPE: TensorType = TensorType::Q3_K;
    const SPLITS_SCALES: bool = true;
    const PACKED: Range<usize> = 0..96;
    type Shape = Nested<16, 15>;
    const BIAS: u8 = 4;

    #[inline(always)]
    fn packed_codes<R: Runs>(runs: R, part: usize) -> R::Bytes {
        runs.or(bit_pairs(runs, 32, part, 0), runs.field(0, part, 1, 2))
    }
    #[inline(always)]
    fn factor(block: &[u8], _span: usize) -> u16 {
        u16_at(block, 108)
    }
    #[inline(always)]
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
        bytes_at(block, 92)
    }
    #[inline(always)]
    fn split_scales<S: Simd>(s: S, words: [S::Ints; 4]) -> [[S::Ints; 4]; 2] {
        let [_, low @ .., high] = words;
        let mut scales = words;
        unroll!(i in 4 => {
            let biased = s.or(s.field(low[i % 2], i / 2 * 4, 4, 0), s.field(high, 2 * i, 2, 4));
            scales[i] = s.sub_bytes(biased, s.splat_byte(32));
        });
        [scales; 2]
    }
}

impl Format for Q4K {
    const TYPE: TensorType = TensorType::Q4_K;
    const SPLITS_SCALES: bool = true;
    const PACKED: Range<usize> = 16..144;
    type Shape = Nested<32, 15, MINS>;

    #[inline(always)]
    fn packed_codes<R: Runs>(runs: R, part: usize) -> R::Bytes {
        nibbles(runs, 16, part)
    }
    #[inline(always)]
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
        bytes_at(block, 0)
    }
    #[inline(always)]
    fn split_scales<S: Simd>(s: S, words: [S::Ints; 4]) -> [[S::Ints; 4]; 2] {
        let [_, scales, mins, shared] = words;
        [
            six_bit_numbers(s, scales, shared, 0),
            six_bit_numbers(s, mins, shared, 4),
        ]
    }
}

impl Format for Q5K {
    const TYPE: TensorType = TensorType::Q5_K;
    const SPLITS_SCALES: bool = true;
    const PACKED: Range<usize> = 16..176;
    type Shape = Nested<32, 31, MINS>;

    #[inline(always)]
    fn packed_codes<R: Runs>(runs: R, part: usize) -> R::Bytes {
        runs.or(nibbles(runs, 48, part), runs.field(16, part, 1, 4))
    }
    #[inline(always)]
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
        bytes_at(block, 0)
    }
    #[inline(always)]
    fn split_scales<S: Simd>(s: S, words: [S::Ints; 4]) -> [[S::Ints; 4]; 2] {
        Q4K::split_scales(s, words)
    }
}

impl Format for Q6K {
    const TYPE: TensorType = TensorType::Q6_K;
    const PACKED: Range<usize> = 0..192;
    type Shape = Nested<16, 63>;
    const BIAS: u8 = 32;

    #[inline(always)]
    fn packed_codes<R: Runs>(runs: R, part: usize) -> R::Bytes {
        let low = runs.field(part / 4 * 64 + part % 2 * 32, part / 2 % 2 * 4, 4, 0);
        runs.or(low, bit_pairs(runs, 128, part, 4))
    }
    #[inline(always)]
    fn factor(block: &[u8], _span: usize) -> u16 {
        u16_at(block, 208)
    }
    #[inline(always)]
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
        bytes_at(block, 192)
    }
}
