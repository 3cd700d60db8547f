//! 256-bit vectors on x86-64, for AVX2 and everything above it.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::avx512::Zmm;
use super::intrinsics::{barriers, load_ops, register_ops, store_ops};
use super::ops::{BIT_OF_BYTE, dot_each_row};
use super::x86_tile::ByteProducts;
use super::{Lanes, Packed, PackedJob, Simd, Tile, unroll};

pub const AVX2: u8 = 0;
pub const AVX_VNNI: u8 = 1;
pub const AVX512: u8 = 2;
pub const AVX512_VNNI: u8 = 3;

/// Proof that the processor has AVX2, FMA, F16C, BMI and what `LEVEL` adds to them.
#[derive(Clone, Copy, Debug)]
pub struct X86<const LEVEL: u8>(());

/// What differs between the levels.
pub trait Level: Copy {
    type Wide: Tile;
    fn widest(self) -> Self::Wide;
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R;
    fn present() -> bool;
}

macro_rules! level {
    ($level:ident, $wide:ty, $widen:expr, $($feature:tt)*) => {
        impl Level for X86<$level> {
            type Wide = $wide;

            #[inline(always)]
            fn widest(self) -> $wide {
                $widen(self)
            }

            #[inline(always)]
            fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
                $(#[target_feature(enable = $feature)])*
                #[inline(never)]
                fn with_features<R>(kernel: impl FnOnce() -> R) -> R {
                    kernel()
                }
                // SAFETY: the token exists only where `present` found these same features.
                unsafe { with_features(kernel) }
            }

            fn present() -> bool {
                $(is_x86_feature_detected!($feature))&&*
            }
        }
    };
}

level!(AVX2, Self, std::convert::identity, "avx2" "fma" "f16c" "bmi1" "bmi2");
level!(AVX_VNNI, Self, std::convert::identity, "avx2" "fma" "f16c" "bmi1" "bmi2" "avxvnni");
level!(AVX512, Zmm<false>, Zmm::from, "avx2" "fma" "f16c" "bmi1" "bmi2" "avx512f" "avx512bw" "avx512dq" "avx512vl");
level!(AVX512_VNNI, Zmm<true>, Zmm::from,
    "avx2" "fma" "f16c" "bmi1" "bmi2" "avx512f" "avx512bw" "avx512dq" "avx512vl" "avx512vnni");

