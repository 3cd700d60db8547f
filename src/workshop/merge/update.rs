//! The arithmetic of a merge: adding a low-rank product to rows of weights.

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Result, ensure, error, try_copy, try_filled};
use crate::os::{STACK_BYTES, check_thread_count, default_threads};
use crate::quant::TensorType;

/// The columns whose sums stay in registers together.
const TILE: usize = 32;

/// One adapter's change to one matrix.
pub(crate) struct Update {
    /// `rank` factors for each row.
    left: Vec<f32>,
    /// `rank` tiles for each `TILE` columns, with zeros past the last column.
    right: Vec<[f32; TILE]>,
    rank: usize,
    scale: f32,
}

impl Update {
    /// `a` and `b` are laid out as in an adapter's file, where a token table's differ.
    pub fn new([a, b]: [&[f32]; 2], rank: usize, is_table: bool, scale: f32) -> Result<Self> {
        let (by_row, by_column) = if is_table { (a, b) } else { (b, a) };
        let (columns, purpose) = (by_column.len() / rank, "an adapter's factors");
        let left = try_copy(by_row, purpose)?;
        let mut right = try_filled([0.0; TILE], columns.div_ceil(TILE) * rank, purpose)?;
        for (index, &value) in by_column.iter().enumerate() {
            let (term, column) = match is_table {
                true => (index % rank, index / rank),
                false => (index / columns, index % columns),
            };
            right[column / TILE * rank + term][column % TILE] = value;
        }
        Ok(Self {
            left,
            right,
            rank,
            scale,
        })
    }

    pub fn rows(&self) -> usize {
        self.left.len() / self.rank
    }

    /// Each weight's terms are summed in one order, so no bit depends on how rows are shared out.
    pub fn add_to_row(&self, row: usize, weights: &mut [f32]) {
        let factors = &self.left[row * self.rank..][..self.rank];
        for (weights, tiles) in weights.chunks_mut(TILE).zip(self.right.chunks(self.rank)) {
            let mut sums = [0.0; TILE];
            for (factor, tile) in factors.iter().zip(tiles) {
                for (sum, value) in sums.iter_mut().zip(tile) {
                    *sum += factor * value;
                }
            }
            for (weight, sum) in weights.iter_mut().zip(sums) {
                *weight += self.scale * sum;
            }
        }
    }
}

/// A private pool of `threads`, or of the usual number for 0.
pub(crate) fn workers(threads: usize) -> Result<ThreadPool> {
    check_thread_count(threads)?;
    let threads = match threads {
        0 => default_threads(),
        asked => asked,
    };
    let pool = ThreadPoolBuilder::new().stack_size(STACK_BYTES);
    (pool.num_threads(threads).build())
        .map_err(|cause| error!(OutOfMemory, "cannot start {threads} threads: {cause}"))
}

/// Refuses values that are not finite, or that would not be as `ty`.
pub(crate) fn check_range(values: &[f32], ty: TensorType) -> Result<()> {
    /// The smallest number that rounds to infinity in half precision.
    const F16_OVERFLOW: f32 = 65_520.0;
    const BF16_OVERFLOW: f32 = f32::from_bits(0x7f7f_8000);
    let limit = match ty {
        TensorType::F16 => F16_OVERFLOW,
        TensorType::Q8_0 => F16_OVERFLOW * 127.0,
        TensorType::BF16 => BF16_OVERFLOW,
        _ => f32::INFINITY,
    };
    let is_outside = |value: &&f32| value.is_nan() || value.abs() >= limit;
    let Some(value) = values.iter().find(is_outside) else {
        return Ok(());
    };
    ensure!(
        value.is_finite(),
        Malformed,
        "it holds {value}, which is not finite"
    );
    let wider = match value.abs() < BF16_OVERFLOW {
        true => "BF16 or F32",
        false => "F32",
    };
    Err(error!(
        InvalidArgument,
        "it holds {value}, which is too large for {ty}; convert to {wider}"
    ))
}
