//! The tokenizer that a GGUF file describes.

use std::sync::Arc;

use once_cell::sync::OnceCell;
use tokenizers::Model;

use super::byte_level::{self, ByteLevel, MERGES_KEY};
use super::markers::{Fragment, Markers};
use super::model::{Algorithm, MappedModel, unbox};
use super::pieces::Pieces;
use super::pre_tokenizers::PreTokenizer;
use super::sentencepiece::{self, SCORES_KEY, SentencePiece};
use super::split::Splitter;
use super::vocabulary::{DefaultIds, Kind, Lookup, Vocabulary};
use super::{Detokenizer, excerpt, try_grow, try_push};
use crate::Token;
use crate::error::{Result, ensure, error};
use crate::gguf::{Array, Metadata};

const MODEL_KEY: &str = "tokenizer.ggml.model";
const PREPEND_KEY: &str = "tokenizer.ggml.metaspace.prepend_scheme";

/// Offsets are 32 bits, and SentencePiece's spelling can triple a text.
const MAX_TEXT_BYTES: usize = 1 << 30;

/// How [`Tokenizer::encode`] treats special tokens. The default adds none and parses none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EncodeOptions {
    /// Add the start and end tokens, where the model expects them.
    pub add_special: bool,
    /// Read markers such as `<|im_end|>` as special tokens. Leave it off for a user's text.
    pub parse_special: bool,
}

/// The tokenizer model that the file names, with the parts of the file that only it reads.
enum Family {
    ByteLevel {
        pre_tokenizer: &'static PreTokenizer,
        merges: Array,
    },
    SentencePiece {
        scores: Option<Array>,
        prefix: SpacePrefix,
    },
}

/// Which stretches of text SentencePiece puts a space before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SpacePrefix {
    Never,
    First,
    /// The first, and each that follows a marker.
    Always,
}

/// The tables that encoding needs.
struct Encoder {
    splitter: Splitter,
    model: MappedModel,
    user_defined: Markers,
    all_markers: Markers,
}

/// Turns text into a model's tokens and back. Any number of threads may share one.
pub struct Tokenizer {
    vocabulary: Arc<Vocabulary>,
    family: Family,
    add_bos: bool,
    add_eos: bool,
    /// Phi-3's markers take the white space after them. GGUF has no key to say so.
    markers_swallow_space: bool,
    encoder: OnceCell<Encoder>,
    pieces: OnceCell<Pieces>,
}

impl Tokenizer {
    /// Reads and checks the vocabulary. The larger tables are built on first use.
    pub fn new(metadata: &Metadata) -> Result<Self> {
        Self::with_pre_tokenizer(metadata, None)
    }

    pub(crate) fn with_pre_tokenizer(metadata: &Metadata, chosen: Option<&str>) -> Result<Self> {
        let (vocabulary, family, add_bos) = match metadata.require::<&str>(MODEL_KEY)? {
            "gpt2" => {
                let pre_tokenizer = PreTokenizer::find(chosen, metadata)?;
                let vocabulary = Vocabulary::new(metadata, DefaultIds::default())?;
                let merges = metadata.require::<&Array>(MERGES_KEY)?.clone();
                byte_level::check_merges(&merges).map_err(|error| error.about(MERGES_KEY))?;
                (
                    vocabulary,
                    Family::ByteLevel {
                        pre_tokenizer,
                        merges,
                    },
                    pre_tokenizer.add_bos,
                )
            }
            "llama" => {
                let defaults = DefaultIds {
                    unknown: Some(0),
                    bos: Some(1),
                    eos: Some(2),
                };
                let mut vocabulary = Vocabulary::new(metadata, defaults)?;
                vocabulary.find_bytes_by_name();
                let scores = metadata.optional::<&Array>(SCORES_KEY)?.cloned();
                sentencepiece::read_ranks(scores.as_ref(), vocabulary.len())
                    .map_err(|error| error.about(SCORES_KEY))?;
                let prefix = read_space_prefix(metadata)?;
                (vocabulary, Family::SentencePiece { scores, prefix }, true)
            }
            other => {
                let name = excerpt(other.as_bytes());
                return Err(error!(
                    Unsupported,
                    "unsupported tokenizer model {name} in {MODEL_KEY}: \
                     the supported ones are \"gpt2\" and \"llama\""
                ));
            }
        };
        let add_bos = metadata
            .optional("tokenizer.ggml.add_bos_token")?
            .unwrap_or(add_bos);
        let add_eos = metadata
            .optional("tokenizer.ggml.add_eos_token")?
            .unwrap_or(false);
        Ok(Self {
            add_bos: add_bos && vocabulary.bos.is_some(),
            add_eos,
            markers_swallow_space: is_phi3(metadata),
            vocabulary: Arc::new(vocabulary),
            family,
            encoder: OnceCell::new(),
            pieces: OnceCell::new(),
        })
    }

