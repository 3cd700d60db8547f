//! Products with a matrix for each head.

use std::sync::Arc;

use super::chunk::{Chunk, Rows, even_run, panels};
use super::low_rank::with_factors;
use super::multiplier::{Multiplier, Operand};
use crate::cpu::activations::{Activations, Forms};
use crate::cpu::workers::Workers;
use crate::error::Result;
use crate::plan::{Lora, Matrix, Mode};

/// Every head has its own input, so a long batch is taken in runs that keep the scratch small.
const RUN_TOKENS: usize = 128;

pub struct Heads {
    /// The tokens of one head, then those of the next.
    x: Activations,
    most_heads: usize,
    most_rows: usize,
}

impl Heads {
    pub fn new(
        operations: &[&[Matrix]],
        adapters: &[(Arc<Lora>, f32)],
        batch_len: usize,
    ) -> Result<Self> {
        let most_heads = operations
            .iter()
            .map(|heads| heads.len())
            .max()
            .unwrap_or(0);
        let inputs = with_factors(adapters, operations.iter().copied().flatten())?;
        let most_rows = most_heads * batch_len.min(RUN_TOKENS);
        Ok(Self {
            x: Activations::new(&inputs, most_rows)?,
            most_heads,
            most_rows,
        })
    }

    /// The most operands in a phase, and the most tokens over all of them.
    pub fn largest_phase(&self) -> (usize, usize) {
        (self.most_heads, self.most_rows)
    }

    /// `heads` all have one shape.
    pub fn project(
        &mut self,
        workers: &mut Workers,
        multiplier: &mut Multiplier,
        input: &[f32],
        heads: &[Matrix],
        out: &mut [f32],
    ) {
        let (rows, columns, panels) = (heads[0].rows, heads[0].columns, panels(&heads[0]));
        let (width, out_width) = (heads.len() * columns, heads.len() * rows);
        let forms = Forms::of(multiplier.readers(heads.iter()));
        let run = even_run(input.len() / width, RUN_TOKENS);
        for (input, out) in input
            .chunks(run * width)
            .zip(out.chunks_mut(run * out_width))
        {
            let tokens = input.len() / width;
            let tokens_of = |head: usize| head * tokens..(head + 1) * tokens;
            let shape = (heads.len() * tokens, columns);
            self.x.prepare_each(workers, forms, shape, None, |row| {
                &input[row % tokens * width + row / tokens * columns..]
            });
            multiplier.begin(workers, &self.x, heads.iter().zip((0..).map(tokens_of)));
            let out = Rows::new(out, out_width);
            multiplier.run(workers, &self.x, heads.len() * panels, |index, worker| {
                let head = index / panels;
                let chunk = Chunk {
                    panel: index % panels,
                    tokens: tokens_of(head),
                };
                let sums = worker.product(Operand::unbiased(head, &heads[head]), &chunk);
                let own = chunk.rows(&heads[head]);
                let columns = head * rows + own.start..head * rows + own.end;
                // SAFETY: each index names a different panel of one head, and runs once.
                unsafe { out.write(0, columns, sums, Mode::Set) };
            });
        }
    }
}
