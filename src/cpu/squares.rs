//! Sums the squares of what a plan's matrices are multiplied by.
//!
//! Threads divide the columns, and each column adds its tokens in order. So neither the threads nor
//! the passes leave a trace in the sums.

use std::sync::Mutex;

use super::elementwise::normalise;
use super::workers::Workers;
use crate::backend::Limits;
use crate::error::{Result, try_filled};
use crate::os::{Reserved, lock};
use crate::plan::{Affine, Expert, Matrix, Norm, Op, Plan};

/// The columns that a thread takes through all the tokens.
const STRIP: usize = 256;

/// Of one input, which several matrices may share.
pub(crate) struct Squares {
    /// For each column.
    pub sums: Vec<f64>,
    pub tokens: u64,
}

impl Squares {
    fn new(columns: usize) -> Result<Self> {
        let sums = try_filled(0.0, columns, "an importance matrix")?;
        Ok(Self { sums, tokens: 0 })
    }

    pub(super) fn add_rows(&mut self, workers: &mut Workers, rows: &[f32]) {
        self.add_some(workers, rows, 0..rows.len() / self.sums.len());
    }

    /// Adds the rows of `tokens` alone.
    pub(super) fn add_some(
        &mut self,
        workers: &mut Workers,
        rows: &[f32],
        tokens: impl ExactSizeIterator<Item = usize> + Clone + Sync,
    ) {
        self.tokens += tokens.len() as u64;
        let width = self.sums.len();
        let strips = Vec::from_iter(self.sums.chunks_mut(STRIP).map(Mutex::new));
        workers.for_runs(strips.len(), tokens.len() * STRIP, |run, _| {
            for strip in run {
                let mut sums = lock(&strips[strip]);
                for token in tokens.clone() {
                    for (sum, &x) in sums.iter_mut().zip(&rows[token * width + strip * STRIP..]) {
                        *sum += f64::from(x) * f64::from(x);
                    }
                }
            }
        });
    }
}

/// Of all the inputs in a plan.
pub(crate) struct InputSquares {
    /// Those of each operation: none, one, or for each expert its input and its down projection's.
    pub(super) ops: Vec<Vec<Squares>>,
    /// Only if it is wanted.
    pub(super) head: Option<Squares>,
    /// Those of the pooler's dense layers.
    pub(super) dense: Vec<Squares>,
    pub(super) normed: Normed,
}

impl InputSquares {
    pub fn new(plan: &Plan, limits: Limits, with_head: bool) -> Result<Self> {
        let of_op = |op| inputs(op).into_iter().map(|(_, len)| Squares::new(len));
        let of_layer = |layer: &Affine| Squares::new(layer.matrix.columns);
        let ops = plan.ops.iter().map(|op| of_op(op).collect());
        let head = plan.head.as_ref().filter(|_| with_head);
        let dense = plan.pooler.dense.iter().map(of_layer);
        let widest = plan.slot_widths.iter().copied().max().unwrap_or(0);
        Ok(Self {
            ops: ops.collect::<Result<_>>()?,
            head: head.map(of_layer).transpose()?,
            dense: dense.collect::<Result<_>>()?,
            normed: Normed(Reserved::new(&[limits.batch_len, widest], "scratch")?),
        })
    }

    /// Each matrix of `plan`, with the sums of its input. The first of an operation's heads stands
    /// for them all, and has all their columns.
    pub fn by_matrix<'a>(&'a self, plan: &'a Plan) -> Vec<(&'a Matrix, &'a Squares)> {
        let mut found = Vec::new();
        let of_ops = plan.ops.iter().flat_map(inputs);
        for ((matrices, _), squares) in of_ops.zip(self.ops.iter().flatten()) {
            found.extend(matrices.into_iter().map(|matrix| (matrix, squares)));
        }
        let head = plan.head.iter().zip(&self.head);
        let last = head.chain(plan.pooler.dense.iter().zip(&self.dense));
        found.extend(last.map(|(layer, squares)| (&layer.matrix, squares)));
        found
    }
}

/// The matrices that share each input of `op`, and its width.
fn inputs(op: &Op) -> Vec<(Vec<&Matrix>, usize)> {
    match op {
        Op::Linear { input, outputs } => {
            let matrices = outputs.iter().map(|(weights, _)| &weights.matrix);
            vec![(matrices.collect(), input.value.width)]
        }
        Op::AddLinear { input, weights, .. } => vec![(vec![&weights.matrix], input.value.width)],
        Op::GatedLinear {
            input, gate, up, ..
        } => vec![(vec![&gate.matrix, &up.matrix], input.value.width)],
        Op::HeadLinear { input, heads, .. } => vec![(vec![&heads[0]], input.width)],
        Op::Experts { mixture, .. } => (mixture.experts.iter())
            .flat_map(|Expert { gate, up, down }| {
                [(vec![gate, up], gate.columns), (vec![down], down.columns)]
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// Room for an input after its norm, which products never store.
pub(super) struct Normed(Reserved<f32>);

impl Normed {
    pub fn of<'a>(
        &'a mut self,
        workers: &mut Workers,
        rows: &'a [f32],
        norm: Option<&Norm>,
    ) -> &'a [f32] {
        let Some(norm) = norm else { return rows };
        let normed = &mut self.0[..rows.len()];
        normed.copy_from_slice(rows);
        normalise(workers, normed, norm);
        normed
    }
}
