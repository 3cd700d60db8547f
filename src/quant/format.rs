//! What a block format supplies: one lossless unpack, which every kernel and instruction set shares.
//!
//! A weight is `factor * scale * (code - BIAS)`, plus `min_factor * min` where the format has minimums.
//! Codes, scales and minimums are small integers, so their products with activations sum exactly.

use bytemuck::{Pod, Zeroable};

use super::TensorType;
use crate::simd::{STEP, Simd, unroll};

/// The facts about a format that decide its arithmetic. Formats that share them share a tile kernel.
pub trait Shape {
    /// The values under one float factor: 16, 32 or [`STEP`].
    const SPAN: usize;
    /// The values under one integer scale: 16 or 32.
    const SUB: usize;
    /// No code is greater. [`SIGNED`] means that codes are `i8`.
    const MAX_CODE: u8;
    const HAS_MINS: bool;

    /// Whether sub-blocks have integer scales. Otherwise a scale and a minimum are always 1.
    const NESTED: bool = Self::SPAN == STEP;
    const IS_SIGNED: bool = Self::MAX_CODE == SIGNED;
}

pub const SIGNED: u8 = u8::MAX;
pub const MINS: bool = true;

/// Sub-blocks of `SPAN` values, each with a float factor of its own.
pub struct Flat<const SPAN: usize, const MAX_CODE: u8, const HAS_MINS: bool = false>;

/// Blocks of 256 values with one float factor, and an integer scale for every `SUB` values.
pub struct Nested<const SUB: usize, const MAX_CODE: u8, const HAS_MINS: bool = false>;

impl<const SPAN: usize, const MAX_CODE: u8, const HAS_MINS: bool> Shape
    for Flat<SPAN, MAX_CODE, HAS_MINS>
{
    const SPAN: usize = SPAN;
    const SUB: usize = SPAN;
    const MAX_CODE: u8 = MAX_CODE;
    const HAS_MINS: bool = HAS_MINS;
}

impl<const SUB: usize, const MAX_CODE: u8, const HAS_MINS: bool> Shape
    for Nested<SUB, MAX_CODE, HAS_MINS>
{
    const SPAN: usize = STEP;
    const SUB: usize = SUB;
    const MAX_CODE: u8 = MAX_CODE;
    const HAS_MINS: bool = HAS_MINS;
}

/// A quantized format. Each function is given one whole block, and any bytes in it are valid.
pub trait Format {
    const TYPE: TensorType;
    type Shape: Shape;
    /// At most 64. A format has a bias or minimums, never both.
    const BIAS: u8 = 0;

    const BYTES: usize = Self::TYPE.block_bytes();
    /// The runs of 32 values in a block.
    const PARTS: usize = Self::TYPE.block_len() / 32;

    /// The codes of the block's `part`th 32 values.
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints;

    /// The bits of the factor of the block's `span`th span.
    #[inline(always)]
    fn factor(block: &[u8], _span: usize) -> u16 {
        u16_at(block, 0)
    }

    /// The values of eight factors.
    #[inline(always)]
    fn widen<S: Simd>(s: S, factors: [u16; 8]) -> S::Floats {
        widen_f16(s, factors)
    }

    /// The f16 factor of the minimums, which nested formats subtract and flat ones add.
    #[inline(always)]
    fn min_factor(block: &[u8]) -> u16 {
        u16_at(block, 2)
    }

    /// The signed scale of each sub-block of a nested format.
    #[inline(always)]
    fn scales(_block: &[u8]) -> [u8; 16] {
        [1; 16]
    }

    /// The minimum of each sub-block of a nested format.
    #[inline(always)]
    fn mins(_block: &[u8]) -> [u8; 16] {
        [1; 16]
    }
}

/// A format of plain floats.
pub trait FloatFormat {
    const BYTES: usize;

    /// The first eight values of `bytes`.
    fn load<S: Simd>(s: S, bytes: &[u8]) -> S::Floats;

