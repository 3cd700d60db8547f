//! Importance matrices, in llama.cpp's two forms. `docs/imatrix.md` describes the files.

mod dat;
mod gguf;
#[cfg(feature = "tools")]
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::{ErrorKind, Result, ensure, try_push, try_with_capacity};
use crate::gguf::{Gguf, quoted};
use crate::os::{DefaultFloatMode, FileRange};
#[cfg(feature = "tools")]
pub use write::ImportanceFormat;

/// Bounds what a file's lists take beyond its own size.
const MAX_ENTRIES: usize = 1 << 16;

/// How large the input of each column of a model's matrices was, over some text.
#[derive(Clone, Debug, PartialEq)]
pub struct Importance {
    pub(super) entries: BTreeMap<String, Entry>,
    pub(super) datasets: Vec<String>,
    pub(super) chunk_count: u32,
    /// At least 1.
    pub(super) chunk_len: u32,
}

/// What one tensor saw. No number is negative or infinite.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    /// The sum of the squares of each column's inputs: an equal share, not empty, for each count.
    pub sums: Vec<f64>,
    /// The tokens of each expert, or one count for the whole tensor.
    pub counts: Vec<f64>,
}

impl Entry {
    fn means(&self) -> impl Iterator<Item = f64> {
        let shares = self.sums.chunks(self.sums.len() / self.counts.len());
        shares.zip(&self.counts).flat_map(|(sums, &count)| {
            let mean = move |sum: &f64| if count > 0.0 { sum / count } else { 1.0 };
            sums.iter().map(mean)
        })
    }
}

impl Importance {
    /// The tokens in a chunk, unless something says otherwise.
    pub const USUAL_CHUNK_LEN: u32 = 512;

    /// Reads a file in the GGUF form or in the older `imatrix.dat` form, whatever its name.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_assuming(path, Self::USUAL_CHUNK_LEN)
    }

    /// As [`Self::read`], with the chunk length of a file that does not state its own. That only
    /// decides what the file weighs when it is combined with others.
    pub fn read_assuming(path: &Path, chunk_len: u32) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        let read = || {
            let (bytes, chunk_len) = (FileRange::open(path)?.map()?, chunk_len.max(1));
            match dat::is_start(&bytes) {
                true => dat::read(&bytes, chunk_len),
                false => gguf::read(bytes, chunk_len),
            }
        };
        read().map_err(|error| match error.kind() {
            ErrorKind::NotGguf => {
                error.about(format_args!("{} is no importance matrix", path.display()))
            }
            _ => error.about(path.display()),
        })
    }

    /// The tensors that have an entry, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// How many input columns a tensor has, and the mean square of each, expert after expert. An
    /// expert that saw no token has ones.
    pub(crate) fn each_mean(
        &self,
        name: &str,
    ) -> Option<(usize, impl Iterator<Item = f32> + use<'_>)> {
        let entry = self.entries.get(name)?;
        Some((entry.sums.len(), entry.means().map(|mean| mean as f32)))
    }

    /// Those means as a list.
    #[cfg(feature = "tools")]
    pub fn means(&self, name: &str) -> Option<Vec<f32>> {
        self.each_mean(name).map(|(_, means)| means.collect())
    }

    /// The tokens that each of a tensor's experts saw. Other tensors have one count, as has any
    /// from an `imatrix.dat`.
    #[cfg(feature = "tools")]
    pub fn counts(&self, name: &str) -> Option<&[f64]> {
        Some(&self.entries.get(name)?.counts)
    }

    /// The names of the texts that were measured.
    pub fn datasets(&self) -> &[String] {
        &self.datasets
    }

    /// How many chunks of text were measured.
    pub fn chunk_count(&self) -> u32 {
        self.chunk_count
    }

    fn empty(chunk_len: u32) -> Self {
        Self {
            entries: BTreeMap::new(),
            datasets: Vec::new(),
            chunk_count: 0,
            chunk_len,
        }
    }

    fn insert(&mut self, name: &str, entry: Entry) -> Result<()> {
        let (sums, counts) = (entry.sums.len(), entry.counts.len());
        ensure!(
            sums > 0 && sums.is_multiple_of(counts),
            Malformed,
            "the entry {} has {sums} sums, which its {counts} counts cannot share",
            quoted(name)
        );
        ensure!(
            self.entries.insert(name.to_owned(), entry).is_none(),
            Malformed,
            "the entry {} appears twice",
            quoted(name)
        );
        Ok(())
    }

    fn add_dataset(&mut self, name: &[u8]) -> Result<()> {
        // No system has a longer path.
        const MAX_LEN: usize = 1 << 15;
        if !name.is_empty() {
            let name = &name[..name.len().min(MAX_LEN)];
            try_push(
                &mut self.datasets,
                String::from_utf8_lossy(name).into(),
                "the datasets' names",
            )?;
        }
        Ok(())
    }
}

/// The little-endian f32 values of the entry or tensor `name`, each through `map`.
fn read_floats(name: &str, bytes: &[u8], map: impl Fn(f64) -> f64) -> Result<Vec<f64>> {
    let stored = bytes.as_chunks().0;
    let mut values = try_with_capacity(stored.len(), "an importance matrix")?;
    for &value in stored {
        let value = f32::from_le_bytes(value);
        ensure!(
            value.is_finite() && value >= 0.0,
            Malformed,
            "{} holds {value:?}, but every value must be finite and not negative",
            quoted(name)
        );
        values.push(map(value.into()));
    }
    Ok(values)
}

impl Importance {
    /// Says so if `model` has layers past the last of those that were measured.
    pub(crate) fn missing_layers(&self, model: &Gguf) -> Option<String> {
        let (metadata, tensors) = (model.metadata(), model.tensors().iter());
        let measured = self.names().filter_map(layer_of).max()?;
        let last = tensors.filter_map(|tensor| layer_of(&tensor.name)).max()?;
        // Layers that only guess later tokens never run.
        let family = metadata.optional::<&str>("general.architecture").ok()??;
        let unused = metadata.optional::<u32>(&format!("{family:.255}.nextn_predict_layers"));
        let last = last.saturating_sub(unused.ok()?.unwrap_or(0) as usize);
        (measured < last)
            .then(|| format!("its last layer is {measured}, and the model's is {last}"))
    }
}

pub(crate) fn layer_of(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok()
}
