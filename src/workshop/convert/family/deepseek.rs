//! DeepSeek V2 and V3: latent attention, and routed experts beside shared ones.

use serde_json::json;

use super::experts::{Experts, MATRICES};
use super::shape::{Shape, check_causal_silu, gated};
use crate::error::{Result, ensure};
use crate::workshop::convert::config::Config;
use crate::workshop::convert::edit::{Order, Values};
use crate::workshop::convert::layout::{Layout, Need, Scope};
use crate::workshop::convert::rope::Rope;

/// The values of `expert_gating_func`.
#[derive(Clone, Copy, PartialEq)]
enum Gating {
    Softmax = 1,
    Sigmoid = 2,
}

/// The sizes of latent attention.
struct Latent {
    /// 0 where queries are projected in one step.
    query_rank: usize,
    rank: usize,
    /// The part of a key head that RoPE leaves, and the part that it turns.
    still: usize,
    turned: usize,
    value: usize,
    is_paired: bool,
}

pub(super) fn v2(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({
        "max_position_embeddings": 2048, "n_routed_experts": 64, "n_shared_experts": 2,
        "routed_scaling_factor": 1, "topk_method": "greedy",
    }));
    config.allow("scoring_func", &[json!("softmax")])?;
    config.allow(
        "topk_method",
        &[json!("greedy"), json!("group_limited_greedy")],
    )?;
    // Transformers and the authors' code give this two different meanings.
    config.allow("norm_topk_prob", &[json!(false)])?;
    describe(config, Gating::Softmax, layout)
}

pub(super) fn v3(config: &Config, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({
        "max_position_embeddings": 4096, "n_routed_experts": 256, "n_shared_experts": 1,
        "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4, "num_experts_per_tok": 8,
        "first_k_dense_replace": 3, "norm_topk_prob": true, "moe_intermediate_size": 2048,
        "num_mtp_layers": 1,
    }));
    config.allow("scoring_func", &[json!("sigmoid")])?;
    config.allow("topk_method", &[json!("noaux_tc")])?;
    // The layers that predict further tokens follow the model's own.
    let layers = config.layers()?;
    let drafting =
        config.size_or_zero(config.spelling(["num_nextn_predict_layers", "num_mtp_layers"]))?;
    for index in layers..layers + drafting.min(layers) {
        layout.layer(index).unneeded("");
    }
    describe(config, Gating::Sigmoid, layout)
}

fn describe(config: &Config, gating: Gating, layout: &mut Layout) -> Result<()> {
    let config = &config.with_defaults(json!({
        "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
        "v_head_dim": 128, "rope_interleave": true,
    }));
    check_causal_silu(config)?;
    config.allow("moe_layer_freq", &[json!(1)])?;
    let shape = Shape::of_decoder(config, Values::Same, layout)?;
    let latent = Latent::read(config, layout)?;
    describe_rope(config, latent.turned, layout)?;

    let dense = config.size_or_zero("first_k_dense_replace")?;
    let inner = config.size("moe_intermediate_size")?;
    let shared = config.size("n_shared_experts")?;
    let experts = Experts::read(
        config,
        ["n_routed_experts", "num_experts_per_tok"],
        inner,
        layout,
    )?;
    layout.count("leading_dense_block_count", dense);
    layout.count("expert_feed_forward_length", inner);
    layout.count("expert_shared_count", shared);
    layout.count("expert_gating_func", gating as usize);
    layout.number(
        "expert_weights_scale",
        config.number("routed_scaling_factor")?,
    );
    layout.key("expert_weights_norm", config.flag("norm_topk_prob")?);
    describe_groups(config, &experts, layout)?;

    for index in 0..shape.layers {
        let layer = &mut layout.layer(index);
        shape.norms(layer);
        latent.describe(layer, shape.width, shape.heads);
        if index < dense {
            shape.feed_forward(layer, Need::Never);
            continue;
        }
        experts.router(layer, "mlp.gate");
        if gating == Gating::Sigmoid {
            layer.tensor(
                "mlp.gate.e_score_correction_bias",
                "exp_probs_b.bias",
                &[experts.count],
            );
        }
        experts.apart(layer, "mlp.experts", MATRICES);
        for (role, shape) in gated(shape.width, shared * inner) {
            let source = format!("mlp.shared_experts.{role}_proj");
            layer.weight(&source, &format!("ffn_{role}_shexp"), &shape);
        }
    }
    Ok(())
}

