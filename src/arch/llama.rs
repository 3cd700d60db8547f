//! Llama 2 and 3.x, Mistral and SmolLM2.

use super::Loader;
use crate::error::{Result, ensure};
use crate::plan::{Plan, PlanBuilder};

pub(super) fn plan(file: &Loader) -> Result<Plan> {
    let experts: usize = file.optional("expert_count")?.unwrap_or(0);
    ensure!(
        experts == 0,
        Unsupported,
        "llama models with experts are not supported, and this one has {experts}"
    );
    let width = file.size("embedding_length")?;
    let hidden = file.size("feed_forward_length")?;
    let (heads, kv) = file.attention_heads(width)?;
    let scale = file
        .optional("attention.scale")?
        .filter(|&scale: &f32| scale != 0.0);
    let scale = scale.unwrap_or(1.0 / (kv.key_len as f32).sqrt());

    let embeddings = file.embeddings(width)?;
    let head = file.output_or_tied(&embeddings)?;
    let (mut plan, x) = PlanBuilder::new(embeddings);
    for layer in 0..file.size("block_count")? {
        let name = |part: &str| format!("blk.{layer}.{part}");
        let affine = |part: &str, columns, rows| file.affine(&name(part), columns, rows);

        let qkv_rows = [
            heads * kv.key_len,
            kv.heads * kv.key_len,
            kv.heads * kv.value_len,
        ];
        let [q, k, v] = plan.linear(
            file.normed(x, &name("attn_norm"))?,
            file.qkv(layer, width, qkv_rows)?,
        );
        plan.rope(q, kv.key_len);
        plan.rope(k, kv.key_len);
        let stored = plan.store_kv(kv, k, v);
        let attended = plan.attend(stored, q, scale);
        plan.add_linear(x, attended, affine("attn_output", attended.width, width)?);

        let (gate, up) = (
            affine("ffn_gate", width, hidden)?,
            affine("ffn_up", width, hidden)?,
        );
        let gated = plan.gated_linear(file.normed(x, &name("ffn_norm"))?, gate, up);
        plan.add_linear(x, gated, affine("ffn_down", hidden, width)?);
    }
    let trained_len = file.size("context_length")?;
    Ok(plan.finish(
        (file.normed(x, "output_norm")?, head),
        file.rope(kv.key_len, trained_len)?,
        trained_len,
    ))
}
