//! A digest that tells one model's file from another's, without reading all of it.

use std::fmt;

use sha2::{Digest, Sha256};

use super::{Gguf, Tensor, Value};
use crate::os::advise_read_soon;

/// Changing anything here changes every identity, so this changes with it.
const SCHEME: &[u8] = b"quipu identity 1";

/// Each sample may cost a read from the disk, so they are few, and as long as the read is anyway.
const SAMPLES: usize = 8;
const SAMPLE_LEN: usize = 1024;

/// Stands for the contents of a model or an adapter.
///
/// It is a SHA-256 of the metadata, the table of tensors and samples spread through every tensor.
/// The file's path, parts, alignment and order make no difference. It tells fine-tunes and
/// quantizations apart, but is no checksum: a change that misses every sample goes unseen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity([u8; 32]);

impl Identity {
    /// The digest. [`Display`](fmt::Display) gives it as 64 hexadecimal digits.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(crate) fn of(gguf: &Gguf) -> Self {
        // Asked for together, the pages come in at once, and without the megabytes around each.
        (gguf.tensors().iter().flat_map(samples)).for_each(advise_read_soon);

        let mut fields = Fields(Sha256::new_with_prefix(SCHEME));
        // Places, since the most that a file can have are then a small allocation.
        let mut places = Vec::from_iter(0..gguf.metadata().len() as u32);
        let entry = |&place: &u32| gguf.metadata().get_index(place as usize);
        let counts = |(key, _): (&str, _)| !key.starts_with("split.") && key != "general.alignment";
        places.retain(|place| entry(place).is_some_and(counts));
        places.sort_unstable_by_key(|place| entry(place).map(|(key, _)| key));
        fields.number(places.len());
        for (key, value) in places.iter().filter_map(entry) {
            fields.bytes(key.as_bytes());
            fields.value(value);
        }
        for tensor in gguf.tensors_by_name() {
            fields.bytes(tensor.name.as_bytes());
            fields.number(tensor.ty.id() as usize);
            fields.number(tensor.dims.len());
            tensor.dims.iter().for_each(|&dim| fields.number(dim));
            samples(tensor).for_each(|sample| fields.bytes(sample));
        }
        Self(fields.0.finalize().into())
    }
}

/// All of a small tensor. Of a larger one, its two ends and even steps between.
fn samples(tensor: &Tensor) -> impl Iterator<Item = &[u8]> {
    let data = &tensor.data[..];
    let (count, len) = match data.len() {
        0 => (0, 0),
        whole if whole <= SAMPLES * SAMPLE_LEN => (1, whole),
        _ => (SAMPLES, SAMPLE_LEN),
    };
    (0..count).map(move |index| {
        let start = (data.len() - len) as u128 * index as u128 / (SAMPLES as u128 - 1);
        &data[start as usize..][..len]
    })
}

/// Hashes fields so that none can run into the next.
struct Fields(Sha256);

impl Fields {
    fn number(&mut self, number: usize) {
        self.0.update((number as u64).to_le_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len());
        self.0.update(bytes);
    }

    fn value(&mut self, value: &Value) {
        self.number(value.value_type().id() as usize);
        match value {
            Value::String(text) => self.bytes(text.as_bytes()),
            Value::Array(array) => {
                self.number(array.element_type().id() as usize);
                self.bytes(array.bytes());
            }
            scalar => {
                let mut bytes = Vec::new();
                scalar.encode(&mut bytes);
                self.bytes(&bytes);
            }
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({self})")
    }
}
