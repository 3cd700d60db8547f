//! The bytes that each token stands for, in one block.

use super::vocabulary::{Kind, Vocabulary};
use crate::Token;
use crate::error::{Result, try_with_capacity};

pub(super) struct Pieces {
    bytes: Vec<u8>,
    /// Where each piece starts, and where the last one ends.
    offsets: Vec<u32>,
}

impl Pieces {
    /// `unspell` appends the bytes of a normal token, which never outnumber its spelling's.
    pub fn new(vocabulary: &Vocabulary, unspell: fn(&[u8], &mut Vec<u8>)) -> Result<Self> {
        let most = vocabulary
            .tokens()
            .map(|token| vocabulary.text(token).len())
            .sum();
        let mut bytes = try_with_capacity(most, "the tokens' text")?;
        let mut offsets = try_with_capacity(vocabulary.len() + 1, "the tokens' text")?;
        offsets.push(0);
        for token in vocabulary.tokens() {
            let text = vocabulary.text(token);
            match (vocabulary.kind(token), vocabulary.byte(token)) {
                (_, Some(byte)) => bytes.push(byte),
                (Kind::Normal | Kind::Byte, None) => unspell(text, &mut bytes),
                (Kind::Special | Kind::UserDefined, None) => bytes.extend_from_slice(text),
                (Kind::Unused, None) => {}
            }
            offsets.push(bytes.len() as u32);
        }
        Ok(Self { bytes, offsets })
    }

    pub fn get(&self, token: Token) -> &[u8] {
        let token = token as usize;
        &self.bytes[self.offsets[token] as usize..self.offsets[token + 1] as usize]
    }
}
