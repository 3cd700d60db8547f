//! Gemma 4: two sizes of head, layers that share keys and values, per-layer embeddings and experts.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::experts::Experts;
use super::gemma;
use super::shape::{Shape, check_causal};
use crate::error::{Result, ensure};
use crate::workshop::convert::config::{Config, all_but_every};
use crate::workshop::convert::edit::Values;
use crate::workshop::convert::layout::{Layout, Need, Scope};
use crate::workshop::convert::rope::Rope;

/// The text model of the checkpoints that have no towers differs only in its defaults.
pub(super) fn unified(config: &Config, layout: &mut Layout) -> Result<()> {
    let defaults = json!({
        "max_position_embeddings": 262_144, "sliding_window": 1024, "hidden_size_per_layer_input": 0,
    });
    describe(&config.with_defaults(defaults), layout)
}

pub(super) fn describe(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &gemma::with_defaults(&config.with_defaults(json!({
        "vocab_size": 262_144, "num_hidden_layers": 30, "sliding_window": 512, "global_head_dim": 512,
        "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262_144,
        "rope_parameters": {
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
        },
    })));
    check_causal(config)?;
    gemma::check_activation(config)?;
    gemma::describe_final_cap(config, layout)?;
    let shape = Shape::of_decoder(config, Values::Same, layout)?;
    let mut sliding = config.layers_of("sliding_attention", all_but_every(6))?;
    // Transformers overrules the list here.
    sliding[shape.layers - 1] = false;
    layout.count("attention.sliding_window", config.size("sliding_window")?);
    layout.flags("attention.sliding_window_pattern", &sliding);

    let shared = config.size_or_zero("num_kv_shared_layers")?;
    let (owning, sharing) = sliding.split_at(shape.layers.saturating_sub(shared));
    ensure!(
        sharing.iter().all(|kind| owning.contains(kind)),
        Malformed,
        "config.json: 'num_kv_shared_layers' is {shared}, which leaves a layer with none of its kind to share with"
    );
    layout.count("attention.shared_kv_layers", shared);
    let mut shapes = layer_shapes(config, shape, &sliding)?;
    describe_heads(config, &shapes, &sliding, layout)?;
    if config.flag("use_double_wide_mlp")? {
        for shape in &mut shapes[owning.len()..] {
            shape.feed_forward *= 2;
        }
        layout.counts(
            "feed_forward_length",
            shapes.iter().map(|shape| shape.feed_forward),
        );
    }
    let input = per_layer_inputs(config, &shape, layout)?;
    let experts = read_experts(config, layout)?;
    let keys_are_values = config.flag("attention_k_eq_v")?;

    for (index, shape) in shapes.iter().enumerate() {
        let layer = &mut layout.layer(index);
        shape.projection(layer, "q", shape.queries(), Need::Never);
        shape.head_norm(layer, "q");
        if index < owning.len() {
            shape.projection(layer, "k", shape.keys(), Need::Never);
            shape.head_norm(layer, "k");
            if sliding[index] || !keys_are_values {
                shape.projection(layer, "v", shape.keys(), Need::Never);
            }
        } else {
            layer.unneeded("self_attn.k_");
            layer.unneeded("self_attn.v_");
        }
        gemma::rest_of_layer(shape, layer);
        if let Some(experts) = &experts {
            describe_experts(shape, experts, layer);
        }
        if input > 0 {
            layer.weight("per_layer_input_gate", "inp_gate", &[input, shape.width]);
            layer.weight("per_layer_projection", "proj", &[shape.width, input]);
            shape.norm(layer, "post_per_layer_input_norm", "post_norm");
        }
        layer
            .tensor("layer_scalar", "layer_output_scale.weight", &[1])
            .need = Need::IfStored;
    }
    Ok(())
}

