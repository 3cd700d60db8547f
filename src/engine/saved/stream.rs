//! Reads and writes bytes under a running checksum.

use std::io::{self, Read, Write};

use twox_hash::XxHash3_128;

use crate::error::{Error, Result, ensure, error};

pub(super) const CHECKSUM_LEN: usize = 16;

/// Bytes are hashed in pieces that the processor's cache still holds when they are copied.
const PIECE: usize = 256 << 10;

pub(super) struct Writer<'a> {
    out: &'a mut dyn Write,
    hasher: XxHash3_128,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self {
            out,
            hasher: XxHash3_128::new(),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        bytes.chunks(PIECE).try_for_each(|piece| {
            self.hasher.write(piece);
            self.out.write_all(piece).map_err(cannot_write)
        })
    }

    /// Lengths and positions all fit in 32 bits.
    pub fn number(&mut self, number: usize) -> Result<()> {
        self.bytes(&(number as u32).to_le_bytes())
    }

    /// Of everything so far.
    pub fn checksum(&mut self) -> Result<()> {
        self.bytes(&self.hasher.finish_128().to_le_bytes())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(cannot_write)
    }
}

fn cannot_write(cause: io::Error) -> Error {
    Error::of_io(&cause).about("cannot write the saved state")
}

pub(super) struct Reader<'a> {
    input: &'a mut dyn Read,
    hasher: XxHash3_128,
}

impl<'a> Reader<'a> {
    pub fn new(input: &'a mut dyn Read) -> Self {
        Self {
            input,
            hasher: XxHash3_128::new(),
        }
    }

    pub fn bytes(&mut self, bytes: &mut [u8]) -> Result<()> {
        for piece in bytes.chunks_mut(PIECE) {
            self.input
                .read_exact(piece)
                .map_err(|cause| match cause.kind() {
                    io::ErrorKind::UnexpectedEof => error!(Truncated, "the saved state is cut off"),
                    _ => error!(Io, "cannot read the saved state: {cause}"),
                })?;
            self.hasher.write(piece);
        }
        Ok(())
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.bytes(&mut bytes)?;
        Ok(bytes)
    }

    pub fn number(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.array()?) as usize)
    }

    pub fn skip(&mut self, mut len: u64) -> Result<()> {
        let mut unused = [0; 4096];
        while len > 0 {
            let count = len.min(unused.len() as u64);
            self.bytes(&mut unused[..count as usize])?;
            len -= count;
        }
        Ok(())
    }

    /// Checks everything so far against the checksum that follows.
    pub fn checksum(&mut self) -> Result<()> {
        let expected = self.hasher.finish_128().to_le_bytes();
        ensure!(
            self.array()? == expected,
            Malformed,
            "the saved state is damaged: its checksum is wrong"
        );
        Ok(())
    }
}
