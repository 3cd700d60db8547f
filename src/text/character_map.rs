//! SentencePiece's precompiled rewriting rules, usually NFKC's, read in place.
//!
//! The bytes are the size of a trie, the trie, and the replacements, each ended by a zero. The trie
//! is a double array of 32-bit units. A file can put loops and stray offsets in it, so every step
//! is checked and every walk is bounded.

use crate::error::{Result, ensure, error};
use crate::gguf::{Array, Metadata};
use crate::os::Bytes;

pub(super) const KEY: &str = "tokenizer.ggml.precompiled_charsmap";

/// The most that a rule reads or writes. NFKC's longest writes 33 bytes.
const MAX_RULE_BYTES: usize = 64;

const UNIT_BYTES: usize = 4;
/// Set in a unit that holds a replacement's offset, so that it equals no label.
const IS_VALUE: u32 = 1 << 31;
const ENDS_RULE: u32 = 1 << 8;
const OFFSET_IS_SHIFTED: u32 = 1 << 9;

pub(super) struct CharacterMap {
    bytes: Bytes,
    trie_end: usize,
}

impl CharacterMap {
    pub fn read(metadata: &Metadata) -> Result<Option<Self>> {
        let Some(array) = metadata
            .optional::<&Array>(KEY)?
            .filter(|map| !map.is_empty())
        else {
            return Ok(None);
        };
        ensure!(
            array.element_type().size() == Some(1),
            Malformed,
            "{KEY}: expected an array of bytes, found {array}"
        );
        let bytes = array.bytes().clone();
        let trie_end = bytes
            .first_chunk()
            .and_then(|&size| (u32::from_le_bytes(size) as usize).checked_add(UNIT_BYTES))
            .filter(|&end| end <= bytes.len())
            .ok_or_else(|| {
                error!(
                    Malformed,
                    "{KEY}: its {} bytes end before its trie does",
                    bytes.len()
                )
            })?;
        Ok(Some(Self { bytes, trie_end }))
    }

    /// How many bytes the longest rule for the start of `text` takes, and what it makes of them.
    pub fn rewrite(&self, text: &str) -> Result<Option<(usize, &str)>> {
        let Some((len, offset)) = self.longest_rule(text) else {
            return Ok(None);
        };
        let replacement = self.replacement(offset).ok_or_else(|| {
            error!(
                Malformed,
                "{KEY}: the rule for {:?} does not give UTF-8 of up to {MAX_RULE_BYTES} bytes",
                &text[..len]
            )
        })?;
        Ok(Some((len, replacement)))
    }

    fn longest_rule(&self, text: &str) -> Option<(usize, usize)> {
        let (units, _) = self.bytes[UNIT_BYTES..self.trie_end].as_chunks();
        let unit = |index: u32| units.get(index as usize).copied().map(u32::from_le_bytes);
        let mut children = offset(unit(0)?);
        let mut longest = None;
        for (len, byte) in (1..=MAX_RULE_BYTES).zip(text.bytes().map(u32::from)) {
            let index = children ^ byte;
            let is_child = |unit: &u32| byte != 0 && unit & (IS_VALUE | 0xff) == byte;
            let Some(node) = unit(index).filter(is_child) else {
                break;
            };
            children = index ^ offset(node);
            if node & ENDS_RULE != 0 && text.is_char_boundary(len) {
                longest = unit(children).map(|value| (len, (value & !IS_VALUE) as usize));
            }
        }
        longest
    }

    fn replacement(&self, offset: usize) -> Option<&str> {
        let rest = self.bytes[self.trie_end..].get(offset..)?;
        let len = rest
            .iter()
            .take(MAX_RULE_BYTES + 1)
            .position(|&byte| byte == 0)?;
        str::from_utf8(&rest[..len]).ok()
    }
}

/// What to XOR with a node's index to reach its children.
fn offset(unit: u32) -> u32 {
    (unit >> 10) << if unit & OFFSET_IS_SHIFTED != 0 { 8 } else { 0 }
}
