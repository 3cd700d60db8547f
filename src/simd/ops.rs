//! What an instruction set supplies to the kernels.
//!
//! Every operation has one exact result, whichever set computes it. Slice arguments may be longer
//! than a vector, and a shorter one panics. Arguments that choose between code paths, such as
//! `signed` and shift counts, are constants once a kernel is inlined.

/// The values of a row that the matrix kernels take at a time.
pub const STEP: usize = 256;

/// The rows of a matrix that are unpacked and multiplied together.
pub const PANEL_ROWS: usize = 32;

/// One [`STEP`] of codes as `[quad][row][4]`, so that a vector holds four codes from each of its rows.
pub type PanelCodes = [[u8; PANEL_ROWS * 4]; STEP / 4];

/// Eight bytes, each with its own bit set.
pub const BIT_OF_BYTE: u64 = 0x8040_2010_0804_0201;

/// Lane-wise arithmetic on 32-bit values.
pub trait Lanes: Copy {
    const LANES: usize;
    type Floats: Copy;
    type Ints: Copy;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, from: &[f32]) -> Self::Floats;
    /// Widens little-endian f16 values.
    fn load_f16(self, from: &[u8]) -> Self::Floats;
    fn store(self, value: Self::Floats, to: &mut [f32]);
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, rounded once.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// NaN if `b` is NaN; unspecified if only `a` is.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// NaN if `b` is NaN; unspecified if only `a` is.
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    #[cfg_attr(not(feature = "quantize"), expect(dead_code))]
    fn sqrt(self, value: Self::Floats) -> Self::Floats;
    /// `then` in the lanes where `a < b`, and `otherwise` in the rest.
    #[cfg_attr(not(feature = "quantize"), expect(dead_code))]
    fn if_less(
        self,
        a: Self::Floats,
        b: Self::Floats,
        then: Self::Floats,
        otherwise: Self::Floats,
    ) -> Self::Floats;

    fn splat_int(self, value: i32) -> Self::Ints;
    fn load_bytes(self, from: &[u8]) -> Self::Ints;
    fn add_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn sub_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn shift_left(self, value: Self::Ints, bits: u32) -> Self::Ints;
    fn to_floats(self, value: Self::Ints) -> Self::Floats;
    /// Rounds ties to even. Unspecified outside the range of `i32`.
    fn round(self, value: Self::Floats) -> Self::Ints;
    fn bits_as_floats(self, value: Self::Ints) -> Self::Floats;
    /// Replaces each index, which is under 16, with its entry of `table`.
    #[cfg_attr(not(feature = "quantize"), expect(dead_code))]
    fn pick(self, table: &[f32; 16], indices: Self::Ints) -> Self::Floats;
}

/// An instruction set, seen as vectors of 32 bytes: eight lanes, or one sub-block of codes.
pub trait Simd: Lanes + Send + Sync {
    /// The widest vectors that the set has.
    type Wide: Tile;
    /// The plainest set of the same family. Code that gains nothing from more is compiled once for it.
    type Base: Simd;
    /// The plainest set that streams a few tokens about as fast. Those kernels are long.
    type Few: Simd;
    /// Parts of one integer sum, spread over lanes in any way.
    type Sum: Copy;
    /// Sub-block scales, arranged for [`Simd::dot_scaled`].
    type Scales: Copy;

    /// Whether a few tokens are streamed. The slowest sets are spared the code.
    const STREAMS_FEW: bool;
    /// Whether [`Simd::dot_rows`] and [`Simd::dot_packed`] have two rows in a vector.
    const PAIRS_ROWS: bool = false;

    fn wide(self) -> Self::Wide;
    fn base(self) -> Self::Base;
    /// May panic unless [`Simd::STREAMS_FEW`].
    fn few(self) -> Self::Few;
    /// Runs `kernel`, which must be `#[inline(always)]`, in a function compiled for this set.
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// Widens little-endian bf16 values.
    fn load_bf16(self, from: &[u8]) -> Self::Floats;
    /// Narrows to f16, ties to even.
    fn to_f16(self, value: Self::Floats) -> [u16; 8];
    fn float_bits(self, value: Self::Floats) -> Self::Ints;
    fn max_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Shifts copies of the sign bit in.
    fn shift_right(self, value: Self::Ints, bits: u32) -> Self::Ints;
    /// Narrows 32 lanes, each within the range of `i8`, to bytes.
    fn pack_bytes(self, values: [Self::Ints; 4]) -> Self::Ints;
    /// Transposes an 8 × 8 matrix of lanes.
    fn transpose(self, rows: [Self::Ints; 8]) -> [Self::Ints; 8];
    /// Transposes the 4 × 4 matrix of lanes in the low halves, and the one in the high halves.
    fn transpose_halves(self, rows: [Self::Ints; 4]) -> [Self::Ints; 4];

