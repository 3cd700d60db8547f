//! Turns a stream of tokens into a stream of whole characters.

use super::Tokenizer;
use crate::Token;
use crate::error::{Result, try_grow};

/// Room for any ordinary token, so that a stream allocates only at its start.
const TYPICAL_BYTES: usize = 1024;

/// Gives each token's text as it arrives, holding back a character until its last byte has come.
///
/// Bytes that are not UTF-8 become U+FFFD, as in [`String::from_utf8_lossy`].
#[derive(Debug)]
pub struct Detokenizer {
    show_special: bool,
    whole_text: bool,
    /// Whether any text has come since the start.
    started: bool,
    /// An unfinished character, and during a call the token's bytes after it.
    bytes: Vec<u8>,
    text: String,
}

impl Detokenizer {
    /// For tokens that continue a text, such as those sampled after a prompt. Every space is kept.
    pub fn new(show_special: bool) -> Self {
        Self {
            show_special,
            whole_text: false,
            started: false,
            bytes: Vec::with_capacity(TYPICAL_BYTES),
            text: String::with_capacity(TYPICAL_BYTES),
        }
    }

    /// For tokens that start a text. Drops the space that encoding puts before the first word.
    pub fn for_whole_text(show_special: bool) -> Self {
        Self {
            whole_text: true,
            ..Self::new(show_special)
        }
    }

    /// The characters that `token` completes, which may be none.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: Token) -> Result<&str> {
        let mut piece = tokenizer.piece(token)?;
        self.text.clear();
        // Each invalid byte becomes three.
        try_grow(
            &mut self.text,
            3 * (self.bytes.len() + piece.len()),
            "the text",
        )?;
        if tokenizer.is_special(token) {
            if !self.show_special {
                return Ok("");
            }
        } else if !self.started && !piece.is_empty() {
            self.started = true;
            if self.whole_text && tokenizer.adds_space_prefix() {
                piece = piece.strip_prefix(b" ").unwrap_or(piece);
            }
        }
        self.bytes.extend_from_slice(piece);

        let mut done = 0;
        for chunk in self.bytes.utf8_chunks() {
            self.text.push_str(chunk.valid());
            done += chunk.valid().len();
            let invalid = chunk.invalid();
            let at_end = done + invalid.len() == self.bytes.len();
            if at_end && may_start_character(invalid) {
                break;
            }
            self.text.push(char::REPLACEMENT_CHARACTER);
            done += invalid.len();
        }
        self.bytes.drain(..done);
        Ok(&self.text)
    }

    /// Ends the stream, giving U+FFFD if it stops inside a character. Another stream may follow.
    pub fn finish(&mut self) -> &str {
        let cut_short = !self.bytes.is_empty();
        self.bytes.clear();
        self.started = false;
        if cut_short { "\u{fffd}" } else { "" }
    }
}

fn may_start_character(bytes: &[u8]) -> bool {
    str::from_utf8(bytes)
        .err()
        .is_none_or(|error| error.error_len().is_none())
}
