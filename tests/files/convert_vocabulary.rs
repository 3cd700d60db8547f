//! A converted tokenizer must give the tokens that the `tokenizers` crate gives for the original.

use std::fs;
use std::path::{Path, PathBuf};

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
    let options = EncodeOptions::PLAIN.adding_special(true);
    let mut rng = Rng::with_seed(7);
    let fragments = [
        "he", "llo", "l", "o", " ", " he", "\n", "1", "2", "12", "'s", "é", "📝", "!", " The",
        " Knots", "e\u{301}", "中文", ";", "  ",
    ];
    for _ in 0..200 {
        let rest: String = (0..rng.usize(..10))
            .map(|_| rng.choice(fragments).unwrap())
            .collect();
        let mut text = format!("o{rest}");
        // XLM-R's rules make spaces of line ends, but the tiny model's do not.
        if original["model"]["type"] == "Unigram" {
            text = text.replace('\n', " ");
        }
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
    let mut keep_matches = split(LLAMA3);
    (keep_matches["behavior"], keep_matches["invert"]) = (json!("Removed"), json!(true));
    let deepseek_coder = [
        "[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        "[一-龥ࠀ-一가-\u{d7ff}]+",
    ]
    .map(split);
    let deepseek_coder = [
        &deepseek_coder[..],
        &[digits.clone(), byte_level_step(false)],
    ]
    .concat();
    let llama3 = sequence(&[split(LLAMA3), byte_level_step(false)]);
    for (name, steps, ignore_merges) in [
        ("gpt-2", byte_level_step(true), false),
        ("smollm", sequence(&[digits, byte_level_step(true)]), false),
        ("llama-bpe", llama3.clone(), true),
        ("smaug-bpe", llama3, false),
        (
            "smaug-bpe",
            sequence(&[keep_matches, byte_level_step(false)]),
            false,
        ),
        ("deepseek-coder", sequence(&deepseek_coder), false),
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
    *checkpoint.edit("generation_config.json") =
        json!({"eos_token_id": [261, 264], "suppress_tokens": [262, 999]});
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
    assert_eq!(tokenizer.suppressed_tokens(), [262]);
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
        fs::write(dir.path().join("tokenizer.model"), damaged).unwrap();
        let error = convert_folder(dir.path(), F16).unwrap_err();
        assert!(error.message().starts_with("tokenizer.model: "), "{error}");
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/families/fixtures/vocabularies")
        .join(name)
}

/// A model with the `tokenizer.json` of a reference model, and no other tokenizer file.
fn checkpoint_with(name: &str) -> (Checkpoint, Value) {
    let original = fs::read(fixture(name).join("tokenizer.json")).unwrap();
    let original: Value = serde_json::from_slice(&original).unwrap();
    let mut checkpoint = Checkpoint::new();
    checkpoint.edit("config.json")["eos_token_id"] = json!(null);
    *checkpoint.edit("tokenizer.json") = original.clone();
    (checkpoint, original)
}

#[test]
fn each_familys_tokenizer_keeps_its_tokens() {
    for (name, model, pre_tokenizer) in [
        ("qwen2", "gpt2", "qwen2"),
        ("qwen2-embedding", "gpt2", "qwen2"),
        ("qwen35", "gpt2", "qwen35"),
        ("tekken", "gpt2", "tekken"),
        ("gpt-4o", "gpt2", "gpt-4o"),
        ("deepseek-v3", "gpt2", "deepseek-v3"),
        // Under another architecture, this is how Gemma 2 and 3 come without `tokenizer.model`.
        ("gemma4", "llama", "default"),
        ("word-piece", "bert", "default"),
        ("unigram", "t5", "default"),
    ] {
        let (checkpoint, original) = checkpoint_with(name);
        let file = checkpoint.convert(F16).unwrap();
        assert_eq!(key(&file, "ggml.model").unwrap(), model);
        assert_eq!(key(&file, "ggml.pre").unwrap(), pre_tokenizer);
        assert_same_tokens(&file, &original);
    }
}

#[test]
fn word_piece_comes_from_either_file_with_its_case_and_accents() {
    for (lowercase, strip_accents) in [
        (true, None),
        (true, Some(false)),
        (false, None),
        (false, Some(true)),
    ] {
        let (mut checkpoint, mut original) = checkpoint_with("word-piece");
        original["normalizer"]["lowercase"] = json!(lowercase);
        original["normalizer"]["strip_accents"] = json!(strip_accents);
        *checkpoint.edit("tokenizer.json") = original.clone();
        checkpoint.edit("tokenizer.json")["model"]["type"] = json!(null);
        assert_same_tokens(&checkpoint.convert(F16).unwrap(), &original);

        let mut lines: Vec<_> = original["model"]["vocab"]
            .as_object()
            .unwrap()
            .iter()
            .collect();
        lines.sort_by_key(|(_, id)| id.as_u64());
        let lines = lines.iter().flat_map(|(text, _)| [text, "\n"]);
        checkpoint.json.remove("tokenizer.json");
        checkpoint
            .files
            .insert("vocab.txt", String::from_iter(lines).into());
        *checkpoint.edit("tokenizer_config.json") =
            json!({"do_lower_case": lowercase, "strip_accents": strip_accents});
        let file = checkpoint.convert(F16).unwrap();
        assert_same_tokens(&file, &original);
        assert_eq!(token_types(&file)[..6], [3, 3, 3, 3, 3, 1]);
    }
}

#[test]
fn xlm_robertas_own_file_is_renumbered_as_transformers_does_it() {
    let (mut checkpoint, original) = checkpoint_with("unigram");
    let from_json = checkpoint.convert(F16).unwrap();
    let name = "sentencepiece.bpe.model";
    checkpoint.json.remove("tokenizer.json");
    checkpoint
        .files
        .insert(name, fs::read(fixture("unigram").join(name)).unwrap());
    let from_model = checkpoint.convert(F16).unwrap();
    assert_same_tokens(&from_model, &original);
    assert_eq!(token_types(&from_model), token_types(&from_json));
}

#[test]
fn an_encoders_tokenizer_that_gguf_cannot_describe_is_refused() {
    for (name, pointer, value, kind, word) in [
        (
            "word-piece",
            "/model/continuing_subword_prefix",
            "@@",
            Unsupported,
            "'##'",
        ),
        (
            "word-piece",
            "/pre_tokenizer/type",
            "Whitespace",
            Unsupported,
            "Whitespace",
        ),
        (
            "word-piece",
            "/normalizer/type",
            "NFKC",
            Unsupported,
            "NFKC",
        ),
        (
            "unigram",
            "/normalizer/type",
            "Lowercase",
            Unsupported,
            "Lowercase",
        ),
        (
            "unigram",
            "/pre_tokenizer/pretokenizers/1/replacement",
            "_",
            Unsupported,
            "pre-tokenizer",
        ),
        (
            "unigram",
            "/normalizer/precompiled_charsmap",
            "*",
            Malformed,
            "Base64",
        ),
        (
            "unigram",
            "/normalizer/precompiled_charsmap",
            "/////w==",
            Malformed,
            "trie",
        ),
        (
            "unigram",
            "/model/vocab/5/1",
            "high",
            Malformed,
            "model.vocab",
        ),
    ] {
        let (mut checkpoint, _) = checkpoint_with(name);
        *checkpoint
            .edit("tokenizer.json")
            .pointer_mut(pointer)
            .unwrap() = json!(value);
        assert_fails(checkpoint.convert(F16), kind, &[word]);
    }
    let mut checkpoint = Checkpoint::new();
    checkpoint.json.remove("tokenizer.json");
    checkpoint.files.insert("vocab.txt", "[UNK]\na\n".into());
    assert_fails(checkpoint.convert(F16), Malformed, &["start"]);
}
