//! Cutting a long text into passages of a number of tokens.

use std::ops::Range;

use fastrand::Rng;
use quipu::{ErrorKind, SplitOptions, Tokenizer};

use crate::vocabularies::*;

fn every_kind_of_tokenizer(random: &mut Rng) -> [Tokenizer; 5] {
    let mut merging = [
        Vocabulary::byte_level("llama-bpe"),
        Vocabulary::sentencepiece(),
        Vocabulary::gemma4("ab"),
    ];
    for (vocabulary, letters) in merging.iter_mut().zip(["abĠ", "ab▁", "ab▁"]) {
        vocabulary.add_random_merges(letters, 40, random);
        vocabulary.add("<a b>", USER_DEFINED);
    }
    let mut searching = [
        Vocabulary::word_piece("ab.中"),
        Vocabulary::unigram("ab.中"),
    ];
    for vocabulary in &mut searching {
        vocabulary.add_random_pieces(&["a", "b"], 30, random);
    }
    let ([first, second, third], [fourth, fifth]) = (merging, searching);
    [first, second, third, fourth, fifth].map(|vocabulary| vocabulary.tokenizer())
}

fn options(max_tokens: usize, overlap_tokens: usize) -> SplitOptions {
    let mut options = SplitOptions::new(max_tokens);
    options.overlap_tokens = overlap_tokens;
    options
}

/// Splits `text`, and checks all that is promised of any passages.
fn checked_split(tokenizer: &Tokenizer, text: &str, options: SplitOptions) -> Vec<Range<usize>> {
    let count = |range: Range<usize>| tokenizer.encode(&text[range], PLAIN).unwrap().len();
    let passages = tokenizer.split(text, options).unwrap();
    let mut last: Option<Range<usize>> = None;
    for passage in &passages {
        let words = &text[passage.clone()];
        assert!(!words.is_empty() && words.trim() == words, "{words:?}");
        assert!(count(passage.clone()) <= options.max_tokens, "{words:?}");
        let covered = last.as_ref().map_or(0, |last| last.end);
        assert!(passage.end > covered && last.is_none_or(|last| passage.start > last.start));
        if passage.start < covered {
            assert!(
                options.overlap_tokens > 0
                    && count(passage.start..covered) <= options.overlap_tokens
            );
        } else {
            assert_eq!(text[covered..passage.start].trim(), "");
        }
        last = Some(passage.clone());
    }
    assert_eq!(last.map_or(0, |last| last.end), text.trim_end().len());
    passages
}

/// With one token for each byte.
fn split_bytes(text: &str, options: SplitOptions) -> Vec<&str> {
    let passages = checked_split(&Vocabulary::byte_level("gpt-2").tokenizer(), text, options);
    passages.into_iter().map(|passage| &text[passage]).collect()
}

#[test]
fn passages_fit_and_cover_any_text_with_every_kind_of_tokenizer() {
    let parts = [
        "a",
        "b",
        "ab",
        "abba",
        " ",
        " ",
        "  ",
        "\n",
        "\n\n",
        "\r\n",
        ". ",
        "中",
        "。",
        "e\u{301}",
        "👩‍👧",
        "\0",
        "\u{3000}",
        "<a b>",
        "<s>",
    ];
    let mut random = Rng::with_seed(4);
    for tokenizer in every_kind_of_tokenizer(&mut random) {
        for _ in 0..200 {
            // Some texts lack white space, or anything else.
            let some = random.choose_multiple(parts, 6);
            let text = random_text(&some, 150, &mut random);
            let max_tokens = random.usize(5..40);
            let overlap = random.usize(..max_tokens) * random.usize(..2);
            let passages = checked_split(&tokenizer, &text, options(max_tokens, overlap));
            let whole = tokenizer.encode(text.trim(), PLAIN).unwrap().len();
            assert!(
                whole > max_tokens || passages.len() <= 1,
                "{text:?}, {max_tokens}"
            );
        }
    }
}

#[test]
fn a_paragraph_that_fits_is_never_cut_and_no_passage_could_take_another() {
    let mut random = Rng::with_seed(6);
    for tokenizer in every_kind_of_tokenizer(&mut random) {
        let count = |text: &str| tokenizer.encode(text, PLAIN).unwrap().len();
        for _ in 0..20 {
            let paragraph = |_| {
                format!(
                    "a{}b",
                    random_text(&["a", "b", " a", ". b", "\na"], 20, &mut random)
                )
            };
            let paragraphs: Vec<String> = (0..20).map(paragraph).collect();
            let max_tokens = paragraphs.iter().map(|text| count(text)).max().unwrap();
            let text = paragraphs.join("\n\n");
            for passage in checked_split(&tokenizer, &text, SplitOptions::new(max_tokens)) {
                if passage.end < text.len() {
                    let rest = text[passage.end..].strip_prefix("\n\n").unwrap();
                    let further = passage.end + 2 + rest.find("\n\n").unwrap_or(rest.len());
                    assert!(count(&text[passage.start..further]) > max_tokens);
                }
            }
        }
    }
}

#[test]
fn the_best_kind_of_boundary_is_chosen() {
    for (text, first) in [
        ("a\r\n \r\nb\nc. d efghijklmnop", "a"),
        ("a b\r\nc. d efghijklmnop", "a b"),
        ("a \"b c.\" d efghijklmnop", "a \"b c.\""),
        ("a 3.14 d efghijklmnop", "a 3.14 d"),
        ("中。」中，中", "中。」"),
        ("中，中文中文", "中，"),
        ("abcdefghijklmnopqrst", "abcdefghijklmno"),
        ("abcdefghijklmne\u{301}", "abcdefghijklmn"),
    ] {
        assert_eq!(split_bytes(text, SplitOptions::new(15))[0], first);
    }
}

#[test]
fn an_overlap_repeats_whole_words_and_never_causes_a_cut_inside_one() {
    assert_eq!(
        split_bytes("aa bb cc dd ee ff", options(11, 6)),
        ["aa bb cc dd", "cc dd ee ff"]
    );
    assert_eq!(
        split_bytes("aa bb cccccc", options(6, 3)),
        ["aa bb", "cccccc"]
    );
    assert_eq!(split_bytes("abcdefgh", options(5, 2)), ["abcde", "defgh"]);
}

#[test]
fn long_runs_of_anything_are_split() {
    let run = |part: &str| part.repeat((1 << 13) / part.len());
    let text = ["a", " ", "\0", "中", "\u{301}", "\n", "a ", "b"]
        .map(run)
        .concat();
    for tokenizer in every_kind_of_tokenizer(&mut Rng::with_seed(8)) {
        checked_split(&tokenizer, &text, options(64, 8));
    }
}

#[test]
fn limits_that_cannot_be_met_are_errors() {
    let tokenizer = Vocabulary::byte_level("gpt-2").tokenizer();
    for (options, cause) in [
        (options(0, 0), "max_tokens is 0"),
        (options(4, 4), "overlap_tokens is 4"),
        (options(3, 1), "'🦙' at byte 3"),
    ] {
        let error = tokenizer.split("ab 🦙", options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.message().contains(cause), "{error}");
    }
    assert_eq!(split_bytes(" ab ", SplitOptions::new(usize::MAX)), ["ab"]);
    assert!(split_bytes(" \n", SplitOptions::new(1)).is_empty());
}
