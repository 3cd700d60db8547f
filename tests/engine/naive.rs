//! The `llama` forward pass, written for clarity in f64.

use quipu::{Tensor, Token, dequantize};

use crate::common::TinyModel;

/// Radians per position for each pair, and the gain on queries and keys.
pub struct Angles<'a> {
    pub frequencies: &'a [f64],
    pub gain: f64,
}

struct Weights(Vec<(Tensor, Vec<f32>)>);

impl Weights {
    fn get(&self, name: &str) -> Option<&[f32]> {
        self.0
            .iter()
            .find(|(tensor, _)| tensor.name == name)
            .map(|(_, values)| &values[..])
    }

    fn linear(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let bias = self.get(&format!("{name}.bias"));
        let scale = self
            .get(&format!("{name}.scale"))
            .map_or(1.0, |one| f64::from(one[0]));
        let rows = self
            .get(&format!("{name}.weight"))
            .unwrap()
            .chunks(x.len())
            .enumerate();
        rows.map(|(row, weights)| {
            let sum: f64 = weights
                .iter()
                .zip(x)
                .map(|(&weight, x)| f64::from(weight) * x)
                .sum();
            sum * scale + bias.map_or(0.0, |bias| bias[row].into())
        })
        .collect()
    }

    fn norm(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let rms = (dot(x, x) / x.len() as f64 + 1e-5).sqrt();
        let gains = self.get(&format!("{name}.weight")).unwrap();
        x.iter()
            .zip(gains)
            .map(|(x, &gain)| x / rms * f64::from(gain))
            .collect()
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(sum: &mut [f64], terms: &[f64], weight: f64) {
    sum.iter_mut()
        .zip(terms)
        .for_each(|(sum, term)| *sum += term * weight);
}

fn rotate(mut heads: Vec<f64>, head_size: usize, position: usize, angles: &Angles) -> Vec<f64> {
    for head in heads.chunks_mut(head_size) {
        for (pair, frequency) in head.chunks_mut(2).zip(angles.frequencies) {
            let (sin, cos) = (position as f64 * frequency).sin_cos();
            let (x, y) = (pair[0] * angles.gain, pair[1] * angles.gain);
            pair.copy_from_slice(&[x * cos - y * sin, x * sin + y * cos]);
        }
    }
    heads
}

/// The cache holds f16.
fn cached(values: Vec<f64>) -> Vec<f64> {
    let round = |value| half::f16::from_f64(value).to_f64();
    values.into_iter().map(round).collect()
}

fn attend(tiny: &TinyModel, queries: &[f64], past: &[(Vec<f64>, Vec<f64>)]) -> Vec<f64> {
    let size = tiny.head_size;
    let mut out = vec![0.0; queries.len()];
    for (head, (query, out)) in queries.chunks(size).zip(out.chunks_mut(size)).enumerate() {
        let start = head / (tiny.heads / tiny.kv_heads) * size;
        let weight = |keys: &[f64]| (dot(query, &keys[start..]) / (size as f64).sqrt()).exp();
        let total: f64 = past.iter().map(|(keys, _)| weight(keys)).sum();
        past.iter()
            .for_each(|(keys, values)| add(out, &values[start..], weight(keys) / total));
    }
    out
}

/// The logits after each token.
pub fn logits(tiny: &TinyModel, tokens: &[Token], angles: &Angles) -> Vec<Vec<f64>> {
    let with_values = |tensor: Tensor| {
        let mut values = vec![0.0; tensor.dims.iter().product()];
        dequantize(tensor.ty, &tensor.data, &mut values).unwrap();
        (tensor, values)
    };
    let weights = Weights(tiny.tensors().into_iter().map(with_values).collect());
    let mut caches = vec![Vec::new(); tiny.layers];
    let step = |(position, &token): (usize, &Token)| {
        let embedding = weights
            .get("token_embd.weight")
            .unwrap()
            .chunks(tiny.embedding)
            .nth(token as usize);
        let mut x: Vec<f64> = embedding
            .unwrap()
            .iter()
            .map(|&value| value.into())
            .collect();
        for (layer, cache) in caches.iter_mut().enumerate() {
            let linear = |name: &str, x: &[f64]| weights.linear(&format!("blk.{layer}.{name}"), x);
            let normed = weights.norm(&format!("blk.{layer}.attn_norm"), &x);
            let turned = |name| rotate(linear(name, &normed), tiny.head_size, position, angles);
            cache.push((cached(turned("attn_k")), cached(linear("attn_v", &normed))));
            add(
                &mut x,
                &linear("attn_output", &attend(tiny, &turned("attn_q"), cache)),
                1.0,
            );

            let normed = weights.norm(&format!("blk.{layer}.ffn_norm"), &x);
            let pairs = linear("ffn_gate", &normed)
                .into_iter()
                .zip(linear("ffn_up", &normed));
            let gated: Vec<f64> = pairs
                .map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up)
                .collect();
            add(&mut x, &linear("ffn_down", &gated), 1.0);
        }
        weights.linear(
            if tiny.tied { "token_embd" } else { "output" },
            &weights.norm("output_norm", &x),
        )
    };
    tokens.iter().enumerate().map(step).collect()
}
