//! Byte-level BPE, and the markers that every tokenizer has.

use fastrand::Rng;
use quipu::Token;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::vocabularies::*;

#[test]
fn random_vocabularies_encode_as_the_crates_own_bpe_does() {
    let parts = [
        "a", "b", "c", "a", "b", " ", " ", "é", "\n", "'s", "\0", "\x04", "🦙",
    ];
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let mut vocabulary = Vocabulary::byte_level("gpt-2");
        // Like SmolLM2's, it lacks a byte.
        vocabulary.tokens[4] = "<nothing>".into();
        vocabulary.add_random_merges("abcĠÃ©ĊĀ", 120, &mut random);
        if seed % 2 == 1 {
            random.shuffle(&mut vocabulary.merges);
        }
        let ids: Vocab = vocabulary.tokens.iter().cloned().zip(0..).collect();
        let mut oracle = tokenizers::Tokenizer::new(BPE::new(ids, vocabulary.merges.clone()));
        oracle.with_pre_tokenizer(Some(ByteLevel::new(false, false, true)));
        let tokenizer = vocabulary.tokenizer();
        for _ in 0..100 {
            let text = random_text(&parts, 40, &mut random);
            let tokens = tokenizer.encode(&text, PLAIN).unwrap();
            assert_eq!(
                tokens,
                oracle.encode(&*text, false).unwrap().get_ids(),
                "{text:?}"
            );
            assert_eq!(
                tokenizer.decode(&tokens, true).unwrap(),
                text.replace('\x04', "")
            );
        }
    }
}

#[test]
fn every_byte_has_its_token() {
    let tokenizer = Vocabulary::byte_level("smollm").tokenizer();
    for byte in 0..=255 {
        assert_eq!(tokenizer.piece(byte.into()).unwrap(), [byte]);
    }
    let text: String = ('\0'..='\u{fff}').chain(['𠮷', char::MAX]).collect();
    assert_eq!(tokenizer.encode(&text, PLAIN).unwrap(), bytes(&text));
}

#[test]
fn llama3_takes_a_word_that_no_merge_makes() {
    for (name, expected) in [("llama-bpe", vec![256]), ("smaug-bpe", bytes(" xyz"))] {
        let mut vocabulary = Vocabulary::byte_level(name);
        vocabulary.add("Ġxyz", NORMAL);
        assert_eq!(
            vocabulary.tokenizer().encode(" xyz", PLAIN).unwrap(),
            expected
        );
    }
}

#[test]
fn a_megabyte_word_is_merged_whole() {
    let mut vocabulary = Vocabulary::byte_level("llama-bpe");
    vocabulary.add_merge("a", "a");
    vocabulary.add_merge("Ġ", "Ġ");
    let letters = vocabulary.add_merge("aa", "aa");
    let spaces = vocabulary.add_merge("ĠĠ", "ĠĠ");
    let tokenizer = vocabulary.tokenizer();
    for (letter, token) in [("a", letters), (" ", spaces)] {
        let tokens = tokenizer
            .encode(&(letter.repeat(1 << 20) + " b"), PLAIN)
            .unwrap();
        assert!(tokens == [vec![token; 1 << 18], bytes(" b")].concat());
    }
}

#[test]
fn special_tokens_are_parsed_and_shown_only_on_request() {
    let mut vocabulary = Vocabulary::byte_level("gpt-2");
    let short = vocabulary.add("<a>", CONTROL);
    let long = vocabulary.add("<a>é", CONTROL);
    let think = vocabulary.add("<think é>", USER_DEFINED);
    let padding = vocabulary.add("[PAD]", UNUSED);
    let tokenizer = vocabulary.tokenizer();

    let text = "<a><a>éx<think é>[PAD]";
    let parsed = [vec![short, long, 120, think], bytes("[PAD]")].concat();
    assert_eq!(tokenizer.encode(text, PARSE).unwrap(), parsed);
    let plain = [bytes("<a><a>éx"), vec![think], bytes("[PAD]")].concat();
    assert_eq!(tokenizer.encode(text, PLAIN).unwrap(), plain);
    assert_eq!(tokenizer.decode(&parsed, true).unwrap(), text);
    assert_eq!(tokenizer.decode(&parsed, false).unwrap(), "x<think é>[PAD]");
    assert_eq!(tokenizer.decode(&[padding], true).unwrap(), "");
}

