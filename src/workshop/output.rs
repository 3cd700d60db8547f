//! Writes a model as one file or as several, none of which has its name until all are whole.

use std::path::{Path, PathBuf};

use crate::error::{Result, ensure, error, try_collect, try_push};
use crate::gguf::{Metadata, TensorInfo, Writer, part_paths};
use crate::os::AtomicFile;

/// Refuses an `output` that is one of `inputs`, or a part of one, under any name.
pub fn check_not_an_input(output: &Path, inputs: &[&Path]) -> Result<()> {
    let Ok(output_file) = output.canonicalize() else {
        return Ok(());
    };
    for input in inputs.iter().flat_map(|input| part_paths(input)) {
        ensure!(
            !input.canonicalize().is_ok_and(|input| input == output_file),
            InvalidArgument,
            "cannot write {}: it is the input {}",
            output.display(),
            input.display()
        );
    }
    Ok(())
}

/// The files of a model that is being written.
pub struct Output {
    paths: Vec<PathBuf>,
}

impl Output {
    /// A model at `path`. In more than one part, that gives their names as llama.cpp has them.
    /// `inputs` are the files that it is made from, which it must not replace.
    pub fn new(path: &Path, parts: usize, inputs: &[&Path]) -> Result<Self> {
        ensure!(
            (1..=usize::from(u16::MAX)).contains(&parts),
            InvalidArgument,
            "a model has from 1 to {} parts, not {parts}",
            u16::MAX
        );
        let is_gguf = path
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("gguf"));
        let first_ending = format!("-00001-of-{parts:05}.gguf");
        let stem = match path.to_str().and_then(|it| it.strip_suffix(&first_ending)) {
            Some(stem) => stem.into(),
            None if is_gguf => path.with_extension(""),
            None => path.to_owned(),
        };
        let name = |number: usize| {
            let mut name = stem.clone().into_os_string();
            name.push(format!("-{number:05}-of-{parts:05}.gguf"));
            PathBuf::from(name)
        };
        let paths: Vec<_> = match parts {
            1 => vec![path.to_owned()],
            _ => try_collect((1..=parts).map(name).map(Ok), "the parts")?,
        };
        paths
            .iter()
            .try_for_each(|path| check_not_an_input(path, inputs))?;
        // A kill between two renames would leave a mix of old and new parts, which loads.
        ensure!(
            parts == 1 || !paths[0].exists(),
            InvalidArgument,
            "{} exists, and a model in parts cannot be replaced in one step: remove it first",
            paths[0].display()
        );
        Ok(Self { paths })
    }

    /// Where each part goes.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Writes a table of tensors to each part. `fill` is given each tensor's index in the whole
    /// model, and writes its data.
    pub fn write(
        &self,
        metadata: &Metadata,
        tables: &[&[TensorInfo]],
        mut fill: impl FnMut(usize, &mut Writer<AtomicFile>) -> Result<()>,
    ) -> Result<()> {
        let (mut files, mut next) = (Vec::new(), 0);
        for (index, (path, table)) in self.paths.iter().zip(tables).enumerate() {
            let keys = part_metadata(metadata, tables, index)?;
            let mut writer = Writer::new(AtomicFile::create(path)?, &keys, table)?;
            (next..next + table.len()).try_for_each(|tensor| fill(tensor, &mut writer))?;
            next += table.len();
            try_push(&mut files, writer.finish()?.close()?, "the parts")?;
        }
        // The first part is the one that is opened, so it comes last.
        files.into_iter().rev().try_for_each(|file| file.commit())
    }
}

/// The size of each file that [`Output::write`] makes.
pub fn file_sizes(metadata: &Metadata, tables: &[&[TensorInfo]]) -> Result<Vec<u64>> {
    let size = |index: usize| {
        let keys = part_metadata(metadata, tables, index)?;
        Ok(Writer::new(std::io::sink(), &keys, tables[index])?.file_size())
    };
    try_collect((0..tables.len()).map(size), "the parts")
}

fn part_metadata(metadata: &Metadata, tables: &[&[TensorInfo]], index: usize) -> Result<Metadata> {
    let mut keys = Metadata::new();
    if index == 0 {
        keys.try_set_all(metadata)?;
    }
    keys.clear_split();
    if tables.len() > 1 {
        let tensors: usize = tables.iter().map(|table| table.len()).sum();
        let (count, tensors) = (u16::try_from(tables.len()).ok())
            .zip(i32::try_from(tensors).ok())
            .ok_or_else(|| error!(InvalidArgument, "the model has too many parts or tensors"))?;
        keys.set_split(index as u16, count, tensors);
    }
    Ok(keys)
}
