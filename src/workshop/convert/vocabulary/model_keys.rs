//! Writes the tokens, and the keys that each kind of tokenizer has.

use super::{Algorithm, Entry, word_piece};
use crate::gguf::{Array, Metadata, Value};

pub(super) fn describe(algorithm: &Algorithm, entries: &[Entry], metadata: &mut Metadata) {
    let mut set = |key: &str, value: Value| metadata.set(format!("tokenizer.ggml.{key}"), value);
    let texts = match algorithm {
        Algorithm::WordPiece { .. } => {
            Array::from_strings(entries.iter().map(word_piece::spelling))
        }
        _ => Array::from_strings(entries.iter().map(|entry| &entry.text)),
    };
    let types: Vec<_> = entries.iter().map(|entry| entry.ty as i32).collect();
    let scores: Vec<_> = entries.iter().map(|entry| entry.score).collect();
    set("tokens", texts.into());
    set("token_type", Array::from_numbers(&types).into());
    let (model, pre_tokenizer, adds_space) = match algorithm {
        Algorithm::ByteLevel {
            pre_tokenizer,
            merges,
        } => {
            set("merges", Array::from_strings(merges).into());
            ("gpt2", *pre_tokenizer, false)
        }
        &Algorithm::SentencePiece { adds_space } => {
            set("scores", Array::from_numbers(&scores).into());
            ("llama", "default", adds_space)
        }
        Algorithm::Gemma4 { merges } => {
            set("merges", Array::from_strings(merges).into());
            ("gemma4", "gemma4", false)
        }
        &Algorithm::WordPiece {
            lowercase,
            strip_accents,
        } => {
            set("normalizer.lowercase", lowercase.into());
            set("normalizer.strip_accents", strip_accents.into());
            ("bert", "default", false)
        }
        Algorithm::Unigram(rewriting) => {
            set("scores", Array::from_numbers(&scores).into());
            set("remove_extra_whitespaces", rewriting.trims_spaces.into());
            if !rewriting.character_map.is_empty() {
                set(
                    "precompiled_charsmap",
                    Array::from_numbers(&rewriting.character_map).into(),
                );
            }
            ("t5", "default", rewriting.adds_space)
        }
    };
    set("model", model.into());
    set("pre", pre_tokenizer.into());
    set("add_space_prefix", adds_space.into());
}
