//! The spellings and layouts that the reference models in `tests/families` do not use.

use std::fs;

use quipu::ErrorKind::{self, Io, Malformed, Unsupported};
use quipu::TensorType::{F32, Q8_0};
use quipu::{Gguf, Result};
use serde_json::{Value, json};

use crate::assert_fails;
use crate::checkpoint::{
    Checkpoint, EMBEDDING, FEED_FORWARD, HEAD_SIZE, HEADS, assert_settings, convert_folder, floats,
    interleave_halves, settings, transposed,
};

const EXPERTS: usize = 3;

#[track_caller]
fn assert_same_model(first: &Checkpoint, second: &Checkpoint) -> Gguf {
    let [first, second] = [first, second].map(|checkpoint| checkpoint.convert(F32).unwrap());
    assert_eq!(settings(&first), settings(&second));
    assert!(first.tensors() == second.tensors());
    second
}

/// `base` with experts named `apart.N.name`, and with the same ones fused in the module `fused`.
fn with_experts(base: &Checkpoint, apart: &str, names: [&str; 3], fused: &str) -> [Checkpoint; 2] {
    let (mut one_by_one, mut together) = (base.clone(), base.clone());
    for layer in ["model.layers.0", "model.layers.1"] {
        for (stack, names, [rows, columns]) in [
            ("gate_up_proj", &names[..2], [FEED_FORWARD, EMBEDDING]),
            ("down_proj", &names[2..], [EMBEDDING, FEED_FORWARD]),
        ] {
            let mut values = Vec::new();
            for expert in 0..EXPERTS {
                for name in names {
                    let name = format!("{layer}.{apart}.{expert}.{name}.weight");
                    one_by_one.add(&name, &[rows, columns]);
                    values.extend(one_by_one.values(&name));
                }
            }
            let shape = vec![EXPERTS, names.len() * rows, columns];
            together
                .tensors
                .insert(format!("{layer}.{fused}.{stack}"), (shape, values));
        }
    }
    [one_by_one, together]
}

#[test]
fn experts_may_be_stored_one_by_one_or_fused() {
    let mut base = Checkpoint::new();
    base.remove("mlp");
    base.add_to_layers("mlp.gate.weight", &[EXPERTS, EMBEDDING]);
    base.configure(json!({
        "architectures": ["MixtralForCausalLM"], "num_local_experts": EXPERTS, "num_experts_per_tok": 2,
    }));
    let [mut apart, fused] = with_experts(
        &base,
        "block_sparse_moe.experts",
        ["w1", "w3", "w2"],
        "mlp.experts",
    );
    apart.rename(|name| name.replace("mlp.gate", "block_sparse_moe.gate"));
    let file = assert_same_model(&apart, &fused);
    let up = |expert| format!("model.layers.1.block_sparse_moe.experts.{expert}.w3.weight");
    let expected = [0, 1, 2].map(|expert| apart.values(&up(expert))).concat();
    let shape = vec![EXPERTS, FEED_FORWARD, EMBEDDING];
    assert!(floats(&file, "blk.1.ffn_up_exps.weight") == (shape, expected));
    let quantized = fused.convert(Q8_0).unwrap();
    let types = ["inp", "exps"].map(|name| {
        quantized
            .tensor(&format!("blk.0.ffn_gate_{name}.weight"))
            .unwrap()
            .ty
    });
    assert_eq!(types, [F32, Q8_0]);
    apart.remove(&up(2));
    assert_fails(apart.convert(F32), Malformed, &[&up(2), "[80, 64]"]);

    let names = ["gate_proj", "up_proj", "down_proj"];
    base.add_head_norms();
    base.configure(
        json!({"architectures": ["Qwen3MoeForCausalLM"], "moe_intermediate_size": FEED_FORWARD}),
    );
    let [apart, fused] = with_experts(&base, "mlp.experts", names, "mlp.experts");
    assert_settings(
        &assert_same_model(&apart, &fused),
        &[("expert_weights_norm", "false")],
    );

    let mut base = gemma4();
    base.configure(json!({
        "enable_moe_block": true, "num_experts": EXPERTS, "top_k_experts": 2, "moe_intermediate_size": FEED_FORWARD,
    }));
    base.add_to_layers("router.proj.weight", &[EXPERTS, EMBEDDING]);
    base.add_to_layers("router.per_expert_scale", &[EXPERTS]);
    base.add_to_layers("router.scale", &[EMBEDDING]);
    for (side, number) in [("post", 1), ("pre", 2), ("post", 2)] {
        base.add_to_layers(
            &format!("{side}_feedforward_layernorm_{number}.weight"),
            &[EMBEDDING],
        );
    }
    let [apart, fused] = with_experts(&base, "experts", names, "experts");
    assert_same_model(&apart, &fused);
}

