//! A converted tokenizer must give the tokens that the `tokenizers` crate gives for the original.

use fastrand::Rng;
use quipu::ErrorKind::{self, Io, Malformed, Unsupported};
use quipu::TensorType::F16;
use quipu::{Array, EncodeOptions, Gguf, Tokenizer};
use serde_json::{Value, json};

use crate::assert_fails;
use crate::checkpoint::{
    Checkpoint, VOCABULARY, added_token, byte_level_step, convert_folder, ids_by_text,
};

const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// Merges in the order that they apply. The ids below run the other way.
const SENTENCEPIECE_MERGES: [(&str, &str); 4] = [("l", "o"), ("h", "e"), ("l", "l"), ("▁", "he")];

fn key(file: &Gguf, name: &str) -> Option<String> {
    Some(
        file.metadata()
            .get(&format!("tokenizer.{name}"))?
            .to_string(),
    )
}

fn token_types(file: &Gguf) -> Vec<i32> {
    let types: &Array = file
        .metadata()
        .require("tokenizer.ggml.token_type")
        .unwrap();
    types.numbers().unwrap().collect()
}

#[track_caller]
fn assert_same_tokens(file: &Gguf, original: &Value) {
    let theirs: tokenizers::Tokenizer = original.to_string().parse().unwrap();
    let ours = Tokenizer::new(file.metadata()).unwrap();
    let options = EncodeOptions {
        add_special: true,
        parse_special: false,
    };
    let mut rng = Rng::with_seed(7);
    let fragments = [
        "he", "llo", "l", "o", " ", " he", "\n", "1", "2", "12", "'s", "é", "📝", "!",
    ];
    for _ in 0..200 {
        let rest: String = (0..rng.usize(..10))
            .map(|_| rng.choice(fragments).unwrap())
            .collect();
        let text = format!("o{rest}");
        let expected = theirs.encode(&*text, true).unwrap();
        assert_eq!(
            ours.encode(&text, options).unwrap(),
            expected.get_ids(),
            "{text:?}"
        );
    }
}

fn sequence(steps: &[Value]) -> Value {
    json!({"type": "Sequence", "pretokenizers": steps})
}

