//! The converter's tensors and settings, and what it refuses.

use std::fs;

use quipu::ErrorKind::{self, InvalidArgument, Io, Malformed, Truncated, Unsupported};
use quipu::TensorType::{BF16, F16, F32, Q4_K, Q8_0};
use quipu::tools::{convert, quantize};
use quipu::{Gguf, TensorType};
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::assert_fails;
use crate::checkpoint::{
    Checkpoint, EMBEDDING, HEAD_SIZE, LAYER, convert_folder, interleave_halves,
};

#[track_caller]
fn assert_converted(
    file: &Gguf,
    target: &str,
    (shape, values): &(Vec<usize>, Vec<f32>),
    ty: TensorType,
) {
    let tensor = file.tensor(target).unwrap();
    assert!(tensor.dims.iter().rev().eq(shape), "{target}");
    let ty = match shape.len() {
        1 => F32,
        _ if ty == Q8_0 && target.contains("ffn_down") => F16,
        _ => ty,
    };
    let values = match target.contains("attn_q") || target.contains("attn_k") {
        true => interleave_halves(values, values.len() / shape[0]),
        false => values.clone(),
    };
    let mut expected = vec![0; ty.row_bytes(values.len()).unwrap()];
    quantize(ty, &values, &mut expected).unwrap();
    assert!(
        tensor.ty == ty && *tensor.data == expected,
        "{target} as {ty}"
    );
}

#[test]
fn every_stored_type_becomes_every_output_type() {
    let mut checkpoint = Checkpoint::new();
    let mut names = vec![
        (
            "model.embed_tokens.weight".to_owned(),
            "token_embd.weight".to_owned(),
        ),
        ("model.norm.weight".into(), "output_norm.weight".into()),
        ("lm_head.weight".into(), "output.weight".into()),
    ];
    for layer in 0..2 {
        for (source, target, shape) in LAYER {
            let (source, target) = (
                format!("model.layers.{layer}.{source}"),
                format!("blk.{layer}.{target}"),
            );
            names.push((format!("{source}.weight"), format!("{target}.weight")));
            if layer == 1 && shape.len() == 2 {
                checkpoint.add(&format!("{source}.bias"), &shape[..1]);
                names.push((format!("{source}.bias"), format!("{target}.bias")));
            }
        }
    }
    checkpoint.add(
        "model.layers.0.self_attn.rotary_emb.inv_freq",
        &[HEAD_SIZE / 2],
    );

    for (dtype, shards) in [(Dtype::BF16, 1), (Dtype::F16, 3), (Dtype::F32, 2)] {
        (checkpoint.dtype, checkpoint.shards) = (dtype, shards);
        for (ty, file_type) in [(F32, 0), (F16, 1), (Q8_0, 7), (BF16, 32)] {
            let file = checkpoint.convert(ty).unwrap();
            assert_eq!(
                file.metadata().require::<u32>("general.file_type").unwrap(),
                file_type
            );
            assert_eq!(file.tensors().len(), names.len());
            for (source, target) in &names {
                assert_converted(&file, target, &checkpoint.tensors[source], ty);
            }
        }
    }
}

#[test]
fn a_large_tensor_streams_in_whole_heads_and_reports_progress() {
    let mut checkpoint = Checkpoint::new();
    let heads = 150;
    checkpoint.edit("config.json")["num_attention_heads"] = json!(heads);
    for layer in 0..2 {
        let name = |module| format!("model.layers.{layer}.self_attn.{module}.weight");
        checkpoint.add(&name("q_proj"), &[heads * HEAD_SIZE, EMBEDDING]);
        checkpoint.add(&name("o_proj"), &[EMBEDDING, heads * HEAD_SIZE]);
    }
    let dir = tempfile::tempdir().unwrap();
    checkpoint.write(dir.path());
    let out = dir.path().join("out.gguf");
    let mut reports = Vec::new();
    convert(dir.path(), &out, Q8_0, &mut |done, total| {
        reports.push((done, total))
    })
    .unwrap();

    let file = crate::open(quipu::Source::Path(out)).unwrap();
    for (source, target) in [("q_proj", "attn_q"), ("o_proj", "attn_output")] {
        let source = &checkpoint.tensors[&format!("model.layers.1.self_attn.{source}.weight")];
        assert_converted(&file, &format!("blk.1.{target}.weight"), source, Q8_0);
    }
    let total = checkpoint
        .tensors
        .values()
        .map(|(_, values)| 2 * values.len() as u64)
        .sum();
    assert!(reports.is_sorted() && reports.len() > checkpoint.tensors.len() + 1);
    assert_eq!(
        (reports[0], reports[reports.len() - 1]),
        ((0, total), (total, total))
    );
}

#[test]
fn tied_embeddings_may_be_stored_under_either_name() {
    let names = ["model.embed_tokens.weight", "lm_head.weight"];
    for (kept, dropped) in [(names[0], names[1]), (names[1], names[0])] {
        let mut checkpoint = Checkpoint::new();
        checkpoint.tensors.remove(dropped);
        assert_fails(checkpoint.convert(F16), Malformed, &[dropped, "missing"]);
        checkpoint.edit("config.json")["tie_word_embeddings"] = json!(true);
        let file = checkpoint.convert(F16).unwrap();
        assert_converted(&file, "token_embd.weight", &checkpoint.tensors[kept], F16);
        assert_eq!(file.tensor("output.weight"), None);
    }
}

