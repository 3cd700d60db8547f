//! Converting embedding models: BERT's names, and the modules of sentence-transformers.

use quipu::ErrorKind::{self, Io, Malformed, Unsupported};
use quipu::TensorType::{F16, F32};
use serde_json::{Value, json};

use crate::assert_fails;
use crate::checkpoint::{Checkpoint, EMBEDDING, FEED_FORWARD, VOCABULARY, assert_settings, floats};

const POSITIONS: &str = "embeddings.position_embeddings.weight";

fn roberta() -> Checkpoint {
    let mut checkpoint = Checkpoint::empty();
    checkpoint.configure(json!({
        "architectures": ["RobertaModel"], "hidden_act": "gelu", "num_hidden_layers": 1,
        "max_position_embeddings": 34, "pad_token_id": 1, "type_vocab_size": 1,
    }));
    checkpoint.add(
        "embeddings.word_embeddings.weight",
        &[VOCABULARY, EMBEDDING],
    );
    checkpoint.add("embeddings.token_type_embeddings.weight", &[1, EMBEDDING]);
    checkpoint.add(POSITIONS, &[34, EMBEDDING]);
    let square = &[EMBEDDING, EMBEDDING][..];
    for (module, shape) in [
        ("embeddings.LayerNorm", &[EMBEDDING][..]),
        ("encoder.layer.0.attention.self.query", square),
        ("encoder.layer.0.attention.self.key", square),
        ("encoder.layer.0.attention.self.value", square),
        ("encoder.layer.0.attention.output.dense", square),
        ("encoder.layer.0.attention.output.LayerNorm", &[EMBEDDING]),
        (
            "encoder.layer.0.intermediate.dense",
            &[FEED_FORWARD, EMBEDDING],
        ),
        ("encoder.layer.0.output.dense", &[EMBEDDING, FEED_FORWARD]),
        ("encoder.layer.0.output.LayerNorm", &[EMBEDDING]),
    ] {
        checkpoint.add(&format!("{module}.weight"), shape);
        checkpoint.add(&format!("{module}.bias"), &shape[..1]);
    }
    checkpoint
}

fn add_modules(checkpoint: &mut Checkpoint, kinds: &[&str]) {
    let module = |(index, kind)| json!({"path": format!("{index}_{kind}"), "type": format!("sentence_transformers.models.{kind}")});
    *checkpoint.edit("modules.json") = kinds.iter().enumerate().map(module).collect();
    *checkpoint.edit("1_Pooling/config.json") =
        json!({"pooling_mode_cls_token": false, "pooling_mode_mean_tokens": true});
    checkpoint.edit("sentence_bert_config.json")["max_seq_length"] = json!(16);
}

#[test]
fn bert_may_have_a_prefix_old_names_and_a_training_head() {
    let mut plain = roberta();
    add_modules(&mut plain, &["Transformer", "Pooling", "Normalize"]);
    let file = plain.convert(F16).unwrap();
    assert_settings(&file, &[("context_length", "32"), ("pooling_type", "1")]);
    let positions = plain.values(POSITIONS)[2 * EMBEDDING..].to_vec();
    assert!(floats(&file, "position_embd.weight") == (vec![32, EMBEDDING], positions));

    for prefix in ["bert.", "roberta."] {
        let mut older = plain.clone();
        older.add("pooler.dense.bias", &[EMBEDDING]);
        older.add("embeddings.position_ids", &[1, 34]);
        older.rename(|name| {
            format!("{prefix}{name}")
                .replace("Norm.weight", "Norm.gamma")
                .replace("Norm.bias", "Norm.beta")
        });
        older.add("cls.predictions.bias", &[VOCABULARY]);
        older.add("lm_head.bias", &[VOCABULARY]);
        assert!(older.convert(F16).unwrap().tensors() == file.tensors());

        let name = format!("{prefix}encoder.layer.0.intermediate.dense.bias");
        older.remove(&name);
        assert_fails(older.convert(F16), Malformed, &[&name, "[80]"]);
    }
    plain.add("classifier.weight", &[1, EMBEDDING]);
    assert_fails(plain.convert(F16), Unsupported, &["classifier.weight"]);
}

