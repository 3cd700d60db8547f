//! F32, F16 and BF16.

use super::format::FloatFormat;
use crate::simd::Simd;

pub struct F32;
pub struct F16;
pub struct BF16;

impl FloatFormat for F32 {
    const BYTES: usize = 4;

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> S::Floats {
        s.bits_as_floats(s.load_bytes(bytes))
    }
}

impl FloatFormat for F16 {
    const BYTES: usize = 2;

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> S::Floats {
        s.load_f16(bytes)
    }
}

impl FloatFormat for BF16 {
    const BYTES: usize = 2;

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> S::Floats {
        s.load_bf16(bytes)
    }
}
