//! Writes floats in the formats that need no search for scales.

use half::{bf16, f16};

use super::TensorType;
use crate::error::{Result, ensure, error};

/// Stores `values`, which must be whole blocks, as `ty` in `out`, which must be their exact size.
pub fn quantize(ty: TensorType, values: &[f32], out: &mut [u8]) -> Result<()> {
    ensure!(
        ty.row_bytes(values.len()) == Some(out.len()),
        InvalidArgument,
        "{} values do not make {} bytes of {ty}",
        values.len(),
        out.len()
    );
    match ty {
        TensorType::F32 => each_block(values, out, |&[x]| x.to_le_bytes()),
        TensorType::F16 => each_block(values, out, |&[x]| f16::from_f32(x).to_le_bytes()),
        TensorType::BF16 => each_block(values, out, |&[x]| bf16::from_f32(x).to_le_bytes()),
        TensorType::Q8_0 => each_block(values, out, q8_0_block),
        _ => return Err(error!(Unsupported, "cannot write {ty} tensors")),
    }
    Ok(())
}

fn each_block<const LEN: usize, const BYTES: usize>(
    values: &[f32],
    out: &mut [u8],
    encode: impl Fn(&[f32; LEN]) -> [u8; BYTES],
) {
    for (block, bytes) in values.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        *bytes = encode(block);
    }
}

fn q8_0_block(values: &[f32; 32]) -> [u8; 34] {
    let scale = values.iter().fold(0.0, |max, x| x.abs().max(max)) / 127.0;
    let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
    let mut block = [0; 34];
    block[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    for (code, x) in block[2..].iter_mut().zip(values) {
        *code = (x * inverse).round() as i8 as u8;
    }
    block
}
