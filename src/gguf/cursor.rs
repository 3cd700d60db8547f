//! Reads the header's numbers, strings and arrays, checking each against the bytes that are left.

use super::{Array, Value, ValueType};
use crate::error::{Error, Result, ensure, error, try_with_capacity};
use crate::os::Bytes;

/// Arrays may hold arrays. No known file goes past two levels, and each costs a stack frame.
const MAX_ARRAY_DEPTH: usize = 8;

pub(super) struct Cursor<'a> {
    bytes: &'a Bytes,
    position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a Bytes) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    fn rest(&self) -> &'a [u8] {
        &self.bytes[self.position..]
    }

    fn ends_early(&self, needed: u128) -> Error {
        error!(
            Truncated,
            "the file ends inside its header: it has {} bytes, and the header needs at least {}",
            self.bytes.len(),
            self.position as u128 + needed
        )
    }

    /// Checks that `count` items of at least `item_size` bytes, which is not 0, can follow.
    pub fn room_for(&self, count: u64, item_size: usize) -> Result<usize> {
        let needed = u128::from(count) * item_size as u128;
        if needed > self.rest().len() as u128 {
            return Err(self.ends_early(needed));
        }
        Ok(count as usize)
    }

    fn take(&mut self, count: u64, item_size: usize) -> Result<&'a [u8]> {
        let taken = &self.rest()[..self.room_for(count, item_size)? * item_size];
        self.position += taken.len();
        Ok(taken)
    }

    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let taken = self.rest().first_chunk();
        let taken = *taken.ok_or_else(|| self.ends_early(N as u128))?;
        self.position += N;
        Ok(taken)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.fixed().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.fixed().map(u64::from_le_bytes)
    }

    pub fn string_bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.u64()?;
        self.take(len, 1)
    }

    /// A key or a tensor's name, of 1 to `max_len` bytes of UTF-8.
    pub fn name(&mut self, max_len: u64) -> Result<String> {
        let len = self.u64()?;
        ensure!(
            (1..=max_len).contains(&len),
            Malformed,
            "its name has {len} bytes, but names have 1 to {max_len}"
        );
        let name = self.take(len, 1)?;
        ensure!(
            str::from_utf8(name).is_ok(),
            Malformed,
            "its name is not UTF-8"
        );
        copy_text(name)
    }

    pub fn value_type(&mut self) -> Result<ValueType> {
        let id = self.u32()?;
        ValueType::from_id(id).ok_or_else(|| error!(Malformed, "unknown value type {id}"))
    }

    pub fn value(&mut self, ty: ValueType) -> Result<Value> {
        match ty.size() {
            Some(size) => Value::decode_scalar(ty, self.take(1, size)?)
                .ok_or_else(|| error!(Internal, "{ty} is not a scalar")),
            None if ty == ValueType::String => copy_text(self.string_bytes()?).map(Value::String),
            None => self.array(1).map(Value::Array),
        }
    }

    fn array(&mut self, depth: usize) -> Result<Array> {
        ensure!(
            depth <= MAX_ARRAY_DEPTH,
            Unsupported,
            "arrays are nested more than {MAX_ARRAY_DEPTH} deep"
        );
        let element_type = self.value_type()?;
        let len = self.u64()?;
        let start = self.position;
        if let Some(size) = element_type.size() {
            self.take(len, size)?;
        } else {
            // A string or an array holds at least its own length.
            for _ in 0..self.room_for(len, size_of::<u64>())? {
                if element_type == ValueType::String {
                    self.string_bytes()?;
                } else {
                    self.array(depth + 1)?;
                }
            }
        }
        Ok(Array {
            element_type,
            len: len as usize,
            bytes: self.bytes.slice(start..self.position),
        })
    }
}

/// Copies text, putting U+FFFD for bad UTF-8: a stray byte in a description should not refuse a model.
fn copy_text(bytes: &[u8]) -> Result<String> {
    let pieces = || {
        bytes.utf8_chunks().flat_map(|chunk| {
            let replacement = if chunk.invalid().is_empty() {
                ""
            } else {
                "\u{fffd}"
            };
            [chunk.valid(), replacement]
        })
    };
    let mut text = try_with_capacity(pieces().map(str::len).sum(), "a metadata string")?;
    pieces().for_each(|piece| text.extend_from_slice(piece.as_bytes()));
    String::from_utf8(text).map_err(|_| error!(Io, "the file changed while it was being read"))
}
