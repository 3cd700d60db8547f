//! Small plans, each with the shapes of one of a model's operations, and so with its very pipelines.

use super::trial::embeddings;
use crate::error::{Result, try_copy, try_filled};
use crate::plan::{
    Activation, Affine, Attend, Combination, Convolution, DeltaRule, Expert, Input, Map, Matrix,
    Mixture, Mode, Norm, Op, Plan, PlanBuilder, Rope, Sight, Value,
};

/// With unlike values of the given widths.
fn start<const N: usize>(widths: [usize; N]) -> Result<(PlanBuilder, [Value; N])> {
    let (mut builder, x) = PlanBuilder::new(embeddings(widths.iter().sum())?);
    let mut end = 0;
    let values = widths.map(|width| {
        end += width;
        builder.gather(1, [(x.columns(end - width, 0), width)])
    });
    Ok((builder, values))
}

pub fn product(matrix: Matrix, is_normed: bool, gate: Option<Activation>) -> Result<Plan> {
    let (mut builder, value) = PlanBuilder::new(embeddings(matrix.columns)?);
    let norm = Norm {
        gains: try_filled(0.5, value.width, "a self-test")?,
        epsilon: 1e-5,
    };
    let input = Input {
        value,
        norm: is_normed.then_some(norm),
    };
    let weights = || Affine {
        matrix: matrix.clone(),
        bias: None,
    };
    let out = match gate {
        Some(activation) => builder.gated_linear(input, activation, [weights(), weights()]),
        None => builder.linear(input, [weights()])[0],
    };
    builder.finish(out.into(), 0)
}

pub fn attention(plan: &Plan, query_width: usize, attend: &Attend) -> Result<Plan> {
    let shape = plan.kv_layers[attend.layer];
    let widths = [
        query_width,
        shape.heads * shape.key_len,
        shape.heads * shape.value_len,
    ];
    let (mut builder, [queries, keys, values]) = start(widths)?;
    let layer = builder.add_kv_layer(shape);
    builder.push(Op::StoreKv {
        layer,
        keys,
        values,
    });
    let attend = Attend {
        layer,
        sight: Sight::Causal,
        scale: 3.0 / (shape.key_len as f32).sqrt(),
        ..*attend
    };
    let out = builder.attend(queries, attend);
    builder.finish(out.into(), 0)
}

/// The shaders that work on each row by itself.
pub fn rows() -> Result<Plan> {
    // A workgroup's invocations then leave their loop at different times.
    const WIDTH: usize = 200;
    let (mut builder, [x, gate]) = start([WIDTH; 2])?;
    builder.combine(x, Combination::Gate(Activation::Silu), gate);
    builder.map(x, Map::Activate(Activation::Gelu));
    builder.map(x, Map::Centre);
    let (gains, epsilon) = (vec![0.5; WIDTH], 1e-5);
    builder.map(x, Map::Norm(Norm { gains, epsilon }));
    builder.finish(x.into(), 0)
}

pub fn rope(rope: &Rope) -> Result<Plan> {
    let head_len = 2 * rope.pairs;
    let (mut builder, [value]) = start([2 * head_len])?;
    let rope = builder.add_rope(rope.clone());
    builder.push(Op::Rope {
        value,
        rope,
        head_len,
        start: 0,
    });
    builder.finish(value.into(), 0)
}

/// The mixture's routing, with tiny experts.
pub fn routing(mixture: &Mixture) -> Result<Plan> {
    let (side, count) = (embeddings(1)?.rows, mixture.experts.len());
    let matrix = embeddings(side)?;
    let expert = |index: usize| Expert {
        gate: matrix.clone(),
        up: matrix.clone(),
        down: Matrix {
            scale: (index % 7) as f32 - 3.5,
            ..matrix.clone()
        },
    };
    let (mut builder, [x, scores]) = start([side, count])?;
    let out = builder.value(side);
    builder.push(Op::Experts {
        input: x.into(),
        scores,
        mixture: Mixture {
            experts: (0..count).map(expert).collect(),
            activation: mixture.activation,
            routing: mixture.routing.clone(),
        },
        mode: Mode::Set,
        out,
    });
    builder.finish(out.into(), 0)
}

pub fn convolution(model: &Convolution) -> Result<Plan> {
    let (mut builder, [value]) = start([model.channels])?;
    let convolution = Convolution {
        state: builder.add_state(model.state_len()),
        taps: try_copy(&model.taps, "a convolution")?,
        ..*model
    };
    builder.push(Op::Convolve { value, convolution });
    builder.finish(value.into(), 0)
}

pub fn delta_rule(model: &DeltaRule, input_width: usize) -> Result<Plan> {
    let (mut builder, [input, alphas, betas]) =
        start([input_width, model.value_heads, model.value_heads])?;
    let rule = DeltaRule {
        state: builder.add_state(model.state_len()),
        ..model.clone()
    };
    let out = builder.value(rule.value_heads * rule.value_len);
    builder.push(Op::DeltaRule {
        input,
        alphas,
        betas,
        rule,
        out,
    });
    builder.finish(out.into(), 0)
}
