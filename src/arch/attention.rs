//! The attention block, and the steps from which a family can make its own.

use super::loader::MAX_SIZE;
use super::{Loader, Network};
use crate::error::{Result, ensure};
use crate::plan::{Affine, Attend, KvLayer, Map, Op, Retention, Sight, Value};

/// One layer's attention.
#[derive(Clone, Copy)]
pub(super) struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    pub key_len: usize,
    pub value_len: usize,
    /// Whether a value is the start of its key.
    pub values_in_keys: bool,
    /// How many tokens a query sees, if not all.
    pub window: Option<usize>,
    /// Multiplies each score. The default is one over the root of the key's length.
    pub scale: Option<f32>,
    pub cap: Option<f32>,
    /// The index of the RoPE that turns queries and keys.
    pub rope: Option<usize>,
    /// Whether each head of the queries and keys has an RMS norm.
    pub normed: bool,
}

impl Attention {
    /// As the file describes it. If it has a window but no pattern, every layer slides.
    pub fn read(layer: Loader, rope: Option<usize>) -> Result<Self> {
        let heads = layer.head_count("attention.head_count")?;
        Ok(Self {
            heads,
            kv_heads: layer.integer("attention.head_count_kv", Some(heads), 1..=MAX_SIZE)?,
            key_len: layer.head_len("attention.key_length")?,
            value_len: layer.head_len("attention.value_length")?,
            values_in_keys: false,
            window: if slides(layer, 0)? {
                layer.optional_size("attention.sliding_window")?
            } else {
                None
            },
            scale: layer.number("attention.scale")?,
            cap: layer.number("attn_logit_softcapping")?,
            rope,
            normed: false,
        })
    }

    /// The same, with a norm on each head.
    pub fn normed(self) -> Self {
        Self {
            normed: true,
            ..self
        }
    }

    /// The names and rows of the query, key and value projections.
    pub fn parts(&self) -> [(&'static str, usize); 3] {
        [
            ("attn_q", self.heads * self.key_len),
            ("attn_k", self.kv_heads * self.key_len),
            ("attn_v", self.kv_heads * self.value_len),
        ]
    }

    pub fn weights(&self, layer: Loader, width: usize) -> Result<[Affine; 3]> {
        check_sharing(self.heads, self.kv_heads)?;
        layer.stacked_or_apart("attn_qkv", width, self.parts())
    }
}

fn check_sharing(heads: usize, kv_heads: usize) -> Result<()> {
    ensure!(
        heads.is_multiple_of(kv_heads),
        Malformed,
        "{heads} attention heads cannot share {kv_heads} key and value heads evenly"
    );
    Ok(())
}

/// Whether a layer has the window. A file has a flag for each layer, or the period of those that
/// see everything, or leaves that to the family.
pub(super) fn slides(layer: Loader, period: usize) -> Result<bool> {
    const KEY: &str = "attention.sliding_window_pattern";
    match layer.flag(KEY)? {
        Some(slides) => Ok(slides),
        None => Ok(!layer.ends_period(layer.optional(KEY)?.unwrap_or(period))),
    }
}

impl Network<'_> {
    /// The whole block, from the residual and back to it.
    pub fn add_attention(&mut self, layer: Loader, attention: &Attention) -> Result<()> {
        let qkv = self.project_qkv(layer, attention)?;
        let attended = self.attention(layer, attention, qkv)?;
        self.add_projected(layer, "attn_output", attended)
    }

    /// The queries, keys and values of the residual after its norm.
    pub fn project_qkv(&mut self, layer: Loader, attention: &Attention) -> Result<[Value; 3]> {
        let input = layer.normed(self.x, "attn_norm")?;
        Ok(self
            .plan
            .linear(input, attention.weights(layer, self.x.width)?))
    }

    /// From the projections to the heads' results.
    pub fn attention(
        &mut self,
        layer: Loader,
        attention: &Attention,
        [q, k, v]: [Value; 3],
    ) -> Result<Value> {
        self.prepare_heads(layer, attention, "attn_q_norm", q)?;
        self.prepare_heads(layer, attention, "attn_k_norm", k)?;
        let stored = self.store(attention, k, v)?;
        self.attend(attention, stored, q)
    }

    /// Applies any norm, which is called `name`, and any RoPE to queries or keys.
    pub fn prepare_heads(
        &mut self,
        layer: Loader,
        attention: &Attention,
        name: &str,
        value: Value,
    ) -> Result<()> {
        if attention.normed {
            self.plan
                .map(value, Map::Norm(layer.norm(name, attention.key_len)?));
        }
        attention.rope.map_or(Ok(()), |rope| {
            self.rotate(value, rope, attention.key_len, 0)
        })
    }

    /// Turns each head of `value`, from its column `start`.
    pub fn rotate(
        &mut self,
        value: Value,
        rope: usize,
        head_len: usize,
        start: usize,
    ) -> Result<()> {
        let turned = 2 * self.plan.ropes()[rope].pairs;
        ensure!(
            start + turned <= head_len,
            Malformed,
            "RoPE cannot turn {turned} dimensions in heads of {head_len}"
        );
        self.plan.push(Op::Rope {
            value,
            rope,
            head_len,
            start,
        });
        Ok(())
    }

    /// Writes to the cache, and gives the index of the layer that it used there.
    pub fn store(&mut self, attention: &Attention, keys: Value, values: Value) -> Result<usize> {
        let trained_len = self.trained_len()?;
        // Some files say that they have no window by giving one that is never reached.
        let window = attention
            .window
            .filter(|&window| self.causal && window <= trained_len);
        let shape = KvLayer {
            retention: window.map_or(Retention::Full, Retention::Window),
            heads: attention.kv_heads,
            key_len: attention.key_len,
            value_len: attention.value_len,
            values_in_keys: attention.values_in_keys,
        };
        // A bidirectional model has a whole text in one pass, so no layer's keys outlive the layer.
        let spent = self
            .plan
            .kv_layers()
            .iter()
            .position(|layer| !self.causal && *layer == shape);
        let layer = spent.unwrap_or_else(|| self.plan.add_kv_layer(shape));
        self.plan.push(Op::StoreKv {
            layer,
            keys,
            values,
        });
        Ok(layer)
    }

    /// Attends to the layer of the cache that [`Self::store`] gave.
    pub fn attend(
        &mut self,
        attention: &Attention,
        stored: usize,
        queries: Value,
    ) -> Result<Value> {
        check_sharing(attention.heads, self.plan.kv_layers()[stored].heads)?;
        let sight = if self.causal {
            Sight::Causal
        } else {
            Sight::Around(attention.window.map_or(MAX_SIZE, |window| window / 2))
        };
        let attend = Attend {
            layer: stored,
            sight,
            scale: attention
                .scale
                .unwrap_or(1.0 / (attention.key_len as f32).sqrt()),
            cap: attention.cap,
        };
        Ok(self.plan.attend(queries, attend))
    }

    /// Scales queries up with their position if the file asks for it, by default in steps of the
    /// length that `rope` was first trained for.
    pub fn sharpen(&mut self, layer: Loader, rope: usize, queries: Value) -> Result<()> {
        if let Some(growth) = layer.number("attention.temperature_scale")? {
            let period = layer.optional_size("attention.temperature_length")?;
            let period = period.unwrap_or(self.plan.ropes()[rope].original_len);
            self.plan.map(queries, Map::Sharpen { growth, period });
        }
        Ok(())
    }
}
