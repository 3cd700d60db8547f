//! Formats that look groups of four or eight weights up in a fixed grid.

use super::TensorType;
use super::format::{
    Format, Nested, each_byte, join_words, spread_nibbles, u16_at, u32_at, u64_at, widen_f16,
};
use super::grids;
use crate::simd::{Simd, unroll};

/// Factor, then for each part four 8-bit indices, four 7-bit signs and a scale nibble.
pub struct Iq2Xxs;
/// Factor, 32 words of a 9-bit index and 7 bits of signs, then 16 scale nibbles.
pub struct Iq2Xs;
/// Factor, 32 low index bytes, 32 bytes of signs, 8 of high index bits, then 16 scale nibbles.
pub struct Iq2S;
/// Factor, 64 indices, then for each part four 7-bit signs and a scale nibble.
pub struct Iq3Xxs;
/// Factor, 64 low index bytes, 8 of ninth bits, 32 of signs, then 8 scale nibbles.
pub struct Iq3S;
/// Factor, 32 low index bytes, then for each part four high index triples, a scale and a shift.
pub struct Iq1S;
/// 32 low index bytes, 32 nibbles of high index bits and a shift, then 16 scales and the factor.
pub struct Iq1M;

/// Seven sign bits, and an eighth that makes their count even, as one mask byte each.
static EVEN_SIGNS: [u64; 128] = {
    let mut masks = [0; 128];
    let mut seven = 0_usize;
    while seven < 128 {
        let bits = seven | (seven.count_ones() as usize % 2) << 7;
        let mut bit = 0;
        while bit < 8 {
            masks[seven] |= (bits as u64 >> bit & 1) * (0xff << (8 * bit));
            bit += 1;
        }
        seven += 1;
    }
    masks
};

/// Four entries of a table. An index wraps at the table's length, which saves masking it first.
#[inline(always)]
fn gather<S: Simd, const N: usize>(
    s: S,
    table: &[u64; N],
    index: impl Fn(usize) -> usize,
) -> S::Ints {
    s.gather_u64([
        &table[index(0) % N],
        &table[index(1) % N],
        &table[index(2) % N],
        &table[index(3) % N],
    ])
}

/// `bias ± magnitude`, with the minus where `negative` is 0xff.
#[inline(always)]
fn signed<S: Simd>(s: S, magnitudes: S::Ints, negative: S::Ints, bias: u8) -> S::Ints {
    s.add_bytes(
        s.sub_bytes(s.xor(magnitudes, negative), negative),
        s.splat_byte(bias),
    )
}

#[inline(always)]
fn even_signs<S: Simd>(s: S, word: u32) -> S::Ints {
    gather(s, &EVEN_SIGNS, |group| (word >> (7 * group)) as usize)
}

/// A stored scale `n` stands for `2n + 1`.
#[inline(always)]
fn odd_scales(first: u64, second: u64) -> [u8; 16] {
    join_words(first << 1 | each_byte(1), second << 1 | each_byte(1))
}

/// The odd scales in the high nibbles of every `stride`th byte from `start`, under `mask`.
#[inline(always)]
fn scattered_scales(block: &[u8], start: usize, stride: usize, mask: u8) -> [u8; 16] {
    let mut bytes = [0; 8];
    unroll!(part in 8 => bytes[part] = block[start + stride * part]);
    odd_scales(u64::from_le_bytes(bytes) >> 4 & each_byte(mask), 0)
}

#[inline(always)]
fn sixteen_scales(block: &[u8], at: usize) -> [u8; 16] {
    odd_scales(
        spread_nibbles(u32_at(block, at)),
        spread_nibbles(u32_at(block, at + 4)),
    )
}

/// Declares that a format's codes and scales are `$times` too large, which keeps them whole.
macro_rules! factor_divided_by {
    ($times:literal) => {
        #[inline(always)]
        fn widen<S: Simd>(s: S, factors: [u16; 8]) -> S::Floats {
            s.mul(widen_f16(s, factors), s.splat(1.0 / $times))
        }
    };
}

impl Format for Iq2Xxs {
    const TYPE: TensorType = TensorType::IQ2_XXS;
    type Shape = Nested<32, 127>;
    const BIAS: u8 = 64;
    factor_divided_by!(8.0);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        let magnitudes = gather(s, &grids::IQ2_XXS, |group| {
            block[2 + 8 * part + group].into()
        });
        signed(
            s,
            magnitudes,
            even_signs(s, u32_at(block, 6 + 8 * part)),
            Self::BIAS,
        )
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        scattered_scales(block, 9, 8, 15)
    }
}

impl Format for Iq2Xs {
    const TYPE: TensorType = TensorType::IQ2_XS;
    type Shape = Nested<16, 127>;
    const BIAS: u8 = 64;
    factor_divided_by!(8.0);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        let word = |group: usize| usize::from(u16_at(block, 2 + 8 * part + 2 * group));
        let negative = gather(s, &EVEN_SIGNS, |group| word(group) >> 9);
        signed(s, gather(s, &grids::IQ2_XS, word), negative, Self::BIAS)
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        sixteen_scales(block, 66)
    }
}

