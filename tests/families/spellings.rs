//! Published files lay the same model out in other ways than our converter does.

use quipu::{Context, ContextOptions};

use crate::editable::{Editable, outputs};
use crate::fixture::{Fixture, logits};

/// The relative L2 change in a fixture's outputs when `respell` is applied to each layer's prefix.
fn change(name: &str, respell: impl Fn(&mut Editable, &str)) -> f32 {
    let mut file = Editable::new(name);
    let run = |file: &Editable| outputs(&file.load().unwrap(), 40, 40).unwrap();
    let (before, original) = (run(&file), file.clone());
    for layer in 0..file.size("block_count") {
        respell(&mut file, &format!("blk.{layer}"));
    }
    let names = |file: &Editable| {
        file.tensors
            .iter()
            .map(|tensor| tensor.name.clone())
            .collect::<Vec<_>>()
    };
    assert!(
        names(&file) != names(&original) || file.metadata != original.metadata,
        "{name} is as it was"
    );
    let error: f32 = before
        .iter()
        .zip(run(&file))
        .map(|(a, b)| (a - b).powi(2))
        .sum();
    (error / before.iter().map(|a| a * a).sum::<f32>()).sqrt()
}

/// Replaces some matrices with one that has all their rows, if the layer has the last of them.
fn stack(file: &mut Editable, layer: &str, parts: &[&str], name: &str) {
    let full = |part: &str| format!("{layer}.{part}.weight");
    if file
        .tensors
        .iter()
        .any(|tensor| tensor.name == full(parts[parts.len() - 1]))
    {
        let parts = parts.iter().map(|part| file.take(&full(part)).unwrap());
        let (dims, values): (Vec<_>, Vec<_>) = parts.unzip();
        let rows = dims.iter().map(|dims| dims[1]).sum();
        file.put(&full(name), &[dims[0][0], rows], &values.concat());
    }
}

#[test]
fn stacked_projections() {
    let qkv = |file: &mut Editable, layer: &str| {
        stack(file, layer, &["attn_q", "attn_k", "attn_v"], "attn_qkv")
    };
    // The biases of qwen2 and bert stay apart.
    for name in ["qwen2", "qwen35", "gemma4", "bert"] {
        assert_eq!(change(name, qkv), 0.0, "{name}");
    }
    let delta_rule = |file: &mut Editable, layer: &str| {
        stack(file, layer, &["attn_qkv", "attn_gate"], "attn_qkv_gate");
        stack(file, layer, &["ssm_beta", "ssm_alpha"], "ssm_beta_alpha");
    };
    assert_eq!(change("qwen35", delta_rule), 0.0);
}

#[test]
fn a_tensor_for_each_expert() {
    let apart = |file: &mut Editable, layer: &str| {
        for part in ["gate", "up", "down"] {
            let (dims, values) = file
                .take(&format!("{layer}.ffn_{part}_exps.weight"))
                .unwrap();
            for (expert, values) in values.chunks(dims[0] * dims[1]).enumerate() {
                file.put(
                    &format!("{layer}.ffn_{part}.{expert}.weight"),
                    &dims[..2],
                    values,
                );
            }
        }
    };
    assert_eq!(change("mixtral", apart), 0.0);
}

#[test]
fn latent_attention_with_one_projection_for_keys_and_values() {
    let unsplit = |file: &mut Editable, layer: &str| {
        let (key_dims, keys) = file.take(&format!("{layer}.attn_k_b.weight")).unwrap();
        let (value_dims, values) = file.take(&format!("{layer}.attn_v_b.weight")).unwrap();
        let ([still, latent, heads], value_len) = (key_dims.try_into().unwrap(), value_dims[1]);
        let mut both = Vec::new();
        for (keys, values) in keys
            .chunks(still * latent)
            .zip(values.chunks(latent * value_len))
        {
            both.extend((0..still).flat_map(|row| keys[row..].iter().step_by(still)));
            both.extend_from_slice(values);
        }
        let dims = [latent, heads * (still + value_len)];
        file.put(&format!("{layer}.attn_kv_b.weight"), &dims, &both);
        let key_len = still + file.size("rope.dimension_count");
        for (key, size) in [
            ("key_length", key_len),
            ("value_length", value_len),
            ("head_count_kv", heads),
        ] {
            file.set(&format!("attention.{key}"), size as u32);
            file.unset(&format!("attention.{key}_mla"));
        }
    };
    // The cache now rounds other numbers, so this needs a text where no choice of experts is close.
    let (fixture, mut file) = (Fixture::read("deepseek2"), Editable::new("deepseek2"));
    for layer in 0..file.size("block_count") {
        unsplit(&mut file, &format!("blk.{layer}"));
    }
    let mut context = Context::new(&file.load().unwrap(), &ContextOptions::default()).unwrap();
    let error = fixture.worst_error(&logits(&mut context, &fixture.tokens[0]));
    assert!(error < 0.003, "{error}");
}

#[test]
fn tensors_that_nothing_uses() {
    let cases: [(&str, &[&str]); 4] = [
        (
            "gemma4",
            &["blk.5.attn_k", "blk.5.attn_v", "blk.5.attn_k_norm"],
        ),
        ("bert", &["cls"]),
        ("qwen3-embedding", &["output"]),
        ("deepseek2", &["blk.0.attn_kv_b"]),
    ];
    for (name, unused) in cases {
        let add = |file: &mut Editable, _: &str| {
            for name in unused {
                file.put(&format!("{name}.weight"), &[1], &[f32::NAN]);
            }
        };
        assert_eq!(change(name, add), 0.0, "{name}");
    }
    let drafting = |file: &mut Editable, _: &str| {
        file.set("block_count", 4_u32);
        file.set("nextn_predict_layers", 1_u32);
        file.put("blk.3.nextn.enorm.weight", &[64], &[1.0]);
    };
    assert_eq!(change("deepseek2", drafting), 0.0);
}

#[test]
fn keys_that_older_files_lack() {
    for (name, key) in [
        ("gemma3-27b", "attention.scale"),
        ("smollm3", "attention.rope_pattern"),
        ("qwen35", "attention.recurrent_layers"),
        ("deepseek2", "expert_gating_func"),
    ] {
        assert!(change(name, |file, _| file.unset(key)) < 0.003, "{name}");
    }
}

#[test]
fn a_scale_or_a_period_that_is_not_the_familys_own_is_honoured() {
    assert!(change("qwen3", |file, _| file.set("attention.scale", 1_f32)) > 0.03);
    let period = |period: u32| {
        change("gemma3", move |file, _| {
            file.set("attention.sliding_window_pattern", period)
        })
    };
    assert!(period(6) == 0.0 && period(2) > 0.03);
}
