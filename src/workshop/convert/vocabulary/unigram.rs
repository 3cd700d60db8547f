//! Reads the Unigram model in `tokenizer.json`, as XLM-R has.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::pre_tokenizer::{steps, unknown};
use super::{Algorithm, Entry, Rewriting, SPACE_MARK, TokenType, Vocabulary};
use crate::error::{Result, ensure, error};
use crate::workshop::convert::folder::Json;

pub(super) fn read(tokenizer: &Json, vocabulary: &mut Vocabulary) -> Result<Algorithm> {
    ensure!(
        tokenizer.optional("model.byte_fallback")? != Some(true),
        Unsupported,
        "tokenizer.json: GGUF cannot hold a Unigram model with byte fallback"
    );
    let unknown = tokenizer.optional::<usize>("model.unk_id")?;
    let pieces: Vec<(&str, f32)> = tokenizer.require("model.vocab")?;
    for (id, (text, score)) in pieces.into_iter().enumerate() {
        let ty = match Some(id) == unknown {
            true => TokenType::Unknown,
            false => TokenType::Normal,
        };
        let set = vocabulary.set(
            id,
            Entry {
                text: text.into(),
                ty,
                score,
            },
        );
        set.map_err(|error| error.about("tokenizer.json"))?;
    }
    read_rewriting(tokenizer).map(Algorithm::Unigram)
}

/// Transformers has written SentencePiece's few settings as several different lists of steps.
fn read_rewriting(tokenizer: &Json) -> Result<Rewriting> {
    let mut rewriting = Rewriting::default();
    for step in steps(tokenizer.get("normalizer")) {
        let is_space = step["content"] == " " || step["content"] == SPACE_MARK;
        match step["type"].as_str() {
            Some("Precompiled") => rewriting.character_map = read_character_map(step)?,
            Some("Replace") if step["pattern"]["Regex"] == " {2,}" && is_space => {
                rewriting.trims_spaces = true;
            }
            Some("Strip") => rewriting.trims_spaces = true,
            Some("NFC") => {}
            _ => return Err(unknown("normalizer", step)),
        }
    }
    let splitting = tokenizer.get("pre_tokenizer");
    let marking = match steps(splitting)[..] {
        [first, last] if first["type"] == "WhitespaceSplit" => {
            if rewriting.character_map.is_empty() {
                log::warn!(
                    "tokenizer.json splits at any white space, which GGUF cannot hold: it will split only at spaces"
                );
            }
            rewriting.trims_spaces = true;
            last
        }
        [only] => only,
        _ => &Value::Null,
    };
    if marking["type"] != "Metaspace" || marking["replacement"] != SPACE_MARK {
        return Err(unknown("pre-tokenizer", splitting));
    }
    rewriting.adds_space =
        marking["prepend_scheme"] != "never" && marking["add_prefix_space"] != false;
    Ok(rewriting)
}

fn read_character_map(step: &Value) -> Result<Vec<u8>> {
    let encoded = step["precompiled_charsmap"].as_str().unwrap_or_default();
    BASE64_STANDARD.decode(encoded).map_err(|cause| {
        error!(
            Malformed,
            "tokenizer.json: 'precompiled_charsmap' is not Base64: {cause}"
        )
    })
}
