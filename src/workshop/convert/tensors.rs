//! Matches a checkpoint's tensors to a family's table, and streams them out in their new type.

use std::collections::BTreeMap;
use std::io::Write;

use half::{bf16, f16};
use safetensors::Dtype;

use super::checkpoint::{Checkpoint, StoredTensor};
use super::family::{Family, Role, Rule};
use super::shape::Shape;
use crate::error::{Result, ensure, error, try_filled};
use crate::gguf::{TensorInfo, Writer, quoted};
use crate::quant::{TensorType, quantize};

/// About how many values are in memory at once.
const PIECE_LEN: usize = 1 << 18;

/// Turns stored floats into `f32`.
type Widen = fn(&[u8], &mut [f32]);

/// A stored tensor, and what it becomes.
pub(super) struct Weight<'a> {
    pub info: TensorInfo,
    source_name: &'a str,
    source: &'a StoredTensor,
    widen: Widen,
    /// The head size, if each head's two halves of rows are to be interleaved.
    rotary_head: Option<usize>,
}

/// Every tensor of the checkpoint, in the order that the model uses them.
pub(super) fn match_weights<'a>(
    checkpoint: &'a Checkpoint,
    family: &Family,
    shape: &Shape,
    ty: TensorType,
) -> Result<Vec<Weight<'a>>> {
    let stored = checkpoint.tensors.iter();
    let mut matcher = Matcher {
        family,
        shape,
        ty,
        unused: stored.map(|(name, tensor)| (&**name, tensor)).collect(),
        weights: Vec::new(),
    };
    matcher.apply(family.before_layers, "", "")?;
    for layer in 0..shape.layers {
        let (source, target) = (format!("model.layers.{layer}."), format!("blk.{layer}."));
        matcher.apply(family.each_layer, &source, &target)?;
    }
    matcher.apply(family.after_layers, "", "")?;

    // Dropping an unknown tensor would give a model that loads and is wrong.
    for name in matcher.unused.keys() {
        ensure!(
            family.ignored.iter().any(|ending| name.ends_with(ending)),
            Unsupported,
            "tensor {} has no place in a {} model of {} layers",
            quoted(name),
            family.architecture,
            shape.layers
        );
    }
    let narrow = |weight: &&Weight| weight.info.dims.len() > 1 && weight.info.ty != ty;
    if let count @ 1.. = matcher.weights.iter().filter(narrow).count() {
        log::warn!("{count} matrices stay F16, since their rows are not whole {ty} blocks");
    }
    Ok(matcher.weights)
}

struct Matcher<'a, 'b> {
    family: &'b Family,
    shape: &'b Shape,
    ty: TensorType,
    unused: BTreeMap<&'a str, &'a StoredTensor>,
    weights: Vec<Weight<'a>>,
}

impl<'a> Matcher<'a, '_> {
    fn apply(&mut self, rules: &[Rule], source_prefix: &str, target_prefix: &str) -> Result<()> {
        for rule in rules {
            let source = format!("{source_prefix}{}", rule.source);
            let target = format!("{target_prefix}{}", rule.target);
            let axes: Vec<_> = rule
                .shape
                .iter()
                .map(|&dim| self.shape.len_of(dim))
                .collect();
            let tied = self.shape.tied;
            let mut weight = self.take(&source, "weight");
            if weight.is_none() && tied && rule.role == Role::Input {
                weight = self
                    .family
                    .output()
                    .and_then(|rule| self.take(rule.source, "weight"));
            }
            match weight {
                Some(weight) => self.add(weight, format!("{target}.weight"), &axes, rule.role)?,
                None if tied && rule.role == Role::Output => {}
                None => return Err(error!(Malformed, "tensor '{source}.weight' is missing")),
            }
            if matches!(rule.role, Role::Linear | Role::Rotary)
                && let Some(bias) = self.take(&source, "bias")
            {
                self.add(bias, format!("{target}.bias"), &axes[..1], rule.role)?;
            }
        }
        Ok(())
    }

    fn take(&mut self, module: &str, part: &str) -> Option<(&'a str, &'a StoredTensor)> {
        self.unused.remove_entry(&*format!("{module}.{part}"))
    }

    fn add(
        &mut self,
        (source_name, source): (&'a str, &'a StoredTensor),
        name: String,
        axes: &[usize],
        role: Role,
    ) -> Result<()> {
        ensure!(
            source.shape == axes,
            Malformed,
            "tensor '{source_name}' has shape {:?}, but config.json implies {axes:?}",
            &source.shape[..source.shape.len().min(8)]
        );
        let widen = widener(source.dtype).ok_or_else(|| {
            let dtype = source.dtype;
            error!(
                Unsupported,
                "tensor '{source_name}' is {dtype:?}; F32, F16 and BF16 can be converted"
            )
        })?;
        let dims: Vec<_> = axes.iter().rev().copied().collect();
        let ty = match dims[..] {
            [_] => TensorType::F32,
            [row_len, ..] if self.ty.row_bytes(row_len).is_some() => self.ty,
            _ => TensorType::F16,
        };
        self.weights.push(Weight {
            info: TensorInfo { name, ty, dims },
            source_name,
            source,
            widen,
            rotary_head: (role == Role::Rotary).then_some(self.shape.head_size),
        });
        Ok(())
    }
}

