//! The `llama` family against a naive forward pass.

use quipu::{Context, ContextOptions, RopeScaling, Tensor, TensorType, Token};

use crate::common::{TinyModel, f32_tensor, weights_of_any_type};
use crate::load;
use crate::naive::{self, Angles};

/// Both passes round their cache to f16, but a value near a tie may go either way.
const CLOSE: f64 = 5e-4;

fn tokens(count: usize) -> Vec<Token> {
    let mut rng = fastrand::Rng::with_seed(8);
    (0..count).map(|_| rng.u32(..256)).collect()
}

fn logits(tiny: &TinyModel, options: &ContextOptions, count: usize) -> Vec<f32> {
    let mut context = Context::new(&load(tiny), options).unwrap();
    context.decode_with_outputs(&tokens(count), count).unwrap();
    context.logits().to_vec()
}

/// The worst relative L2 distance of any token's logits from the naive ones.
fn distance(tiny: &TinyModel, options: &ContextOptions, count: usize, angles: &Angles) -> f64 {
    let (ours, expected) = (
        logits(tiny, options, count),
        naive::logits(tiny, &tokens(count), angles),
    );
    let distances = ours
        .chunks(tiny.vocabulary)
        .zip(&expected)
        .map(|(ours, expected)| {
            let error: f64 = ours
                .iter()
                .zip(expected)
                .map(|(&a, b)| (f64::from(a) - b).powi(2))
                .sum();
            (error / expected.iter().map(|x| x * x).sum::<f64>()).sqrt()
        });
    distances.max_by(f64::total_cmp).map(f64::abs).unwrap()
}

fn plain_distance(tiny: &TinyModel, turned: usize, count: usize) -> f64 {
    let frequencies: Vec<f64> = (0..turned / 2)
        .map(|pair| 1e4_f64.powf(-2.0 * pair as f64 / turned as f64))
        .collect();
    distance(
        tiny,
        &ContextOptions::default(),
        count,
        &Angles {
            frequencies: &frequencies,
            gain: 1.0,
        },
    )
}

#[test]
fn any_arrangement_of_heads() {
    for (heads, kv_heads, head_size, tied) in [
        (4, 4, 16, false),
        (4, 2, 64, true),
        (5, 1, 10, false),
        (28, 4, 6, true),
        (1, 1, 100, false),
        (2, 1, 128, false),
    ] {
        let tiny = TinyModel {
            heads,
            kv_heads,
            head_size,
            tied,
            embedding: 52,
            feed_forward: 70,
            context: 300,
            ..TinyModel::default()
        };
        let distance = plain_distance(&tiny, head_size, 300);
        assert!(distance < CLOSE, "{heads} heads of {head_size}: {distance}");
    }
}

#[test]
fn biases_and_partial_rotation() {
    let mut tiny = TinyModel::default().with_key("llama.rope.dimension_count", 8_u32);
    let mut rng = fastrand::Rng::with_seed(9);
    for tensor in tiny
        .tensors()
        .iter()
        .filter(|tensor| tensor.name.starts_with("blk") && tensor.dims.len() == 2)
    {
        let bias: Vec<f32> = (0..tensor.dims[1]).map(|_| rng.f32() - 0.5).collect();
        tiny = tiny.with_tensor(f32_tensor(
            &tensor.name.replace("weight", "bias"),
            &[bias.len()],
            &bias,
        ));
    }
    assert!(plain_distance(&tiny, 8, 40) < CLOSE);
}

#[test]
fn each_matrix_may_have_a_scale_that_comes_before_its_bias() {
    for (ty, bound) in [(TensorType::F32, CLOSE), (TensorType::NVFP4, 0.05)] {
        let mut tiny = TinyModel {
            layers: 1,
            feed_forward: 128,
            weights: weights_of_any_type(ty),
            ..TinyModel::default()
        };
        let mut rng = fastrand::Rng::with_seed(10);
        for tensor in tiny.tensors() {
            if tensor.dims.len() < 2 || tensor.name.starts_with("token_embd") {
                continue;
            }
            let beside = |kind, values: &[f32]| {
                f32_tensor(
                    &tensor.name.replace("weight", kind),
                    &[values.len()],
                    values,
                )
            };
            tiny = tiny
                .with_tensor(beside("scale", &[0.25 + rng.f32() / 2.0]))
                .with_tensor(beside("input_scale", &[3.0]));
            if tensor.name.starts_with("blk") {
                tiny = tiny.with_tensor(beside("bias", &vec![0.5; tensor.dims[1]]));
            }
        }
        let distance = plain_distance(&tiny, 16, 20);
        assert!(distance < bound, "{ty}: {distance}");
    }
}

