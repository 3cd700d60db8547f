//! SentencePiece BPE, GGUF's `llama` and `gemma4` models: characters are merged, and those that
//! have no token are written as bytes.

use super::merge::{Join, Symbol, merge};
use super::merge_list::MergeList;
use super::vocabulary::{Lookup, ensure_one_each};
use crate::Token;
use crate::error::{Result, try_filled, try_grow, try_push, try_with_capacity};
use crate::gguf::Array;
use crate::os::DefaultFloatMode;

pub(super) const SCORES_KEY: &str = "tokenizer.ggml.scores";

/// How the vocabulary spells a space.
pub(super) const SPACE: &str = "\u{2581}";

/// `text` in the vocabulary's spelling, after a space if `prefix` is set.
pub(super) fn spell(text: &str, prefix: bool) -> Result<String> {
    let spaces = text.bytes().filter(|&byte| byte == b' ').count();
    let mut spelling = String::new();
    try_grow(
        &mut spelling,
        text.len() + (spaces + 1) * SPACE.len(),
        "the text's spelling",
    )?;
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

/// What `convert` makes of each of `len` tokens' scores. Without scores they all tie.
pub(super) fn read_scores<T: Clone>(
    scores: Option<&Array>,
    len: usize,
    convert: fn(f32) -> T,
) -> Result<Vec<T>> {
    let _floats = DefaultFloatMode::enter();
    let Some(scores) = scores else {
        return try_filled(convert(0.0), len, "the tokenizer's scores");
    };
    ensure_one_each(scores, len)?;
    let mut converted = try_with_capacity(len, "the tokenizer's scores")?;
    converted.extend(scores.numbers::<f32>()?.map(convert));
    Ok(converted)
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

/// What decides which neighbours are joined first.
enum Order {
    /// The rank of the token that they make.
    Scores(Vec<u32>),
    Listed(MergeList),
}

pub(super) struct SentencePiece {
    order: Order,
    byte_tokens: Box<[Option<Token>; 256]>,
}

impl SentencePiece {
    pub fn with_scores(lookup: &Lookup, scores: Option<&Array>) -> Result<Self> {
        let ranks = read_scores(scores, lookup.vocabulary.len(), rank)?;
        Ok(Self::new(lookup, Order::Scores(ranks)))
    }

    pub fn with_merges(lookup: &Lookup, merges: &Array) -> Result<Self> {
        let merges = MergeList::new(lookup, merges)?;
        Ok(Self::new(lookup, Order::Listed(merges)))
    }

    fn new(lookup: &Lookup, order: Order) -> Self {
        let vocabulary = &lookup.vocabulary;
        let mut byte_tokens = Box::new([None; 256]);
        for token in vocabulary.tokens() {
            if let Some(byte) = vocabulary.byte(token) {
                byte_tokens[usize::from(byte)].get_or_insert(token);
            }
        }
        Self { order, byte_tokens }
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
        merge(&mut symbols, |left, right| match &self.order {
            Order::Scores(ranks) => {
                let token = lookup.find(&bytes[left.start as usize..right.end as usize])?;
                let rank = ranks[token as usize];
                Some(Join { rank, token })
            }
            Order::Listed(merges) => merges.join(left, right),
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
                    let end = start + 1;
                    try_push(&mut spelled, Symbol { token, start, end }, "tokens")?;
                }
            } else {
                let token = symbol.token.or(unknown);
                try_push(&mut spelled, Symbol { token, ..symbol }, "tokens")?;
            }
        }
        Ok(spelled)
    }
}
