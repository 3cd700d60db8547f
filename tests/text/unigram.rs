//! SentencePiece's Unigram, and its precompiled rewriting rules.

use std::collections::BTreeMap;

use fastrand::Rng;
use quipu::ErrorKind::{Malformed, Unsupported};
use quipu::{Array, Metadata, Token, Tokenizer};
use serde_json::json;
use tokenizers::normalizers::Precompiled;

use crate::vocabularies::*;

const MAP_KEY: &str = "tokenizer.ggml.precompiled_charsmap";

/// A double array in which each node's children have a block of 256 units to themselves.
fn character_map(rules: &[(&str, &str)]) -> Vec<u8> {
    let mut units = vec![0_u32; 512];
    units[0] = 256 << 10;
    let mut blocks = BTreeMap::new();
    let mut replacements = Vec::new();
    for (from, to) in rules {
        let (mut node, mut block) = (0, 256);
        for byte in from.bytes() {
            node = block ^ usize::from(byte);
            block = *blocks.entry(node).or_insert(units.len());
            units.resize(units.len().max(block + 256), 0);
            units[node] |= ((node ^ block) as u32) << 10 | u32::from(byte);
        }
        units[node] |= 1 << 8;
        units[block] = 1 << 31 | replacements.len() as u32;
        replacements.extend(to.bytes().chain([0]));
    }
    let size = [4 * units.len() as u32];
    let trie = size.into_iter().chain(units).flat_map(u32::to_le_bytes);
    trie.chain(replacements).collect()
}

fn with_map(vocabulary: &Vocabulary, map: &[u8]) -> Metadata {
    let mut metadata = vocabulary.metadata();
    metadata.set(MAP_KEY, Array::from_numbers(map));
    metadata
}

#[test]
fn random_vocabularies_encode_as_the_tokenizers_crate_does() {
    let map = character_map(&[
        ("\n", " "),
        ("\u{3000}", " "),
        ("ａ", "a"),
        ("ﬁ", "b a"),
        ("e\u{301}", "é"),
        ("\u{1}", ""),
    ]);
    let parts = [
        "a", "b", "a", "é", "c", " ", "\n", "\u{3000}", "ａ", "ﬁ", "e\u{301}", "\u{1}", "🦙", "中",
    ];
    for seed in 0..10 {
        let mut random = Rng::with_seed(seed);
        // "c" has no token of its own, but longer tokens contain it.
        let mut vocabulary = Vocabulary::unigram("abé中");
        vocabulary.add_random_pieces(&["a", "b", "é", "c"], 80, &mut random);
        // Few values, so that there are ties.
        let scores: Vec<f32> = vocabulary
            .tokens
            .iter()
            .map(|_| -f32::from(random.u8(1..12)) / 2.0)
            .collect();
        let mut metadata = with_map(&vocabulary, &map);
        metadata.set("tokenizer.ggml.scores", Array::from_numbers(&scores));
        let ours = Tokenizer::new(&metadata).unwrap();

        let pieces: Vec<_> = vocabulary.tokens.iter().zip(&scores).collect();
        let theirs = json!({
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                {"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁"},
            ]},
            "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]},
            "model": {"type": "Unigram", "vocab": pieces, "unk_id": 2},
        });
        let mut theirs: tokenizers::Tokenizer = theirs.to_string().parse().unwrap();
        let _ = theirs.with_normalizer(Some(Precompiled::from(&map).unwrap()));
        for _ in 0..200 {
            let text = random_text(&parts, 30, &mut random);
            let expected = theirs.encode(&*text, true).unwrap();
            assert_eq!(
                ours.encode(&text, ADD).unwrap(),
                expected.get_ids(),
                "{text:?}"
            );
        }
    }
}