impl Format for Iq2S {
    const TYPE: TensorType = TensorType::IQ2_S;
    type Shape = Nested<16, 127>;
    const BIAS: u8 = 64;
    factor_divided_by!(8.0);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        let high = usize::from(block[66 + part]);
        let index =
            |group: usize| usize::from(block[2 + 4 * part + group]) | high >> (2 * group) << 8;
        signed(
            s,
            gather(s, &grids::IQ2_S, index),
            s.spread_bits(u32_at(block, 34 + 4 * part)),
            Self::BIAS,
        )
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        sixteen_scales(block, 74)
    }
}

impl Format for Iq3Xxs {
    const TYPE: TensorType = TensorType::IQ3_XXS;
    type Shape = Nested<32, 127>;
    const BIAS: u8 = 64;
    factor_divided_by!(4.0);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        let mut quads = [&0; 8];
        unroll!(quad in 8 => quads[quad] = &grids::IQ3_XXS[usize::from(block[2 + 8 * part + quad])]);
        let magnitudes = s.gather_u32(quads);
        signed(
            s,
            magnitudes,
            even_signs(s, u32_at(block, 66 + 4 * part)),
            Self::BIAS,
        )
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        scattered_scales(block, 69, 4, 15)
    }
}

impl Format for Iq3S {
    const TYPE: TensorType = TensorType::IQ3_S;
    type Shape = Nested<32, 31>;
    const BIAS: u8 = 16;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        // For each nibble of ninth bits, the half of the grid that each bit picks. That is one load
        // where building the index would take three operations.
        static HALVES: [[&[u32; 256]; 4]; 16] = {
            let halves = grids::IQ3_S.as_chunks().0;
            let mut picks = [[&halves[0]; 4]; 16];
            let mut i = 0;
            while i < 64 {
                picks[i / 4][i % 4] = &halves[(i / 4) >> (i % 4) & 1];
                i += 1;
            }
            picks
        };
        let ninth = usize::from(block[66 + part]);
        let halves = [&HALVES[ninth % 16], &HALVES[ninth / 16]];
        let mut quads = [&0; 8];
        unroll!(quad in 8 => quads[quad] = &halves[quad / 4][quad % 4][usize::from(block[2 + 8 * part + quad])]);
        signed(
            s,
            s.gather_u32(quads),
            s.spread_bits(u32_at(block, 74 + 4 * part)),
            Self::BIAS,
        )
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        odd_scales(spread_nibbles(u32_at(block, 106)), 0)
    }
}

impl Format for Iq1S {
    const TYPE: TensorType = TensorType::IQ1_S;
    type Shape = Nested<32, 31>;
    const BIAS: u8 = 16;
    factor_divided_by!(8.0);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        let high = usize::from(u16_at(block, 34 + 2 * part));
        let index =
            |group: usize| usize::from(block[2 + 4 * part + group]) | high >> (3 * group) << 8;
        let shifted_down = s.splat_int((high >> 15) as i32 * 0x0202_0202);
        s.sub_bytes(gather(s, &grids::IQ1, index), shifted_down)
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        scattered_scales(block, 35, 2, 7)
    }
}

impl Format for Iq1M {
    const TYPE: TensorType = TensorType::IQ1_M;
    type Shape = Nested<16, 31>;
    const BIAS: u8 = 16;
    factor_divided_by!(8.0);

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        let high = u16_at(block, 32 + 2 * part);
        let index = |group: usize| {
            usize::from(block[4 * part + group]) | usize::from(high) >> (4 * group) << 8
        };
        let owners = s.shuffle(
            s.splat_int(high.into()),
            s.join_u64([0, 0, each_byte(1), each_byte(1)]),
        );
        let shift_bits = s.join_u64([each_byte(8), each_byte(128), each_byte(8), each_byte(128)]);
        let shifted_down = s.and(s.has_bit(owners, shift_bits), s.splat_byte(2));
        s.sub_bytes(gather(s, &grids::IQ1, index), shifted_down)
    }
    /// The factor's nibbles sit above the four words of scales.
    #[inline(always)]
    fn factor(block: &[u8], _span: usize) -> u16 {
        let nibbles = u64_at(block, 48) >> 12 & 0x000f_000f_000f_000f;
        let bytes = nibbles | nibbles >> 12;
        (bytes & 0xff | bytes >> 24 & 0xff00) as u16
    }
    #[inline(always)]
    fn scales(block: &[u8]) -> [u8; 16] {
        let eight = |at: usize| {
            let words = u64::from(u32_at(block, at));
            let halves = (words | words << 16) & 0x0000_0fff_0000_0fff;
            let quarters = halves & 0x0000_003f_0000_003f | halves << 10 & 0x003f_0000_003f_0000;
            (quarters | quarters << 5) & each_byte(7)
        };
        odd_scales(eight(48), eight(52))
    }
}
