//! Which type each tensor gets. A mix spends its extra bits where `llama-quantize` does, so that
//! a name means one size of file.

use super::{Mix, QuantizeOptions};
use crate::error::{Result, ensure, try_collect};
use crate::gguf::{Gguf, Metadata, Tensor, Value, quoted};
use crate::quant::TensorType::{self, *};
use crate::workshop::importance::layer_of;

/// Parts of the names of matrices that are small, or that engines read as they are.
#[rustfmt::skip]
const NEVER_QUANTIZED: &[&str] = &[
    "_norm.", "ffn_gate_inp.", "ssm_conv1d", "shortconv.conv.", "position_embd", "token_types",
    "per_layer_model_proj", "altup", "laurel", "attn_rel_b.", ".patch_embd", ".patch_merger", "conv_dw",
    "time_mix_first", "time_mix_decay_w", "time_mix_lerp", "time_mix_w0", "time_mix_w1", "time_mix_w2",
    "time_mix_v0", "time_mix_v1", "time_mix_v2", "time_mix_a0", "time_mix_a1", "time_mix_a2",
    "time_mix_g1", "time_mix_g2",
];

pub const OUTPUT: &str = "output.weight";
pub const EMBEDDINGS: &str = "token_embd.weight";

/// What a matrix does, as far as any mix cares.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Output,
    Embeddings,
    Queries,
    Keys,
    Values,
    AttentionOutput,
    GateOrUp,
    Down,
    Other,
}

impl Role {
    pub fn of(name: &str) -> Self {
        let kind = name.trim_end_matches(".weight").rsplit('.').next();
        match kind.unwrap_or_default() {
            _ if name == OUTPUT => Self::Output,
            "token_embd" | "per_layer_token_embd" => Self::Embeddings,
            "attn_q" => Self::Queries,
            "attn_k" => Self::Keys,
            "attn_v" | "attn_qkv" | "attn_kv_b" => Self::Values,
            "attn_output" => Self::AttentionOutput,
            _ if name.contains("ffn_up") || name.contains("ffn_gate") => Self::GateOrUp,
            _ if name.contains("ffn_down") => Self::Down,
            _ => Self::Other,
        }
    }
}

/// The `index`th of `count`, from 0.
#[derive(Clone, Copy)]
struct Place {
    index: usize,
    count: usize,
}

impl Place {
    fn is_early(self) -> bool {
        self.index < self.count / 8
    }

    fn is_at_an_end(self) -> bool {
        self.is_early() || self.index >= self.count * 7 / 8
    }

    /// The first and last eighths, and every third between them.
    fn is_favoured(self) -> bool {
        self.is_at_an_end() || (self.index - self.count / 8) % 3 == 2
    }
}