#[test]
fn no_merge_makes_a_special_token() {
    let mut vocabulary = Vocabulary::byte_level("llama-bpe");
    let special = vocabulary.add_merge("<", ">");
    vocabulary.types[special as usize] = CONTROL;
    assert_eq!(
        vocabulary.tokenizer().encode("<>", PLAIN).unwrap(),
        bytes("<>")
    );
}

#[test]
fn the_file_overrides_the_pre_tokenizers_start_token() {
    let encode = |name, settings: &[(&str, bool)], text| {
        let mut vocabulary = Vocabulary::byte_level(name);
        for (key, marker) in [("bos", "<b>"), ("eos", "<e>")] {
            let token = vocabulary.add(marker, CONTROL);
            vocabulary
                .settings
                .set(format!("tokenizer.ggml.{key}_token_id"), token);
        }
        for &(key, value) in settings {
            vocabulary
                .settings
                .set(format!("tokenizer.ggml.add_{key}_token"), value);
        }
        vocabulary.tokenizer().encode(text, ADD).unwrap()
    };
    assert_eq!(encode("llama-bpe", &[], "a"), [256, 97]);
    assert_eq!(encode("llama-bpe", &[], "<b>a"), [256, 97]);
    assert_eq!(encode("llama-bpe", &[], ""), [256]);
    assert_eq!(encode("llama-bpe", &[("bos", false)], "a"), [97]);
    assert_eq!(encode("smollm", &[], "a"), [97]);
    assert_eq!(
        encode("smollm", &[("bos", true), ("eos", true)], "a"),
        [256, 97, 257]
    );
}

#[test]
fn the_ends_of_turns_are_found_by_key_and_by_name() {
    let mut vocabulary = Vocabulary::byte_level("qwen2");
    let by_key = vocabulary.add("<stop>", CONTROL);
    let mistyped = vocabulary.add("<|im_end|>", USER_DEFINED);
    let by_name = vocabulary.add("<|eot_id|>", CONTROL);
    vocabulary.add("<|im_start|>", CONTROL);
    vocabulary.add("</s>", NORMAL);
    vocabulary
        .settings
        .set("tokenizer.ggml.eot_token_id", by_key);
    let tokenizer = vocabulary.tokenizer();
    let ends: Vec<Token> = (0..1000)
        .filter(|&token| tokenizer.ends_generation(token))
        .collect();
    assert_eq!(ends, [by_key, mistyped, by_name]);
    assert_eq!(
        tokenizer.encode("<|im_end|>", PLAIN).unwrap(),
        bytes("<|im_end|>")
    );
}

#[test]
fn text_is_composed_only_where_the_file_says_so() {
    let mut vocabulary = Vocabulary::byte_level("qwen2");
    let text = "e\u{302}\u{323} \u{1112}\u{1161}\u{11ab} \u{212b}";
    assert_eq!(
        vocabulary.tokenizer().encode(text, PLAIN).unwrap(),
        bytes(text)
    );
    vocabulary
        .settings
        .set("tokenizer.ggml.normalizer.nfc", true);
    let tokenizer = vocabulary.tokenizer();
    assert_eq!(
        tokenizer.encode(text, PLAIN).unwrap(),
        bytes("\u{1ec7} \u{d55c} \u{c5}")
    );
    let marks = "\u{301}".repeat(5000);
    assert!(
        tokenizer
            .encode(&format!("e\u{301}{marks}"), PLAIN)
            .unwrap()
            == bytes(&format!("\u{e9}{marks}"))
    );
}
