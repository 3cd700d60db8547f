//! Turns queries and keys by their positions.
#![allow(unsafe_code)]

use super::disjoint::Disjoint;
use super::workers::Workers;
use crate::error::Result;
use crate::os::Reserved;
use crate::plan::Rotation;
use crate::simd::{Simd, dispatch};

/// The cosines and sines of one pass, which every layer shares.
pub struct Angles {
    rotation: Rotation,
    /// `[token][pair]`.
    table: Reserved<[f32; 2]>,
}

impl Angles {
    pub fn new(rotation: Rotation, batch_len: usize) -> Result<Self> {
        Ok(Self {
            table: Reserved::new(&[batch_len, rotation.pairs()], "RoPE angles")?,
            rotation,
        })
    }

    pub fn start_pass(&mut self, first_position: usize, tokens: usize) {
        for (token, angles) in self
            .table
            .chunks_exact_mut(self.rotation.pairs())
            .take(tokens)
            .enumerate()
        {
            self.rotation.at(first_position + token, angles);
        }
    }

    /// Turns each head of `rows`, which start at the pass's `first_token`.
    pub fn rotate(
        &self,
        workers: &mut Workers,
        rows: &mut [f32],
        width: usize,
        head_len: usize,
        first_token: usize,
    ) {
        let (tokens, pairs, target) = (rows.len() / width, self.rotation.pairs(), workers.target);
        let rows = Disjoint::new(rows);
        workers.for_runs(tokens, width, |tokens, _| {
            for token in tokens {
                let angles = &self.table[(first_token + token) * pairs..][..pairs];
                // SAFETY: each token belongs to one run.
                let row = unsafe { rows.part(token * width, width) };
                dispatch!(target, s => rotate_row(s.base(), row, head_len, angles));
            }
        });
    }
}

fn rotate_row<S: Simd>(s: S, row: &mut [f32], head_len: usize, angles: &[[f32; 2]]) {
    s.vectorize(
        #[inline(always)]
        move || {
            for head in row.chunks_exact_mut(head_len) {
                for (pair, &[cos, sin]) in head.as_chunks_mut().0.iter_mut().zip(angles) {
                    let [x, y] = *pair;
                    *pair = [x * cos - y * sin, x * sin + y * cos];
                }
            }
        },
    );
}
