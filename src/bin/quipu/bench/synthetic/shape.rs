//! The sizes of published models, and the keys that tell them.

use anyhow::{Context, Result};
use quipu::{Array, Metadata};

#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    size_label: &'static str,
    pub family: Family,
    pub layers: usize,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_len: usize,
    pub vocabulary: usize,
    context: usize,
    rope_base: f32,
    /// Whether the embedding table is also the output matrix.
    pub tied: bool,
    pub experts: Option<Experts>,
}

/// A family, with the sizes that only it has.
#[derive(Clone, Copy)]
pub enum Family {
    Llama,
    Qwen3,
    Gemma3 {
        window: usize,
    },
    /// Every `period`th layer attends. The others have a delta rule with heads of `state_len`.
    Qwen35 {
        period: usize,
        state_heads: usize,
        state_len: usize,
        taps: usize,
    },
    /// The layers that do not attend convolve.
    Lfm2 {
        attending: &'static [usize],
        taps: usize,
    },
    /// A key has `turned` more numbers than a value, and RoPE turns only those.
    DeepSeek2 {
        latent: usize,
        turned: usize,
    },
}

#[derive(Clone, Copy)]
pub struct Experts {
    pub count: usize,
    used: usize,
    pub hidden: usize,
    /// Those that every token goes through.
    pub shared: usize,
    /// The first layers, which have no experts.
    pub dense_layers: usize,
}

use Family::*;

#[rustfmt::skip]
pub const SHAPES: &[Shape] = &[
    Shape { name: "smollm2-135m", size_label: "135M", layers: 30, width: 576, hidden: 1536, heads: 9, kv_heads: 3,
        head_len: 64, vocabulary: 49152, context: 8192, rope_base: 1e5, tied: true, family: Llama, experts: None },
    Shape { name: "smollm2-360m", size_label: "360M", layers: 32, width: 960, hidden: 2560, heads: 15, kv_heads: 5,
        head_len: 64, vocabulary: 49152, context: 8192, rope_base: 1e5, tied: true, family: Llama, experts: None },
    Shape { name: "smollm2-1.7b", size_label: "1.7B", layers: 24, width: 2048, hidden: 8192, heads: 32, kv_heads: 32,
        head_len: 64, vocabulary: 49152, context: 8192, rope_base: 1.3e5, tied: true, family: Llama, experts: None },
    Shape { name: "llama-3.2-1b", size_label: "1B", layers: 16, width: 2048, hidden: 8192, heads: 32, kv_heads: 8,
        head_len: 64, vocabulary: 128256, context: 131072, rope_base: 5e5, tied: true, family: Llama, experts: None },
    Shape { name: "llama-3.2-3b", size_label: "3B", layers: 28, width: 3072, hidden: 8192, heads: 24, kv_heads: 8,
        head_len: 128, vocabulary: 128256, context: 131072, rope_base: 5e5, tied: true, family: Llama, experts: None },
    Shape { name: "llama-3-8b", size_label: "8B", layers: 32, width: 4096, hidden: 14336, heads: 32, kv_heads: 8,
        head_len: 128, vocabulary: 128256, context: 8192, rope_base: 5e5, tied: false, family: Llama, experts: None },
    // Version 0.3.
    Shape { name: "mistral-7b", size_label: "7B", layers: 32, width: 4096, hidden: 14336, heads: 32, kv_heads: 8,
        head_len: 128, vocabulary: 32768, context: 32768, rope_base: 1e6, tied: false, family: Llama, experts: None },
    Shape { name: "qwen3-0.6b", size_label: "0.6B", layers: 28, width: 1024, hidden: 3072, heads: 16, kv_heads: 8,
        head_len: 128, vocabulary: 151936, context: 40960, rope_base: 1e6, tied: true, family: Qwen3, experts: None },
    Shape { name: "gemma-3-1b", size_label: "1B", layers: 26, width: 1152, hidden: 6912, heads: 4, kv_heads: 1,
        head_len: 256, vocabulary: 262144, context: 32768, rope_base: 1e6, tied: true,
        family: Gemma3 { window: 512 }, experts: None },
    Shape { name: "qwen3.5-0.8b", size_label: "0.8B", layers: 24, width: 1024, hidden: 3584, heads: 8, kv_heads: 2,
        head_len: 256, vocabulary: 248320, context: 262144, rope_base: 1e7, tied: true,
        family: Qwen35 { period: 4, state_heads: 16, state_len: 128, taps: 4 }, experts: None },
    Shape { name: "lfm2-1.2b", size_label: "1.2B", layers: 16, width: 2048, hidden: 8192, heads: 32, kv_heads: 8,
        head_len: 64, vocabulary: 65536, context: 128000, rope_base: 1e6, tied: true,
        family: Lfm2 { attending: &[2, 5, 8, 10, 12, 14], taps: 3 }, experts: None },
    Shape { name: "qwen3-30b-a3b", size_label: "30B-A3B", layers: 48, width: 2048, hidden: 6144, heads: 32, kv_heads: 4,
        head_len: 128, vocabulary: 151936, context: 40960, rope_base: 1e6, tied: false, family: Qwen3,
        experts: Some(Experts { count: 128, used: 8, hidden: 768, shared: 0, dense_layers: 0 }) },
    Shape { name: "deepseek-v2-lite", size_label: "16B", layers: 27, width: 2048, hidden: 10944, heads: 16, kv_heads: 1,
        head_len: 128, vocabulary: 102400, context: 163840, rope_base: 1e4, tied: false,
        family: DeepSeek2 { latent: 512, turned: 64 },
        experts: Some(Experts { count: 64, used: 6, hidden: 1408, shared: 2, dense_layers: 1 }) },
];

