//! Reads any format as floats.

use bytemuck::Zeroable;

use super::format::{FloatFormat, Format, Shape, Unpacked, unpack};
use super::{TensorType, Visitor, visit};
use crate::error::{Result, ensure, error};
use crate::simd::{STEP, Scalar, Simd};

/// Writes the values that `bytes` holds as `ty` to `out`, which must be their exact number.
pub fn dequantize(ty: TensorType, bytes: &[u8], out: &mut [f32]) -> Result<()> {
    ensure!(
        ty.row_bytes(out.len()) == Some(bytes.len()),
        InvalidArgument,
        "{} bytes of {ty} do not hold {} values",
        bytes.len(),
        out.len()
    );
    visit(ty, Dequantize { bytes, out })
        .ok_or_else(|| error!(Unsupported, "cannot read {ty} tensors"))
}

struct Dequantize<'a> {
    bytes: &'a [u8],
    out: &'a mut [f32],
}

impl Visitor for Dequantize<'_> {
    type Output = ();

    fn blocks<F: Format>(self) {
        let mut step = Unpacked::zeroed();
        for (blocks, out) in self
            .bytes
            .chunks(8 / F::PARTS * F::BYTES)
            .zip(self.out.chunks_mut(STEP))
        {
            unpack::<_, F>(Scalar, blocks, &mut step);
            expand::<F::Shape>(&step, F::BIAS, out);
        }
    }

    fn floats<F: FloatFormat>(self) {
        for (bytes, out) in self.bytes.chunks(8 * F::BYTES).zip(self.out.chunks_mut(8)) {
            out.copy_from_slice(&Scalar.to_array(F::load_padded(Scalar, bytes))[..out.len()]);
        }
    }
}

fn expand<H: Shape>(step: &Unpacked, bias: u8, out: &mut [f32]) {
    for (sub, (out, codes)) in out
        .chunks_mut(H::SUB)
        .zip(step.codes.chunks(H::SUB))
        .enumerate()
    {
        let span = sub * H::SUB / H::SPAN;
        let integer = |at: usize| {
            if H::NESTED {
                f32::from(step.scales_and_mins[at] as i8)
            } else {
                1.0
            }
        };
        let scale = step.factors[span] * integer(sub);
        for (value, code) in out.iter_mut().zip(codes) {
            *value = scale * f32::from(code.wrapping_sub(bias) as i8);
            if H::HAS_MINS {
                *value += step.min_factors[span] * integer(16 + sub);
            }
        }
    }
}
