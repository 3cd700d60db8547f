//! Values on their way into a template and those that it builds, kept to a bounded depth and size.

use std::io;

use minijinja::value::{Tuple, ValueKind};
use minijinja::{State, Value};
use serde_json::{Map, Value as Json};

use super::engine::MAX_OUTPUT_BYTES;
use crate::error::{Result, ensure, try_collect, try_push};

pub(super) const MAX_DEPTH: usize = 64;
const MAX_INPUT_VALUES: u64 = 1 << 20;

/// Generous, because some templates pass over all the messages once for each message.
const FUEL_PER_VALUE: u64 = 1000;

/// The largest value, counting a part as often as it occurs. It holds any variable.
const MAX_SIZE: usize = 3 * MAX_OUTPUT_BYTES;
/// What each part of a value adds to its size, beside its text.
const PART_SIZE: usize = 16;

pub(super) fn invalid(detail: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, detail.into())
}

/// Its source tells it from a template's own mistake.
pub(super) fn starved(_: impl Sized) -> minijinja::Error {
    invalid("memory was refused").with_source(io::Error::from(io::ErrorKind::OutOfMemory))
}

pub(super) fn gather<T>(
    items: impl Iterator<Item = Result<T, minijinja::Error>>,
) -> Result<Vec<T>, minijinja::Error> {
    let mut all = Vec::new();
    for item in items {
        try_push(&mut all, item?, "a list").map_err(starved)?;
    }
    Ok(all)
}

/// A template's variables, and the fuel that their size earns it.
pub(super) fn from_json(variables: &Map<String, Json>) -> Result<(Value, u64)> {
    let mut input = Input::default();
    let context = input.object(variables, 0)?;
    Ok((context, input.values * FUEL_PER_VALUE + input.bytes as u64))
}

#[derive(Default)]
struct Input {
    values: u64,
    bytes: usize,
}

impl Input {
    fn value(&mut self, json: &Json, depth: usize) -> Result<Value> {
        self.values += 1;
        ensure!(
            depth <= MAX_DEPTH && self.values <= MAX_INPUT_VALUES,
            InvalidArgument,
            "a chat template's variables are limited to {MAX_INPUT_VALUES} values, {MAX_DEPTH} levels deep"
        );
        Ok(match json {
            Json::Null => Value::from(()),
            Json::Bool(flag) => Value::from(*flag),
            Json::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(integer), _) => Value::from(integer),
                (_, Some(integer)) => Value::from(integer),
                _ => Value::from(number.as_f64()),
            },
            Json::String(text) => self.string(text)?,
            Json::Array(items) => {
                let items = items.iter().map(|item| self.value(item, depth + 1));
                Value::from(try_collect(items, "a template's variables")?)
            }
            Json::Object(fields) => self.object(fields, depth)?,
        })
    }

    fn object(&mut self, fields: &Map<String, Json>, depth: usize) -> Result<Value> {
        let pairs = fields
            .iter()
            .map(|(key, field)| Ok((self.string(key)?, self.value(field, depth + 1)?)));
        Ok(Value::from_pairs(try_collect(
            pairs,
            "a template's variables",
        )?))
    }

    fn string(&mut self, text: &str) -> Result<Value> {
        self.bytes += text.len();
        ensure!(
            self.bytes <= MAX_OUTPUT_BYTES,
            InvalidArgument,
            "a chat template's variables are limited to {MAX_OUTPUT_BYTES} bytes"
        );
        Ok(Value::from(text))
    }
}

/// The filter that everything stored in a namespace passes through.
///
/// A namespace is the only thing that outlives a turn of a loop. Through one, a template could
/// build a cycle or a list a million levels deep, and printing or freeing either would overflow any
/// stack. A plain copy of bounded depth can be neither.
///
/// Its text is paid for as far as it outgrows the value that it `replaces`. That bounds a
/// namespace's size without charging again for what a loop has gathered so far.
pub(super) fn snapshot(
    state: &State,
    value: &Value,
    replaces: Option<Value>,
) -> Result<Value, minijinja::Error> {
    let paid = Size::of(&replaces.unwrap_or_default())?.text_bytes;
    state.consume_fuel(Size::of(value)?.text_bytes.saturating_sub(paid) as u64 / 64)?;
    copy(state, value, 0)
}

