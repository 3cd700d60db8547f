//! Reads GBNF into flat rules: each group becomes a rule of its own.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{Atom, Item, PURPOSE, Rule};
use crate::error::{
    Error, Result, error, granted, try_append, try_collect, try_push, try_with_capacity,
};
use crate::text::{EncodeOptions, Tokenizer};

const MAX_RULES: usize = 20_000;
const MAX_NESTING: usize = 100;
const MAX_REPEATS: u32 = 100_000;

/// The rules, of which `root` is the first. Those that are only mentioned have no options.
pub(super) fn parse<'a>(source: &'a str, tokenizer: &'a Tokenizer) -> Result<Vec<Rule<'a>>> {
    let mut parser = Parser {
        source,
        at: 0,
        tokenizer,
        rules: Vec::new(),
        indexes: HashMap::new(),
    };
    parser.named_rule("root", 0)?;
    parser.eat("\u{feff}");
    parser.skip_space(true);
    while parser.peek().is_some() {
        parser.definition()?;
    }
    Ok(parser.rules)
}

/// An error at the byte `at`.
pub(super) fn mistake(source: &str, at: usize, cause: &str) -> Error {
    let lines = source[..at].split('\n');
    let column = lines
        .clone()
        .next_back()
        .map_or(0, |line| line.chars().count())
        + 1;
    error!(
        InvalidArgument,
        "line {}, column {column}: {cause}",
        lines.count()
    )
}

