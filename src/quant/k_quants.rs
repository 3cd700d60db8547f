//! The K formats: 256 evenly spaced codes, with quantized scales for their sub-blocks.

use super::TensorType;
use super::format::{
    Format, MINS, Nested, bytes_at, each_byte, join_words, minus_32, u16_at, u32_at, u64_at,
};
use crate::simd::Simd;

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
pub(super) fn bit_pairs<S: Simd>(s: S, packed: &[u8], part: usize, to: usize) -> S::Ints {
    s.field(s.load_bytes(&packed[part / 4 * 32..]), part % 4 * 2, 2, to)
}

/// Each 32 bytes hold two parts.
#[inline(always)]
fn nibbles<S: Simd>(s: S, packed: &[u8], part: usize) -> S::Ints {
    s.field(s.load_bytes(&packed[part / 2 * 32..]), part % 2 * 4, 4, 0)
}

/// Eight 6-bit numbers. Four fill the low bits of `own`. The other four have their low nibbles in
/// `shared` and their top two bits above those first four.
#[inline(always)]
fn six_bit_numbers(own: u32, shared: u32) -> [u8; 16] {
    let last = shared & 0x0f0f_0f0f | own >> 2 & 0x3030_3030;
    join_words(u64::from(own & 0x3f3f_3f3f) | u64::from(last) << 32, 0)
}

impl Format for Q2K {
    const TYPE: TensorType = TensorType::Q2_K;
    type Shape = Nested<16, 15, MINS>;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        bit_pairs(s, &block[16..], part, 0)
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
    fn scales(block: &[u8]) -> [u8; 16] {
        join_words(
            u64_at(block, 0) & each_byte(15),
            u64_at(block, 8) & each_byte(15),
        )
    }
    #[inline(always)]
    fn mins(block: &[u8]) -> [u8; 16] {
        join_words(
            u64_at(block, 0) >> 4 & each_byte(15),
            u64_at(block, 8) >> 4 & each_byte(15),
        )
    }
}

impl Format for Q3K {
    const TYPE: TensorType = TensorType::Q3_K;
    type Shape = Nested<16, 15>;
    const BIAS: u8 = 4;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        s.or(
            bit_pairs(s, &block[32..], part, 0),
            s.field(s.load_bytes(block), part, 1, 2),
        )
    }
    #[inline(always)]
    fn factor(block: &[u8], _span: usize) -> u16 {
        u16_at(block, 108)
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        let (low, high) = (u64_at(block, 96), u32_at(block, 104));
        let high = u64::from(high) | u64::from(high >> 2) << 32;
        let first = low & each_byte(15) | high << 4 & each_byte(0x30);
        let second = low >> 4 & each_byte(15) | high & each_byte(0x30);
        join_words(minus_32(first), minus_32(second))
    }
}

impl Format for Q4K {
    const TYPE: TensorType = TensorType::Q4_K;
    type Shape = Nested<32, 15, MINS>;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        nibbles(s, &block[16..], part)
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        six_bit_numbers(u32_at(block, 4), u32_at(block, 12))
    }
    #[inline(always)]
    fn mins(block: &[u8]) -> [u8; 16] {
        six_bit_numbers(u32_at(block, 8), u32_at(block, 12) >> 4)
    }
}

impl Format for Q5K {
    const TYPE: TensorType = TensorType::Q5_K;
    type Shape = Nested<32, 31, MINS>;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        s.or(
            nibbles(s, &block[48..], part),
            s.field(s.load_bytes(&block[16..]), part, 1, 4),
        )
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        Q4K::scales(block)
    }
    #[inline(always)]
    fn mins(block: &[u8]) -> [u8; 16] {
        Q4K::mins(block)
    }
}

impl Format for Q6K {
    const TYPE: TensorType = TensorType::Q6_K;
    type Shape = Nested<16, 63>;
    const BIAS: u8 = 32;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        let packed = s.load_bytes(&block[part / 4 * 64 + part % 2 * 32..]);
        s.or(
            s.field(packed, part / 2 % 2 * 4, 4, 0),
            bit_pairs(s, &block[128..], part, 4),
        )
    }
    #[inline(always)]
    fn factor(block: &[u8], _span: usize) -> u16 {
        u16_at(block, 208)
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        bytes_at(block, 192)
    }
}
