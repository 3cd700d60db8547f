//! LFM2 and 2.5, in which most layers have a short gated convolution in place of attention.

use crate::arch::loader::MAX_SIZE;
use crate::arch::{Attention, Loader, Network};
use crate::error::Result;
use crate::plan::{Combination, Pairing, Plan};

pub(super) fn plan(file: Loader) -> Result<Plan> {
    let mut net = Network::new(file)?;
    let rope = net.plan.add_rope(file.rope(Pairing::Halves)?);
    for layer in file.layers()? {
        match layer.integer("attention.head_count_kv", None, 0..=MAX_SIZE)? {
            0 => add_convolution(&mut net, layer)?,
            _ => net.add_attention(layer, &Attention::read(layer, Some(rope))?.normed())?,
        }
        net.add_feed_forward(layer, "ffn_norm")?;
    }
    // Despite its name, this norm comes last. Some files have the usual name.
    net.finish(if file.has("output_norm") {
        "output_norm"
    } else {
        "token_embd_norm"
    })
}

fn add_convolution(net: &mut Network, layer: Loader) -> Result<()> {
    let weights = layer.stacked("shortconv.in_proj", net.x.width, [net.x.width; 3])?;
    let [gate_in, gate_out, mixed] = net.plan.linear(layer.normed(net.x, "attn_norm")?, weights);
    net.plan.combine(mixed, Combination::Multiply, gate_in);
    net.convolve(layer, ["shortconv.conv", "shortconv.l_cache"], mixed, None)?;
    net.plan.combine(mixed, Combination::Multiply, gate_out);
    net.add_projected(layer, "shortconv.out_proj", mixed)
}
