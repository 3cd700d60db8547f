//! Fetches a family's tensors, and checks each against the shape that the plan needs.

use std::cell::Cell;

use crate::error::{Result, ensure, error, try_copy, try_filled, try_push, try_with_capacity};
use crate::gguf::{Gguf, Tensor, quoted};
use crate::plan::{Affine, Input, Matrix, Norm, Origin, Plan, Value};
use crate::quant::dequantize;

/// Small enough that the product of two sizes cannot overflow.
pub(super) const MAX_SIZE: usize = 1 << 30;

/// A header alone can claim any sizes, since no file has to hold them.
const HEADER_ROOM: usize = 128 << 20;

/// A view of a whole file, or of one layer: then names lack the layer's prefix, and a setting that
/// is an array gives the layer's entry.
#[derive(Clone, Copy)]
pub(super) struct Loader<'a> {
    pub gguf: &'a Gguf,
    pub family: &'a str,
    pub layer: Option<usize>,
    /// For each of the file's tensors.
    fates: &'a [Cell<Fate>],
    /// The bytes that may still be allocated for tensors.
    room: &'a Cell<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Unseen,
    Used,
    Skipped,
}

impl<'a> Loader<'a> {
    /// Runs `read`, which must use or ignore every tensor. Any other would be a feature of the
    /// model that we silently lack.
    pub fn read_all(gguf: &Gguf, family: &str, read: fn(Loader) -> Result<Plan>) -> Result<Plan> {
        let fates = try_filled(
            Cell::new(Fate::Unseen),
            gguf.tensors().len(),
            "the list of tensors",
        )?;
        let mut plan = read(Loader {
            gguf,
            family,
            layer: None,
            fates: &fates,
            room: &Cell::new(if gguf.has_data() {
                usize::MAX
            } else {
                HEADER_ROOM
            }),
        })?;
        for (index, tensor) in gguf.tensors().iter().enumerate() {
            ensure!(
                fates[index].get() != Fate::Unseen,
                Unsupported,
                "tensor {} has no place in a {family} model",
                quoted(&tensor.name)
            );
            if fates[index].get() == Fate::Skipped {
                try_push(&mut plan.skipped, index, "the list of tensors")?;
            }
        }
        Ok(plan)
    }

    pub fn in_layer(self, index: usize) -> Self {
        Self {
            layer: Some(index),
            ..self
        }
    }

    /// The layer's index, or 0 for the whole file.
    pub fn index(self) -> usize {
        self.layer.unwrap_or(0)
    }

    pub fn name(self, part: &str) -> String {
        match self.layer {
            Some(index) => format!("blk.{index}.{part}"),
            None => part.to_owned(),
        }
    }

    fn find(self, name: &str) -> Option<(usize, &'a Tensor)> {
        let tensor = self.gguf.tensor(&self.name(name))?;
        Some((self.gguf.tensors().element_offset(tensor)?, tensor))
    }

    /// Whether the file has the weights called `name`.
    pub fn has(self, name: &str) -> bool {
        self.find(&format!("{name}.weight")).is_some()
    }

    /// Accepts weights that the model does not need, and whatever goes with them.
    pub fn ignore(self, name: &str) {
        for kind in ["weight", "bias", "scale", "input_scale"] {
            if let Some((index, _)) = self.find(&format!("{name}.{kind}")) {
                self.fates[index].set(Fate::Skipped);
            }
        }
    }

    /// Accepts every tensor of some layers.
    pub fn ignore_layers(self, layers: std::ops::Range<usize>) {
        let layer = |name: &str| name.strip_prefix("blk.")?.split_once('.')?.0.parse().ok();
        for (tensor, fate) in self.gguf.tensors().iter().zip(self.fates) {
            if layer(&tensor.name).is_some_and(|layer: usize| layers.contains(&layer)) {
                fate.set(Fate::Skipped);
            }
        }
    }

    /// A whole tensor, as the rows of one matrix.
    fn tensor(self, name: &str, dims: &[usize]) -> Result<Matrix> {
        let (found, name) = (self.find(name), self.name(name));
        let (index, tensor) = found.ok_or_else(|| {
            error!(
                Malformed,
                "tensor '{name}' is missing; it should have shape {dims:?}"
            )
        })?;
        let dim = |dims: &[usize], axis: usize| dims.get(axis).copied().unwrap_or(1);
        ensure!(
            (0..tensor.dims.len().max(dims.len()))
                .all(|axis| dim(&tensor.dims, axis) == dim(dims, axis)),
            Malformed,
            "tensor '{name}' has shape {:?}, but should have {dims:?}",
            tensor.dims
        );
        ensure!(
            tensor.ty.is_supported(),
            Unsupported,
            "tensor '{name}' has the unsupported type {}",
            tensor.ty
        );
        self.fates[index].set(Fate::Used);
        let rows = dims[1..].iter().product();
        Ok(Matrix {
            origin: Some(Origin {
                tensor: index,
                first_row: 0,
            }),
            ..Matrix::new(tensor.ty, rows, dims[0], tensor.data.clone())
        })
    }

    /// Is asked before `count` items are made from a tensor.
    pub fn spend<T>(self, count: usize) -> Result<()> {
        let left = self
            .room
            .get()
            .checked_sub(count.saturating_mul(size_of::<T>()));
        let left =
            left.ok_or_else(|| error!(Malformed, "the header's tensors are impossibly large"));
        left.map(|left| self.room.set(left))
    }

    /// A copy of a small tensor, which the file may not align.
    pub fn floats(self, name: &str, dims: &[usize]) -> Result<Vec<f32>> {
        let matrix = self.tensor(name, dims)?;
        self.spend::<f32>(matrix.rows * matrix.columns)?;
        // Ones pass every check, and stand in where there is only a header.
        let mut values = try_filled(1.0, matrix.rows * matrix.columns, name)?;
        if self.gguf.has_data() {
            dequantize(matrix.ty, &matrix.data, &mut values)?;
        }
        Ok(values)
    }

