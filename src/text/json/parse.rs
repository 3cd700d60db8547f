//! Builds the values that `serde_json` reads, as it would, but with strings and arrays that can fail.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::error::{Error, Result, try_push};

/// How `serde_json` gives a number if a Rust host turns on its `arbitrary_precision`.
const LONG_NUMBER: &str = "$serde_json::private::Number";

/// Skips a BOM. The caller bounds `text`, and `explain` words a mistake in it.
pub(crate) fn parse(
    text: &[u8],
    explain: impl FnOnce(serde_json::Error) -> Error,
) -> Result<Value> {
    read(text)?.map_err(explain)
}

fn read(text: &[u8]) -> Result<serde_json::Result<Value>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let (mut reader, starved) = (serde_json::Deserializer::from_slice(text), Cell::new(None));
    let value = Builder(&starved).deserialize(&mut reader);
    let value = value.and_then(|value| reader.end().map(|()| value));
    starved.take().map_or(Ok(value), Err)
}

/// Holds the refusal of memory, which the reader's own error cannot carry.
#[derive(Clone, Copy)]
struct Builder<'a>(&'a Cell<Option<Error>>);

impl Builder<'_> {
    fn check<T, E: de::Error>(self, outcome: Result<T>) -> Result<T, E> {
        outcome.map_err(|error| {
            self.0.set(Some(error));
            E::custom("out of memory")
        })
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.check(super::string(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut reader: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = reader.next_element_seed(self)? {
            self.check(try_push(&mut items, item, "a JSON array"))?;
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut reader: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((Value::String(key), value)) = reader.next_entry_seed(self, self)? {
            fields.insert(key, value);
        }
        match fields.keys().eq([LONG_NUMBER]) && fields[LONG_NUMBER].is_string() {
            true => serde_json::from_value(fields.into()).map_err(de::Error::custom),
            false => Ok(Value::Object(fields)),
        }
    }
}
