//! Reads the BPE model in `tokenizer.json`.

use std::collections::HashMap;

use serde_json::Value;

use super::{Algorithm, Entry, TokenType, Vocabulary, pre_tokenizer};
use crate::error::{Result, ensure, error};
use crate::gguf::quoted;
use crate::workshop::convert::folder::Json;

/// The oldest files state no type, and are told by their other fields.
pub(super) fn model_type(tokenizer: &Json) -> Result<&str> {
    let implied = if tokenizer.get("model.vocab").is_array() {
        "Unigram"
    } else if tokenizer.get("model.max_input_chars_per_word").is_number() {
        "WordPiece"
    } else {
        "BPE"
    };
    let kind = tokenizer.optional("model.type")?.unwrap_or(implied);
    ensure!(
        ["BPE", "WordPiece", "Unigram"].contains(&kind),
        Unsupported,
        "tokenizer.json: a {} model cannot be converted, only BPE, WordPiece and Unigram",
        quoted(kind)
    );
    Ok(kind)
}

/// BPE over bytes, as GPT-2, Llama 3 and SmolLM2 have.
pub(super) fn read_byte_level(tokenizer: &Json, vocabulary: &mut Vocabulary) -> Result<Algorithm> {
    check_no_affixes(tokenizer)?;
    let pre_tokenizer = pre_tokenizer::name(tokenizer)?;
    fill(tokenizer, vocabulary, |_| (TokenType::Normal, 0.0))?;
    let merges = merge_lines(tokenizer)?;
    Ok(Algorithm::ByteLevel {
        pre_tokenizer,
        merges,
    })
}

/// SentencePiece's BPE as transformers rewrites it, with ranked merges in the place of scores.
pub(super) fn read_byte_fallback(
    tokenizer: &Json,
    vocabulary: &mut Vocabulary,
) -> Result<Algorithm> {
    check_no_affixes(tokenizer)?;
    ensure!(
        tokenizer.optional("model.byte_fallback")? == Some(true),
        Unsupported,
        "tokenizer.json: its BPE is neither byte-level nor has byte fallback"
    );
    let adds_space = pre_tokenizer::adds_space(tokenizer)?;
    let unknown = tokenizer.optional::<&str>("model.unk_token")?;
    let merges = merges(tokenizer)?;
    let mut ranks = HashMap::new();
    for (rank, (left, right)) in merges.iter().enumerate() {
        ranks.entry(format!("{left}{right}")).or_insert(rank);
    }
    fill(tokenizer, vocabulary, |text| {
        if Some(text) == unknown {
            (TokenType::Unknown, 0.0)
        } else if is_byte(text) {
            (TokenType::Byte, 0.0)
        } else {
            // The highest score merges first.
            let rank = ranks.get(text).copied().unwrap_or(merges.len());
            (TokenType::Normal, -(rank as f32))
        }
    })?;
    Ok(Algorithm::SentencePiece { adds_space })
}

/// The same kind of model, for which Gemma 4's files keep the merges themselves.
pub(super) fn read_gemma4(tokenizer: &Json, vocabulary: &mut Vocabulary) -> Result<Algorithm> {
    match read_byte_fallback(tokenizer, vocabulary)? {
        Algorithm::SentencePiece { adds_space: false } => Ok(Algorithm::Gemma4 {
            merges: merge_lines(tokenizer)?,
        }),
        _ => Err(error!(
            Unsupported,
            "tokenizer.json: it puts a space before a text, which GGUF cannot hold for Gemma 4"
        )),
    }
}

fn is_byte(text: &str) -> bool {
    matches!(text.as_bytes(), [b'<', b'0', b'x', high, low, b'>']
        if high.is_ascii_hexdigit() && low.is_ascii_hexdigit())
}

fn check_no_affixes(tokenizer: &Json) -> Result<()> {
    for affix in [
        "model.continuing_subword_prefix",
        "model.end_of_word_suffix",
    ] {
        ensure!(
            tokenizer.optional::<&str>(affix)?.is_none_or(str::is_empty),
            Unsupported,
            "tokenizer.json: GGUF cannot hold '{affix}'"
        );
    }
    Ok(())
}

pub(super) fn fill(
    tokenizer: &Json,
    vocabulary: &mut Vocabulary,
    classify: impl Fn(&str) -> (TokenType, f32),
) -> Result<()> {
    let tokens = tokenizer.get("model.vocab").as_object();
    for (text, id) in tokens.ok_or_else(|| tokenizer.lacks("model.vocab"))? {
        let id = id.as_u64().and_then(|id| usize::try_from(id).ok());
        let id = id.ok_or_else(|| {
            error!(
                Malformed,
                "tokenizer.json: token {} has no id",
                quoted(text)
            )
        })?;
        let (ty, score) = classify(text);
        let text = text.clone();
        let set = vocabulary.set(id, Entry { text, ty, score });
        set.map_err(|error| error.about("tokenizer.json"))?;
    }
    Ok(())
}

fn merge_lines(tokenizer: &Json) -> Result<Vec<String>> {
    let pairs = merges(tokenizer)?.into_iter();
    Ok(pairs
        .map(|(left, right)| format!("{left} {right}"))
        .collect())
}

/// Each merge is `"a b"` in older files and `["a", "b"]` in newer ones.
fn merges(tokenizer: &Json) -> Result<Vec<(&str, &str)>> {
    fn pair(merge: &Value) -> Option<(&str, &str)> {
        match merge.as_array().map(Vec::as_slice) {
            Some([left, right]) => left.as_str().zip(right.as_str()),
            _ => merge.as_str()?.split_once(' '),
        }
    }
    let merges = tokenizer.get("model.merges").as_array();
    let merges = merges.ok_or_else(|| tokenizer.lacks("model.merges"))?;
    let checked = merges.iter().enumerate().map(|(index, merge)| {
        pair(merge)
            .ok_or_else(|| error!(Malformed, "tokenizer.json: merge {index} is not two tokens"))
    });
    checked.collect()
}
