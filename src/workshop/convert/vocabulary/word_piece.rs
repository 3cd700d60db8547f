//! Reads BERT's WordPiece, from `tokenizer.json` or `vocab.txt`.

use super::pre_tokenizer::{steps, unknown};
use super::{Algorithm, Entry, SPACE_MARK, TokenType, Vocabulary, tokenizer_json};
use crate::error::{Result, ensure};
use crate::workshop::convert::folder::Json;

/// What BERT puts before a token that continues a word.
const CONTINUES: &str = "##";

pub(super) fn read_json(tokenizer: &Json, vocabulary: &mut Vocabulary) -> Result<Algorithm> {
    let prefix = "model.continuing_subword_prefix";
    ensure!(
        tokenizer.optional(prefix)?.unwrap_or(CONTINUES) == CONTINUES,
        Unsupported,
        "tokenizer.json: GGUF cannot hold a '{prefix}' other than '{CONTINUES}'"
    );
    let splitting = tokenizer.get("pre_tokenizer");
    if !matches!(steps(splitting)[..], [step] if step["type"] == "BertPreTokenizer") {
        return Err(unknown("pre-tokenizer", splitting));
    }
    let (mut lowercase, mut strip_accents) = (false, false);
    for step in steps(tokenizer.get("normalizer")) {
        match step["type"].as_str() {
            Some("BertNormalizer") => {
                let lowers = step["lowercase"] != false;
                lowercase |= lowers;
                strip_accents |= step["strip_accents"].as_bool().unwrap_or(lowers);
                if step["clean_text"] == false || step["handle_chinese_chars"] == false {
                    warn_of_cleaning();
                }
            }
            Some("Lowercase") => lowercase = true,
            Some("StripAccents") => strip_accents = true,
            // Stripping accents decomposes too.
            Some("NFC" | "NFD") => {}
            _ => return Err(unknown("normalizer", step)),
        }
    }
    let unknown = tokenizer.optional::<&str>("model.unk_token")?;
    tokenizer_json::fill(tokenizer, vocabulary, |text| match Some(text) == unknown {
        true => (TokenType::Unknown, 0.0),
        false => (TokenType::Normal, 0.0),
    })?;
    Ok(Algorithm::WordPiece {
        lowercase,
        strip_accents,
    })
}

/// `vocab.txt` has a token on each line, and leaves the rest to the settings.
pub(super) fn read_lines(
    lines: &str,
    settings: &Json,
    vocabulary: &mut Vocabulary,
) -> Result<Algorithm> {
    for (id, text) in lines.lines().enumerate() {
        let entry = Entry {
            text: text.into(),
            ty: TokenType::Normal,
            score: 0.0,
        };
        vocabulary
            .set(id, entry)
            .map_err(|error| error.about("vocab.txt"))?;
    }
    if settings.optional("tokenize_chinese_chars")? == Some(false) {
        warn_of_cleaning();
    }
    let lowercase = settings.optional("do_lower_case")?.unwrap_or(true);
    let strip_accents = settings.optional("strip_accents")?.unwrap_or(lowercase);
    Ok(Algorithm::WordPiece {
        lowercase,
        strip_accents,
    })
}

fn warn_of_cleaning() {
    log::warn!(
        "the tokenizer keeps control characters or runs of Chinese, which GGUF cannot hold: such text will be tokenized as BERT does it"
    );
}

/// GGUF marks the tokens that start a word, and not those that continue one.
pub(super) fn spelling(entry: &Entry) -> String {
    let text = entry.text.as_str();
    // An added word is looked for after lowercasing, and any other added token as it stands.
    let is_word = entry.ty == TokenType::UserDefined && text.chars().all(char::is_alphanumeric);
    if entry.ty != TokenType::Normal && !is_word {
        return text.into();
    }
    match text.strip_prefix(CONTINUES) {
        Some(rest) => rest.into(),
        None => format!("{SPACE_MARK}{text}"),
    }
}
