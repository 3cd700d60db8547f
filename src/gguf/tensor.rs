//! A tensor, and the rules for its shape.

use crate::error::{Result, ensure, error};
use crate::os::Bytes;
use crate::quant::TensorType;

const MAX_DIMS: usize = 4;

/// A named tensor, with its data left where the file has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// Its name, such as `blk.0.attn_q.weight`.
    pub name: String,
    /// How its values are stored.
    pub ty: TensorType,
    /// One to four dimensions, the row length first.
    pub dims: Vec<usize>,
    /// Its rows, one after another, at any alignment.
    pub data: Bytes,
}

impl Tensor {
    /// The number of values.
    pub fn element_count(&self) -> usize {
        self.dims
            .iter()
            .fold(1, |count, &dim| dim.saturating_mul(count))
    }
}

pub(super) fn check_dim_count(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_DIMS,
        Malformed,
        "it has {count} dimensions, but GGUF allows {MAX_DIMS}"
    );
    Ok(())
}

/// The size of a tensor's data, if the format can hold its shape.
pub(super) fn data_size(ty: TensorType, dims: &[usize]) -> Result<usize> {
    check_dim_count(dims.len())?;
    let row_len = dims.first().copied().unwrap_or(1);
    ensure!(
        row_len.is_multiple_of(ty.block_len()),
        Malformed,
        "its rows of {row_len} values are not whole {ty} blocks of {}",
        ty.block_len()
    );
    // An empty dimension must not hide an overflow among the others.
    let size = dims
        .iter()
        .skip(1)
        .try_fold(row_len.max(ty.block_len()), |count, &dim| {
            dim.max(1).checked_mul(count)
        })
        .and_then(|count| ty.row_bytes(count))
        .filter(|&size| isize::try_from(size).is_ok())
        .ok_or_else(|| error!(Malformed, "its shape {dims:?} is impossibly large"))?;
    Ok(if dims.contains(&0) { 0 } else { size })
}
