//! Streams stored tensors out in their new order and type.

use std::io::Write;
use std::path::Path;

use half::{bf16, f16};
use safetensors::Dtype;

use super::checkpoint::StoredTensor;
use super::edit::Edit;
use crate::error::{Result, ensure, error, try_filled};
use crate::gguf::{Metadata, Tensor, TensorInfo, Writer, quoted};
use crate::os::AtomicFile;
use crate::quant::{TensorType, quantize};

/// About how many values are in memory at once.
const PIECE_LEN: usize = 1 << 18;

/// Turns stored floats into `f32`.
type Widen = fn(&[u8], &mut [f32]);

/// A tensor of the output, and the stored ones that fill it, one after another.
pub(super) struct Weight<'a> {
    info: TensorInfo,
    inputs: Vec<Input<'a>>,
}

/// A stored tensor whose shape and type have been checked, seen as a matrix.
pub(super) struct Input<'a> {
    name: &'a str,
    tensor: &'a StoredTensor,
    widen: Widen,
    edit: Edit,
    /// The number of rows that are kept.
    rows: usize,
    row_len: usize,
    row_size: usize,
}

impl<'a> Input<'a> {
    pub fn new(
        (name, tensor): (&'a str, &'a StoredTensor),
        shape: &[usize],
        edit: Edit,
    ) -> Result<Self> {
        ensure!(
            tensor.shape == shape,
            Malformed,
            "tensor {} has shape {:?}, but the model's settings imply {shape:?}",
            quoted(name),
            &tensor.shape[..tensor.shape.len().min(8)]
        );
        let widen = widener(tensor.dtype).ok_or_else(|| {
            let (name, dtype) = (quoted(name), tensor.dtype);
            error!(
                Unsupported,
                "tensor {name} is {dtype:?}; F32, F16 and BF16 can be converted"
            )
        })?;
        // A vector is a column here: a bias moves as the rows of its matrix do.
        let (stored_rows, row_len) = match shape {
            [outer @ .., row_len] if !outer.is_empty() => (outer.iter().product(), *row_len),
            _ => (shape.iter().product(), 1),
        };
        Ok(Self {
            name,
            tensor,
            widen,
            edit,
            rows: edit.rows.len(stored_rows),
            row_len,
            row_size: tensor.size / stored_rows,
        })
    }

    /// Converts a few rows at a time, telling `advance` the size of each piece read.
    fn write(
        &self,
        ty: TensorType,
        writer: &mut Writer<impl Write>,
        advance: &mut dyn FnMut(usize),
    ) -> Result<()> {
        let about_tensor =
            |error: crate::Error| error.about(format_args!("tensor {}", quoted(self.name)));
        let group = self.edit.transposed.unwrap_or(1);
        let piece_rows = PIECE_LEN.div_ceil(self.row_len).next_multiple_of(group);
        let piece_rows = piece_rows.min(self.rows);
        let piece_len = piece_rows * self.row_len;
        let encoded_size = |len: usize| len / ty.block_len() * ty.block_bytes();

        let purpose = "a piece of a tensor";
        let mut stored = try_filled(0, piece_rows * self.row_size, purpose)?;
        let mut values = try_filled(0.0, piece_len, purpose)?;
        let mut spare = try_filled(0.0, group * self.row_len, purpose)?;
        let mut encoded = try_filled(0, encoded_size(piece_len), purpose)?;
        for first in (0..self.rows).step_by(piece_rows) {
            let rows = piece_rows.min(self.rows - first);
            let stored = &mut stored[..rows * self.row_size];
            let values = &mut values[..rows * self.row_len];
            let encoded = &mut encoded[..encoded_size(values.len())];
            self.read_rows(first, stored).map_err(about_tensor)?;
            (self.widen)(stored, values);
            self.edit.apply(values, self.row_len, &mut spare);
            check_range(values, ty).map_err(about_tensor)?;
            quantize(ty, values, encoded)?;
            writer.write_data(encoded)?;
            advance(stored.len());
        }
        Ok(())
    }

