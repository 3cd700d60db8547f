//! Unpacks one step of a panel, and turns it so that rows lie in the vector lanes.

use bytemuck::{Pod, Zeroable};

use crate::quant::{Format, Shape, Unpacked, unpack};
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
    /// Unpacks `len` bytes from byte `start` of eight rows.
    pub fn unpack<S: Simd, F: Format>(
        &mut self,
        s: S,
        rows: &[&[u8]; 8],
        start: usize,
        len: usize,
    ) {
        s.vectorize(
            #[inline(always)]
            move || {
                let whole = 8 / F::PARTS * F::BYTES;

                for (row, out) in rows.iter().zip(&mut self.rows) {
                    let blocks = &row[start..];
                    // A length that is known here removes the checks from the usual case.
                    if F::Shape::NESTED || len == whole {
                        unpack::<S, F>(s, &blocks[..whole], out);
                    } else {
                        unpack::<S, F>(s, &blocks[..len], out);
                    }
                }
            },
        );
    }

    /// Turns the first `parts` of what was unpacked into the rows from `first`.
    pub fn turn<S: Simd, H: Shape>(&mut self, s: S, first: usize, parts: usize, bias: u8) {
        s.vectorize(
            #[inline(always)]
            move || {
                assert!(first <= PANEL_ROWS - 8);
                self.turn_codes::<S, H>(s, first, parts, bias);
                if H::NESTED {
                    self.turn_scales::<S, H>(s, first);
                } else {
                    self.turn_factors::<S, H>(s, first);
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
    fn turn_codes<S: Simd, H: Shape>(&mut self, s: S, first: usize, parts: usize, bias: u8) {
        let rebias = s.splat_byte(panel_bias::<S::Wide, H>(bias).wrapping_sub(bias));
        let keeps_bias = H::IS_SIGNED == S::Wide::SIGNED;
        for part in 0..parts.min(8) {
            let mut quads = self.columns(s, |row| &row.codes[32 * part..]);
            for pair in quads.as_chunks_mut().0 {
                *pair = s.arrange_quads(*pair);
            }
            unroll!(quad in 8 => {
                let mut codes = if keeps_bias { quads[quad] } else { s.add_bytes(quads[quad], rebias) };
                if H::IS_SIGNED && S::Wide::PAIRS {
                    s.store_bytes(s.field(codes, 4, 4, 0), &mut self.planes[1][8 * part + quad][4 * first..]);
                    codes = s.field(codes, 0, 4, 0);
                }
                s.store_bytes(codes, &mut self.planes[0][8 * part + quad][4 * first..]);
            });
        }
    }

    #[inline(always)]
    fn turn_scales<S: Simd, H: Shape>(&mut self, s: S, first: usize) {
        let words = self.columns(s, |row| &row.scales_and_mins);
        unroll!(word in 64 / H::SUB => unroll!(byte in 4 => {
            let sub = 4 * word + byte;
            let up = 24 - 8 * byte as u32;
            let mut scale = s.shift_right(s.shift_left(words[word], up), 24);
            let offset = if H::HAS_MINS { s.shift_right(s.shift_left(words[4 + word], up), 24) } else { scale };
            s.store(s.to_floats(offset), &mut self.offsets[sub][first..]);
            if S::Wide::PAIRS {
                if H::IS_SIGNED {
                    s.store_bytes(twice(s, s.shift_left(scale, 4)), &mut self.scales[8 + sub][4 * first..]);
                }
                scale = twice(s, scale);
            }
            s.store_bytes(scale, &mut self.scales[sub][4 * first..]);
        }));
        for row in 0..8 {
            self.factors[0][first + row] = self.rows[row].factors[0];
            if H::HAS_MINS {
                self.min_factors[0][first + row] = self.rows[row].min_factors[0];
            }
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
