//! WordPiece, GGUF's `bert` model: each word is cut into the longest tokens, from the left.
//!
//! GGUF puts SentencePiece's space before the tokens that start a word, where BERT's own files put
//! `##` before those that do not.

use unicode_categories::UnicodeCategories;
use unicode_normalization_alignments::char::decompose_canonical;

use super::merge::Symbol;
use super::sentencepiece::SPACE;
use super::vocabulary::{Lookup, Vocabulary};
use crate::error::Result;
use crate::gguf::Metadata;

/// BERT takes a word with more characters as unknown.
const MAX_LETTERS: usize = 100;

/// How BERT cleans a text and cuts it into words.
pub(super) struct Normalizer {
    lowercase: bool,
    strip_accents: bool,
}

impl Normalizer {
    pub fn read(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        // Files older than the key show by their tokens whether they are cased.
        let is_capital_a = |token| vocabulary.text(token) == "\u{2581}A".as_bytes();
        let lowercase = metadata
            .optional("tokenizer.ggml.normalizer.lowercase")?
            .unwrap_or_else(|| !vocabulary.tokens().any(is_capital_a));
        let strip_accents = metadata
            .optional("tokenizer.ggml.normalizer.strip_accents")?
            .unwrap_or(lowercase);
        Ok(Self {
            lowercase,
            strip_accents,
        })
    }

    /// Visits each word, with a space before it.
    pub fn for_each_word(&self, text: &str, visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let mut word = Word {
            text: SPACE.into(),
            letters: 0,
            visit,
        };
        let mut plain = String::new();
        for letter in text.chars().filter(|&letter| !is_dropped(letter)) {
            plain.clear();
            self.simplify(letter, &mut plain);
            for plain in plain.chars() {
                if plain.is_whitespace() {
                    word.end()?;
                } else if is_ideograph(letter) || is_punctuation(plain) {
                    word.end()?;
                    word.push(plain);
                    word.end()?;
                } else {
                    word.push(plain);
                }
            }
        }
        word.end()
    }

    /// Appends `letter` without the accents and capitals that the vocabulary lacks.
    fn simplify(&self, letter: char, plain: &mut String) {
        let mut keep = |letter: char| match self.lowercase {
            true => plain.extend(letter.to_lowercase()),
            false => plain.push(letter),
        };
        if !self.strip_accents || letter.is_ascii() {
            return keep(letter);
        }
        decompose_canonical(letter, |part| {
            if !part.is_mark_nonspacing() {
                keep(part);
            }
        });
    }
}

/// The word being read, and where it goes when it ends.
struct Word<F> {
    text: String,
    letters: usize,
    visit: F,
}

impl<F: FnMut(&str) -> Result<()>> Word<F> {
    /// Keeps just enough of a long word to show that it is too long.
    fn push(&mut self, letter: char) {
        if self.letters <= MAX_LETTERS {
            self.text.push(letter);
            self.letters += 1;
        }
    }

    fn end(&mut self) -> Result<()> {
        if std::mem::take(&mut self.letters) > 0 {
            (self.visit)(&self.text)?;
            self.text.truncate(SPACE.len());
        }
        Ok(())
    }
}

fn is_dropped(letter: char) -> bool {
    match letter {
        '\t' | '\n' | '\r' | ' '..='~' => false,
        _ => letter == char::REPLACEMENT_CHARACTER || letter.is_other(),
    }
}

fn is_punctuation(letter: char) -> bool {
    match letter.is_ascii() {
        true => letter.is_ascii_punctuation(),
        false => letter.is_punctuation(),
    }
}

/// The Han blocks that transformers knows, whose characters are each a word.
fn is_ideograph(letter: char) -> bool {
    matches!(letter,
        '\u{3400}'..='\u{4dbf}' | '\u{4e00}'..='\u{9fff}' | '\u{f900}'..='\u{faff}'
        | '\u{20000}'..='\u{2a6df}' | '\u{2a700}'..='\u{2b81f}' | '\u{2b920}'..='\u{2ceaf}'
        | '\u{2f800}'..='\u{2fa1f}')
}

/// The symbols of a word from [`Normalizer::for_each_word`]. If any part has no token, the whole
/// word is unknown.
pub(super) fn symbols(lookup: &Lookup, word: &str) -> Vec<Symbol> {
    cut(lookup, word).unwrap_or_else(|| {
        vec![Symbol {
            token: lookup.vocabulary.unknown,
            start: 0,
            end: word.len() as u32,
        }]
    })
}

fn cut(lookup: &Lookup, word: &str) -> Option<Vec<Symbol>> {
    if word.chars().count() > 1 + MAX_LETTERS {
        return None;
    }
    let mut symbols = Vec::new();
    let mut start = 0;
    while start < word.len() {
        // The space alone does not start a word, and one in the text itself starts none either.
        let ends = match (start, word[start..].starts_with(SPACE)) {
            (0, true) => SPACE.len() + 1..=word.len(),
            (_, true) => start + SPACE.len()..=start + SPACE.len(),
            (_, false) => start + 1..=word.len(),
        };
        let symbol = ends.rev().find_map(|end| {
            let token = Some(lookup.find(word.get(start..end)?.as_bytes())?);
            Some(Symbol {
                token,
                start: start as u32,
                end: end as u32,
            })
        })?;
        start = symbol.end as usize;
        symbols.push(symbol);
    }
    Some(symbols)
}
