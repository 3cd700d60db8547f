//! The sizes, keys and tensors that most families share.

use serde_json::json;

use crate::error::{Result, ensure};
use crate::workshop::convert::config::Config;
use crate::workshop::convert::edit::{Order, Values};
use crate::workshop::convert::layout::{Layout, Need, Rule, Scope};
use crate::workshop::convert::rope::Rope;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub layers: usize,
    pub vocabulary: usize,
    pub width: usize,
    pub feed_forward: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    /// What turns a norm's stored weights into gains.
    pub gains: Values,
}

impl Shape {
    /// Reads the sizes, and writes the keys that every family has.
    pub fn read(config: &Config, layout: &mut Layout) -> Result<Self> {
        let width = config.size("hidden_size")?;
        let heads = config.size("num_attention_heads")?;
        let shape = Self {
            layers: config.layers()?,
            vocabulary: config.required_count("vocab_size")?,
            width,
            feed_forward: config.size("intermediate_size")?,
            heads,
            kv_heads: config
                .optional_size("num_key_value_heads")?
                .unwrap_or(heads),
            head_size: config.optional_size("head_dim")?.unwrap_or(width / heads),
            gains: Values::Same,
        };
        shape.check_heads()?;
        layout.vocabulary = shape.vocabulary;
        layout.count("block_count", shape.layers);
        layout.count("context_length", config.context()?);
        layout.count("embedding_length", width);
        layout.count("feed_forward_length", shape.feed_forward);
        layout.count("vocab_size", shape.vocabulary);
        layout.count("attention.head_count", heads);
        Ok(shape)
    }

    /// The same for a model with RMS norms, and its tensors outside the layers.
    pub fn of_decoder(config: &Config, gains: Values, layout: &mut Layout) -> Result<Self> {
        let shape = Self {
            gains,
            ..Self::read(config, layout)?
        };
        layout.count("attention.head_count_kv", shape.kv_heads);
        layout.count("attention.key_length", shape.head_size);
        layout.count("attention.value_length", shape.head_size);
        let epsilon = config.positive("rms_norm_eps")?.unwrap_or(1e-6);
        layout.number("attention.layer_norm_rms_epsilon", epsilon);
        shape.ends(config, layout)?;
        Ok(shape)
    }

    /// The same for a causal model with SiLU, whose whole heads turn in one of `scalings` of ways.
    pub fn like_llama(
        config: &Config,
        scalings: &[&'static str],
        layout: &mut Layout,
    ) -> Result<Self> {
        check_causal_silu(config)?;
        let shape = Self::of_decoder(config, Values::Same, layout)?;
        let rope = Rope::of(config);
        rope.describe(rope.whole_len(shape.head_size)?, scalings, layout)?;
        Ok(shape)
    }

    pub fn check_heads(&self) -> Result<()> {
        let (heads, kv_heads) = (self.heads, self.kv_heads);
        ensure!(
            heads.is_multiple_of(kv_heads),
            Malformed,
            "config.json: {heads} attention heads cannot share {kv_heads} key-value heads"
        );
        ensure!(
            self.head_size > 0,
            Malformed,
            "config.json: 'hidden_size' is too small for {heads} attention heads"
        );
        Ok(())
    }

    /// With tied embeddings, the token table and the output matrix may be stored once, as either.
    fn ends(&self, config: &Config, layout: &mut Layout) -> Result<()> {
        let tied = config.flag("tie_word_embeddings")?;
        let is_headless = config.is_headless() || layout.keys.get("pooling_type").is_some();
        let (norm, norm_target) = match layout.architecture {
            "lfm2" => ("embedding_norm", "token_embd_norm"),
            _ => ("norm", "output_norm"),
        };
        let table = [self.vocabulary, self.width];
        let mut top = layout.top();
        let head = top.part("lm_head.weight", &table);
        top.weight("embed_tokens", "token_embd", &table).alternative = tied.then_some(head);
        self.norm(&mut top, norm, norm_target);
        top.weight("lm_head", "output", &table).need = match tied || is_headless {
            true => Need::IfStored,
            false => Need::Always,
        };
        Ok(())
    }

    pub fn norm(&self, scope: &mut Scope, source: &str, target: &str) {
        scope
            .weight(source, target, &[self.width])
            .values(self.gains);
    }

    /// The norms before attention and before the feed-forward network.
    pub fn norms(&self, layer: &mut Scope) {
        self.norm(layer, "input_layernorm", "attn_norm");
        self.norm(layer, "post_attention_layernorm", "ffn_norm");
    }

    /// The norm of each query head, for a `name` of `q`, or of each key head.
    pub fn head_norm(&self, layer: &mut Scope, name: &str) {
        let (source, target) = (
            format!("self_attn.{name}_norm"),
            format!("attn_{name}_norm"),
        );
        layer
            .weight(&source, &target, &[self.head_size])
            .values(self.gains);
    }

    pub fn queries(&self) -> usize {
        self.heads * self.head_size
    }

    pub fn keys(&self) -> usize {
        self.kv_heads * self.head_size
    }

    /// Q, K and V, with the rows of the first two in `order`.
    pub fn projections(&self, layer: &mut Scope, order: Order, bias: Need) {
        for (name, rows, order) in [
            ("q", self.queries(), order),
            ("k", self.keys(), order),
            ("v", self.keys(), Order::Same),
        ] {
            self.projection(layer, name, rows, bias).rows(order);
        }
    }

    pub fn projection<'a>(
        &self,
        layer: &'a mut Scope,
        name: &str,
        rows: usize,
        bias: Need,
    ) -> &'a mut Rule {
        let (source, target) = (format!("self_attn.{name}_proj"), format!("attn_{name}"));
        layer
            .weight(&source, &target, &[rows, self.width])
            .bias(bias)
    }

    pub fn attention_output(&self, layer: &mut Scope, bias: Need) {
        let shape = [self.width, self.queries()];
        layer
            .weight("self_attn.o_proj", "attn_output", &shape)
            .bias(bias);
    }

    pub fn feed_forward(&self, layer: &mut Scope, bias: Need) {
        for (name, shape) in gated(self.width, self.feed_forward) {
            let (source, target) = (format!("mlp.{name}_proj"), format!("ffn_{name}"));
            layer.weight(&source, &target, &shape).bias(bias);
        }
    }
}

/// The three matrices of a gated network, and their shapes.
pub(super) fn gated(width: usize, inner: usize) -> [(&'static str, [usize; 2]); 3] {
    [
        ("gate", [inner, width]),
        ("up", [inner, width]),
        ("down", [width, inner]),
    ]
}

pub(super) fn check_causal(config: &Config) -> Result<()> {
    config.allow("is_causal", &[json!(true)])?;
    // Gemma 4's images see themselves whole, which does not touch text.
    config.allow(
        "use_bidirectional_attention",
        &[json!(false), json!("vision")],
    )
}

pub(super) fn check_causal_silu(config: &Config) -> Result<()> {
    config.allow("hidden_act", &[json!("silu"), json!("swish")])?;
    check_causal(config)
}

/// Refuses layers whose window is shorter than the context, in a family that has no windows.
/// `usual` says which layers slide when `use_sliding_window` is on.
pub(super) fn check_no_window(config: &Config, usual: impl Fn(usize) -> bool) -> Result<()> {
    let is_on = config.flag("use_sliding_window")?;
    let sliding = config.layers_of("sliding_attention", usual)?;
    let window = config.size_or_zero("sliding_window")?;
    match is_on && sliding.contains(&true) && (1..config.context()?).contains(&window) {
        true => Err(config.cannot_hold("use_sliding_window")),
        false => Ok(()),
    }
}