#[test]
fn settings_become_keys_even_after_a_byte_order_mark() {
    let mut checkpoint = Checkpoint::new();
    checkpoint.edit("config.json")["architectures"] = json!(["MistralForCausalLM"]);
    for name in ["config.json", "tokenizer.json"] {
        let text = format!("\u{feff}{:#}", checkpoint.json[name]).replace('\n', "\r\n");
        checkpoint.files.insert(name, text.into());
    }
    checkpoint
        .files
        .insert("README.md", b"---\r\nlicense: mit\r\n---\r\n".into());
    let root = tempfile::tempdir().unwrap();
    let dir = root
        .path()
        .join("笔记 é/models--owner--Tiny-Chat/snapshots/0123abcd");
    fs::create_dir_all(&dir).unwrap();
    checkpoint.write(&dir);

    let file = convert_folder(&dir, F16).unwrap();
    for (key, expected) in [
        ("general.architecture", "llama"),
        ("general.name", "Tiny-Chat"),
        ("general.size_label", "121K"),
        ("general.license", "mit"),
        ("llama.block_count", "2"),
        ("llama.context_length", "512"),
        ("llama.embedding_length", "64"),
        ("llama.feed_forward_length", "80"),
        ("llama.attention.head_count", "4"),
        ("llama.attention.head_count_kv", "2"),
        ("llama.attention.key_length", "32"),
        ("llama.attention.value_length", "32"),
        ("llama.attention.layer_norm_rms_epsilon", "0.00001"),
        ("llama.rope.dimension_count", "32"),
        ("llama.rope.freq_base", "500000"),
    ] {
        assert_eq!(
            file.metadata().get(key).unwrap().to_string(),
            expected,
            "{key}"
        );
    }
}

/// Converts with `scaling` in transformers' older spelling and in its newer one, which must agree.
fn with_rope(mut scaling: Value) -> Gguf {
    let mut checkpoint = Checkpoint::new();
    checkpoint.edit("config.json")["rope_scaling"] = scaling.clone();
    let older = checkpoint.convert(F16).unwrap();
    let config = checkpoint.edit("config.json");
    scaling["rope_theta"] = config["rope_theta"].take();
    scaling["rope_type"] = scaling["type"].take();
    config["rope_scaling"].take();
    config["rope_parameters"] = scaling;
    let newer = checkpoint.convert(F16).unwrap();
    let is_setting = |(key, _): &(&str, _)| key.starts_with("llama.");
    assert!(
        older
            .metadata()
            .iter()
            .filter(is_setting)
            .eq(newer.metadata().iter().filter(is_setting))
    );
    assert_eq!(older.tensors(), newer.tensors());
    newer
}

#[test]
fn linear_and_yarn_scaling_become_keys() {
    let scaling_keys = |file: Gguf| -> Vec<String> {
        let keys = file.metadata().iter().filter_map(|(key, value)| {
            Some(format!(
                "{} {value:.4}",
                key.strip_prefix("llama.rope.scaling.")?
            ))
        });
        keys.collect()
    };
    assert!(scaling_keys(with_rope(json!({"type": "default"}))).is_empty());
    let linear = with_rope(json!({"type": "linear", "factor": 2}));
    assert_eq!(
        linear
            .metadata()
            .require::<&str>("llama.rope.scaling.type")
            .unwrap(),
        "linear"
    );
    assert_eq!(scaling_keys(linear)[1..], ["factor 2.0000"]);
    let yarn = with_rope(json!({
        "type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128,
        "beta_fast": 16, "attention_factor": 1.0,
    }));
    // The usual gain at a factor of 4 is 1.1386, which the last key has to undo.
    let expected = [
        "type yarn",
        "factor 4.0000",
        "original_context_length 128",
        "yarn_beta_fast 16.0000",
        "attn_factor 0.8782",
    ];
    assert_eq!(scaling_keys(yarn), expected);
}

#[test]
fn llama3_scaling_becomes_the_divisors_that_transformers_applies() {
    let file = with_rope(json!({
        "type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 256,
    }));
    // The plain frequencies over `inv_freq` of a transformers 5.17 model with these settings.
    let mut expected = vec![1.0, 1.0, 1.0, 1.179029, 3.568534];
    expected.resize(HEAD_SIZE / 2, 8.0);
    let tensor = file.tensor("rope_freqs.weight").unwrap();
    assert_eq!((tensor.ty, &tensor.dims[..]), (F32, &[expected.len()][..]));
    for (&bytes, expected) in tensor.data.as_chunks().0.iter().zip(expected) {
        assert!(
            (f32::from_le_bytes(bytes) - expected).abs() < 1e-4,
            "{expected}"
        );
    }
}

