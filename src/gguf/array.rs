//! Metadata arrays, which stay encoded where the file has them.

use std::fmt;

use super::cursor::Cursor;
use super::value::encode_string;
use super::{FromValue, Value, ValueType};
use crate::error::{Result, ensure, error};
use crate::os::Bytes;

/// A list of metadata values of one type. A vocabulary is megabytes long, so elements are decoded
/// only as they are read.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub(super) element_type: ValueType,
    pub(super) len: usize,
    /// Exactly `len` well-formed elements.
    pub(super) bytes: Bytes,
}

impl Array {
    /// An array of strings, which need not be UTF-8.
    pub fn from_strings(strings: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut bytes = Vec::new();
        let mut len = 0;
        for string in strings {
            encode_string(string.as_ref(), &mut bytes);
            len += 1;
        }
        Self {
            element_type: ValueType::String,
            len,
            bytes: bytes.into(),
        }
    }

    /// An array of numbers or booleans.
    pub fn from_numbers<T: Copy + Default + Into<Value>>(numbers: &[T]) -> Self {
        let mut bytes = Vec::new();
        for &number in numbers {
            number.into().encode(&mut bytes);
        }
        Self {
            element_type: T::default().into().value_type(),
            len: numbers.len(),
            bytes: bytes.into(),
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The type of every element.
    pub fn element_type(&self) -> ValueType {
        self.element_type
    }

    /// The elements as the file holds them: little-endian, each string after a 64-bit length.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The elements of an array of strings, as slices of [`bytes`](Self::bytes). Their UTF-8 is not
    /// checked.
    pub fn strings(&self) -> Result<impl ExactSizeIterator<Item = &[u8]>> {
        ensure!(
            self.element_type == ValueType::String,
            Malformed,
            "expected an array of strings, found {self}"
        );
        let mut cursor = Cursor::new(&self.bytes);
        Ok((0..self.len).map(move |_| cursor.string_bytes().unwrap_or_default()))
    }

    /// The elements of an array of numbers or booleans, if every one can be read as `T`.
    pub fn numbers<T>(&self) -> Result<impl ExactSizeIterator<Item = T>>
    where
        T: for<'a> FromValue<'a> + Default,
    {
        let ty = self.element_type;
        let size = ty
            .size()
            .ok_or_else(|| error!(Malformed, "expected an array of numbers, found {self}"))?;
        let elements = self.bytes.chunks_exact(size);
        let read = move |bytes| T::from_value(&Value::decode_scalar(ty, bytes)?);
        if let Some(index) = elements.clone().position(|bytes| read(bytes).is_none()) {
            return Err(error!(
                Malformed,
                "element {index} of the array {self} is not {}",
                T::EXPECTED
            ));
        }
        Ok(elements.map(move |bytes| read(bytes).unwrap_or_default()))
    }

    /// The elements of any array. Strings are copied, which is what can fail.
    pub fn values(&self) -> impl ExactSizeIterator<Item = Result<Value>> {
        let mut cursor = Cursor::new(&self.bytes);
        (0..self.len).map(move |_| cursor.value(self.element_type))
    }
}

/// Shows the type and length, such as `[STRING; 49152]`.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}; {}]", self.element_type, self.len)
    }
}
