//! An open GGUF file, with the parts of a split one joined.

use super::header::TensorEntry;
use super::source::{Loader, Part};
use super::{LoadOptions, Metadata, Source, Tensor, quoted};
use crate::error::{Result, ensure, try_collect, try_with_capacity};
use crate::os::Bytes;

/// The metadata and tensors of a checked GGUF file, or of all the parts of a split one.
#[derive(Clone, Debug)]
pub struct Gguf {
    version: u32,
    file_size: u64,
    metadata: Metadata,
    tensors: Vec<Tensor>,
    /// Indexes into `tensors`, sorted by name.
    by_name: Vec<usize>,
    #[cfg(feature = "quantize")]
    part_lens: Vec<usize>,
    has_data: bool,
    is_evictable: bool,
}

impl Gguf {
    /// Opens a file whose weights are about to be used.
    pub fn open(source: Source, options: LoadOptions) -> Result<Self> {
        let mut loader = Loader::new(options);
        let mut parts = loader.load(source)?;
        loader.make_resident(&mut parts)?;
        Self::join(parts)
    }

    /// Opens a file for its metadata. The checks are the same, but no weights are read ahead.
    pub fn inspect(source: Source) -> Result<Self> {
        Self::join(Loader::new(LoadOptions::default()).load(source)?)
    }

    /// Reads the header, which is all that the file need have. Every tensor's data is then zeros.
    pub(crate) fn header_only(source: Source) -> Result<Self> {
        let mut loader = Loader::new(LoadOptions::default());
        loader.whole = false;
        let mut parts = loader.load(source)?;
        let entries = parts.iter_mut().flat_map(|part| &mut part.header.tensors);
        let zeros = Bytes::zeros(entries.map(TensorEntry::move_to_start).max().unwrap_or(0))?;
        parts.iter_mut().for_each(|part| part.bytes = zeros.clone());
        Ok(Self {
            has_data: false,
            ..Self::join(parts)?
        })
    }

    fn join(mut parts: Vec<Part>) -> Result<Self> {
        let version = parts[0].header.version;
        let metadata = std::mem::take(&mut parts[0].header.metadata);
        let file_size = parts.iter().map(|part| part.bytes.len() as u64).sum();
        let is_evictable = parts.iter().all(|part| part.mapped);
        let part_lens = try_collect(
            parts.iter().map(|part| Ok(part.header.tensors.len())),
            "the model's parts",
        )?;
        let count = part_lens.iter().sum();
        let mut tensors = try_with_capacity(count, "the tensor table")?;
        for Part { bytes, header, .. } in parts {
            let entries = header.tensors.into_iter();
            tensors.extend(entries.map(|entry| entry.into_tensor(&bytes)));
        }
        let mut by_name = try_with_capacity(count, "the tensor table")?;
        by_name.extend(0..count);
        by_name.sort_unstable_by_key(|&index| &tensors[index].name);
        for pair in by_name.windows(2) {
            let name = &tensors[pair[0]].name;
            ensure!(
                *name != tensors[pair[1]].name,
                Malformed,
                "tensor {} is in two parts; they may come from different models",
                quoted(name)
            );
        }
        Ok(Self {
            version,
            file_size,
            metadata,
            tensors,
            by_name,
            #[cfg(feature = "quantize")]
            part_lens,
            has_data: true,
            is_evictable,
        })
    }

    /// The version of the format: 2 or 3.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The size of all the parts together.
    pub fn file_size(&self) -> u64 {
        self.file_size
    }

    /// The keys and values, which a split file keeps in its first part.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Every tensor, in the file's order.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// How many of the tensors each part holds.
    #[cfg(feature = "quantize")]
    pub(crate) fn part_lens(&self) -> &[usize] {
        &self.part_lens
    }

    /// Whether the tensors hold the file's data, and not zeros.
    pub(crate) fn has_data(&self) -> bool {
        self.has_data
    }

    /// Whether the system may drop the weights and read them again.
    pub(crate) fn is_evictable(&self) -> bool {
        self.is_evictable
    }

    /// The size of the tensors as they are stored.
    pub(crate) fn tensor_bytes(&self) -> u64 {
        self.tensors
            .iter()
            .map(|tensor| tensor.data.len() as u64)
            .sum()
    }

    pub(super) fn tensors_by_name(&self) -> impl Iterator<Item = &Tensor> {
        self.by_name.iter().map(|&index| &self.tensors[index])
    }

    /// The tensor called `name`.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        let by_name = &self.by_name;
        let found = by_name.binary_search_by_key(&name, |&index| &self.tensors[index].name);
        Some(&self.tensors[by_name[found.ok()?]])
    }
}
