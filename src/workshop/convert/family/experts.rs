//! Mixtures of experts, which are stored one by one or, since transformers 5, fused.

use super::shape::gated;
use crate::error::{Result, ensure};
use crate::workshop::convert::config::Config;
use crate::workshop::convert::edit::Order;
use crate::workshop::convert::layout::{EXPERT, Layout, Part, Rule, Scope};

#[derive(Clone, Copy)]
pub(super) struct Experts {
    pub count: usize,
    pub used: usize,
    width: usize,
    inner: usize,
}

/// The usual names of an expert's gate, up and down matrices.
pub(super) const MATRICES: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

impl Experts {
    /// Reads how many there are and how many a token uses from `keys`, and writes both.
    pub fn read(
        config: &Config,
        keys: [&str; 2],
        inner: usize,
        layout: &mut Layout,
    ) -> Result<Self> {
        let (count, used) = (config.size(keys[0])?, config.size(keys[1])?);
        ensure!(
            used <= count,
            Malformed,
            "config.json: '{}' is {used}, but there are only {count} experts",
            keys[1]
        );
        layout.count("expert_count", count);
        layout.count("expert_used_count", used);
        let width = config.size("hidden_size")?;
        Ok(Self {
            count,
            used,
            width,
            inner,
        })
    }

    pub fn router<'a>(&self, layer: &'a mut Scope, source: &str) -> &'a mut Rule {
        layer
            .weight(source, "ffn_gate_inp", &[self.count, self.width])
            .exact()
    }

    /// Three stacks, from `module.N.name` for each of `names`, or else from `mlp.experts`.
    pub fn apart(&self, layer: &mut Scope, module: &str, names: [&str; 3]) {
        let (gate_up, down) = self.fused(layer, "mlp.experts");
        let (period, len) = (2 * self.inner, self.inner);
        let half = |start| {
            let mut half = gate_up.clone();
            half.edit.rows = Order::Slice { period, start, len };
            half
        };
        for (index, fused) in [half(0), half(len), down].into_iter().enumerate() {
            let (role, shape) = gated(self.width, self.inner)[index];
            let source = format!("{module}.{EXPERT}.{}", names[index]);
            let rule = layer.weight(&source, &format!("ffn_{role}_exps"), &shape);
            rule.stacked(self.count).or(fused);
        }
    }

    /// Two stacks from `experts`: each expert's gate and up matrices stay together.
    pub fn together(&self, layer: &mut Scope) {
        let (width, inner) = (self.width, self.inner);
        let (gate_up, down) = self.fused(layer, "experts");
        let source = |role| format!("experts.{EXPERT}.{role}_proj");
        let up = layer.part(&(source("up") + ".weight"), &[inner, width]);
        let rule = layer.weight(&source("gate"), "ffn_gate_up_exps", &[inner, width]);
        rule.parts.push(up);
        rule.becomes(&[2 * inner, width])
            .stacked(self.count)
            .or(gate_up);
        let rule = layer.weight(&source("down"), "ffn_down_exps", &[width, inner]);
        rule.stacked(self.count).or(down);
    }

    /// All the gate and up matrices in `module`, and all the down matrices.
    fn fused(&self, layer: &Scope, module: &str) -> (Part, Part) {
        let (count, width, inner) = (self.count, self.width, self.inner);
        (
            layer.part(
                &format!("{module}.gate_up_proj"),
                &[count, 2 * inner, width],
            ),
            layer.part(&format!("{module}.down_proj"), &[count, width, inner]),
        )
    }
}
