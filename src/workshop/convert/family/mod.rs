//! The families that can be converted. Each turns a model's settings into its layout.

mod bert;
mod deepseek;
mod experts;
mod gemma;
mod gemma4;
mod lfm2;
mod llama;
mod phi3;
mod qwen;
mod qwen35;
mod shape;

use super::config::Config;
use super::layout::Layout;
use crate::error::{Result, ensure, error};
use crate::gguf::quoted;

type Describe = fn(&Config, &mut Layout) -> Result<()>;

/// GGUF's name, the family's description, and the values of `architectures` that belong to it.
#[rustfmt::skip]
const FAMILIES: &[(&str, Describe, &[&str])] = &[
    ("llama",     llama::llama,       &["LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"]),
    ("llama",     llama::mistral,     &["MistralForCausalLM", "MistralModel"]),
    ("llama",     llama::mixtral,     &["MixtralForCausalLM"]),
    ("mistral3",  llama::mistral3,    &["Mistral3ForConditionalGeneration", "Ministral3ForCausalLM"]),
    ("smollm3",   llama::smollm3,     &["SmolLM3ForCausalLM"]),
    ("qwen2",     qwen::qwen2,        &["Qwen2ForCausalLM", "Qwen2Model"]),
    ("qwen3",     qwen::qwen3,        &["Qwen3ForCausalLM", "Qwen3Model"]),
    ("qwen3moe",  qwen::qwen3moe,     &["Qwen3MoeForCausalLM"]),
    ("qwen35",    qwen35::describe,   &["Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration", "Qwen3_5TextModel"]),
    ("gemma2",    gemma::gemma2,      &["Gemma2ForCausalLM"]),
    ("gemma3",    gemma::gemma3,      &["Gemma3ForCausalLM", "Gemma3ForConditionalGeneration", "Gemma3TextModel"]),
    ("gemma4",    gemma4::describe,   &["Gemma4ForCausalLM", "Gemma4ForConditionalGeneration"]),
    ("gemma4",    gemma4::unified,    &["Gemma4UnifiedForCausalLM", "Gemma4UnifiedForConditionalGeneration"]),
    ("lfm2",      lfm2::describe,     &["Lfm2ForCausalLM", "LFM2ForCausalLM"]),
    ("phi3",      phi3::describe,     &["Phi3ForCausalLM"]),
    ("deepseek2", deepseek::v2,       &["DeepseekV2ForCausalLM"]),
    ("deepseek2", deepseek::v3,       &["DeepseekV3ForCausalLM"]),
    ("bert",      bert::bert,         &["BertModel", "BertForMaskedLM", "BertForPreTraining"]),
    ("bert",      bert::roberta,      &["RobertaModel", "RobertaForMaskedLM", "XLMRobertaModel", "XLMRobertaForMaskedLM"]),
];

/// Adds the model that `config` describes to `layout`.
pub(super) fn describe(config: &Config, layout: &mut Layout) -> Result<()> {
    let class = config.class.as_str();
    let family = FAMILIES.iter().find(|family| family.2.contains(&class));
    let Some(&(architecture, describe, _)) = family else {
        let known: Vec<_> = FAMILIES.iter().map(|family| family.2.join(", ")).collect();
        return Err(error!(
            Unsupported,
            "cannot convert the architecture {}; the known ones are {}",
            quoted(class),
            known.join(", ")
        ));
    };
    layout.architecture = architecture;
    ensure!(
        architecture == "gemma4"
            || config
                .get("per_layer_config")
                .as_object()
                .is_none_or(|layers| layers.is_empty()),
        Unsupported,
        "config.json: GGUF's {architecture} family cannot hold 'per_layer_config'"
    );
    describe(config, layout)
}