#[test]
fn a_decoder_that_pools_takes_its_prompts_and_limit_and_needs_no_head() {
    let mut checkpoint = Checkpoint::new();
    checkpoint.configure(json!({"architectures": ["Qwen3ForCausalLM"]}));
    checkpoint.add_head_norms();
    checkpoint.remove("lm_head");
    assert_fails(
        checkpoint.convert(F16),
        Malformed,
        &["'lm_head.weight' is missing"],
    );
    checkpoint.rename(|name| name.replace("model.", ""));
    add_modules(&mut checkpoint, &["Transformer", "Pooling"]);
    *checkpoint.edit("1_Pooling/config.json") = json!({"pooling_mode": "lasttoken"});
    checkpoint.edit("config_sentence_transformers.json")["prompts"] =
        json!({"query": "Ask: ", "document": "", "passage": "Text: ", "other": "x"});
    assert_settings(
        &checkpoint.convert(F16).unwrap(),
        &[
            ("pooling_type", "3"),
            ("context_length", "16"),
            ("embedding.query_prefix", "Ask: "),
            ("embedding.document_prefix", "Text: "),
        ],
    );
}

#[test]
fn modules_that_gguf_cannot_hold_are_named() {
    let mut model = Checkpoint::gemma();
    model.configure(
        json!({"architectures": ["Gemma3TextModel"], "use_bidirectional_attention": true}),
    );
    add_modules(
        &mut model,
        &["Transformer", "Pooling", "Dense", "Dense", "Normalize"],
    );
    model.edit("config_sentence_transformers.json")["prompts"]["query"] = json!("Ask: ");
    let mut dense = Checkpoint::empty();
    for (config, weights, shape) in [
        (
            "2_Dense/config.json",
            "2_Dense/model.safetensors",
            [96, EMBEDDING],
        ),
        (
            "3_Dense/config.json",
            "3_Dense/model.safetensors",
            [EMBEDDING, 96],
        ),
    ] {
        *model.edit(config) = json!({"out_features": shape[0], "bias": false, "activation_function": "torch.nn.modules.linear.Identity"});
        dense.add("linear.weight", &shape);
        model.files.insert(weights, dense.safetensors());
    }
    let file = model.convert(F32).unwrap();
    assert!(floats(&file, "dense_3.weight") == dense.tensors["linear.weight"]);
    assert_settings(
        &file,
        &[("dense_2_feat_out", "96"), ("dense_3_feat_in", "96")],
    );

    #[rustfmt::skip]
    let cases: &[(&str, &str, Value, ErrorKind, &str)] = &[
        ("1_Pooling/config.json",     "pooling_mode_max_tokens",     json!(true),  Unsupported, "max_tokens"),
        ("1_Pooling/config.json",     "include_prompt",              json!(false), Unsupported, "include_prompt"),
        ("2_Dense/config.json",       "activation_function",         json!("Tanh"), Unsupported, "Tanh"),
        ("2_Dense/config.json",       "out_features",                json!(95),    Malformed,   "2_Dense/linear.weight"),
        ("3_Dense/config.json",       "bias",                        json!(true),  Unsupported, "bias"),
        ("sentence_bert_config.json", "do_lower_case",               json!(true),  Unsupported, "do_lower_case"),
        ("config.json",               "use_bidirectional_attention", json!(false), Unsupported, "Dense"),
    ];
    for (file, key, value, kind, word) in cases {
        let mut model = model.clone();
        model.edit(file)[key] = value.clone();
        assert_fails(model.convert(F32), *kind, &[word]);
    }
    model.files.remove("3_Dense/model.safetensors");
    assert_fails(model.convert(F32), Io, &["3_Dense/model.safetensors"]);
    model.edit("modules.json")[1]["path"] = json!("../1_Pooling");
    assert_fails(model.convert(F32), Malformed, &["outside the folder"]);
    add_modules(&mut model, &["Transformer", "Pooling", "LayerNorm"]);
    assert_fails(model.convert(F32), Unsupported, &["LayerNorm"]);
}
