//! Llama and the families that store their layers as it does.

use serde_json::json;

use super::experts::Experts;
use super::shape::{Shape, check_no_window};
use crate::error::Result;
use crate::workshop::convert::config::{Config, all_but_every};
use crate::workshop::convert::edit::Order;
use crate::workshop::convert::layout::{Layout, Need};
use crate::workshop::convert::rope::{KEYED, Rope};

const SCALINGS: &[&str] = &["default", "dynamic", "linear", "yarn", "llama3"];

pub(super) fn llama(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({"max_position_embeddings": 2048}));
    let shape = Shape::like_llama(config, SCALINGS, layout)?;
    layers(&shape, Need::IfStored, None, layout);
    Ok(())
}

pub(super) fn mistral(config: &Config, layout: &mut Layout) -> Result<()> {
    let defaults = json!({
        "vocab_size": 32_000, "hidden_size": 4096, "intermediate_size": 14_336,
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
        "max_position_embeddings": 131_072, "sliding_window": 4096,
    });
    let config = &config.with_defaults(defaults);
    llama(config, layout)?;
    describe_window(config, layout)
}

pub(super) fn mixtral(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({
        "num_key_value_heads": 8, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5,
        "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2,
    }));
    let shape = Shape::like_llama(config, SCALINGS, layout)?;
    describe_window(config, layout)?;
    let count = config.spelling(["num_experts", "num_local_experts"]);
    let experts = Experts::read(
        config,
        [count, "num_experts_per_tok"],
        shape.feed_forward,
        layout,
    )?;
    layers(&shape, Need::Never, Some(experts), layout);
    Ok(())
}

/// Ministral 3, or the plain Mistral inside Mistral Small 3.
pub(super) fn mistral3(config: &Config, layout: &mut Layout) -> Result<()> {
    let types = [json!("ministral3"), json!("mistral"), json!("mistral3")];
    config.allow("model_type", &types)?;
    let is_wrapped = config.class == "Mistral3ForConditionalGeneration";
    let mut config = config.with_defaults(json!({"tie_word_embeddings": is_wrapped}));
    if is_wrapped && *config.get("model_type") != types[0] {
        return mistral(&config, layout);
    }
    config = config.with_defaults(json!({
        "vocab_size": 131_072, "num_hidden_layers": 34, "head_dim": 128, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 262_144, "sliding_window": null,
        "rope_parameters": {
            "type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16_384,
            "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1,
        },
    }));
    mistral(&config, layout)?;
    let rope = Rope::of(&config);
    if let (Some(weight), "yarn") = (rope.nonzero("mscale_all_dim")?, rope.kind(SCALINGS)?) {
        layout.number("rope.scaling.yarn_log_multiplier", weight);
        rope.correct_yarn_gain(rope.yarn_gain(1.0)? / rope.yarn_gain(weight)?, layout)?;
    }
    if let Some(growth) = rope.nonzero("llama_4_scaling_beta")? {
        layout.number("attention.temperature_scale", growth);
        rope.describe_original_context(layout)?;
    }
    Ok(())
}

pub(super) fn smollm3(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({
        "num_key_value_heads": 4, "max_position_embeddings": 32_768, "rope_theta": 2e6,
        "tie_word_embeddings": true, "no_rope_layer_interval": 4,
    }));
    let shape = Shape::like_llama(config, KEYED, layout)?;
    let usual = all_but_every(config.size("no_rope_layer_interval")?);
    // Despite its name, the list has a 1 for each layer that has RoPE. It may be too long.
    let listed: Option<Vec<u8>> = config.optional("no_rope_layers")?;
    let turns = |layer| match &listed {
        Some(list) => list.get(layer).map(|&flag| flag != 0),
        None => Some(usual(layer)),
    };
    let turns: Option<Vec<_>> = (0..shape.layers).map(turns).collect();
    let turns = turns.ok_or_else(|| config.cannot_hold("no_rope_layers"))?;
    check_no_window(config, |layer| !turns[layer])?;
    layout.flags("attention.rope_pattern", &turns);
    layers(&shape, Need::Never, None, layout);
    Ok(())
}

/// Mistral 7B v0.1 has a window, which llama.cpp does without.
fn describe_window(config: &Config, layout: &mut Layout) -> Result<()> {
    let window = config.size_or_zero("sliding_window")?;
    if (1..config.context()?).contains(&window) {
        layout.count("attention.sliding_window", window);
        let sliding = config.layers_of("sliding_attention", |_| true)?;
        if sliding.contains(&false) {
            layout.flags("attention.sliding_window_pattern", &sliding);
        }
    }
    Ok(())
}

fn layers(shape: &Shape, bias: Need, experts: Option<Experts>, layout: &mut Layout) {
    for index in 0..shape.layers {
        let layer = &mut layout.layer(index);
        shape.norms(layer);
        shape.projections(layer, Order::paired(0, shape.head_size), Need::IfStored);
        shape.attention_output(layer, bias);
        let Some(experts) = experts else {
            shape.feed_forward(layer, bias);
            continue;
        };
        let router = layer.part("mlp.gate.weight", &[experts.count, shape.width]);
        experts.router(layer, "block_sparse_moe.gate").or(router);
        experts.apart(layer, "block_sparse_moe.experts", ["w1", "w3", "w2"]);
    }
}
