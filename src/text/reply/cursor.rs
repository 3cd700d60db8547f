//! Reads markup and values from a text whose end may not have come yet.
//!
//! One reader serves JSON, Python's literals and Gemma's notation, since they never contradict each
//! other. It gives JSON as text, so that a number keeps all its digits.

use std::cell::RefCell;
use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::formats::GEMMA_QUOTE;

/// A call must still fit in a template's variables when it has become history.
const MAX_DEPTH: usize = 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// More text could still make it right.
    Incomplete,
    Malformed,
    /// Memory was refused.
    Starved,
}

pub(super) type Read<T> = Result<T, Stop>;

/// Keys, each with its value's JSON.
pub(super) type Fields = Vec<(String, String)>;

/// For each list that ran out of text, by where it starts: where its whole items end.
pub(super) type Bookmarks = RefCell<HashMap<usize, usize>>;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    bookmarks: Option<&'a Bookmarks>,
    pub rest: &'a str,
    /// What the string that ran out of text needs.
    pub awaited: Option<StringEnd>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum StringEnd {
    Closer(&'static str),
    /// One that is not escaped.
    Quote(char),
}

impl StringEnd {
    /// Whether the last `added` bytes of `text` bring it.
    pub fn comes(self, text: &str, added: usize) -> bool {
        let start = text.len() - added;
        match self {
            Self::Closer(closer) => text
                [text.floor_char_boundary(start.saturating_sub(closer.len()))..]
                .contains(closer),
            Self::Quote(quote) => text[start..].match_indices(quote).any(|(at, _)| {
                let escapes = text[..start + at]
                    .bytes()
                    .rev()
                    .take_while(|&byte| byte == b'\\');
                escapes.count() % 2 == 0
            }),
        }
    }
}

impl<'a> Cursor<'a> {
    pub fn new(rest: &'a str) -> Self {
        Self {
            text: rest,
            bookmarks: None,
            rest,
            awaited: None,
        }
    }

    /// Passes over the items that a cursor has read while `text` was shorter. So it finds where a
    /// value ends in linear time, but what it gives lacks those items.
    pub fn resuming(text: &'a str, bookmarks: &'a Bookmarks) -> Self {
        Self {
            bookmarks: Some(bookmarks),
            ..Self::new(text)
        }
    }

    fn wait_for(&mut self, end: StringEnd) -> Stop {
        self.awaited = Some(end);
        Stop::Incomplete
    }

    /// Passes `markup`, whatever the white space before its words. Stays put if it is not there.
    pub fn eat(&mut self, markup: &str) -> Read<bool> {
        let mut rest = self.rest;
        for word in markup.split_ascii_whitespace() {
            rest = rest.trim_ascii_start();
            match rest.strip_prefix(word) {
                Some(after) => rest = after,
                None if word.starts_with(rest) => return Err(Stop::Incomplete),
                None => return Ok(false),
            }
        }
        self.rest = rest;
        Ok(true)
    }

    pub fn expect(&mut self, markup: &str) -> Read<()> {
        self.expect_one_of(&[markup]).map(drop)
    }

    /// The index of the first of `choices` that comes next.
    pub fn expect_one_of(&mut self, choices: &[&str]) -> Read<usize> {
        for (index, markup) in choices.iter().enumerate() {
            if self.eat(markup)? {
                return Ok(index);
            }
        }
        Err(Stop::Malformed)
    }

    /// One or more characters that `belong`, after any white space.
    pub fn word(&mut self, belongs: impl Fn(char) -> bool) -> Read<&'a str> {
        let rest = self.rest.trim_ascii_start();
        match rest.find(|letter| !belongs(letter)) {
            None => Err(Stop::Incomplete),
            Some(0) => Err(Stop::Malformed),
            Some(end) => {
                self.rest = &rest[end..];
                Ok(&rest[..end])
            }
        }
    }

    /// The text before `closer`, which is passed too.
    pub fn until(&mut self, closer: &'static str) -> Read<&'a str> {
        let parts = self.rest.split_once(closer);
        let (text, rest) = parts.ok_or_else(|| self.wait_for(StringEnd::Closer(closer)))?;
        self.rest = rest;
        Ok(text)
    }

    /// `{a: 1, "b": 2}` or `(a=1, b=2)`, as the `signs` say.
    pub fn fields(&mut self, signs: [&str; 3], depth: usize) -> Read<Fields> {
        let [opener, assignment, closer] = signs;
        self.expect(opener)?;
        self.items(closer, |cursor| {
            let key = match cursor.string()? {
                Some(key) => key,
                None => cursor.word(is_in_key)?.trim_ascii_end().into(),
            };
            cursor.expect(assignment)?;
            Ok((key, cursor.value(depth + 1)?))
        })
    }

    pub fn value(&mut self, depth: usize) -> Read<String> {
        if depth > MAX_DEPTH {
            return Err(Stop::Malformed);
        }
        if let Some(text) = self.string()? {
            return Ok(quote(&text));
        }
        if self.eat("[")? {
            let items = self.items("]", |cursor| cursor.value(depth + 1))?;
            return Ok(format!("[{}]", items.join(",")));
        }
        if self.rest.trim_ascii_start().starts_with('{') {
            return Ok(object(&self.fields(BRACES, depth)?));
        }
        let word = self.word(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))?;
        let json = from_python(word);
        match serde_json::from_str::<IgnoredAny>(json) {
            Ok(_) => Ok(json.into()),
            Err(_) => Err(Stop::Malformed),
        }
    }

    fn items<T>(&mut self, closer: &str, item: impl Fn(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        self.list(|cursor| {
            if cursor.eat(closer)? {
                return Ok(None);
            }
            let item = item(cursor)?;
            if !cursor.eat(",")? {
                // The next turn passes it.
                { *cursor }.expect(closer)?;
            }
            Ok(Some(item))
        })
    }

    /// What `next` reads, until it finds no more.
    pub fn list<T>(&mut self, next: impl Fn(&mut Self) -> Read<Option<T>>) -> Read<Vec<T>> {
        let (start, mut items) = (self.place(), Vec::new());
        if let Some(reached) = (self.bookmarks).and_then(|all| all.borrow().get(&start).copied()) {
            self.rest = &self.text[reached..];
        }
        loop {
            let reached = self.place();
            match (next(self), self.bookmarks) {
                (Ok(Some(item)), _) => items.push(item),
                (Ok(None), _) => return Ok(items),
                (Err(Stop::Incomplete), Some(bookmarks)) => {
                    bookmarks.borrow_mut().insert(start, reached);
                    return Err(Stop::Incomplete);
                }
                (Err(stop), _) => return Err(stop),
            }
        }
    }

    fn place(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn string(&mut self) -> Read<Option<String>> {
        if self.eat(GEMMA_QUOTE)? {
            return Ok(Some(self.until(GEMMA_QUOTE)?.into()));
        }
        let mut letters = self.rest.trim_ascii_start().chars();
        let Some(quote @ ('"' | '\'')) = letters.next() else {
            return Ok(None);
        };
        // JSON escapes UTF-16 units, so two escapes may make one character.
        let mut units = Vec::new();
        loop {
            let code = match letters
                .next()
                .ok_or_else(|| self.wait_for(StringEnd::Quote(quote)))?
            {
                letter if letter == quote => break,
                '\\' => match letters.next().ok_or(Stop::Incomplete)? {
                    'b' => 8,
                    't' => 9,
                    'n' => 10,
                    'f' => 12,
                    'r' => 13,
                    'x' => hexadecimal(&mut letters, 2)?,
                    'u' => hexadecimal(&mut letters, 4)?,
                    'U' => hexadecimal(&mut letters, 8)?,
                    letter @ ('"' | '\'' | '\\' | '/') => letter.into(),
                    letter => {
                        units.push(b'\\'.into());
                        letter.into()
                    }
                },
                letter => letter.into(),
            };
            match char::from_u32(code) {
                Some(letter) => units.extend_from_slice(letter.encode_utf16(&mut [0; 2])),
                None => units.push(u16::try_from(code).map_err(|_| Stop::Malformed)?),
            }
        }
        self.rest = letters.as_str();
        Ok(Some(String::from_utf16_lossy(&units)))
    }
}

pub(super) const BRACES: [&str; 3] = ["{", ":", "}"];

/// Whether a key that stands without quotes may hold `letter`.
pub(crate) fn is_in_key(letter: char) -> bool {
    !letter.is_control() && !"\"'(),:<=>[]{}".contains(letter)
}

/// JSON's spelling of Python's constants.
pub(super) fn from_python(word: &str) -> &str {
    match word {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        other => other,
    }
}

pub(super) fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

pub(super) fn object(fields: &Fields) -> String {
    let fields: Vec<_> = fields
        .iter()
        .map(|(key, json)| format!("{}:{json}", quote(key)))
        .collect();
    format!("{{{}}}", fields.join(","))
}

fn hexadecimal(letters: &mut std::str::Chars, digits: usize) -> Read<u32> {
    (0..digits).try_fold(0, |code, _| {
        let digit = letters.next().ok_or(Stop::Incomplete)?.to_digit(16);
        Ok(code << 4 | digit.ok_or(Stop::Malformed)?)
    })
}
