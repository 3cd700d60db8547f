//! Qwen 2 and 3.

use serde_json::json;

use super::experts::{Experts, MATRICES};
use super::shape::{Shape, check_no_window};
use crate::error::Result;
use crate::workshop::convert::config::Config;
use crate::workshop::convert::edit::Order;
use crate::workshop::convert::layout::{Layout, Need, Scope};
use crate::workshop::convert::rope::KEYED;

pub(super) fn qwen2(config: &Config, layout: &mut Layout) -> Result<()> {
    let shape = read(config, layout)?;
    for index in 0..shape.layers {
        let layer = &mut layout.layer(index);
        attention(&shape, layer, Need::Always);
        shape.feed_forward(layer, Need::Never);
    }
    Ok(())
}

pub(super) fn qwen3(config: &Config, layout: &mut Layout) -> Result<()> {
    let shape = read(&config.with_defaults(json!({"head_dim": 128})), layout)?;
    for index in 0..shape.layers {
        let layer = &mut layout.layer(index);
        normed_attention(&shape, layer);
        shape.feed_forward(layer, Need::Never);
    }
    Ok(())
}

pub(super) fn qwen3moe(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({
        "num_key_value_heads": 4, "intermediate_size": 6144, "moe_intermediate_size": 768,
        "num_experts": 128, "num_experts_per_tok": 8,
    }));
    config.allow("decoder_sparse_step", &[json!(1)])?;
    config.allow("mlp_only_layers", &[json!([])])?;
    let shape = read(config, layout)?;
    let count = config.spelling(["num_local_experts", "num_experts"]);
    let inner = config.size("moe_intermediate_size")?;
    let experts = Experts::read(config, [count, "num_experts_per_tok"], inner, layout)?;
    layout.count("expert_feed_forward_length", inner);
    layout.key("expert_weights_norm", config.flag("norm_topk_prob")?);
    for index in 0..shape.layers {
        let layer = &mut layout.layer(index);
        normed_attention(&shape, layer);
        experts.router(layer, "mlp.gate");
        experts.apart(layer, "mlp.experts", MATRICES);
    }
    Ok(())
}

fn read(config: &Config, layout: &mut Layout) -> Result<Shape> {
    let config = &config.with_defaults(json!({
        "num_key_value_heads": 32, "max_position_embeddings": 32_768,
        "sliding_window": 4096, "max_window_layers": 28,
    }));
    // In the mixtures of experts, every layer slides if any does.
    let first_sliding = match layout.architecture {
        "qwen3moe" => 0,
        _ => config.size_or_zero("max_window_layers")?,
    };
    check_no_window(config, |layer| layer >= first_sliding)?;
    Shape::like_llama(config, KEYED, layout)
}

fn attention(shape: &Shape, layer: &mut Scope, bias: Need) {
    shape.norms(layer);
    shape.projections(layer, Order::Same, bias);
    shape.attention_output(layer, Need::Never);
}

fn normed_attention(shape: &Shape, layer: &mut Scope) {
    attention(shape, layer, Need::IfStored);
    shape.head_norm(layer, "q");
    shape.head_norm(layer, "k");
}
