//! SentencePiece with byte fallback.

use fastrand::Rng;
use quipu::{Array, Detokenizer, Token, Tokenizer};

use crate::vocabularies::*;

/// Joins the best-scoring pair, leftmost first, looking at every pair each time.
fn naive_encode(vocabulary: &Vocabulary, scores: &[f32], text: &str) -> Vec<Token> {
    let find = |text: &str| vocabulary.tokens.iter().position(|token| token == text);
    let mut parts: Vec<String> = format!(" {text}")
        .replace(' ', "▁")
        .chars()
        .map(String::from)
        .collect();
    while let Some((at, _)) = (1..parts.len())
        .filter_map(|at| Some((at, scores[find(&parts[at - 1..=at].concat())?])))
        .reduce(|best, pair| if pair.1 > best.1 { pair } else { best })
    {
        let right = parts.remove(at);
        parts[at - 1] += &right;
    }
    let tokens = parts.iter().flat_map(|part| match find(part) {
        Some(token) => vec![token as Token],
        None => part.bytes().map(|byte| Token::from(byte) + 3).collect(),
    });
    tokens.collect()
}

fn words() -> Vocabulary {
    let mut vocabulary = Vocabulary::sentencepiece();
    vocabulary.add("a", NORMAL);
    vocabulary.add("▁a", NORMAL);
    vocabulary
}

#[test]
fn random_vocabularies_encode_as_a_naive_merge_does() {
    for seed in 0..10 {
        let mut random = Rng::with_seed(seed);
        let mut vocabulary = Vocabulary::sentencepiece();
        for letter in ["a", "b", "é"] {
            vocabulary.add(letter, NORMAL);
        }
        // "c" has no token of its own, but longer tokens contain it.
        vocabulary.add_random_merges("ab▁éc", 80, &mut random);
        let choices = [f32::NEG_INFINITY, -1e9, -2.5, -1.0, -0.0, 0.0, 0.5, 7.0];
        let scores: Vec<f32> = vocabulary
            .tokens
            .iter()
            .map(|_| random.choice(choices).unwrap())
            .collect();
        let mut metadata = vocabulary.metadata();
        metadata.set("tokenizer.ggml.scores", Array::from_numbers(&scores));
        let tokenizer = Tokenizer::new(&metadata).unwrap();
        for _ in 0..50 {
            let text =
                random_text(&["a", "b", "a", "c", " ", "é", "\0", "🦙"], 30, &mut random) + "b";
            let tokens = tokenizer.encode(&text, PLAIN).unwrap();
            assert_eq!(
                tokens,
                naive_encode(&vocabulary, &scores, &text),
                "{text:?}"
            );
            assert_eq!(tokenizer.decode(&tokens, false).unwrap(), text);
        }
    }
}

#[test]
fn the_file_says_where_the_space_prefix_goes() {
    let (bare, spaced) = (words().id("a"), words().id("▁a"));
    assert_eq!(
        words().tokenizer().encode("a</s>a", ADD).unwrap(),
        [1, spaced, 2, spaced]
    );
    assert_eq!(words().tokenizer().encode("", ADD).unwrap(), [1]);

    let mut first = words();
    first
        .settings
        .set("tokenizer.ggml.metaspace.prepend_scheme", "first");
    assert_eq!(
        first.tokenizer().encode("a</s>a", ADD).unwrap(),
        [1, spaced, 2, bare]
    );

    let mut never = words();
    never.settings.set("tokenizer.ggml.add_space_prefix", false);
    assert_eq!(
        never.tokenizer().encode("a</s>a", ADD).unwrap(),
        [1, bare, 2, bare]
    );
    assert_eq!(never.tokenizer().decode(&[spaced], false).unwrap(), " a");
}

#[test]
fn only_a_whole_text_loses_its_first_space() {
    let (tokenizer, spaced) = (words().tokenizer(), words().id("▁a"));
    assert_eq!(
        tokenizer.decode(&[1, spaced, spaced], false).unwrap(),
        "a a"
    );
    assert_eq!(
        tokenizer.decode(&[1, spaced, spaced], true).unwrap(),
        "<s>a a"
    );
    assert_eq!(
        Detokenizer::new(false).push(&tokenizer, spaced).unwrap(),
        " a"
    );
}

#[test]
fn phi3s_markers_take_the_space_after_them() {
    let mut vocabulary = words();
    let user = vocabulary.add("<|user|>", CONTROL);
    let spaced = vocabulary.id("▁a");
    let other = vocabulary.tokenizer().encode("<|user|> a", PARSE).unwrap();
    assert_eq!(other, [user, vocabulary.id("▁"), spaced]);
    for (key, value) in [
        ("general.name", "Phi-3 Mini"),
        ("general.architecture", "phi3"),
    ] {
        let mut phi3 = vocabulary.clone();
        phi3.settings.set(key, value);
        assert_eq!(
            phi3.tokenizer().encode("<|user|> \na", PARSE).unwrap(),
            [user, spaced]
        );
    }
}

#[test]
fn a_character_without_byte_tokens_is_unknown_or_an_error() {
    let mut vocabulary = words();
    vocabulary.tokens[3 + 0xa9] = "<gone>".into();
    assert_eq!(
        vocabulary.tokenizer().encode("aé", PLAIN).unwrap(),
        [vocabulary.id("▁a"), 0]
    );
    vocabulary
        .settings
        .set("tokenizer.ggml.unknown_token_id", u32::MAX);
    let error = vocabulary.tokenizer().encode("aé", PLAIN).unwrap_err();
    assert!(error.message().contains("cannot spell 'é'"), "{error}");
}

#[test]
fn a_megabyte_is_merged_whole() {
    let mut vocabulary = Vocabulary::sentencepiece();
    vocabulary.add("▁▁", NORMAL);
    let four = vocabulary.add("▁▁▁▁", NORMAL);
    let tokens = vocabulary
        .tokenizer()
        .encode(&" ".repeat((1 << 20) - 1), PLAIN)
        .unwrap();
    assert!(tokens == vec![four; 1 << 18]);
}

#[test]
fn byte_tokens_are_known_by_their_text_whatever_their_type() {
    let mut vocabulary = words();
    vocabulary.types[3..259].fill(NORMAL);
    let mut untyped = vocabulary.metadata();
    untyped.remove("tokenizer.ggml.token_type");
    for metadata in [vocabulary.metadata(), untyped] {
        let tokenizer = Tokenizer::new(&metadata).unwrap();
        let tokens = tokenizer.encode("a\né", PLAIN).unwrap();
        assert_eq!(tokens, [vocabulary.id("▁a"), 3 + 0x0a, 3 + 0xc3, 3 + 0xa9]);
        assert_eq!(tokenizer.decode(&tokens, false).unwrap(), "a\né");
    }
}
