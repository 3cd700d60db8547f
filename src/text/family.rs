//! What each value of `tokenizer.ggml.model` means, and the keys that only it reads.

use super::merge_list::MergeList;
use super::pre_tokenizers::PreTokenizer;
use super::sentencepiece::{self, SCORES_KEY};
use super::vocabulary::{DefaultIds, Vocabulary};
use super::{unigram, word_piece};
use crate::error::{Result, error};
use crate::gguf::{Array, Metadata, quoted};

const MODEL_KEY: &str = "tokenizer.ggml.model";
const SPACE_PREFIX_KEY: &str = "tokenizer.ggml.add_space_prefix";
const PREPEND_KEY: &str = "tokenizer.ggml.metaspace.prepend_scheme";

pub(super) enum Family {
    ByteLevel {
        pre_tokenizer: &'static PreTokenizer,
        merges: Array,
    },
    SentencePiece {
        scores: Option<Array>,
        prefix: SpacePrefix,
    },
    /// SentencePiece's spelling, with a list of merges in the place of scores.
    Gemma4 {
        merges: Array,
    },
    WordPiece(word_piece::Normalizer),
    Unigram {
        scores: Option<Array>,
        normalizer: unigram::Normalizer,
    },
}

/// Which stretches of text SentencePiece puts a space before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SpacePrefix {
    Never,
    First,
    /// The first, and each that follows a marker.
    Always,
}

impl Family {
    /// `chosen` names a pre-tokenizer to use in place of the file's.
    pub fn read(metadata: &Metadata, chosen: Option<&str>) -> Result<(Self, Vocabulary)> {
        match metadata.require::<&str>(MODEL_KEY)? {
            "gpt2" => {
                let pre_tokenizer = PreTokenizer::find(chosen, metadata)?;
                let vocabulary = Vocabulary::new(metadata, DefaultIds::default())?;
                let merges = MergeList::entries(metadata)?;
                let family = Self::ByteLevel {
                    pre_tokenizer,
                    merges,
                };
                Ok((family, vocabulary))
            }
            "llama" => {
                let defaults = DefaultIds {
                    unknown: Some(0),
                    bos: Some(1),
                    eos: Some(2),
                    ..DefaultIds::default()
                };
                let mut vocabulary = Vocabulary::new(metadata, defaults)?;
                vocabulary.find_bytes_by_name();
                let scores = read_scores(metadata, &vocabulary)?;
                let prefix = read_space_prefix(metadata)?;
                Ok((Self::SentencePiece { scores, prefix }, vocabulary))
            }
            "gemma4" => {
                let mut vocabulary = Vocabulary::new(metadata, DefaultIds::default())?;
                vocabulary.find_bytes_by_name();
                let merges = MergeList::entries(metadata)?;
                Ok((Self::Gemma4 { merges }, vocabulary))
            }
            "bert" => {
                let defaults = DefaultIds {
                    unknown: Some(100),
                    bos: Some(101),
                    eos: Some(102),
                    prefers_cls_and_sep: true,
                };
                let mut vocabulary = Vocabulary::new(metadata, defaults)?;
                vocabulary.make_spelled_markers_normal(sentencepiece::SPACE);
                let normalizer = word_piece::Normalizer::read(metadata, &vocabulary)?;
                Ok((Self::WordPiece(normalizer), vocabulary))
            }
            "t5" => {
                let defaults = DefaultIds {
                    unknown: Some(2),
                    eos: Some(1),
                    ..DefaultIds::default()
                };
                let vocabulary = Vocabulary::new(metadata, defaults)?;
                let scores = read_scores(metadata, &vocabulary)?;
                let adds_space = metadata.optional(SPACE_PREFIX_KEY)?.unwrap_or(false);
                let normalizer = unigram::Normalizer::read(metadata, adds_space)?;
                Ok((Self::Unigram { scores, normalizer }, vocabulary))
            }
            other => Err(error!(
                Unsupported,
                "unsupported tokenizer model {} in {MODEL_KEY}: \
                 the supported ones are 'gpt2', 'llama', 'gemma4', 'bert' and 't5'",
                quoted(other)
            )),
        }
    }

    /// Whether a text takes the start token, and whether it takes the end token.
    pub fn wraps(&self, metadata: &Metadata) -> Result<(bool, bool)> {
        let bos = metadata.optional("tokenizer.ggml.add_bos_token")?;
        let eos = metadata.optional("tokenizer.ggml.add_eos_token")?;
        let unless_stated = |start, end| (bos.unwrap_or(start), eos.unwrap_or(end));
        Ok(match self {
            Self::ByteLevel { pre_tokenizer, .. } => unless_stated(pre_tokenizer.add_bos, false),
            Self::SentencePiece { .. } => unless_stated(true, false),
            // The first published files deny the start token, which the model cannot do without.
            Self::Gemma4 { .. } => (true, eos.unwrap_or(false)),
            // llama.cpp does not read the keys for BERT, so nothing has kept them right.
            Self::WordPiece(_) => (true, true),
            // Early XLM-R files lack the keys, and would be pooled at their first word.
            Self::Unigram { .. } if metadata.optional("general.architecture")? == Some("bert") => {
                (true, true)
            }
            Self::Unigram { .. } => unless_stated(false, true),
        })
    }

    /// Whether a text's first token spells a space that the text does not have.
    pub fn adds_space_prefix(&self) -> bool {
        match self {
            Self::ByteLevel { .. } | Self::Gemma4 { .. } => false,
            Self::SentencePiece { prefix, .. } => *prefix != SpacePrefix::Never,
            Self::WordPiece(_) => true,
            Self::Unigram { normalizer, .. } => normalizer.adds_space,
        }
    }

    /// Phi-3's markers take the white space after them. GGUF has no key to say so.
    pub fn markers_swallow_space(&self, metadata: &Metadata) -> bool {
        let text = |key| metadata.optional::<&str>(key).ok().flatten();
        let name = text("general.name").unwrap_or_default();
        let named_phi3 = ["phi-3", "phi3"].iter().any(|phi| {
            let mut windows = name.as_bytes().windows(phi.len());
            windows.any(|window| window.eq_ignore_ascii_case(phi.as_bytes()))
        });
        // Phi-4 shares the architecture, but not the tokenizer.
        matches!(self, Self::SentencePiece { .. })
            && (named_phi3 || text("general.architecture") == Some("phi3"))
    }
}

fn read_scores(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Option<Array>> {
    let scores = metadata.optional::<&Array>(SCORES_KEY)?;
    sentencepiece::read_scores(scores, vocabulary.len(), drop)
        .map_err(|error| error.about(SCORES_KEY))?;
    Ok(scores.cloned())
}

fn read_space_prefix(metadata: &Metadata) -> Result<SpacePrefix> {
    if metadata.optional(SPACE_PREFIX_KEY)? == Some(false) {
        return Ok(SpacePrefix::Never);
    }
    match metadata.optional::<&str>(PREPEND_KEY)? {
        None | Some("always") => Ok(SpacePrefix::Always),
        Some("first") => Ok(SpacePrefix::First),
        Some("never") => Ok(SpacePrefix::Never),
        Some(other) => Err(error!(
            Unsupported,
            "unsupported value {} in {PREPEND_KEY}",
            quoted(other)
        )),
    }
}
