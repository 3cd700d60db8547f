//! Translates llama.cpp's GBNF to Lark, keeping exactly the texts that it matches.
//!
//! GBNF has no lexer. llguidance has one that takes the longest match and never goes back, so
//! terminals that may follow or start one another would lose texts. There are two safe forms: a
//! grammar without recursion becomes one terminal, and in any other each terminal is one character.

mod parser;

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use super::lark;
use crate::Token;
use crate::error::{Result, ensure, error, granted, try_filled, try_push, try_write};
use crate::text::Tokenizer;

/// The most parts that one terminal may have, with every rule written out wherever it is used.
const MAX_TERMINAL_PARTS: usize = 200_000;
/// Otherwise, the most different characters and classes. llguidance takes time in their square.
const MAX_TERMINALS: usize = 8_000;

const PURPOSE: &str = "the grammar";

struct Rule<'a> {
    /// A group has none.
    name: &'a str,
    /// The byte at which it is defined, or else first mentioned.
    at: usize,
    options: Vec<Vec<Item>>,
}

struct Item {
    atom: Atom,
    least: u32,
    most: Option<u32>,
}

#[derive(PartialEq, Eq, Hash)]
enum Atom {
    Text(String),
    Letters(Vec<RangeInclusive<char>>),
    Tokens(Vec<RangeInclusive<Token>>),
    Rule(usize),
}

impl Item {
    fn once(atom: Atom) -> Self {
        Self {
            atom,
            least: 1,
            most: Some(1),
        }
    }

    fn rule(&self) -> Option<usize> {
        match self.atom {
            Atom::Rule(index) => Some(index),
            _ => None,
        }
    }
}

/// The body of the start rule, then the other rules.
pub(super) fn to_lark(source: &str, tokenizer: &Tokenizer) -> Result<String> {
    let rules = parser::parse(source, tokenizer)?;
    let fail = |rule: &Rule<'_>, cause| {
        Err(parser::mistake(
            source,
            rule.at,
            &format!("the rule {:.200} {cause}", rule.name),
        ))
    };
    match rules.iter().position(|rule| rule.options.is_empty()) {
        Some(0) => return Err(error!(InvalidArgument, "there is no rule named root")),
        Some(index) => return fail(&rules[index], "is not defined"),
        None => {}
    }
    if let Some(rule) = endless_rule(&rules)? {
        return fail(rule, "can never end");
    }

    let mut known = try_filled(None, rules.len(), PURPOSE)?;
    let is_terminal = terminal_parts(&rules, 0, &mut known) <= MAX_TERMINAL_PARTS;
    ensure!(
        is_terminal || terminal_count(&rules)? <= MAX_TERMINALS,
        InvalidArgument,
        "it has more than {MAX_TERMINALS} different characters, classes and token rules"
    );
    let prefix = if is_terminal { 'R' } else { 'r' };
    let mut lark = format!("{prefix}0");
    for (index, rule) in rules.iter().enumerate() {
        try_write(&mut lark, format_args!("\n{prefix}{index}:"))?;
        for (index, option) in rule.options.iter().enumerate() {
            let bar = if index > 0 { " |" } else { "" };
            let nothing = if option.is_empty() { " \"\"" } else { "" };
            try_write(&mut lark, format_args!("{bar}{nothing}"))?;
            for item in option {
                let atom = atom(&item.atom, prefix, is_terminal);
                try_write(&mut lark, format_args!(" {atom}{}", counts(item)))?;
            }
        }
    }
    Ok(lark)
}

