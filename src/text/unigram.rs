//! SentencePiece's Unigram, GGUF's `t5` model: a text is cut into the tokens whose scores have the
//! highest sum.

use super::character_map::{self, CharacterMap};
use super::merge::Symbol;
use super::sentencepiece::{SPACE, read_scores};
use super::vocabulary::{Kind, Lookup, Vocabulary};
use crate::Token;
use crate::error::{Result, ensure, try_filled, try_grow, try_push};
use crate::gguf::{Array, Metadata};
use crate::os::DefaultFloatMode;

/// Bounds the work at each character. SentencePiece stops at 16 characters unless told otherwise.
const MAX_PIECE_BYTES: usize = 256;
/// How many times longer rewriting may make a text. NFKC's worst character gives 13.
const MAX_GROWTH: usize = 16;
/// An unknown character scores this much less than the rarest token.
const UNKNOWN_PENALTY: f64 = 10.0;

/// How a text is rewritten before it is cut.
pub(super) struct Normalizer {
    map: Option<CharacterMap>,
    pub adds_space: bool,
    /// Spaces at either end go, and each run between words becomes one.
    trims_spaces: bool,
}

impl Normalizer {
    pub fn read(metadata: &Metadata, adds_space: bool) -> Result<Self> {
        let trims_spaces = metadata
            .optional("tokenizer.ggml.remove_extra_whitespaces")?
            .unwrap_or(false);
        Ok(Self {
            map: CharacterMap::read(metadata)?,
            // As in llama.cpp, whose converter can lose the first setting.
            adds_space: adds_space || trims_spaces,
            trims_spaces,
        })
    }

    /// `text` in the vocabulary's spelling.
    pub fn spell(&self, mut text: &str) -> Result<String> {
        let limit = (text.len() + 1)
            .saturating_mul(MAX_GROWTH)
            .min(u32::MAX as usize);
        let mut spelling = String::new();
        let mut owes_space = self.adds_space;
        while let Some(first) = text.chars().next() {
            let rule = self.map.as_ref().map(|map| map.rewrite(text)).transpose()?;
            let unchanged = (first.len_utf8(), &text[..first.len_utf8()]);
            let (len, replacement) = rule.flatten().unwrap_or(unchanged);
            text = &text[len..];
            try_grow(
                &mut spelling,
                (replacement.len() + 1) * SPACE.len(),
                "the text's spelling",
            )?;
            for letter in replacement.chars() {
                if letter == ' ' && self.trims_spaces {
                    owes_space = true;
                    continue;
                }
                if std::mem::take(&mut owes_space) {
                    spelling.push_str(SPACE);
                }
                match letter {
                    ' ' => spelling.push_str(SPACE),
                    _ => spelling.push(letter),
                }
            }
            ensure!(
                spelling.len() <= limit,
                Unsupported,
                "{} makes the text longer than {limit} bytes",
                character_map::KEY
            );
        }
        Ok(spelling)
    }
}

pub(super) struct Unigram {
    scores: Vec<f32>,
    unknown_score: f64,
    prefixes: Prefixes,
}

/// The last token of the best way found to spell a text up to some byte.
#[derive(Clone, Copy)]
struct Step {
    total: f64,
    token: Token,
    /// The token's bytes, or zero while no way is known.
    len: u16,
    is_unknown: bool,
}

