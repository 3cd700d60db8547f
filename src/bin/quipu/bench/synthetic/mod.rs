//! `--synthetic`: a file with a published model's shape and random weights.

mod mix;
mod shape;

use std::collections::hash_map::{Entry, HashMap};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use quipu::tools::{AtomicFile, RandomWeights, TensorInfo, Writer};

use super::file_type;
use crate::console;
use mix::Mix;
use shape::Shape;

/// The weights in memory at a time: whole blocks of every type.
const PIECE_LEN: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Synthetic {
    shape: &'static Shape,
    mix: Mix,
}

impl FromStr for Synthetic {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (shape, mix) = text.split_once(':').unzip();
        Ok(Self {
            shape: Shape::find(shape.unwrap_or(text))?,
            mix: Mix::find(mix.context("expected a type too, as llama-3.2-1b:Q4_K_M")?)?,
        })
    }
}

impl Synthetic {
    pub fn write(self, path: &Path) -> Result<()> {
        let mut metadata = self.shape.metadata();
        if let Some(number) = file_type::number(self.mix.name()) {
            metadata.set("general.file_type", number);
        }
        metadata.set("general.quantization_version", 2_u32);
        let tensors = self.shape.tensors(self.mix);
        let mut writer = Writer::new(AtomicFile::create(path)?, &metadata, &tensors)?;

        let size = |tensor: &TensorInfo| tensor.ty.row_bytes(tensor.dims.iter().product());
        let total: usize = tensors.iter().filter_map(size).sum();
        let task = format!("writing {}", path.display());
        let bar = console::byte_progress(&task, total as u64);
        let mut write = |bytes: Vec<u8>| {
            bar.inc(bytes.len() as u64);
            writer.write_data(&bytes)
        };
        let mut rng = fastrand::Rng::with_seed(0);
        let mut pools = HashMap::new();
        for TensorInfo { ty, dims, .. } in &tensors {
            let &[columns, rows] = dims.as_slice() else {
                // A norm's gains.
                write(1_f32.to_le_bytes().repeat(dims[0]))?;
                continue;
            };
            let pool = match pools.entry((ty, columns)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(random_weights(*ty, columns, &mut rng)?),
            };
            let len = columns * rows;
            for start in (0..len).step_by(PIECE_LEN) {
                write(pool.draw(PIECE_LEN.min(len - start), &mut rng)?)?;
            }
        }
        Ok(writer.finish()?.commit()?)
    }
}

/// Weights for rows of `columns`, whose products are about as large as their inputs.
pub fn random_weights(
    ty: quipu::TensorType,
    columns: usize,
    rng: &mut fastrand::Rng,
) -> Result<RandomWeights> {
    Ok(RandomWeights::new(ty, 1.0 / (columns as f32).sqrt(), rng)?)
}
