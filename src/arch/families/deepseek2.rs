//! DeepSeek V2, V3 and R1, and the models built like them: latent attention, and experts of which
//! some are shared.
//!
//! A token's keys and values are projections of one short latent vector, and each key ends with a
//! part that RoPE turns and that all heads share.

use crate::arch::settings::MAX_HEAD_LEN;
use crate::arch::{Attention, Loader, Network};
use crate::error::Result;
use crate::plan::{Input, Map, Norm, Pairing, Plan, Value};

/// The epsilon of the norms inside attention, whatever the model's is.
const LATENT_EPSILON: f32 = 1e-6;

/// The lengths within a head.
#[derive(Clone, Copy)]
struct Lens {
    latent: usize,
    /// The parts of a query or a key that RoPE leaves alone and that it turns.
    still: usize,
    turned: usize,
    value: usize,
}

pub(super) fn plan(file: Loader) -> Result<Plan> {
    let mut net = Network::new(file)?;
    let mut rope = file.rope(Pairing::Neighbours)?;
    // YaRN sharpens whole scores here, and not just the part that turns. Files hold a tenth of its weight.
    let mut sharpening = 1.0;
    if let Some(tenth) = file.number("rope.scaling.yarn_log_multiplier")? {
        sharpening = rope.yarn_gain(10.0 * tenth) as f32;
        rope.sharpening = [0.0; 2];
    }
    let turned = 2 * rope.pairs;
    let rope = net.plan.add_rope(rope);

    // Newer files give the cache's lengths under the usual keys, and the heads' under these.
    let is_split = file.optional_size("attention.key_length_mla")?.is_some();
    let suffix = if is_split { "_mla" } else { "" };
    let key_len = file.integer(
        &format!("attention.key_length{suffix}"),
        None,
        turned + 1..=MAX_HEAD_LEN,
    )?;
    let lens = Lens {
        latent: file.integer("attention.kv_lora_rank", None, 1..=MAX_HEAD_LEN - turned)?,
        still: key_len - turned,
        turned,
        value: file.head_len(&format!("attention.value_length{suffix}"))?,
    };
    let dense_layers = file
        .optional_size("leading_dense_block_count")?
        .unwrap_or(0);
    for layer in file.layers()? {
        let mut attention = Attention::read(layer, None)?;
        let scale = sharpening * sharpening / (key_len as f32).sqrt();
        attention.scale = attention.scale.or(Some(scale));
        let [q, latent, shared] = project(&mut net, layer, attention.heads * key_len, lens)?;
        net.rotate(q, rope, key_len, lens.still)?;
        net.rotate(shared, rope, turned, 0)?;
        net.sharpen(layer, rope, q)?;
        let attend = if is_split {
            attend_to_latents
        } else {
            attend_to_heads
        };
        let attended = attend(&mut net, layer, attention, lens, [q, latent, shared])?;
        net.add_projected(layer, "attn_output", attended)?;

        if layer.index() < dense_layers {
            net.add_feed_forward(layer, "ffn_norm")?;
        } else {
            net.add_experts(layer, layer.size("expert_feed_forward_length")?, false)?;
        }
    }
    net.finish("output_norm")
}

/// The queries, the latent after its norm, and the part of the keys that the heads share.
fn project(net: &mut Network, layer: Loader, queries: usize, lens: Lens) -> Result<[Value; 3]> {
    let norm = |name, len| {
        layer.gains(name, len).map(|gains| Norm {
            gains,
            epsilon: LATENT_EPSILON,
        })
    };
    // Most models reach their queries by way of a latent too.
    let rank = layer
        .optional_size("attention.q_lora_rank")?
        .filter(|_| !layer.has("attn_q"));
    let (name, rows) = rank.map_or(("attn_q", queries), |rank| ("attn_q_a", rank));
    let q = layer.affine(name, net.x.width, rows)?;
    let [latent, shared] =
        layer.stacked("attn_kv_a_mqa", net.x.width, [lens.latent, lens.turned])?;
    let input = layer.normed(net.x, "attn_norm")?;
    let [mut q, latent, shared] = net.plan.linear(input, [q, latent, shared]);
    if let Some(rank) = rank {
        let input = Input {
            value: q,
            norm: Some(norm("attn_q_a_norm", rank)?),
        };
        [q] = net
            .plan
            .linear(input, [layer.affine("attn_q_b", rank, queries)?]);
    }
    net.plan
        .map(latent, Map::Norm(norm("attn_kv_a_norm", lens.latent)?));
    Ok([q, latent, shared])
}

/// Caches only the latent and the shared part, as one head. The projection to keys is applied to
/// the queries instead, and the one to values to the results.
fn attend_to_latents(
    net: &mut Network,
    layer: Loader,
    attention: Attention,
    lens: Lens,
    [q, latent, shared]: [Value; 3],
) -> Result<Value> {
    layer.ignore("attn_kv_b");
    let (heads, stride) = (attention.heads, lens.still + lens.turned);
    let to_latents = layer.matrices("attn_k_b", lens.still, lens.latent, heads)?;
    let to_values = layer.matrices("attn_v_b", lens.latent, lens.value, heads)?;
    let still = net.plan.gather(heads, [(q.columns(0, stride), lens.still)]);
    let absorbed = net.plan.head_linear(still, to_latents);
    let q = net.plan.gather(
        heads,
        [
            (absorbed.columns(0, lens.latent), lens.latent),
            (q.columns(lens.still, stride), lens.turned),
        ],
    );
    let k = net.plan.gather(
        1,
        [
            (latent.columns(0, 0), lens.latent),
            (shared.columns(0, 0), lens.turned),
        ],
    );
    let attention = Attention {
        kv_heads: 1,
        key_len: k.width,
        value_len: lens.latent,
        values_in_keys: true,
        ..attention
    };
    let attended = net.attention(layer, &attention, [q, k, latent])?;
    Ok(net.plan.head_linear(attended, to_values))
}

/// Caches every head's keys and values. Older files have one projection for both, whose rows are
/// quantized along the wrong side to be applied to queries.
fn attend_to_heads(
    net: &mut Network,
    layer: Loader,
    attention: Attention,
    lens: Lens,
    [q, latent, shared]: [Value; 3],
) -> Result<Value> {
    layer.ignore("attn_k_b");
    layer.ignore("attn_v_b");
    let (heads, stride) = (attention.heads, lens.still + lens.value);
    let weights = layer.affine("attn_kv_b", lens.latent, heads * stride)?;
    let [both] = net.plan.linear(latent.into(), [weights]);
    let k = net.plan.gather(
        heads,
        [
            (both.columns(0, stride), lens.still),
            (shared.columns(0, 0), lens.turned),
        ],
    );
    let v = net
        .plan
        .gather(heads, [(both.columns(lens.still, stride), lens.value)]);
    net.attention(
        layer,
        &Attention {
            kv_heads: heads,
            ..attention
        },
        [q, k, v],
    )
}
