//! The integer tile on x86-64, for either vector width.

use super::{Lanes, PanelCodes, Tile, TileJob, TileShape, unroll};

/// Products of unsigned codes with signed activations.
pub trait ByteProducts: Lanes {
    const VNNI: bool;
    const REGISTERS: usize;

    /// Sums neighbouring byte products into 16 bits, saturating.
    fn byte_pairs(self, codes: Self::Ints, x: Self::Ints) -> Self::Ints;
    fn add_words(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Sums neighbouring 16-bit products into 32 bits.
    fn widen_pairs(self, words: Self::Ints, scales: Self::Ints) -> Self::Ints;
    fn mul_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Adds four byte products to each lane. Without VNNI, each pair must fit in 16 bits.
    fn add_quads(self, sum: Self::Ints, codes: Self::Ints, x: Self::Ints) -> Self::Ints;
    /// Returns `value`, which must be computed by this point. Left alone, the compiler regroups the
    /// tile's chains of sums, takes them one at a time and keeps every load alive, all of which spills.
    fn settle(self, value: Self::Ints) -> Self::Ints;
}

impl<B: ByteProducts> Tile for B {
    // Sixteen registers hold eight running sums, the operands and the products in flight.
    const SHAPE: TileShape = if B::REGISTERS == 32 {
        TileShape::TwoBySix
    } else {
        TileShape::FourByTwo
    };
    const FLOAT_SUMS: usize = B::REGISTERS / 4 * 3;
    const SIGNED: bool = false;
    const PAIRS: bool = !B::VNNI;

    #[cfg(feature = "tools")]
    #[inline(always)]
    fn fastest_products(self, a: B::Ints, b: B::Ints) -> B::Ints {
        if B::VNNI {
            self.add_quads(a, b, b)
        } else {
            self.byte_pairs(a, b)
        }
    }

    #[inline(always)]
    fn add_products<const V: usize, const T: usize>(
        self,
        sums: &mut [[B::Ints; V]; T],
        job: TileJob<T>,
    ) {
        if B::VNNI {
            add_by_quads(self, sums, &job);
        } else if job.max_code < 128 {
            add_by_pairs(self, sums, &job, 0, job.max_code);
        } else {
            add_by_pairs(self, sums, &job, 0, 15);
            add_by_pairs(self, sums, &job, 1, 15);
        }
    }
}

#[inline(always)]
fn load_rows<B: Lanes, const V: usize>(
    b: B,
    codes: &PanelCodes,
    row: usize,
    at: usize,
) -> [B::Ints; V] {
    let mut rows = [b.splat_int(0); V];
    unroll!(vector in V => rows[vector] = b.load_bytes(&codes[at / 4][4 * (row + vector * B::LANES)..]));
    rows
}

#[inline(always)]
fn splat_quad<B: Lanes>(b: B, x: &[u8], at: usize) -> B::Ints {
    b.splat_int(i32::from_le_bytes(x.as_chunks().0[at / 4]))
}

#[inline(always)]
fn add_by_quads<B: ByteProducts, const V: usize, const T: usize>(
    b: B,
    sums: &mut [[B::Ints; V]; T],
    job: &TileJob<T>,
) {
    let mut products = if job.scales.is_some() {
        [[b.splat_int(0); V]; T]
    } else {
        *sums
    };
    unroll!(quad in job.len / 4 => {
        let at = job.start + quad * 4;
        let rows = load_rows::<B, V>(b, &job.planes[0], job.row, at);
        for token in 0..T {
            let x = splat_quad(b, job.x[token], at);
            for vector in 0..V {
                products[token][vector] = b.settle(b.add_quads(products[token][vector], rows[vector], x));
            }
        }
    });
    let Some([scales, _]) = job.scales else {
        *sums = products;
        return;
    };
    for token in 0..T {
        for vector in 0..V {
            let scaled = b.mul_ints(
                products[token][vector],
                b.load_bytes(&scales[4 * (job.row + vector * B::LANES)..]),
            );
            sums[token][vector] = b.add_ints(sums[token][vector], scaled);
        }
    }
}

/// Sums as many pairs as fit in 16 bits before each widening, which also applies the scale.
#[inline(always)]
fn add_by_pairs<B: ByteProducts, const V: usize, const T: usize>(
    b: B,
    sums: &mut [[B::Ints; V]; T],
    job: &TileJob<T>,
    plane: usize,
    max_code: u8,
) {
    let fitting = i16::MAX as usize / (2 * 127 * usize::from(max_code));
    let run = (1 << fitting.ilog2()).min(job.len / 4);
    let mut words = [[b.splat_int(0); V]; T];
    unroll!(quad in job.len / 4 => {
        let at = job.start + quad * 4;
        let rows = load_rows::<B, V>(b, &job.planes[plane], job.row, at);
        for token in 0..T {
            let x = splat_quad(b, job.x[token], at);
            for vector in 0..V {
                let word = &mut words[token][vector];
                let pairs = b.byte_pairs(rows[vector], x);
                *word = b.settle(if quad.is_multiple_of(run) { pairs } else { b.add_words(*word, pairs) });
            }
        }
        if (quad + 1).is_multiple_of(run) {
            for vector in 0..V {
                let scale = match job.scales {
                    Some(scales) => b.load_bytes(&scales[plane][4 * (job.row + vector * B::LANES)..]),
                    None => b.splat_int(0x0001_0001 << (4 * plane)),
                };
                for token in 0..T {
                    let sum = &mut sums[token][vector];
                    *sum = b.settle(b.add_ints(*sum, b.widen_pairs(words[token][vector], scale)));
                }
            }
        }
    });
}
