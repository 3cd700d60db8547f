//! Where a model's bytes come from, and how its parts are found and brought in.

use std::fs;
use std::path::{Path, PathBuf};

use super::header::{Header, MAX_TENSORS};
use super::identify::{SIGNATURE_LEN, check_signature};
use super::split::{Split, SplitName};
use crate::error::{Result, ensure, error, try_push};
use crate::os::{Bytes, FileRange, Size, advise_read_soon, available_memory, lock_in_memory};

/// Where a GGUF file is.
#[derive(Debug)]
#[non_exhaustive]
pub enum Source {
    /// A file, or the first part of a split one. The other parts are found beside it by name.
    Path(PathBuf),
    /// The bytes of each part, in order. They are used in place.
    Memory(Vec<Bytes>),
    /// A stretch of an open file for each part, in order.
    Descriptors(Vec<FileRange>),
}

/// How to bring a file into memory.
#[non_exhaustive]
pub struct LoadOptions<'a> {
    /// Maps the file and uses it in place, which is the default. Otherwise it is copied.
    pub mmap: bool,
    /// Keeps the file in RAM. If the system refuses, a warning is logged and the load goes on.
    pub mlock: bool,
    /// Hears the fraction done, rising from 0 to 1. Returning `false` cancels the load.
    pub progress: Option<&'a mut dyn FnMut(f32) -> bool>,
    /// How a model's BPE vocabulary splits text, such as `llama-bpe`, in place of the file's
    /// `tokenizer.ggml.pre`. Other vocabularies ignore it.
    pub pre_tokenizer: Option<&'a str>,
}

impl Default for LoadOptions<'_> {
    fn default() -> Self {
        Self {
            mmap: true,
            mlock: false,
            progress: None,
            pre_tokenizer: None,
        }
    }
}

/// One file of a model.
pub(super) struct Part {
    pub bytes: Bytes,
    pub header: Header,
    split: Split,
    /// Whether the system may drop the bytes and read them again.
    pub mapped: bool,
}

/// Loads the parts of one model and reports the progress.
pub(super) struct Loader<'a> {
    options: LoadOptions<'a>,
    /// Bytes to copy plus bytes to lock.
    work: f64,
    work_done: f64,
    tensor_count: usize,
    /// Whether a file must have all of its tensors' data.
    pub whole: bool,
}

impl<'a> Loader<'a> {
    pub fn new(options: LoadOptions<'a>) -> Self {
        Self {
            options,
            work: 0.0,
            work_done: 0.0,
            tensor_count: 0,
            whole: true,
        }
    }

    /// Every part of the model, checked and in order. There is at least one.
    pub fn load(&mut self, source: Source) -> Result<Vec<Part>> {
        self.report(0.0)?;
        let copies = !self.options.mmap;
        let parts = match source {
            Source::Path(path) => self.load_path(&path)?,
            Source::Memory(parts) => {
                self.expect(parts.iter().map(|bytes| bytes.len()), false);
                self.load_list(parts, |loader, bytes| loader.parse(bytes, false))?
            }
            Source::Descriptors(parts) => {
                self.expect(parts.iter().map(FileRange::len), copies);
                self.load_list(parts, Self::load_range)?
            }
        };
        if let Some(declared) = parts[0].split.tensor_count {
            ensure!(
                declared == self.tensor_count,
                Malformed,
                "the {} parts hold {} tensors instead of {declared}; they may come from different models",
                parts.len(),
                self.tensor_count
            );
        }
        Ok(parts)
    }

    /// Readies the weights of checked parts for use.
    pub fn make_resident(&mut self, parts: &mut [Part]) -> Result<()> {
        let mapped = parts.iter().filter(|part| part.mapped);
        warn_if_unavailable(mapped.map(|part| part.bytes.len() as u64).sum());
        for part in parts {
            if part.mapped {
                advise_read_soon(&part.bytes);
            }
            if self.options.mlock {
                part.bytes = lock_in_memory(part.bytes.clone(), &mut |len| self.advance(len))?;
                part.mapped = false;
            }
        }
        self.report(1.0)
    }