    fn join_halves(self, low: [u8; 16], high: [u8; 16]) -> Self::Ints;
    fn store_bytes(self, value: Self::Ints, to: &mut [u8]);
    /// Sixteen bytes, in both halves.
    fn load_twice(self, from: &[u8]) -> Self::Ints;
    /// The low nibbles of sixteen bytes, then their high nibbles.
    fn load_nibbles(self, from: &[u8]) -> Self::Ints;
    fn join_u64(self, words: [u64; 4]) -> Self::Ints;
    fn join_u32(self, words: [u32; 8]) -> Self::Ints;
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn add_bytes(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn sub_bytes(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn mul_bytes(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// 0xff for each byte of `value` that has the single bit of its `bit` set, and 0 for the others.
    fn has_bit(self, value: Self::Ints, bit: Self::Ints) -> Self::Ints;
    /// 0xff for each unsigned byte that is `bound` or more, and 0 for the others.
    fn at_least(self, value: Self::Ints, bound: u8) -> Self::Ints;
    /// Moves `width` bits of each byte from bit `from` to bit `to`, and clears the rest.
    fn field(self, value: Self::Ints, from: usize, width: usize, to: usize) -> Self::Ints;
    /// Interleaves the bytes of `low` and `high`, which makes 32 words of 16 bits in order.
    fn zip_bytes(self, low: Self::Ints, high: Self::Ints) -> [Self::Ints; 2];
    /// The even lanes of two vectors, and then their odd lanes.
    fn unzip_lanes(self, first: Self::Ints, second: Self::Ints) -> [Self::Ints; 2];
    /// Looks each index, which is under 16, up in its own half of `table`.
    fn shuffle(self, table: Self::Ints, indices: Self::Ints) -> Self::Ints;

    fn zero_sum(self) -> Self::Sum;
    /// The dot product of 32 codes and 32 activations in -127..=127. Codes are under 128 unless `signed`.
    fn dot(self, signed: bool, codes: Self::Ints, x: Self::Ints) -> Self::Sum;
    /// Prepares one signed scale for each `sub` values (16 or 32) of a [`STEP`].
    fn scales(self, sub: usize, scales: [u8; 16]) -> Self::Scales;
    /// Adds the scaled [`Simd::dot`] of the step's `part`th 32 values to `sum`.
    fn dot_scaled(
        self,
        sum: Self::Sum,
        signed: bool,
        sub: usize,
        codes_and_x: [Self::Ints; 2],
        scales: &Self::Scales,
        part: usize,
    ) -> Self::Sum;
    /// The dot product of the first `STEP / sub` signed bytes of `weights` with `sums`, times `times`.
    /// Any further sums must be zero.
    fn dot_sums(self, sub: usize, weights: [u8; 16], times: i8, sums: &[i16; 16]) -> Self::Sum;
    /// Completes eight sums, one to a lane.
    fn reduce(self, sums: [Self::Sum; 8]) -> Self::Ints;

    /// [`Simd::transpose`] of the first 32 bytes of each row.
    #[inline(always)]
    fn load_transposed(self, rows: [&[u8]; 8]) -> [Self::Ints; 8] {
        let mut vectors = [self.splat_int(0); 8];
        unroll!(row in 8 => vectors[row] = self.load_bytes(rows[row]));
        self.transpose(vectors)
    }

    /// [`Simd::join_u64`] of words that are in memory.
    #[inline(always)]
    fn gather_u64(self, [a, b, c, d]: [&u64; 4]) -> Self::Ints {
        self.join_u64([*a, *b, *c, *d])
    }

    /// [`Simd::join_u32`] of words that are in memory.
    #[inline(always)]
    fn gather_u32(self, [a, b, c, d, e, f, g, h]: [&u32; 8]) -> Self::Ints {
        self.join_u32([*a, *b, *c, *d, *e, *f, *g, *h])
    }

    /// Puts two neighbouring quads of eight rows in the order that [`Tile::add_products`] reads.
    #[inline(always)]
    fn arrange_quads(self, quads: [Self::Ints; 2]) -> [Self::Ints; 2] {
        quads
    }

    /// The completed [`Simd::dot`] of each row's codes, none over `max_code`, with `x`.
    #[inline(always)]
    fn dot_rows(self, max_code: u8, rows: [Self::Ints; 8], x: Self::Ints) -> Self::Ints {
        dot_each_row(self, max_code, rows, x)
    }

    /// Each token's completed and scaled dot product with each row. It calls `pace` before each
    /// part of each pair of rows. May panic unless [`Simd::PAIRS_ROWS`].
    fn dot_packed<P: Packed, const T: usize>(
        self,
        _job: PackedJob<T>,
        _pace: impl FnMut(),
    ) -> [Self::Ints; T] {
        unreachable!("this set takes a row at a time")
    }

    /// Returns `words`, which came from eight places, by way of a vector.
    #[inline(always)]
    fn gather_u16(self, words: [u16; 8]) -> [u16; 8] {
        words
    }

    #[inline(always)]
    fn splat_byte(self, value: u8) -> Self::Ints {
        self.splat_int(i32::from_le_bytes([value; 4]))
    }

    /// Replaces each index, which is under 16, with its entry of `table`.
    #[inline(always)]
    fn lookup(self, table: &[u8; 16], indices: Self::Ints) -> Self::Ints {
        self.shuffle(self.load_twice(table), indices)
    }

    /// One byte for each bit of `bits`: 0xff where it is set, and 0 elsewhere.
    #[inline(always)]
    fn spread_bits(self, bits: u32) -> Self::Ints {
        self.has_bit(self.bit_owners(bits), self.join_u64([BIT_OF_BYTE; 4]))
    }

    /// Each byte of `bits`, eight times over.
    #[inline(always)]
    fn bit_owners(self, bits: u32) -> Self::Ints {
        const ONES: u64 = 0x0101_0101_0101_0101;
        self.shuffle(
            self.splat_int(bits as i32),
            self.join_u64([0, ONES, 2 * ONES, 3 * ONES]),
        )
    }

    /// Negates each byte whose bit of `bits` is set.
    #[inline(always)]
    fn negate_bytes(self, value: Self::Ints, bits: u32) -> Self::Ints {
        let negative = self.spread_bits(bits);
        self.sub_bytes(self.xor(value, negative), negative)
    }

    #[inline(always)]
    fn to_array(self, value: Self::Floats) -> [f32; 8] {
        let mut lanes = [0.0; 8];
        self.store(value, &mut lanes);
        lanes
    }

    /// Adds the lanes in one fixed order.
    #[inline(always)]
    fn sum_lanes(self, value: Self::Floats) -> f32 {
        let [a, b, c, d, e, f, g, h] = self.to_array(value);
        ((a + e) + (c + g)) + ((b + f) + (d + h))
    }

    #[inline(always)]
    fn transpose_floats(self, rows: [Self::Floats; 8]) -> [Self::Floats; 8] {
        let mut bits = [self.splat_int(0); 8];
        unroll!(row in 8 => bits[row] = self.float_bits(rows[row]));
        let bits = self.transpose(bits);
        let mut columns = rows;
        unroll!(column in 8 => columns[column] = self.bits_as_floats(bits[column]));
        columns
    }
}

/// [`Simd::dot_rows`] with no short cut.
#[inline(always)]
pub fn dot_each_row<S: Simd>(s: S, max_code: u8, rows: [S::Ints; 8], x: S::Ints) -> S::Ints {
    let mut dots = [s.zero_sum(); 8];
    unroll!(row in 8 => dots[row] = s.dot(max_code > 127, rows[row], x));
    s.reduce(dots)
}

/// Runs of 32 bytes in one block, or at the same places in several.
pub trait Runs: Copy {
    type Bytes: Copy;

    /// [`Simd::field`] of the run at byte `at`.
    fn field(self, at: usize, from: usize, width: usize, to: usize) -> Self::Bytes;
    fn or(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
}

impl<S: Simd> Runs for (S, &[u8]) {
    type Bytes = S::Ints;

    #[inline(always)]
    fn field(self, at: usize, from: usize, width: usize, to: usize) -> S::Ints {
        self.0
            .field(self.0.load_bytes(&self.1[at..]), from, width, to)
    }
    #[inline(always)]
    fn or(self, a: S::Ints, b: S::Ints) -> S::Ints {
        self.0.or(a, b)
    }
}

/// Codes under 128 that are put together from fields of [`Runs`], or signed ones from a table.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub trait Packed {
    /// If there is a table: where the block's [nibbles](Simd::load_nibbles) start, and what they
    /// index. Each 32 then have a scale, and there is no bias.
    const LEVELS: Option<(usize, &[u8; 16])>;

    /// The codes of a block's `part`th 32 values.
    fn unpack<R: Runs>(runs: R, part: usize) -> R::Bytes;
}

/// One [`STEP`] of eight rows against `T` tokens.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub struct PackedJob<'a, const T: usize> {
    pub blocks: [&'a [u8]; 8],
    /// The signed scale of every `sub` values, in the order `[row % 4][row / 4]`.
    pub scales: &'a [[[u8; 16]; 2]; 4],
    pub sub: usize,
    /// Is taken from every code.
    pub bias: u8,
    /// Each token's activations, and the sums of every `sub` of them.
    pub x: [(&'a [u8; STEP], &'a [i16; 16]); T],
}

/// One sub-block of a panel against `T` tokens.
pub struct TileJob<'a, const T: usize> {
    /// The codes. The second plane is read only where [`Tile::PAIRS`] splits them.
    pub planes: &'a [PanelCodes; 2],
    /// The first row.
    pub row: usize,
    /// Each token's activations.
    pub x: [&'a [u8; STEP]; T],
    /// The sub-block's first value.
    pub start: usize,
    /// The sub-block's length, 16 or 32.
    pub len: usize,
    /// No code is greater.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    pub max_code: u8,
    /// Each row's scale for each plane, as a lane. `None` stands for scales of 1.
    pub scales: Option<[&'a [u8; PANEL_ROWS * 4]; 2]>,
}

/// The largest integer tile whose sums stay in registers, as vectors of rows by tokens.
#[allow(dead_code)] // Each family of instruction sets uses only some.
pub enum TileShape {
    OneByFour,
    TwoBySix,
    FourByTwo,
}

/// Integer products with rows in the lanes and activations broadcast.
pub trait Tile: Lanes {
    const SHAPE: TileShape;
    /// The float vectors that a kernel can keep as sums without spilling.
    const FLOAT_SUMS: usize;
    /// Whether the panel's codes are signed. Otherwise they carry a bias.
    const SIGNED: bool;
    /// Whether products are summed in 16 bits. If so, a lane of scales holds its scale twice, and
    /// codes over 127 are split into a plane of low nibbles and a plane of high ones.
    const PAIRS: bool;

    /// The byte products in each lane of [`Tile::fastest_products`].
    #[cfg(feature = "tools")]
    const FASTEST_PRODUCTS: usize = 4;

    /// The instruction that multiplies the most bytes, whose rate is the ceiling. Its result means nothing.
    #[cfg(feature = "tools")]
    fn fastest_products(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;

    /// Adds each row's dot product with each token, times the row's scale, to `sums`.
    fn add_products<const V: usize, const T: usize>(
        self,
        sums: &mut [[Self::Ints; V]; T],
        job: TileJob<T>,
    );

    /// Gives each token and row its own lane of `sums`, which products may have left in another order.
    #[inline(always)]
    fn finish_products<const V: usize, const T: usize>(self, _sums: &mut [[Self::Ints; V]; T]) {}
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// `unroll!(i in N => body)` repeats `body` for each `i` under the constant `N`, which is at most 8.
///
/// Arrays of vectors stay in registers only if every index is a constant, and the compiler will not
/// unroll a long body by itself.
macro_rules! unroll {
    ($index:ident in $count:expr => $body:expr) => {
        $crate::simd::unroll!(@each $index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (@each $index:ident, $count:expr, $body:expr, $($value:literal)*) => {{
        $({
            let $index: usize = $crate::simd::unroll!(@opaque $value);
            if $index < $count {
                $body;
            }
        })*
    }};
    // Hides the index from the lint that would flag an array access in a branch that is never taken.
    (@opaque $value:literal) => {
        ::std::convert::identity($value)
    };
}

pub(crate) use unroll;
