//! The parts of a grammar in llguidance's Lark. They keep a user's text from becoming syntax.

use std::fmt::{self, Display, Write};

use regex_automata::util::syntax;
use serde_json::Value;

use super::{TRANSLATOR, check_len, on_deep_stack};
use crate::Token;
use crate::error::{Result, error, try_write};
use crate::text::{EncodeOptions, Tokenizer};

/// A class such as `\pL` takes a thousand times its length in memory.
pub(super) const MAX_REGEX_BYTES: usize = 32 << 10;

/// Exactly `text`, as a JSON string with DEL escaped too.
pub fn literal(text: &str) -> impl Display {
    fmt::from_fn(move |out| {
        out.write_char('"')?;
        for letter in text.chars() {
            match letter {
                '"' | '\\' | '\n' | '\r' | '\t' => write!(out, "{}", letter.escape_default())?,
                _ if letter.is_ascii_control() => write!(out, "\\u{:04x}", u32::from(letter))?,
                _ => out.write_char(letter)?,
            }
        }
        out.write_char('"')
    })
}

/// One token, which may be special. Only a lower-case rule may hold it.
pub fn token(token: Token) -> String {
    format!("<[{token}]>")
}

/// Exactly `text`, with the markers of special tokens standing for those tokens.
pub fn marker(tokenizer: &Tokenizer, mut text: &str) -> Result<String> {
    let options = EncodeOptions {
        parse_special: true,
        ..EncodeOptions::default()
    };
    let mut body = String::new();
    for special in tokenizer.encode(text, options)? {
        if tokenizer.is_special(special)
            && let Ok(name) = str::from_utf8(tokenizer.piece(special)?)
            && let Some((before, after)) = text.split_once(name)
        {
            try_write(
                &mut body,
                format_args!("{} {} ", literal(before), token(special)),
            )?;
            text = after;
        }
    }
    try_write(&mut body, format_args!("{}", literal(text))).map(|()| body)
}

/// JSON that is valid for `schema`, as the whole body of a lower-case rule.
pub fn schema(schema: &Value) -> Result<String> {
    on_deep_stack(TRANSLATOR, || super::schema::to_lark(schema))
}

/// Text that all of `pattern` matches. `\d` and `\w` are ASCII, as they are in a JSON Schema.
pub fn regex(pattern: &str) -> Result<String> {
    check_regex(pattern)?;
    let mut escaped = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        let quoted = if letter == '\\' { letters.next() } else { None };
        match (letter, quoted) {
            (_, Some('d')) => escaped += "[0-9]",
            (_, Some('D')) => escaped += "[^0-9]",
            (_, Some('w')) => escaped += "[0-9A-Za-z_]",
            (_, Some('W')) => escaped += "[^0-9A-Za-z_]",
            ('/', _) | (_, Some('/')) => escaped += r"\x2F",
            (_, Some('\n')) => escaped += r"\n",
            _ => escaped.extend([letter].into_iter().chain(quoted)),
        }
    }
    // Two slashes would start a comment.
    Ok(if escaped.is_empty() {
        literal("").to_string()
    } else {
        format!("/{escaped}/")
    })
}

pub fn check_regex_len(pattern: &str) -> Result<()> {
    check_len(pattern.len(), MAX_REGEX_BYTES)
}

/// Checks a pattern's size, nesting and syntax.
pub(super) fn check_regex(pattern: &str) -> Result<()> {
    check_regex_len(pattern)?;
    let Err(mistake) = syntax::parse(pattern) else {
        return Ok(());
    };
    // The message is a title, the pattern indented by four, carets under it, and the cause.
    let message = mistake.to_string();
    let mut lines = message.lines().rev();
    let cause = lines.next().unwrap_or("").trim_start_matches("error: ");
    let caret = lines.next().and_then(|carets| carets.find('^'));
    Err(match caret.filter(|_| !pattern.contains('\n')) {
        Some(caret) => error!(InvalidArgument, "{cause} at character {}", caret - 3),
        None => error!(InvalidArgument, "{cause}"),
    })
}