#[test]
fn mistral_keeps_a_window_that_a_text_can_reach() {
    for (class, window, expected) in [
        ("Mistral", 8, Some("8")),
        ("Mistral", 512, None),
        ("Llama", 8, None),
    ] {
        let mut checkpoint = Checkpoint::new();
        checkpoint.configure(
            json!({"architectures": [format!("{class}ForCausalLM")], "sliding_window": window}),
        );
        let settings = settings(&checkpoint.convert(F32).unwrap());
        assert_eq!(
            settings.get("attention.sliding_window").map(String::as_str),
            expected
        );
    }
}

#[test]
fn gemma3_reads_both_spellings_and_every_wrapper() {
    let mut older = Checkpoint::gemma();
    older.configure(json!({
        "rope_local_base_freq": 300, "rope_scaling": {"rope_type": "linear", "factor": 8},
        "sliding_window_pattern": 2, "query_pre_attn_scalar": 64,
    }));
    let mut text = older.json["config.json"].clone();
    for key in [
        "architectures",
        "rope_theta",
        "rope_local_base_freq",
        "rope_scaling",
        "sliding_window_pattern",
    ] {
        text.as_object_mut().unwrap().remove(key);
    }
    text["layer_types"] = json!(["sliding_attention", "full_attention"]);
    text["rope_parameters"] = json!({
        "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 500_000},
        "sliding_attention": {"rope_type": "default", "rope_theta": 300},
    });
    for wrapper in ["language_model.model.", "model.language_model."] {
        let mut newer = older.clone();
        *newer.edit("config.json") = json!({
            "architectures": ["Gemma3ForConditionalGeneration"], "text_config": text, "eos_token_id": 262,
        });
        newer.rename(|name| name.replace("model.", wrapper));
        newer.add(
            "model.vision_tower.encoder.layers.0.mlp.fc1.weight",
            &[4, 4],
        );
        let file = assert_same_model(&older, &newer);
        assert_settings(
            &file,
            &[
                ("attention.scale", "0.125"),
                ("attention.sliding_window", "4096"),
                ("attention.sliding_window_pattern", "true false"),
                ("rope.freq_base", "500000"),
                ("rope.freq_base_swa", "300"),
                ("rope.scaling.factor", "8"),
            ],
        );
        let end: u32 = file
            .metadata()
            .require("tokenizer.ggml.eos_token_id")
            .unwrap();
        assert_eq!(end, 262);

        let name = format!("{wrapper}layers.1.self_attn.k_norm.weight");
        newer.add(&name, &[7]);
        assert_fails(newer.convert(F32), Malformed, &[&name, "[7]", "[32]"]);
        newer.remove(&name);
        assert_fails(newer.convert(F32), Malformed, &[&name, "missing", "[32]"]);
        newer.add("model.norm.weight", &[EMBEDDING]);
        assert_fails(
            newer.convert(F32),
            Malformed,
            &["'model.norm.weight'", "two names"],
        );
    }
}

/// A sliding layer, then a full one with larger heads whose keys are its values.
fn gemma4() -> Checkpoint {
    let mut checkpoint = Checkpoint::gemma();
    checkpoint.configure(json!({
        "architectures": ["Gemma4ForCausalLM"], "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": true, "global_head_dim": 16, "num_global_key_value_heads": 1,
    }));
    checkpoint.remove("1.self_attn");
    for (name, shape) in [
        ("q_proj", &[HEADS * 16, EMBEDDING][..]),
        ("k_proj", &[16, EMBEDDING]),
        ("o_proj", &[EMBEDDING, HEADS * 16]),
        ("q_norm", &[16]),
        ("k_norm", &[16]),
    ] {
        checkpoint.add(&format!("model.layers.1.self_attn.{name}.weight"), shape);
    }
    checkpoint
}

