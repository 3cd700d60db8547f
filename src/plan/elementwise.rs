//! Operations that work on each token's row by itself.

use super::{Activation, Norm, Value};

/// A change to a row.
pub(crate) enum Map {
    /// Subtracts the row's mean. With a norm and a shift after it, this is LayerNorm.
    Centre,
    /// Applies the norm to each head of its length, which divides the row's.
    Norm(Norm),
    Scale(f32),
    /// Adds a vector of the row's length.
    Shift(Vec<f32>),
    Activate(Activation),
    /// Multiplies by `1 + growth * ln(1 + floor(position / period))`, which keeps attention sharp
    /// over a long context. The period is not zero.
    Sharpen {
        growth: f32,
        period: usize,
    },
}

/// How a number is changed by its counterpart in another value.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Combination {
    Add,
    Multiply,
    /// Multiplies by the counterpart's activation.
    Gate(Activation),
}

/// The place in a row of a part of each head.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Columns {
    pub value: Value,
    /// Where the first head's part starts.
    pub start: usize,
    /// From one head's part to the next. With 0, every head has the same one.
    pub stride: usize,
}

impl Value {
    pub fn columns(self, start: usize, stride: usize) -> Columns {
        Columns {
            value: self,
            start,
            stride,
        }
    }
}

/// What chooses a table's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Index {
    /// The table has a row for every token of the vocabulary.
    Token,
    /// A position past the table's end is an error.
    Position,
}