    pub fn optional_vector(self, name: &str, len: usize) -> Result<Option<Vec<f32>>> {
        self.find(name)
            .map(|_| self.floats(name, &[len]))
            .transpose()
    }

    /// The rows of the weights called `name`, for those whose size no key gives.
    pub fn rows(self, name: &str, columns: usize) -> Result<usize> {
        let name = format!("{name}.weight");
        let (found, name) = (self.find(&name), self.name(&name));
        let (_, tensor) = found.ok_or_else(|| {
            error!(
                Malformed,
                "tensor '{name}' is missing; it should have rows of {columns}"
            )
        })?;
        let rows = tensor.dims.get(1).copied().unwrap_or(1);
        ensure!(
            (1..=MAX_SIZE).contains(&rows),
            Malformed,
            "tensor '{name}' has {rows} rows, outside 1 to {MAX_SIZE}"
        );
        Ok(rows)
    }

    /// Weights with no scale or bias.
    pub fn table(self, name: &str, columns: usize, rows: usize) -> Result<Matrix> {
        self.tensor(&format!("{name}.weight"), &[columns, rows])
    }

    /// The factors that a file may keep beside the `count` matrices called `name`.
    fn scales(self, name: &str, count: usize) -> Result<Option<Vec<f32>>> {
        // This one is for rounding activations to four bits, which we never do.
        self.optional_vector(&format!("{name}.input_scale"), count)?;
        let name = format!("{name}.scale");
        let scales = self.optional_vector(&name, count)?;
        match scales.iter().flatten().find(|scale| !scale.is_finite()) {
            Some(scale) => Err(error!(
                Malformed,
                "tensor '{}' holds {scale}",
                self.name(&name)
            )),
            None => Ok(scales),
        }
    }

    /// `matrix`, with any scale and bias of the weights called `name`.
    pub fn complete(self, name: &str, matrix: Matrix) -> Result<Affine> {
        let stored_scale = self.scales(name, 1)?.map_or(1.0, |one| one[0]);
        Ok(Affine {
            bias: self.optional_vector(&format!("{name}.bias"), matrix.rows)?,
            matrix: Matrix {
                stored_scale,
                ..matrix
            },
        })
    }

    pub fn affine(self, name: &str, columns: usize, rows: usize) -> Result<Affine> {
        self.complete(name, self.table(name, columns, rows)?)
    }

    /// Projections of one input that lie one after another in the weights called `name`.
    pub fn stacked<const N: usize>(
        self,
        name: &str,
        columns: usize,
        rows: [usize; N],
    ) -> Result<[Affine; N]> {
        let Affine { matrix, bias } = self.affine(name, columns, rows.iter().sum())?;
        let mut end = 0;
        let mut outcome = Ok(());
        let parts = rows.map(|rows| {
            let start = end;
            end += rows;
            let bias = bias
                .as_ref()
                .map(|all| try_copy(&all[start..end], "a bias"));
            Affine {
                matrix: matrix.slice(start..end),
                bias: bias.and_then(|bias| bias.map_err(|error| outcome = Err(error)).ok()),
            }
        });
        outcome.map(|()| parts)
    }

    /// Projections with the given names and rows, which a file may have together in `stack`.
    pub fn stacked_or_apart<const N: usize>(
        self,
        stack: &str,
        columns: usize,
        parts: [(&str, usize); N],
    ) -> Result<[Affine; N]> {
        if !self.has(stack) {
            let apart = parts
                .iter()
                .map(|&(name, rows)| self.affine(name, columns, rows));
            let apart = apart.collect::<Result<Vec<_>>>()?.try_into();
            return apart.map_err(|_| error!(Internal, "a projection was lost"));
        }
        let mut stacked = self.stacked(stack, columns, parts.map(|(_, rows)| rows))?;
        // Some files stack the weights but not the biases.
        for (affine, (name, rows)) in stacked.iter_mut().zip(parts) {
            if affine.bias.is_none() {
                affine.bias = self.optional_vector(&format!("{name}.bias"), rows)?;
            }
        }
        Ok(stacked)
    }

    /// The `count` matrices of one tensor: one for each head or expert.
    pub fn matrices(
        self,
        name: &str,
        columns: usize,
        rows: usize,
        count: usize,
    ) -> Result<Vec<Matrix>> {
        let all = self.tensor(&format!("{name}.weight"), &[columns, rows, count])?;
        let scales = self.scales(name, count)?;
        self.spend::<Matrix>(count)?;
        let mut matrices = try_with_capacity(count, name)?;
        matrices.extend((0..count).map(|index| Matrix {
            stored_scale: scales.as_ref().map_or(1.0, |scales| scales[index]),
            ..all.slice(index * rows..(index + 1) * rows)
        }));
        Ok(matrices)
    }

    pub fn gains(self, name: &str, len: usize) -> Result<Vec<f32>> {
        self.floats(&format!("{name}.weight"), &[len])
    }

    /// An RMS norm with the file's epsilon.
    pub fn norm_with(self, gains: Vec<f32>) -> Result<Norm> {
        let epsilon = self.epsilon("attention.layer_norm_rms_epsilon")?;
        Ok(Norm { gains, epsilon })
    }

    pub fn norm(self, name: &str, len: usize) -> Result<Norm> {
        self.norm_with(self.gains(name, len)?)
    }

    /// `value` after the RMS norm called `name`.
    pub fn normed(self, value: Value, name: &str) -> Result<Input> {
        let norm = Some(self.norm(name, value.width)?);
        Ok(Input { value, norm })
    }
}
