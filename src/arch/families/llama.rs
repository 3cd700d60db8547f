//! Llama 2 and 3.x, Mistral, Mixtral and SmolLM2.

use crate::arch::{Attention, Loader, Network};
use crate::error::Result;
use crate::plan::{Pairing, Plan};

pub(super) fn plan(file: Loader) -> Result<Plan> {
    let mut net = Network::new(file)?;
    let rope = net.plan.add_rope(file.rope(Pairing::Neighbours)?);
    for layer in file.layers()? {
        net.add_attention(layer, &Attention::read(layer, Some(rope))?)?;
        add_feed_forward_or_experts(&mut net, layer)?;
    }
    net.finish("output_norm")
}

pub(super) fn add_feed_forward_or_experts(net: &mut Network, layer: Loader) -> Result<()> {
    match layer.optional_size("expert_count")? {
        Some(_) => net.add_experts(layer, layer.size("feed_forward_length")?, true),
        None => net.add_feed_forward(layer, "ffn_norm"),
    }
}