struct Parser<'a> {
    source: &'a str,
    at: usize,
    tokenizer: &'a Tokenizer,
    rules: Vec<Rule<'a>>,
    indexes: HashMap<&'a str, usize>,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Option<char> {
        self.source[self.at..].chars().next()
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_next = self.source[self.at..].starts_with(text);
        self.at += if is_next { text.len() } else { 0 };
        is_next
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let rest = &self.source[self.at..];
        let taken = &rest[..rest.find(|letter| !test(letter)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    fn fail<T>(&self, at: usize, cause: &str) -> Result<T> {
        Err(mistake(self.source, at, cause))
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) {
            Ok(())
        } else {
            self.fail(self.at, &format!("expected {text}"))
        }
    }

    /// Skips comments too.
    fn skip_space(&mut self, across_lines: bool) {
        let ends_line = |letter| matches!(letter, '\r' | '\n');
        loop {
            self.take_while(|letter| {
                matches!(letter, ' ' | '\t') || across_lines && ends_line(letter)
            });
            if !self.eat("#") {
                return;
            }
            self.take_while(|letter| !ends_line(letter));
        }
    }

    fn name(&mut self) -> &'a str {
        self.take_while(|letter| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_'))
    }

    fn add_rule(&mut self, name: &'a str, at: usize, options: Vec<Vec<Item>>) -> Result<usize> {
        if self.rules.len() == MAX_RULES {
            return self.fail(
                at,
                &format!("there are more than {MAX_RULES} rules and groups"),
            );
        }
        try_push(&mut self.rules, Rule { name, at, options }, PURPOSE)?;
        Ok(self.rules.len() - 1)
    }

    fn named_rule(&mut self, name: &'a str, at: usize) -> Result<usize> {
        if !self.indexes.contains_key(name) {
            let index = self.add_rule(name, at, Vec::new())?;
            granted(self.indexes.try_reserve(1), PURPOSE)?;
            self.indexes.insert(name, index);
        }
        Ok(self.indexes[name])
    }

    /// A later definition replaces an earlier one, as in llama.cpp.
    fn definition(&mut self) -> Result<()> {
        let (at, name) = (self.at, self.name());
        if name.is_empty() {
            return self.fail(at, "expected a rule's name");
        }
        let index = self.named_rule(name, at)?;
        self.skip_space(false);
        self.expect("::=")?;
        let options = self.options(0)?;
        self.rules[index] = Rule { name, at, options };
        if let Some(letter) = self.peek().filter(|letter| !matches!(letter, '\r' | '\n')) {
            return self.fail(self.at, &format!("unexpected {letter:?}"));
        }
        self.skip_space(true);
        Ok(())
    }

    /// Outside parentheses, a line's end also ends the rule unless it follows `::=` or `|`.
    fn options(&mut self, depth: usize) -> Result<Vec<Vec<Item>>> {
        let mut options = Vec::new();
        while options.is_empty() || self.eat("|") {
            self.skip_space(true);
            let mut items = Vec::new();
            while let Some(atom) = self.atom(depth)? {
                try_push(&mut items, self.repeated(atom, depth > 0)?, PURPOSE)?;
            }
            try_push(&mut options, items, PURPOSE)?;
        }
        Ok(options)
    }

    fn atom(&mut self, depth: usize) -> Result<Option<Atom>> {
        let at = self.at;
        Ok(Some(if self.eat("\"") {
            self.text(at)?
        } else if self.eat("[") {
            self.class(at)?
        } else if self.eat(".") {
            Atom::Letters(vec!['\0'..=char::MAX])
        } else if matches!(self.peek(), Some('<' | '!')) {
            self.tokens()?
        } else if self.eat("(") {
            if depth == MAX_NESTING {
                return self.fail(
                    at,
                    &format!("groups are nested more than {MAX_NESTING} deep"),
                );
            }
            let options = self.options(depth + 1)?;
            self.expect(")")?;
            Atom::Rule(self.add_rule("", at, options)?)
        } else {
            match self.name() {
                "" => return Ok(None),
                name => Atom::Rule(self.named_rule(name, at)?),
            }
        }))
    }

    fn repeated(&mut self, atom: Atom, across_lines: bool) -> Result<Item> {
        let mut item = Item::once(atom);
        loop {
            self.skip_space(across_lines);
            let at = self.at;
            let signs = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
            let (least, most) = match signs.into_iter().find(|sign| self.eat(sign.0)) {
                Some((_, counts)) => counts,
                None if self.eat("{") => self.counts(across_lines)?,
                None => return Ok(item),
            };
            if most.is_some_and(|most| most < least) || most.unwrap_or(least) > MAX_REPEATS {
                return self.fail(
                    at,
                    &format!("counts must rise, and be at most {MAX_REPEATS}"),
                );
            }
            if (item.least, item.most) != (1, Some(1)) {
                item = Item::once(Atom::Rule(self.add_rule("", at, vec![vec![item]])?));
            }
            item = match most {
                Some(0) => Item::once(Atom::Text(String::new())),
                _ => Item {
                    least,
                    most,
                    ..item
                },
            };
        }
    }

    fn counts(&mut self, across_lines: bool) -> Result<(u32, Option<u32>)> {
        self.skip_space(across_lines);
        let least = self.number()?;
        let mut most = Some(least);
        self.skip_space(across_lines);
        if self.eat(",") {
            self.skip_space(across_lines);
            most = (self.peek() != Some('}'))
                .then(|| self.number())
                .transpose()?;
            self.skip_space(across_lines);
        }
        self.expect("}")?;
        Ok((least, most))
    }

    fn number(&mut self) -> Result<u32> {
        match self.take_while(|letter| letter.is_ascii_digit()) {
            "" => self.fail(self.at, "expected a number"),
            digits => Ok(digits.parse().unwrap_or(u32::MAX)),
        }
    }

    fn text(&mut self, opened: usize) -> Result<Atom> {
        let mut text = String::new();
        while !self.eat("\"") {
            let at = self.at;
            match char::from_u32(self.code_point(opened)?) {
                Some(letter) => try_append(&mut text, &[letter.encode_utf8(&mut [0; 4])])?,
                None => return self.fail(at, "the escape is not a Unicode character"),
            }
        }
        Ok(Atom::Text(text))
    }

    fn class(&mut self, opened: usize) -> Result<Atom> {
        let is_negated = self.eat("^");
        let mut ranges = Vec::new();
        while !self.eat("]") {
            let (at, first) = (self.at, self.code_point(opened)?);
            let is_range = !self.source[self.at..].starts_with("-]") && self.eat("-");
            let last = if is_range {
                self.code_point(opened)?
            } else {
                first
            };
            if last < first {
                return self.fail(at, "the range runs backwards");
            }
            try_push(&mut ranges, first..=last, PURPOSE)?;
        }
        if is_negated {
            ranges = complement(ranges, char::MAX.into())?;
        }
        let letters = ranges.into_iter().filter_map(|range| {
            // Surrogates are no characters, so a range stops short of them.
            let first = char::from_u32(*range.start())
                .or((*range.start() < 0xe000).then_some('\u{e000}'))?;
            let last = char::from_u32(*range.end().min(&char::MAX.into())).unwrap_or('\u{d7ff}');
            (first <= last).then_some(first..=last)
        });
        match try_collect(letters.map(Ok), PURPOSE)? {
            letters if letters.is_empty() => self.fail(opened, "the class matches no character"),
            letters => Ok(Atom::Letters(letters)),
        }
    }

    fn code_point(&mut self, opened: usize) -> Result<u32> {
        let at = self.at;
        let is_escape = self.eat("\\");
        let Some(letter) = self.peek() else {
            return self.fail(opened, "this is never closed");
        };
        self.at += letter.len_utf8();
        let len = match letter {
            _ if !is_escape => return Ok(letter.into()),
            '\\' | '"' | '[' | ']' | '-' => return Ok(letter.into()),
            't' => return Ok('\t'.into()),
            'r' => return Ok('\r'.into()),
            'n' => return Ok('\n'.into()),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ => return self.fail(at, &format!("unknown escape \\{}", letter.escape_debug())),
        };
        let digits = self.source.get(self.at..self.at + len);
        let digits = digits.filter(|digits| !digits.starts_with('+'));
        self.at += len;
        match digits.and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
            Some(code) => Ok(code),
            None => self.fail(
                at,
                &format!("expected {len} hexadecimal digits after \\{letter}"),
            ),
        }
    }

    /// `<name>` or `<[1,5-9]>`, perhaps after `!`.
    fn tokens(&mut self) -> Result<Atom> {
        let is_negated = self.eat("!");
        let (at, last_token) = (self.at, self.tokenizer.len() as u32 - 1);
        let mut ranges = Vec::new();
        self.expect("<")?;
        if self.eat("[") {
            while ranges.is_empty() || self.eat(",") {
                let (at, first) = (self.at, self.number()?);
                let last = if self.eat("-") { self.number()? } else { first };
                if last < first || last > last_token {
                    return self.fail(
                        at,
                        &format!("tokens must rise, and be at most {last_token}"),
                    );
                }
                try_push(&mut ranges, first..=last, PURPOSE)?;
            }
            self.expect("]>")?;
        } else {
            self.take_while(|letter| letter != '>');
            self.expect(">")?;
            let options = EncodeOptions {
                parse_special: true,
                ..EncodeOptions::default()
            };
            let [token] = self.tokenizer.encode(&self.source[at..self.at], options)?[..] else {
                return self.fail(at, "this is not one token of the model");
            };
            ranges.push(token..=token);
        }
        if is_negated {
            // "Any other token" must not end the reply before the grammar does.
            for &end in self.tokenizer.end_tokens() {
                try_push(&mut ranges, end..=end, PURPOSE)?;
            }
            ranges = complement(ranges, last_token)?;
        }
        if ranges.is_empty() {
            return self.fail(at, "this leaves no token");
        }
        Ok(Atom::Tokens(ranges))
    }
}

/// The numbers up to `last` that are in none of `ranges`.
fn complement(mut ranges: Vec<RangeInclusive<u32>>, last: u32) -> Result<Vec<RangeInclusive<u32>>> {
    ranges.sort_unstable_by_key(|range| *range.start());
    let (mut gaps, mut next) = (try_with_capacity(ranges.len() + 1, PURPOSE)?, 0);
    for range in ranges.into_iter().chain([last + 1..=u32::MAX]) {
        let end = (*range.start()).min(last + 1);
        if next < end {
            gaps.push(next..=end - 1);
        }
        next = next.max(range.end().saturating_add(1));
    }
    Ok(gaps)
}