#[test]
fn gemma4_may_list_the_layers_that_differ() {
    let mut listed = gemma4();
    listed.configure(json!({
        "global_head_dim": null, "num_global_key_value_heads": null,
        "per_layer_config": {"01": {"head_dim": 16, "num_key_value_heads": 1}},
    }));
    let file = assert_same_model(&gemma4(), &listed);
    assert_settings(
        &file,
        &[
            ("attention.head_count_kv", "2 1"),
            ("attention.key_length", "16"),
            ("attention.key_length_swa", "32"),
            ("rope.freq_base", "1000000"),
            ("rope.freq_base_swa", "10000"),
        ],
    );
    let divisors = floats(&file, "rope_freqs.weight").1;
    assert_eq!(divisors, [&[1.0; 2][..], &[1e30; 6]].concat());
}

#[test]
fn deepseek_pairs_its_halves_and_leaves_out_its_drafting_layer() {
    let (still, rank, value) = (8, 24, 6);
    let mut checkpoint = Checkpoint::new();
    checkpoint.configure(json!({
        "architectures": ["DeepseekV3ForCausalLM"], "q_lora_rank": null, "kv_lora_rank": rank,
        "qk_nope_head_dim": still, "qk_rope_head_dim": HEAD_SIZE, "v_head_dim": value, "rope_interleave": false,
    }));
    checkpoint.remove("self_attn");
    for (name, shape) in [
        ("q_proj", &[HEADS * (still + HEAD_SIZE), EMBEDDING][..]),
        ("kv_a_proj_with_mqa", &[rank + HEAD_SIZE, EMBEDDING]),
        ("kv_a_layernorm", &[rank]),
        ("kv_b_proj", &[HEADS * (still + value), rank]),
        ("o_proj", &[EMBEDDING, HEADS * value]),
    ] {
        checkpoint.add_to_layers(&format!("self_attn.{name}.weight"), shape);
    }
    checkpoint.add("model.layers.2.eh_proj.weight", &[EMBEDDING, 2 * EMBEDDING]);
    let file = checkpoint.convert(F32).unwrap();
    let stored = |name| checkpoint.values(&format!("model.layers.1.self_attn.{name}.weight"));
    for (source, target, kept) in [
        ("q_proj", "q", still),
        ("kv_a_proj_with_mqa", "kv_a_mqa", rank),
    ] {
        let mut expected = Vec::new();
        for head in stored(source).chunks((kept + HEAD_SIZE) * EMBEDDING) {
            let (kept, turned) = head.split_at(kept * EMBEDDING);
            expected.extend([kept, &interleave_halves(turned, EMBEDDING)].concat());
        }
        assert!(
            floats(&file, &format!("blk.1.attn_{target}.weight")).1 == expected,
            "{target}"
        );
    }
    let heads = stored("kv_b_proj").chunks((still + value) * rank);
    let keys = heads.flat_map(|head| transposed(&head[..still * rank], rank));
    assert!(floats(&file, "blk.1.attn_k_b.weight") == (vec![HEADS, rank, still], keys.collect()));

    checkpoint.add("model.layers.3.eh_proj.weight", &[1]);
    assert_fails(
        checkpoint.convert(F32),
        Unsupported,
        &["layers.3.", "no place"],
    );
}

fn reference_config(name: &str) -> Value {
    let path = format!(
        "{}/tests/families/fixtures/{name}.json",
        env!("CARGO_MANIFEST_DIR")
    );
    let fixture: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    fixture["files"]["config.json"].clone()
}

fn text_settings(config: &mut Value) -> &mut Value {
    match config.get("text_config") {
        Some(_) => &mut config["text_config"],
        None => config,
    }
}

/// Settings are judged before the weights are missed.
fn convert_settings(dir: &tempfile::TempDir, config: &Value) -> Result<Gguf> {
    fs::write(dir.path().join("config.json"), config.to_string()).unwrap();
    convert_folder(dir.path(), F32)
}

