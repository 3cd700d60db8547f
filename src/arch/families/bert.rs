//! BERT and XLM-RoBERTa, as embedding models: learned positions, and a LayerNorm after each block.

use crate::arch::{Attention, Loader, Network};
use crate::error::Result;
use crate::plan::{Activation, Index, Map, Norm, Plan};

pub(super) fn plan(file: Loader) -> Result<Plan> {
    let mut net = Network::new(file)?;
    net.causal = false;
    let (x, width) = (net.x, net.x.width);
    let positions = file.table("position_embd", width, net.trained_len()?)?;
    let position = net.plan.look_up(positions, Index::Position);
    net.add(position);
    if file.has("token_types") {
        // Every token is of the first type: the others are for the second text of a pair.
        let mut types = file.floats(
            "token_types.weight",
            &[width, file.rows("token_types", width)?],
        )?;
        types.truncate(width);
        net.plan.map(x, Map::Shift(types));
    }
    layer_norm(&mut net, file, "token_embd_norm")?;

    for layer in file.layers()? {
        let attention = Attention::read(layer, None)?;
        let qkv = net.plan.linear(x.into(), attention.weights(layer, width)?);
        let attended = net.attention(layer, &attention, qkv)?;
        net.add_projected(layer, "attn_output", attended)?;
        layer_norm(&mut net, layer, "attn_output_norm")?;

        let up = layer.affine("ffn_up", width, layer.size("feed_forward_length")?)?;
        let [hidden] = net.plan.linear(x.into(), [up]);
        net.plan.map(hidden, Map::Activate(Activation::ExactGelu));
        net.add_projected(layer, "ffn_down", hidden)?;
        layer_norm(&mut net, layer, "layer_output_norm")?;
    }
    // BERT's own pooler, which served its training and is no part of an embedding.
    file.ignore("cls");
    net.finish_with(x.into())
}

fn layer_norm(net: &mut Network, layer: Loader, name: &str) -> Result<()> {
    let norm = Norm {
        gains: layer.gains(name, net.x.width)?,
        epsilon: layer.epsilon("attention.layer_norm_epsilon")?,
    };
    let biases = layer.floats(&format!("{name}.bias"), &[net.x.width])?;
    for map in [Map::Centre, Map::Norm(norm), Map::Shift(biases)] {
        net.plan.map(net.x, map);
    }
    Ok(())
}
