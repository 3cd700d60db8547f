//! Weights, and what they are applied to.

use std::ops::Range;

use super::Value;
use crate::os::Bytes;
use crate::quant::TensorType;

/// Weights, read in place. `data` is exactly `rows` rows of a supported type.
#[derive(Clone)]
pub(crate) struct Matrix {
    pub ty: TensorType,
    pub rows: usize,
    pub columns: usize,
    pub data: Bytes,
    /// Turns what `data` holds into the weights, to which adapters add. NVFP4 files have one.
    pub stored_scale: f32,
    /// Multiplies each product, before any bias, or each row that is looked up. Usually 1.
    pub scale: f32,
    /// Where the rows lie in the model's file, which is how an adapter names them.
    pub origin: Option<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin {
    /// The index in the file's table of tensors.
    pub tensor: usize,
    /// Counted through all the matrices of a tensor that stacks several.
    pub first_row: usize,
}

impl Matrix {
    /// Weights that belong to no model.
    pub fn new(ty: TensorType, rows: usize, columns: usize, data: Bytes) -> Self {
        Self {
            ty,
            rows,
            columns,
            data,
            stored_scale: 1.0,
            scale: 1.0,
            origin: None,
        }
    }

    pub fn row_bytes(&self) -> usize {
        self.columns / self.ty.block_len() * self.ty.block_bytes()
    }

    pub fn row(&self, index: usize) -> &[u8] {
        &self.data[index * self.row_bytes()..][..self.row_bytes()]
    }

    /// Some of the rows, as a matrix of their own.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            rows: rows.len(),
            data: self
                .data
                .slice(rows.start * self.row_bytes()..rows.end * self.row_bytes()),
            origin: self.origin.map(|origin| Origin {
                first_row: origin.first_row + rows.start,
                ..origin
            }),
            ..*self
        }
    }
}

/// A matrix and an optional bias.
pub(crate) struct Affine {
    pub matrix: Matrix,
    pub bias: Option<Vec<f32>>,
}

/// Division by the root of the mean square, then a gain for each element.
pub(crate) struct Norm {
    pub gains: Vec<f32>,
    pub epsilon: f32,
}

/// What a matrix is applied to. The norm is part of it so that its result need never be stored.
pub(crate) struct Input {
    pub value: Value,
    pub norm: Option<Norm>,
}

impl From<Value> for Input {
    fn from(value: Value) -> Self {
        Self { value, norm: None }
    }
}

/// What is done with a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Set,
    Add,
}

/// A function of one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Sigmoid,
    Silu,
    /// GELU's approximation by `tanh`.
    Gelu,
    ExactGelu,
}
