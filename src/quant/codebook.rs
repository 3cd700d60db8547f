//! Formats that look groups of four or eight weights up in a fixed grid.

use super::TensorType;
use super::format::{
    Format, Keys, Nested, bytes_at, each_byte, join_words, spread_nibbles, spread_pairs, u16_at,
    u32_at, u64_at, widen_f16,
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

/// Where grid indices start in [`Keys`].
const INDICES: usize = 32;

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

/// Eight entries of a table, as [`gather`] takes them.
#[inline(always)]
fn gather_quads<S: Simd, const N: usize>(
    s: S,
    table: &[u32; N],
    index: impl Fn(usize) -> usize,
) -> S::Ints {
    let mut quads = [&0; 8];
    unroll!(quad in 8 => quads[quad] = &table[index(quad) % N]);
    s.gather_u32(quads)
}

/// Gives each byte, which holds seven sign bits, an eighth that makes their count even.
#[inline(always)]
fn with_parity<S: Simd>(s: S, sevens: S::Ints) -> S::Ints {
    const ODD: u8 = 0x80;
    const PARITY: [u8; 16] = [
        0, ODD, ODD, 0, ODD, 0, 0, ODD, ODD, 0, 0, ODD, 0, ODD, ODD, 0,
    ];
    let folded = s.field(s.xor(sevens, s.shift_right(sevens, 4)), 0, 4, 0);
    s.or(sevens, s.lookup(&PARITY, folded))
}

/// The signs of words that hold four groups of seven bits.
#[inline(always)]
fn signs_of_words<S: Simd>(s: S, words: S::Ints) -> S::Ints {
    let mut sevens = s.splat_int(0);
    unroll!(group in 4 => {
        let moved = s.shift_left(words, group as u32);
        sevens = s.or(sevens, s.and(moved, s.splat_int(0x7f << (8 * group))));
    });
    with_parity(s, sevens)
}

/// Stores 32 indices of 16 bits, from the `first`th.
#[inline(always)]
fn store_indices<S: Simd>(s: S, low: S::Ints, high: S::Ints, keys: &mut Keys, first: usize) {
    let words = s.zip_bytes(low, high);
    unroll!(half in 2 => s.store_bytes(words[half], &mut keys[INDICES + 2 * first + 32 * half..]));
}

#[inline(always)]
fn wide_index(keys: &[u8], number: usize) -> usize {
    u16_at(keys, INDICES + 2 * number).into()
}

/// A stored scale `n` stands for `2n + 1`.
#[inline(always)]
fn odd_scales(first: u64, second: u64) -> [u8; 16] {
    join_words(first << 1 | each_byte(1), second << 1 | each_byte(1))
}

/// The odd scales in the top nibbles of eight words.
#[inline(always)]
fn scales_of_words<S: Simd>(s: S, words: S::Ints) -> [u8; 16] {
    let doubled = s.and(s.shift_right(words, 27), s.splat_int(30));
    let mut bytes = [0; 32];
    s.store_bytes(s.pack_bytes([s.or(doubled, s.splat_int(1)); 4]), &mut bytes);
    bytes_at(&bytes, 0)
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
    const HAS_SIGNS: bool = true;
    const BIAS: u8 = 64;
    factor_divided_by!(8.0);

    #[inline(always)]
    fn keys<S: Simd>(s: S, block: &[u8], keys: &mut Keys) {
        let [indices, words] = s.unzip_lanes(s.load_bytes(&block[2..]), s.load_bytes(&block[34..]));
        s.store_bytes(signs_of_words(s, words), keys);
        s.store_bytes(indices, &mut keys[INDICES..]);
    }
    #[inline(always)]
    fn codes<S: Simd>(s: S, keys: &[u8], part: usize) -> S::Ints {
        gather(s, &grids::IQ2_XXS, |group| {
            keys[INDICES + 4 * part + group].into()
        })
    }
    #[inline(always)]
    fn scales<S: Simd>(s: S, block: &[u8]) -> [u8; 16] {
        scales_of_words(
            s,
            s.unzip_lanes(s.load_bytes(&block[2..]), s.load_bytes(&block[34..]))[1],
        )
    }
}

impl Format for Iq2Xs {
    const TYPE: TensorType = TensorType::IQ2_XS;
    type Shape = Nested<16, 127>;
    const HAS_SIGNS: bool = true;
    const BIAS: u8 = 64;
    factor_divided_by!(8.0);

    #[inline(always)]
    fn keys<S: Simd>(s: S, block: &[u8], keys: &mut Keys) {
        // Each half's eight high bytes go to its even lanes.
        const HIGH_BYTES: [u32; 8] = [
            0x0705_0301,
            0,
            0x0f0d_0b09,
            0,
            0x0705_0301,
            0,
            0x0f0d_0b09,
            0,
        ];
        let mut words = [s.load_bytes(&block[2..]), s.load_bytes(&block[34..])];
        unroll!(half in 2 => {
            s.store_bytes(words[half], &mut keys[INDICES + 32 * half..]);
            words[half] = s.shuffle(words[half], s.join_u32(HIGH_BYTES));
        });
        let [high, _] = s.unzip_lanes(words[0], words[1]);
        s.store_bytes(with_parity(s, s.field(high, 1, 7, 0)), keys);
    }
    #[inline(always)]
    fn codes<S: Simd>(s: S, keys: &[u8], part: usize) -> S::Ints {
        gather(s, &grids::IQ2_XS, |group| {
            wide_index(keys, 4 * part + group)
        })
    }
    #[inline(always)]
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
        sixteen_scales(block, 66)
    }
}

