//! Ministral 3 and Devstral 2, whose queries grow with their position.

use super::llama::add_feed_forward_or_experts;
use crate::arch::{Attention, Loader, Network};
use crate::error::Result;
use crate::plan::{Pairing, Plan, Rope};

pub(super) fn plan(file: Loader) -> Result<Plan> {
    let mut net = Network::new(file)?;
    let softening = file.number("rope.scaling.yarn_log_multiplier")?;
    let rope = net.plan.add_rope(Rope {
        sharpening: [1.0, softening.unwrap_or(0.0)],
        ..file.rope(Pairing::Neighbours)?
    });
    for layer in file.layers()? {
        let attention = Attention::read(layer, Some(rope))?;
        let [q, k, v] = net.project_qkv(layer, &attention)?;
        net.sharpen(layer, rope, q)?;
        let attended = net.attention(layer, &attention, [q, k, v])?;
        net.add_projected(layer, "attn_output", attended)?;
        add_feed_forward_or_experts(&mut net, layer)?;
    }
    net.finish("output_norm")
}
