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

#[derive(Default)]
pub(crate) struct Size {
    /// With the value itself.
    pub values: usize,
    /// Of its strings and keys.
    pub text_bytes: usize,
    /// How many arrays and objects lie around the deepest value.
    pub depth: usize,
}

impl Size {
    /// Past every limit on depth. A Rust host can build a value that would overflow the stack.
    const DEEPEST: usize = 256;

    pub fn of(value: &Value) -> Self {
        let mut size = Self::default();
        size.add(value, 0);
        size
    }

    fn add(&mut self, value: &Value, depth: usize) {
        self.values += 1;
        self.depth = self.depth.max(depth);
        match value {
            _ if depth == Self::DEEPEST => {}
            Value::String(text) => self.text_bytes += text.len(),
            Value::Array(items) => items.iter().for_each(|item| self.add(item, depth + 1)),
            Value::Object(fields) => fields.iter().for_each(|(key, field)| {
                self.text_bytes += key.len();
                self.add(field, depth + 1);
            }),
            _ => {}
        }
    }
}

/// `serde_json` copies each step of a pointer that it follows.
pub(crate) fn check_pointer_len(pointer: &str) -> Result<()> {
    const MAX_BYTES: usize = 64 << 10;
    ensure!(
        pointer.len() <= MAX_BYTES,
        InvalidArgument,
        "a $ref, or the path to it, has {} bytes, and the limit is {MAX_BYTES}",
        pointer.len()
    );
    Ok(())
}

/// The most memory that the copies made for one request may take, by [`room_of`].
pub(crate) const MAX_COPIED_BYTES: usize = 128 << 20;

/// About the bytes that a copy of `value` takes.
pub(crate) fn room_of(value: &Value) -> usize {
    let size = Size::of(value);
    128 * size.values + size.text_bytes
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