    fn load_path(&mut self, path: &Path) -> Result<Vec<Part>> {
        let name = SplitName::parse(path);
        let size = |path: &Path| Some(fs::metadata(path).ok()?.len() as usize);
        let later_sizes = name
            .iter()
            .flat_map(|name| (2..=name.count).map_while(|number| size(&name.part(number))));
        self.expect(
            size(path).into_iter().chain(later_sizes),
            !self.options.mmap,
        );

        let first = self.load_file(path)?;
        let Split { number, count, .. } = first.split;
        let mut parts = vec![first];
        if count == 1 {
            return Ok(parts);
        }
        let shown = path.display();
        let name = name.filter(|name| name.count == count).ok_or_else(|| {
            error!(
                InvalidArgument,
                "{shown}: this is part {number} of {count}; name the parts NAME-00001-of-{count:05}.gguf and so on, and give the first"
            )
        })?;
        ensure!(
            number == 1,
            InvalidArgument,
            "{shown}: this is part {number} of {count}; give the first part, {}",
            name.part(1).display()
        );
        for number in 2..=count {
            let path = name.part(number);
            ensure!(
                !matches!(path.try_exists(), Ok(false)),
                Io,
                "part {number} of {count} is missing: {}",
                path.display()
            );
            let part = self.load_file(&path)?;
            check_place(part.split, number, count).map_err(|error| error.about(path.display()))?;
            try_push(&mut parts, part, "the model's parts")?;
        }
        Ok(parts)
    }

    fn load_list<T>(
        &mut self,
        sources: Vec<T>,
        load: impl Fn(&mut Self, T) -> Result<Part>,
    ) -> Result<Vec<Part>> {
        let given = sources.len();
        ensure!(given > 0, InvalidArgument, "the list of parts is empty");
        let mut parts: Vec<Part> = Vec::new();
        for (number, source) in (1..).zip(sources) {
            let about_part = |error: crate::Error| match given {
                1 => error,
                _ => error.about(format_args!("part {number}")),
            };
            let part = load(self, source).map_err(about_part)?;
            let count = parts.first().unwrap_or(&part).split.count;
            check_place(part.split, number, count).map_err(about_part)?;
            ensure!(
                given == count,
                InvalidArgument,
                "the model has {count} part(s), but {given} came; give each once, in order"
            );
            try_push(&mut parts, part, "the model's parts")?;
        }
        Ok(parts)
    }

    fn load_file(&mut self, path: &Path) -> Result<Part> {
        FileRange::open(path)
            .and_then(|range| self.load_range(range))
            .map_err(|error| error.about(path.display()))
    }

    fn load_range(&mut self, range: FileRange) -> Result<Part> {
        // Looking first saves copying gigabytes of something else.
        let start = &mut [0; SIGNATURE_LEN][..range.len().min(SIGNATURE_LEN)];
        range.read_at(0, start)?;
        check_signature(start, range.len())?;
        let bytes = match self.options.mmap {
            true => range.map()?,
            false => {
                warn_if_unavailable(range.len() as u64);
                range.read(&mut |len| self.advance(len))?
            }
        };
        self.parse(bytes, self.options.mmap)
    }

    fn parse(&mut self, bytes: Bytes, mapped: bool) -> Result<Part> {
        let header = Header::parse(&bytes, self.whole)?;
        self.tensor_count += header.tensors.len();
        ensure!(
            self.tensor_count as u64 <= MAX_TENSORS,
            Malformed,
            "the parts hold more tensors than the limit, {MAX_TENSORS}"
        );
        Ok(Part {
            split: Split::read(&header.metadata)?,
            bytes,
            header,
            mapped,
        })
    }

    fn expect(&mut self, sizes: impl Iterator<Item = usize>, copies: bool) {
        let passes = u8::from(copies) + u8::from(self.options.mlock);
        self.work = sizes.map(|size| size as f64).sum::<f64>() * f64::from(passes);
    }

    fn advance(&mut self, bytes: usize) -> Result<()> {
        self.work_done += bytes as f64;
        let fraction = (self.work_done / self.work) as f32;
        // The report of 1 is kept for the very end.
        self.report(fraction.min(1.0_f32.next_down()))
    }

    fn report(&mut self, fraction: f32) -> Result<()> {
        let progress = self.options.progress.as_mut();
        ensure!(
            progress.is_none_or(|progress| progress(fraction)),
            Cancelled,
            "the load was cancelled"
        );
        Ok(())
    }
}

fn warn_if_unavailable(bytes: u64) {
    if let Some(available) = available_memory().filter(|&available| bytes > available) {
        log::warn!(
            "the file takes {} of memory, and only {} is available: it will run slowly, if at all",
            Size(bytes),
            Size(available)
        );
    }
}

fn check_place(found: Split, number: usize, count: usize) -> Result<()> {
    ensure!(
        (found.number, found.count) == (number, count),
        InvalidArgument,
        "expected part {number} of {count}, but this is part {} of {}",
        found.number,
        found.count
    );
    Ok(())
}
