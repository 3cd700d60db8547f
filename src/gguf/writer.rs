//! Writes a GGUF file in one pass, so that a model never has to fit in memory.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Read, Write};

use super::tensor::data_size;
use super::value::encode_string;
use super::{MAGIC, Metadata, Tensor, quoted};
use crate::error::{Error, Result, ensure, error, granted, try_with_capacity};
use crate::quant::TensorType;

const VERSION: u32 = 3;

/// What the header says about a tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    /// Its name.
    pub name: String,
    /// How its values are stored.
    pub ty: TensorType,
    /// Up to four dimensions, the row length first.
    pub dims: Vec<usize>,
}

impl From<&Tensor> for TensorInfo {
    fn from(tensor: &Tensor) -> Self {
        Self {
            name: tensor.name.clone(),
            ty: tensor.ty,
            dims: tensor.dims.clone(),
        }
    }
}

/// Writes GGUF version 3: the header at once, and then each tensor's data in the table's order.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    alignment: usize,
    position: usize,
    file_size: u64,
    /// The name of each unfinished tensor, and the bytes that it still lacks.
    pending: VecDeque<(String, usize)>,
}

impl<W: Write> Writer<W> {
    /// Writes the metadata and the table of `tensors`.
    pub fn new(out: W, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<Self> {
        let alignment = metadata.alignment()?;
        let keys = (metadata.iter()).map(|(key, value)| 12 + key.len() + value.encoded_len());
        let table = (tensors.iter()).map(|info| 24 + info.name.len() + 8 * info.dims.len());
        let header_len = 24 + keys.chain(table).sum::<usize>();
        let mut header = try_with_capacity(header_len, "the file's header")?;
        header.extend(MAGIC);
        header.extend(VERSION.to_le_bytes());
        header.extend((tensors.len() as u64).to_le_bytes());
        header.extend((metadata.len() as u64).to_le_bytes());
        for (key, value) in metadata.iter() {
            encode_string(key.as_bytes(), &mut header);
            header.extend(value.value_type().id().to_le_bytes());
            value.encode(&mut header);
        }

        let mut names = HashSet::new();
        let mut pending = VecDeque::new();
        granted(names.try_reserve(tensors.len()), "the tensor table")?;
        granted(pending.try_reserve(tensors.len()), "the tensor table")?;
        let mut offset = 0_usize;
        for TensorInfo { name, ty, dims } in tensors {
            let subject = format!("tensor {}", quoted(name));
            ensure!(
                names.insert(name),
                InvalidArgument,
                "{subject} appears twice"
            );
            let size = data_size(*ty, dims).map_err(|error| error.about(&subject))?;
            encode_string(name.as_bytes(), &mut header);
            header.extend((dims.len() as u32).to_le_bytes());
            header.extend(dims.iter().flat_map(|&dim| (dim as u64).to_le_bytes()));
            header.extend(ty.id().to_le_bytes());
            header.extend((offset as u64).to_le_bytes());
            offset = offset
                .checked_add(size.next_multiple_of(alignment))
                .ok_or_else(|| error!(InvalidArgument, "{subject} makes the file too large"))?;
            if size > 0 {
                pending.push_back((subject, size));
            }
        }

        debug_assert_eq!(header.len(), header_len);
        let mut writer = Self {
            out,
            alignment,
            position: 0,
            file_size: header.len().next_multiple_of(alignment) as u64 + offset as u64,
            pending,
        };
        writer.put(&header)?;
        writer.pad()?;
        Ok(writer)
    }

    /// The size that the finished file has.
    pub fn file_size(&self) -> u64 {
        self.file_size
    }

    /// Writes a whole file from tensors that are at hand.
    #[cfg(any(test, feature = "tools"))]
    pub fn write_file(out: W, metadata: &Metadata, tensors: &[Tensor]) -> Result<W> {
        let table: Vec<_> = tensors.iter().map(TensorInfo::from).collect();
        let mut writer = Self::new(out, metadata, &table)?;
        for Tensor {
            name,
            ty,
            dims,
            data,
        } in tensors
        {
            let size = data_size(*ty, dims)?;
            ensure!(
                data.len() == size,
                InvalidArgument,
                "tensor {} needs {size} bytes, but has {}",
                quoted(name),
                data.len()
            );
            writer.write_data(data)?;
        }
        writer.finish()
    }

    /// Writes all or the next piece of the first unfinished tensor.
    pub fn write_data(&mut self, data: &[u8]) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        let Some((subject, lacking)) = self.pending.front_mut() else {
            return Err(error!(InvalidArgument, "data came after the last tensor"));
        };
        ensure!(
            data.len() <= *lacking,
            InvalidArgument,
            "{subject} has room for {lacking} more bytes, not {}",
            data.len()
        );
        *lacking -= data.len();
        let complete = *lacking == 0;
        self.put(data)?;
        if complete {
            self.pending.pop_front();
            self.pad()?;
        }
        Ok(())
    }

    /// Checks that every tensor is complete, and hands the flushed output back.
    pub fn finish(mut self) -> Result<W> {
        if let Some((subject, lacking)) = self.pending.front() {
            return Err(error!(InvalidArgument, "{subject} lacks {lacking} bytes"));
        }
        self.out.flush().map_err(cannot_write)?;
        Ok(self.out)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.position += bytes.len();
        self.out.write_all(bytes).map_err(cannot_write)
    }

    fn pad(&mut self) -> Result<()> {
        let padding = self.position.next_multiple_of(self.alignment) - self.position;
        self.position += padding;
        let mut zeros = io::repeat(0).take(padding as u64);
        io::copy(&mut zeros, &mut self.out).map_err(cannot_write)?;
        Ok(())
    }
}

fn cannot_write(cause: io::Error) -> Error {
    error!(Io, "cannot write the GGUF file: {cause}")
}