impl<const LEVEL: u8> X86<LEVEL>
where
    Self: Level,
{
    pub fn detect() -> Option<Self> {
        Self::present().then_some(Self(()))
    }

    /// The vectors that hold a pair of rows, at the level that streams with them.
    #[inline(always)]
    fn pairs(self) -> Option<Zmm<true>> {
        (LEVEL == AVX512_VNNI).then_some(X86::<AVX512_VNNI>(()).into())
    }

    // Moves each code's sign to its activation, since one side of a byte product is unsigned.
    // A magnitude of 128 is safe: activations stop at 127, so a pair still fits in 16 bits.
    register_ops! {
        fn unsigned(signed: bool, codes: __m256i, x: __m256i) -> [__m256i; 2] =
            if signed { [_mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes)] } else { [codes, x] };

        fn add_sums(words: bool, a: __m256i, b: __m256i) -> __m256i =
            if words { _mm256_add_epi16(a, b) } else { _mm256_add_epi32(a, b) };

        // Adds up the lanes of each of eight vectors, as pairs of `words` or whole. `vphaddd` would
        // take more operations.
        fn add_across(words: bool, sums: [__m256i; 8]) -> __m256i = {
            let (x86, mut sums) = (Self(()), sums);
            unroll!(i in 4 => {
                let (a, b) = (sums[2 * i], sums[2 * i + 1]);
                sums[i] = x86.add_sums(words, _mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            });
            unroll!(i in 2 => {
                let (a, b) = (sums[2 * i], sums[2 * i + 1]);
                sums[i] = x86.add_sums(words, _mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
            });
            let (a, b) = (sums[0], sums[1]);
            x86.add_sums(words, _mm256_blend_epi32::<0xf0>(a, b), _mm256_permute2x128_si256::<0x21>(a, b))
        };

        fn opaque(value: __m256i) -> __m256i = opaque(value);
        fn in_order(value: __m256i) -> __m256i = in_order(value);
    }
}

impl<const LEVEL: u8> Lanes for X86<LEVEL> {
    const LANES: usize = 8;
    type Floats = __m256;
    type Ints = __m256i;

    load_ops! {
        fn load(from: [f32; 8]) -> __m256 = _mm256_loadu_ps(from);
        fn load_f16(from: [u8; 16]) -> __m256 = _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
        fn load_bytes(from: [u8; 32]) -> __m256i = _mm256_loadu_si256(from.cast());
    }
    store_ops! {
        fn store(value: __m256, to: [f32; 8]) = _mm256_storeu_ps(to, value);
    }
    register_ops! {
        fn splat(value: f32) -> __m256 = _mm256_set1_ps(value);
        fn add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        fn sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        fn mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fn div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        fn max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        fn min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
        fn sqrt(value: __m256) -> __m256 = _mm256_sqrt_ps(value);
        fn if_less(a: __m256, b: __m256, then: __m256, otherwise: __m256) -> __m256 =
            _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b));
        fn splat_int(value: i32) -> __m256i = _mm256_set1_epi32(value);
        fn add_ints(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi32(a, b);
        fn sub_ints(a: __m256i, b: __m256i) -> __m256i = _mm256_sub_epi32(a, b);
        fn shift_left(value: __m256i, bits: u32) -> __m256i = _mm256_sll_epi32(value, _mm_cvtsi32_si128(bits as i32));
        fn to_floats(value: __m256i) -> __m256 = _mm256_cvtepi32_ps(value);
        fn round(value: __m256) -> __m256i = _mm256_cvtps_epi32(value);
        fn bits_as_floats(value: __m256i) -> __m256 = _mm256_castsi256_ps(value);
        fn pick(table: &[f32; 16], indices: __m256i) -> __m256 = {
            let [low, high] = transmute::<[f32; 16], [__m256; 2]>(*table);
            let is_high = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(indices));
            _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, indices), _mm256_permutevar8x32_ps(high, indices), is_high)
        };
    }
}