impl Unigram {
    pub fn new(vocabulary: &Vocabulary, scores: Option<&Array>) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        let scores = read_scores(scores, vocabulary.len(), |score| score)?;
        let normal = vocabulary
            .tokens()
            .filter(|&token| vocabulary.kind(token) == Kind::Normal);
        let lowest = normal
            .map(|token| scores[token as usize])
            .fold(0.0, f32::min);
        Ok(Self {
            unknown_score: f64::from(lowest) - UNKNOWN_PENALTY,
            scores,
            prefixes: Prefixes::new(vocabulary)?,
        })
    }

    /// The symbols of a text that [`Normalizer::spell`] wrote.
    pub fn symbols(&self, lookup: &Lookup, text: &str) -> Result<Vec<Symbol>> {
        let steps = self.best_steps(lookup, text)?;
        let mut symbols: Vec<Symbol> = Vec::new();
        let (mut end, mut before_unknown) = (text.len(), false);
        while end > 0 {
            let Step {
                token,
                len,
                is_unknown,
                ..
            } = steps[end];
            let start = end - usize::from(len);
            match symbols.last_mut() {
                // A run of unknown characters is one token.
                Some(next) if is_unknown && before_unknown => next.start = start as u32,
                _ => {
                    let token = if is_unknown {
                        lookup.vocabulary.unknown
                    } else {
                        Some(token)
                    };
                    let symbol = Symbol {
                        token,
                        start: start as u32,
                        end: end as u32,
                    };
                    try_push(&mut symbols, symbol, "tokens")?;
                }
            }
            (end, before_unknown) = (start, is_unknown);
        }
        symbols.reverse();
        Ok(symbols)
    }

    /// Viterbi's search. Every character's end gets a step, whatever the scores are.
    fn best_steps(&self, lookup: &Lookup, text: &str) -> Result<Vec<Step>> {
        let _floats = DefaultFloatMode::enter();
        let none = Step {
            total: 0.0,
            token: 0,
            len: 0,
            is_unknown: false,
        };
        let mut steps = try_filled(none, text.len() + 1, "choosing tokens")?;
        for (start, letter) in text.char_indices() {
            let so_far = steps[start].total;
            let mut offer = |len: usize, token: Option<Token>| {
                let score = token.map(|token| f64::from(self.scores[token as usize]));
                let total = so_far + score.unwrap_or(self.unknown_score);
                let best = &mut steps[start + len];
                if best.len == 0 || total > best.total {
                    *best = Step {
                        total,
                        token: token.unwrap_or(0),
                        len: len as u16,
                        is_unknown: token.is_none(),
                    };
                }
            };
            let rest = &text[start..];
            let find = |len| lookup.find(&rest.as_bytes()[..len]);
            offer(letter.len_utf8(), find(letter.len_utf8()));
            for len in self.prefixes.lengths(rest).skip(1) {
                if let token @ Some(_) = find(len) {
                    offer(len, token);
                }
            }
        }
        Ok(steps)
    }
}

/// One bit for the hash of each start of a token. It tells a search when to give up, as a trie
/// would, in a small part of the memory. A collision only costs a look-up.
struct Prefixes {
    bits: Vec<u64>,
}

impl Prefixes {
    fn new(vocabulary: &Vocabulary) -> Result<Self> {
        let words = (vocabulary.len() / 2).next_power_of_two();
        let mut prefixes = Self {
            bits: try_filled(0, words, "the tokenizer's tables")?,
        };
        for token in vocabulary.tokens() {
            let text = vocabulary.text(token);
            let len = text.len();
            ensure!(
                len <= MAX_PIECE_BYTES || vocabulary.kind(token) != Kind::Normal,
                Unsupported,
                "token {token} has {len} bytes, and Unigram's limit is {MAX_PIECE_BYTES}"
            );
            for (_, hash) in prefix_hashes(str::from_utf8(text).unwrap_or_default()) {
                let (word, bit) = prefixes.place(hash);
                prefixes.bits[word] |= bit;
            }
        }
        Ok(prefixes)
    }

    /// The lengths of the starts of `text`, for as long as a token may start that way too.
    fn lengths(&self, text: &str) -> impl Iterator<Item = usize> {
        prefix_hashes(text).map_while(|(len, hash)| {
            let (word, bit) = self.place(hash);
            (self.bits[word] & bit != 0).then_some(len)
        })
    }

    fn place(&self, hash: u32) -> (usize, u64) {
        (
            (hash / 64) as usize & (self.bits.len() - 1),
            1 << (hash % 64),
        )
    }
}

/// The length and hash of each start of `text` that is short enough to be a token.
fn prefix_hashes(text: &str) -> impl Iterator<Item = (usize, u32)> {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    text.chars().scan((0, 1_u64), |(len, hash), letter| {
        *len += letter.len_utf8();
        *hash = (hash.rotate_left(26) ^ u64::from(letter)).wrapping_mul(GOLDEN_RATIO);
        (*len <= MAX_PIECE_BYTES).then_some((*len, (*hash >> 32) as u32))
    })
}