    /// The tokens of `text`. A start token that the text itself begins with is not added again.
    pub fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<Token>> {
        let mut tokens = Vec::new();
        self.append(text, options.parse_special, &[], &mut tokens)?;
        if options.add_special {
            self.add_start(&mut tokens)?;
            if let Some(eos) = self.eos().filter(|_| self.add_eos) {
                try_push(&mut tokens, eos)?;
            }
        }
        Ok(tokens)
    }

    /// The whole text that `tokens` spell. For a continuation or a stream, use a [`Detokenizer`].
    pub fn decode(&self, tokens: &[Token], show_special: bool) -> Result<String> {
        let mut detokenizer = Detokenizer::for_whole_text(show_special);
        let mut text = String::new();
        let mut append = |part: &str| try_grow(&mut text, part.len()).map(|()| text.push_str(part));
        for &token in tokens {
            append(detokenizer.push(self, token)?)?;
        }
        append(detokenizer.finish())?;
        Ok(text)
    }

    /// The bytes that `token` stands for, which may be part of a character. A special token gives
    /// its marker.
    pub fn piece(&self, token: Token) -> Result<&[u8]> {
        self.vocabulary.check(token)?;
        let pieces = self.pieces.get_or_try_init(|| {
            let unspell = match self.family {
                Family::ByteLevel { .. } => byte_level::unspell,
                Family::SentencePiece { .. } => sentencepiece::unspell,
            };
            Pieces::new(&self.vocabulary, unspell)
        })?;
        Ok(pieces.get(token))
    }

    /// The number of tokens in the vocabulary.
    #[expect(
        clippy::len_without_is_empty,
        reason = "an empty vocabulary is refused"
    )]
    pub fn len(&self) -> usize {
        self.vocabulary.len()
    }

    /// The token that starts a text.
    pub fn bos(&self) -> Option<Token> {
        self.vocabulary.bos
    }

    /// The token that ends a text. To know when to stop, use [`Self::ends_generation`].
    pub fn eos(&self) -> Option<Token> {
        self.vocabulary.eos
    }

    /// Whether the model expects every text to begin with the start token.
    pub fn adds_bos(&self) -> bool {
        self.add_bos
    }

    /// Whether `token` ends a text, a turn or a message.
    pub fn ends_generation(&self, token: Token) -> bool {
        self.vocabulary.ends_generation(token)
    }

    /// Whether `token` is one that is parsed and shown only on request.
    pub fn is_special(&self, token: Token) -> bool {
        self.vocabulary.tokens().contains(&token) && self.vocabulary.kind(token) == Kind::Special
    }

    pub(super) fn adds_space_prefix(&self) -> bool {
        matches!(self.family, Family::SentencePiece { prefix, .. } if prefix != SpacePrefix::Never)
    }

    pub(super) fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    pub(super) fn markers(&self, parse_special: bool) -> Result<&Markers> {
        let encoder = self.encoder()?;
        Ok(if parse_special {
            &encoder.all_markers
        } else {
            &encoder.user_defined
        })
    }

    pub(super) fn fragments<'a>(
        &'a self,
        text: &'a str,
        parse_special: bool,
        barred: &'a [Token],
    ) -> Result<impl Iterator<Item = Fragment<'a>>> {
        Ok(self
            .markers(parse_special)?
            .fragments(text, barred, |token| {
                self.markers_swallow_space
                    && !matches!(
                        self.vocabulary.text(token),
                        b"<unk>" | b"<s>" | b"<|endoftext|>"
                    )
            }))
    }

    /// Adds the tokens of `text` to those of the text before it, which must end with a marker.
    /// The `barred` tokens, which are sorted, are spelled out instead.
    pub(super) fn append(
        &self,
        text: &str,
        parse_special: bool,
        barred: &[Token],
        tokens: &mut Vec<Token>,
    ) -> Result<()> {
        let len = text.len();
        ensure!(
            len <= MAX_TEXT_BYTES,
            InvalidArgument,
            "the text has {len} bytes, and the limit is {MAX_TEXT_BYTES}"
        );
        let encoder = self.encoder()?;
        let mut left_out = 0;
        for fragment in self.fragments(text, parse_special, barred)? {
            match (fragment, &self.family) {
                (Fragment::Marker(token), _) => try_push(tokens, token)?,
                (Fragment::Text(text), Family::ByteLevel { .. }) => {
                    left_out += encoder.unspellable_bytes(text);
                    encoder.append(text, barred, tokens)?;
                }
                (Fragment::Text(text), &Family::SentencePiece { prefix, .. }) => {
                    let prefix = prefix == SpacePrefix::Always
                        || (prefix == SpacePrefix::First && tokens.is_empty());
                    encoder.append(&sentencepiece::spell(text, prefix)?, barred, tokens)?;
                }
            }
        }
        if left_out > 0 {
            log::warn!("left out {left_out} bytes of text that the vocabulary has no token for");
        }
        Ok(())
    }

    /// Puts the start token first, if the model expects it and it is not there.
    pub(super) fn add_start(&self, tokens: &mut Vec<Token>) -> Result<()> {
        if let Some(bos) = self.bos()
            && self.add_bos
            && tokens.first() != Some(&bos)
        {
            try_push(tokens, bos)?;
            tokens.rotate_right(1);
        }
        Ok(())
    }

    fn encoder(&self) -> Result<&Encoder> {
        self.encoder
            .get_or_try_init(|| Encoder::new(&self.vocabulary, &self.family))
    }
}