#[test]
fn matrices_of_different_types_share_one_input() {
    let tiny = TinyModel {
        layers: 1,
        embedding: 256,
        feed_forward: 256,
        head_size: 64,
        ..TinyModel::default()
    };
    let tiny = tiny.with_weights(|name, dims, rng| {
        let ty = match name.split('.').nth(2) {
            Some("attn_q" | "ffn_up") => TensorType::Q4_K,
            Some("attn_k" | "ffn_gate") => TensorType::Q5_0,
            Some("attn_v") => TensorType::BF16,
            _ => TensorType::Q6_K,
        };
        weights_of_any_type(ty)(name, dims, rng)
    });
    // Activations are rounded to eight bits here.
    let distance = plain_distance(&tiny, 64, 20);
    assert!(distance < 0.05, "{distance}");
}

#[test]
fn stacked_projections_equal_separate_ones() {
    let apart = TinyModel {
        layers: 1,
        ..TinyModel::default()
    };
    let names = ["q", "k", "v"].map(|part| format!("blk.0.attn_{part}.weight"));
    let parts = apart
        .tensors()
        .into_iter()
        .filter(|tensor| names.contains(&tensor.name));
    let data: Vec<u8> = parts.flat_map(|tensor| tensor.data.to_vec()).collect();
    let stack = Tensor {
        name: "blk.0.attn_qkv.weight".into(),
        ty: TensorType::F32,
        dims: vec![64, 128],
        data: data.into(),
    };
    let stacked = TinyModel {
        layers: 1,
        omitted: names.to_vec(),
        ..TinyModel::default()
    }
    .with_tensor(stack);
    let options = ContextOptions::default();
    assert_eq!(logits(&stacked, &options, 9), logits(&apart, &options, 9));
}

// From `transformers` 5.17 for heads of 16, a base of 1,000, a factor of 4 and an original length of 256.
const PLAIN: [f64; 8] = [
    1.0,
    0.4216965,
    0.1778279,
    0.07498942,
    0.03162278,
    0.01333521,
    0.005623413,
    0.002371374,
];
const LINEAR: [f64; 8] = [
    0.25,
    0.1054241,
    0.04445698,
    0.01874735,
    0.007905695,
    0.003333804,
    0.001405853,
    0.0005928435,
];
const YARN: [f64; 8] = [
    1.0,
    0.358442,
    0.1244796,
    0.04124418,
    0.01264911,
    0.003333804,
    0.001405853,
    0.0005928435,
];
/// With betas of 8 and 2, and no truncation.
const NARROW_YARN: [f64; 8] = [
    1.0,
    0.4216965,
    0.1682958,
    0.03593872,
    0.007905695,
    0.003333804,
    0.001405853,
    0.0005928435,
];
const LLAMA_3: [f64; 8] = [
    1.0,
    0.4216965,
    0.1778279,
    0.0572796,
    0.01018592,
    0.003333804,
    0.001405853,
    0.0005928435,
];
const YARN_GAIN: f64 = 1.138629436111989;

#[test]
fn rope_scaling_from_the_file_or_the_caller() {
    let base = || {
        TinyModel {
            context: 1024,
            ..TinyModel::default()
        }
        .with_key("llama.rope.freq_base", 1000_f32)
    };
    let scaled = |kind: &str| {
        (base()
            .with_key("llama.rope.scaling.type", kind)
            .with_key("llama.rope.scaling.factor", 4_f32))
        .with_key("llama.rope.scaling.original_context_length", 256_u32)
    };
    let narrow = (scaled("yarn").with_key("llama.rope.scaling.yarn_truncate", false))
        .with_key("llama.rope.scaling.yarn_beta_fast", 8_f32)
        .with_key("llama.rope.scaling.yarn_beta_slow", 2_f32);
    let divisors: Vec<f32> = PLAIN
        .iter()
        .zip(LLAMA_3)
        .map(|(plain, scaled)| (plain / scaled) as f32)
        .collect();
    let as_filed = ContextOptions::default();
    let mut yarn = ContextOptions::default();
    (yarn.rope_scaling, yarn.rope_base) = (Some(RopeScaling::Yarn), Some(1000.0));
    (yarn.rope_factor, yarn.yarn_original_len) = (Some(4.0), Some(256));

    let cases = [
        (scaled("none"), &as_filed, PLAIN, 1.0),
        (scaled("linear"), &as_filed, LINEAR, 1.0),
        (
            base().with_key("llama.rope.scale_linear", 4_f32),
            &as_filed,
            LINEAR,
            1.0,
        ),
        (scaled("yarn"), &as_filed, YARN, YARN_GAIN),
        (narrow, &as_filed, NARROW_YARN, YARN_GAIN),
        (
            base().with_tensor(f32_tensor("rope_freqs.weight", &[8], &divisors)),
            &as_filed,
            LLAMA_3,
            1.0,
        ),
        (TinyModel::default(), &yarn, YARN, YARN_GAIN),
    ];
    for (index, (tiny, options, frequencies, gain)) in cases.iter().enumerate() {
        let distance_from =
            |frequencies, gain| distance(tiny, options, 100, &Angles { frequencies, gain });
        let distance = distance_from(frequencies, *gain);
        assert!(distance < CLOSE, "case {index}: {distance}");
        assert!(
            index == 0 || distance_from(&PLAIN, *gain) > 10.0 * CLOSE,
            "case {index} shows nothing"
        );
    }
}