fn atom(atom: &Atom, prefix: char, is_terminal: bool) -> impl Display {
    fmt::from_fn(move |out| match atom {
        Atom::Text(text) if is_terminal || text.chars().nth(1).is_none() => {
            lark::literal(text).fmt(out)
        }
        Atom::Text(text) => {
            for (index, letter) in text.split_inclusive(|_| true).enumerate() {
                let before = if index == 0 { '(' } else { ' ' };
                write!(out, "{before}{}", lark::literal(letter))?;
            }
            out.write_str(")")
        }
        Atom::Letters(ranges) => {
            out.write_str("/[")?;
            for range in ranges {
                let (first, last) = (u32::from(*range.start()), u32::from(*range.end()));
                write!(out, r"\x{{{first:x}}}-\x{{{last:x}}}")?;
            }
            out.write_str("]/")
        }
        Atom::Tokens(ranges) => {
            for (index, range) in ranges.iter().enumerate() {
                let before = if index == 0 { "<[" } else { "," };
                write!(out, "{before}{}-{}", range.start(), range.end())?;
            }
            out.write_str("]>")
        }
        Atom::Rule(index) => write!(out, "{prefix}{index}"),
    })
}

fn counts(item: &Item) -> String {
    match (item.least, item.most) {
        (1, Some(1)) => String::new(),
        (least, Some(most)) => format!("{{{least},{most}}}"),
        (least, None) => format!("{{{least},}}"),
    }
}

fn terminal_count(rules: &[Rule<'_>]) -> Result<usize> {
    let (mut letters, mut others) = (HashSet::new(), HashSet::new());
    for item in rules.iter().flat_map(|rule| &rule.options).flatten() {
        match &item.atom {
            Atom::Text(text) => {
                for letter in text.chars() {
                    granted(letters.try_reserve(1), PURPOSE)?;
                    letters.insert(letter);
                }
            }
            Atom::Rule(_) => {}
            other => {
                granted(others.try_reserve(1), PURPOSE)?;
                others.insert(other);
            }
        }
    }
    Ok(letters.len() + others.len())
}

/// The size of a rule as one terminal, which is `usize::MAX` if it recurses or names tokens.
fn terminal_parts(rules: &[Rule<'_>], index: usize, known: &mut [Option<usize>]) -> usize {
    if let Some(parts) = known[index] {
        return parts;
    }
    known[index] = Some(usize::MAX);
    let parts = rules[index]
        .options
        .iter()
        .flatten()
        .map(|item| match &item.atom {
            Atom::Text(text) => text.len(),
            Atom::Letters(_) => 1,
            Atom::Tokens(_) => usize::MAX,
            &Atom::Rule(inner) => terminal_parts(rules, inner, known),
        });
    let parts = parts.fold(1, usize::saturating_add);
    *known[index].insert(parts)
}

/// A named rule that matches no finite text, which would trap a reply.
fn endless_rule<'a>(rules: &'a [Rule<'a>]) -> Result<Option<&'a Rule<'a>>> {
    // For each option, its rule and how many of the rules that it needs are not yet known to end.
    let mut options = Vec::new();
    let mut needed_by = try_filled(Vec::new(), rules.len(), PURPOSE)?;
    let mut found = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        for option in &rule.options {
            let needs = option
                .iter()
                .filter(|item| item.least > 0)
                .filter_map(Item::rule);
            let mut waiting = 0;
            for inner in needs {
                try_push(&mut needed_by[inner], options.len(), PURPOSE)?;
                waiting += 1;
            }
            try_push(&mut options, (index, waiting), PURPOSE)?;
            if waiting == 0 {
                try_push(&mut found, index, PURPOSE)?;
            }
        }
    }
    let mut ends = vec![false; rules.len()];
    while let Some(index) = found.pop() {
        ends[index] = true;
        for option in std::mem::take(&mut needed_by[index]) {
            let (outer, waiting) = &mut options[option];
            *waiting -= 1;
            if *waiting == 0 {
                try_push(&mut found, *outer, PURPOSE)?;
            }
        }
    }
    let mut endless = rules
        .iter()
        .zip(ends)
        .filter(|(rule, ends)| !ends && !rule.name.is_empty());
    Ok(endless.next_back().map(|(rule, _)| rule))
}
