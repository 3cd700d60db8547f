//! BERT, and RoBERTa and XLM-R, which differ from it in where positions start.

use serde_json::json;

use super::shape::Shape;
use crate::error::{Result, ensure};
use crate::workshop::convert::config::Config;
use crate::workshop::convert::edit::Order;
use crate::workshop::convert::layout::{Layout, Need};

pub(super) fn bert(config: &Config, layout: &mut Layout) -> Result<()> {
    describe(config, 0, layout)
}

/// A text's first position is the one after the padding token's number.
pub(super) fn roberta(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({"pad_token_id": 1}));
    describe(config, config.size_or_zero("pad_token_id")? + 1, layout)
}

fn describe(config: &Config, start: usize, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({
        "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12,
    }));
    config.allow("hidden_act", &[json!("gelu")])?;
    config.allow("position_embedding_type", &[json!("absolute")])?;
    config.allow("is_decoder", &[json!(false)])?;
    let shape = Shape::read(config, layout)?;
    let (width, inner) = (shape.width, shape.feed_forward);
    let (period, types) = (config.context()?, config.size("type_vocab_size")?);
    ensure!(
        start < period && width.is_multiple_of(shape.heads),
        Malformed,
        "config.json: 'max_position_embeddings' should be over {start}, and 'hidden_size' a multiple of 'num_attention_heads'"
    );
    let len = period - start;
    layout.count("context_length", len);
    layout.number(
        "attention.layer_norm_epsilon",
        config.number("layer_norm_eps")?,
    );
    layout.key("attention.causal", false);

    let mut top = layout.scope("embeddings.".into(), String::new());
    top.weight("word_embeddings", "token_embd", &[shape.vocabulary, width]);
    top.weight("token_type_embeddings", "token_types", &[types, width])
        .exact();
    let positions = top.weight("position_embeddings", "position_embd", &[period, width]);
    positions
        .rows(Order::Slice { period, start, len })
        .becomes(&[len, width])
        .exact();
    top.weight("LayerNorm", "token_embd_norm", &[width])
        .bias(Need::Always);
    // The heads that trained it, and lists of numbers.
    let unneeded = [
        "pooler.",
        "cls.",
        "lm_head.",
        "embeddings.position_ids",
        "embeddings.token_type_ids",
    ];
    layout.unneeded.extend(unneeded.map(String::from));

    #[rustfmt::skip]
    let modules: [(_, _, &[usize]); 8] = [
        ("attention.self.query",       "attn_q",            &[width, width]),
        ("attention.self.key",         "attn_k",            &[width, width]),
        ("attention.self.value",       "attn_v",            &[width, width]),
        ("attention.output.dense",     "attn_output",       &[width, width]),
        ("attention.output.LayerNorm", "attn_output_norm",  &[width]),
        ("intermediate.dense",         "ffn_up",            &[inner, width]),
        ("output.dense",               "ffn_down",          &[width, inner]),
        ("output.LayerNorm",           "layer_output_norm", &[width]),
    ];
    for index in 0..shape.layers {
        let mut layer = layout.scope(format!("encoder.layer.{index}."), format!("blk.{index}."));
        for (source, target, shape) in modules {
            layer.weight(source, target, shape).bias(Need::Always);
        }
    }
    Ok(())
}
