//! 512-bit vectors on x86-64.

use std::arch::x86_64::*;

use super::Lanes;
use super::avx2::{AVX512, AVX512_VNNI, X86};
use super::intrinsics::{barriers, load_ops, register_ops, store_ops};
use super::x86_tile::ByteProducts;

/// Proof that the processor has AVX-512 F, BW, DQ and VL, and VNNI if so marked.
#[derive(Clone, Copy, Debug)]
pub struct Zmm<const VNNI: bool>(());

impl From<X86<AVX512>> for Zmm<false> {
    #[inline(always)]
    fn from(_: X86<AVX512>) -> Self {
        Self(())
    }
}

impl From<X86<AVX512_VNNI>> for Zmm<true> {
    #[inline(always)]
    fn from(_: X86<AVX512_VNNI>) -> Self {
        Self(())
    }
}

impl<const VNNI: bool> Lanes for Zmm<VNNI> {
    const LANES: usize = 16;
    type Floats = __m512;
    type Ints = __m512i;

    load_ops! {
        fn load(from: [f32; 16]) -> __m512 = _mm512_loadu_ps(from);
        fn load_f16(from: [u8; 32]) -> __m512 = _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
        fn load_bytes(from: [u8; 64]) -> __m512i = _mm512_loadu_si512(from.cast());
    }
    store_ops! {
        fn store(value: __m512, to: [f32; 16]) = _mm512_storeu_ps(to, value);
    }
    register_ops! {
        fn splat(value: f32) -> __m512 = _mm512_set1_ps(value);
        fn add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        fn sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        fn mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fn div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        fn max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        fn min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
        fn sqrt(value: __m512) -> __m512 = _mm512_sqrt_ps(value);
        fn if_less(a: __m512, b: __m512, then: __m512, otherwise: __m512) -> __m512 =
            _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), otherwise, then);
        fn splat_int(value: i32) -> __m512i = _mm512_set1_epi32(value);
        fn add_ints(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi32(a, b);
        fn sub_ints(a: __m512i, b: __m512i) -> __m512i = _mm512_sub_epi32(a, b);
        fn shift_left(value: __m512i, bits: u32) -> __m512i = _mm512_sll_epi32(value, _mm_cvtsi32_si128(bits as i32));
        fn to_floats(value: __m512i) -> __m512 = _mm512_cvtepi32_ps(value);
        fn round(value: __m512) -> __m512i = _mm512_cvtps_epi32(value);
        fn bits_as_floats(value: __m512i) -> __m512 = _mm512_castsi512_ps(value);
        fn pick(table: &[f32; 16], indices: __m512i) -> __m512 =
            _mm512_permutexvar_ps(indices, std::mem::transmute::<[f32; 16], __m512>(*table));
    }
}

impl<const VNNI: bool> ByteProducts for Zmm<VNNI> {
    const VNNI: bool = VNNI;
    const REGISTERS: usize = 32;

    register_ops! {
        fn byte_pairs(codes: __m512i, x: __m512i) -> __m512i = _mm512_maddubs_epi16(codes, x);
        fn add_words(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi16(a, b);
        fn widen_pairs(words: __m512i, scales: __m512i) -> __m512i = _mm512_madd_epi16(words, scales);
        fn mul_ints(a: __m512i, b: __m512i) -> __m512i = _mm512_mullo_epi32(a, b);
        fn add_quads(sum: __m512i, codes: __m512i, x: __m512i) -> __m512i = if VNNI {
            _mm512_dpbusd_epi32(sum, codes, x)
        } else {
            _mm512_add_epi32(sum, _mm512_madd_epi16(_mm512_maddubs_epi16(codes, x), _mm512_set1_epi16(1)))
        };
        fn settle(value: __m512i) -> __m512i = settle(value);
    }
}

barriers! {
    "avx512f", __m512i, zmm_reg;
    settle: ;
}