impl Weight<'_> {
    pub fn element_count(&self) -> u64 {
        self.info.dims.iter().product::<usize>() as u64
    }

    pub fn stored_size(&self) -> u64 {
        self.source.size as u64
    }

    /// Converts the tensor a few rows at a time, telling `advance` the size of each piece read.
    pub fn write(
        &self,
        writer: &mut Writer<impl Write>,
        advance: &mut dyn FnMut(usize),
    ) -> Result<()> {
        let about_tensor =
            |error: crate::Error| error.about(format_args!("tensor '{}'", self.source_name));
        let ty = self.info.ty;
        // A bias is a column here: its values move as the rows of its matrix do.
        let row_len: usize = self.source.shape[1..].iter().product();
        let len = self.source.shape[0] * row_len;
        let value_size = self.source.size / len;
        let group_len = row_len * self.rotary_head.unwrap_or(1);
        let piece_len = PIECE_LEN.next_multiple_of(group_len).min(len);
        let encoded_size = |len: usize| len / ty.block_len() * ty.block_bytes();

        let mut stored = try_filled(0, piece_len * value_size, "a piece of a tensor")?;
        let mut values = try_filled(0.0, piece_len, "a piece of a tensor")?;
        let mut encoded = try_filled(0, encoded_size(piece_len), "a piece of a tensor")?;
        for start in (0..len).step_by(piece_len) {
            let count = piece_len.min(len - start);
            let stored = &mut stored[..count * value_size];
            let values = &mut values[..count];
            let encoded = &mut encoded[..encoded_size(count)];
            self.source
                .read_at(start * value_size, stored)
                .map_err(about_tensor)?;
            let row_size = row_len * value_size;
            for (row, out) in values.chunks_exact_mut(row_len).enumerate() {
                (self.widen)(&stored[self.source_row(row) * row_size..][..row_size], out);
            }
            check_range(values, ty).map_err(about_tensor)?;
            quantize(ty, values, encoded)?;
            writer.write_data(encoded)?;
            advance(stored.len());
        }
        Ok(())
    }

    /// Which stored row becomes `row`.
    fn source_row(&self, row: usize) -> usize {
        let Some(head_size) = self.rotary_head else {
            return row;
        };
        let within = row % head_size;
        row - within + within / 2 + within % 2 * (head_size / 2)
    }
}

fn widener(dtype: Dtype) -> Option<Widen> {
    fn each<const N: usize>(bytes: &[u8], out: &mut [f32], widen: impl Fn([u8; N]) -> f32) {
        for (value, &bytes) in out.iter_mut().zip(bytes.as_chunks().0) {
            *value = widen(bytes);
        }
    }
    Some(match dtype {
        Dtype::F32 => |bytes, out| each(bytes, out, f32::from_le_bytes),
        Dtype::F16 => |bytes, out| each(bytes, out, |x| f16::from_le_bytes(x).to_f32()),
        Dtype::BF16 => |bytes, out| each(bytes, out, |x| bf16::from_le_bytes(x).to_f32()),
        _ => return None,
    })
}

/// Refuses values that `ty` would turn into infinities.
fn check_range(values: &[f32], ty: TensorType) -> Result<()> {
    /// The smallest number that rounds to infinity in half precision.
    const F16_OVERFLOW: f32 = 65_520.0;
    let limit = match ty {
        TensorType::F16 => F16_OVERFLOW,
        TensorType::Q8_0 => F16_OVERFLOW * 127.0,
        _ => return Ok(()),
    };
    match values.iter().find(|value| value.abs() >= limit) {
        Some(value) => Err(error!(
            InvalidArgument,
            "it holds {value}, which is too large for {ty}; convert to BF16 or F32"
        )),
        None => Ok(()),
    }
}
