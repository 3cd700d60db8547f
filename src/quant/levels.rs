//! Formats whose nibbles choose one of sixteen uneven levels.

use super::TensorType;
use super::format::{Flat, Format, Nested, SIGNED, bytes_at, u64_at};
use crate::simd::{Simd, unroll};

/// Factor, then 32 nibbles.
pub struct Iq4Nl;
/// Factor, the high two bits and then the low four of eight scales, then 128 bytes of nibbles.
pub struct Iq4Xs;
/// A power of two, then 32 E2M1 floats.
pub struct Mxfp4;
/// Four unsigned E4M3 factors, then the 16 E2M1 floats of each.
pub struct Nvfp4;

pub(super) const IQ4_VALUES: [i8; 16] = [
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
];
const IQ4_LEVELS: [u8; 16] = biased(IQ4_VALUES, 0);

const FP4_BIAS: u8 = 16;
/// Doubled to make them whole, so factors are halved.
const FP4_LEVELS: [u8; 16] = biased(
    [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12],
    FP4_BIAS,
);

const fn biased(levels: [i8; 16], bias: u8) -> [u8; 16] {
    let mut codes = [0; 16];
    let mut i = 0;
    while i < 16 {
        codes[i] = bias.wrapping_add_signed(levels[i]);
        i += 1;
    }
    codes
}

impl Format for Iq4Nl {
    const TYPE: TensorType = TensorType::IQ4_NL;
    type Shape = Flat<32, SIGNED>;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _part: usize) -> S::Ints {
        s.lookup(&IQ4_LEVELS, s.load_nibbles(&block[2..]))
    }
}

impl Format for Iq4Xs {
    const TYPE: TensorType = TensorType::IQ4_XS;
    const SPLITS_SCALES: bool = true;
    const LEVELS: Option<(usize, &[u8; 16])> = Some((8, &IQ4_LEVELS));
    type Shape = Nested<32, SIGNED>;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        s.lookup(&IQ4_LEVELS, s.load_nibbles(&block[8 + 16 * part..]))
    }
    #[inline(always)]
    fn scales<S: Simd>(_s: S, block: &[u8]) -> [u8; 16] {
        bytes_at(block, 0)
    }
    #[inline(always)]
    fn split_scales<S: Simd>(s: S, [high, low, ..]: [S::Ints; 4]) -> [[S::Ints; 4]; 2] {
        let mut scales = [s.splat_int(0); 4];
        unroll!(word in 2 => {
            // Each lane's `i`th byte takes its nibble from `low` and its pair from the top half of `high`.
            unroll!(i in 4 => {
                let (sub, to) = (4 * word + i, 8 * i);
                let bits = s.or(moved(s, low, 4 * sub, 4, to), moved(s, high, 16 + 2 * sub, 2, to + 4));
                scales[word] = s.or(scales[word], bits);
            });
            scales[word] = s.sub_bytes(scales[word], s.splat_byte(32));
        });
        [scales; 2]
    }
}

/// Moves `width` bits of each lane from bit `from` to bit `to`, and clears the rest.
#[inline(always)]
fn moved<S: Simd>(s: S, lanes: S::Ints, from: usize, width: usize, to: usize) -> S::Ints {
    let count = from.abs_diff(to) as u32;
    let moved = if from > to {
        s.shift_right(lanes, count)
    } else {
        s.shift_left(lanes, count)
    };
    s.and(moved, s.splat_int(((1 << width) - 1) << to))
}

impl Format for Mxfp4 {
    const TYPE: TensorType = TensorType::MXFP4;
    type Shape = Flat<32, 31>;
    const BIAS: u8 = FP4_BIAS;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], _part: usize) -> S::Ints {
        s.lookup(&FP4_LEVELS, s.load_nibbles(&block[1..]))
    }
    /// `2^(exponent - 128)` as bf16, where the two smallest are subnormal.
    #[inline(always)]
    fn factor(block: &[u8], _span: usize) -> u16 {
        const FACTORS: [u16; 256] = {
            let mut factors = [0; 256];
            let mut exponent = 0;
            while exponent < 256 {
                factors[exponent as usize] = if exponent < 2 {
                    0x20 << exponent
                } else {
                    (exponent - 1) << 7
                };
                exponent += 1;
            }
            factors
        };
        FACTORS[usize::from(block[0])]
    }
    #[inline(always)]
    fn widen<S: Simd>(s: S, factors: [u16; 8]) -> S::Floats {
        s.load_bf16(bytemuck::bytes_of(&factors))
    }
}

impl Format for Nvfp4 {
    const TYPE: TensorType = TensorType::NVFP4;
    type Shape = Flat<16, 31>;
    const BIAS: u8 = FP4_BIAS;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        let (first, second) = (u64_at(block, 4 + 16 * part), u64_at(block, 12 + 16 * part));
        s.lookup(
            &FP4_LEVELS,
            s.field(
                s.join_u64([first, first >> 4, second, second >> 4]),
                0,
                4,
                0,
            ),
        )
    }
    /// E4M3's fields moved into an f16, which makes it 256 times too small. Its NaN counts as zero.
    #[inline(always)]
    fn factor(block: &[u8], span: usize) -> u16 {
        if block[span] == 0x7f {
            0
        } else {
            u16::from(block[span] & 0x7f) << 7
        }
    }
    #[inline(always)]
    fn widen<S: Simd>(s: S, factors: [u16; 8]) -> S::Floats {
        s.mul(super::format::widen_f16(s, factors), s.splat(128.0))
    }
}
