//! Qwen3.5, in which most layers have the gated delta rule in place of attention.

use crate::arch::{Attention, Loader, Network};
use crate::error::{Result, ensure};
use crate::plan::{Activation, Combination, DeltaRule, Map, Op, Pairing, Plan};

/// Bounds the keys and values of the delta rule, whose state is their product.
const MAX_STATE_SIDE: usize = 512;

pub(super) fn plan(file: Loader) -> Result<Plan> {
    let mut net = Network::new(file)?;
    // RoPE has sections for an image's time, row and column. Text has one position for all three.
    let rope = net.plan.add_rope(file.rope(Pairing::Halves)?);
    let period = file.optional_size("full_attention_interval")?.unwrap_or(4);
    for layer in file.layers()? {
        if layer
            .flag("attention.recurrent_layers")?
            .unwrap_or(!layer.ends_period(period))
        {
            add_delta_rule(&mut net, layer)?;
        } else {
            add_gated_attention(&mut net, layer, rope)?;
        }
        net.add_feed_forward(layer, "post_attention_norm")?;
    }
    net.finish("output_norm")
}

fn add_gated_attention(net: &mut Network, layer: Loader, rope: usize) -> Result<()> {
    let attention = Attention::read(layer, Some(rope))?.normed();
    let Attention {
        heads,
        key_len,
        value_len,
        ..
    } = attention;
    // Each head's query is followed by the gate on its result.
    let (stride, [_, keys, values]) = (key_len + value_len, attention.parts());
    let parts = [("attn_q", heads * stride), keys, values];
    let weights = layer.stacked_or_apart("attn_qkv", net.x.width, parts)?;
    let [both, k, v] = net.plan.linear(layer.normed(net.x, "attn_norm")?, weights);
    let q = net.plan.gather(heads, [(both.columns(0, stride), key_len)]);
    let attended = net.attention(layer, &attention, [q, k, v])?;
    let gate = net
        .plan
        .gather(heads, [(both.columns(key_len, stride), value_len)]);
    net.plan
        .combine(attended, Combination::Gate(Activation::Sigmoid), gate);
    net.add_projected(layer, "attn_output", attended)
}

fn add_delta_rule(net: &mut Network, layer: Loader) -> Result<()> {
    let mut rule = delta_rule(layer)?;
    rule.state = net.plan.add_state(rule.state_len());
    let (width, heads) = (net.x.width, rule.value_heads);
    let (keys, values) = (rule.key_heads * rule.key_len, heads * rule.value_len);
    let [qkv, gate] = layer.stacked_or_apart(
        "attn_qkv_gate",
        width,
        [("attn_qkv", 2 * keys + values), ("attn_gate", values)],
    )?;
    let [beta, alpha] = layer.stacked_or_apart(
        "ssm_beta_alpha",
        width,
        [("ssm_beta", heads), ("ssm_alpha", heads)],
    )?;
    let normed = layer.normed(net.x, "attn_norm")?;
    let [input, gate, betas, alphas] = net.plan.linear(normed, [qkv, gate, beta, alpha]);
    net.convolve(
        layer,
        ["ssm_conv1d", "ssm.conv_kernel"],
        input,
        Some(Activation::Silu),
    )?;

    let (out, norm) = (
        net.plan.value(values),
        layer.norm("ssm_norm", rule.value_len)?,
    );
    net.plan.push(Op::DeltaRule {
        input,
        alphas,
        betas,
        rule,
        out,
    });
    net.plan.map(out, Map::Norm(norm));
    net.plan
        .combine(out, Combination::Gate(Activation::Silu), gate);
    net.add_projected(layer, "ssm_out", out)
}

/// The keys have the names that they had for Mamba.
fn delta_rule(layer: Loader) -> Result<DeltaRule> {
    let key_heads = layer.size("ssm.group_count")?;
    let value_heads = layer.head_count("ssm.time_step_rank")?;
    let values = layer.integer("ssm.inner_size", None, 1..=value_heads * MAX_STATE_SIDE)?;
    ensure!(
        value_heads.is_multiple_of(key_heads) && values.is_multiple_of(value_heads),
        Malformed,
        "the delta rule's {value_heads} value heads cannot share {key_heads} key heads and {values} values evenly"
    );
    Ok(DeltaRule {
        state: 0,
        key_heads,
        value_heads,
        key_len: layer.integer("ssm.state_size", None, 1..=MAX_STATE_SIDE)?,
        value_len: values / value_heads,
        decay_rates: layer.floats("ssm_a", &[value_heads])?,
        decay_biases: layer.floats("ssm_dt.bias", &[value_heads])?,
        epsilon: 1e-6,
    })
}
