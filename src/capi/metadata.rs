//! Reading a model's metadata.

use std::collections::HashMap;
use std::ffi::c_char;
use std::sync::Mutex;

use super::args::{self, Terminated};
use super::error::{QUIPU_ERROR_NOT_FOUND, quipu_error, quipu_status};
use super::model::quipu_model;
use super::sized::{self, growable};
use super::{guard, handle, quipu_bool};
use crate::error::{Result, error, try_with_capacity};
use crate::os::lock;
use crate::{Array, FromValue, Value, ValueType};

/// One of the QUIPU_VALUE_ types. Later versions may add types.
pub type quipu_value_type = u32;

/// An unsigned integer of any width.
pub const QUIPU_VALUE_UINT: quipu_value_type = 1;
/// A signed integer of any width.
pub const QUIPU_VALUE_INT: quipu_value_type = 2;
/// A floating-point number of any width.
pub const QUIPU_VALUE_FLOAT: quipu_value_type = 3;
/// True or false.
pub const QUIPU_VALUE_BOOL: quipu_value_type = 4;
/// Text. Bytes in the file that are not UTF-8 appear as U+FFFD.
pub const QUIPU_VALUE_TEXT: quipu_value_type = 5;
/// A list of values of one type.
pub const QUIPU_VALUE_ARRAY: quipu_value_type = 6;

/// A metadata value and its key. The fields that do not suit its type are 0. The model owns the
/// texts, which last until you free its handle.
#[repr(C)]
#[derive(Default)]
pub struct quipu_metadata_value {
    /// How many bytes the library filled. It zeroes the rest.
    pub struct_size: u32,
    pub value_type: quipu_value_type,
    pub key: *const c_char,
    pub key_len: usize,
    /// Set for an integer of either type, if it fits: writers differ over signs.
    pub uint_value: u64,
    /// Likewise.
    pub int_value: i64,
    /// Set for any number.
    pub float_value: f64,
    pub text: *const c_char,
    pub text_len: usize,
    pub array_len: usize,
    pub element_type: quipu_value_type,
    pub bool_value: quipu_bool,
}

growable!(quipu_metadata_value {
    value_type,
    key,
    key_len,
    uint_value,
    int_value,
    float_value,
    text,
    text_len,
    array_len,
    element_type,
    bool_value,
});

fn value_type(ty: ValueType) -> quipu_value_type {
    match ty {
        ValueType::U8 | ValueType::U16 | ValueType::U32 | ValueType::U64 => QUIPU_VALUE_UINT,
        ValueType::I8 | ValueType::I16 | ValueType::I32 | ValueType::I64 => QUIPU_VALUE_INT,
        ValueType::F32 | ValueType::F64 => QUIPU_VALUE_FLOAT,
        ValueType::Bool => QUIPU_VALUE_BOOL,
        ValueType::String => QUIPU_VALUE_TEXT,
        ValueType::Array => QUIPU_VALUE_ARRAY,
    }
}

/// A value that the host can point into. A file's strings have no NUL, so they are copied.
enum Lent {
    Text(Terminated),
    Other(Value),
}

impl Lent {
    fn new(value: &Value) -> Result<Self> {
        Ok(match value {
            Value::String(text) => Self::Text(Terminated::new(text)?),
            other => Self::Other(other.clone()),
        })
    }

    fn elements(array: &Array) -> Result<Vec<Self>> {
        let mut elements = try_with_capacity(array.len(), "a metadata array")?;
        for value in array.values() {
            elements.push(Self::new(&value?)?);
        }
        Ok(elements)
    }

    fn describe(&self, key: &Terminated) -> quipu_metadata_value {
        let mut described = quipu_metadata_value {
            key: key.as_ptr(),
            key_len: key.len(),
            ..Default::default()
        };
        match self {
            Self::Text(text) => {
                described.value_type = QUIPU_VALUE_TEXT;
                (described.text, described.text_len) = (text.as_ptr(), text.len());
            }
            Self::Other(value) => {
                described.value_type = value_type(value.value_type());
                described.uint_value = u64::from_value(value).unwrap_or(0);
                described.int_value = i64::from_value(value).unwrap_or(0);
                described.float_value = f64::from_value(value).unwrap_or(0.0);
                described.bool_value = bool::from_value(value).unwrap_or(false).into();
                if let Value::Array(array) = value {
                    described.array_len = array.len();
                    described.element_type = value_type(array.element_type());
                }
            }
        }
        described
    }
}