fn split(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

fn starts_with(token: &str, id: usize) -> Value {
    let single = json!([{"SpecialToken": {"id": token, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
    json!({
        "type": "TemplateProcessing", "single": single, "pair": single,
        "special_tokens": {token: {"id": token, "ids": [id], "tokens": [token]}},
    })
}

#[test]
fn pre_tokenizers_are_recognised_by_their_steps() {
    let digits = json!({"type": "Digits", "individual_digits": true});
    let llama3 = sequence(&[split(LLAMA3), byte_level_step(false)]);
    for (name, steps, ignore_merges) in [
        ("gpt-2", byte_level_step(true), false),
        ("smollm", sequence(&[digits, byte_level_step(true)]), false),
        ("llama-bpe", llama3.clone(), true),
        ("smaug-bpe", llama3, false),
        (
            "qwen2",
            sequence(&[split(&LLAMA3.replace("{1,3}", "")), byte_level_step(false)]),
            false,
        ),
    ] {
        let mut checkpoint = Checkpoint::new();
        let tokenizer = checkpoint.edit("tokenizer.json");
        tokenizer["pre_tokenizer"] = steps;
        tokenizer["model"]["ignore_merges"] = json!(ignore_merges);
        if ignore_merges {
            let processors = [byte_level_step(true), starts_with("<s>", 260)];
            tokenizer["post_processor"] = json!({"type": "Sequence", "processors": processors});
            tokenizer["model"]["merges"] = json!([["h", "e"], ["Ġ", "he"], ["1", "2"]]);
        }
        let file = checkpoint.convert(F16).unwrap();
        assert_eq!(key(&file, "ggml.pre").unwrap(), name);
        assert_same_tokens(&file, &checkpoint.json["tokenizer.json"]);
    }
}

#[test]
fn a_tokenizer_that_gguf_cannot_describe_is_refused() {
    let unknown_split = sequence(&[split("[a-z]+"), byte_level_step(false)]);
    let cases: [(&str, Value, ErrorKind, &[&str]); 8] = [
        (
            "/pre_tokenizer",
            unknown_split,
            Unsupported,
            &["pre-tokenizer", "[a-z]+"],
        ),
        (
            "/pre_tokenizer/add_prefix_space",
            json!(true),
            Unsupported,
            &["pre-tokenizer"],
        ),
        (
            "/pre_tokenizer",
            json!(null),
            Unsupported,
            &["byte fallback"],
        ),
        (
            "/normalizer",
            json!({"type": "Lowercase"}),
            Unsupported,
            &["Lowercase"],
        ),
        (
            "/model/type",
            json!("WordLevel"),
            Unsupported,
            &["WordLevel"],
        ),
        ("/model/merges/1", json!(7), Malformed, &["merge 1"]),
        (
            "/model/vocab/he",
            json!(VOCABULARY),
            Malformed,
            &["'he'", "320"],
        ),
        ("/added_tokens", json!("none"), Malformed, &["added_tokens"]),
    ];
    for (pointer, value, kind, words) in cases {
        let mut checkpoint = Checkpoint::new();
        let tokenizer = checkpoint.edit("tokenizer.json");
        tokenizer["normalizer"] = json!(null);
        *tokenizer.pointer_mut(pointer).unwrap() = value;
        assert_fails(checkpoint.convert(F16), kind, words);
    }
    let mut checkpoint = Checkpoint::new();
    checkpoint.json.remove("tokenizer.json");
    assert_fails(
        checkpoint.convert(F16),
        Io,
        &["tokenizer.json, tokenizer.model", "vocab.txt"],
    );
}

#[test]
fn special_tokens_come_from_every_settings_file() {
    let mut checkpoint = Checkpoint::new();
    *checkpoint.edit("tokenizer_config.json") = json!({
        "bos_token": {"content": "<s>"}, "add_bos_token": true,
        "added_tokens_decoder": {"264": {"content": "[STOP]", "special": true}, "999": {"content": "x"}},
    });
    *checkpoint.edit("special_tokens_map.json") = json!({"unk_token": "<tool>"});
    *checkpoint.edit("generation_config.json") = json!({"eos_token_id": [261, 264]});
    let file = checkpoint.convert(F16).unwrap();

    // Normal, three control tokens with a user-defined one among them, and unused rows.
    let types = token_types(&file);
    assert_eq!(
        (&types[259..266], types.len()),
        (&[1, 3, 3, 3, 4, 3, 5][..], VOCABULARY)
    );
    let tokenizer = Tokenizer::new(file.metadata()).unwrap();
    assert_eq!(
        (tokenizer.bos(), tokenizer.eos(), tokenizer.adds_bos()),
        (Some(260), Some(261), true)
    );
    assert!(tokenizer.ends_generation(264) && !tokenizer.ends_generation(263));
    assert_eq!(key(&file, "ggml.unknown_token_id").unwrap(), "263");
    assert_eq!(key(&file, "ggml.padding_token_id"), None);
}

#[test]
fn chat_templates_come_from_the_settings_or_their_own_file() {
    let mut checkpoint = Checkpoint::new();
    assert_eq!(
        key(&checkpoint.convert(F16).unwrap(), "chat_template"),
        None
    );
    checkpoint.edit("tokenizer_config.json")["chat_template"] = json!("plain");
    assert_eq!(
        key(&checkpoint.convert(F16).unwrap(), "chat_template").unwrap(),
        "plain"
    );

    checkpoint.edit("tokenizer_config.json")["chat_template"] = json!([{"name": "tool-use", "template": "tools"}, {"name": "default", "template": "listed"}]);
    let file = checkpoint.convert(F16).unwrap();
    assert_eq!(key(&file, "chat_template").unwrap(), "listed");
    assert_eq!(key(&file, "chat_template.tool_use").unwrap(), "tools");

    checkpoint
        .files
        .insert("chat_template.jinja", "\u{feff}<s>own\r\nfile".into());
    assert_eq!(
        key(&checkpoint.convert(F16).unwrap(), "chat_template").unwrap(),
        "<s>own\nfile"
    );
}

fn sentencepiece_tokens() -> Vec<String> {
    let mut tokens = Vec::from(["<unk>", "<s>", "</s>"].map(String::from));
    tokens.extend((0..=255).map(|byte| format!("<0x{byte:02X}>")));
    tokens.extend(["▁", "h", "e", "l", "o"].map(String::from));
    tokens.extend(
        SENTENCEPIECE_MERGES
            .iter()
            .rev()
            .map(|(left, right)| format!("{left}{right}")),
    );
    tokens
}

/// The vocabulary as transformers writes it, in its older or its newer style.
fn sentencepiece_json(metaspace: bool) -> Value {
    let mut tokenizer = json!({
        "added_tokens": [added_token(0, "<unk>", true), added_token(1, "<s>", true), added_token(2, "</s>", true)],
        "post_processor": starts_with("<s>", 1),
        "model": {
            "type": "BPE", "byte_fallback": true, "unk_token": "<unk>",
            "vocab": ids_by_text(&sentencepiece_tokens()), "merges": SENTENCEPIECE_MERGES,
        },
    });
    if metaspace {
        tokenizer["pre_tokenizer"] = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    } else {
        tokenizer["normalizer"] = json!({"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ]});
    }
    tokenizer
}

/// The same vocabulary as SentencePiece writes it. Every message here is under 128 bytes.
fn sentencepiece_model(model_type: u8) -> Vec<u8> {
    let nested = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let tokens = sentencepiece_tokens();
    let mut model = Vec::new();
    for (id, text) in tokens.iter().enumerate() {
        let ty = match id {
            0 => 2,
            1..=2 => 3,
            3..=258 => 6,
            _ => 1,
        };
        let score = (id as f32 - tokens.len() as f32).to_le_bytes();
        let piece = [
            &nested(1, text.as_bytes())[..],
            &[2 << 3 | 5],
            &score,
            &[3 << 3, ty],
        ];
        model.extend(nested(1, &piece.concat()));
    }
    model.extend(nested(2, &[3 << 3, model_type]));
    model.extend(nested(3, &[4 << 3, 0]));
    model
}

fn sentencepiece_checkpoint() -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    checkpoint.json.remove("tokenizer.json");
    checkpoint.edit("config.json")["bos_token_id"] = json!(1);
    checkpoint.edit("config.json")["eos_token_id"] = json!(2);
    checkpoint
}

#[test]
fn sentencepiece_comes_from_either_file() {
    let mut from_model = sentencepiece_checkpoint();
    from_model
        .files
        .insert("tokenizer.model", sentencepiece_model(2));
    let from_model = from_model.convert(F16).unwrap();
    assert_eq!(token_types(&from_model)[..4], [2, 3, 3, 6]);
    for metaspace in [false, true] {
        let original = sentencepiece_json(metaspace);
        let mut from_json = sentencepiece_checkpoint();
        *from_json.edit("tokenizer.json") = original.clone();
        let from_json = from_json.convert(F16).unwrap();
        assert_same_tokens(&from_json, &original);
        assert_same_tokens(&from_model, &original);
        assert_eq!(token_types(&from_json), token_types(&from_model));
    }
}

#[test]
fn a_bad_sentencepiece_model_is_refused() {
    let mut checkpoint = sentencepiece_checkpoint();
    checkpoint
        .files
        .insert("tokenizer.model", sentencepiece_model(1));
    assert_fails(
        checkpoint.convert(F16),
        Unsupported,
        &["tokenizer.model", "unigram"],
    );

    let dir = tempfile::tempdir().unwrap();
    checkpoint.write(dir.path());
    let model = sentencepiece_model(2);
    let mut rng = Rng::with_seed(3);
    for round in 0..300 {
        let mut damaged = model[..rng.usize(1..model.len() - 4)].to_vec();
        if round % 2 == 0 {
            let at = rng.usize(..damaged.len());
            damaged[at] = rng.u8(..);
        }
        std::fs::write(dir.path().join("tokenizer.model"), damaged).unwrap();
        let error = convert_folder(dir.path(), F16).unwrap_err();
        assert!(error.message().starts_with("tokenizer.model: "), "{error}");
    }
}
