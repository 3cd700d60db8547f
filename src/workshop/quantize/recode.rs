//! Turns one tensor into another type, a few pieces at a time and on every thread.

use std::sync::Mutex;

use crate::error::{Result, error, try_collect, try_filled};
use crate::gguf::{Tensor, Writer, quoted};
use crate::os::{AtomicFile, Crew, DefaultFloatMode, Team, TeamOptions, lock};
use crate::quant::{Encoder, TensorType, dequantize};
use crate::simd::Isa;

/// The values that a thread takes at a time: whole blocks of every type.
const PIECE_LEN: usize = 1 << 14;

/// The pieces for each thread in a round.
const PIECES_EACH: usize = 32;

/// A thread's buffers.
struct Scratch {
    values: Vec<f32>,
    importance: Vec<f32>,
}

struct Piece {
    bytes: Vec<u8>,
    outcome: Result<()>,
}

/// One tensor's conversion.
struct Job<'a> {
    tensor: &'a Tensor,
    ty: TensorType,
    /// `None` copies the tensor.
    encoder: Option<Encoder>,
    importance: Option<&'a [f32]>,
}

pub struct Recoder {
    crew: Crew,
    isa: Isa,
    scratch: Vec<Mutex<Scratch>>,
    pieces: Vec<Mutex<Piece>>,
}

impl Recoder {
    pub fn new(threads: usize) -> Result<Self> {
        let team = Team::new(&TeamOptions {
            threads,
            ..TeamOptions::default()
        })?;
        let floats = || try_filled(0.0, PIECE_LEN, "a piece of a tensor");
        let scratch = |_| {
            let (values, importance) = (floats()?, floats()?);
            Ok(Mutex::new(Scratch { values, importance }))
        };
        let piece = |_| {
            let bytes = try_filled(0, PIECE_LEN * size_of::<f32>(), "a piece of a tensor")?;
            let outcome = Ok(());
            Ok(Mutex::new(Piece { bytes, outcome }))
        };
        Ok(Self {
            crew: Crew::of(&team),
            isa: Isa::select()?,
            scratch: try_collect((0..team.size()).map(scratch), "the threads")?,
            pieces: try_collect((0..2 * team.size() * PIECES_EACH).map(piece), "the threads")?,
        })
    }

    /// Writes `tensor` as `ty`. `advance` hears on this thread how many more of its bytes are done.
    pub fn recode(
        &mut self,
        tensor: &Tensor,
        ty: TensorType,
        importance: Option<&[f32]>,
        writer: &mut Writer<AtomicFile>,
        advance: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let encoder = (ty != tensor.ty).then(|| Encoder::new(ty, self.isa));
        let job = Job {
            tensor,
            ty,
            encoder: encoder.transpose()?,
            importance,
        };
        let (count, each) = (
            tensor.element_count().div_ceil(PIECE_LEN),
            self.pieces.len() / 2,
        );
        let buffer = |piece: usize| lock(&self.pieces[piece % self.pieces.len()]);
        let writing = Mutex::new((writer, Ok(())));
        let mut ready = 0..0;
        while ready.start < count {
            // One thread writes the last round's pieces while the others start on this round's.
            let next = ready.end..count.min(ready.end + each);
            self.crew.run(1 + next.len(), &|index, worker| {
                if let Some(piece) = index.checked_sub(1).map(|index| next.start + index) {
                    let _mode = DefaultFloatMode::enter();
                    let Piece { bytes, outcome } = &mut *buffer(piece);
                    *outcome = job.run(piece, &mut lock(&self.scratch[worker]), bytes);
                } else {
                    let (writer, outcome) = &mut *lock(&writing);
                    *outcome = (ready.clone())
                        .try_for_each(|piece| job.write(piece, &buffer(piece), writer));
                }
            });
            lock(&writing).1.clone()?;
            if !ready.is_empty() {
                advance(ready.map(|piece| job.stored(piece).0.len()).sum())?;
            }
            ready = next;
        }
        Ok(())
    }
}

impl Job<'_> {
    /// A piece of the input, and the values in it.
    fn stored(&self, piece: usize) -> (&[u8], usize) {
        let (tensor, start) = (self.tensor, piece * PIECE_LEN);
        let len = PIECE_LEN.min(tensor.element_count() - start);
        (
            &tensor.data[size(tensor.ty, start)..][..size(tensor.ty, len)],
            len,
        )
    }

    fn run(&self, piece: usize, scratch: &mut Scratch, out: &mut [u8]) -> Result<()> {
        if self.encoder.is_none() && !self.tensor.ty.is_supported() {
            return Ok(());
        }
        let (start, (stored, len)) = (piece * PIECE_LEN, self.stored(piece));
        let (values, spread) = (&mut scratch.values[..len], &mut scratch.importance[..len]);
        dequantize(self.tensor.ty, stored, values)?;
        self.check(start, values)?;
        let Some(encoder) = &self.encoder else {
            return Ok(());
        };
        let importance = self.importance.map(|columns| {
            self.spread(columns, start, spread);
            &*spread
        });
        encoder.encode(values, importance, &mut out[..size(self.ty, len)])
    }

    fn write(&self, number: usize, piece: &Piece, writer: &mut Writer<AtomicFile>) -> Result<()> {
        let name = &self.tensor.name;
        (piece.outcome.clone())
            .map_err(|error| error.about(format_args!("tensor {}", quoted(name))))?;
        let (stored, len) = self.stored(number);
        writer.write_data(match self.encoder {
            Some(_) => &piece.bytes[..size(self.ty, len)],
            None => stored,
        })
    }

    fn check(&self, start: usize, values: &[f32]) -> Result<()> {
        let limit = match self.ty {
            _ if self.encoder.is_none() => f32::MAX,
            TensorType::F32 => f32::MAX,
            TensorType::BF16 => half::bf16::MAX.to_f32(),
            _ => half::f16::MAX.to_f32(),
        };
        let is_fine = |value: &f32| value.abs() <= limit;
        // Without an early exit, this loop is vectorised.
        if values.iter().fold(true, |all, value| all & is_fine(value)) {
            return Ok(());
        }
        let at = values.iter().take_while(|value| is_fine(value)).count();
        let (value, row_len) = (values[at], self.tensor.dims.first().copied().unwrap_or(1));
        let (row, column) = ((start + at) / row_len, (start + at) % row_len);
        let fault = match value.is_finite() {
            true => format!("too large for {}", self.ty),
            false => "not finite".to_owned(),
        };
        Err(error!(
            Malformed,
            "the weight in row {row}, column {column} is {value}, which is {fault}"
        ))
    }

    /// Gives each value from `start` on the importance of its column, in its own matrix.
    fn spread(&self, columns: &[f32], mut start: usize, mut out: &mut [f32]) {
        let (row_len, rows) = (self.tensor.dims[0], self.tensor.dims[1]);
        while !out.is_empty() {
            let (matrix, column) = (start / row_len / rows, start % row_len);
            let len = out.len().min(row_len - column);
            let now;
            (now, out) = out.split_at_mut(len);
            now.copy_from_slice(&columns[matrix * row_len + column..][..len]);
            start += len;
        }
    }
}

fn size(ty: TensorType, len: usize) -> usize {
    len / ty.block_len() * ty.block_bytes()
}