impl<const LEVEL: u8> Simd for X86<LEVEL>
where
    Self: Level,
{
    type Wide = <Self as Level>::Wide;
    type Base = X86<AVX2>;
    type Few = X86<AVX2>;
    type Sum = __m256i;
    /// Sixteen bits each. A scale of 32 values fills a lane twice over. Otherwise the low half has
    /// the scale of each part's first 16 values, and the high half the rest's.
    type Scales = __m256i;
    const STREAMS_FEW: bool = true;
    const PAIRS_ROWS: bool = LEVEL == AVX512_VNNI;

    #[inline(always)]
    fn wide(self) -> Self::Wide {
        self.widest()
    }
    #[inline(always)]
    fn base(self) -> Self::Base {
        X86(())
    }
    #[inline(always)]
    fn few(self) -> Self::Few {
        X86(())
    }
    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.run(kernel)
    }

    load_ops! {
        fn load_bf16(from: [u8; 16]) -> __m256 =
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))));
        fn load_twice(from: [u8; 16]) -> __m256i = _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast()));
        fn load_nibbles(from: [u8; 16]) -> __m256i = {
            let twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast()));
            _mm256_and_si256(_mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4)), _mm256_set1_epi8(15))
        };
    }
    store_ops! {
        fn store_bytes(value: __m256i, to: [u8; 32]) = _mm256_storeu_si256(to.cast(), value);
    }
    register_ops! {
        fn to_f16(value: __m256) -> [u16; 8] =
            transmute::<__m128i, [u16; 8]>(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value));
        fn float_bits(value: __m256) -> __m256i = _mm256_castps_si256(value);
        fn max_ints(a: __m256i, b: __m256i) -> __m256i = _mm256_max_epi32(a, b);
        fn shift_right(value: __m256i, bits: u32) -> __m256i = _mm256_sra_epi32(value, _mm_cvtsi32_si128(bits as i32));
        fn pack_bytes(values: [__m256i; 4]) -> __m256i = {
            let [a, b, c, d] = values;
            let by_half = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
            _mm256_permutevar8x32_epi32(by_half, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        };

        fn transpose_halves(rows: [__m256i; 4]) -> [__m256i; 4] = {
            let [a, b, c, d] = rows;
            let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            [
                _mm256_unpacklo_epi64(ab_low, cd_low),
                _mm256_unpackhi_epi64(ab_low, cd_low),
                _mm256_unpacklo_epi64(ab_high, cd_high),
                _mm256_unpackhi_epi64(ab_high, cd_high),
            ]
        };

        fn join_halves(low: [u8; 16], high: [u8; 16]) -> __m256i =
            opaque(_mm256_set_m128i(transmute::<[u8; 16], __m128i>(high), transmute::<[u8; 16], __m128i>(low)));
        fn join_u64(words: [u64; 4]) -> __m256i =
            _mm256_setr_epi64x(words[0] as i64, words[1] as i64, words[2] as i64, words[3] as i64);
        fn join_u32(words: [u32; 8]) -> __m256i = transmute::<[u32; 8], __m256i>(words);
        fn and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
        fn or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
        fn xor(a: __m256i, b: __m256i) -> __m256i = _mm256_xor_si256(a, b);
        fn add_bytes(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi8(a, b);
        fn sub_bytes(a: __m256i, b: __m256i) -> __m256i = _mm256_sub_epi8(a, b);
        fn mul_bytes(a: __m256i, b: __m256i) -> __m256i = {
            let high_bytes = _mm256_set1_epi16(-256);
            let odd = _mm256_mullo_epi16(_mm256_and_si256(a, high_bytes), _mm256_srli_epi16::<8>(b));
            _mm256_or_si256(odd, _mm256_andnot_si256(high_bytes, _mm256_mullo_epi16(a, b)))
        };
        fn has_bit(value: __m256i, bit: __m256i) -> __m256i = _mm256_cmpeq_epi8(_mm256_and_si256(value, bit), bit);
        fn at_least(value: __m256i, bound: u8) -> __m256i =
            _mm256_cmpeq_epi8(_mm256_max_epu8(value, _mm256_set1_epi8(bound as i8)), value);
        // There is no byte shift, but the mask removes whatever a 16-bit one carries between bytes.
        fn field(value: __m256i, from: usize, width: usize, to: usize) -> __m256i = {
            let count = _mm_cvtsi32_si128(from.abs_diff(to) as i32);
            let moved = if from > to { _mm256_srl_epi16(value, count) } else { _mm256_sll_epi16(value, count) };
            _mm256_and_si256(moved, _mm256_set1_epi8((((1 << width) - 1) << to) as i8))
        };
        fn zip_bytes(low: __m256i, high: __m256i) -> [__m256i; 2] = {
            let (low, high) = (_mm256_permute4x64_epi64::<0xd8>(low), _mm256_permute4x64_epi64::<0xd8>(high));
            [_mm256_unpacklo_epi8(low, high), _mm256_unpackhi_epi8(low, high)]
        };
        fn unzip_lanes(first: __m256i, second: __m256i) -> [__m256i; 2] = {
            let (a, b) = (_mm256_castsi256_ps(first), _mm256_castsi256_ps(second));
            [
                _mm256_permute4x64_epi64::<0xd8>(_mm256_castps_si256(_mm256_shuffle_ps::<0x88>(a, b))),
                _mm256_permute4x64_epi64::<0xd8>(_mm256_castps_si256(_mm256_shuffle_ps::<0xdd>(a, b))),
            ]
        };
        // 127 plus any one bit is negative.
        fn negate_bytes(value: __m256i, bits: u32) -> __m256i = {
            let own_bits = _mm256_and_si256(Self(()).bit_owners(bits), _mm256_set1_epi64x(BIT_OF_BYTE as i64));
            _mm256_sign_epi8(value, _mm256_add_epi8(own_bits, _mm256_set1_epi8(127)))
        };
        fn shuffle(table: __m256i, indices: __m256i) -> __m256i = _mm256_shuffle_epi8(table, indices);

        fn zero_sum() -> __m256i = _mm256_setzero_si256();
        fn scales(sub: usize, scales: [u8; 16]) -> __m256i = {
            let bytes = transmute::<[u8; 16], __m128i>(scales);
            if sub == 32 {
                _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(bytes, bytes))
            } else {
                let even_then_odd = _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
                _mm256_cvtepi8_epi16(_mm_shuffle_epi8(bytes, even_then_odd))
            }
        };
        fn dot_sums(sub: usize, weights: [u8; 16], times: i8, sums: &[i16; 16]) -> __m256i = {
            let weights = transmute::<[u8; 16], __m128i>(weights);
            // The sums past the eighth are zero when there are only eight.
            let weights = if sub == 32 { _mm256_broadcastsi128_si256(_mm_cvtepi8_epi16(weights)) } else { _mm256_cvtepi8_epi16(weights) };
            _mm256_madd_epi16(_mm256_mullo_epi16(weights, _mm256_set1_epi16(times.into())), transmute::<[i16; 16], __m256i>(*sums))
        };

        // One chain of inserts is half the work of the tree that the compiler would build.
        fn gather_u16(words: [u16; 8]) -> [u16; 8] = {
            let mut all = _mm_setzero_si128();
            unroll!(i in 8 => {
                let mut lanes = transmute::<__m128i, [u16; 8]>(all);
                lanes[i] = words[i];
                all = transmute::<[u16; 8], __m128i>(lanes);
                std::arch::asm!("/* {} */", inout(xmm_reg) all, options(pure, nomem, nostack, preserves_flags));
            });
            transmute::<__m128i, [u16; 8]>(all)
        };
        // A broadcast load and a blend cost less than an insert, which the compiler would prefer.
        fn gather_u64(words: [&u64; 4]) -> __m256i = {
            let mut all = [_mm256_setzero_si256(); 4];
            unroll!(i in 4 => all[i] = opaque(_mm256_set1_epi64x(*words[i] as i64)));
            _mm256_blend_epi32::<0xf0>(_mm256_blend_epi32::<0xcc>(all[0], all[1]), _mm256_blend_epi32::<0xcc>(all[2], all[3]))
        };
        fn gather_u32(words: [&u32; 8]) -> __m256i = {
            let mut pairs = [_mm256_setzero_si256(); 4];
            unroll!(i in 4 => pairs[i] = _mm256_blend_epi32::<0xaa>(
                opaque(_mm256_set1_epi32(*words[2 * i] as i32)),
                opaque(_mm256_set1_epi32(*words[2 * i + 1] as i32)),
            ));
            _mm256_blend_epi32::<0xf0>(_mm256_blend_epi32::<0xcc>(pairs[0], pairs[1]), _mm256_blend_epi32::<0xcc>(pairs[2], pairs[3]))
        };
    }

    #[inline(always)]
    fn transpose(self, rows: [__m256i; 8]) -> [__m256i; 8] {
        let (mut low, mut high) = ([rows[0]; 4], [rows[0]; 4]);
        for i in 0..4 {
            // SAFETY: the token proves AVX2.
            unsafe {
                low[i] = _mm256_permute2x128_si256::<0x20>(rows[i], rows[i + 4]);
                high[i] = _mm256_permute2x128_si256::<0x31>(rows[i], rows[i + 4]);
            }
        }
        let [a, b, c, d] = self.transpose_halves(low);
        let [e, f, g, h] = self.transpose_halves(high);
        [a, b, c, d, e, f, g, h]
    }

    /// Crosses the halves as it loads, which spares the slowest third of the shuffles.
    #[inline(always)]
    fn load_transposed(self, rows: [&[u8]; 8]) -> [__m256i; 8] {
        let (mut low, mut high) = ([self.zero_sum(); 4], [self.zero_sum(); 4]);
        for i in 0..4 {
            let (upper, lower) = (rows[i][..32].as_ptr(), rows[i + 4][..32].as_ptr());
            // SAFETY: the token proves AVX2, and each load is one half of 32 checked bytes.
            unsafe {
                low[i] = opaque(_mm256_loadu2_m128i(lower.cast(), upper.cast()));
                high[i] = opaque(_mm256_loadu2_m128i(
                    lower.add(16).cast(),
                    upper.add(16).cast(),
                ));
            }
        }
        let [a, b, c, d] = self.transpose_halves(low);
        let [e, f, g, h] = self.transpose_halves(high);
        [a, b, c, d, e, f, g, h]
    }

    #[inline(always)]
    fn dot(self, signed: bool, codes: __m256i, x: __m256i) -> __m256i {
        let [codes, x] = self.unsigned(signed, codes, x);
        self.add_quads(self.zero_sum(), codes, x)
    }

    #[inline(always)]
    fn dot_scaled(
        self,
        sum: __m256i,
        signed: bool,
        sub: usize,
        [codes, x]: [__m256i; 2],
        scales: &__m256i,
        part: usize,
    ) -> __m256i {
        let [codes, x] = self.unsigned(signed, codes, x);
        let scale = if sub == 32 {
            // Loading a lane costs no vector unit anything.
            self.splat_int(bytemuck::cast_ref::<_, [i32; 8]>(scales)[part])
        } else {
            // The compiler would turn a shuffle that it can read into two.
            self.shuffle(
                *scales,
                self.opaque(self.splat_int(0x0100_0100 + 0x0202_0202 * part as i32)),
            )
        };
        self.in_order(self.add_ints(sum, self.widen_pairs(self.byte_pairs(codes, x), scale)))
    }

    #[inline(always)]
    fn reduce(self, sums: [__m256i; 8]) -> __m256i {
        self.add_across(false, sums)
    }

    #[inline(always)]
    fn dot_packed<P: Packed, const T: usize>(
        self,
        job: PackedJob<T>,
        pace: impl FnMut(),
    ) -> [__m256i; T] {
        self.pairs()
            .expect("the caller checked")
            .dot_packed::<P, T>(job, pace)
    }

    /// Sixteen products of nibbles fit in 16 bits, so all eight rows are widened at once.
    #[inline(always)]
    fn dot_rows(self, max_code: u8, mut rows: [__m256i; 8], x: __m256i) -> __m256i {
        if let Some(pairs) = self.pairs() {
            return pairs.dot_rows(max_code > 127, rows, x);
        }
        if max_code > 15 || Self::VNNI {
            return dot_each_row(self, max_code, rows, x);
        }
        unroll!(row in 8 => rows[row] = self.byte_pairs(rows[row], x));
        self.widen_pairs(self.add_across(true, rows), self.splat_int(0x0001_0001))
    }
}

