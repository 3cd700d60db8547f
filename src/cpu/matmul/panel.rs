//! Unpacks one step of a panel, and turns it so that rows lie in the vector lanes.

use bytemuck::{Pod, Zeroable};

use super::blocks::{Blocks, Eight};
use crate::quant::{Format, Keys, Shape, Unpacked, unpack_codes, unpack_factors};
use crate::simd::{PANEL_ROWS, PanelCodes, Simd, Tile, unroll};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Panel {
    pub planes: [PanelCodes; 2],
    /// Each sub-block's integer scale, in the form that [`Tile::add_products`] takes. Codes that are
    /// split have eight sub-blocks, and the high plane's scales follow the low one's.
    pub scales: [[u8; PANEL_ROWS * 4]; 16],
    /// What each sub-block's sum of activations is multiplied by: its minimum, or else its scale.
    pub offsets: [[f32; PANEL_ROWS]; 16],
    pub factors: [[f32; PANEL_ROWS]; 16],
    pub min_factors: [[f32; PANEL_ROWS]; 8],
    /// The eight rows that are on their way in.
    rows: [Unpacked; 8],
    keys: [Keys; 8],
}

/// The bias that a format's codes have in the panel.
#[inline(always)]
pub fn panel_bias<W: Tile, H: Shape>(format_bias: u8) -> u8 {
    match (W::SIGNED, H::IS_SIGNED) {
        (true, _) => 0,
        (false, true) => 128,
        (false, false) => format_bias,
    }
}

impl Panel {
    /// Puts `len` bytes from byte `start` of eight rows in the panel's rows from `first`.
    #[inline(always)]
    pub fn fill<S: Simd, F: Format>(
        &mut self,
        s: S,
        first: usize,
        rows: &Eight,
        start: usize,
        len: usize,
    ) {
        if F::PACKED.is_empty() {
            self.unpack::<S::Base, F>(s.base(), rows, start, len);
            self.turn::<S, F::Shape>(s, first, len / F::BYTES * F::PARTS, F::BIAS);
        } else {
            self.turn_then_unpack::<S, F>(s, first, rows, start);
        }
        if F::Shape::NESTED {
            s.vectorize(
                #[inline(always)]
                move || self.turn_scales::<S, F>(s, first, &rows.blocks(start)),
            );
        }
    }

    fn unpack<S: Simd, F: Format>(&mut self, s: S, rows: &Eight, start: usize, len: usize) {
        s.vectorize(
            #[inline(always)]
            move || {
                if F::HAS_SIGNS {
                    let blocks = rows.blocks::<F>(start);
                    for (row, keys) in self.keys.iter_mut().enumerate() {
                        F::keys(s, blocks.get(row), keys);
                    }
                }
                for (row, (keys, out)) in self.keys.iter().zip(&mut self.rows).enumerate() {
                    let blocks = &rows.row(row)[start..];
                    // A length that is known here removes the checks from the usual case.
                    if F::Shape::NESTED || len == F::STEP_BYTES {
                        unpack_row::<S, F>(s, &blocks[..F::STEP_BYTES], keys, out);
                    } else {
                        unpack_row::<S, F>(s, &blocks[..len], keys, out);
                    }
                }
            },
        );
    }

    /// Turns the first `parts` of what was unpacked into the rows from `first`.
    fn turn<S: Simd, H: Shape>(&mut self, s: S, first: usize, parts: usize, bias: u8) {
        s.vectorize(
            #[inline(always)]
            move || {
                assert!(first <= PANEL_ROWS - 8);
                for part in 0..parts.min(8) {
                    let quads = arrange(s, self.columns(s, |row| &row.codes[32 * part..]));
                    unroll!(quad in 8 => self.store_codes::<S, H>(s, quads[quad], first, 8 * part + quad, bias));
                }
                if !H::NESTED {
                    self.turn_factors::<S, H>(s, first);
                }
            },
        );
    }

    /// Packed codes are fewer bytes to turn. Each column of them is laid out as a block, whose
    /// parts then unpack into that column's codes.
    fn turn_then_unpack<S: Simd, F: Format>(
        &mut self,
        s: S,
        first: usize,
        rows: &Eight,
        start: usize,
    ) {
        s.vectorize(
            #[inline(always)]
            move || {
                assert!(first <= PANEL_ROWS - 8);
                let blocks = rows.blocks::<F>(start);
                // Where a block must start for its runs to be aligned.
                let shift = F::PACKED.start.next_multiple_of(32) - F::PACKED.start;
                unroll!(run in F::PACKED.len() / 32 => {
                    let at = F::PACKED.start + 32 * run;
                    let mut runs: [&[u8]; 8] = [&[]; 8];
                    unroll!(row in 8 => runs[row] = &blocks.get(row)[at..]);
                    let quads = arrange(s, s.load_transposed(runs));
                    unroll!(quad in 8 => s.store_bytes(quads[quad], &mut self.rows[quad].codes[shift + at..]));
                });
                for quad in 0..8 {
                    let mut codes = [s.splat_int(0); 8];
                    unroll!(part in 8 => codes[part] = F::codes(s, &self.rows[quad].codes[shift..], part));
                    unroll!(part in 8 => self.store_codes::<S, F::Shape>(s, codes[part], first, 8 * part + quad, F::BIAS));
                }
            },
        );
    }

