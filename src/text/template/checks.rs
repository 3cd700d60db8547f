//! Rewrites a tag so that every value which it builds or compares goes through a size check.
//!
//! minijinja counts a list once however often another holds it, and prints or compares it before
//! it charges. So `[a, a] ~ b * 2` becomes `check([a, a]) ~ check(check(b) * 2)`. A call also
//! keeps the compiler, which has no fuel, from working out `[[1] * 9999] * 9999 ~ ''`.
//!
//! This follows Jinja's grammar only as far as it must, and copies what it does not expect for
//! minijinja to report.

use super::source::MAX_TAG_SIGNS;
use crate::error::{Result, try_grow};

/// The name of [`super::values::check_size`], as a function and as a filter.
pub(super) const CHECK: &str = "__check_size";

const KEYWORDS: [&str; 7] = ["and", "else", "if", "in", "is", "not", "or"];
const COMPARISONS: [&str; 7] = ["==", "!=", "<", "<=", ">", ">=", "in"];
const CLOSERS: [&str; 4] = [")", "]", "}", ""];
const COMPARING_FILTERS: [&str; 11] = [
    "dictsort",
    "groupby",
    "map",
    "max",
    "min",
    "reject",
    "rejectattr",
    "select",
    "selectattr",
    "sort",
    "unique",
];

/// The contents of a tag, with the checks. `keyword` is empty for `{{ … }}`.
pub(super) fn insert(keyword: &str, contents: &str) -> Result<String> {
    let mut tag = Rewriter {
        rest: &contents[keyword.len()..],
        out: keyword.to_owned(),
    };
    // Only its strings can be long, and the rest grows by a few checks for each sign.
    let signs = contents.len().min(MAX_TAG_SIGNS);
    try_grow(
        &mut tag.out,
        contents.len() + 2 * signs * (CHECK.len() + 3),
        "the chat template",
    )?;
    match keyword {
        "" => tag.tuple(),
        "for" => _ = tag.copy_until(&["in"]) && tag.eat("in"),
        "set" => {
            tag.copy_until(&["=", "|"]);
            if tag.eat("=") {
                tag.tuple();
            } else {
                tag.filters();
            }
        }
        "with" => tag.bindings(),
        "filter" => {
            tag.filter();
            tag.filters();
        }
        "macro" | "call" | "do" => {
            if keyword == "macro" {
                tag.copy();
            }
            if keyword != "do" && tag.eat("(") {
                tag.bindings();
                tag.copy();
            }
            tag.operand(false);
        }
        _ => {}
    }
    while !tag.peek().is_empty() {
        tag.items(false);
        tag.copy();
    }
    Ok(tag.out + tag.rest)
}