impl Shape {
    pub fn find(name: &str) -> Result<Self> {
        let found = SHAPES.iter().find(|s| s.name.eq_ignore_ascii_case(name));
        found.copied().with_context(|| {
            let names: Vec<_> = SHAPES.iter().map(|shape| shape.name).collect();
            format!(
                "unknown shape '{name}'; the shapes are {}",
                names.join(", ")
            )
        })
    }

    pub fn attends(&self, layer: usize) -> bool {
        match self.family {
            Qwen35 { period, .. } => (layer + 1).is_multiple_of(period),
            Lfm2 { attending, .. } => attending.contains(&layer),
            _ => true,
        }
    }

    /// `is_cut` says that the shape has fewer layers than the published model.
    pub fn metadata(&self, is_cut: bool) -> Metadata {
        let (family, epsilon) = match self.family {
            Llama => ("llama", 1e-5_f32),
            Qwen3 if self.experts.is_some() => ("qwen3moe", 1e-6),
            Qwen3 => ("qwen3", 1e-6),
            Gemma3 { .. } => ("gemma3", 1e-6),
            Qwen35 { .. } => ("qwen35", 1e-6),
            Lfm2 { .. } => ("lfm2", 1e-5),
            DeepSeek2 { .. } => ("deepseek2", 1e-6),
        };
        let key = |name: &str| format!("{family}.{name}");
        let cut = if is_cut {
            format!("-{}L", self.layers)
        } else {
            String::new()
        };
        let mut metadata = Metadata::new();
        metadata.set("general.architecture", family);
        metadata.set("general.name", format!("{} (random weights)", self.name));
        metadata.set("general.size_label", format!("{}{cut}", self.size_label));
        for (name, size) in self.sizes() {
            metadata.set(key(name), size as u32);
        }
        metadata.set(key("rope.freq_base"), self.rope_base);
        metadata.set(key("attention.layer_norm_rms_epsilon"), epsilon);
        match self.family {
            Llama | Qwen3 => {}
            Gemma3 { .. } => metadata.set(key("rope.freq_base_swa"), 1e4_f32),
            Qwen35 { .. } => {
                metadata.set(
                    key("rope.dimension_sections"),
                    Array::from_numbers(&[11, 11, 10, 0_i32]),
                );
            }
            Lfm2 { .. } => {
                let heads = |layer| {
                    if self.attends(layer) {
                        self.kv_heads as i32
                    } else {
                        0
                    }
                };
                let heads = Vec::from_iter((0..self.layers).map(heads));
                metadata.set(key("attention.head_count_kv"), Array::from_numbers(&heads));
            }
            DeepSeek2 { .. } => {
                metadata.set(key("expert_weights_scale"), 1_f32);
                metadata.set(key("rope.scaling.type"), "yarn");
                metadata.set(key("rope.scaling.factor"), 40_f32);
                metadata.set(key("rope.scaling.original_context_length"), 4096_u32);
                metadata.set(key("rope.scaling.yarn_log_multiplier"), 0.0707_f32);
            }
        }
        metadata.set("tokenizer.ggml.model", "no_vocab");
        metadata
    }

    /// The whole numbers among the keys. A later one replaces an earlier one.
    fn sizes(&self) -> Vec<(&'static str, usize)> {
        let mut sizes = vec![
            ("block_count", self.layers),
            ("context_length", self.context),
            ("embedding_length", self.width),
            ("feed_forward_length", self.hidden),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
            ("attention.key_length", self.head_len),
            ("attention.value_length", self.head_len),
            ("rope.dimension_count", self.head_len),
            ("vocab_size", self.vocabulary),
        ];
        if let Some(experts) = self.experts {
            sizes.extend([
                ("expert_count", experts.count),
                ("expert_used_count", experts.used),
                ("expert_feed_forward_length", experts.hidden),
                ("expert_shared_count", experts.shared),
                ("leading_dense_block_count", experts.dense_layers),
            ]);
        }
        match self.family {
            Llama | Qwen3 => {}
            Gemma3 { window } => sizes.push(("attention.sliding_window", window)),
            Qwen35 {
                period,
                state_heads,
                state_len,
                taps,
            } => sizes.extend([
                ("rope.dimension_count", self.head_len / 4),
                ("full_attention_interval", period),
                ("ssm.conv_kernel", taps),
                ("ssm.state_size", state_len),
                ("ssm.group_count", state_heads),
                ("ssm.time_step_rank", state_heads),
                ("ssm.inner_size", state_heads * state_len),
            ]),
            Lfm2 { taps, .. } => sizes.push(("shortconv.l_cache", taps)),
            DeepSeek2 { latent, turned } => sizes.extend([
                ("rope.dimension_count", turned),
                ("attention.q_lora_rank", 0),
                ("attention.kv_lora_rank", latent),
                ("attention.key_length", latent + turned),
                ("attention.value_length", latent),
                ("attention.key_length_mla", self.head_len + turned),
                ("attention.value_length_mla", self.head_len),
            ]),
        }
        sizes
    }
}
