//! Recognises how `tokenizer.json` prepares text. GGUF holds only a name for that, and a wrong
//! name changes tokens silently, so every step must match.

use serde_json::Value;

use super::SPACE_MARK;
use crate::error::{Error, Result, error};
use crate::text::pre_tokenizers::{DIGIT, DIGITS, GPT2, name_of};
use crate::workshop::convert::folder::Json;

/// The steps of a normalizer, pre-tokenizer or post-processor, with sequences flattened.
pub(super) fn steps(component: &Value) -> Vec<&Value> {
    if component.is_null() {
        return Vec::new();
    }
    let lists = ["normalizers", "pretokenizers", "processors"];
    match lists.iter().find_map(|list| component[list].as_array()) {
        // The JSON parser has limited the depth.
        Some(list) => list.iter().flat_map(steps).collect(),
        None => vec![component],
    }
}

pub(super) fn is_byte_level(tokenizer: &Json) -> bool {
    let steps = steps(tokenizer.get("pre_tokenizer"));
    steps.iter().any(|step| step["type"] == "ByteLevel")
}

/// GGUF's name for a byte-level tokenizer's way of splitting text.
pub(super) fn name(tokenizer: &Json) -> Result<&'static str> {
    let whole_pieces = tokenizer.optional("model.ignore_merges")?.unwrap_or(false);
    let patterns = split_patterns(&steps(tokenizer.get("pre_tokenizer")));
    let name = patterns.and_then(|patterns| name_of(&patterns, whole_pieces));
    let name = name.ok_or_else(|| {
        let what = format!("pre-tokenizer (with ignore_merges {whole_pieces})");
        unknown(&what, tokenizer.get("pre_tokenizer"))
    })?;
    let normalizers = steps(tokenizer.get("normalizer"));
    match normalizers.iter().find(|step| step["type"] != "NFC") {
        Some(step) => Err(unknown("normalizer", step)),
        None => Ok(name),
    }
}

/// Whether text is put in Unicode's composed form, for which GGUF has a key.
pub(super) fn composes(tokenizer: &Json) -> bool {
    let steps = steps(tokenizer.get("normalizer"));
    steps.iter().any(|step| step["type"] == "NFC")
}

fn split_patterns<'a>(steps: &[&'a Value]) -> Option<Vec<&'a str>> {
    let (last, earlier) = steps.split_last()?;
    if last["type"] != "ByteLevel" || last["add_prefix_space"] != false {
        return None;
    }
    let pattern = |step: &&'a Value| match step["type"].as_str()? {
        "Digits" if step["individual_digits"] == true => Some(DIGIT),
        "Digits" => Some(DIGITS),
        "Split" if step["behavior"] == "Isolated" => step["pattern"]["Regex"].as_str(),
        // This keeps only the matches. Patterns in the style of tiktoken's leave no gaps.
        "Split"
            if step["behavior"] == "Removed" && step["invert"] == true && earlier.len() == 1 =>
        {
            step["pattern"]["Regex"]
                .as_str()
                .filter(|pattern| pattern.ends_with(r"|\s+"))
        }
        _ => None,
    };
    let mut patterns: Vec<_> = earlier.iter().map(pattern).collect::<Option<_>>()?;
    // The `ByteLevel` step has this pattern built in.
    if last["use_regex"] != false {
        patterns.push(GPT2);
    }
    Some(patterns)
}

/// Whether a SentencePiece-style tokenizer puts a space before the text. It may do nothing more,
/// apart from marking spaces.
pub(super) fn adds_space(tokenizer: &Json) -> Result<bool> {
    let (mut adds_space, mut marks_spaces) = (false, false);
    for (what, component) in [
        ("normalizer", "normalizer"),
        ("pre-tokenizer", "pre_tokenizer"),
    ] {
        for step in steps(tokenizer.get(component)) {
            adds_space |= match step["type"].as_str() {
                Some("Prepend") if step["prepend"] == SPACE_MARK => true,
                Some("Replace")
                    if step["pattern"]["String"] == " " && step["content"] == SPACE_MARK =>
                {
                    marks_spaces = true;
                    false
                }
                Some("Metaspace")
                    if step["replacement"] == SPACE_MARK && step["split"] == false =>
                {
                    step["prepend_scheme"] != "never"
                }
                // Gemma splits at spaces when none is left.
                Some("Split") if step["pattern"]["String"] == " " && marks_spaces => false,
                _ => return Err(unknown(what, step)),
            };
        }
    }
    Ok(adds_space)
}

pub(super) fn unknown(what: &str, component: &Value) -> Error {
    let shown = component.to_string();
    error!(
        Unsupported,
        "tokenizer.json: GGUF has no known name for this {what}: {shown:.600}"
    )
}