fn copy(state: &State, value: &Value, depth: usize) -> Result<Value, minijinja::Error> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    state.consume_fuel(1)?;
    let inner = |value: &Value| copy(state, value, depth + 1);
    match value.kind() {
        ValueKind::Map => {
            let keys = value.try_iter()?;
            let pairs = keys.map(|key| Ok((inner(&key)?, inner(&value.get_item(&key)?)?)));
            Ok(Value::from_pairs(gather(pairs)?))
        }
        ValueKind::Seq | ValueKind::Iterable => {
            let items = gather(value.try_iter()?.map(|item| inner(&item)))?;
            Ok(if value.is_tuple() {
                Tuple::from(items).into()
            } else {
                items.into()
            })
        }
        ValueKind::Plain => Err(invalid("a namespace can hold only data")),
        _ => Ok(value.clone()),
    }
}

/// Passes on a value that is small enough to print or compare, and charges for doing so once.
pub(super) fn check_size(state: &State, value: &Value) -> Result<Value, minijinja::Error> {
    let size = Size::of(value)?;
    // Comparing is much faster than the copying that minijinja's rates are for.
    state.consume_fuel((size.parts / 4 + size.text_bytes / 1024) as u64)?;
    Ok(value.clone())
}

/// Charges beforehand for a format string's output, given the sign that opens each of its fields.
pub(super) fn pay_for_format(
    state: &State,
    format: &str,
    opener: char,
    arguments: &[Value],
) -> Result<(), minijinja::Error> {
    let mut largest = 0;
    for argument in arguments {
        largest = largest.max(Size::of(argument)?.total() as u64);
    }
    for field in format.split(opener).skip(1) {
        let spec = match opener {
            '{' => field.split('}').next(),
            _ => None,
        };
        let numbers = spec
            .unwrap_or_default()
            .split(|letter: char| !letter.is_ascii_digit());
        let width = numbers.filter_map(|number| number.parse().ok()).max();
        state.consume_fuel(largest.max(width.unwrap_or(0)) / 16)?;
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct Size {
    parts: usize,
    text_bytes: usize,
}

impl Size {
    pub fn of(value: &Value) -> Result<Self, minijinja::Error> {
        let mut size = Self::default();
        size.add(value, 0)?;
        Ok(size)
    }

    pub fn total(&self) -> usize {
        self.parts * PART_SIZE + self.text_bytes
    }

    fn add(&mut self, value: &Value, depth: usize) -> Result<(), minijinja::Error> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.parts += 1;
        self.text_bytes += value.as_str().map_or(0, str::len);
        if self.total() > MAX_SIZE {
            return Err(invalid(format!(
                "a value takes too much memory: the limit is {MAX_SIZE} bytes"
            )));
        }
        match value.kind() {
            // It could grow after its holder had been measured.
            ValueKind::Map if depth > 0 && is_namespace(value) => {
                Err(invalid("a namespace cannot be put inside another value"))
            }
            ValueKind::Map => value.try_iter()?.try_for_each(|key| {
                self.add(&key, depth + 1)?;
                self.add(&value.get_item(&key)?, depth + 1)
            }),
            ValueKind::Seq | ValueKind::Iterable => value
                .try_iter()?
                .try_for_each(|item| self.add(&item, depth + 1)),
            _ => Ok(()),
        }
    }
}

/// minijinja does not export the type.
fn is_namespace(value: &Value) -> bool {
    value
        .as_object()
        .is_some_and(|object| object.type_name().ends_with("::Namespace"))
}

pub(super) fn too_deep() -> minijinja::Error {
    invalid(format!(
        "a value is nested more than {MAX_DEPTH} levels deep"
    ))
}
