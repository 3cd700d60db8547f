//! The families that can be converted. Each is a table of its tensors' names and shapes.

use super::folder::Json;
use super::shape::Dim::{self, Embedding, FeedForward, Keys, Queries, Vocabulary};
use crate::error::{Result, ensure, error};
use crate::gguf::quoted;

pub(super) struct Family {
    /// GGUF's name for the family.
    pub architecture: &'static str,
    /// The values of `architectures` in `config.json` that belong to it.
    classes: &'static [&'static str],
    /// The values of `hidden_act` that name its activation.
    activations: &'static [&'static str],
    pub before_layers: &'static [Rule],
    /// Their names follow `model.layers.N.` and `blk.N.`.
    pub each_layer: &'static [Rule],
    pub after_layers: &'static [Rule],
    /// The endings of tensors that old checkpoints carry and no model needs.
    pub ignored: &'static [&'static str],
}

/// One module of the model: a `.weight` tensor, and perhaps a `.bias` as long as its first axis.
pub(super) struct Rule {
    pub source: &'static str,
    pub target: &'static str,
    /// In PyTorch's order, the row length last.
    pub shape: &'static [Dim],
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A table or norm, with no bias.
    Plain,
    /// A projection, which may have a bias.
    Linear,
    /// A projection that RoPE turns. Transformers pairs a head's halves, and GGUF its neighbours.
    Rotary,
    /// The token table.
    Input,
    /// The output matrix. With tied embeddings, it and the token table may be stored once.
    Output,
}

const fn rule(
    source: &'static str,
    target: &'static str,
    shape: &'static [Dim],
    role: Role,
) -> Rule {
    Rule {
        source,
        target,
        shape,
        role,
    }
}

#[rustfmt::skip]
const FAMILIES: &[Family] = &[Family {
    architecture: "llama",
    classes: &["LlamaForCausalLM", "LLaMAForCausalLM", "MistralForCausalLM"],
    activations: &["silu", "swish"],
    before_layers: &[
        rule("model.embed_tokens",       "token_embd",  &[Vocabulary, Embedding],  Role::Input),
    ],
    each_layer: &[
        rule("input_layernorm",          "attn_norm",   &[Embedding],              Role::Plain),
        rule("self_attn.q_proj",         "attn_q",      &[Queries, Embedding],     Role::Rotary),
        rule("self_attn.k_proj",         "attn_k",      &[Keys, Embedding],        Role::Rotary),
        rule("self_attn.v_proj",         "attn_v",      &[Keys, Embedding],        Role::Linear),
        rule("self_attn.o_proj",         "attn_output", &[Embedding, Queries],     Role::Linear),
        rule("post_attention_layernorm", "ffn_norm",    &[Embedding],              Role::Plain),
        rule("mlp.gate_proj",            "ffn_gate",    &[FeedForward, Embedding], Role::Linear),
        rule("mlp.up_proj",              "ffn_up",      &[FeedForward, Embedding], Role::Linear),
        rule("mlp.down_proj",            "ffn_down",    &[Embedding, FeedForward], Role::Linear),
    ],
    after_layers: &[
        rule("model.norm",               "output_norm", &[Embedding],              Role::Plain),
        rule("lm_head",                  "output",      &[Vocabulary, Embedding],  Role::Output),
    ],
    ignored: &[".rotary_emb.inv_freq"],
}];

impl Family {
    pub fn recognise(config: &Json) -> Result<&'static Self> {
        let classes: Vec<&str> = config.require("architectures")?;
        let class = classes
            .first()
            .ok_or_else(|| config.lacks("architectures"))?;
        let Some(family) = FAMILIES
            .iter()
            .find(|family| family.classes.contains(class))
        else {
            let known: Vec<_> = FAMILIES
                .iter()
                .map(|family| family.classes.join(", "))
                .collect();
            return Err(error!(
                Unsupported,
                "cannot convert the architecture {}; the known ones are {}",
                quoted(class),
                known.join(", ")
            ));
        };
        if let Some(activation) = config.optional::<&str>("hidden_act")? {
            ensure!(
                family.activations.contains(&activation),
                Unsupported,
                "GGUF's {} family cannot hold the activation {}",
                family.architecture,
                quoted(activation)
            );
        }
        ensure!(
            config.get("quantization_config").is_null(),
            Unsupported,
            "the checkpoint is already quantized (config.json has 'quantization_config'); convert the original"
        );
        Ok(family)
    }

    /// The rule for the output matrix.
    pub fn output(&self) -> Option<&Rule> {
        self.after_layers
            .iter()
            .find(|rule| rule.role == Role::Output)
    }
}
