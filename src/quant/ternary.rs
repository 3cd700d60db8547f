//! Formats whose weights are -1, 0 or 1.

use std::ops::Range;

use super::TensorType;
use super::format::{Format, Nested, each_byte, u16_at, u32_at, u64_at};
use super::k_quants::bit_pairs;
use crate::simd::{Runs, Simd};

/// Base-3 fractions: 32 and then 16 bytes of five digits, 4 bytes of four, and the factor.
pub struct Tq1;
/// 64 bytes of bit pairs and the factor.
pub struct Tq2;

impl Format for Tq1 {
    const TYPE: TensorType = TensorType::TQ1_0;
    type Shape = Nested<32, 15>;
    const BIAS: u8 = 1;

    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8], part: usize) -> S::Ints {
        let power = |digit: usize| each_byte(3_u8.pow(digit as u32));
        let (fractions, powers) = match part {
            0..5 => (s.load_bytes(block), [power(part); 4]),
            5 | 6 => {
                let (first, second) = (power(2 * part - 10), power(2 * part - 9));
                (s.load_twice(&block[32..]), [first, first, second, second])
            }
            _ => {
                let last = u64::from(u32_at(block, 48)) * 0x1_0000_0001;
                let fractions = s.join_u64([u64_at(block, 32), u64_at(block, 40), last, last]);
                (
                    fractions,
                    [
                        power(4),
                        power(4),
                        0x0303_0303_0101_0101,
                        0x1b1b_1b1b_0909_0909,
                    ],
                )
            }
        };
        // Multiplying drops the earlier digits, and the leading one is the third of 256 that is left.
        let rest = s.mul_bytes(fractions, s.join_u64(powers));
        s.sub_bytes(
            s.and(s.at_least(rest, 86), s.splat_byte(1)),
            s.at_least(rest, 171),
        )
    }
    #[inline(always)]
    fn factor(block: &[u8], _span: usize) -> u16 {
        u16_at(block, 52)
    }
}

impl Format for Tq2 {
    const TYPE: TensorType = TensorType::TQ2_0;
    const PACKED: Range<usize> = 0..64;
    type Shape = Nested<32, 15>;
    const BIAS: u8 = 1;

    #[inline(always)]
    fn packed_codes<R: Runs>(runs: R, part: usize) -> R::Bytes {
        bit_pairs(runs, 0, part, 0)
    }
    #[inline(always)]
    fn factor(block: &[u8], _span: usize) -> u16 {
        u16_at(block, 64)
    }
}