impl std::fmt::Debug for Tokenizer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Tokenizer")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

impl Encoder {
    fn new(vocabulary: &Arc<Vocabulary>, family: &Family) -> Result<Self> {
        let lookup = Lookup::new(vocabulary.clone())?;
        let (patterns, algorithm) = match family {
            Family::ByteLevel {
                pre_tokenizer,
                merges,
            } => {
                let model = ByteLevel::new(&lookup, merges, pre_tokenizer.ignore_merges)?;
                (pre_tokenizer.patterns, Algorithm::ByteLevel(model))
            }
            Family::SentencePiece { scores, .. } => {
                let model = SentencePiece::new(&lookup, scores.as_ref())?;
                (&[][..], Algorithm::SentencePiece(model))
            }
        };
        Ok(Self {
            splitter: Splitter::new(patterns)?,
            model: MappedModel { lookup, algorithm },
            user_defined: Markers::new(vocabulary, &[Kind::UserDefined])?,
            all_markers: Markers::new(vocabulary, &[Kind::UserDefined, Kind::Special])?,
        })
    }

    fn append(&self, text: &str, barred: &[Token], tokens: &mut Vec<Token>) -> Result<()> {
        self.splitter.for_each_word(text, |word| {
            for token in self.model.tokenize(word).map_err(unbox)? {
                if barred.binary_search(&token.id).is_err() {
                    try_push(tokens, token.id)?;
                    continue;
                }
                // Merging can reach a user-defined token too.
                let (start, end) = token.offsets;
                for letter in String::from_utf8_lossy(&word.as_bytes()[start..end]).chars() {
                    self.append(letter.encode_utf8(&mut [0; 4]), &[], tokens)?;
                }
            }
            Ok(())
        })
    }

    fn unspellable_bytes(&self, text: &str) -> usize {
        match &self.model.algorithm {
            Algorithm::ByteLevel(model) => {
                text.bytes().filter(|&byte| !model.can_spell(byte)).count()
            }
            Algorithm::SentencePiece(_) => 0,
        }
    }
}

fn read_space_prefix(metadata: &Metadata) -> Result<SpacePrefix> {
    if metadata.optional("tokenizer.ggml.add_space_prefix")? == Some(false) {
        return Ok(SpacePrefix::Never);
    }
    match metadata.optional::<&str>(PREPEND_KEY)? {
        None | Some("always") => Ok(SpacePrefix::Always),
        Some("first") => Ok(SpacePrefix::First),
        Some("never") => Ok(SpacePrefix::Never),
        Some(other) => {
            let name = excerpt(other.as_bytes());
            Err(error!(
                Unsupported,
                "unsupported value {name} in {PREPEND_KEY}"
            ))
        }
    }
}

fn is_phi3(metadata: &Metadata) -> bool {
    let name: &str = metadata
        .optional("general.name")
        .ok()
        .flatten()
        .unwrap_or_default();
    ["phi-3", "phi3"].iter().any(|phi| {
        let mut windows = name.as_bytes().windows(phi.len());
        windows.any(|window| window.eq_ignore_ascii_case(phi.as_bytes()))
    })
}
