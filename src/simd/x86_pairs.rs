//! The stream driver's products with AVX-512 VNNI: a row in each half of a vector.
//!
//! With 256 bits, these processors unpack and multiply no faster than memory delivers.

use std::arch::x86_64::*;

use super::avx512::Zmm;
use super::intrinsics::{barriers, load_ops, register_ops};
use super::x86_tile::ByteProducts;
use super::{Lanes, Packed, PackedJob, Runs, unroll};

/// One block of a row, and of the row four after it.
#[derive(Clone, Copy)]
struct Pair<'a>(Zmm<true>, [&'a [u8]; 2]);

impl Runs for Pair<'_> {
    type Bytes = __m512i;

    #[inline(always)]
    fn field(self, at: usize, from: usize, width: usize, to: usize) -> __m512i {
        let Self(z, [low, high]) = self;
        z.field(
            z.join(z.load_half(&low[at..]), z.load_half(&high[at..])),
            from,
            width,
            to,
        )
    }
    #[inline(always)]
    fn or(self, a: __m512i, b: __m512i) -> __m512i {
        self.0.or(a, b)
    }
}

impl Zmm<true> {
    load_ops! {
        fn load_half(from: [u8; 32]) -> __m256i = _mm256_loadu_si256(from.cast());
        fn load_table(from: [u8; 16]) -> __m512i = _mm512_broadcast_i32x4(_mm_loadu_si128(from.cast()));
    }
    register_ops! {
        fn join(low: __m256i, high: __m256i) -> __m512i = _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high);
        fn twice(half: __m256i) -> __m512i = _mm512_broadcast_i64x4(half);
        fn or(a: __m512i, b: __m512i) -> __m512i = _mm512_or_si512(a, b);
        fn flip_signs(bytes: __m512i) -> __m512i = _mm512_xor_si512(bytes, _mm512_set1_epi8(-128));
        fn field(value: __m512i, from: usize, width: usize, to: usize) -> __m512i = {
            let count = _mm_cvtsi32_si128(from.abs_diff(to) as i32);
            let moved = if from > to { _mm512_srl_epi32(value, count) } else { _mm512_sll_epi32(value, count) };
            _mm512_and_si512(moved, _mm512_set1_epi8((((1 << width) - 1) << to) as i8))
        };
        fn add_byte_products(sum: __m512i, codes: __m512i, x: __m512i) -> __m512i = _mm512_dpbusd_epi32(sum, codes, x);
        fn add_scaled(sum: __m512i, codes: __m512i, x: __m512i, scales: __m512i) -> __m512i =
            _mm512_dpwssd_epi32(sum, _mm512_maddubs_epi16(codes, x), scales);