#[test]
fn the_longest_rule_applies_and_the_file_says_what_becomes_of_spaces() {
    let mut metadata = with_map(
        &Vocabulary::unigram("abc"),
        &character_map(&[("x", "a"), ("xyz", "b"), ("y", "c")]),
    );
    for (adds, trims, expected) in [
        (true, true, "▁b▁ac"),
        (true, false, "▁b▁▁ac▁"),
        (false, false, "b▁▁ac▁"),
    ] {
        metadata.set("tokenizer.ggml.add_space_prefix", adds);
        metadata.set("tokenizer.ggml.remove_extra_whitespaces", trims);
        let tokenizer = Tokenizer::new(&metadata).unwrap();
        let tokens = tokenizer.encode("xyz  xy ", PLAIN).unwrap();
        let pieces: Vec<u8> = tokens
            .iter()
            .flat_map(|&token| tokenizer.piece(token).unwrap())
            .copied()
            .collect();
        assert_eq!(pieces, expected.replace('▁', " ").as_bytes());
    }
}

#[test]
fn a_bad_character_map_is_named() {
    let good = character_map(&[("x", "é")]);
    for (map, kind, cause) in [
        (vec![1, 0], Malformed, "before its trie"),
        (vec![255; 40], Malformed, "before its trie"),
        (good[..good.len() - 1].to_vec(), Malformed, "\"x\""),
        ([&good[..good.len() - 2], &[0]].concat(), Malformed, "UTF-8"),
        (
            character_map(&[("x", &"a".repeat(65))]),
            Malformed,
            "64 bytes",
        ),
        (
            character_map(&[("x", &"a".repeat(64))]),
            Unsupported,
            "longer",
        ),
    ] {
        let tokenizer = Tokenizer::new(&with_map(&Vocabulary::unigram("a"), &map));
        let error = tokenizer
            .and_then(|tokenizer| tokenizer.encode("x", PLAIN))
            .unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(
            error.message().contains(MAP_KEY) && error.message().contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_loop_in_the_trie_is_not_followed_for_ever() {
    // The root's child "a" has the root's children, and no rule ends. Unbounded, this is quadratic.
    let mut units = [0_u32; 257];
    units[0] = 1024;
    units[1 + 0x61] = 0x61 << 10 | 0x61;
    let map: Vec<u8> = units.iter().flat_map(|unit| unit.to_le_bytes()).collect();
    let tokenizer = Tokenizer::new(&with_map(&Vocabulary::unigram("a"), &map)).unwrap();
    assert_eq!(
        tokenizer.encode(&"a".repeat(1 << 19), PLAIN).unwrap().len(),
        1 + (1 << 19)
    );
}

#[test]
fn a_damaged_character_map_gives_tokens_or_an_error() {
    let vocabulary = Vocabulary::unigram("abé");
    let good = character_map(&[("a", "é"), ("é", "ab"), ("éb", " ")]);
    let used: Vec<usize> = (0..good.len()).filter(|&at| good[at] != 0).collect();
    let mut random = Rng::with_seed(2);
    for _ in 0..500 {
        let mut map = good.clone();
        for _ in 0..3 {
            map[*random.choice(&used).unwrap()] ^= 1 << random.u8(..8);
        }
        let text = random_text(&["a", "b", "é", "è", " ", "\0"], 20, &mut random);
        match Tokenizer::new(&with_map(&vocabulary, &map))
            .and_then(|ours| ours.encode(&text, PLAIN))
        {
            Ok(tokens) => assert!(
                tokens
                    .iter()
                    .all(|&token| token < vocabulary.tokens.len() as Token)
            ),
            Err(error) => assert!(error.message().contains(MAP_KEY), "{error}"),
        }
    }
}

#[test]
fn a_token_too_long_to_search_for_is_refused() {
    let mut vocabulary = Vocabulary::unigram("a");
    let longest = vocabulary.add(&"a".repeat(256), NORMAL);
    let mut metadata = vocabulary.metadata();
    metadata.set(
        "tokenizer.ggml.scores",
        Array::from_numbers(&vec![-1.0_f32; vocabulary.tokens.len()]),
    );
    let tokens = Tokenizer::new(&metadata)
        .unwrap()
        .encode(&"a".repeat(256), PLAIN);
    assert_eq!(tokens.unwrap(), [vocabulary.id("▁"), longest]);

    vocabulary.add(&"a".repeat(257), NORMAL);
    let error = vocabulary.tokenizer().encode("a", PLAIN).unwrap_err();
    assert!(error.message().contains("257 bytes"), "{error}");
}
