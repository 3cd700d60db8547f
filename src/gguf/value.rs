//! The values that metadata holds, and their conversions.

use std::fmt;

use super::{Array, quoted};

macro_rules! value_types {
    ($($variant:ident($rust:ty) = $id:literal, $name:literal, $size:expr;)*) => {
        /// The type of a metadata value.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ValueType {
            $(#[doc = concat!("GGUF's `", $name, "`.")] $variant = $id,)*
        }

        impl ValueType {
            /// The type that `id` stands for in a file.
            pub const fn from_id(id: u32) -> Option<Self> {
                match id { $($id => Some(Self::$variant),)* _ => None }
            }

            /// The name that GGUF tools print.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The size of one value in a file. Strings and arrays have none.
            pub const fn size(self) -> Option<usize> {
                match self { $(Self::$variant => $size,)* }
            }
        }

        /// One metadata value.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Value {
            $(#[doc = concat!("GGUF's `", $name, "`.")] $variant($rust),)*
        }

        impl Value {
            /// The type that this value has in a file.
            pub fn value_type(&self) -> ValueType {
                match self { $(Self::$variant(_) => ValueType::$variant,)* }
            }
        }

        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self { $(Self::$variant(value) => value.fmt(f),)* }
            }
        }

        $(impl From<$rust> for Value {
            fn from(value: $rust) -> Self {
                Self::$variant(value)
            }
        })*
    };
}

// Variant(Rust type) = number in the file, name, bytes.
value_types! {
    U8(u8) = 0, "UINT8", Some(1);
    I8(i8) = 1, "INT8", Some(1);
    U16(u16) = 2, "UINT16", Some(2);
    I16(i16) = 3, "INT16", Some(2);
    U32(u32) = 4, "UINT32", Some(4);
    I32(i32) = 5, "INT32", Some(4);
    F32(f32) = 6, "FLOAT32", Some(4);
    Bool(bool) = 7, "BOOL", Some(1);
    String(String) = 8, "STRING", None;
    Array(Array) = 9, "ARRAY", None;
    U64(u64) = 10, "UINT64", Some(8);
    I64(i64) = 11, "INT64", Some(8);
    F64(f64) = 12, "FLOAT64", Some(8);
}

impl ValueType {
    /// The number that stands for this type in a file.
    pub const fn id(self) -> u32 {
        self as u32
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl Value {
    /// The number or boolean of type `ty` that `bytes` start with.
    pub(super) fn decode_scalar(ty: ValueType, bytes: &[u8]) -> Option<Self> {
        Some(match ty {
            ValueType::U8 => u8::from_le_bytes(*bytes.first_chunk()?).into(),
            ValueType::I8 => i8::from_le_bytes(*bytes.first_chunk()?).into(),
            ValueType::U16 => u16::from_le_bytes(*bytes.first_chunk()?).into(),
            ValueType::I16 => i16::from_le_bytes(*bytes.first_chunk()?).into(),
            ValueType::U32 => u32::from_le_bytes(*bytes.first_chunk()?).into(),
            ValueType::I32 => i32::from_le_bytes(*bytes.first_chunk()?).into(),
            ValueType::U64 => u64::from_le_bytes(*bytes.first_chunk()?).into(),
            ValueType::I64 => i64::from_le_bytes(*bytes.first_chunk()?).into(),
            ValueType::F32 => f32::from_le_bytes(*bytes.first_chunk()?).into(),
            ValueType::F64 => f64::from_le_bytes(*bytes.first_chunk()?).into(),
            ValueType::Bool => (*bytes.first()? != 0).into(),
            ValueType::String | ValueType::Array => return None,
        })
    }

    /// How many bytes [`Self::encode`] appends.
    #[cfg(feature = "quantize")]
    pub(super) fn encoded_len(&self) -> usize {
        match self {
            Self::String(text) => 8 + text.len(),
            Self::Array(array) => 12 + array.bytes().len(),
            scalar => scalar.value_type().size().unwrap_or(0),
        }
    }

    /// Appends the value as a file holds it, without its type.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::U8(number) => out.extend(number.to_le_bytes()),
            Self::I8(number) => out.extend(number.to_le_bytes()),
            Self::U16(number) => out.extend(number.to_le_bytes()),
            Self::I16(number) => out.extend(number.to_le_bytes()),
            Self::U32(number) => out.extend(number.to_le_bytes()),
            Self::I32(number) => out.extend(number.to_le_bytes()),
            Self::U64(number) => out.extend(number.to_le_bytes()),
            Self::I64(number) => out.extend(number.to_le_bytes()),
            Self::F32(number) => out.extend(number.to_le_bytes()),
            Self::F64(number) => out.extend(number.to_le_bytes()),
            Self::Bool(flag) => out.push(u8::from(*flag)),
            Self::String(text) => encode_string(text.as_bytes(), out),
            Self::Array(array) => {
                out.extend(array.element_type().id().to_le_bytes());
                out.extend((array.len() as u64).to_le_bytes());
                out.extend_from_slice(array.bytes());
            }
        }
    }

    /// The value as an error message shows it.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::String(text) => format!("the string {}", quoted(text)),
            Self::Array(array) => format!("an array {array}"),
            scalar => format!("the {} {scalar}", scalar.value_type()),
        }
    }

    fn integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(number) => number.into(),
            Self::I8(number) => number.into(),
            Self::U16(number) => number.into(),
            Self::I16(number) => number.into(),
            Self::U32(number) => number.into(),
            Self::I32(number) => number.into(),
            Self::U64(number) => number.into(),
            Self::I64(number) => number.into(),
            _ => return None,
        })
    }
}

pub(super) fn encode_string(text: &[u8], out: &mut Vec<u8>) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend_from_slice(text);
}

/// A type that metadata can be read as. Writers disagree about widths, so an integer reads as any
/// integer type that it fits, and any number reads as a float.
pub trait FromValue<'a>: Sized {
    /// What an error says was expected.
    const EXPECTED: &'static str;

    /// The value as this type, if it is one.
    fn from_value(value: &'a Value) -> Option<Self>;
}

macro_rules! integers_from_value {
    ($($rust:ty),*) => {$(
        impl FromValue<'_> for $rust {
            const EXPECTED: &'static str = concat!("an integer that fits in ", stringify!($rust));

            fn from_value(value: &Value) -> Option<Self> {
                value.integer()?.try_into().ok()
            }
        }
    )*};
}

integers_from_value!(u8, i8, u16, i16, u32, i32, u64, i64, usize);

impl FromValue<'_> for f64 {
    const EXPECTED: &'static str = "a number";

    fn from_value(value: &Value) -> Option<Self> {
        match *value {
            Value::F32(number) => Some(number.into()),
            Value::F64(number) => Some(number),
            _ => value.integer().map(|number| number as f64),
        }
    }
}

impl FromValue<'_> for f32 {
    const EXPECTED: &'static str = "a number";

    fn from_value(value: &Value) -> Option<Self> {
        f64::from_value(value).map(|number| number as f32)
    }
}

impl FromValue<'_> for bool {
    const EXPECTED: &'static str = "a boolean";

    fn from_value(value: &Value) -> Option<Self> {
        match *value {
            Value::Bool(flag) => Some(flag),
            _ => None,
        }
    }
}

impl<'a> FromValue<'a> for &'a str {
    const EXPECTED: &'static str = "a string";

    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(text),
            _ => None,
        }
    }
}

impl<'a> FromValue<'a> for &'a Array {
    const EXPECTED: &'static str = "an array";

    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::Array(array) => Some(array),
            _ => None,
        }
    }
}
