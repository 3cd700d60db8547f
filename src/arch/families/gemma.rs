//! What the Gemma families share: scaled embeddings, GELU, a norm after each block as well as
//! before it, and a window in most layers.

use crate::arch::attention::slides;
use crate::arch::{Attention, Loader, Network};
use crate::error::Result;
use crate::plan::{Activation, Map, Value};

pub(super) fn network(file: Loader) -> Result<Network> {
    let mut net = Network::new(file)?;
    net.plan.map(net.x, Map::Scale((net.x.width as f32).sqrt()));
    Ok(net)
}

/// A layer's attention, where by default the last of every `period` layers has no window.
pub(super) fn attention(layer: Loader, period: usize, window: Option<usize>) -> Result<Attention> {
    let slides = slides(layer, period)?;
    Ok(Attention {
        window: window.filter(|_| slides),
        ..Attention::read(layer, None)?
    })
}

/// The 27B models scale scores by the width of the model for each head, and not by that of a key.
/// Only their depth tells their files from the others.
pub(super) fn scale_of_27b(net: &Network, attention: &Attention) -> f32 {
    (attention.heads as f32 / net.x.width as f32).sqrt()
}

/// A whole layer of Gemma 2 or 3.
pub(super) fn add_layer(net: &mut Network, layer: Loader, attention: &Attention) -> Result<()> {
    let qkv = net.project_qkv(layer, attention)?;
    let attended = net.attention(layer, attention, qkv)?;
    add_attended(net, layer, attended)?;
    let result = feed_forward(net, layer)?;
    add_normed(net, layer, "post_ffw_norm", result)
}

pub(super) fn add_attended(net: &mut Network, layer: Loader, attended: Value) -> Result<()> {
    let result = net.project(layer, "attn_output", attended)?;
    add_normed(net, layer, "post_attention_norm", result)
}

pub(super) fn feed_forward(net: &mut Network, layer: Loader) -> Result<Value> {
    let gated = net.gated(layer, "ffn_norm", Activation::Gelu)?;
    net.project(layer, "ffn_down", gated)
}

/// Adds a block's result to the residual, after the norm called `name`.
pub(super) fn add_normed(
    net: &mut Network,
    layer: Loader,
    name: &str,
    result: Value,
) -> Result<()> {
    net.norm(layer, name, result)?;
    net.add(result);
    Ok(())
}
