//! Formats with evenly spaced levels and an f16 factor at the start of each small block.

use super::TensorType;
use super::format::{Flat, Format, MINS, SIGNED, spread_pairs, u32_at, u64_at};
use crate::simd::Simd;

/// Factor, then 32 nibbles.
pub struct Q4_0;
/// Factor, minimum, then 32 nibbles.
pub struct Q4_1;
/// Factor, 32 fifth bits, then 32 nibbles.
pub struct Q5_0;
/// Factor, minimum, 32 fifth bits, then 32 nibbles.
pub struct Q5_1;
/// Factor, then 32 signed bytes.
pub struct Q8_0;
/// Factor, then 128 bits: set for +1 and clear for -1.
pub struct Q1_0;
/// Factor, then 64 pairs of bits in order, standing for -1 to 2.
pub struct Q2_0;

impl Format for Q4_0 {
    const TYPE: TensorType = TensorType::Q4_0;
    type Shape = Flat<32, 15>;
    const BIAS: u8 = 8;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _part: usize) -> S::Ints {
        s.load_nibbles(&block[2..])
    }
}

impl Format for Q4_1 {
    const TYPE: TensorType = TensorType::Q4_1;
    type Shape = Flat<32, 15, MINS>;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _part: usize) -> S::Ints {
        s.load_nibbles(&block[4..])
    }
}

#[inline(always)]
fn five_bit_codes<S: Simd>(s: S, packed: &[u8]) -> S::Ints {
    let fifth = s.and(s.spread_bits(u32_at(packed, 0)), s.splat_byte(16));
    s.or(s.load_nibbles(&packed[4..]), fifth)
}

impl Format for Q5_0 {
    const TYPE: TensorType = TensorType::Q5_0;
    type Shape = Flat<32, 31>;
    const BIAS: u8 = 16;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _part: usize) -> S::Ints {
        five_bit_codes(s, &block[2..])
    }
}

impl Format for Q5_1 {
    const TYPE: TensorType = TensorType::Q5_1;
    type Shape = Flat<32, 31, MINS>;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _part: usize) -> S::Ints {
        five_bit_codes(s, &block[4..])
    }
}

impl Format for Q8_0 {
    const TYPE: TensorType = TensorType::Q8_0;
    type Shape = Flat<32, SIGNED>;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _part: usize) -> S::Ints {
        s.load_bytes(&block[2..])
    }
}

impl Format for Q1_0 {
    const TYPE: TensorType = TensorType::Q1_0;
    type Shape = Flat<32, 15>;
    const BIAS: u8 = 1;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        s.and(s.spread_bits(u32_at(block, 2 + 4 * part)), s.splat_byte(2))
    }
}

impl Format for Q2_0 {
    const TYPE: TensorType = TensorType::Q2_0;
    type Shape = Flat<32, 15>;
    const BIAS: u8 = 1;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        spread_pairs(s, u64_at(block, 2 + 8 * part))
    }
}