    /// Up to eight values, padded with zeros.
    #[inline(always)]
    fn load_padded<S: Simd>(s: S, bytes: &[u8]) -> S::Floats {
        if bytes.len() >= 8 * Self::BYTES {
            return Self::load(s, bytes);
        }
        let mut padded = [0; 32];
        padded[..bytes.len()].copy_from_slice(bytes);
        Self::load(s, &padded)
    }
}

/// One [`STEP`] of a row, in the form that all formats share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Unpacked {
    pub codes: [u8; STEP],
    /// Sixteen scales, then sixteen minimums.
    pub scales_and_mins: [u8; 32],
    pub factors: [f32; 16],
    /// Signed so that they are always added.
    pub min_factors: [f32; 8],
}

/// Unpacks `blocks`: whole blocks that hold at most one [`STEP`].
#[inline(always)]
pub fn unpack<S: Simd, F: Format>(s: S, blocks: &[u8], out: &mut Unpacked) {
    let spans_in_part = (32 / F::Shape::SPAN).max(1);
    let (mut factors, mut min_factors) = ([[0; 8]; 2], [0; 8]);
    unroll!(part in 8 => {
        let (start, within) = (part / F::PARTS * F::BYTES, part % F::PARTS);
        if let Some(block) = blocks.get(start..start + F::BYTES) {
            s.store_bytes(F::codes(s, block, within), &mut out.codes[part * 32..]);
            if part == 0 || !F::Shape::NESTED {
                for span in 0..spans_in_part {
                    factors.as_flattened_mut()[part * spans_in_part + span] =
                        F::factor(block, within * spans_in_part + span);
                }
                if F::Shape::HAS_MINS {
                    min_factors[part] = F::min_factor(block);
                }
            }
        }
    });
    for half in 0..spans_in_part {
        s.store(F::widen(s, factors[half]), &mut out.factors[half * 8..]);
    }
    if F::Shape::HAS_MINS {
        s.store(
            widen_min_factors::<S, F>(s, min_factors),
            &mut out.min_factors,
        );
    }
    if F::Shape::NESTED {
        let block = &blocks[..F::BYTES];
        out.scales_and_mins[..16].copy_from_slice(&F::scales(block));
        out.scales_and_mins[16..].copy_from_slice(&F::mins(block));
    }
}

/// The values of eight factors of minimums, signed so that they are added.
#[inline(always)]
pub fn widen_min_factors<S: Simd, F: Format>(s: S, bits: [u16; 8]) -> S::Floats {
    let factors = widen_f16(s, bits);
    if F::Shape::NESTED {
        s.mul(factors, s.splat(-1.0))
    } else {
        factors
    }
}

#[inline(always)]
pub fn widen_f16<S: Simd>(s: S, bits: [u16; 8]) -> S::Floats {
    s.load_f16(bytemuck::bytes_of(&bits))
}

#[inline(always)]
pub fn bytes_at<const N: usize>(block: &[u8], at: usize) -> [u8; N] {
    block[at..at + N].as_chunks().0[0]
}

#[inline(always)]
pub fn u16_at(block: &[u8], at: usize) -> u16 {
    u16::from_le_bytes(bytes_at(block, at))
}

#[inline(always)]
pub fn u32_at(block: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes_at(block, at))
}

#[inline(always)]
pub fn u64_at(block: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes_at(block, at))
}

/// A word with `byte` in each of its bytes, for working on eight scales at once.
pub const fn each_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// The eight nibbles of `packed`, low first, one to a byte.
#[inline(always)]
pub fn spread_nibbles(packed: u32) -> u64 {
    let halves = (u64::from(packed) | u64::from(packed) << 16) & 0x0000_ffff_0000_ffff;
    let bytes = (halves | halves << 8) & 0x00ff_00ff_00ff_00ff;
    (bytes | bytes << 4) & each_byte(15)
}

/// Subtracts 32 from each byte, all of which are under 64.
#[inline(always)]
pub fn minus_32(bytes: u64) -> u64 {
    (bytes + each_byte(0x60)) ^ each_byte(0x80)
}

/// Sixteen bytes from two words.
#[inline(always)]
pub fn join_words(first: u64, second: u64) -> [u8; 16] {
    bytemuck::cast([first, second])
}
