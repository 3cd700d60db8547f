//! Gemma 2 and 3, EmbeddingGemma, and what Gemma 4 shares with them.

use serde_json::json;

use super::shape::{Shape, check_causal};
use crate::error::Result;
use crate::workshop::convert::config::{Config, all_but_every};
use crate::workshop::convert::edit::{Order, Values};
use crate::workshop::convert::layout::{Layout, Need, Scope};
use crate::workshop::convert::rope::{KEYED, Rope};

pub(super) fn gemma2(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &with_defaults(&config.with_defaults(json!({
        "vocab_size": 256_000, "max_position_embeddings": 8192,
        "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
    })));
    check_causal(config)?;
    // This family has no output matrix of its own, and cannot turn its caps off.
    config.allow("tie_word_embeddings", &[json!(true)])?;
    for key in ["attn_logit_softcapping", "final_logit_softcapping"] {
        let cap = config.positive(key)?;
        layout.number(key, cap.ok_or_else(|| config.cannot_hold(key))?);
    }
    describe(config, 2, 2, false, layout)?;
    let head = layout
        .rules
        .iter_mut()
        .filter(|rule| rule.target == "output.weight");
    head.for_each(|rule| rule.need = Need::Never);
    layout.top().unneeded("lm_head.weight");
    Ok(())
}

pub(super) fn gemma3(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &with_defaults(&config.with_defaults(json!({
        "vocab_size": 262_208, "rope_theta": 1e6, "sliding_window_pattern": 6,
    })));
    if config.flag("use_bidirectional_attention")? {
        layout.architecture = "gemma-embedding";
        layout.key("attention.causal", false);
    } else {
        check_causal(config)?;
    }
    config.allow("attn_logit_softcapping", &[])?;
    describe_final_cap(config, layout)?;
    let sliding = Rope::of_sliding(config);
    sliding.kind(&["default"])?;
    layout.number("rope.freq_base_swa", sliding.base()?);
    let shape = describe(
        config,
        config.size("sliding_window_pattern")?,
        6,
        true,
        layout,
    )?;
    sliding.whole_len(shape.head_size).map(drop)
}

/// One layer in `period` is full attention unless the layers are listed. GGUF assumes one in `usual`.
fn describe(
    config: &Config,
    period: usize,
    usual: usize,
    has_head_norms: bool,
    layout: &mut Layout,
) -> Result<Shape> {
    check_activation(config)?;
    let shape = Shape::of_decoder(config, Values::PlusOne, layout)?;
    let rope = Rope::of(config);
    rope.describe(rope.whole_len(shape.head_size)?, KEYED, layout)?;
    let scalar = config.number("query_pre_attn_scalar")?;
    layout.number("attention.scale", 1.0 / scalar.sqrt());

    let sliding = config.layers_of("sliding_attention", all_but_every(period))?;
    if sliding.contains(&true) || !config.get("sliding_window").is_null() {
        layout.count("attention.sliding_window", config.size("sliding_window")?);
    }
    if !sliding
        .iter()
        .copied()
        .eq((0..shape.layers).map(all_but_every(usual)))
    {
        layout.flags("attention.sliding_window_pattern", &sliding);
    }
    for index in 0..shape.layers {
        let layer = &mut layout.layer(index);
        shape.projections(layer, Order::Same, Need::IfStored);
        if has_head_norms {
            shape.head_norm(layer, "q");
            shape.head_norm(layer, "k");
        }
        rest_of_layer(&shape, layer);
    }
    Ok(shape)
}

pub(super) fn with_defaults(config: &Config) -> Config {
    config.with_defaults(json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131_072, "sliding_window": 4096, "query_pre_attn_scalar": 256,
        "tie_word_embeddings": true,
    }))
}

pub(super) fn check_activation(config: &Config) -> Result<()> {
    let names = [json!("gelu_pytorch_tanh"), json!("gelu_new")];
    config.allow("hidden_activation", &names)
}

pub(super) fn describe_final_cap(config: &Config, layout: &mut Layout) -> Result<()> {
    if let Some(cap) = config.positive("final_logit_softcapping")? {
        layout.number("final_logit_softcapping", cap);
    }
    Ok(())
}

/// All but Q, K and V. There is a norm on each side of attention and of the feed-forward network.
pub(super) fn rest_of_layer(shape: &Shape, layer: &mut Scope) {
    shape.norm(layer, "input_layernorm", "attn_norm");
    shape.attention_output(layer, Need::Never);
    shape.norm(layer, "post_attention_layernorm", "post_attention_norm");
    shape.norm(layer, "pre_feedforward_layernorm", "ffn_norm");
    shape.feed_forward(layer, Need::Never);
    shape.norm(layer, "post_feedforward_layernorm", "post_ffw_norm");
}