impl Format for Iq2S {
    const TYPE: TensorType = TensorType::IQ2_S;
    type Shape = Nested<16, 127>;
    const HAS_SIGNS: bool = true;
    const BIAS: u8 = 64;
    factor_divided_by!(8.0);

    #[inline(always)]
    fn keys<S: Simd>(s: S, block: &[u8], keys: &mut Keys) {
        s.store_bytes(s.load_bytes(&block[34..]), keys);
        store_indices(
            s,
            s.load_bytes(&block[2..]),
            spread_pairs(s, u64_at(block, 66)),
            keys,
            0,
        );
    }
    #[inline(always)]
    fn codes<S: Simd>(s: S, keys: &[u8], part: usize) -> S::Ints {
        gather(s, &grids::IQ2_S, |group| wide_index(keys, 4 * part + group))
    }
    #[inline(always)]
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
        sixteen_scales(block, 74)
    }
}

impl Format for Iq3Xxs {
    const TYPE: TensorType = TensorType::IQ3_XXS;
    type Shape = Nested<32, 127>;
    const HAS_SIGNS: bool = true;
    const BIAS: u8 = 64;
    factor_divided_by!(4.0);

    #[inline(always)]
    fn keys<S: Simd>(s: S, block: &[u8], keys: &mut Keys) {
        s.store_bytes(signs_of_words(s, s.load_bytes(&block[66..])), keys);
        keys[INDICES..][..64].copy_from_slice(&block[2..66]);
    }
    #[inline(always)]
    fn codes<S: Simd>(s: S, keys: &[u8], part: usize) -> S::Ints {
        gather_quads(s, &grids::IQ3_XXS, |quad| {
            keys[INDICES + 8 * part + quad].into()
        })
    }
    #[inline(always)]
    fn scales<S: Simd>(s: S, block: &[u8]) -> [u8; 16] {
        scales_of_words(s, s.load_bytes(&block[66..]))
    }
}

impl Format for Iq3S {
    const TYPE: TensorType = TensorType::IQ3_S;
    type Shape = Nested<32, 31>;
    const HAS_SIGNS: bool = true;
    const BIAS: u8 = 16;

    #[inline(always)]
    fn keys<S: Simd>(s: S, block: &[u8], keys: &mut Keys) {
        s.store_bytes(s.load_bytes(&block[74..]), keys);
        unroll!(half in 2 => {
            let ninth = s.and(s.spread_bits(u32_at(block, 66 + 4 * half)), s.splat_byte(1));
            store_indices(s, s.load_bytes(&block[2 + 32 * half..]), ninth, keys, 32 * half);
        });
    }
    #[inline(always)]
    fn codes<S: Simd>(s: S, keys: &[u8], part: usize) -> S::Ints {
        gather_quads(s, &grids::IQ3_S, |quad| wide_index(keys, 8 * part + quad))
    }
    #[inline(always)]
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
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
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
        let high_bytes = u64::from_le_bytes(std::array::from_fn(|part| block[35 + 2 * part]));
        odd_scales(high_bytes >> 4 & each_byte(7), 0)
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
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
        let eight = |at: usize| {
            let words = u64::from(u32_at(block, at));
            let halves = (words | words << 16) & 0x0000_0fff_0000_0fff;
            let quarters = halves & 0x0000_003f_0000_003f | halves << 10 & 0x003f_0000_003f_0000;
            (quarters | quarters << 5) & each_byte(7)
        };
        odd_scales(eight(48), eight(52))
    }
}
