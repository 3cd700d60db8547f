//! SentencePiece BPE, GGUF's `llama` model: characters are merged into the best-scoring tokens.

use super::merge::{Join, Symbol, merge};
use super::vocabulary::{Lookup, ensure_one_each};
use super::{try_grow, try_push};
use crate::Token;
use crate::error::{Result, try_filled, try_with_capacity};
use crate::gguf::Array;
use crate::os::DefaultFloatMode;

pub(super) const SCORES_KEY: &str = "tokenizer.ggml.scores";

/// How the vocabulary spells a space.
const SPACE: &str = "\u{2581}";

/// `text` in the vocabulary's spelling, after a space if `prefix` is set.
pub(super) fn spell(text: &str, prefix: bool) -> Result<String> {
    let spaces = text.bytes().filter(|&byte| byte == b' ').count();
    let mut spelling = String::new();
    try_grow(&mut spelling, text.len() + (spaces + 1) * SPACE.len())?;
    for (index, part) in text.split(' ').enumerate() {
        if prefix || index > 0 {
            spelling.push_str(SPACE);
        }
        spelling.push_str(part);
    }
    Ok(spelling)
}

/// Appends the bytes that a token spells.
pub(super) fn unspell(mut text: &[u8], bytes: &mut Vec<u8>) {
    while let [first, rest @ ..] = text {
        let (byte, rest) = match text.strip_prefix(SPACE.as_bytes()) {
            Some(rest) => (b' ', rest),
            None => (*first, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}

/// Each of `len` tokens' place in the order of merging. Without scores they all tie.
pub(super) fn read_ranks(scores: Option<&Array>, len: usize) -> Result<Vec<u32>> {
    let Some(scores) = scores else {
        return try_filled(0, len, "the tokenizer's scores");
    };
    let _floats = DefaultFloatMode::enter();
    ensure_one_each(scores, len)?;
    let mut ranks = try_with_capacity(len, "the tokenizer's scores")?;
    ranks.extend(scores.numbers::<f32>()?.map(rank));
    Ok(ranks)
}

/// An integer that falls as `score` rises.
fn rank(score: f32) -> u32 {
    // Adding zero turns -0.0 into 0.0, which it must tie with.
    let bits = (score + 0.0).to_bits();
    if bits >> 31 == 1 {
        bits
    } else {
        !bits & (u32::MAX >> 1)
    }
}

pub(super) struct SentencePiece {
    ranks: Vec<u32>,
    byte_tokens: Box<[Option<Token>; 256]>,
}

impl SentencePiece {
    pub fn new(lookup: &Lookup, scores: Option<&Array>) -> Result<Self> {
        let vocabulary = &lookup.vocabulary;
        let mut byte_tokens = Box::new([None; 256]);
        for token in vocabulary.tokens() {
            if let Some(byte) = vocabulary.byte(token) {
                byte_tokens[usize::from(byte)].get_or_insert(token);
            }
        }
        let ranks = read_ranks(scores, vocabulary.len())?;
        Ok(Self { ranks, byte_tokens })
    }

    /// The symbols of a text that [`spell`] wrote.
    pub fn symbols(&self, lookup: &Lookup, text: &str) -> Result<Vec<Symbol>> {
        let bytes = text.as_bytes();
        let mut symbols = try_with_capacity(text.chars().count(), "merging tokens")?;
        symbols.extend(text.char_indices().map(|(start, letter)| {
            let end = start + letter.len_utf8();
            Symbol {
                token: lookup.find(&bytes[start..end]),
                start: start as u32,
                end: end as u32,
            }
        }));
        merge(&mut symbols, |left, right| {
            let token = lookup.find(&bytes[left.start as usize..right.end as usize])?;
            let rank = self.ranks[token as usize];
            Some(Join { rank, token })
        })?;
        self.fall_back(symbols, bytes, lookup.vocabulary.unknown)
    }

    /// Writes each character that has no token as its bytes, or failing that as `unknown`.
    fn fall_back(
        &self,
        symbols: Vec<Symbol>,
        text: &[u8],
        unknown: Option<Token>,
    ) -> Result<Vec<Symbol>> {
        let mut spelled = try_with_capacity(symbols.len(), "merging tokens")?;
        let byte_token = |at: u32| self.byte_tokens[usize::from(text[at as usize])];
        for symbol in symbols {
            let bytes = symbol.start..symbol.end;
            if symbol.token.is_none() && bytes.clone().all(|at| byte_token(at).is_some()) {
                for start in bytes {
                    let token = byte_token(start);
                    try_push(
                        &mut spelled,
                        Symbol {
                            token,
                            start,
                            end: start + 1,
                        },
                    )?;
                }
            } else {
                let token = symbol.token.or(unknown);
                try_push(&mut spelled, Symbol { token, ..symbol })?;
            }
        }
        Ok(spelled)
    }
}
