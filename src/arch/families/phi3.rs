//! Phi-3, 3.5 and 4, which keep the gate in the first half of the up projection.

use crate::arch::{Attention, Loader, Network};
use crate::error::Result;
use crate::plan::{Activation, Pairing, Plan};

pub(super) fn plan(file: Loader) -> Result<Plan> {
    let mut net = Network::new(file)?;
    let rope = net.plan.add_rope(file.rope(Pairing::Halves)?);
    for layer in file.layers()? {
        net.add_attention(layer, &Attention::read(layer, Some(rope))?)?;
        let hidden = layer.size("feed_forward_length")?;
        let weights = layer.stacked("ffn_up", net.x.width, [hidden; 2])?;
        let input = layer.normed(net.x, "ffn_norm")?;
        let gated = net.plan.gated_linear(input, Activation::Silu, weights);
        net.add_projected(layer, "ffn_down", gated)?;
    }
    net.finish("output_norm")
}
