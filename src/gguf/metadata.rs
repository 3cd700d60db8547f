//! A file's keys and values.

use indexmap::IndexMap;

use super::{FromValue, Value};
use crate::error::{Result, ensure, error};

/// A GGUF file's keys and values, in the file's order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub(super) entries: IndexMap<String, Value>,
}

impl Metadata {
    /// Metadata with no keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `key` at the end, or replaces its value where it stands.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.entries.insert(key.into(), value.into());
    }

    /// Takes `key` out.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.entries.shift_remove(key)
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.entries.get(key)
    }

    /// The key and value at `index` in the file's order.
    pub fn get_index(&self, index: usize) -> Option<(&str, &Value)> {
        let (key, value) = self.entries.get_index(index)?;
        Some((key, value))
    }

    /// Every key and value, in the file's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.entries.iter().map(|(key, value)| (&**key, value))
    }

    /// The value of `key` if it is there. One of another type is an error that names the key.
    pub fn optional<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        let converted = T::from_value(value);
        ensure!(
            converted.is_some(),
            Malformed,
            "key '{key}' should be {}, but is {}",
            T::EXPECTED,
            value.describe()
        );
        Ok(converted)
    }

    /// The value of `key`. A missing one, or one of another type, is an error that names the key.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T> {
        self.optional(key)?
            .ok_or_else(|| error!(Malformed, "key '{key}' is missing"))
    }

    /// Sets each of `other`'s keys, and leaves room for the few that a tool adds.
    #[cfg(feature = "quantize")]
    pub(crate) fn try_set_all(&mut self, other: &Self) -> Result<()> {
        (self.entries.try_reserve(other.len() + 16))
            .map_err(|_| error!(OutOfMemory, "cannot allocate {} keys", other.len()))?;
        for (key, value) in other.iter() {
            match value {
                Value::String(text) => self.set(key, crate::error::try_string(text)?),
                // An array's bytes are shared.
                _ => self.set(key, value.clone()),
            }
        }
        Ok(())
    }

    /// The multiple of bytes that each tensor's data starts on.
    pub(crate) fn alignment(&self) -> Result<usize> {
        let alignment: u32 = self.optional("general.alignment")?.unwrap_or(32);
        ensure!(
            alignment.is_power_of_two(),
            Malformed,
            "key 'general.alignment' is {alignment}, which is not a power of two"
        );
        Ok(alignment as usize)
    }
}
