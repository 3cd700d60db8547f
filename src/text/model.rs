//! The `tokenizers` crate's [`Model`] over the mapped vocabulary. The crate's own BPE keeps two
//! strings for each token, which is 46 MB for Qwen2.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tokenizers::{AddedToken, Model, Trainer};

use super::byte_level::ByteLevel;
use super::sentencepiece::SentencePiece;
use super::unigram::Unigram;
use super::vocabulary::Lookup;
use super::word_piece;
use crate::error::{Error, error, try_with_capacity};
use crate::gguf::quoted;

/// How a word becomes tokens.
pub(super) enum Algorithm {
    ByteLevel(ByteLevel),
    SentencePiece(SentencePiece),
    WordPiece,
    Unigram(Unigram),
}

pub(super) struct MappedModel {
    pub lookup: Lookup,
    pub algorithm: Algorithm,
}

impl Model for MappedModel {
    type Trainer = ReadOnly;

    /// Gives ids and byte offsets. Each `value` is empty, to save a string for each token.
    fn tokenize(&self, word: &str) -> tokenizers::Result<Vec<tokenizers::Token>> {
        let symbols = match &self.algorithm {
            Algorithm::ByteLevel(model) => model.symbols(&self.lookup, word)?,
            Algorithm::SentencePiece(model) => model.symbols(&self.lookup, word)?,
            Algorithm::WordPiece => word_piece::symbols(&self.lookup, word),
            Algorithm::Unigram(model) => model.symbols(&self.lookup, word)?,
        };
        let mut tokens = try_with_capacity(symbols.len(), "tokens")?;
        for symbol in symbols {
            let offsets = (symbol.start as usize, symbol.end as usize);
            let id = symbol.token.ok_or_else(|| {
                let text = quoted(&word[offsets.0..offsets.1]);
                error!(
                    InvalidArgument,
                    "the vocabulary cannot spell {text}, and has no unknown token"
                )
            })?;
            tokens.push(tokenizers::Token::new(id, String::new(), offsets));
        }
        Ok(tokens)
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        self.lookup.find(token.as_bytes())
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        let vocabulary = &self.lookup.vocabulary;
        vocabulary.check(id).ok()?;
        Some(String::from_utf8_lossy(vocabulary.text(id)).into_owned())
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        let tokens = self.lookup.vocabulary.tokens();
        tokens
            .filter_map(|id| Some((self.id_to_token(id)?, id)))
            .collect()
    }

    fn get_vocab_size(&self) -> usize {
        self.lookup.vocabulary.len()
    }

    fn save(&self, _: &Path, _: Option<&str>) -> tokenizers::Result<Vec<PathBuf>> {
        ReadOnly::refuse()
    }

    fn get_trainer(&self) -> ReadOnly {
        ReadOnly
    }
}

/// [`Model`] demands a trainer, and a mapped vocabulary cannot change.
pub(super) struct ReadOnly;

impl ReadOnly {
    fn refuse<T>() -> tokenizers::Result<T> {
        Err(error!(Unsupported, "a GGUF vocabulary is read-only").into())
    }
}

impl Trainer for ReadOnly {
    type Model = MappedModel;

    fn should_show_progress(&self) -> bool {
        false
    }

    fn train(&self, _: &mut MappedModel) -> tokenizers::Result<Vec<AddedToken>> {
        Self::refuse()
    }

    fn feed<I, S, F>(&mut self, _: I, _: F) -> tokenizers::Result<()> {
        Self::refuse()
    }
}

/// Recovers our own error after it has passed through one of the crate's traits.
pub(super) fn unbox(error: tokenizers::Error) -> Error {
    match error.downcast::<Error>() {
        Ok(error) => *error,
        Err(error) => error!(Internal, "the tokenizer failed: {error}"),
    }
}
