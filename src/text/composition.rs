//! Unicode's composed form, NFC, which Qwen's tokenizers put a text in first.

use std::borrow::Cow;

use unicode_normalization_alignments::char::is_combining_mark;
use unicode_normalization_alignments::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use crate::error::{Result, try_grow};

/// The crate buffers a run of marks, and cannot fail to allocate. No language has a run this long.
const MAX_MARKS: usize = 1024;

pub(super) fn compose(text: &str) -> Result<Cow<'_, str>> {
    if matches!(is_nfc_quick(text.chars()), IsNormalized::Yes) {
        return Ok(text.into());
    }
    let mut marks = 0;
    let fills_a_run = |letter| {
        marks = if is_combining_mark(letter) {
            marks % MAX_MARKS + 1
        } else {
            0
        };
        marks == MAX_MARKS
    };
    let mut composed = String::new();
    for part in text.split_inclusive(fills_a_run) {
        for (letter, _) in part.nfc() {
            try_grow(&mut composed, letter.len_utf8(), "the composed text")?;
            composed.push(letter);
        }
    }
    Ok(composed.into())
}
