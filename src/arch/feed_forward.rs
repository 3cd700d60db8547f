//! The feed-forward block: one gated layer, or a mixture of experts.

use super::{Loader, Network};
use crate::error::{Result, ensure, error, try_with_capacity};
use crate::plan::{
    Activation, Expert, Gating, Groups, Input, Matrix, Mixture, Mode, Op, Routing, Value,
};

const MAX_EXPERTS: usize = 1024;

impl Network<'_> {
    /// The whole block with SiLU, from the residual by way of the norm called `norm`.
    pub fn add_feed_forward(&mut self, layer: Loader, norm: &str) -> Result<()> {
        let gated = self.gated(layer, norm, Activation::Silu)?;
        self.add_projected(layer, "ffn_down", gated)
    }

    /// The block up to its last projection.
    pub fn gated(&mut self, layer: Loader, norm: &str, activation: Activation) -> Result<Value> {
        let hidden = layer.size("feed_forward_length")?;
        let parts = [("ffn_gate", hidden), ("ffn_up", hidden)];
        let weights = layer.stacked_or_apart("ffn_gate_up", self.x.width, parts)?;
        Ok(self
            .plan
            .gated_linear(layer.normed(self.x, norm)?, activation, weights))
    }

    /// Experts with SiLU, whose router has the same input as they do. Any that every token uses
    /// are together in the tensors that end in `shexp`.
    pub fn add_experts(&mut self, layer: Loader, hidden: usize, normalise: bool) -> Result<()> {
        let width = self.x.width;
        let normed = |x| layer.normed(x, "ffn_norm");
        let mixture = mixture(layer, [width, hidden], Activation::Silu, normalise)?;
        let router = layer.affine("ffn_gate_inp", width, mixture.experts.len())?;
        let [scores] = self.plan.linear(normed(self.x)?, [router]);
        let mut shared = None;
        if let Some(count) = layer.optional_size("expert_shared_count")? {
            let affine = |name| layer.affine(name, width, count * hidden);
            let weights = [affine("ffn_gate_shexp")?, affine("ffn_up_shexp")?];
            let gated = self
                .plan
                .gated_linear(normed(self.x)?, Activation::Silu, weights);
            shared = Some(self.project(layer, "ffn_down_shexp", gated)?);
        }
        let mixed = self.mix(normed(self.x)?, scores, mixture, shared);
        self.add(mixed);
        Ok(())
    }

    /// The experts' result, added to `sum` if there is one.
    pub fn mix(
        &mut self,
        input: Input,
        scores: Value,
        mixture: Mixture,
        sum: Option<Value>,
    ) -> Value {
        let (mode, out) = match sum {
            Some(sum) => (Mode::Add, sum),
            None => (Mode::Set, self.plan.value(self.x.width)),
        };
        self.plan.push(Op::Experts {
            input,
            scores,
            mixture,
            mode,
            out,
        });
        out
    }
}

/// A layer's experts. `normalise` is the family's default for [`Routing::normalise`].
pub(super) fn mixture(
    layer: Loader,
    [width, hidden]: [usize; 2],
    activation: Activation,
    normalise: bool,
) -> Result<Mixture> {
    let count = layer.integer("expert_count", None, 1..=MAX_EXPERTS)?;
    let matrices = |name, columns, rows| expert_matrices(layer, name, columns, rows, count);
    let (gates, ups) = if layer.has("ffn_gate_up_exps") {
        let stacks = matrices("ffn_gate_up", width, 2 * hidden)?;
        let halves = |stack: &Matrix| (stack.slice(0..hidden), stack.slice(hidden..2 * hidden));
        stacks.iter().map(halves).unzip()
    } else {
        (
            matrices("ffn_gate", width, hidden)?,
            matrices("ffn_up", width, hidden)?,
        )
    };
    let downs = matrices("ffn_down", hidden, width)?;
    let mut experts = try_with_capacity(count, "experts")?;
    let triples = gates.into_iter().zip(ups).zip(downs);
    experts.extend(triples.map(|((gate, up), down)| Expert { gate, up, down }));
    Ok(Mixture {
        experts,
        activation,
        routing: routing(layer, count, normalise)?,
    })
}

/// One matrix of each expert. The first Mixtral files have a tensor for each.
fn expert_matrices(
    layer: Loader,
    name: &str,
    columns: usize,
    rows: usize,
    count: usize,
) -> Result<Vec<Matrix>> {
    if !layer.has(&format!("{name}.0")) && !layer.has(&format!("{name}.1")) {
        return layer.matrices(&format!("{name}_exps"), columns, rows, count);
    }
    let matrices = (0..count).map(|expert| layer.table(&format!("{name}.{expert}"), columns, rows));
    let matrices = matrices.collect::<Result<Vec<_>>>()?;
    ensure!(
        matrices.iter().all(|matrix| matrix.ty == matrices[0].ty),
        Unsupported,
        "the experts' tensors '{}' differ in type",
        layer.name(name)
    );
    Ok(matrices)
}

fn routing(layer: Loader, experts: usize, normalise: bool) -> Result<Routing> {
    let choice_biases = layer.optional_vector("exp_probs_b.bias", experts)?;
    let gating = match layer.optional_size("expert_gating_func")? {
        Some(1) => Gating::Softmax,
        Some(2) => Gating::Sigmoid,
        // In files older than the key, the biases go with the sigmoid.
        None if choice_biases.is_some() => Gating::Sigmoid,
        None => Gating::Softmax,
        Some(other) => {
            let key = layer.key("expert_gating_func");
            return Err(error!(
                Unsupported,
                "{key} is {other}, which is not supported"
            ));
        }
    };
    let groups = groups(layer, experts)?;
    let choices = groups.map_or(experts, |groups| experts / groups.count * groups.used);
    Ok(Routing {
        used: layer.integer("expert_used_count", None, 1..=choices)?,
        gating,
        choice_biases,
        groups,
        normalise: layer.optional("expert_weights_norm")?.unwrap_or(normalise),
        scale: layer.number("expert_weights_scale")?.unwrap_or(1.0),
    })
}

fn groups(layer: Loader, experts: usize) -> Result<Option<Groups>> {
    let Some(count @ 2..) = layer.optional_size("expert_group_count")? else {
        return Ok(None);
    };
    ensure!(
        experts.is_multiple_of(count) && experts > count,
        Malformed,
        "{experts} experts do not make {count} equal groups of two or more"
    );
    let used = layer.integer("expert_group_used_count", None, 1..=count)?;
    Ok(Some(Groups { count, used }))
}
