//! Cuts a long text into passages that each fit a number of tokens.
//!
//! A part of a text does not have a part of the text's tokens, since cutting changes the merges
//! and the added space. So every passage is encoded as it will be used, and counts are only assumed
//! to rise with length in order to choose what to try.

use std::ops::Range;

use unicode_normalization_alignments::char::is_combining_mark;

use super::Tokenizer;
use crate::error::{Result, ensure, error, try_push};
use crate::gguf::quoted;

/// A first guess at a passage's size.
const TYPICAL_TOKEN_BYTES: usize = 6;
/// How many characters are read to judge one place.
const LOOK_AHEAD: usize = 128;

/// How [`Tokenizer::split`] cuts a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SplitOptions {
    /// The most tokens in a passage, apart from any start and end tokens.
    pub max_tokens: usize,
    /// The most tokens that a passage repeats from the one before. Less than `max_tokens`.
    pub overlap_tokens: usize,
}

impl SplitOptions {
    /// Passages of up to `max_tokens` that do not overlap.
    pub fn new(max_tokens: usize) -> Self {
        Self {
            max_tokens,
            overlap_tokens: 0,
        }
    }
}

impl Tokenizer {
    /// The byte ranges of passages that cover `text`, apart from white space between them.
    ///
    /// Each encodes to at most `max_tokens` with the default [`EncodeOptions`](super::EncodeOptions).
    /// It ends at the last paragraph that fits, or failing that the last line, sentence, word or
    /// character. A character that alone takes more than `max_tokens` is an error.
    pub fn split(&self, text: &str, options: SplitOptions) -> Result<Vec<Range<usize>>> {
        let SplitOptions {
            max_tokens,
            overlap_tokens,
        } = options;
        ensure!(
            max_tokens > 0,
            InvalidArgument,
            "max_tokens is 0, and a passage needs at least 1"
        );
        ensure!(
            overlap_tokens < max_tokens,
            InvalidArgument,
            "overlap_tokens is {overlap_tokens}, but must be less than max_tokens, {max_tokens}"
        );
        let cutter = Cutter {
            tokenizer: self,
            text: text.trim_end(),
            options,
        };
        let mut passages = Vec::new();
        let mut last = 0..0;
        while last.end < cutter.text.len() {
            last = cutter.passage_after(last)?;
            try_push(&mut passages, last.clone(), "the passages")?;
        }
        Ok(passages)
    }
}

/// What ends at a place in a text, from the worst place for a cut to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Boundary {
    /// Before an accent, or inside a joined emoji.
    CodePoint,
    Character,
    Word,
    Sentence,
    Line,
    Paragraph,
}

impl Boundary {
    const BEST_FIRST: [Self; 6] = [
        Self::Paragraph,
        Self::Line,
        Self::Sentence,
        Self::Word,
        Self::Character,
        Self::CodePoint,
    ];

    /// Nothing ends inside a character or after white space.
    fn at(text: &str, at: usize) -> Option<Self> {
        const JOINER: char = '\u{200d}';
        const CLOSERS: &str = "\"')]’”»」』）";
        let (before, after) = text.split_at_checked(at)?;
        let last = before
            .chars()
            .next_back()
            .filter(|last| !last.is_whitespace())?;
        let Some(next) = after.chars().next() else {
            return Some(Self::Paragraph);
        };
        let ends_in = |stops: &str| {
            let mut tail = before.chars().rev().take(3);
            tail.find(|&letter| !CLOSERS.contains(letter))
                .is_some_and(|letter| stops.contains(letter))
        };
        if next.is_whitespace() {
            let gap = after
                .chars()
                .take(LOOK_AHEAD)
                .take_while(|letter| letter.is_whitespace());
            let line_ends = gap.map(|letter| match letter {
                '\n' | '\u{2028}' => 1,
                '\u{c}' | '\u{2029}' => 2,
                _ => 0,
            });
            return Some(match line_ends.sum::<usize>() {
                0 if ends_in(".!?…؟۔।。！？") => Self::Sentence,
                0 => Self::Word,
                1 => Self::Line,
                _ => Self::Paragraph,
            });
        }
        // Chinese and Japanese put no space after their punctuation.
        let follows = |stops| {
            !last.is_ascii() && ends_in(stops) && !CLOSERS.contains(next) && !stops.contains(next)
        };
        Some(
            if is_combining_mark(next) || next == JOINER || last == JOINER {
                Self::CodePoint
            } else if follows("。！？") {
                Self::Sentence
            } else if follows("，、；：") {
                Self::Word
            } else {
                Self::Character
            },
        )
    }
}

