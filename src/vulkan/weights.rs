//! Matrices on the device, in the formats of their file.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::Device;
use super::memory::{Arena, LARGEST_SHARER, Region, product};
use super::transfer::Transfer;
use crate::error::{Result, granted, try_push};
use crate::os::Bytes;
use crate::plan::Matrix;
use crate::quant::{TensorType, grid_of};

/// The weights that a shader unpacks at a time.
pub const UNIT: usize = 16;
/// A load of unaligned bytes may take the word after them.
const OVERREAD: u64 = 4;
/// With two rows for each workgroup, this is within the 65,535 workgroups that every device has.
const MOST_ROWS: usize = 2 * 65_535;

/// Matrices of one shape and type, which one dispatch can choose among.
pub struct Stack {
    pub ty: TensorType,
    pub rows: usize,
    pub columns: usize,
    pub row_bytes: usize,
    /// There are several if one buffer cannot have all the rows.
    pub bands: Vec<Band>,
    pub grid: Option<Region>,
}

/// Some rows of every matrix of a stack.
pub struct Band {
    pub rows: Range<usize>,
    pub region: Region,
    /// The bytes before the first two matrices, and from each matrix to the next but one. A file has
    /// gates and what they multiply in two tensors.
    pub places: [usize; 3],
}

/// The bytes of a row on the device. Only floats can have rows that are not whole units.
pub fn padded_row_bytes(matrix: &Matrix) -> usize {
    matrix.columns.next_multiple_of(UNIT) / matrix.ty.block_len() * matrix.ty.block_bytes()
}

/// Imports or uploads each stack once. The matrices must outlive it, because it knows them by their
/// addresses.
pub struct Weights {
    device: Arc<Device>,
    arena: Arena,
    stacks: HashMap<(TensorType, [usize; 2], Vec<usize>), Arc<Stack>>,
    grids: HashMap<TensorType, Region>,
    uploaded: Vec<Bytes>,
}

impl Weights {
    pub fn new(device: &Arc<Device>) -> Self {
        Self {
            arena: Arena::new(device),
            device: Arc::clone(device),
            stacks: HashMap::new(),
            grids: HashMap::new(),
            uploaded: Vec::new(),
        }
    }

    /// Lets go of the host's pages once more, since reading one matrix maps some of its neighbours.
    pub fn release_sources(&mut self) {
        self.uploaded
            .drain(..)
            .for_each(|bytes| bytes.release_pages());
    }

    /// There is at least one of `matrices`, and all have its shape and type.
    pub fn stack(&mut self, transfer: &mut Transfer, matrices: &[&Matrix]) -> Result<Arc<Stack>> {
        let Matrix {
            ty, rows, columns, ..
        } = *matrices[0];
        let addresses = matrices.iter().map(|matrix| matrix.data.as_ptr().addr());
        let key = (ty, [rows, columns], addresses.collect());
        if let Some(stack) = self.stacks.get(&key) {
            return Ok(Arc::clone(stack));
        }
        let row_bytes = padded_row_bytes(matrices[0]);
        let room = self.device.facts.largest_region - OVERREAD;
        let fitting = room / product(&[matrices.len(), row_bytes]);
        let band_rows = (fitting as usize).clamp(1, MOST_ROWS);
        let mut bands = Vec::new();
        for first in (0..rows).step_by(band_rows) {
            let rows = first..rows.min(first + band_rows);
            let own = Vec::from_iter(matrices.iter().map(|matrix| matrix.slice(rows.clone())));
            let (region, places) = match self.import(&own) {
                Some(imported) => imported,
                None => self.upload(transfer, &own)?,
            };
            bands.push(Band {
                rows,
                region,
                places,
            });
        }
        let stack = Arc::new(Stack {
            ty,
            rows,
            columns,
            row_bytes,
            bands,
            grid: self.grid(transfer, ty)?,
        });
        granted(self.stacks.try_reserve(1), "the list of weights")?;
        self.stacks.insert(key, Arc::clone(&stack));
        Ok(stack)
    }

    fn upload(
        &mut self,
        transfer: &mut Transfer,
        matrices: &[Matrix],
    ) -> Result<(Region, [usize; 3])> {
        let row_bytes = padded_row_bytes(&matrices[0]);
        let padding = &[0; 4 * UNIT][..row_bytes - matrices[0].row_bytes()];
        let each = matrices[0].rows * row_bytes;
        let bytes = product(&[matrices.len(), each]).saturating_add(OVERREAD);
        let (region, mut at) = (self.arena.take(bytes, "weights")?, 0);
        for matrix in matrices {
            let run = match padding {
                [] => matrix.data.len(),
                _ => matrix.row_bytes(),
            };
            for bytes in matrix.data.chunks(run).flat_map(|run| [run, padding]) {
                transfer.write(&region, at, bytes)?;
                at += bytes.len() as u64;
            }
            matrix.data.release_pages();
            try_push(
                &mut self.uploaded,
                matrix.data.clone(),
                "the list of weights",
            )?;
        }
        Ok((region, [0, each, 2 * each]))
    }

    /// Only if they lie as a band's may, aligned as an upload would be, with little between them.
    fn import(&self, matrices: &[Matrix]) -> Option<(Region, [usize; 3])> {
        let (row_bytes, each) = (matrices[0].row_bytes(), matrices[0].data.len());
        let starts = Vec::from_iter(matrices.iter().map(|matrix| matrix.data.as_ptr().addr()));
        let (even, odd) = (starts[0], *starts.get(1).unwrap_or(&starts[0]));
        let step = starts.get(2).unwrap_or(&even).checked_sub(even)?;
        let alignment = 1 << (row_bytes | 16).trailing_zeros();
        let is_regular = starts.iter().enumerate().all(|(index, &start)| {
            start == [even, odd][index % 2].wrapping_add((index / 2).wrapping_mul(step))
                && start.is_multiple_of(alignment)
        });
        let (first, low) = (&matrices[usize::from(odd < even)], even.min(odd));
        let len = starts.iter().max()? + each - low;
        let suits = is_regular
            && row_bytes == padded_row_bytes(first)
            && len <= 2 * matrices.len() * each + LARGEST_SHARER as usize;
        let len = suits.then_some(len + OVERREAD as usize)?;
        let (region, lead) = Region::import(&self.device, &first.data, len)?;
        Some((region, [lead + (even - low), lead + (odd - low), step]))
    }

    fn grid(&mut self, transfer: &mut Transfer, ty: TensorType) -> Result<Option<Region>> {
        if let Some(bytes) = grid_of(ty).filter(|_| !self.grids.contains_key(&ty)) {
            let region = self.arena.take(bytes.len() as u64, "a codebook")?;
            transfer.write(&region, 0, bytes)?;
            self.grids.insert(ty, region);
        }
        Ok(self.grids.get(&ty).cloned())
    }
}
