//! BERT's WordPiece.

use fastrand::Rng;
use quipu::Tokenizer;
use serde_json::json;

use crate::vocabularies::*;

const PARTS: [&str; 32] = [
    "a", "b", "ab", "A", "B", "é", "É", "e\u{301}", "İ", "Σ", "한", "中", "\u{f900}", "か", "が",
    " ", " ", "\n", "\u{a0}", "\u{3000}", "\u{85}", "\0", "\u{200b}", "\u{fffd}", ",", "$", "—",
    "€", "\u{1fef}", "#", "▁", "🦙",
];

/// The same vocabulary for the `tokenizers` crate.
fn oracle(
    vocabulary: &Vocabulary,
    lowercase: bool,
    strip_accents: Option<bool>,
) -> tokenizers::Tokenizer {
    let spell = |id: usize| match (vocabulary.types[id], &vocabulary.tokens[id]) {
        (CONTROL, text) => text.clone(),
        (_, text) => text
            .strip_prefix('▁')
            .map_or(format!("##{text}"), String::from),
    };
    let ids: serde_json::Value = (0..vocabulary.tokens.len())
        .map(|id| (spell(id), id))
        .collect();
    let tokenizer = json!({
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
            "strip_accents": strip_accents, "lowercase": lowercase,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece", "vocab": ids, "unk_token": "[UNK]",
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
    });
    tokenizer.to_string().parse().unwrap()
}

#[test]
fn random_vocabularies_encode_as_the_tokenizers_crate_does() {
    let mut random = Rng::with_seed(1);
    for lowercase in [false, true] {
        for strip_accents in [None, Some(false), Some(true)] {
            let mut vocabulary = Vocabulary::word_piece(
                "abABeéÉiİ\u{301}\u{307}σΣ한\u{1112}\u{1161}\u{11ab}中\u{8c48}かが,$—€`#",
            );
            vocabulary.add_random_pieces(&["a", "b", "B", "e", "é"], 60, &mut random);
            vocabulary
                .settings
                .set("tokenizer.ggml.normalizer.lowercase", lowercase);
            if let Some(strips) = strip_accents {
                vocabulary
                    .settings
                    .set("tokenizer.ggml.normalizer.strip_accents", strips);
            }
            let (ours, theirs) = (
                vocabulary.tokenizer(),
                oracle(&vocabulary, lowercase, strip_accents),
            );
            let texts = (0..400).map(|_| random_text(&PARTS, 14, &mut random));
            for text in texts.chain([100, 101].map(|len| format!("a {} b", "é".repeat(len)))) {
                let expected = theirs.encode(&*text, true).unwrap();
                assert_eq!(
                    ours.encode(&text, ADD).unwrap(),
                    expected.get_ids(),
                    "{text:?}, {lowercase}, {strip_accents:?}"
                );
            }
        }
    }
}

#[test]
fn a_file_without_the_key_is_cased_if_its_tokens_are() {
    for (letters, expected) in [("aA", "▁A"), ("a", "▁a")] {
        let vocabulary = Vocabulary::word_piece(letters);
        assert_eq!(
            vocabulary.tokenizer().encode("A", PLAIN).unwrap(),
            [vocabulary.id(expected)]
        );
    }
}

#[test]
fn every_text_is_wrapped_whichever_keys_name_the_markers() {
    let vocabulary = Vocabulary::word_piece("a");
    let expected = [1, vocabulary.id("▁a"), 2];
    let mut metadata = vocabulary.metadata();
    let encode = |metadata: &_| Tokenizer::new(metadata).unwrap().encode("a", ADD).unwrap();
    metadata.set("tokenizer.ggml.add_eos_token", false);
    metadata.set("tokenizer.ggml.bos_token_id", 0_u32);
    assert_eq!(encode(&metadata), expected);

    metadata.remove("tokenizer.ggml.cls_token_id");
    metadata.remove("tokenizer.ggml.seperator_token_id");
    metadata.set("tokenizer.ggml.bos_token_id", 1_u32);
    metadata.set("tokenizer.ggml.eos_token_id", 2_u32);
    assert_eq!(encode(&metadata), expected);
}

#[test]
fn decoding_joins_the_pieces_of_each_word() {
    let mut vocabulary = Vocabulary::word_piece("ab,");
    let added = vocabulary.add("▁quipu", USER_DEFINED);
    let tokenizer = vocabulary.tokenizer();
    let tokens = tokenizer.encode("Aba,\n Quipu", ADD).unwrap();
    assert!(tokens.contains(&added));
    assert_eq!(tokenizer.decode(&tokens, false).unwrap(), "aba , quipu");
}