struct Entry {
    key: Terminated,
    value: Lent,
    /// Decoded when the first is asked for, so that reading them all takes linear time.
    elements: Option<Vec<Lent>>,
}

/// The entries that the host has asked for. None is ever removed, and their texts never move.
#[derive(Default)]
pub(super) struct LentEntries(Mutex<HashMap<String, Entry>>);

impl LentEntries {
    /// Describes `value`, the metadata at `key`, or one of its elements.
    fn describe(
        &self,
        key: &str,
        value: &Value,
        element: Option<usize>,
    ) -> Result<quipu_metadata_value> {
        let mut entries = lock(&self.0);
        let entry = match entries.get_mut(key) {
            Some(entry) => entry,
            None => {
                entries
                    .try_reserve(1)
                    .map_err(|_| error!(OutOfMemory, "cannot allocate a metadata entry"))?;
                entries.entry(key.to_owned()).or_insert(Entry {
                    key: Terminated::new(key)?,
                    value: Lent::new(value)?,
                    elements: None,
                })
            }
        };
        let Some(index) = element else {
            return Ok(entry.value.describe(&entry.key));
        };
        let Value::Array(array) = value else {
            return Err(error!(
                InvalidArgument,
                "key '{key}' does not hold an array"
            ));
        };
        let elements = match &mut entry.elements {
            Some(elements) => elements,
            unread => unread.insert(Lent::elements(array)?),
        };
        let element = elements.get(index).ok_or_else(|| {
            let len = array.len();
            error!(
                InvalidArgument,
                "index is {index}, but key '{key}' has {len} elements"
            )
        })?;
        Ok(element.describe(&entry.key))
    }
}

fn describe_key(
    model: &quipu_model,
    key: &str,
    element: Option<usize>,
) -> Result<quipu_metadata_value, quipu_error> {
    let value = model.model.metadata().get(key).ok_or_else(|| {
        quipu_error::new(
            QUIPU_ERROR_NOT_FOUND,
            &format!("the model has no key '{key:.200}'"),
        )
    })?;
    Ok(model.metadata.describe(key, value, element)?)
}

/// Fills your `value` with the metadata at `key`, such as "general.name", or gives
/// QUIPU_ERROR_NOT_FOUND. Pass its sizeof as `value_size`. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_get_metadata(
    model: *const quipu_model,
    key: *const c_char,
    key_len: usize,
    value: *mut quipu_metadata_value,
    value_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let model = handle::borrow(model, "model")?;
            let found = describe_key(model, args::text(key, key_len, "key")?, None)?;
            Ok(sized::fill(value, value_size, &found, "value")?)
        })
    }
}

/// As quipu_model_get_metadata, for the entry at `index` in the file's order. The model's info has
/// their number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_get_metadata_at(
    model: *const quipu_model,
    index: usize,
    value: *mut quipu_metadata_value,
    value_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let model = handle::borrow(model, "model")?;
            let metadata = model.model.metadata();
            let (key, found) = metadata.get_index(index).ok_or_else(|| {
                let len = metadata.len();
                error!(
                    InvalidArgument,
                    "index is {index}, but the model has {len} keys"
                )
            })?;
            let found = model.metadata.describe(key, found, None)?;
            Ok(sized::fill(value, value_size, &found, "value")?)
        })
    }
}

/// As quipu_model_get_metadata, for element `index` of the array at `key`. The first call for an
/// array decodes all of it, into memory that the model's handle keeps. An element that is itself an
/// array shows only its length and type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_get_metadata_element(
    model: *const quipu_model,
    key: *const c_char,
    key_len: usize,
    index: usize,
    value: *mut quipu_metadata_value,
    value_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let model = handle::borrow(model, "model")?;
            let found = describe_key(model, args::text(key, key_len, "key")?, Some(index))?;
            Ok(sized::fill(value, value_size, &found, "value")?)
        })
    }
}