    /// Fills `out` with the kept rows from `row` on, with one read for each run of neighbours.
    fn read_rows(&self, mut row: usize, mut out: &mut [u8]) -> Result<()> {
        let order = self.edit.rows;
        while !out.is_empty() {
            let start = order.source(row);
            let run = (0..out.len() / self.row_size)
                .take_while(|&step| order.source(row + step) == start + step)
                .count();
            let (now, later) = out.split_at_mut(run * self.row_size);
            self.tensor.read_at(start * self.row_size, now)?;
            (row, out) = (row + run, later);
        }
        Ok(())
    }
}

impl<'a> Weight<'a> {
    /// `shape` is in PyTorch's order. Only a matrix whose rows are whole blocks becomes `ty`.
    pub fn new(name: String, shape: &[usize], ty: TensorType, inputs: Vec<Input<'a>>) -> Self {
        let dims: Vec<_> = shape.iter().rev().copied().collect();
        let ty = match dims[..] {
            [_] => TensorType::F32,
            [row_len, ..] if ty.row_bytes(row_len).is_some() => ty,
            _ => TensorType::F16,
        };
        let info = TensorInfo { name, ty, dims };
        Self { info, inputs }
    }
}

pub(super) fn parameter_count(weights: &[Weight]) -> u64 {
    let inputs = weights.iter().flat_map(|weight| &weight.inputs);
    inputs
        .map(|input| (input.rows * input.row_len) as u64)
        .sum()
}

/// Writes `tables`, which are at hand, and then `weights`, whose matrices were asked to be `ty`.
pub(super) fn write_file(
    out: &Path,
    metadata: &Metadata,
    tables: &[Tensor],
    weights: &[Weight],
    ty: TensorType,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    let is_narrow = |weight: &&Weight| ![ty, TensorType::F32].contains(&weight.info.ty);
    if let count @ 1.. = weights.iter().filter(is_narrow).count() {
        log::warn!("{count} matrices stay F16, since their rows are not whole {ty} blocks");
    }
    let converted = weights.iter().map(|weight| weight.info.clone());
    let infos: Vec<_> = tables.iter().map(Into::into).chain(converted).collect();
    let mut writer = Writer::new(AtomicFile::create(out)?, metadata, &infos)?;
    for table in tables {
        writer.write_data(&table.data)?;
    }
    let inputs = weights.iter().flat_map(|weight| &weight.inputs);
    let total = inputs
        .map(|input| (input.rows * input.row_size) as u64)
        .sum();
    let mut done = 0;
    progress(done, total);
    for weight in weights {
        for input in &weight.inputs {
            input.write(weight.info.ty, &mut writer, &mut |bytes| {
                done += bytes as u64;
                progress(done, total);
            })?;
        }
    }
    writer.finish()?.commit()
}

fn widener(dtype: Dtype) -> Option<Widen> {
    fn each<const N: usize>(bytes: &[u8], out: &mut [f32], widen: impl Fn([u8; N]) -> f32) {
        for (value, &bytes) in out.iter_mut().zip(bytes.as_chunks().0) {
            *value = widen(bytes);
        }
    }
    Some(match dtype {
        Dtype::F32 => |bytes, out| each(bytes, out, f32::from_le_bytes),
        Dtype::F16 => |bytes, out| each(bytes, out, |x| f16::from_le_bytes(x).to_f32()),
        Dtype::BF16 => |bytes, out| each(bytes, out, |x| bf16::from_le_bytes(x).to_f32()),
        _ => return None,
    })
}

/// Refuses values that `ty` would turn into infinities.
fn check_range(values: &[f32], ty: TensorType) -> Result<()> {
    /// The smallest number that rounds to infinity in half precision.
    const F16_OVERFLOW: f32 = 65_520.0;
    let limit = match ty {
        TensorType::F16 => F16_OVERFLOW,
        TensorType::Q8_0 => F16_OVERFLOW * 127.0,
        _ => return Ok(()),
    };
    match values.iter().find(|value| value.abs() >= limit) {
        Some(value) => Err(error!(
            InvalidArgument,
            "it holds {value}, which is too large for {ty}; convert to BF16 or F32"
        )),
        None => Ok(()),
    }
}
