//! JSON from a caller: bounded, then read, copied and written with allocations that can fail.
//!
//! `serde_json` still allocates an object's table, and its buffer for a string with escapes.

mod parse;
mod size;

use std::fmt::{self, Display};
use std::io;

use serde::Serialize;
use serde_json::{Map, Value};

pub(crate) use self::parse::parse;
pub use self::size::count_json_values;
pub(crate) use self::size::{
    MAX_COPIED_BYTES, Size, check_json_size, check_pointer_len, room_of, room_of_fields,
};
use crate::error::{Result, TryClone, try_string};

impl TryClone for Value {
    fn try_clone(&self) -> Result<Self> {
        Ok(match self {
            Self::String(text) => Self::String(text.try_clone()?),
            Self::Array(items) => Self::Array(items.try_clone()?),
            Self::Object(fields) => Self::Object(fields.try_clone()?),
            small => small.clone(),
        })
    }
}

impl TryClone for Map<String, Value> {
    fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::with_capacity(self.len());
        for (key, value) in self {
            copy.insert(key.try_clone()?, value.try_clone()?);
        }
        Ok(copy)
    }
}

pub(crate) fn string(text: &str) -> Result<Value> {
    try_string(text).map(Value::String)
}

/// Takes the values, which `json!` would copy.
pub(crate) fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let mut object = Map::new();
    for (key, value) in fields {
        object.insert(key.into(), value);
    }
    Value::Object(object)
}

/// The JSON text of `value`, which goes straight to where it is wanted.
pub(crate) fn written(value: &(impl Serialize + ?Sized)) -> impl Display {
    fmt::from_fn(move |out| serde_json::to_writer(AsText(out), value).map_err(|_| fmt::Error))
}

struct AsText<'a, 'b>(&'a mut fmt::Formatter<'b>);

impl io::Write for AsText<'_, '_> {
    /// `serde_json` writes whole characters.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = str::from_utf8(bytes).map_err(io::Error::other)?;
        self.0.write_str(text).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::error::error;

    fn random(rng: &mut Rng, depth: usize) -> Value {
        let text = |rng: &mut Rng| {
            let letters = ['a', '"', '\\', '\n', '\0', 'é', '📝'];
            String::from_iter((0..rng.usize(..5)).map(|_| letters[rng.usize(..letters.len())]))
        };
        let len = rng.usize(..4);
        match rng.u8(..if depth == 0 { 6 } else { 9 }) {
            0 => Value::Null,
            1 => rng.bool().into(),
            2 => rng.i64(..).into(),
            3 => rng.u64(..).into(),
            4 => (f64::from(rng.i16(..)) / 8.0).into(),
            5 => text(rng).into(),
            6 => (0..len).map(|_| random(rng, depth - 1)).collect(),
            _ => (0..len)
                .map(|_| (text(rng), random(rng, depth - 1)))
                .collect(),
        }
    }

    #[test]
    fn reading_copying_and_writing_agree_with_serde_json() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..2000 {
            let value = random(&mut rng, 4);
            let mut text = value.to_string();
            assert_eq!(written(&value.try_clone().unwrap()).to_string(), text);
            assert_eq!(Size::of(&value).values > 1, Size::of(&value).depth > 0);
            if rng.bool() {
                let at = text.floor_char_boundary(rng.usize(..=text.len()));
                text.insert(at, rng.choice(['"', ',', ']', '1', 'e']).unwrap());
            }
            let ours = parse(text.as_bytes(), |cause| error!(Malformed, "{cause}"));
            let theirs = serde_json::from_str::<Value>(&text);
            assert_eq!(
                ours.map(|it| it.to_string()).map_err(|it| it.to_string()),
                theirs.map(|it| it.to_string()).map_err(|it| it.to_string())
            );
        }
    }
}