impl<const LEVEL: u8> ByteProducts for X86<LEVEL> {
    const VNNI: bool = LEVEL == AVX_VNNI || LEVEL == AVX512_VNNI;
    const REGISTERS: usize = 16;

    register_ops! {
        fn byte_pairs(codes: __m256i, x: __m256i) -> __m256i = _mm256_maddubs_epi16(codes, x);
        fn add_words(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi16(a, b);
        fn widen_pairs(words: __m256i, scales: __m256i) -> __m256i = _mm256_madd_epi16(words, scales);
        fn mul_ints(a: __m256i, b: __m256i) -> __m256i = _mm256_mullo_epi32(a, b);
        fn add_quads(sum: __m256i, codes: __m256i, x: __m256i) -> __m256i = match LEVEL {
            AVX_VNNI => _mm256_dpbusd_avx_epi32(sum, codes, x),
            AVX512_VNNI => _mm256_dpbusd_epi32(sum, codes, x),
            _ => _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(codes, x), _mm256_set1_epi16(1))),
        };
        fn settle(value: __m256i) -> __m256i = settle(value);
    }
}

barriers! {
    "avx", __m256i, ymm_reg;
    /// Hides how the value was made.
    opaque: pure nomem;
    /// Also has it computed by this point.
    in_order: nomem;
    /// Also keeps loads on their own side.
    settle: ;
}
