//! The keys and file names that tie the parts of a split model together.

use std::path::{Path, PathBuf};

use super::Metadata;
use crate::error::{Result, ensure};

const INDEX_KEY: &str = "split.no";
const COUNT_KEY: &str = "split.count";
const TENSOR_COUNT_KEY: &str = "split.tensors.count";

/// What a file says about its place in a model. A whole model is part 1 of 1.
#[derive(Clone, Copy)]
pub(super) struct Split {
    /// Counted from 1, as in file names.
    pub number: usize,
    pub count: usize,
    /// The tensors in all the parts together.
    pub tensor_count: Option<usize>,
}

impl Split {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        // Merging leaves the keys behind with a count of 0.
        let count = usize::from(metadata.optional::<u16>(COUNT_KEY)?.unwrap_or(0));
        if count <= 1 {
            return Ok(Self {
                number: 1,
                count: 1,
                tensor_count: None,
            });
        }
        let number = usize::from(metadata.require::<u16>(INDEX_KEY)?) + 1;
        ensure!(
            number <= count,
            Malformed,
            "the file claims to be part {number} of {count}"
        );
        Ok(Self {
            number,
            count,
            tensor_count: metadata.optional(TENSOR_COUNT_KEY)?,
        })
    }
}

impl Metadata {
    /// Marks a file as the part at `index`, from 0, of `count` parts with `tensor_count` tensors in
    /// all. Only the first part needs other keys.
    pub fn set_split(&mut self, index: u16, count: u16, tensor_count: i32) {
        self.set(INDEX_KEY, index);
        self.set(COUNT_KEY, count);
        self.set(TENSOR_COUNT_KEY, tensor_count);
    }

    /// Marks a file as a whole model.
    pub fn clear_split(&mut self) {
        for key in [INDEX_KEY, COUNT_KEY, TENSOR_COUNT_KEY] {
            self.remove(key);
        }
    }
}

/// `path`, and the other parts that its name speaks of.
#[cfg(feature = "quantize")]
pub fn part_paths(path: &Path) -> impl Iterator<Item = PathBuf> {
    let name = SplitName::parse(path).into_iter();
    let parts = name.flat_map(|name| (1..=name.count).map(move |number| name.part(number)));
    parts.chain([path.to_owned()])
}

/// A path that ends like `-00001-of-00003.gguf`.
pub(super) struct SplitName<'a> {
    path: &'a Path,
    prefix: &'a str,
    extension: &'a str,
    pub count: usize,
}

impl<'a> SplitName<'a> {
    pub fn parse(path: &'a Path) -> Option<Self> {
        let (stem, extension) = path.file_name()?.to_str()?.rsplit_once('.')?;
        let (rest, count) = stem.rsplit_once("-of-")?;
        let (prefix, number) = rest.rsplit_once('-')?;
        let five_digits = |text: &str| text.len() == 5 && text.bytes().all(|b| b.is_ascii_digit());
        (five_digits(number) && five_digits(count)).then_some(Self {
            path,
            prefix,
            extension,
            count: count.parse().ok()?,
        })
    }

    /// The path of part `number`, counted from 1.
    pub fn part(&self, number: usize) -> PathBuf {
        let (prefix, count, extension) = (self.prefix, self.count, self.extension);
        self.path
            .with_file_name(format!("{prefix}-{number:05}-of-{count:05}.{extension}"))
    }
}
