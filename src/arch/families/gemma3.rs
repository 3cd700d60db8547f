//! Gemma 3 and EmbeddingGemma. Their sliding layers have a RoPE of their own, which is never scaled.

use super::gemma;
use crate::arch::{Loader, Network};
use crate::error::Result;
use crate::plan::{Pairing, Plan};

const LAYERS_OF_27B: usize = 62;

pub(super) fn plan(file: Loader) -> Result<Plan> {
    add_layers(gemma::network(file)?, file)
}

pub(super) fn plan_for_embedding(file: Loader) -> Result<Plan> {
    let mut net = gemma::network(file)?;
    net.causal = false;
    let mut plan = add_layers(net, file)?;
    plan.pooler.prefixes = ["task: search result | query: ", "title: none | text: "];
    plan.pooler.expects_dense = true;
    Ok(plan)
}

fn add_layers(mut net: Network, file: Loader) -> Result<Plan> {
    let window = file.optional_size("attention.sliding_window")?;
    let full = file.rope(Pairing::Halves)?;
    let sliding = file.plain_rope(Pairing::Halves, 2 * full.pairs, "_swa")?;
    let [full, sliding] = [full, sliding].map(|rope| net.plan.add_rope(rope));
    let layers = file.layers()?;
    for &layer in &layers {
        let mut attention = gemma::attention(layer, 6, window)?.normed();
        attention.rope = Some(attention.window.map_or(full, |_| sliding));
        if layers.len() == LAYERS_OF_27B {
            attention.scale = attention
                .scale
                .or(Some(gemma::scale_of_27b(&net, &attention)));
        }
        gemma::add_layer(&mut net, layer, &attention)?;
    }
    net.finish("output_norm")
}
