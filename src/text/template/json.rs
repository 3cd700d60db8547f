//! The `tojson` filter of transformers, which is Python's `json.dumps` and not Jinja's filter.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, State, Value};

use super::engine::MAX_OUTPUT_BYTES;
use super::values::{MAX_DEPTH, gather, invalid, starved, too_deep};

const MAX_INDENT: i64 = 256;

pub(super) fn tojson(
    state: &State,
    value: &Value,
    ensure_ascii: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name);
    let indent = match option("indent")? {
        None => None,
        Some(indent) => Some(match (indent.as_str(), indent.as_i64()) {
            (Some(text), _) if text.len() <= MAX_INDENT as usize => text.to_owned(),
            (_, Some(width @ ..=MAX_INDENT)) => " ".repeat(width.max(0) as usize),
            _ => {
                return Err(invalid(format!(
                    "tojson's indent must be at most {MAX_INDENT} wide"
                )));
            }
        }),
    };
    let separator = |pair: &Value, index| match pair.get_item_by_index(index)?.as_str() {
        Some(text) => Ok(text.to_owned()),
        None => Err(invalid("tojson's separators must be two strings")),
    };
    let (comma, colon) = match option("separators")? {
        Some(pair) => (separator(&pair, 0)?, separator(&pair, 1)?),
        None if indent.is_some() => (",".into(), ": ".into()),
        None => (", ".into(), ": ".into()),
    };
    let mut writer = JsonWriter {
        state,
        ascii: option("ensure_ascii")?
            .or(ensure_ascii)
            .is_some_and(|flag| flag.is_true()),
        sort_keys: option("sort_keys")?.is_some_and(|flag| flag.is_true()),
        indent,
        comma,
        colon,
        text: Text::default(),
    };
    options.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.text.0)
}

struct JsonWriter<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
    text: Text,
}

#[derive(Default)]
struct Text(String);

impl Text {
    fn push(&mut self, more: &str) -> Result<(), Error> {
        self.0.try_reserve(more.len()).map_err(starved)?;
        Ok(self.0.write_str(more)?)
    }
}

impl JsonWriter<'_, '_, '_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        if self.text.0.len() > MAX_OUTPUT_BYTES {
            return Err(invalid(format!(
                "tojson's output is over {MAX_OUTPUT_BYTES} bytes"
            )));
        }
        self.state.consume_fuel(1)?;
        match value.kind() {
            ValueKind::String => self.string(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => {
                self.list(["[", "]"], value.try_iter()?, depth, |this, item| {
                    this.value(item, depth + 1)
                })
            }
            ValueKind::Map => {
                let mut keys = gather(value.try_iter()?.map(Ok))?;
                if self.sort_keys {
                    keys.sort_unstable();
                }
                self.list(["{", "}"], keys.into_iter(), depth, |this, key| {
                    match key.as_str() {
                        Some(key) => this.string(key)?,
                        None => this.string(&scalar(key)?)?,
                    }
                    this.text.push(&this.colon)?;
                    this.value(&value.get_item(key)?, depth + 1)
                })
            }
            _ => self.text.push(&scalar(value)?),
        }
    }

    fn list(
        &mut self,
        [open, close]: [&str; 2],
        items: impl Iterator<Item = Value>,
        depth: usize,
        write: impl Fn(&mut Self, &Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.text.push(open)?;
        let mut empty = true;
        for item in items {
            if !empty {
                self.text.push(&self.comma)?;
            }
            empty = false;
            self.new_line(depth + 1)?;
            write(self, &item)?;
        }
        if !empty {
            self.new_line(depth)?;
        }
        self.text.push(close)
    }

    fn new_line(&mut self, depth: usize) -> Result<(), Error> {
        if let Some(indent) = &self.indent {
            self.text.push("\n")?;
            (0..depth).try_for_each(|_| self.text.push(indent))?;
        }
        Ok(())
    }

    fn string(&mut self, text: &str) -> Result<(), Error> {
        // Paid for beforehand, since escaping can make a string six times as long.
        self.state.consume_fuel(text.len() as u64 / 16)?;
        self.text.push("\"")?;
        for letter in text.chars() {
            match letter {
                '"' => self.text.push("\\\"")?,
                '\\' => self.text.push("\\\\")?,
                '\n' => self.text.push("\\n")?,
                '\r' => self.text.push("\\r")?,
                '\t' => self.text.push("\\t")?,
                '\x08' => self.text.push("\\b")?,
                '\x0c' => self.text.push("\\f")?,
                _ if letter < ' ' || (self.ascii && letter > '~') => {
                    for unit in letter.encode_utf16(&mut [0; 2]) {
                        self.text.push(&format!("\\u{unit:04x}"))?;
                    }
                }
                _ => self.text.push(letter.encode_utf8(&mut [0; 4]))?,
            }
        }
        self.text.push("\"")
    }
}

fn scalar(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok("null".into()),
        ValueKind::Bool => Ok(value.is_true().to_string()),
        ValueKind::Number if value.is_integer() => Ok(value.to_string()),
        ValueKind::Number => Ok(float(f64::try_from(value.clone())?)),
        kind => Err(invalid(format!(
            "tojson cannot write a value that is {kind}"
        ))),
    }
}

/// Rust and Python choose the same digits and notation, but Python signs and pads the exponent.
fn float(number: f64) -> String {
    let text = format!("{number:?}").replace("inf", "Infinity");
    let exponent = text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    match exponent {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}
