//! Qwen3, with its mixtures of experts and its embedding models.

use crate::arch::{Attention, Loader, Network};
use crate::error::Result;
use crate::plan::{Pairing, Plan};

pub(super) fn plan(file: Loader) -> Result<Plan> {
    let mut plan = plan_with(file, |net, layer| net.add_feed_forward(layer, "ffn_norm"))?;
    plan.pooler.expects_end_token = true;
    Ok(plan)
}

pub(super) fn plan_with_experts(file: Loader) -> Result<Plan> {
    plan_with(file, |net, layer| {
        let hidden = match layer.optional_size("expert_feed_forward_length")? {
            Some(hidden) => hidden,
            None => layer
                .size("feed_forward_length")?
                .div_ceil(layer.size("expert_used_count")?),
        };
        net.add_experts(layer, hidden, true)
    })
}

fn plan_with(file: Loader, feed_forward: fn(&mut Network, Loader) -> Result<()>) -> Result<Plan> {
    let mut net = Network::new(file)?;
    let rope = net.plan.add_rope(file.rope(Pairing::Halves)?);
    for layer in file.layers()? {
        net.add_attention(layer, &Attention::read(layer, Some(rope))?.normed())?;
        feed_forward(&mut net, layer)?;
    }
    net.finish("output_norm")
}
