//! What is done to a stored matrix on its way to GGUF.

/// Which stored rows, or columns, are kept and in what order. Each pattern repeats along the axis.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Order {
    #[default]
    Same,
    /// `len` of every `period`, from `start`.
    Slice {
        period: usize,
        start: usize,
        len: usize,
    },
    /// After `kept` that stay, `groups` of `members` runs of `run`: every group's first run comes
    /// first, then every group's second, and so on.
    Dealt {
        kept: usize,
        groups: usize,
        members: usize,
        run: usize,
    },
}

impl Order {
    /// For heads that end in `len` turned values, after `kept` others. Transformers pairs the two
    /// halves of those, and some of GGUF's families pair neighbours.
    pub fn paired(kept: usize, len: usize) -> Self {
        Self::Dealt {
            kept,
            groups: 2,
            members: len / 2,
            run: 1,
        }
    }

    /// How many are left of `stored`.
    pub fn len(self, stored: usize) -> usize {
        match self {
            Self::Slice { period, len, .. } => stored / period * len,
            _ => stored,
        }
    }

    /// Which stored one comes at `index`.
    pub fn source(self, index: usize) -> usize {
        match self {
            Self::Same => index,
            Self::Slice { period, start, len } => index / len * period + start + index % len,
            Self::Dealt {
                kept,
                groups,
                members,
                run,
            } => {
                let period = kept + groups * members * run;
                let Some(offset) = (index % period).checked_sub(kept) else {
                    return index;
                };
                let (member, group) = (offset / run / groups, offset / run % groups);
                index - offset + (group * members + member) * run + offset % run
            }
        }
    }
}

/// A change to each value.
#[derive(Clone, Copy, Default)]
pub(super) enum Values {
    #[default]
    Same,
    /// For norms that store their gain less one.
    PlusOne,
    /// For decay rates that are stored as logarithms.
    NegatedExp,
    Times(f32),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Edit {
    pub rows: Order,
    /// Every column is kept.
    pub columns: Order,
    /// Each group of this many kept rows is transposed, and `columns` does not apply.
    pub transposed: Option<usize>,
    pub values: Values,
}

impl Edit {
    /// Edits whole groups of rows that are already in order. `spare` holds one group, or one row.
    pub fn apply(&self, values: &mut [f32], row_len: usize, spare: &mut [f32]) {
        if self.transposed.is_some() || self.columns != Order::Same {
            let source = |index| match self.transposed {
                Some(rows) => index % rows * row_len + index / rows,
                None => self.columns.source(index),
            };
            for group in values.chunks_exact_mut(spare.len()) {
                spare.copy_from_slice(group);
                for (index, value) in group.iter_mut().enumerate() {
                    *value = spare[source(index)];
                }
            }
        }
        let values = values.iter_mut();
        match self.values {
            Values::Same => {}
            Values::PlusOne => values.for_each(|value| *value += 1.0),
            Values::NegatedExp => values.for_each(|value| *value = -libm::expf(*value)),
            Values::Times(factor) => values.for_each(|value| *value *= factor),
        }
    }
}
