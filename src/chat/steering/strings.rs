//! The grammar of strings that are written as they are, with nothing escaped.

use serde_json::Value;

use super::grammar::Lark;
use crate::error::{Error, Result, ensure, error, try_format, try_join};
use crate::sample::lark::{self, literal};
use crate::text::EncodeOptions;
use crate::text::reply::schema::Alternative;

/// A string, then `padding` and `closer`, which the string cannot hold.
pub(super) fn before(
    lark: &mut Lark,
    way: &Alternative,
    padding: &str,
    closer: &str,
) -> Result<String> {
    let text = text(lark, way, &without(closer))?;
    // The lexer never backs up, so the closer's text must be part of the string's terminal.
    let (plain, rest) = closer.split_at(plain_len(lark, closer)?);
    let ending = literal(&format!("{padding}{plain}")).to_string();
    Ok(match (padding, plain, rest) {
        ("", "", _) => format!("{text} {}", lark::marker(lark.tokenizer, rest)?),
        (_, _, "") => lark.terminal(format!("{text} {ending}"))?,
        _ => {
            let text = lark.terminal(format!("{text} {ending}"))?;
            format!("{text} {}", lark::marker(lark.tokenizer, rest)?)
        }
    })
}

/// Any text that does not hold `closer`, whose first character occurs in it only once. This could
/// be a negation, but beside a large `maxLength` that takes the lexer too long to follow.
fn without(closer: &str) -> String {
    let mut letters = (closer.chars()).map(|letter| format!(r"\x{{{:x}}}", u32::from(letter)));
    let first = letters.next().unwrap_or_default();
    let falls_short = letters.rfold(String::new(), |deeper, letter| {
        let goes_on = (!deeper.is_empty()).then(|| format!("|{letter}{deeper}"));
        format!(
            "([^{first}{letter}][^{first}]*{})?",
            goes_on.unwrap_or_default()
        )
    });
    format!("/[^{first}]*({first}{falls_short})*/")
}

/// Python's other quotes. Escapes are allowed where the schema need not count or match them.
pub(super) fn in_single_quotes(lark: &mut Lark, way: &Alternative) -> Result<String> {
    let text = match demands(way)?.is_empty() {
        true => r#"/([^'\\]|\\['"\\nrt]|\\x[0-9a-f]{2})*/"#.into(),
        false => text(lark, way, r"/[^'\\]*/")?,
    };
    lark.terminal(format!("\"'\" {text} \"'\""))
}

/// The terminal for the strings that are both `possible` and valid.
fn text(lark: &mut Lark, way: &Alternative, possible: &str) -> Result<String> {
    let terms = [possible.to_owned()].into_iter().chain(demands(way)?);
    lark.terminal(try_join(terms.map(Ok), " & ")?)
}

fn demands(way: &Alternative) -> Result<Vec<String>> {
    let mut demands = Vec::new();
    if let Some(choices) = way.choices() {
        let choices = choices.filter_map(Value::as_str).map(literal).map(Ok);
        demands.push(try_format!("({})", try_join(choices, " | ")?)?);
    }
    match (way.count("minLength").unwrap_or(0), way.count("maxLength")) {
        (0, None) => {}
        (least, None) => demands.push(format!("/(?s:.){{{least},}}/")),
        (least, Some(most)) => demands.push(format!("/(?s:.){{{least},{most}}}/")),
    }
    let keyword = |name| way.keywords.get(name).and_then(Value::as_str);
    if let Some(pattern) = keyword("pattern") {
        let about = |error: Error| error.about("pattern");
        lark::check_regex_len(pattern).map_err(about)?;
        demands.push(lark::regex(&whole_match(pattern)?).map_err(about)?);
    }
    if let Some(name) = keyword("format") {
        let regex = format(name).ok_or_else(|| {
            error!(
                Unsupported,
                "the format \"{name:.40}\" cannot be enforced in this model's tool calls"
            )
        })?;
        demands.push(format!("/{regex}/"));
    }
    Ok(demands)
}

fn format(name: &str) -> Option<String> {
    let leap_year = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)";
    let day =
        "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)";
    let date = format!("([0-9]{{4}}-{day}|{leap_year}-02-29)");
    let minute = "([01][0-9]|2[0-3]):[0-5][0-9]";
    let time = format!(r"{minute}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+\-]{minute})");
    let label = r"[0-9A-Za-z]([0-9A-Za-z\-]{0,61}[0-9A-Za-z])?";
    let host = format!(r"{label}(\.{label}){{0,7}}");
    let octet = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
    let in_uri = r"([0-9A-Za-z\-._~!$&()*+,;=:@\/?]|%[0-9A-Fa-f]{2})*";
    Some(match name {
        "date" => date,
        "time" => time,
        "date-time" => format!("{date}T{time}"),
        "email" => format!(r"[0-9A-Za-z_+\-]+(\.[0-9A-Za-z_+\-]+)*@{host}"),
        "hostname" => host,
        "ipv4" => format!(r"{octet}(\.{octet}){{3}}"),
        "uri" => format!(r"[A-Za-z][0-9A-Za-z+.\-]*:{in_uri}(#{in_uri})?"),
        "uuid" => "[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}".into(),
        _ => return None,
    })
}

/// A schema's pattern may match anywhere, but a terminal's must match the whole text.
fn whole_match(pattern: &str) -> Result<String> {
    const ANYTHING: &str = "(?s:.*)";
    let mut regex = String::new();
    let mut letters = pattern.chars().peekable();
    let (mut depth, mut in_class, mut at_start, mut at_end) = (0usize, false, true, false);
    while let Some(letter) = letters.next() {
        // It may grow to many times the pattern.
        lark::check_regex_len(&regex).map_err(|error| error.about("pattern"))?;
        let is_outer = depth == 0 && !in_class;
        if std::mem::take(&mut at_start) {
            if letter == '^' {
                continue;
            }
            regex.push_str(ANYTHING);
        }
        match letter {
            '\\' => regex.extend([letter].into_iter().chain(letters.next())),
            '$' if is_outer && matches!(letters.peek(), None | Some('|')) => at_end = true,
            '|' if is_outer => {
                regex.push_str(if at_end { "" } else { ANYTHING });
                regex.push('|');
                (at_start, at_end) = (true, false);
            }
            _ => {
                ensure!(
                    in_class || !matches!(letter, '^' | '$'),
                    Unsupported,
                    "a pattern with an anchor inside it cannot be enforced in this model's tool calls"
                );
                match letter {
                    '[' | ']' => in_class = letter == '[',
                    '(' if !in_class => depth += 1,
                    ')' if !in_class => depth = depth.saturating_sub(1),
                    _ => {}
                }
                regex.push(letter);
            }
        }
    }
    regex.push_str(if at_end { "" } else { ANYTHING });
    Ok(regex)
}

/// How much of `markup` comes before its first special token.
fn plain_len(lark: &Lark, markup: &str) -> Result<usize> {
    let options = EncodeOptions {
        add_special: false,
        parse_special: true,
    };
    let mut tokens = lark.tokenizer.encode(markup, options)?.into_iter();
    let Some(special) = tokens.find(|&token| lark.tokenizer.is_special(token)) else {
        return Ok(markup.len());
    };
    let special = String::from_utf8_lossy(lark.tokenizer.piece(special)?);
    Ok(markup.find(&*special).unwrap_or(markup.len()))
}
