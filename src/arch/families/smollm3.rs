//! SmolLM3, in which some layers have no RoPE.

use crate::arch::{Attention, Loader, Network};
use crate::error::Result;
use crate::plan::{Pairing, Plan};

pub(super) fn plan(file: Loader) -> Result<Plan> {
    let mut net = Network::new(file)?;
    let rope = net.plan.add_rope(file.rope(Pairing::Neighbours)?);
    for layer in file.layers()? {
        let turns = layer
            .flag("attention.rope_pattern")?
            .unwrap_or(!layer.ends_period(4));
        net.add_attention(layer, &Attention::read(layer, turns.then_some(rope))?)?;
        net.add_feed_forward(layer, "ffn_norm")?;
    }
    net.finish("output_norm")
}
