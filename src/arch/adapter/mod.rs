//! Reads a GGUF adapter, whose tensors are pairs named after the weights that they change.

#[cfg(feature = "tools")]
mod by_name;
mod targets;

use crate::error::{Result, ensure, error, try_push, try_with_capacity};
use crate::gguf::{Gguf, Tensor, quoted};
use crate::plan::{Change, Changes, Lora, Matrix, Origin, Plan};
#[cfg(feature = "tools")]
pub(crate) use by_name::lora_by_name;
#[cfg(feature = "tools")]
pub(crate) use targets::multiplied;
use targets::{Target, Targets};

const MAX_RANK: usize = 4096;
const WRONG_BASE: &str = "the adapter may be for another base model";

/// The changes that `file` makes to `plan`, which came from `model`.
pub(crate) fn lora(file: &Gguf, model: &Gguf, plan: &Plan) -> Result<Lora> {
    check_kind(file, model)?;
    let targets = Targets::new(model, plan)?;
    read(file, model, |name| targets.find(name))
}

/// `find` gives what a tensor's name stands for in `model`, or `None` if that has no effect.
fn read(file: &Gguf, model: &Gguf, find: impl Fn(&str) -> Result<Option<Target>>) -> Result<Lora> {
    // Writers use zero for a setting that they do not have.
    let alpha = file.metadata().optional("adapter.lora.alpha")?;
    let alpha = alpha.filter(|&alpha: &f32| alpha != 0.0);
    if let Some(alpha) = alpha {
        ensure!(
            alpha.is_finite(),
            Malformed,
            "adapter.lora.alpha is {alpha}"
        );
    }

    let mut found = Vec::new();
    for pair in pairs(file)? {
        if let Some(target) = find(pair.name)? {
            pair.check(&target)?;
            try_push(&mut found, (pair, target), "the adapter's tensors")?;
        }
    }
    let changes = |of_tables: bool| {
        let found = found
            .iter()
            .filter(|(_, target)| target.is_table == of_tables);
        let count = found.clone().map(|(_, target)| target.pieces.len()).sum();
        let mut changes = try_with_capacity(count, "an adapter's changes")?;
        changes.extend(found.flat_map(|(pair, target)| pair.changes(target, alpha)));
        Changes::new(changes).map_err(|origin| {
            let name = quoted(&model.tensors()[origin.tensor].name);
            error!(
                Malformed,
                "the adapter changes tensor {name} under two names"
            )
        })
    };
    Ok(Lora {
        products: changes(false)?,
        tables: changes(true)?,
    })
}

fn check_kind(file: &Gguf, model: &Gguf) -> Result<()> {
    let metadata = file.metadata();
    let kind = metadata.optional("general.type")?.unwrap_or("model");
    ensure!(
        kind == "adapter",
        InvalidArgument,
        "the file is not an adapter: its general.type is {}",
        quoted(kind)
    );
    let method: &str = metadata.require("adapter.type")?;
    ensure!(
        method == "lora",
        Unsupported,
        "unsupported adapter type {}; the supported one is 'lora'",
        quoted(method)
    );
    ensure!(
        metadata.get("adapter.alora.invocation_tokens").is_none(),
        Unsupported,
        "the adapter is an activated LoRA, which starts at certain tokens and is not supported"
    );
    let ours: &str = metadata.require("general.architecture")?;
    let base: &str = model.metadata().require("general.architecture")?;
    ensure!(
        ours == base,
        InvalidArgument,
        "the adapter is for a model of the family {}, but this one is {}",
        quoted(ours),
        quoted(base)
    );
    Ok(())
}

/// The two factors of the change to the tensor called `name`.
struct Pair<'a> {
    name: &'a str,
    a: &'a Tensor,
    b: &'a Tensor,
}

fn pairs(file: &Gguf) -> Result<Vec<Pair<'_>>> {
    let mut pairs = try_with_capacity(file.tensors().len() / 2, "an adapter's tensors")?;
    let mut norms = 0;
    for tensor in file.tensors() {
        let partner = |name: &str, suffix: &str| {
            let partner = format!("{name}.{suffix}");
            file.tensor(&partner).ok_or_else(|| {
                let (name, partner) = (quoted(&tensor.name), quoted(&partner));
                error!(Malformed, "tensor {name} lacks its partner {partner}")
            })
        };
        match tensor.name.rsplit_once('.') {
            Some((name, "lora_a")) => pairs.push(Pair {
                name,
                a: tensor,
                b: partner(name, "lora_b")?,
            }),
            Some((name, "lora_b")) => _ = partner(name, "lora_a")?,
            Some((name, "weight")) if name.ends_with("_norm") => norms += 1,
            _ => {
                return Err(error!(
                    Unsupported,
                    "the adapter's tensor {} is neither a lora_a nor a lora_b",
                    quoted(&tensor.name)
                ));
            }
        }
    }
    ensure!(
        !pairs.is_empty(),
        Malformed,
        "the adapter has no lora_a and lora_b tensors"
    );
    if norms > 0 {
        log::warn!("ignoring the adapter's {norms} norms: the model keeps its own");
    }
    Ok(pairs)
}

impl Pair<'_> {
    fn rank(&self) -> usize {
        dim(self.b, 0)
    }

    fn check(&self, target: &Target) -> Result<()> {
        let rank = self.rank();
        ensure!(
            (1..=MAX_RANK).contains(&rank),
            Unsupported,
            "tensor {} has rank {rank}, outside 1 to {MAX_RANK}",
            quoted(&self.b.name)
        );
        let shapes = if target.is_table {
            [[rank, target.rows], [rank, target.columns]]
        } else {
            [[target.columns, rank], [rank, target.rows]]
        };
        for (tensor, shape) in [self.a, self.b].into_iter().zip(shapes) {
            let name = quoted(&tensor.name);
            // One factor may serve all the matrices of a stack.
            let fits = [dim(tensor, 0), dim(tensor, 1)] == shape
                && [1, target.layers].contains(&dim(tensor, 2))
                && dim(tensor, 3) == 1;
            let expected = [shape[0], shape[1], target.layers];
            ensure!(
                fits,
                InvalidArgument,
                "tensor {name} has shape {:?}, but should have {:?}; {WRONG_BASE}",
                tensor.dims,
                &expected[..if target.layers > 1 { 3 } else { 2 }]
            );
            ensure!(
                tensor.ty.is_supported(),
                Unsupported,
                "tensor {name} has the unsupported type {}",
                tensor.ty
            );
        }
        Ok(())
    }

    fn changes(
        &self,
        target: &Target,
        alpha: Option<f32>,
    ) -> impl Iterator<Item = (Origin, Change)> {
        let scale = alpha.map_or(1.0, |alpha| alpha / self.rank() as f32);
        target.pieces.iter().map(move |piece| {
            let (a, b) = (layer(self.a, piece.layer), layer(self.b, piece.layer));
            let (a, b) = if target.is_table {
                (a.slice(piece.rows.clone()), b)
            } else {
                (a, b.slice(piece.rows.clone()))
            };
            (piece.origin, Change { a, b, scale })
        })
    }
}

fn dim(tensor: &Tensor, axis: usize) -> usize {
    tensor.dims.get(axis).copied().unwrap_or(1)
}

/// The `index`th matrix of a stack, or the only one.
fn layer(tensor: &Tensor, index: usize) -> Matrix {
    let (rows, layers) = (dim(tensor, 1), dim(tensor, 2));
    let stack = Matrix::new(
        tensor.ty,
        rows * layers,
        dim(tensor, 0),
        tensor.data.clone(),
    );
    let first = index % layers * rows;
    stack.slice(first..first + rows)
}
