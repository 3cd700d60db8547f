//! The tensors of a shape, as published files name them, and what fills each.

use quipu::TensorType::F32;
use quipu::tools::TensorInfo;

use super::mix::{Mix, Role};
use super::shape::Family::*;
use super::shape::Shape;

#[derive(Clone, Copy)]
pub enum Fill {
    Constant(f32),
    /// Random weights that make a product about this many times as large as its input.
    Random {
        gain: f32,
    },
}

/// A tensor within a layer: its name, and its dimensions with the row length first.
type Part = (&'static str, Vec<usize>);

impl Shape {
    pub fn tensors(&self, mix: Mix) -> Vec<(TensorInfo, Fill)> {
        let table = vec![self.width, self.vocabulary];
        let last_norm = if matches!(self.family, Lfm2 { .. }) {
            "token_embd_norm"
        } else {
            "output_norm"
        };
        let mut parts = vec![(None, ("token_embd", table.clone()))];
        parts.extend((!self.tied).then_some((None, ("output", table))));
        parts.push((None, (last_norm, vec![self.width])));
        for layer in 0..self.layers {
            let own = [
                self.norms(layer),
                self.mixer(layer),
                self.feed_forward(layer),
            ]
            .concat();
            parts.extend(own.into_iter().map(|part| (Some(layer), part)));
        }

        // llama-quantize counts values' matrices among themselves, and others by their layer.
        let is_values = |name| Role::of(name, self.tied) == Role::Values;
        let value_count = parts.iter().filter(|(_, part)| is_values(part.0)).count();
        let mut values_seen = 0;
        let tensor = |(layer, (name, dims)): (Option<usize>, Part)| {
            let (index, count) = match is_values(name) {
                true => (values_seen, value_count),
                false => (layer.unwrap_or(0), self.layers),
            };
            values_seen += usize::from(is_values(name));
            let ty = match dims.len() {
                1 => F32,
                _ => mix.choose(Role::of(name, self.tied), index, count, dims[0]),
            };
            let fill = self.fill(name, &dims);
            let layer = layer
                .map(|layer| format!("blk.{layer}."))
                .unwrap_or_default();
            let ending = if matches!(name, "ssm_a" | "ssm_dt.bias") {
                ""
            } else {
                ".weight"
            };
            let name = format!("{layer}{name}{ending}");
            (TensorInfo { name, ty, dims }, fill)
        };
        parts.into_iter().map(tensor).collect()
    }

    fn fill(&self, name: &str, dims: &[usize]) -> Fill {
        let gain = match name {
            // Together these make a state fade by about a twentieth at each token.
            "ssm_a" => return Fill::Constant(-0.25),
            "ssm_dt.bias" => return Fill::Constant(-2.0),
            _ if dims.len() == 1 => return Fill::Constant(1.0),
            // Untrained attention averages the tokens, until all are alike and choose the same
            // experts. So each token's own embedding must outweigh it.
            "token_embd" if self.experts.is_some() => (self.width as f32).sqrt() / 2.0,
            "attn_output" if self.experts.is_some() => 0.125,
            _ => 1.0,
        };
        Fill::Random { gain }
    }

    fn norms(&self, layer: usize) -> Vec<Part> {
        let names: &[_] = match self.family {
            Gemma3 { .. } => &[
                "attn_norm",
                "post_attention_norm",
                "ffn_norm",
                "post_ffw_norm",
            ],
            Qwen35 { .. } => &["attn_norm", "post_attention_norm"],
            _ => &["attn_norm", "ffn_norm"],
        };
        let mut norms = Vec::from_iter(names.iter().map(|&name| (name, vec![self.width])));
        if self.attends(layer) && !matches!(self.family, Llama | DeepSeek2 { .. }) {
            norms.extend(["attn_q_norm", "attn_k_norm"].map(|name| (name, vec![self.head_len])));
        }
        norms
    }

    /// What carries information from one token to another.
    fn mixer(&self, layer: usize) -> Vec<Part> {
        let &Self {
            width,
            heads,
            head_len,
            ..
        } = self;
        let (queries, keys) = (heads * head_len, self.kv_heads * head_len);
        match self.family {
            Qwen35 {
                state_heads,
                state_len,
                taps,
                ..
            } if !self.attends(layer) => {
                let inner = state_heads * state_len;
                vec![
                    ("attn_qkv", vec![width, 3 * inner]),
                    ("attn_gate", vec![width, inner]),
                    ("ssm_alpha", vec![width, state_heads]),
                    ("ssm_beta", vec![width, state_heads]),
                    ("ssm_conv1d", vec![taps, 3 * inner]),
                    ("ssm_a", vec![state_heads]),
                    ("ssm_dt.bias", vec![state_heads]),
                    ("ssm_norm", vec![state_len]),
                    ("ssm_out", vec![inner, width]),
                ]
            }
            Lfm2 { taps, .. } if !self.attends(layer) => vec![
                ("shortconv.in_proj", vec![width, 3 * width]),
                ("shortconv.conv", vec![taps, width]),
                ("shortconv.out_proj", vec![width, width]),
            ],
            DeepSeek2 { latent, turned } => vec![
                ("attn_q", vec![width, heads * (head_len + turned)]),
                ("attn_kv_a_mqa", vec![width, latent + turned]),
                ("attn_kv_a_norm", vec![latent]),
                ("attn_k_b", vec![head_len, latent, heads]),
                ("attn_v_b", vec![latent, head_len, heads]),
                ("attn_output", vec![queries, width]),
            ],
            family => {
                let gates = if matches!(family, Qwen35 { .. }) {
                    queries
                } else {
                    0
                };
                vec![
                    ("attn_q", vec![width, queries + gates]),
                    ("attn_k", vec![width, keys]),
                    ("attn_v", vec![width, keys]),
                    ("attn_output", vec![queries, width]),
                ]
            }
        }
    }

    fn feed_forward(&self, layer: usize) -> Vec<Part> {
        let gated = |[gate, up, down]: [&'static str; 3], hidden, stack: &[usize]| {
            let dims = |columns, rows| [&[columns, rows], stack].concat();
            let widening = dims(self.width, hidden);
            vec![
                (gate, widening.clone()),
                (up, widening),
                (down, dims(hidden, self.width)),
            ]
        };
        let Some(experts) = self.experts.filter(|experts| layer >= experts.dense_layers) else {
            return gated(["ffn_gate", "ffn_up", "ffn_down"], self.hidden, &[]);
        };
        let mut parts = vec![("ffn_gate_inp", vec![self.width, experts.count])];
        let routed = ["ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"];
        parts.extend(gated(routed, experts.hidden, &[experts.count]));
        if experts.shared > 0 {
            let shared = ["ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"];
            parts.extend(gated(shared, experts.shared * experts.hidden, &[]));
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::super::shape::SHAPES;
    use super::*;

    #[test]
    fn shapes_have_their_published_parameter_counts() {
        let published: [usize; 13] = [
            134_515_008,
            361_821_120,
            1_711_376_384,
            1_235_814_400,
            3_212_749_824,
            8_030_261_248,
            7_248_023_552,
            596_049_920,
            999_885_952,
            752_393_024,
            1_170_340_608,
            30_532_122_624,
            15_706_484_224,
        ];
        let count = |shape: &Shape| -> usize {
            let tensors = shape.tensors(Mix::Only(F32)).into_iter();
            tensors.map(|(t, _)| t.dims.iter().product::<usize>()).sum()
        };
        assert_eq!(Vec::from_iter(SHAPES.iter().map(count)), published);
    }

    #[test]
    fn the_usual_mix_has_the_size_that_llama_quantize_gives() {
        for (name, layers, mebibytes) in [
            ("qwen3-0.6b", 28, "372.65"),
            ("gemma-3-1b", 26, "762.49"),
            ("qwen3.5-0.8b", 24, "494.32"),
            ("lfm2-1.2b", 16, "694.76"),
            ("qwen3-30b-a3b", 2, "1130.40"),
            ("deepseek-v2-lite", 3, "1062.87"),
        ] {
            let mut shape = Shape::find(name).unwrap();
            shape.layers = layers;
            let tensors = shape.tensors(Mix::Q4KMedium).into_iter();
            let bytes: usize = tensors
                .filter_map(|(t, _)| t.ty.row_bytes(t.dims.iter().product()))
                .sum();
            assert_eq!(
                format!("{:.2}", bytes as f64 / f64::from(1 << 20)),
                mebibytes,
                "{name}"
            );
        }
    }

    #[test]
    fn every_type_fits_the_rows_of_every_shape() {
        for (shape, mix) in SHAPES.iter().flat_map(|s| Mix::all().map(move |m| (s, m))) {
            for (TensorInfo { name, ty, dims }, _) in shape.tensors(mix) {
                let fits = ty.is_supported() && ty.row_bytes(dims[0]).is_some();
                assert!(fits, "{}:{} {name}", shape.name, mix.name());
            }
        }
    }
}
