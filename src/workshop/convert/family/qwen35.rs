//! Qwen 3.5: layers of the gated delta rule between layers of gated attention.

use serde_json::json;

use super::shape::{Shape, check_causal_silu};
use crate::error::{Result, ensure};
use crate::workshop::convert::config::{Config, all_but_every};
use crate::workshop::convert::edit::{Order, Values};
use crate::workshop::convert::layout::{Layout, Need, Scope};
use crate::workshop::convert::rope::{KEYED, Rope};

struct DeltaRule {
    key_heads: usize,
    value_heads: usize,
    head_size: usize,
    kernel: usize,
}

pub(super) fn describe(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({
        "vocab_size": 248_320, "hidden_size": 4096, "intermediate_size": 12_288,
        "num_hidden_layers": 32, "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 32_768, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128, "linear_value_head_dim": 128,
    }));
    check_causal_silu(config)?;
    config.allow("attn_output_gate", &[json!(true)])?;
    let shape = Shape::of_decoder(config, Values::PlusOne, layout)?;
    let rope = Rope::of(config);
    rope.describe(rope.partial_len(shape.head_size)?, KEYED, layout)?;
    // Text has one position on every axis, so these matter only to images.
    let path = config.spelling([
        "rope_scaling.mrope_section",
        "rope_parameters.mrope_section",
    ]);
    let sections: Vec<u16> = config.optional(path)?.unwrap_or(vec![11, 11, 10]);
    let padded = sections.into_iter().map(usize::from).chain([0; 4]);
    layout.counts("rope.dimension_sections", padded.take(4));

    let interval = config.size("full_attention_interval")?;
    let recurrent = config.layers_of("linear_attention", all_but_every(interval))?;
    layout.count("full_attention_interval", interval);
    layout.flags("attention.recurrent_layers", &recurrent);
    let delta_rule = DeltaRule::read(config, layout)?;

    for (index, is_recurrent) in recurrent.into_iter().enumerate() {
        let layer = &mut layout.layer(index);
        shape.norm(layer, "input_layernorm", "attn_norm");
        if is_recurrent {
            delta_rule.describe(layer, shape.width);
        } else {
            // Each query head is followed by its output's gate.
            shape.projection(layer, "q", 2 * shape.queries(), Need::IfStored);
            shape.projection(layer, "k", shape.keys(), Need::IfStored);
            shape.projection(layer, "v", shape.keys(), Need::IfStored);
            shape.head_norm(layer, "q");
            shape.head_norm(layer, "k");
            shape.attention_output(layer, Need::Never);
        }
        shape.norm(layer, "post_attention_layernorm", "post_attention_norm");
        shape.feed_forward(layer, Need::Never);
    }
    Ok(())
}

impl DeltaRule {
    fn read(config: &Config, layout: &mut Layout) -> Result<Self> {
        let key_heads = config.size("linear_num_key_heads")?;
        let value_heads = config.size("linear_num_value_heads")?;
        let head_size = config.size("linear_key_head_dim")?;
        let kernel = config.size("linear_conv_kernel_dim")?;
        config.allow("linear_value_head_dim", &[json!(head_size)])?;
        ensure!(
            value_heads.is_multiple_of(key_heads),
            Malformed,
            "config.json: {value_heads} linear value heads cannot share {key_heads} key heads"
        );
        layout.count("ssm.conv_kernel", kernel);
        layout.count("ssm.state_size", head_size);
        layout.count("ssm.group_count", key_heads);
        layout.count("ssm.time_step_rank", value_heads);
        layout.count("ssm.inner_size", value_heads * head_size);
        Ok(Self {
            key_heads,
            value_heads,
            head_size,
            kernel,
        })
    }

    #[rustfmt::skip]
    fn describe(&self, layer: &mut Scope, width: usize) {
        let (heads, size, kernel) = (self.value_heads, self.head_size, self.kernel);
        let (keys, values) = (2 * self.key_heads * size, heads * size);
        let mixed = keys + values;
        // Transformers keeps the value heads of a key head together. In GGUF the key heads cycle.
        let (groups, members) = (self.key_heads, heads / self.key_heads);
        let dealt = |kept, run| Order::Dealt { kept, groups, members, run };
        let (by_channel, by_value, by_head) = (dealt(keys, size), dealt(0, size), dealt(0, 1));

        layer.weight("linear_attn.in_proj_qkv", "attn_qkv",    &[mixed, width]).rows(by_channel);
        layer.weight("linear_attn.in_proj_z",   "attn_gate",   &[values, width]).rows(by_value);
        layer.weight("linear_attn.in_proj_b",   "ssm_beta",    &[heads, width]).rows(by_head);
        layer.weight("linear_attn.in_proj_a",   "ssm_alpha",   &[heads, width]).rows(by_head);
        layer.weight("linear_attn.conv1d",      "ssm_conv1d",  &[mixed, 1, kernel]).rows(by_channel).becomes(&[mixed, kernel]).exact();
        layer.tensor("linear_attn.dt_bias",     "ssm_dt.bias", &[heads]).rows(by_head);
        layer.tensor("linear_attn.A_log",       "ssm_a",       &[heads]).rows(by_head).values(Values::NegatedExp);
        layer.weight("linear_attn.norm",        "ssm_norm",    &[size]);
        layer.weight("linear_attn.out_proj",    "ssm_out",     &[width, values]).edit().columns = by_value;
    }
}