struct Rewriter<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Rewriter<'a> {
    fn peek(&self) -> &'a str {
        split_token(self.rest).0
    }

    fn peek_second(&self) -> &'a str {
        split_token(split_token(self.rest).1).0
    }

    fn copy(&mut self) {
        let after = split_token(self.rest).1;
        self.out
            .push_str(&self.rest[..self.rest.len() - after.len()]);
        self.rest = after;
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        if found {
            self.copy();
        }
        found
    }

    /// Copies names that are being bound, and tells whether one of `stops` follows them.
    fn copy_until(&mut self, stops: &[&str]) -> bool {
        let mut depth = 0;
        loop {
            match self.peek() {
                "" => return false,
                token if depth == 0 && stops.contains(&token) => return true,
                ")" if depth == 0 => return false,
                ")" => depth -= 1,
                "(" => depth += 1,
                _ => {}
            }
            self.copy();
        }
    }

    /// Checks the value of what has been written since `start`.
    fn check(&mut self, start: usize) {
        if start < self.out.len() {
            self.out.insert_str(start, &format!(" {CHECK}("));
            self.out.push(')');
        }
    }

    fn check_by_filter(&mut self) {
        self.out.extend(["|", CHECK, " "]);
    }

    /// `a, b = 1, c = 2`, as in a macro's parameters.
    fn bindings(&mut self) {
        while self.copy_until(&["="]) {
            self.copy();
            self.item(false);
        }
    }

    /// An expression, or a tuple without its brackets.
    fn tuple(&mut self) {
        let start = self.out.len();
        if self.items(false) {
            self.out.insert(start, '(');
            self.out.push(')');
            self.check(start);
        }
    }

    /// A pair of brackets and what they hold. Tells whether that has a comma.
    fn brackets(&mut self, check_each: bool) -> bool {
        self.copy();
        let has_comma = self.items(check_each);
        self.copy();
        has_comma
    }

    fn items(&mut self, check_each: bool) -> bool {
        let mut has_comma = false;
        self.item(check_each);
        while self.eat(",") {
            has_comma = true;
            self.item(check_each);
        }
        has_comma
    }

    /// Comparisons and whatever joins them, up to a comma or a closing bracket.
    fn item(&mut self, check_each: bool) {
        while self.peek() != "," && !CLOSERS.contains(&self.peek()) {
            let start = self.out.len();
            let starts_value = self.at_operand() || self.peek() == "-";
            if starts_value && self.peek_second() != "=" {
                self.comparison();
                if check_each {
                    self.check(start);
                }
            } else {
                self.copy();
            }
        }
    }

    fn comparison(&mut self) {
        let mut start = self.out.len();
        self.sum();
        while COMPARISONS.contains(&self.peek())
            || (self.peek(), self.peek_second()) == ("not", "in")
        {
            // No comparison outlasts its left side, but a search does.
            self.check(start);
            self.eat("not");
            let searches = self.peek() == "in";
            self.copy();
            start = self.out.len();
            self.sum();
            if searches {
                self.check(start);
            }
        }
    }

    fn sum(&mut self) {
        let (start, mut adds) = (self.out.len(), false);
        loop {
            let term = self.out.len();
            self.product();
            adds |= self.peek() == "+";
            if adds {
                self.check(term);
            }
            if !(self.eat("+") || self.eat("-") || self.eat("~")) {
                break;
            }
        }
        if adds {
            self.check(start);
        }
    }

    fn product(&mut self) {
        let (start, mut repeats) = (self.out.len(), false);
        self.filtered();
        while let sign @ ("*" | "/" | "//" | "%" | "**") = self.peek() {
            if sign == "*" {
                repeats = true;
                self.check(start);
            }
            self.copy();
            self.filtered();
        }
        if repeats {
            self.check(start);
        }
    }

    fn filtered(&mut self) {
        while self.eat("-") {}
        self.operand(true);
        self.filters();
    }

    /// Filters and tests.
    fn filters(&mut self) {
        loop {
            if self.peek() == "|" {
                if COMPARING_FILTERS.contains(&self.peek_second()) {
                    self.check_by_filter();
                }
                self.copy();
                self.filter();
            } else if self.peek() == "is" {
                self.test();
            } else {
                return;
            }
        }
    }

    fn filter(&mut self) {
        self.copy();
        if self.peek() == "(" {
            self.brackets(true);
            self.check_by_filter();
        }
    }

    fn test(&mut self) {
        let subject_end = self.out.len();
        self.copy();
        self.eat("not");
        self.copy();
        let argument = self.out.len();
        if self.peek() == "(" {
            self.brackets(true);
        } else if self.at_operand() {
            self.operand(true);
            self.check(argument);
        } else {
            return;
        }
        self.out.insert_str(subject_end, &format!("|{CHECK} "));
    }

    fn at_operand(&self) -> bool {
        let token = self.peek();
        token.starts_with(|first| is_in_word(first) || "([{'\"".contains(first))
            && !KEYWORDS.contains(&token)
    }

    /// A value with its attributes, subscripts and calls. Some tags must end with a bare call.
    fn operand(&mut self, check_last_call: bool) {
        let start = self.out.len();
        let holds_values = match self.peek() {
            _ if !self.at_operand() => return,
            "(" => self.brackets(false),
            "[" | "{" => {
                self.brackets(false);
                true
            }
            token => {
                self.copy();
                while token.starts_with(['\'', '"']) && self.peek().starts_with(['\'', '"']) {
                    self.copy();
                }
                false
            }
        };
        if holds_values {
            self.check(start);
        }
        loop {
            match self.peek() {
                "." => {
                    self.copy();
                    if self.peek().starts_with(is_in_word) {
                        self.copy();
                    }
                }
                "[" => _ = self.brackets(true),
                "(" => {
                    self.brackets(true);
                    if check_last_call || !self.peek().is_empty() {
                        self.check(start);
                    }
                }
                _ => return,
            }
        }
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The first word, string or sign of `text`, which is empty at the end, and what follows it.
fn split_token(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let word_len = |text: &str| {
        text.find(|letter| !is_in_word(letter))
            .unwrap_or(text.len())
    };
    let len = match text.as_bytes() {
        [] => 0,
        [quote @ (b'\'' | b'"'), inside @ ..] => {
            let mut escaped = false;
            let end = inside.iter().position(|byte| {
                let closes = !escaped && byte == quote;
                escaped = !escaped && *byte == b'\\';
                closes
            });
            end.map_or(text.len(), |end| end + 2)
        }
        [b'=' | b'!' | b'<' | b'>', b'=', ..] | [b'*', b'*', ..] | [b'/', b'/', ..] => 2,
        [b'0'..=b'9', ..] => {
            let (number, after) = text.split_at(word_len(text));
            let has_exponent = number.ends_with(['e', 'E']) && !number.contains(['x', 'X']);
            match after.strip_prefix(['+', '-']) {
                Some(power) if has_exponent => number.len() + 1 + word_len(power),
                _ => number.len(),
            }
        }
        _ => word_len(text).max(text.ceil_char_boundary(1)),
    };
    text.split_at(len)
}
