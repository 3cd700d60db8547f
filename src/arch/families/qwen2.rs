//! Qwen2 and 2.5. Their queries, keys and values have biases, as any projection may.

use crate::arch::{Attention, Loader, Network};
use crate::error::Result;
use crate::plan::{Pairing, Plan};

pub(super) fn plan(file: Loader) -> Result<Plan> {
    let mut net = Network::new(file)?;
    let rope = net.plan.add_rope(file.rope(Pairing::Halves)?);
    for layer in file.layers()? {
        net.add_attention(layer, &Attention::read(layer, Some(rope))?)?;
        net.add_feed_forward(layer, "ffn_norm")?;
    }
    net.finish("output_norm")
}
