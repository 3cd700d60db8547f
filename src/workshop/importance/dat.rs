//! The older form: a list of named means, each times its number of chunks.

use super::{Entry, Importance, MAX_ENTRIES, read_floats};
use crate::error::{Result, ensure, error};
use crate::gguf::quoted;

const MAX_NAME_LEN: usize = 255;

/// The form has no signature, but it starts with two small numbers, as GGUF and text never do.
pub(super) fn is_start(bytes: &[u8]) -> bool {
    let mut fields = Fields(bytes);
    [MAX_ENTRIES, MAX_NAME_LEN]
        .iter()
        .all(|&most| fields.count("").is_ok_and(|n| (1..=most).contains(&n)))
}

pub(super) fn read(bytes: &[u8], chunk_len: u32) -> Result<Importance> {
    let (mut fields, mut importance) = (Fields(bytes), Importance::empty(chunk_len));
    for _ in 0..fields.count("the number of entries")? {
        let name = fields.list(1, "an entry's name")?;
        let name = str::from_utf8(name).ok();
        let name = name.filter(|name| (1..=MAX_NAME_LEN).contains(&name.len()));
        let name = name.ok_or_else(|| {
            error!(
                Malformed,
                "an entry's name is not 1 to {MAX_NAME_LEN} bytes of UTF-8"
            )
        })?;
        let subject = format!("the entry {}", quoted(name));
        // With no chunks, the values are the means themselves.
        let chunks = fields.count(&subject)?.max(1) as u32;
        let (values, tokens) = (fields.list(4, &subject)?, f64::from(chunk_len));
        let entry = Entry {
            sums: read_floats(name, values, |value| value * tokens)?,
            counts: vec![f64::from(chunks) * tokens],
        };
        importance.insert(name, entry)?;
        importance.chunk_count = importance.chunk_count.max(chunks);
    }
    // The oldest files end here.
    if !fields.0.is_empty() {
        importance.chunk_count = fields.count("the number of chunks")? as u32;
        importance.add_dataset(fields.list(1, "the text's name")?)?;
    }
    let extra = fields.0.len();
    ensure!(extra == 0, Malformed, "{extra} bytes follow the matrix");
    Ok(importance)
}

/// What is left of a file.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, len: usize, subject: &str) -> Result<&'a [u8]> {
        let taken = self.0.split_off(..len);
        taken.ok_or_else(|| error!(Truncated, "the file ends inside {subject}"))
    }

    fn count(&mut self, subject: &str) -> Result<usize> {
        let count = i32::from_le_bytes(self.take(4, subject)?.as_chunks().0[0]);
        usize::try_from(count).map_err(|_| error!(Malformed, "{subject} has the count {count}"))
    }

    /// A count, and then that many items of `size` bytes.
    fn list(&mut self, size: usize, subject: &str) -> Result<&'a [u8]> {
        let count = self.count(subject)?;
        self.take(count.saturating_mul(size), subject)
    }
}
