//! Byte-level BPE, GGUF's `gpt2` model: a word's bytes are merged in the order of a ranked list.

use super::merge::{Symbol, merge};
use super::merge_list::MergeList;
use super::vocabulary::Lookup;
use crate::Token;
use crate::error::{Result, try_grow, try_with_capacity};
use crate::gguf::Array;

/// The character that spells a byte in the vocabulary. Visible Latin-1 characters spell
/// themselves, and the other 68 bytes take U+0100 onwards, in order.
fn char_of_byte(byte: u8) -> char {
    let index = match byte {
        0x00..=0x20 => byte,
        0x7f..=0xa0 => byte - 0x7f + 33,
        0xad => 67,
        _ => return char::from(byte),
    };
    char::from_u32(0x100 + u32::from(index)).unwrap_or_default()
}

fn byte_of_char(letter: char) -> Option<u8> {
    match u32::from(letter) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    }
}

/// Appends the bytes that a token spells. A token outside the byte alphabet is literal text.
pub(super) fn unspell(text: &[u8], bytes: &mut Vec<u8>) {
    match str::from_utf8(text) {
        Ok(text) if text.chars().all(|letter| byte_of_char(letter).is_some()) => {
            bytes.extend(text.chars().filter_map(byte_of_char));
        }
        _ => bytes.extend_from_slice(text),
    }
}

pub(super) struct ByteLevel {
    byte_tokens: Box<[Option<Token>; 256]>,
    merges: MergeList,
    ignore_merges: bool,
}

impl ByteLevel {
    pub fn new(lookup: &Lookup, merges: &Array, ignore_merges: bool) -> Result<Self> {
        let byte_tokens = Box::new(std::array::from_fn(|byte| {
            lookup.find(char_of_byte(byte as u8).encode_utf8(&mut [0; 4]).as_bytes())
        }));
        Ok(Self {
            byte_tokens,
            merges: MergeList::new(lookup, merges)?,
            ignore_merges,
        })
    }

    /// The symbols of `word`. A byte that has no token is left out, as transformers leaves it.
    pub fn symbols(&self, lookup: &Lookup, word: &str) -> Result<Vec<Symbol>> {
        if self.ignore_merges {
            let mut spelling = String::new();
            try_grow(&mut spelling, 2 * word.len(), "the text's spelling")?;
            spelling.extend(word.bytes().map(char_of_byte));
            if let token @ Some(_) = lookup.find(spelling.as_bytes()) {
                return Ok(vec![Symbol {
                    token,
                    start: 0,
                    end: word.len() as u32,
                }]);
            }
        }
        let mut symbols = try_with_capacity(word.len(), "merging tokens")?;
        symbols.extend((0..).zip(word.bytes()).filter_map(|(start, byte)| {
            let token = Some(self.byte_tokens[usize::from(byte)]?);
            Some(Symbol {
                token,
                start,
                end: start + 1,
            })
        }));
        merge(&mut symbols, |left, right| self.merges.join(left, right))?;
        Ok(symbols)
    }

    pub fn can_spell(&self, byte: u8) -> bool {
        self.byte_tokens[usize::from(byte)].is_some()
    }
}