struct Cutter<'a> {
    tokenizer: &'a Tokenizer,
    /// With no white space at its end.
    text: &'a str,
    options: SplitOptions,
}

impl Cutter<'_> {
    fn passage_after(&self, last: Range<usize>) -> Result<Range<usize>> {
        let overlapping = match self.overlap(last.clone())? {
            Some(start) => self.passage(start, last.end)?,
            None => None,
        };
        // An overlap is not worth cutting a word for.
        let quality =
            |passage: &Range<usize>| Boundary::at(self.text, passage.end).min(Some(Boundary::Word));
        if let Some(passage) = overlapping
            .clone()
            .filter(|passage| quality(passage) == Some(Boundary::Word))
        {
            return Ok(passage);
        }
        let start = self.skip_space(last.end);
        let fresh = self.passage(start, start)?;
        // The last of equals wins.
        fresh
            .into_iter()
            .chain(overlapping)
            .max_by_key(quality)
            .ok_or_else(|| {
                let letter = quoted(&self.text[start..self.text.ceil_char_boundary(start + 1)]);
                error!(
                    InvalidArgument,
                    "the character {letter} at byte {start} takes more tokens than max_tokens, {}",
                    self.options.max_tokens
                )
            })
    }

    /// The best passage that begins at `start` and ends after `covered`.
    fn passage(&self, start: usize, covered: usize) -> Result<Option<Range<usize>>> {
        let fits =
            |end| Ok(self.tokenizer.count(&self.text[start..end])? <= self.options.max_tokens);
        let mut reach = self.options.max_tokens.saturating_mul(TYPICAL_TOKEN_BYTES);
        let too_far = loop {
            let end = self.end_of_word(covered.saturating_add(reach));
            if !fits(end)? {
                break end;
            }
            if end == self.text.len() {
                return Ok(Some(start..end));
            }
            reach = reach.saturating_mul(2);
        };
        for boundary in Boundary::BEST_FIRST {
            let is_boundary = |end| Boundary::at(self.text, end) >= Some(boundary);
            if let Some(end) = last_that_fits(covered + 1..too_far, is_boundary, fits)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    /// Where the longest tail of `last` that may be repeated begins. It begins at a word, unless
    /// `last` itself had to end inside one.
    fn overlap(&self, last: Range<usize>) -> Result<Option<usize>> {
        if self.options.overlap_tokens == 0 {
            return Ok(None);
        }
        let boundary = Boundary::at(self.text, last.end).min(Some(Boundary::Word));
        let start = |len| self.skip_space(last.end - len);
        let is_boundary = |len| Boundary::at(self.text, last.end - len) >= boundary;
        let fits = |len| {
            let tail = &self.text[start(len)..last.end];
            Ok(self.tokenizer.count(tail)? <= self.options.overlap_tokens)
        };
        Ok(last_that_fits(1..last.len(), is_boundary, fits)?.map(start))
    }

    fn skip_space(&self, at: usize) -> usize {
        self.text.len() - self.text[at..].trim_start().len()
    }

    /// The end of the word at `at`, if that is near. Part of a word can take more tokens than all.
    fn end_of_word(&self, at: usize) -> usize {
        let at = self.text.ceil_char_boundary(at);
        let word = self.text[at..]
            .chars()
            .take(LOOK_AHEAD)
            .take_while(|letter| !letter.is_whitespace());
        at + word.map(char::len_utf8).sum::<usize>()
    }
}

/// Bisects the candidates in `range`. What it returns has passed `fits`, and it tries the first
/// candidate before it gives up.
fn last_that_fits(
    mut range: Range<usize>,
    is_candidate: impl Fn(usize) -> bool,
    fits: impl Fn(usize) -> Result<bool>,
) -> Result<Option<usize>> {
    let mut best = None;
    while !range.is_empty() {
        let middle = range.start + range.len() / 2;
        match (middle..range.end).find(|&at| is_candidate(at)) {
            Some(at) if fits(at)? => (best, range.start) = (Some(at), at + 1),
            _ => range.end = middle,
        }
    }
    Ok(best)
}
