//! Bounds JSON before it is parsed, after which a value can take a hundred times the room of its text.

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
