//! Finds the tokens that are matched literally, before any splitting or merging.

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use super::vocabulary::{Kind, Vocabulary};
use crate::Token;
use crate::error::{Result, ensure, error, try_push};

/// Bounds the automaton, which allocates as it pleases.
const MAX_MARKER_BYTES: usize = 1 << 20;

/// A stretch of text, or the token that a marker in it stands for.
pub(super) enum Fragment<'a> {
    Text(&'a str),
    Marker(Token),
}

/// A marker's place in a text.
pub(super) struct Found {
    pub token: Token,
    pub start: usize,
    pub end: usize,
}

pub(super) struct Markers {
    automaton: AhoCorasick,
    tokens: Vec<Token>,
}

impl Markers {
    /// The markers of every token of these kinds.
    pub fn new(vocabulary: &Vocabulary, kinds: &[Kind]) -> Result<Self> {
        let mut tokens = Vec::new();
        let mut bytes = 0;
        for token in vocabulary.tokens() {
            let text = vocabulary.text(token);
            // An empty marker would match everywhere, and a broken one inside a character.
            if kinds.contains(&vocabulary.kind(token))
                && !text.is_empty()
                && str::from_utf8(text).is_ok()
            {
                try_push(&mut tokens, token, "the special tokens")?;
                bytes += text.len();
            }
        }
        ensure!(
            bytes <= MAX_MARKER_BYTES,
            Unsupported,
            "the special and user-defined tokens take {bytes} bytes, and the limit is {MAX_MARKER_BYTES}"
        );
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .dense_depth(1)
            .build(tokens.iter().map(|&token| vocabulary.text(token)))
            .map_err(|error| error!(Unsupported, "cannot index the special tokens: {error}"))?;
        Ok(Self { automaton, tokens })
    }

    /// The first marker at or after `from`, and the longest of those that start there.
    pub fn find(&self, text: &str, from: usize) -> Option<Found> {
        let found = self.automaton.find(Input::new(text).range(from..))?;
        let token = self.tokens[found.pattern().as_usize()];
        Some(Found {
            token,
            start: found.start(),
            end: found.end(),
        })
    }

    /// Every marker in `text`, including those that begin inside another.
    pub fn find_all<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Found> {
        std::iter::successors(self.find(text, 0), |last| self.find(text, last.start + 1))
    }

    /// Cuts `text` at its markers, apart from the `barred` ones, which are sorted.
    /// No fragment is empty.
    pub fn fragments<'a>(
        &'a self,
        mut text: &'a str,
        barred: &'a [Token],
        swallows_space: impl Fn(Token) -> bool + 'a,
    ) -> impl Iterator<Item = Fragment<'a>> {
        let mut waiting = None;
        std::iter::from_fn(move || {
            if let Some(token) = waiting.take() {
                return Some(Fragment::Marker(token));
            }
            let allowed = |found: &Found| barred.binary_search(&found.token).is_err();
            let Some(Found { token, start, end }) = self.find_all(text).find(allowed) else {
                let rest = std::mem::take(&mut text);
                return (!rest.is_empty()).then_some(Fragment::Text(rest));
            };
            let before = &text[..start];
            text = &text[end..];
            if swallows_space(token) {
                text = text.trim_start();
            }
            if before.is_empty() {
                return Some(Fragment::Marker(token));
            }
            waiting = Some(token);
            Some(Fragment::Text(before))
        })
    }
}
