//! Writes a model again with the same weights: in parts, in one file, or with other metadata.

mod edit;
mod split;

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use self::edit::{MetadataEditor, check_editable};
pub use self::split::PartLimit;
use super::output::{Output, check_not_an_input, file_sizes};
use crate::error::{Result, ensure, error};
use crate::gguf::{Gguf, Metadata, Source, Tensor, TensorInfo, Writer, part_paths};
use crate::os::AtomicFile;

/// How much is copied between two reports of progress.
const PIECE_SIZE: usize = 8 << 20;

/// Files that are ready to be written.
pub struct Repack {
    metadata: Metadata,
    tensors: Vec<Tensor>,
    destination: Destination,
}

enum Destination {
    /// One file, with exactly the metadata, whatever that says of other parts.
    File(PathBuf),
    /// Several, each with its share of the tensors.
    Parts(Output, Vec<Range<usize>>),
}

/// One of the files of a [`Repack`].
pub struct PlannedFile {
    /// Where it goes.
    pub path: PathBuf,
    /// How many tensors it holds.
    pub tensor_count: usize,
    /// Its exact size.
    pub size: u64,
}

impl Repack {
    /// Joins the parts of which `first` is the first. As in llama.cpp, `output` must be new.
    pub fn merge(first: &Path, output: &Path) -> Result<Self> {
        check_not_an_input(output, &[first])?;
        let file = Gguf::inspect(Source::Path(first.into()))?;
        ensure!(
            file.metadata().optional("split.count")?.unwrap_or(0_u16) > 0,
            InvalidArgument,
            "{}: this is a whole model, and not the first part of a split one",
            first.display()
        );
        ensure!(
            !output.exists(),
            InvalidArgument,
            "cannot write {}: it already exists",
            output.display()
        );
        let mut metadata = file.metadata().clone();
        metadata.clear_split();
        Ok(Self {
            metadata,
            tensors: file.tensors().to_vec(),
            destination: Destination::File(output.into()),
        })
    }

    /// What [`write`](Self::write) makes.
    pub fn files(&self) -> Result<Vec<PlannedFile>> {
        let table = self.table();
        match &self.destination {
            Destination::File(path) => Ok(vec![PlannedFile {
                path: path.clone(),
                tensor_count: table.len(),
                size: Writer::new(io::sink(), &self.metadata, &table)?.file_size(),
            }]),
            Destination::Parts(output, shares) => {
                let sizes = file_sizes(&self.metadata, &tables(&table, shares))?;
                let parts = output.paths().iter().zip(shares).zip(sizes);
                let file = |((path, share), size): ((&PathBuf, &Range<usize>), u64)| PlannedFile {
                    path: path.clone(),
                    tensor_count: share.len(),
                    size,
                };
                Ok(parts.map(file).collect())
            }
        }
    }

    /// Writes every file, and only then gives them their names. `progress` hears the bytes of
    /// weights copied so far and in all.
    pub fn write(self, progress: &mut dyn FnMut(u64, u64)) -> Result<()> {
        let table = self.table();
        let sizes = self.tensors.iter().map(|tensor| tensor.data.len() as u64);
        let (mut done, total) = (0, sizes.sum());
        let mut copy = |index: usize, writer: &mut Writer<AtomicFile>| {
            copy_data(&self.tensors[index], writer, &mut |size| {
                done += size as u64;
                progress(done, total);
            })
        };
        let path = match &self.destination {
            Destination::File(path) => path,
            Destination::Parts(output, shares) => {
                return output.write(&self.metadata, &tables(&table, shares), copy);
            }
        };
        let mut writer = Writer::new(AtomicFile::create(path)?, &self.metadata, &table)?;
        (0..table.len()).try_for_each(|index| copy(index, &mut writer))?;
        // This may replace the input, which Windows refuses while it is mapped.
        drop(self);
        writer.finish()?.commit()
    }

    fn table(&self) -> Vec<TensorInfo> {
        self.tensors.iter().map(TensorInfo::from).collect()
    }
}

/// Deletes every part of the model of which `first` is the first.
pub fn delete_parts(first: &Path) -> Result<()> {
    let count = Gguf::inspect(Source::Path(first.into()))?.part_lens().len();
    let paths = match count {
        1 => vec![first.to_owned()],
        _ => part_paths(first).collect(),
    };
    paths.iter().take(count).try_for_each(|path| {
        std::fs::remove_file(path)
            .map_err(|cause| error!(Io, "cannot delete {}: {cause}", path.display()))
    })
}

/// Writes a tensor as it is stored, telling `advance` the size of each piece.
pub(crate) fn copy_data(
    tensor: &Tensor,
    writer: &mut Writer<impl Write>,
    advance: &mut dyn FnMut(usize),
) -> Result<()> {
    for piece in tensor.data.chunks(PIECE_SIZE) {
        writer.write_data(piece)?;
        advance(piece.len());
    }
    Ok(())
}

fn tables<'a>(table: &'a [TensorInfo], shares: &[Range<usize>]) -> Vec<&'a [TensorInfo]> {
    shares.iter().map(|share| &table[share.clone()]).collect()
}

/// The tensors of each part, given how many each has.
fn shares(lens: &[usize]) -> Vec<Range<usize>> {
    let mut end = 0;
    let share = |len: &usize| {
        end += len;
        end - len..end
    };
    lens.iter().map(share).collect()
}