        // Two rows' sixteen signed bytes, as words.
        fn widen(bytes: __m256i) -> __m512i = _mm512_cvtepi8_epi16(bytes);
        fn dot_sums(scales: __m512i, times: i16, sums: &[i16; 16]) -> __m512i = _mm512_madd_epi16(
            _mm512_mullo_epi16(scales, _mm512_set1_epi16(times)),
            _mm512_broadcast_i64x4(std::mem::transmute::<[i16; 16], __m256i>(*sums)),
        );
        // Gives each quarter of the vector the scales that its sixteen codes meet, in the order of parts.
        fn by_quarter(sub: usize, bytes: __m256i) -> __m512i = {
            let order = if sub == 32 {
                _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7)
            } else {
                _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15)
            };
            _mm512_cvtepi8_epi16(_mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order)))
        };
        // The first eight of each of two rows' sixteen signed bytes, a lane each.
        fn by_lane(bytes: __m256i) -> __m512i = _mm512_cvtepi8_epi32(_mm256_castsi256_si128(_mm256_permute4x64_epi64::<0x08>(bytes)));
        // From those, gives each quarter the scale of one row's `first` part or its next.
        fn two_parts(scales: __m512i, first: i32) -> __m512i = {
            let lanes = _mm512_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1, 8, 8, 8, 8, 9, 9, 9, 9);
            _mm512_permutexvar_epi32(_mm512_add_epi32(lanes, _mm512_set1_epi32(first)), scales)
        };
        // What meets the low nibbles of two parts, and the high ones, each twice.
        fn by_nibble(x: __m512i) -> [__m512i; 2] = [_mm512_shuffle_i64x2::<0x88>(x, x), _mm512_shuffle_i64x2::<0xdd>(x, x)];
        fn shuffle(table: __m512i, indices: __m512i) -> __m512i = _mm512_shuffle_epi8(table, indices);
        fn opaque(value: __m512i) -> __m512i = opaque(value);

        // Completes the sums of four pairs, a row to a lane.
        fn reduce(pairs: [__m512i; 4]) -> __m256i = {
            let [a, b, c, d] = pairs;
            let ab = _mm512_add_epi32(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
            let cd = _mm512_add_epi32(_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
            let all = _mm512_add_epi32(_mm512_unpacklo_epi64(ab, cd), _mm512_unpackhi_epi64(ab, cd));
            let (even, odd) = (_mm512_shuffle_i64x2::<0x08>(all, all), _mm512_shuffle_i64x2::<0x0d>(all, all));
            _mm256_add_epi32(_mm512_castsi512_si256(even), _mm512_castsi512_si256(odd))
        };
    }

    #[inline(always)]
    pub(super) fn dot_rows(self, is_signed: bool, rows: [__m256i; 8], x: __m256i) -> __m256i {
        let (x, zero) = (self.twice(x), self.splat_int(0));
        // Signed codes are raised by 128, so their sums start that much lower.
        let start = match is_signed {
            true => self.sub_ints(zero, self.add_byte_products(zero, self.flip_signs(zero), x)),
            false => zero,
        };
        let mut pairs = [start; 4];
        unroll!(row in 4 => {
            let codes = self.join(rows[row], rows[row + 4]);
            pairs[row] = self.add_byte_products(start, if is_signed { self.flip_signs(codes) } else { codes }, x);
        });
        self.reduce(pairs)
    }

    #[inline(always)]
    pub(super) fn dot_packed<P: Packed, const T: usize>(
        self,
        job: PackedJob<T>,
        mut pace: impl FnMut(),
    ) -> [__m256i; T] {
        if let Some(levels) = P::LEVELS {
            return self.dot_levels(levels, job, pace);
        }
        let mut pairs = [[self.splat_int(0); 4]; T];
        unroll!(row in 4 => {
            let runs = Pair(self, [job.blocks[row], job.blocks[row + 4]]);
            let scales = self.load_half(job.scales[row].as_flattened());
            if job.bias != 0 {
                unroll!(token in T => pairs[token][row] = self.dot_sums(self.widen(scales), -i16::from(job.bias), job.x[token].1));
            }
            let scales = self.by_quarter(job.sub, scales);
            unroll!(part in 8 => {
                pace();
                let codes = P::unpack(runs, part);
                let scale = self.shuffle(scales, self.opaque(self.splat_int(0x0100_0100 + 0x0202_0202 * part as i32)));
                unroll!(token in T => {
                    let x = self.twice(self.load_half(&job.x[token].0[32 * part..]));
                    pairs[token][row] = self.opaque(self.add_scaled(pairs[token][row], codes, x, scale));
                });
            });
        });
        self.reduce_each(pairs)
    }

    /// Takes two parts at a time, so that the nibbles need no moving and a scale serves two products.
    #[inline(always)]
    fn dot_levels<const T: usize>(
        self,
        (at, table): (usize, &[u8; 16]),
        job: PackedJob<T>,
        mut pace: impl FnMut(),
    ) -> [__m256i; T] {
        // The levels are raised by 128, so the sums start that much lower.
        let (table, zero) = (self.flip_signs(self.load_table(table)), self.splat_int(0));
        let (mut pairs, mut scales) = ([[zero; 4]; T], [zero; 4]);
        unroll!(row in 4 => {
            let bytes = self.load_half(job.scales[row].as_flattened());
            unroll!(token in T => pairs[token][row] = self.dot_sums(self.widen(bytes), -128, job.x[token].1));
            scales[row] = self.by_lane(bytes);
        });
        unroll!(step in 4 => {
            let mut x = [[zero; 2]; T];
            unroll!(token in T => x[token] = self.by_nibble(self.load_bytes(&job.x[token].0[64 * step..])));
            unroll!(row in 4 => {
                pace();
                pace();
                let runs = Pair(self, [job.blocks[row], job.blocks[row + 4]]);
                let low = self.shuffle(table, runs.field(at + 32 * step, 0, 4, 0));
                let high = self.shuffle(table, runs.field(at + 32 * step, 4, 4, 0));
                let scale = self.two_parts(scales[row], 2 * step as i32);
                unroll!(token in T => {
                    let sum = self.add_byte_products(self.add_byte_products(zero, low, x[token][0]), high, x[token][1]);
                    pairs[token][row] = self.opaque(self.add_ints(pairs[token][row], self.mul_ints(sum, scale)));
                });
            });
        });
        self.reduce_each(pairs)
    }

    #[inline(always)]
    fn reduce_each<const T: usize>(self, pairs: [[__m512i; 4]; T]) -> [__m256i; T] {
        let mut dots = [self.load_half(&[0; 32]); T];
        unroll!(token in T => dots[token] = self.reduce(pairs[token]));
        dots
    }
}

barriers! {
    "avx512f", __m512i, zmm_reg;
    /// Hides how the value was made. The compiler would split a shuffle or a sum that it can read.
    opaque: pure nomem;
}
