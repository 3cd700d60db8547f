//! The tables that encoding needs, and the way from a stretch of plain text to its tokens.

use std::sync::Arc;

use tokenizers::Model;

use super::byte_level::ByteLevel;
use super::family::{Family, SpacePrefix};
use super::markers::Markers;
use super::model::{Algorithm, MappedModel, unbox};
use super::sentencepiece::{self, SentencePiece};
use super::split::Splitter;
use super::unigram::Unigram;
use super::vocabulary::{Kind, Lookup, Vocabulary};
use crate::Token;
use crate::error::{Result, try_push};

pub(super) struct Encoder {
    splitter: Splitter,
    model: MappedModel,
    pub user_defined: Markers,
    pub all_markers: Markers,
}

impl Encoder {
    pub fn new(vocabulary: &Arc<Vocabulary>, family: &Family) -> Result<Self> {
        let lookup = Lookup::new(vocabulary.clone())?;
        let algorithm = match family {
            Family::ByteLevel {
                pre_tokenizer,
                merges,
            } => Algorithm::ByteLevel(ByteLevel::new(
                &lookup,
                merges,
                pre_tokenizer.ignore_merges,
            )?),
            Family::SentencePiece { scores, .. } => {
                Algorithm::SentencePiece(SentencePiece::with_scores(&lookup, scores.as_ref())?)
            }
            Family::Gemma4 { merges } => {
                Algorithm::SentencePiece(SentencePiece::with_merges(&lookup, merges)?)
            }
            Family::WordPiece(_) => Algorithm::WordPiece,
            Family::Unigram { scores, .. } => {
                Algorithm::Unigram(Unigram::new(vocabulary, scores.as_ref())?)
            }
        };
        let patterns = match family {
            Family::ByteLevel { pre_tokenizer, .. } => pre_tokenizer.patterns,
            _ => &[],
        };
        Ok(Self {
            splitter: Splitter::new(patterns)?,
            model: MappedModel { lookup, algorithm },
            user_defined: Markers::new(vocabulary, &[Kind::UserDefined])?,
            all_markers: Markers::new(vocabulary, &[Kind::UserDefined, Kind::Special])?,
        })
    }

    /// Adds the tokens of a text without markers. The `barred` tokens, which are sorted, are
    /// spelled out instead.
    pub fn append(
        &self,
        family: &Family,
        text: &str,
        barred: &[Token],
        tokens: &mut Vec<Token>,
    ) -> Result<()> {
        let is_first = tokens.is_empty();
        let mut append = |word: &str| self.append_word(word, barred, tokens);
        match family {
            Family::ByteLevel { .. } => self.splitter.for_each_word(text, append),
            &Family::SentencePiece { prefix, .. } => {
                let prefix =
                    prefix == SpacePrefix::Always || (prefix == SpacePrefix::First && is_first);
                append(&sentencepiece::spell(text, prefix)?)
            }
            Family::Gemma4 { .. } => append(&sentencepiece::spell(text, false)?),
            Family::WordPiece(normalizer) => normalizer.for_each_word(text, append),
            Family::Unigram { normalizer, .. } => append(&normalizer.spell(text)?),
        }
    }

    fn append_word(&self, word: &str, barred: &[Token], tokens: &mut Vec<Token>) -> Result<()> {
        for token in self.model.tokenize(word).map_err(unbox)? {
            if barred.binary_search(&token.id).is_err() {
                try_push(tokens, token.id, "tokens")?;
                continue;
            }
            // Merging can reach a user-defined token too.
            let (start, end) = token.offsets;
            for letter in String::from_utf8_lossy(&word.as_bytes()[start..end]).chars() {
                self.append_word(letter.encode_utf8(&mut [0; 4]), &[], tokens)?;
            }
        }
        Ok(())
    }

    /// How many of `text`'s bytes are left out for want of a token.
    pub fn unspellable_bytes(&self, text: &str) -> usize {
        match &self.model.algorithm {
            Algorithm::ByteLevel(model) => {
                text.bytes().filter(|&byte| !model.can_spell(byte)).count()
            }
            _ => 0,
        }
    }
}
