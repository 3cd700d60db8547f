//! Ties an importance matrix to the model that is being quantized.

use std::path::Path;

use super::QuantizeOptions;
use super::choice::{EMBEDDINGS, OUTPUT};
use crate::error::{Result, ensure, error};
use crate::gguf::{Gguf, Metadata, Tensor, quoted};
use crate::workshop::importance::{Importance, layer_of};

pub struct Calibration {
    matrix: Importance,
    only_for: Vec<String>,
    not_for: Vec<String>,
    is_tied: bool,
}

impl Calibration {
    pub fn read(path: &Path, model: &Gguf, options: &QuantizeOptions) -> Result<Self> {
        let matrix = Importance::read(path)?;
        if let Some(mismatch) = mismatch(&matrix, model) {
            return Err(error!(
                InvalidArgument,
                "{} is the importance matrix of another model: {mismatch}",
                path.display()
            ));
        }
        for part in (options.importance_only_for.iter()).chain(&options.importance_not_for) {
            ensure!(
                (model.tensors().iter()).any(|tensor| tensor.name.contains(part)),
                InvalidArgument,
                "no tensor has {} in its name",
                quoted(part)
            );
        }
        Ok(Self {
            matrix,
            only_for: options.importance_only_for.clone(),
            not_for: options.importance_not_for.clone(),
            is_tied: model.tensor(OUTPUT).is_none(),
        })
    }

    /// A number for each column of each of the matrices in `tensor`.
    pub fn of(&self, tensor: &Tensor) -> Option<impl Iterator<Item = f32>> {
        let is_among = |parts: &[String]| parts.iter().any(|part| tensor.name.contains(part));
        if is_among(&self.not_for) || !self.only_for.is_empty() && !is_among(&self.only_for) {
            return None;
        }
        let as_output = || {
            self.matrix
                .each_mean(OUTPUT)
                .filter(|_| self.is_tied && tensor.name == EMBEDDINGS)
        };
        let (len, means) = self.matrix.each_mean(&tensor.name).or_else(as_output)?;
        (len == columns(tensor)).then_some(means)
    }

    /// Says in a file where its importance came from. Only names are kept, since files are published.
    pub fn describe(&self, path: &Path, metadata: &mut Metadata) {
        let last_part = |path: &str| path.rsplit(['/', '\\']).next().unwrap_or(path).to_owned();
        metadata.set(
            "quantize.imatrix.file",
            last_part(&path.to_string_lossy()).as_str(),
        );
        if let Some(dataset) = self.matrix.datasets().first() {
            metadata.set("quantize.imatrix.dataset", last_part(dataset).as_str());
        }
        let entries = self.matrix.names().count() as u32;
        metadata.set("quantize.imatrix.entries_count", entries);
        metadata.set("quantize.imatrix.chunks_count", self.matrix.chunk_count());
    }
}

fn columns(tensor: &Tensor) -> usize {
    let rows = tensor.dims.get(1).copied().unwrap_or(1);
    tensor.element_count() / rows.max(1)
}

/// Why `matrix` cannot have been measured on `model`. Converters differ in which matrices they fuse,
/// so a few unknown names are no reason.
fn mismatch(matrix: &Importance, model: &Gguf) -> Option<String> {
    let names = model.tensors().iter().map(|tensor| &*tensor.name);
    let last_layer = names.filter_map(layer_of).max();
    let (mut known, mut all) = (0, 0);
    for name in matrix.names() {
        all += 1;
        if layer_of(name) > last_layer {
            return Some(format!(
                "it has {}, and the model has no such layer",
                quoted(name)
            ));
        }
        let Some(tensor) = model.tensor(name) else {
            continue;
        };
        let (len, wanted) = (matrix.each_mean(name)?.0, columns(tensor));
        if len != wanted {
            return Some(format!(
                "it has {len} columns for {}, which has {wanted}",
                quoted(name)
            ));
        }
        known += 1;
    }
    let strangers = format!("the model has only {known} of its {all} tensors");
    (2 * known <= all)
        .then_some(strangers)
        .or_else(|| matrix.missing_layers(model))
}
