//! Vocabularies that are unknown, damaged or contradictory.

use fastrand::Rng;
use quipu::ErrorKind::{Malformed, Unsupported};
use quipu::{Array, Error, Metadata, Token, Tokenizer, Value};

use crate::vocabularies::*;

fn first_error(metadata: &Metadata) -> Error {
    Tokenizer::new(metadata)
        .and_then(|tokenizer| tokenizer.encode("a", PLAIN))
        .unwrap_err()
}

#[test]
fn errors_name_the_key_and_the_cause() {
    let (bpe, spm) = (Vocabulary::byte_level("gpt-2"), Vocabulary::sentencepiece());
    let strings = |strings: &[&str]| Value::from(Array::from_strings(strings));
    let numbers = || Value::from(Array::from_numbers(&[1, 1]));
    for (vocabulary, key, value, kind, cause) in [
        (&bpe, "model", "rwkv".into(), Unsupported, "'rwkv'"),
        (&bpe, "pre", "made-up".into(), Unsupported, "'made-up'"),
        (&bpe, "tokens", strings(&[]), Malformed, "empty"),
        (&bpe, "tokens", numbers(), Malformed, "strings"),
        (
            &bpe,
            "tokens",
            strings(&[&"a".repeat(20_000)]),
            Unsupported,
            "20000 bytes",
        ),
        (
            &bpe,
            "token_type",
            numbers(),
            Malformed,
            "2 entries for 256 tokens",
        ),
        (
            &bpe,
            "token_type",
            strings(&["a"; 256]),
            Malformed,
            "numbers",
        ),
        (&bpe, "merges", numbers(), Malformed, "strings"),
        (
            &bpe,
            "merges",
            strings(&["a b", "ab"]),
            Malformed,
            "entry 1, 'ab'",
        ),
        (
            &spm,
            "scores",
            numbers(),
            Malformed,
            "2 entries for 260 tokens",
        ),
        (
            &spm,
            "metaspace.prepend_scheme",
            "often".into(),
            Unsupported,
            "'often'",
        ),
    ] {
        let key = format!("tokenizer.ggml.{key}");
        let mut metadata = vocabulary.metadata();
        metadata.set(&key, value);
        let error = first_error(&metadata);
        assert_eq!(error.kind(), kind, "{error}");
        assert!(
            error.message().contains(&key) && error.message().contains(cause),
            "{error}"
        );
    }
}

#[test]
fn an_id_outside_the_vocabulary_gives_way_to_the_default() {
    for (mut vocabulary, bos) in [
        (Vocabulary::byte_level("gpt-2"), None),
        (Vocabulary::sentencepiece(), Some(1)),
    ] {
        let len = vocabulary.tokens.len() as Token;
        vocabulary.settings.set("tokenizer.ggml.bos_token_id", len);
        vocabulary
            .settings
            .set("tokenizer.ggml.eot_token_id", 999_u32);
        let tokenizer = vocabulary.tokenizer();
        assert_eq!(tokenizer.bos(), bos);
        assert!(!tokenizer.ends_generation(999));
    }
}

#[test]
fn a_missing_key_is_named_and_never_guessed() {
    for key in ["model", "pre", "tokens", "merges"] {
        let key = format!("tokenizer.ggml.{key}");
        let mut metadata = Vocabulary::byte_level("gpt-2").metadata();
        metadata.remove(&key);
        assert!(first_error(&metadata).message().contains(&key));
    }
}

#[test]
fn the_first_of_two_equal_tokens_wins_and_useless_entries_are_skipped() {
    let mut vocabulary = Vocabulary::byte_level("gpt-2");
    vocabulary.merges.push(("a".into(), "missing".into()));
    vocabulary.merges.push(("b".into(), "a".into()));
    let first = vocabulary.add_merge("a", "b");
    let second = vocabulary.add_merge("a", "b");
    vocabulary.add("", USER_DEFINED);
    let tokenizer = vocabulary.tokenizer();
    assert_eq!(tokenizer.encode("baba", PARSE).unwrap(), [98, first, 97]);
    assert_eq!(tokenizer.decode(&[first, second], true).unwrap(), "abab");
}

#[test]
fn random_nonsense_gives_tokens_inside_the_vocabulary() {
    let parts: [&[u8]; 12] = [
        b"",
        b"a",
        b"b",
        b" ",
        b"\xc3",
        b"\xa9",
        b"\0",
        b"<0x61>",
        b"<0xZZ>",
        b"<s>",
        "▁".as_bytes(),
        "Ġ".as_bytes(),
    ];
    let mut random = Rng::with_seed(5);
    for round in 0..600 {
        let len = random.usize(1..30);
        let mut word = || {
            [
                *random.choice(&parts).unwrap(),
                *random.choice(&parts).unwrap(),
            ]
            .concat()
        };
        let tokens: Vec<_> = (0..len).map(|_| word()).collect();
        let merges: Vec<_> = (0..len)
            .map(|_| [b"a".to_vec(), word()].join(&b' '))
            .collect();
        let types: Vec<i32> = (0..len).map(|_| random.i32(-1..8)).collect();
        let scores: Vec<f32> = (0..len)
            .map(|_| f32::from_bits(random.u32(..) | 0x7f00_0000))
            .collect();
        let mut metadata = Metadata::new();
        metadata.set(
            "tokenizer.ggml.model",
            ["llama", "gpt2", "gemma4", "bert", "t5"][round % 5],
        );
        metadata.set("tokenizer.ggml.pre", "bloom");
        metadata.set("tokenizer.ggml.unknown_token_id", 0_u32);
        metadata.set("tokenizer.ggml.tokens", Array::from_strings(tokens));
        metadata.set("tokenizer.ggml.merges", Array::from_strings(merges));
        metadata.set("tokenizer.ggml.token_type", Array::from_numbers(&types));
        metadata.set("tokenizer.ggml.scores", Array::from_numbers(&scores));
        let tokenizer = Tokenizer::new(&metadata).unwrap();
        let text = random_text(&["a", "b", " ", "é", "\0", "<s>", "▁"], 30, &mut random);
        let tokens = tokenizer.encode(&text, ADD).unwrap();
        assert!(tokens.iter().all(|&token| (token as usize) < len));
        tokenizer
            .decode(&Vec::from_iter(0..len as Token), true)
            .unwrap();
    }
}
