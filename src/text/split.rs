//! Cuts text into words with a pre-tokenizer's patterns, in linear time.
//!
//! The `tokenizers` crate's own `Split` backtracks, and when a long run of spaces exhausts its
//! stack it stops splitting without a word. So its [`Pattern`] is implemented here on a finite
//! automaton, with the two look-aheads that published patterns use done by hand.

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};
use tokenizers::Offsets;
use tokenizers::pattern::Pattern;

use super::model::unbox;
use crate::error::{Result, error, try_push};

/// The ending of most published patterns: white space, less a last character that text follows.
pub(super) const SPACE_RUN: &str = r"|\s+(?!\S)|\s+";

/// Digits in threes, counted from the right. No other alternative may begin with a digit.
const DIGIT_GROUPS: &str = r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}";

/// One pattern. Its matches and the gaps between them all become words.
struct Stage(Regex);

impl Stage {
    /// The index of the pattern that stands in for [`SPACE_RUN`].
    const SPACES: usize = 1;
    /// The same for [`DIGIT_GROUPS`].
    const DIGITS: usize = 2;

    fn new(pattern: &str) -> Result<Self> {
        match pattern.strip_suffix(SPACE_RUN) {
            Some(rest) if rest.contains(DIGIT_GROUPS) => {
                Regex::new_many(&[&rest.replace(DIGIT_GROUPS, ""), r"\s+", r"\p{N}+"])
            }
            Some(rest) => Regex::new_many(&[rest, r"\s+"]),
            None => Regex::new(pattern),
        }
        .map(Self)
        .map_err(|error| error!(Internal, "a pre-tokenizer's pattern is invalid: {error}"))
    }

    /// The next match, and whether it is a run of digits that has yet to be grouped.
    fn find(&self, text: &str, from: usize) -> Option<(Offsets, bool)> {
        let input = Input::new(text).range(from..);
        // Most patterns match everywhere, and an anchored search needs no backward pass.
        let anchored = self.0.search(&input.clone().anchored(Anchored::Yes));
        let found = anchored.or_else(|| self.0.search(&input))?;
        let (start, mut end) = (found.start(), found.end());
        if found.pattern().as_usize() == Self::SPACES && end < text.len() {
            let last = text.floor_char_boundary(end - 1);
            if last > start {
                end = last;
            }
        }
        Some(((start, end), found.pattern().as_usize() == Self::DIGITS))
    }
}

impl Pattern for Stage {
    fn find_matches(&self, text: &str) -> tokenizers::Result<Vec<(Offsets, bool)>> {
        let mut spans = Vec::new();
        let mut keep = |span: Offsets, is_match| match span.0 < span.1 {
            true => try_push(&mut spans, (span, is_match), "words"),
            false => Ok(()),
        };
        let mut done = 0;
        while done < text.len() {
            let none = ((text.len(), text.len()), false);
            let ((mut start, end), is_digits) = self.find(text, done).unwrap_or(none);
            keep((done, start), false)?;
            if is_digits {
                let (first, digits) = (start, &text[start..end]);
                let later_groups = digits.char_indices().skip(digits.chars().count() % 3);
                for (at, _) in later_groups.step_by(3) {
                    keep((start, first + at), true)?;
                    start = first + at;
                }
            }
            keep((start, end), true)?;
            done = end;
        }
        Ok(spans)
    }
}

/// Applies each pattern in turn to the words that the one before it left.
pub(super) struct Splitter(Vec<Stage>);

impl Splitter {
    /// No pattern may match the empty string.
    pub fn new(patterns: &[&str]) -> Result<Self> {
        let stages = patterns.iter().map(|pattern| Stage::new(pattern));
        stages.collect::<Result<_>>().map(Self)
    }

    pub fn for_each_word(
        &self,
        text: &str,
        mut visit: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        split(&self.0, text, &mut visit)
    }
}

fn split(stages: &[Stage], text: &str, visit: &mut impl FnMut(&str) -> Result<()>) -> Result<()> {
    let [stage, later @ ..] = stages else {
        return visit(text);
    };
    for ((start, end), _) in stage.find_matches(text).map_err(unbox)? {
        split(later, &text[start..end], visit)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
    use tokenizers::{
        OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, SplitDelimiterBehavior,
    };

    use super::super::pre_tokenizers::PRE_TOKENIZERS;
    use super::*;

    fn words(splitter: &Splitter, text: &str) -> Vec<String> {
        let mut words = Vec::new();
        let keep = |word: &str| try_push(&mut words, word.to_owned(), "words");
        splitter.for_each_word(text, keep).unwrap();
        words
    }

    #[test]
    fn every_pre_tokenizer_splits_as_the_crates_backtracking_one_does() {
        let parts = [
            " ", " ", "  ", "\n", "\r\n", "\t", "\u{a0}", "\u{3000}", "a", "Word", "ABC", "é",
            "e\u{301}", "中文", "かな", "한", "عربي", "1", "2345", "½", "'s", "'LL", "'", ".",
            "!?", "/", "$", "`", "(", "，", "🦙", "\0",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for pre_tokenizer in PRE_TOKENIZERS {
            let ours = Splitter::new(pre_tokenizer.patterns).unwrap();
            let theirs = pre_tokenizer.patterns.iter().map(|&pattern| {
                let pattern = SplitPattern::Regex(pattern.into());
                Split::new(pattern, SplitDelimiterBehavior::Isolated, false).unwrap()
            });
            let theirs: Vec<Split> = theirs.collect();
            for _ in 0..300 {
                let len = random.usize(1..20);
                let text: String = (0..len).map(|_| random.choice(parts).unwrap()).collect();
                let mut expected = PreTokenizedString::from(text.as_str());
                for split in &theirs {
                    split.pre_tokenize(&mut expected).unwrap();
                }
                let expected = expected.get_splits(OffsetReferential::Original, OffsetType::Byte);
                let expected: Vec<&str> = expected.iter().map(|split| split.0).collect();
                assert_eq!(words(&ours, &text), expected, "{:?}", pre_tokenizer.names);
            }
        }
    }

    #[test]
    fn splitting_goes_on_after_a_megabyte_of_spaces() {
        let spaces = " ".repeat(1 << 20);
        let text = format!("{spaces} one two");
        for pre_tokenizer in PRE_TOKENIZERS {
            let words = words(&Splitter::new(pre_tokenizer.patterns).unwrap(), &text);
            assert!(
                words == [&spaces, " one", " two"],
                "{:?}",
                pre_tokenizer.names
            );
        }
    }
}
