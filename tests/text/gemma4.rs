//! Gemma 4's BPE: SentencePiece's spelling, and a list of merges.

use fastrand::Rng;
use quipu::Array;
use serde_json::json;

use crate::vocabularies::*;

#[test]
fn random_vocabularies_encode_as_the_tokenizers_crate_does() {
    for seed in 0..10 {
        let mut random = Rng::with_seed(seed);
        let mut vocabulary = Vocabulary::gemma4("abé\n");
        vocabulary.add_random_merges("ab▁é\n", 80, &mut random);
        // The list decides, and not the scores, which follow the ids.
        random.shuffle(&mut vocabulary.merges);
        let ids: serde_json::Value = vocabulary.tokens.iter().zip(0..).collect();
        let theirs = json!({
            "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
            "model": {"type": "BPE", "vocab": ids, "merges": vocabulary.merges, "byte_fallback": true},
        });
        let theirs: tokenizers::Tokenizer = theirs.to_string().parse().unwrap();
        let ours = vocabulary.tokenizer();
        for _ in 0..100 {
            let text = random_text(&["a", "b", "a", " ", "é", "\n", "c", "🦙"], 30, &mut random);
            let tokens = ours.encode(&text, PLAIN).unwrap();
            assert_eq!(
                tokens,
                theirs.encode(&*text, false).unwrap().get_ids(),
                "{text:?}"
            );
            assert_eq!(ours.decode(&tokens, false).unwrap(), text);
        }
    }
}

#[test]
fn the_start_token_is_added_even_where_the_file_denies_it() {
    let mut vocabulary = Vocabulary::gemma4("a");
    vocabulary
        .settings
        .set("tokenizer.ggml.add_bos_token", false);
    assert_eq!(
        vocabulary.tokenizer().encode("a", ADD).unwrap(),
        [1, vocabulary.id("a")]
    );
}

#[test]
fn suppressed_tokens_outside_the_vocabulary_are_ignored() {
    let mut vocabulary = Vocabulary::gemma4("a");
    assert!(vocabulary.tokenizer().suppressed_tokens().is_empty());
    let ids = Array::from_numbers(&[7, -1, vocabulary.tokens.len() as i32, 2]);
    vocabulary
        .settings
        .set("tokenizer.ggml.suppress_tokens", ids);
    assert_eq!(vocabulary.tokenizer().suppressed_tokens(), [7, 2]);
}