/// With YaRN, this family scales the whole of each score, and leaves the turned values as they are.
fn describe_rope(config: &Config, turned: usize, layout: &mut Layout) -> Result<()> {
    let (rope, kinds) = (Rope::of(config), &["default", "yarn"]);
    rope.describe(rope.whole_len(turned)?, kinds, layout)?;
    if rope.kind(kinds)? == "yarn" {
        let weight = rope.nonzero("mscale_all_dim")?;
        ensure!(
            weight.is_some() && rope.stated_yarn_gain()? == 1.0,
            Unsupported,
            "config.json: GGUF's deepseek2 family holds YaRN only with 'mscale' equal to 'mscale_all_dim'"
        );
        layout.number(
            "rope.scaling.yarn_log_multiplier",
            0.1 * weight.unwrap_or(0.0),
        );
        rope.correct_yarn_gain(1.0, layout)?;
    }
    Ok(())
}

/// A token's experts may have to come from the best few groups.
fn describe_groups(config: &Config, experts: &Experts, layout: &mut Layout) -> Result<()> {
    if *config.get("topk_method") == "greedy" {
        return Ok(());
    }
    let (groups, used) = (config.size("n_group")?, config.size("topk_group")?);
    if used < groups {
        let members = experts.count / groups;
        ensure!(
            experts.count.is_multiple_of(groups) && members > 1 && used * members >= experts.used,
            Malformed,
            "config.json: {used} of {groups} groups ('topk_group', 'n_group') cannot supply {} of {} experts",
            experts.used,
            experts.count
        );
        layout.count("expert_group_count", groups);
        layout.count("expert_group_used_count", used);
    }
    Ok(())
}

impl Latent {
    fn read(config: &Config, layout: &mut Layout) -> Result<Self> {
        let latent = Self {
            query_rank: config.size_or_zero("q_lora_rank")?,
            rank: config.size("kv_lora_rank")?,
            still: config.size("qk_nope_head_dim")?,
            turned: config.size("qk_rope_head_dim")?,
            value: config.size("v_head_dim")?,
            is_paired: config.flag("rope_interleave")?,
        };
        // To the cache, this is attention with one wide head.
        layout.count("attention.head_count_kv", 1);
        layout.count("attention.key_length", latent.rank + latent.turned);
        layout.count("attention.value_length", latent.rank);
        layout.count("attention.key_length_mla", latent.still + latent.turned);
        layout.count("attention.value_length_mla", latent.value);
        layout.count("attention.q_lora_rank", latent.query_rank);
        layout.count("attention.kv_lora_rank", latent.rank);
        Ok(latent)
    }

    #[rustfmt::skip]
    fn describe(&self, layer: &mut Scope, width: usize, heads: usize) {
        let &Self { query_rank, rank, still, turned, value, is_paired } = self;
        let paired = |kept| if is_paired { Order::Same } else { Order::paired(kept, turned) };
        let queries = heads * (still + turned);
        if query_rank == 0 {
            layer.weight("self_attn.q_proj",         "attn_q",         &[queries, width]).rows(paired(still));
        } else {
            layer.weight("self_attn.q_a_proj",       "attn_q_a",       &[query_rank, width]);
            layer.weight("self_attn.q_a_layernorm",  "attn_q_a_norm",  &[query_rank]);
            layer.weight("self_attn.q_b_proj",       "attn_q_b",       &[queries, query_rank]).rows(paired(still));
        }
        layer.weight("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa",  &[rank + turned, width]).rows(paired(rank));
        layer.weight("self_attn.kv_a_layernorm",     "attn_kv_a_norm", &[rank]);

        // Each head's keys are transposed, to take its queries into the latent space.
        let period = still + value;
        let keys = layer.weight("self_attn.kv_b_proj", "attn_k_b", &[heads * period, rank]);
        keys.rows(Order::Slice { period, start: 0, len: still }).becomes(&[heads, rank, still]);
        keys.edit().transposed = Some(still);
        let values = layer.weight("self_attn.kv_b_proj", "attn_v_b", &[heads * period, rank]);
        values.rows(Order::Slice { period, start: still, len: value }).becomes(&[heads, value, rank]);
        layer.weight("self_attn.o_proj", "attn_output", &[width, heads * value]);
    }
}
