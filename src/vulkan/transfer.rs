//! Moves bytes to and from the device outside a pass, through one small buffer.

use std::sync::Arc;

use super::Device;
use super::commands::{Commands, Recorder};
use super::memory::{Mapped, Region};
use crate::error::{Result, granted};

pub const STAGING_BYTES: usize = 4 << 20;

pub struct Transfer {
    commands: Commands,
    staging: Mapped,
    /// Where the staged bytes go or come from, in their order.
    pieces: Vec<Piece>,
    staged: usize,
}

struct Piece {
    region: Region,
    at: u64,
    len: u64,
}

impl Transfer {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        Ok(Self {
            commands: Commands::new(device, 1)?,
            staging: Mapped::new(device, STAGING_BYTES as u64, "staging")?,
            pieces: Vec::new(),
            staged: 0,
        })
    }

    /// Runs some commands, after any writes.
    pub fn run<'a>(
        &mut self,
        record: impl FnOnce(&mut Recorder<'_, 'a>) -> Result<()>,
    ) -> Result<()> {
        self.flush()?;
        self.commands.run(0, record)
    }

    /// The bytes arrive by the next [`Self::flush`].
    pub fn write(&mut self, region: &Region, mut at: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let start = self.staged;
            let len = self.stage(region, at, bytes.len())?;
            self.bytes()?[start..][..len].copy_from_slice(&bytes[..len]);
            (at, bytes) = (at + len as u64, &bytes[len..]);
            if self.staged == STAGING_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.copy_pieces(true)
    }

    /// Fills `out` with `len` bytes from `at` of each region in turn.
    pub fn read<'a>(
        &mut self,
        spans: impl Iterator<Item = (&'a Region, u64, usize)>,
        mut out: &mut [u8],
    ) -> Result<()> {
        self.flush()?;
        let mut drain = |this: &mut Self| {
            let len = this.staged;
            this.copy_pieces(false)?;
            let own;
            (own, out) = std::mem::take(&mut out).split_at_mut(len);
            own.copy_from_slice(&this.bytes()?[..len]);
            Ok(())
        };
        for (region, mut at, mut left) in spans {
            while left > 0 {
                // Pieces that stayed would be taken for writes.
                let len = self.stage(region, at, left).inspect_err(|_| {
                    self.pieces.clear();
                    self.staged = 0;
                })?;
                (at, left) = (at + len as u64, left - len);
                if self.staged == STAGING_BYTES {
                    drain(self)?;
                }
            }
        }
        drain(self)
    }

    fn bytes(&mut self) -> Result<&mut [u8]> {
        self.staging.words().map(bytemuck::cast_slice_mut)
    }

    /// Takes room for as many of `wanted` bytes as fit, and gives their number.
    fn stage(&mut self, region: &Region, at: u64, wanted: usize) -> Result<usize> {
        granted(self.pieces.try_reserve(1), "a transfer")?;
        let len = wanted.min(STAGING_BYTES - self.staged);
        self.staged += len;
        match self.pieces.last_mut() {
            Some(last) if last.region.id() == region.id() && last.at + last.len == at => {
                last.len += len as u64
            }
            _ => self.pieces.push(Piece {
                region: region.clone(),
                at,
                len: len as u64,
            }),
        }
        Ok(len)
    }

    fn copy_pieces(&mut self, to_device: bool) -> Result<()> {
        if self.pieces.is_empty() {
            return Ok(());
        }
        let (staging, mut staged) = (self.staging.region(), 0);
        let result = self.commands.run(0, |recorder| {
            for &Piece {
                ref region,
                at,
                len,
            } in &self.pieces
            {
                match to_device {
                    true => recorder.copy(staging, region, [[staged, at, len]])?,
                    false => recorder.copy(region, staging, [[at, staged, len]])?,
                }
                staged += len;
            }
            Ok(())
        });
        self.pieces.clear();
        self.staged = 0;
        result
    }
}
