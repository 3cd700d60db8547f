//! Random weights in any format, for benchmarks and tests that need a shape but no training.

use fastrand::Rng;

use crate::error::{Result, ensure, error, try_filled};
use crate::quant::{TensorType, dequantize, quantize};

/// Makes random weights of one type and size.
pub struct RandomWeights {
    ty: TensorType,
    /// Whole blocks to draw from.
    pool: Vec<u8>,
}

impl RandomWeights {
    /// The weights have a mean near zero and a root mean square within a factor of two of `size`.
    pub fn new(ty: TensorType, size: f32, rng: &mut Rng) -> Result<Self> {
        const POOL_VALUES: usize = 1 << 14;
        ensure!(
            ty.is_supported(),
            Unsupported,
            "weights cannot have the type {ty}"
        );
        ensure!(
            (1e-3..=1.0).contains(&size),
            InvalidArgument,
            "cannot make weights of size {size}"
        );
        let mut pool = vec![0; POOL_VALUES / ty.block_len() * ty.block_bytes()];
        if ty.block_len() == 1 {
            let bound = size * 3_f32.sqrt();
            let values: Vec<f32> = (0..POOL_VALUES)
                .map(|_| (2.0 * rng.f32() - 1.0) * bound)
                .collect();
            quantize(ty, &values, &mut pool)?;
            return Ok(Self { ty, pool });
        }
        // Any bytes are a valid block, so this needs to know nothing about the format.
        let mut values = vec![0.0; ty.block_len()];
        for block in pool.chunks_mut(ty.block_bytes()) {
            loop {
                rng.fill(block);
                dequantize(ty, block, &mut values)?;
                let mean = values.iter().sum::<f32>() / values.len() as f32;
                let rms = (values.iter().map(|x| x * x).sum::<f32>() / values.len() as f32).sqrt();
                if (size / 2.0..size * 2.0).contains(&rms) && mean.abs() < rms / 2.0 {
                    break;
                }
            }
        }
        Ok(Self { ty, pool })
    }

    /// The bytes of `len` weights.
    pub fn draw(&self, len: usize, rng: &mut Rng) -> Result<Vec<u8>> {
        let size = (self.ty.row_bytes(len)).ok_or_else(|| {
            error!(
                InvalidArgument,
                "{len} weights are not whole blocks of {}", self.ty
            )
        })?;
        let mut bytes = try_filled(0, size, "random weights")?;
        // Runs of 32 or more keep this quick for floats.
        let run = self.ty.block_bytes() * 32_usize.div_ceil(self.ty.block_len());
        for piece in bytes.chunks_mut(run) {
            let start = rng.usize(..self.pool.len() / run) * run;
            piece.copy_from_slice(&self.pool[start..start + piece.len()]);
        }
        Ok(bytes)
    }
}
