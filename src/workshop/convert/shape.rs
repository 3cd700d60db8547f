//! A transformer's sizes, as `config.json` gives them.

use super::folder::Json;
use crate::error::{Result, ensure};
use crate::gguf::Value;

/// The length of a tensor's axis.
#[derive(Clone, Copy)]
pub(super) enum Dim {
    Vocabulary,
    Embedding,
    FeedForward,
    /// All the query heads together.
    Queries,
    /// All the key, or value, heads together.
    Keys,
}

pub(super) struct Shape {
    pub layers: usize,
    pub context: usize,
    pub vocabulary: usize,
    pub head_size: usize,
    pub tied: bool,
    embedding: usize,
    feed_forward: usize,
    heads: usize,
    kv_heads: usize,
    norm_epsilon: f64,
}

impl Shape {
    /// Absent settings take the values that transformers gives them for Llama.
    pub fn read(config: &Json) -> Result<Self> {
        let required = |key| config.count(key)?.ok_or_else(|| config.lacks(key));
        let embedding = required("hidden_size")?;
        let heads = required("num_attention_heads")?;
        let kv_heads = config.count("num_key_value_heads")?.unwrap_or(heads);
        let head_size = config.count("head_dim")?.unwrap_or(embedding / heads);
        let context = config.count("max_position_embeddings")?.unwrap_or(2048);
        ensure!(
            heads.is_multiple_of(kv_heads),
            Malformed,
            "config.json: {heads} attention heads cannot share {kv_heads} key-value heads"
        );
        ensure!(
            head_size > 0 && head_size.is_multiple_of(2),
            Malformed,
            "config.json: the head size is {head_size}, but RoPE needs a positive, even one"
        );
        if let Some(window) = config.get("sliding_window").as_u64()
            && window < context as u64
        {
            log::warn!(
                "GGUF's llama family has no sliding window: past {window} tokens, results will differ from the original's"
            );
        }
        Ok(Self {
            layers: required("num_hidden_layers")?,
            context,
            vocabulary: required("vocab_size")?,
            head_size,
            tied: config.optional("tie_word_embeddings")?.unwrap_or(false),
            embedding,
            feed_forward: required("intermediate_size")?,
            heads,
            kv_heads,
            norm_epsilon: config.positive("rms_norm_eps")?.unwrap_or(1e-6),
        })
    }

    pub fn len_of(&self, dim: Dim) -> usize {
        match dim {
            Dim::Vocabulary => self.vocabulary,
            Dim::Embedding => self.embedding,
            Dim::FeedForward => self.feed_forward,
            Dim::Queries => self.heads.saturating_mul(self.head_size),
            Dim::Keys => self.kv_heads.saturating_mul(self.head_size),
        }
    }

    /// The GGUF keys, without the family's name in front.
    pub fn keys(&self) -> Vec<(&'static str, Value)> {
        let counts = [
            ("block_count", self.layers),
            ("context_length", self.context),
            ("embedding_length", self.embedding),
            ("feed_forward_length", self.feed_forward),
            ("vocab_size", self.vocabulary),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
            ("attention.key_length", self.head_size),
            ("attention.value_length", self.head_size),
            ("rope.dimension_count", self.head_size),
        ];
        let mut keys = Vec::from(counts.map(|(key, count)| (key, Value::U32(count as u32))));
        let epsilon = Value::F32(self.norm_epsilon as f32);
        keys.push(("attention.layer_norm_rms_epsilon", epsilon));
        keys
    }
}