/// Chooses for one model.
pub struct Chooser<'a> {
    options: &'a QuantizeOptions,
    layers: usize,
    experts: usize,
    /// Whether four or more heads share their values, which makes more bits for those cheap.
    shares_values: bool,
    is_70b: bool,
    is_tied: bool,
    /// The layers and names of the matrices with these roles, in order.
    values: Vec<(Option<usize>, &'a str)>,
    downs: Vec<(Option<usize>, &'a str)>,
}

impl<'a> Chooser<'a> {
    pub fn new(model: &'a Gguf, options: &'a QuantizeOptions) -> Result<Self> {
        let architecture: &str = model.metadata().require("general.architecture")?;
        let number = |key| first_number(model.metadata(), &format!("{architecture:.255}.{key}"));
        let heads = number("attention.head_count").unwrap_or(0);
        let sharing = heads.checked_div(number("attention.head_count_kv").unwrap_or(heads));
        let layers = number("block_count").unwrap_or(0);
        let in_order = |role: Role| {
            let names = model.tensors().iter().map(|tensor| tensor.name.as_str());
            let names = names.filter(|name| name.ends_with(".weight") && Role::of(name) == role);
            let mut names = try_collect(
                names.map(|name| Ok((layer_of(name), name))),
                "the tensor table",
            )?;
            names.sort_unstable();
            Result::<_>::Ok(names)
        };
        for rule in &options.rules {
            let mut tensors = model.tensors().iter().filter(|tensor| is_matrix(tensor));
            ensure!(
                tensors.any(|tensor| rule.pattern.is_match(&tensor.name)),
                InvalidArgument,
                "the rule {} matches no matrix of this model",
                quoted(&rule.text)
            );
        }
        Ok(Self {
            options,
            layers,
            experts: number("expert_count").unwrap_or(0),
            shares_values: sharing >= Some(4),
            is_70b: layers == 80 && sharing > Some(1),
            is_tied: model.tensor(OUTPUT).is_none(),
            values: in_order(Role::Values)?,
            downs: in_order(Role::Down)?,
        })
    }

    /// The type that the options give `tensor` if its rows allow, or `None` to leave it alone.
    pub fn wanted(&self, tensor: &Tensor) -> Option<TensorType> {
        let (options, name, role) = (self.options, &tensor.name, Role::of(&tensor.name));
        let usual = options.mix.usual_type()?;
        if !is_matrix(tensor) || role == Role::Output && options.leave_output {
            return None;
        }
        let is_head = role == Role::Output || role == Role::Embeddings && self.is_tied;
        let rule = options
            .rules
            .iter()
            .find(|rule| rule.pattern.is_match(name));
        let asked = (options.embedding_type.filter(|_| role == Role::Embeddings))
            .or(options.output_type.filter(|_| is_head))
            .or(rule.map(|rule| rule.ty));
        Some(match asked {
            Some(ty) => ty,
            None if options.pure || usual.block_len() == 1 => usual,
            None if is_head => head_type(options.mix, usual, tensor.dims[0]),
            None => self.special(role, name).unwrap_or(usual),
        })
    }

    fn special(&self, role: Role, name: &str) -> Option<TensorType> {
        let place_in = |names: &[(Option<usize>, &str)]| Place {
            index: names.partition_point(|&other| other < (layer_of(name), name)),
            count: names.len(),
        };
        let layer = Place {
            index: layer_of(name).unwrap_or(0),
            count: self.layers,
        };
        let mix = self.options.mix;
        let better_than_two_bits = match mix {
            Mix::MXFP4_MOE => return (!name.contains("_exps.")).then_some(Q8_0),
            Mix::IQ1_S | Mix::IQ1_M | Mix::IQ2_XXS | Mix::IQ2_XS => Q2_K,
            Mix::IQ2_S | Mix::IQ2_M => IQ3_S,
            _ if role == Role::Values => return self.for_values(place_in(&self.values)),
            _ if role == Role::Down => return self.for_down(layer),
            _ => return self.for_the_rest(role, layer),
        };
        match (role, mix) {
            (Role::Values, _) if self.shares_values || self.experts >= 4 => Some(Q4_K),
            (Role::Embeddings | Role::Values, _) => Some(better_than_two_bits),
            (Role::Down, _) if place_in(&self.downs).index < self.layers / 8 => {
                Some(better_than_two_bits)
            }
            (Role::Keys, _) if self.experts == 8 => Some(Q4_K),
            (Role::AttentionOutput, _) if self.experts == 8 => Some(Q5_K),
            (Role::AttentionOutput, Mix::IQ1_S | Mix::IQ1_M) => Some(IQ2_XXS),
            (Role::AttentionOutput, Mix::IQ2_S | Mix::IQ2_M) => Some(IQ3_S),
            _ => None,
        }
    }

    fn for_values(&self, place: Place) -> Option<TensorType> {
        let (mix, is_shared) = (self.options.mix, self.shares_values);
        let ty = match mix {
            _ if self.experts == 8 => Q8_0,
            Mix::Q2_K | Mix::Q2_K_S | Mix::IQ3_XXS | Mix::IQ3_XS | Mix::IQ3_S if is_shared => Q4_K,
            Mix::IQ4_NL | Mix::IQ4_XS if is_shared => Q5_K,
            Mix::Q2_K => Q3_K,
            Mix::IQ3_XXS if self.options.importance.is_none() => IQ3_S,
            Mix::Q3_K_M if place.index < 2 => Q5_K,
            Mix::Q3_K_M | Mix::IQ3_M => Q4_K,
            Mix::Q3_K_L => Q5_K,
            Mix::Q4_K_S if place.index < 4 => Q5_K,
            Mix::Q4_K_M | Mix::Q5_K_M if place.is_favoured() => Q6_K,
            _ => mix.usual_type()?,
        };
        Some(if self.is_70b && matches!(ty, Q3_K | Q4_K) {
            Q5_K
        } else {
            ty
        })
    }

    fn for_down(&self, layer: Place) -> Option<TensorType> {
        let (is_early, is_calibrated) = (layer.is_early(), self.options.importance.is_some());
        Some(match self.options.mix {
            Mix::Q2_K => Q3_K,
            Mix::Q2_K_S | Mix::IQ3_M if is_early => Q4_K,
            Mix::IQ3_M if self.experts == 8 && layer.is_favoured() => Q4_K,
            Mix::IQ3_XXS if !is_calibrated && is_early => Q4_K,
            Mix::IQ3_XXS if !is_calibrated => Q3_K,
            Mix::Q3_K_M if layer.index >= layer.count / 16 => Q4_K,
            Mix::Q3_K_M | Mix::Q3_K_L => Q5_K,
            Mix::IQ4_NL | Mix::IQ4_XS if is_early && !is_calibrated => Q5_K,
            Mix::Q4_0 if is_early && is_calibrated => Q4_1,
            Mix::Q5_0 if is_early && is_calibrated => Q5_1,
            Mix::Q4_K_S if is_early => Q5_K,
            Mix::Q4_K_M | Mix::Q5_K_M if layer.is_favoured() => Q6_K,
            _ => return None,
        })
    }

    fn for_the_rest(&self, role: Role, layer: Place) -> Option<TensorType> {
        let mix = self.options.mix;
        Some(match (role, mix) {
            (Role::Embeddings, Mix::IQ3_XXS) => IQ3_S,
            (Role::Embeddings, Mix::TQ1_0 | Mix::TQ2_0 | Mix::Q2_0) => Q4_K,
            // Beside eight experts, attention is a small part of the file.
            (Role::Keys, _) if self.experts == 8 => Q8_0,
            (Role::AttentionOutput, _) if self.experts == 8 => {
                let is_middling = matches!(
                    mix.usual_type()?,
                    Q2_K | Q3_K | Q4_K | IQ3_XXS | IQ3_S | IQ4_NL | IQ4_XS
                );
                return (is_middling && !matches!(mix, Mix::Q2_K_S | Mix::Q3_K_L)).then_some(Q5_K);
            }
            (Role::Queries | Role::Keys, Mix::IQ3_XXS) => IQ2_S,
            (Role::Queries | Role::Keys, Mix::IQ3_XS) => IQ3_XXS,
            (Role::GateOrUp, Mix::IQ3_XS) if !layer.is_at_an_end() => IQ3_XXS,
            (Role::AttentionOutput, Mix::Q2_K) => Q3_K,
            (Role::AttentionOutput, Mix::IQ3_XXS) => IQ3_S,
            (Role::AttentionOutput, Mix::Q3_K_M | Mix::IQ3_M) => Q4_K,
            (Role::AttentionOutput, Mix::Q3_K_L) => Q5_K,
            _ => return None,
        })
    }
}

fn head_type(mix: Mix, usual: TensorType, row_len: usize) -> TensorType {
    match usual {
        _ if !row_len.is_multiple_of(usual.block_len()) || mix == Mix::MXFP4_MOE => Q8_0,
        Q8_0 => Q8_0,
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS => Q5_K,
        _ => Q6_K,
    }
}

fn is_matrix(tensor: &Tensor) -> bool {
    let name = &tensor.name;
    tensor.dims.iter().skip(1).any(|&dim| dim > 1)
        && !tensor.data.is_empty()
        && !matches!(tensor.ty, I8 | I16 | I32 | I64)
        && name.ends_with(".weight")
        && !NEVER_QUANTIZED.iter().any(|part| name.contains(part))
}

/// `wanted` if rows of `row_len` are whole blocks of it, or else a type with smaller blocks that is
/// no less accurate.
pub fn fitted(wanted: TensorType, row_len: usize) -> TensorType {
    let smaller = match wanted {
        Q6_K => Q8_0,
        Q5_K => Q5_1,
        Q4_K => Q5_0,
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S | IQ4_XS => IQ4_NL,
        _ => Q4_0,
    };
    let mut types = [wanted, smaller].into_iter();
    types
        .find(|ty| row_len.is_multiple_of(ty.block_len()))
        .unwrap_or(F16)
}

/// A key's number, or the first layer's if it has one for each.
fn first_number(metadata: &Metadata, key: &str) -> Option<usize> {
    let number: u32 = match metadata.get(key)? {
        Value::Array(array) => array.numbers().ok()?.next()?,
        _ => metadata.require(key).ok()?,
    };
    Some(number as usize)
}
