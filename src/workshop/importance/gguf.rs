//! The GGUF form: two tensors for each entry.

use super::{Entry, Importance, MAX_ENTRIES, read_floats};
use crate::error::{Result, ensure, error};
use crate::gguf::{Array, Gguf, Source, quoted};
use crate::os::Bytes;
use crate::quant::TensorType;

pub(super) const SUMS: &str = ".in_sum2";
pub(super) const COUNTS: &str = ".counts";
pub(super) const DATASETS: &str = "imatrix.datasets";
pub(super) const CHUNK_COUNT: &str = "imatrix.chunk_count";
pub(super) const CHUNK_LEN: &str = "imatrix.chunk_size";

pub(super) fn read(bytes: Bytes, assumed_chunk_len: u32) -> Result<Importance> {
    let file = Gguf::inspect(Source::Memory(vec![bytes]))?;
    let keys = file.metadata();
    let chunk_len = keys.optional(CHUNK_LEN)?.filter(|&len: &u32| len > 0);
    let mut importance = Importance::empty(chunk_len.unwrap_or(assumed_chunk_len));
    importance.chunk_count = keys.optional(CHUNK_COUNT)?.unwrap_or(0);
    if let Some(datasets) = keys.optional::<&Array>(DATASETS)? {
        ensure!(
            datasets.len() <= MAX_ENTRIES,
            Malformed,
            "the file names more than {MAX_ENTRIES} texts"
        );
        let names = datasets.strings().map_err(|error| error.about(DATASETS))?;
        for name in names {
            importance.add_dataset(name)?;
        }
    }
    // Any other tensors are statistics, which no quantizer uses.
    for tensor in file.tensors() {
        if let Some(name) = tensor.name.strip_suffix(SUMS) {
            let entry = Entry {
                sums: read_floats(name, data(&file, name, SUMS)?, |sum| sum)?,
                counts: read_floats(name, data(&file, name, COUNTS)?, f64::round)?,
            };
            importance.insert(name, entry)?;
        } else if let Some(name) = tensor.name.strip_suffix(COUNTS) {
            data(&file, name, SUMS)?;
        }
    }
    ensure!(
        !importance.entries.is_empty(),
        InvalidArgument,
        "this GGUF file is no importance matrix; `quipu imatrix` makes one"
    );
    Ok(importance)
}

fn data<'a>(file: &'a Gguf, entry: &str, suffix: &str) -> Result<&'a [u8]> {
    let name = format!("{entry}{suffix}");
    let tensor = file.tensor(&name);
    let tensor = tensor.ok_or_else(|| error!(Malformed, "tensor {} is missing", quoted(&name)))?;
    ensure!(
        tensor.ty == TensorType::F32,
        Malformed,
        "tensor {} is {}, but should be F32",
        quoted(&name),
        tensor.ty
    );
    Ok(&tensor.data)
}