#[test]
fn settings_that_cannot_be_converted_are_named() {
    let cases: [(&str, Value, ErrorKind, &[&str]); 14] = [
        (
            "architectures",
            json!(["MambaForCausalLM"]),
            Unsupported,
            &[
                "MambaForCausalLM",
                "LlamaForCausalLM",
                "Gemma4ForCausalLM",
                "BertModel",
            ],
        ),
        ("architectures", json!([]), Malformed, &["architectures"]),
        ("hidden_act", json!("gelu"), Unsupported, &["gelu"]),
        (
            "quantization_config",
            json!({"bits": 4}),
            Unsupported,
            &["quantized"],
        ),
        (
            "rope_scaling",
            json!({"type": "longrope"}),
            Unsupported,
            &["longrope"],
        ),
        (
            "rope_scaling",
            json!({"type": "linear"}),
            Malformed,
            &["rope_scaling.factor"],
        ),
        (
            "hidden_size",
            json!(null),
            Malformed,
            &["hidden_size", "missing"],
        ),
        (
            "hidden_size",
            json!("wide"),
            Malformed,
            &["hidden_size", "wide"],
        ),
        (
            "num_attention_heads",
            json!(0),
            Malformed,
            &["num_attention_heads"],
        ),
        (
            "num_key_value_heads",
            json!(3),
            Malformed,
            &["4 attention heads", "3"],
        ),
        (
            "vocab_size",
            json!(u32::MAX),
            Malformed,
            &["embed_tokens", "[320, 64]", "4294967295"],
        ),
        (
            "num_hidden_layers",
            json!(u32::MAX),
            Unsupported,
            &["num_hidden_layers", "limit"],
        ),
        (
            "num_hidden_layers",
            json!(3),
            Malformed,
            &["'model.layers.2.input_layernorm.weight' is missing", "[64]"],
        ),
        (
            "num_hidden_layers",
            json!(1),
            Unsupported,
            &["model.layers.1.", "no place"],
        ),
    ];
    for (key, value, kind, words) in cases {
        let mut checkpoint = Checkpoint::new();
        checkpoint.edit("config.json")[key] = value;
        assert_fails(checkpoint.convert(F16), kind, words);
    }
    assert_fails(Checkpoint::new().convert(Q4_K), InvalidArgument, &["Q4_K"]);
    let integers = Checkpoint {
        dtype: Dtype::I32,
        ..Checkpoint::new()
    };
    assert_fails(integers.convert(F16), Unsupported, &["embed_tokens", "I32"]);
}

#[test]
fn missing_and_damaged_files_are_named() {
    let dir = tempfile::tempdir().unwrap();
    let attempt = || convert_folder(dir.path(), F16);
    assert_fails(attempt(), Io, &["config.json"]);
    Checkpoint {
        shards: 2,
        ..Checkpoint::new()
    }
    .write(dir.path());

    let name = "model-00002-of-00002.safetensors";
    let shard = dir.path().join(name);
    assert_fails(
        convert(&shard, &shard, F16, &mut |_, _| {}),
        InvalidArgument,
        &["folder"],
    );
    assert_fails(
        convert(dir.path(), &shard, F16, &mut |_, _| {}),
        InvalidArgument,
        &["replace"],
    );
    let bytes = fs::read(&shard).unwrap();
    for len in [0, 20, bytes.len() - 1] {
        fs::write(&shard, &bytes[..len]).unwrap();
        assert_fails(attempt(), Truncated, &[name, &format!("has {len} bytes")]);
    }
    fs::write(&shard, "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_fails(attempt(), Malformed, &[name, "Git LFS"]);
    fs::write(&shard, "<!DOCTYPE html>").unwrap();
    assert_fails(attempt(), Malformed, &[name, "not safetensors"]);
    fs::remove_file(&shard).unwrap();
    assert_fails(attempt(), Io, &[name]);

    let index = dir.path().join("model.safetensors.index.json");
    fs::write(&index, r#"{"weight_map": {"a": "../other.safetensors"}}"#).unwrap();
    assert_fails(attempt(), Malformed, &["outside the folder"]);
    fs::write(&index, "[".repeat(100_000)).unwrap();
    assert_fails(attempt(), Malformed, &["index.json", "JSON"]);
    fs::remove_file(&index).unwrap();
    assert_fails(attempt(), Io, &["model.safetensors"]);
}

#[test]
fn a_failure_midway_leaves_the_old_file_and_no_other() {
    let mut checkpoint = Checkpoint::new();
    checkpoint.tensors.get_mut("lm_head.weight").unwrap().1[5] = 131_072.0;
    let dir = tempfile::tempdir().unwrap();
    checkpoint.write(dir.path());
    convert_folder(dir.path(), BF16).unwrap();
    let state = || {
        (
            fs::read_dir(dir.path()).unwrap().count(),
            fs::read(dir.path().join("out.gguf")).unwrap(),
        )
    };
    let before = state();
    assert_fails(
        convert_folder(dir.path(), F16),
        InvalidArgument,
        &["lm_head", "131072", "BF16"],
    );
    assert!(state() == before);
}
