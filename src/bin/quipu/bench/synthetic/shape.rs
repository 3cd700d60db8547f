//! The sizes of published `llama` models.

use anyhow::{Context, Result};
use quipu::tools::TensorInfo;
use quipu::{Metadata, TensorType};

use super::mix::{Mix, Role};

pub struct Shape {
    pub name: &'static str,
    size_label: &'static str,
    layers: usize,
    width: usize,
    hidden: usize,
    heads: usize,
    kv_heads: usize,
    vocabulary: usize,
    context: usize,
    rope_base: f32,
    /// Whether the embedding table is also the output matrix.
    tied: bool,
}

#[rustfmt::skip]
const SHAPES: &[Shape] = &[
    Shape { name: "smollm2-135m", size_label: "135M", layers: 30, width: 576, hidden: 1536, heads: 9,
        kv_heads: 3, vocabulary: 49152, context: 8192, rope_base: 1e5, tied: true },
    Shape { name: "smollm2-360m", size_label: "360M", layers: 32, width: 960, hidden: 2560, heads: 15,
        kv_heads: 5, vocabulary: 49152, context: 8192, rope_base: 1e5, tied: true },
    Shape { name: "smollm2-1.7b", size_label: "1.7B", layers: 24, width: 2048, hidden: 8192, heads: 32,
        kv_heads: 32, vocabulary: 49152, context: 8192, rope_base: 1.3e5, tied: true },
    Shape { name: "llama-3.2-1b", size_label: "1B", layers: 16, width: 2048, hidden: 8192, heads: 32,
        kv_heads: 8, vocabulary: 128256, context: 131072, rope_base: 5e5, tied: true },
    Shape { name: "llama-3.2-3b", size_label: "3B", layers: 28, width: 3072, hidden: 8192, heads: 24,
        kv_heads: 8, vocabulary: 128256, context: 131072, rope_base: 5e5, tied: true },
    Shape { name: "llama-3-8b", size_label: "8B", layers: 32, width: 4096, hidden: 14336, heads: 32,
        kv_heads: 8, vocabulary: 128256, context: 8192, rope_base: 5e5, tied: false },
    // Version 0.3.
    Shape { name: "mistral-7b", size_label: "7B", layers: 32, width: 4096, hidden: 14336, heads: 32,
        kv_heads: 8, vocabulary: 32768, context: 32768, rope_base: 1e6, tied: false },
];

impl Shape {
    pub fn find(name: &str) -> Result<&'static Self> {
        let found = SHAPES.iter().find(|s| s.name.eq_ignore_ascii_case(name));
        found.with_context(|| {
            let names: Vec<_> = SHAPES.iter().map(|shape| shape.name).collect();
            format!(
                "unknown shape '{name}'; the shapes are {}",
                names.join(", ")
            )
        })
    }

    pub fn metadata(&self) -> Metadata {
        let mut metadata = Metadata::new();
        metadata.set("general.architecture", "llama");
        metadata.set("general.name", format!("{} (random weights)", self.name));
        metadata.set("general.size_label", self.size_label);
        for (key, size) in [
            ("block_count", self.layers),
            ("context_length", self.context),
            ("embedding_length", self.width),
            ("feed_forward_length", self.hidden),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
            ("rope.dimension_count", self.width / self.heads),
            ("vocab_size", self.vocabulary),
        ] {
            metadata.set(format!("llama.{key}"), size as u32);
        }
        metadata.set("llama.rope.freq_base", self.rope_base);
        metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-5_f32);
        metadata.set("tokenizer.ggml.model", "no_vocab");
        metadata
    }

    pub fn tensors(&self, mix: Mix) -> Vec<TensorInfo> {
        let &Self { width, hidden, .. } = self;
        let kv_width = width / self.heads * self.kv_heads;
        let tensor = |name: &str, ty, dims| TensorInfo {
            name: format!("{name}.weight"),
            ty,
            dims,
        };
        let norm = |name: &str| tensor(name, TensorType::F32, vec![width]);
        let matrix = |name: &str, role, layer, columns, rows| {
            let ty = mix.choose(role, layer, self.layers, columns);
            tensor(name, ty, vec![columns, rows])
        };
        let table = |name, role| matrix(name, role, 0, width, self.vocabulary);

        let mut tensors = match self.tied {
            true => vec![table("token_embd", Role::Head)],
            false => vec![
                table("token_embd", Role::Other),
                table("output", Role::Head),
            ],
        };
        tensors.push(norm("output_norm"));
        for layer in 0..self.layers {
            let name = |part| format!("blk.{layer}.{part}");
            tensors.extend(["attn_norm", "ffn_norm"].map(|part| norm(&name(part))));
            for (part, role, columns, rows) in [
                ("attn_q", Role::Other, width, width),
                ("attn_k", Role::Other, width, kv_width),
                ("attn_v", Role::Values, width, kv_width),
                ("attn_output", Role::AttentionOutput, width, width),
                ("ffn_gate", Role::Other, width, hidden),
                ("ffn_up", Role::Other, width, hidden),
                ("ffn_down", Role::Down, hidden, width),
            ] {
                tensors.push(matrix(&name(part), role, layer, columns, rows));
            }
        }
        tensors
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_have_their_published_parameter_counts() {
        let published: [usize; 7] = [
            134_515_008,
            361_821_120,
            1_711_376_384,
            1_235_814_400,
            3_212_749_824,
            8_030_261_248,
            7_248_023_552,
        ];
        let count = |shape: &Shape| -> usize {
            let tensors = shape.tensors(Mix::Only(TensorType::F16)).into_iter();
            tensors.map(|t| t.dims.iter().product::<usize>()).sum()
        };
        assert_eq!(Vec::from_iter(SHAPES.iter().map(count)), published);
    }

    #[test]
    fn every_type_fits_the_rows_of_every_shape() {
        for (shape, mix) in SHAPES.iter().flat_map(|s| Mix::all().map(move |m| (s, m))) {
            for TensorInfo { name, ty, dims } in shape.tensors(mix) {
                let fits = ty.is_supported() && ty.row_bytes(dims[0]).is_some();
                assert!(fits, "{}:{} {name}", shape.name, mix.name());
            }
        }
    }
}
