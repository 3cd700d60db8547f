//! Bounds JSON before it is parsed, after which a value can take a hundred times the room of its text.

use serde_json::{Map, Value};

use crate::error::{Result, ensure};

const MAX_VALUES: usize = 1 << 18;

/// Refuses `texts` that have too many values between them.
pub(crate) fn check_json_size<'a>(
    texts: impl IntoIterator<Item = &'a [u8]>,
    subject: &str,
) -> Result<()> {
    let count: usize = texts.into_iter().map(count_json_values).sum();
    ensure!(
        count <= MAX_VALUES,
        InvalidArgument,
        "there are {count} JSON values in {subject}, and the limit is {MAX_VALUES}"
    );
    Ok(())
}

/// The most memory that the copies made for one request may take, by [`room_of`].
pub(crate) const MAX_COPIED_BYTES: usize = 128 << 20;

/// About the bytes that a copy of `value` takes.
pub(crate) fn room_of(value: &Value) -> usize {
    128 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(room_of).sum(),
        Value::Object(fields) => room_of_fields(fields),
        _ => 0,
    }
}

pub(crate) fn room_of_fields(fields: &Map<String, Value>) -> usize {
    (fields.iter().map(|(key, value)| key.len() + room_of(value))).sum()
}

/// About how many values a JSON text has, and never fewer, for a host that bounds a request before
/// parsing it. It allocates nothing.
pub fn count_json_values(json: &[u8]) -> usize {
    // Every value but the first follows a comma or a bracket that is not in a string.
    let (mut bytes, mut count, mut is_in_string) = (json.iter(), 1, false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' => count += usize::from(!is_in_string),
            _ => {}
        }
    }
    count
}
