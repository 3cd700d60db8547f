//! Phi 3, 3.5 and 4, which store Q, K and V as one matrix, and gate and up as another.

use serde_json::json;

use super::shape::{Shape, check_causal_silu};
use crate::error::Result;
use crate::workshop::convert::config::Config;
use crate::workshop::convert::edit::Values;
use crate::workshop::convert::layout::{Layout, Need};
use crate::workshop::convert::rope::Rope;

pub(super) fn describe(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
    }));
    check_causal_silu(config)?;
    let shape = Shape::of_decoder(config, Values::Same, layout)?;
    layout.count(
        "attention.sliding_window",
        config.size_or_zero("sliding_window")?,
    );
    let rope = Rope::of(config);
    let turned = rope.partial_len(shape.head_size)?;
    layout.count("rope.dimension_count", turned);
    layout.number("rope.freq_base", rope.base()?);
    rope.describe_original_context(layout)?;
    // The first checkpoints had two other names for LongRoPE.
    if rope.kind(&["default", "longrope", "su", "yarn"])? != "default" {
        rope.describe_long(turned, layout)?;
    }

    let (width, inner) = (shape.width, shape.feed_forward);
    for index in 0..shape.layers {
        let layer = &mut layout.layer(index);
        shape.norms(layer);
        shape.projection(
            layer,
            "qkv",
            shape.queries() + 2 * shape.keys(),
            Need::IfStored,
        );
        shape.attention_output(layer, Need::Never);
        layer.weight("mlp.gate_up_proj", "ffn_up", &[2 * inner, width]);
        layer.weight("mlp.down_proj", "ffn_down", &[width, inner]);
    }
    Ok(())
}