/// Published configs give the full layers' heads. Transformers 5.17 lists each layer that differs.
fn layer_shapes(config: &Config, shape: Shape, sliding: &[bool]) -> Result<Vec<Shape>> {
    let mut shapes = vec![shape; shape.layers];
    let key = "per_layer_config";
    if let Some(listed) = config.optional::<BTreeMap<&str, Map<String, Value>>>(key)? {
        for (name, settings) in listed {
            let shape = name
                .parse()
                .ok()
                .and_then(|index: usize| shapes.get_mut(index));
            let shape = shape.ok_or_else(|| config.cannot_hold(key))?;
            for setting in settings.keys() {
                let path = format!("{key}.{name}.{setting}");
                match setting.as_str() {
                    "head_dim" => shape.head_size = config.size(&path)?,
                    "num_key_value_heads" => shape.kv_heads = config.size(&path)?,
                    _ => return Err(config.cannot_hold(key)),
                }
            }
        }
    } else {
        let kv_heads = config.optional_size("num_global_key_value_heads")?;
        let kv_heads = kv_heads.filter(|_| *config.get("attention_k_eq_v") == true);
        for (full, _) in shapes
            .iter_mut()
            .zip(sliding)
            .filter(|(_, slides)| !**slides)
        {
            full.head_size = config.size("global_head_dim")?;
            full.kv_heads = kv_heads.unwrap_or(shape.kv_heads);
        }
    }
    shapes.iter().try_for_each(Shape::check_heads)?;
    Ok(shapes)
}

fn describe_heads(
    config: &Config,
    shapes: &[Shape],
    sliding: &[bool],
    layout: &mut Layout,
) -> Result<()> {
    let (full, local) = (Rope::of(config), Rope::of_sliding(config));
    local.kind(&["default"])?;
    for (slides, suffix, rope) in [(false, "", &full), (true, "_swa", &local)] {
        let of_kind = shapes
            .iter()
            .zip(sliding)
            .filter(|(_, kind)| **kind == slides);
        let mut sizes = of_kind.map(|(shape, _)| shape.head_size);
        let size = sizes.next().unwrap_or(config.size("head_dim")?);
        if sizes.any(|other| other != size) {
            return Err(config.cannot_hold("per_layer_config"));
        }
        for key in [
            "attention.key_length",
            "attention.value_length",
            "rope.dimension_count",
        ] {
            layout.count(&format!("{key}{suffix}"), size);
        }
        layout.number(&format!("rope.freq_base{suffix}"), rope.base()?);
        match slides {
            true => _ = rope.whole_len(size)?,
            false => layout.table("rope_freqs", rope.proportional_divisors(size)?),
        }
    }
    let kv_heads = shapes.iter().map(|shape| shape.kv_heads);
    let usual: usize = layout.keys.require("attention.head_count_kv")?;
    if kv_heads.clone().any(|count| count != usual) {
        layout.counts("attention.head_count_kv", kv_heads);
    }
    Ok(())
}

/// Describes the second token table, and returns how much of a row each layer takes.
fn per_layer_inputs(config: &Config, shape: &Shape, layout: &mut Layout) -> Result<usize> {
    let input = config.size_or_zero("hidden_size_per_layer_input")?;
    layout.count("embedding_length_per_layer_input", input);
    if input > 0 {
        config.allow("vocab_size_per_layer_input", &[json!(shape.vocabulary)])?;
        let (all, mut top) = (shape.layers * input, layout.top());
        top.weight(
            "embed_tokens_per_layer",
            "per_layer_token_embd",
            &[shape.vocabulary, all],
        );
        top.weight(
            "per_layer_model_projection",
            "per_layer_model_proj",
            &[all, shape.width],
        );
        top.weight("per_layer_projection_norm", "per_layer_proj_norm", &[input]);
    }
    Ok(input)
}

fn read_experts(config: &Config, layout: &mut Layout) -> Result<Option<Experts>> {
    if !config.flag("enable_moe_block")? {
        return Ok(None);
    }
    let inner =
        config.size(config.spelling(["expert_intermediate_size", "moe_intermediate_size"]))?;
    layout.count("expert_feed_forward_length", inner);
    Experts::read(config, ["num_experts", "top_k_experts"], inner, layout).map(Some)
}

/// The experts run beside the layer's plain network.
fn describe_experts(shape: &Shape, experts: &Experts, layer: &mut Scope) {
    shape.norm(layer, "post_feedforward_layernorm_1", "post_ffw_norm_1");
    layer.tensor("router.scale", "ffn_gate_inp.scale", &[shape.width]);
    experts.router(layer, "router.proj");
    shape.norm(layer, "pre_feedforward_layernorm_2", "pre_ffw_norm_2");
    experts.together(layer);
    layer.tensor(
        "router.per_expert_scale",
        "ffn_down_exps.scale",
        &[experts.count],
    );
    shape.norm(layer, "post_feedforward_layernorm_2", "post_ffw_norm_2");
}