#[test]
fn settings_that_gguf_cannot_hold_are_named() {
    let yarn = json!({"type": "yarn", "factor": 4, "mscale": 1, "mscale_all_dim": 0.5});
    #[rustfmt::skip]
    let cases: &[(&str, Value, ErrorKind, &str)] = &[
        ("qwen2",           json!({"use_sliding_window": true, "sliding_window": 8, "max_window_layers": 1, "layer_types": null}), Unsupported, "use_sliding_window"),
        ("qwen3",           json!({"is_causal": false}),                    Unsupported, "is_causal"),
        ("qwen3",           json!({"partial_rotary_factor": 0.5}),          Unsupported, "partial_rotary_factor"),
        ("qwen3",           json!({"rope_scaling": {"type": "llama3"}}),    Unsupported, "llama3"),
        ("qwen3moe",        json!({"mlp_only_layers": [0]}),                Unsupported, "mlp_only_layers"),
        ("qwen3moe",        json!({"num_experts_per_tok": 1000}),           Malformed,   "num_experts_per_tok"),
        ("qwen35",          json!({"linear_value_head_dim": 6}),            Unsupported, "linear_value_head_dim"),
        ("qwen35",          json!({"layer_types": ["linear_attention"]}),   Malformed,   "layer_types"),
        ("gemma2",          json!({"final_logit_softcapping": null}),       Unsupported, "final_logit_softcapping"),
        ("gemma2",          json!({"tie_word_embeddings": false}),          Unsupported, "tie_word_embeddings"),
        ("gemma3",          json!({"hidden_activation": "relu"}),           Unsupported, "relu"),
        ("gemma3",          json!({"attn_logit_softcapping": 50}),          Unsupported, "attn_logit_softcapping"),
        ("gemma4",          json!({"use_bidirectional_attention": "all"}),  Unsupported, "use_bidirectional_attention"),
        ("gemma4",          json!({"num_kv_shared_layers": 6}),             Malformed,   "num_kv_shared_layers"),
        ("gemma4",          json!({"per_layer_config": {"0": {"sliding_window": 2}}}), Unsupported, "per_layer_config"),
        ("lfm2",            json!({"conv_bias": true}),                     Unsupported, "conv_bias"),
        ("mistral3",        json!({"model_type": "mistral4"}),              Unsupported, "mistral4"),
        ("phi3",            json!({"rope_scaling": {"type": "su", "long_factor": [1]}}), Malformed, "long_factor"),
        ("deepseek2",       json!({"rope_scaling": yarn}),                  Unsupported, "mscale"),
        ("deepseek2",       json!({"n_group": 5}),                          Malformed,   "n_group"),
        ("deepseek2-lite",  json!({"norm_topk_prob": true}),                Unsupported, "norm_topk_prob"),
        ("bert",            json!({"position_embedding_type": "rotary"}),   Unsupported, "position_embedding_type"),
        ("xlm-roberta",     json!({"max_position_embeddings": 2}),          Malformed,   "max_position_embeddings"),
    ];
    let dir = tempfile::tempdir().unwrap();
    for (name, changes, kind, word) in cases {
        let mut config = reference_config(name);
        assert_fails(convert_settings(&dir, &config), Io, &["model.safetensors"]);
        for (key, value) in changes.as_object().unwrap() {
            text_settings(&mut config)[key] = value.clone();
        }
        assert_fails(
            convert_settings(&dir, &config),
            *kind,
            &["config.json", word],
        );
    }
}

#[test]
fn no_setting_of_any_family_causes_a_panic() {
    #[rustfmt::skip]
    let values = [
        json!(null), json!(0), json!(1), json!(3), json!(-1), json!(0.001), json!(1 << 20), json!(u32::MAX),
        json!(1e300), json!(true), json!("a\nb"), json!([]), json!([0]), json!({}),
    ];
    let mut rng = fastrand::Rng::with_seed(4);
    let dir = tempfile::tempdir().unwrap();
    Checkpoint::new().write(dir.path());
    for name in "qwen3moe qwen35 gemma2 gemma3 gemma4 gemma4-experts lfm2 smollm3 mistral3 mixtral phi3-long deepseek2 xlm-roberta".split(' ') {
        let original = reference_config(name);
        for _ in 0..100 {
            let mut config = original.clone();
            for _ in 0..2 {
                let mut setting = text_settings(&mut config);
                while setting.as_object().is_some_and(|part| !part.is_empty()) {
                    setting = rng.choice(setting.as_object_mut().unwrap().values_mut()).unwrap();
                }
                *setting = rng.choice(&values).unwrap().clone();
            }
            // The weights are another family's, so every attempt has to end in an error.
            let error = convert_settings(&dir, &config).err().unwrap();
            assert!(matches!(error.kind(), Malformed | Unsupported), "{error}");
            assert!(!error.message().contains('\n'), "{error}");
        }
    }
}
