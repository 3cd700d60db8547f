//! Values on their way into a template and into its namespaces, kept to a bounded depth.

use minijinja::value::{Tuple, ValueKind};
use minijinja::{State, Value};
use serde_json::{Map, Value as Json};

use super::engine::MAX_OUTPUT_BYTES;
use crate::error::{Result, ensure};

pub(super) const MAX_DEPTH: usize = 64;
const MAX_INPUT_VALUES: u64 = 1 << 20;

/// Generous, because some templates pass over all the messages once for each message.
const FUEL_PER_VALUE: u64 = 1000;

pub(super) fn invalid(detail: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, detail.into())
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
                Value::from(items.collect::<Result<Vec<_>>>()?)
            }
            Json::Object(fields) => self.object(fields, depth)?,
        })
    }

    fn object(&mut self, fields: &Map<String, Json>, depth: usize) -> Result<Value> {
        let pairs = fields
            .iter()
            .map(|(key, field)| Ok((self.string(key)?, self.value(field, depth + 1)?)));
        Ok(Value::from_pairs(pairs.collect::<Result<Vec<_>>>()?))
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
pub(super) fn snapshot(state: &State, value: &Value) -> Result<Value, minijinja::Error> {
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
            Ok(Value::from_pairs(
                pairs.collect::<Result<Vec<_>, minijinja::Error>>()?,
            ))
        }
        ValueKind::Seq | ValueKind::Iterable => {
            let mut items = Vec::new();
            for item in value.try_iter()? {
                items.push(inner(&item)?);
            }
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

pub(super) fn too_deep() -> minijinja::Error {
    invalid(format!(
        "a value is nested more than {MAX_DEPTH} levels deep"
    ))
}