    /// The columns of 32 bytes from each of eight rows.
    #[inline(always)]
    fn columns<S: Simd>(&self, s: S, bytes: impl Fn(&Unpacked) -> &[u8]) -> [S::Ints; 8] {
        let mut rows: [&[u8]; 8] = [&[]; 8];
        unroll!(row in 8 => rows[row] = bytes(&self.rows[row]));
        s.load_transposed(rows)
    }

    #[inline(always)]
    fn store_codes<S: Simd, H: Shape>(
        &mut self,
        s: S,
        mut codes: S::Ints,
        first: usize,
        quad: usize,
        bias: u8,
    ) {
        if H::IS_SIGNED != S::Wide::SIGNED {
            codes = s.add_bytes(
                codes,
                s.splat_byte(panel_bias::<S::Wide, H>(bias).wrapping_sub(bias)),
            );
        }
        if H::IS_SIGNED && S::Wide::PAIRS {
            s.store_bytes(
                s.field(codes, 4, 4, 0),
                &mut self.planes[1][quad][4 * first..],
            );
            codes = s.field(codes, 0, 4, 0);
        }
        s.store_bytes(codes, &mut self.planes[0][quad][4 * first..]);
    }

    #[inline(always)]
    fn turn_scales<S: Simd, F: Format>(&mut self, s: S, first: usize, blocks: &Blocks<F>) {
        assert!(first <= PANEL_ROWS - 8);
        let [words, mins] = blocks.scales(s);
        unroll!(word in 64 / F::Shape::SUB => unroll!(byte in 4 => {
            let sub = 4 * word + byte;
            let up = 24 - 8 * byte as u32;
            let mut scale = s.shift_right(s.shift_left(words[word], up), 24);
            let offset = if F::Shape::HAS_MINS { s.shift_right(s.shift_left(mins[word], up), 24) } else { scale };
            s.store(s.to_floats(offset), &mut self.offsets[sub][first..]);
            if S::Wide::PAIRS {
                if F::Shape::IS_SIGNED {
                    s.store_bytes(twice(s, s.shift_left(scale, 4)), &mut self.scales[8 + sub][4 * first..]);
                }
                scale = twice(s, scale);
            }
            s.store_bytes(scale, &mut self.scales[sub][4 * first..]);
        }));
        s.store(blocks.factors(s, 0), &mut self.factors[0][first..]);
        if F::Shape::HAS_MINS {
            s.store(blocks.min_factors(s), &mut self.min_factors[0][first..]);
        }
    }

    #[inline(always)]
    fn turn_factors<S: Simd, H: Shape>(&mut self, s: S, first: usize) {
        for half in 0..32 / H::SPAN {
            let factors = self.columns(s, |row| bytemuck::cast_slice(&row.factors[8 * half..]));
            unroll!(span in 8 => s.store(s.bits_as_floats(factors[span]), &mut self.factors[8 * half + span][first..]));
        }
        if H::HAS_MINS {
            let factors = self.columns(s, |row| bytemuck::cast_slice(&row.min_factors));
            unroll!(span in 8 => s.store(s.bits_as_floats(factors[span]), &mut self.min_factors[span][first..]));
        }
    }
}

#[inline(always)]
fn unpack_row<S: Simd, F: Format>(s: S, blocks: &[u8], keys: &Keys, out: &mut Unpacked) {
    unpack_codes::<S, F>(s, blocks, keys, out);
    if !F::Shape::NESTED {
        unpack_factors::<S, F>(s, blocks, out);
    }
}

#[inline(always)]
fn arrange<S: Simd>(s: S, mut quads: [S::Ints; 8]) -> [S::Ints; 8] {
    for pair in quads.as_chunks_mut().0 {
        *pair = s.arrange_quads(*pair);
    }
    quads
}

/// Each lane's low 16 bits, in both of its halves.
#[inline(always)]
fn twice<S: Simd>(s: S, lanes: S::Ints) -> S::Ints {
    s.shuffle(
        lanes,
        s.join_u64([
            0x0504_0504_0100_0100,
            0x0d0c_0d0c_0908_0908,
            0x0504_0504_0100_0100,
            0x0d0c_0d0c_0908_0908,
        ]),
    )
}
