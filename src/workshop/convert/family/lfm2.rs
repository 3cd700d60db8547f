//! LFM2: layers of short convolutions between layers of attention.

use serde_json::json;

use super::shape::{Shape, gated};
use crate::error::{Result, ensure};
use crate::workshop::convert::config::Config;
use crate::workshop::convert::edit::Order;
use crate::workshop::convert::layout::{Layout, Need};
use crate::workshop::convert::rope::KEYED;

pub(super) fn describe(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({
        "intermediate_size": 12_288, "num_key_value_heads": 8, "max_position_embeddings": 128_000,
        "norm_eps": 1e-5, "rope_theta": 1e6, "conv_L_cache": 3,
        "tie_word_embeddings": config.optional("tie_embedding")?.unwrap_or(true),
        "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1, "block_multiple_of": 256,
    }));
    config.allow("conv_bias", &[json!(false)])?;
    let shape = Shape::like_llama(config, KEYED, layout)?;
    let (width, inner) = (shape.width, feed_forward_len(config)?);
    let kernel = config.size("conv_L_cache")?;
    let attending: Option<Vec<usize>> = config.optional("full_attn_idxs")?;
    let usual = |layer| {
        attending
            .as_ref()
            .is_some_and(|list| !list.contains(&layer))
    };
    let convolving = config.layers_of("conv", usual)?;
    // A layer with no key-value heads is a convolution.
    let kv_heads = |&convolves: &bool| if convolves { 0 } else { shape.kv_heads };
    layout.counts("attention.head_count_kv", convolving.iter().map(kv_heads));
    layout.count("feed_forward_length", inner);
    layout.count("shortconv.l_cache", kernel);
    layout.number(
        "attention.layer_norm_rms_epsilon",
        config.number("norm_eps")?,
    );

    for (index, convolves) in convolving.into_iter().enumerate() {
        let layer = &mut layout.layer(index);
        shape.norm(layer, "operator_norm", "attn_norm");
        if convolves {
            layer.weight("conv.in_proj", "shortconv.in_proj", &[3 * width, width]);
            let taps = layer.weight("conv.conv", "shortconv.conv", &[width, 1, kernel]);
            taps.becomes(&[width, kernel]).exact();
            layer.weight("conv.out_proj", "shortconv.out_proj", &[width, width]);
        } else {
            shape.projections(layer, Order::Same, Need::Never);
            layer.weight("self_attn.q_layernorm", "attn_q_norm", &[shape.head_size]);
            layer.weight("self_attn.k_layernorm", "attn_k_norm", &[shape.head_size]);
            layer.weight(
                "self_attn.out_proj",
                "attn_output",
                &[width, shape.queries()],
            );
        }
        shape.norm(layer, "ffn_norm", "ffn_norm");
        for (source, (role, shape)) in ["w1", "w3", "w2"].into_iter().zip(gated(width, inner)) {
            layer.weight(
                &format!("feed_forward.{source}"),
                &format!("ffn_{role}"),
                &shape,
            );
        }
    }
    Ok(())
}

/// The config may give the size of a network with two matrices, to be shared among three.
fn feed_forward_len(config: &Config) -> Result<usize> {
    let mut len = config.size(config.spelling(["block_ff_dim", "intermediate_size"]))?;
    if config.flag("block_auto_adjust_ff_dim")? {
        len = 2 * len / 3;
        if let Some(multiplier) = config.positive("block_ffn_dim_multiplier")? {
            len = (len as f64 * multiplier) as i32 as usize;
            len = len.next_multiple_of(config.size("block_multiple_of")?);
        }
    }
    ensure!(
        len > 0,
        Malformed,
        "config.json: 'block_auto_adjust_ff_dim' leaves the feed-forward network empty"
    );
    Ok(len)
}
