//! `--synthetic`: a file with a published model's shape and random weights.

mod mix;
mod shape;
mod tensors;

use std::collections::hash_map::{Entry, HashMap};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use quipu::tools::{AtomicFile, RandomWeights, TensorInfo, Writer};

use super::file_type;
use crate::console;
use mix::Mix;
use shape::Shape;
use tensors::Fill;

/// The weights in memory at a time: whole blocks of every type.
const PIECE_LEN: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Synthetic {
    shape: Shape,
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
    /// Writes the file, with only the first `layers` layers if that is given.
    pub fn write(mut self, path: &Path, layers: Option<usize>) -> Result<()> {
        let Shape {
            name, layers: all, ..
        } = self.shape;
        self.shape.layers = layers.unwrap_or(all);
        // Other engines take it that some layer attends.
        let fewest = (1..all)
            .find(|len| self.shape.attends(len - 1))
            .unwrap_or(all);
        ensure!(
            (fewest..=all).contains(&self.shape.layers),
            "--layers must be from {fewest} to {all} for {name}"
        );
        let mut metadata = self.shape.metadata(self.shape.layers < all);
        if let Some(number) = file_type::number(self.mix.name()) {
            metadata.set("general.file_type", number);
        }
        metadata.set("general.quantization_version", 2_u32);
        let (tensors, fills): (Vec<_>, Vec<_>) = self.shape.tensors(self.mix).into_iter().unzip();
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
        for (TensorInfo { ty, dims, .. }, fill) in tensors.iter().zip(fills) {
            let len: usize = dims.iter().product();
            let size = match fill {
                Fill::Random { gain } => gain * unit_size(dims[0]),
                Fill::Constant(value) => {
                    write(value.to_le_bytes().repeat(len))?;
                    continue;
                }
            };
            let pool = match pools.entry((ty, size.to_bits())) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(RandomWeights::new(*ty, size, &mut rng)?),
            };
            for start in (0..len).step_by(PIECE_LEN) {
                write(pool.draw(PIECE_LEN.min(len - start), &mut rng)?)?;
            }
        }
        Ok(writer.finish()?.commit()?)
    }
}

/// The size of weights in rows of `columns` whose products are about as large as their inputs.
pub fn unit_size(columns: usize) -> f32 {
    1.0 / (columns as f32).sqrt()
}
