//! What a block format supplies: one lossless unpack, which every kernel and instruction set shares.
//!
//! A weight is `factor * scale * (code - BIAS)`, plus `min_factor * min` where the format has minimums.
//! Codes, scales and minimums are small integers, so their products with activations sum exactly.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::TensorType;
use crate::simd::{Packed, Runs, STEP, Simd, unroll};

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
    /// Whether weights are stored as magnitudes and signs. If so, [`Format::codes`] is given a block's
    /// [`Keys`] and gives the magnitudes, and a code is `BIAS` plus or minus one of those.
    const HAS_SIGNS: bool = false;
    /// The runs of 32 bytes in a block that [`Format::codes`] reads, if it only loads whole runs and
    /// treats all their bytes alike. Such runs can be rearranged before they are unpacked.
    const PACKED: Range<usize> = 0..0;
    /// [`Packed::LEVELS`] of a nested format.
    const LEVELS: Option<(usize, &[u8; 16])> = None;
    /// Whether the format has a [`Format::split_scales`] of its own.
    const SPLITS_SCALES: bool = false;

    const BYTES: usize = Self::TYPE.block_bytes();
    /// The runs of 32 values in a block.
    const PARTS: usize = Self::TYPE.block_len() / 32;
    const STEP_BYTES: usize = 8 / Self::PARTS * Self::BYTES;

    /// The codes of the block's `part`th 32 values. A format has this or [`Format::packed_codes`].
    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        Self::packed_codes((s, block), part)
    }

    /// [`Format::codes`] of a format that is [`Format::PACKED`], for any number of blocks at once.
    fn packed_codes<R: Runs>(_runs: R, _part: usize) -> R::Bytes {
        unreachable!("{} is not packed", Self::TYPE)
    }

    /// Decodes the signs and grid indices of a format that has signs.
    #[inline(always)]
    fn keys<S: Simd>(_s: S, _block: &[u8], _keys: &mut Keys) {}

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

    /// The signed scale of each sub-block of a nested format, or what [`Format::split_scales`]
    /// makes them from.
    #[inline(always)]
    fn scales<S: Simd>(_s: S, _block: &[u8]) -> [u8; 16] {
        [1; 16]
    }

    /// Turns the four words of [`Format::scales`] into four of scales and four of minimums. Each lane
    /// is another block, so that eight are decoded for the price of one.
    #[inline(always)]
    fn split_scales<S: Simd>(_s: S, words: [S::Ints; 4]) -> [[S::Ints; 4]; 2] {
        [words; 2]
    }
}

/// How the instruction sets, which know no formats, unpack one.
impl<F: Format> Packed for F {
    const LEVELS: Option<(usize, &[u8; 16])> = <F as Format>::LEVELS;

    #[inline(always)]
    fn unpack<R: Runs>(runs: R, part: usize) -> R::Bytes {
        F::packed_codes(runs, part)
    }
}

/// What is quicker to decode for a whole block than for each part: a sign bit for each weight, and
/// then grid indices in any form.
pub type Keys = [u8; 32 + 128];

/// The sign bits of the `part`th 32 weights.
#[inline(always)]
pub fn signs(keys: &Keys, part: usize) -> u32 {
    u32_at(keys, 4 * part)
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

/// The codes and factors of one [`STEP`] of a row, in the form that all formats share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Unpacked {
    pub codes: [u8; STEP],
    pub factors: [f32; 16],
    /// Signed so that they are always added.
    pub min_factors: [f32; 8],
}

/// Unpacks the codes of `blocks`: whole blocks that hold at most one [`STEP`]. `keys` are those of the first.
#[inline(always)]
pub fn unpack_codes<S: Simd, F: Format>(s: S, blocks: &[u8], keys: &Keys, out: &mut Unpacked) {
    unroll!(part in 8 => {
        let start = part / F::PARTS * F::BYTES;
        if let Some(block) = blocks.get(start..start + F::BYTES) {
            let codes = if F::HAS_SIGNS {
                let weights = s.negate_bytes(F::codes(s, keys, part), signs(keys, part));
                s.add_bytes(weights, s.splat_byte(F::BIAS))
            } else {
                F::codes(s, block, part % F::PARTS)
            };
            s.store_bytes(codes, &mut out.codes[part * 32..]);
        }
    });
}

/// Unpacks the factors of the same blocks.
#[inline(always)]
pub fn unpack_factors<S: Simd, F: Format>(s: S, blocks: &[u8], out: &mut Unpacked) {
    let spans_in_part = (32 / F::Shape::SPAN).max(1);
    let (mut factors, mut min_factors) = ([[0; 8]; 2], [0; 8]);
    unroll!(part in 8 => {
        let (start, within) = (part / F::PARTS * F::BYTES, part % F::PARTS);
        if let Some(block) = blocks.get(start..start + F::BYTES).filter(|_| part == 0 || !F::Shape::NESTED) {
            for span in 0..spans_in_part {
                factors.as_flattened_mut()[part * spans_in_part + span] =
                    F::factor(block, within * spans_in_part + span);
            }
            if F::Shape::HAS_MINS {
                min_factors[part] = F::min_factor(block);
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

/// The 32 pairs of bits of `packed`, low first, one to a byte.
#[inline(always)]
pub fn spread_pairs<S: Simd>(s: S, packed: u64) -> S::Ints {
    const FIRST_TWO: u64 = 0x0101_0101_0000_0000;
    const OWNERS: [u64; 4] = [
        FIRST_TWO,
        FIRST_TWO + each_byte(2),
        FIRST_TWO + each_byte(4),
        FIRST_TWO + each_byte(6),
    ];
    // Each byte keeps only its own pair, which lands in the low or high half of one nibble.
    const PAIR_IN_NIBBLE: [u8; 16] = [0, 1, 2, 3, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0];
    let bytes = s.shuffle(s.join_u64([packed; 4]), s.join_u64(OWNERS));
    let pairs = s.and(bytes, s.join_u32([0xc030_0c03; 8]));
    s.lookup(
        &PAIR_IN_NIBBLE,
        s.or(s.field(pairs, 0, 4, 0), s.field(pairs, 4, 4, 0)),
    )
}

/// Sixteen bytes from two words.
#[inline(always)]
pub fn join_words(first: u64, second: u64) -> [u8; 16] {
    bytemuck::cast([first, second])
}
