//! One file for each family, which emits its plan.

mod bert;
mod deepseek2;
mod gemma;
mod gemma2;
mod gemma3;
mod gemma4;
mod lfm2;
mod llama;
mod mistral3;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen35;
mod smollm3;

use super::Loader;
use crate::error::Result;
use crate::plan::Plan;

type Family = fn(Loader) -> Result<Plan>;

/// By the value of `general.architecture`.
pub(super) const FAMILIES: [(&str, Family); 15] = [
    ("bert", bert::plan),
    ("deepseek2", deepseek2::plan),
    ("gemma-embedding", gemma3::plan_for_embedding),
    ("gemma2", gemma2::plan),
    ("gemma3", gemma3::plan),
    ("gemma4", gemma4::plan),
    ("lfm2", lfm2::plan),
    ("llama", llama::plan),
    ("mistral3", mistral3::plan),
    ("phi3", phi3::plan),
    ("qwen2", qwen2::plan),
    ("qwen3", qwen3::plan),
    ("qwen35", qwen35::plan),
    ("qwen3moe", qwen3::plan_with_experts),
    ("smollm3", smollm3::plan),
];
