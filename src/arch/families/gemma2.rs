//! Gemma 2, which caps its scores and its logits.

use super::gemma;
use crate::arch::Loader;
use crate::error::Result;
use crate::plan::{Pairing, Plan};

const LAYERS_OF_27B: usize = 46;

pub(super) fn plan(file: Loader) -> Result<Plan> {
    // The first files lack the keys of the window and the caps. A cap of zero is none.
    let window = file
        .optional_size("attention.sliding_window")?
        .unwrap_or(4096);
    let cap = |key, default| match file.optional::<f32>(key)? {
        Some(_) => file.number(key),
        None => Ok(Some(default)),
    };
    let mut net = gemma::network(file)?;
    let rope = net.plan.add_rope(file.rope(Pairing::Halves)?);
    let layers = file.layers()?;
    for &layer in &layers {
        let mut attention = gemma::attention(layer, 2, Some(window))?;
        attention.rope = Some(rope);
        attention.cap = cap("attn_logit_softcapping", 50.0)?;
        if layers.len() == LAYERS_OF_27B {
            attention.scale = attention
                .scale
                .or(Some(gemma::scale_of_27b(&net, &attention)));
        }
        gemma::add_layer(&mut net, layer, &attention)?;
    }
    Ok(Plan {
        logit_cap: cap("final_logit_softcapping", 30.0)?,
        ..net.finish("output_norm")?
    })
}
