//! The tokenizer that a GGUF file describes.

#[cfg(feature = "constraints")]
use std::any::Any;
use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::encoder::Encoder;
use super::family::Family;
use super::markers::{Fragment, Markers};
use super::pieces::Pieces;
use super::vocabulary::{Kind, Vocabulary};
use super::{Detokenizer, byte_level, composition, sentencepiece};
use crate::Token;
use crate::error::{Result, ensure, try_grow, try_push};
use crate::gguf::Metadata;

/// Offsets are 32 bits, and SentencePiece's spelling can triple a text.
pub(crate) const MAX_TEXT_BYTES: usize = 1 << 30;

/// How [`Tokenizer::encode`] treats special tokens. The default adds none and parses none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EncodeOptions {
    /// Add the start and end tokens, where the model expects them.
    pub add_special: bool,
    /// Read markers such as `<|im_end|>` as special tokens. Leave it off for a user's text.
    pub parse_special: bool,
}

impl EncodeOptions {
    /// The default.
    pub const PLAIN: Self = Self {
        add_special: false,
        parse_special: false,
    };

    /// With [`Self::add_special`] set.
    pub const fn adding_special(mut self, add_special: bool) -> Self {
        self.add_special = add_special;
        self
    }

    /// With [`Self::parse_special`] set.
    pub const fn parsing_special(mut self, parse_special: bool) -> Self {
        self.parse_special = parse_special;
        self
    }
}

/// Turns text into a model's tokens and back. Any number of threads may share one.
pub struct Tokenizer {
    vocabulary: Arc<Vocabulary>,
    family: Family,
    add_bos: bool,
    add_eos: bool,
    /// Whether text is put in Unicode's composed form first.
    composes: bool,
    markers_swallow_space: bool,
    encoder: OnceCell<Encoder>,
    pieces: OnceCell<Pieces>,
    #[cfg(feature = "constraints")]
    index: OnceCell<Arc<dyn Any + Send + Sync>>,
}

impl Tokenizer {
    /// Reads and checks the vocabulary. The larger tables are built on first use.
    pub fn new(metadata: &Metadata) -> Result<Self> {
        Self::with_pre_tokenizer(metadata, None)
    }

    pub(crate) fn with_pre_tokenizer(metadata: &Metadata, chosen: Option<&str>) -> Result<Self> {
        let (family, vocabulary) = Family::read(metadata, chosen)?;
        let (add_bos, add_eos) = family.wraps(metadata)?;
        Ok(Self {
            add_bos: add_bos && vocabulary.bos.is_some(),
            add_eos: add_eos && vocabulary.eos.is_some(),
            composes: metadata
                .optional("tokenizer.ggml.normalizer.nfc")?
                .unwrap_or(false),
            markers_swallow_space: family.markers_swallow_space(metadata),
            vocabulary: Arc::new(vocabulary),
            family,
            encoder: OnceCell::new(),
            pieces: OnceCell::new(),
            #[cfg(feature = "constraints")]
            index: OnceCell::new(),
        })
    }

    /// The tokens of `text`. A start token that the text itself begins with is not added again.
    pub fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<Token>> {
        let mut tokens = Vec::new();
        self.append(text, options.parse_special, &[], &mut tokens)?;
        if options.add_special {
            self.add_start(&mut tokens)?;
            if let Some(eos) = self.eos().filter(|_| self.add_eos) {
                try_push(&mut tokens, eos, "tokens")?;
            }
        }
        Ok(tokens)
    }

    /// The whole text that `tokens` spell. For a continuation or a stream, use a [`Detokenizer`].
    pub fn decode(&self, tokens: &[Token], show_special: bool) -> Result<String> {
        let mut detokenizer = Detokenizer::for_whole_text(show_special);
        let mut text = String::new();
        let mut append =
            |part: &str| try_grow(&mut text, part.len(), "the text").map(|()| text.push_str(part));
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
                _ => sentencepiece::unspell,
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

    /// Whether the model expects every text to finish with the end token, as embedding models do.
    pub fn adds_eos(&self) -> bool {
        self.add_eos
    }

    /// The tokens that the file says must never be sampled.
    pub fn suppressed_tokens(&self) -> &[Token] {
        &self.vocabulary.suppressed
    }

    /// Whether `token` ends a text, a turn or a message.
    pub fn ends_generation(&self, token: Token) -> bool {
        self.vocabulary.ends_generation(token)
    }

    /// Whether `token` is one that is parsed and shown only on request.
    pub fn is_special(&self, token: Token) -> bool {
        self.vocabulary.tokens().contains(&token) && self.vocabulary.kind(token) == Kind::Special
    }

    /// The tokens that end generation, sorted.
    pub(crate) fn end_tokens(&self) -> &[Token] {
        &self.vocabulary.ends
    }

    /// The constraints' index of the vocabulary, which `build` makes the first time.
    #[cfg(feature = "constraints")]
    pub(crate) fn index<T: Any + Send + Sync>(
        &self,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let index = (self.index).get_or_try_init(|| build().map(|index| Arc::new(index) as _))?;
        let mismatch = |_| crate::error::error!(Internal, "a tokenizer has only one index");
        Arc::clone(index).downcast().map_err(mismatch)
    }

    pub(super) fn adds_space_prefix(&self) -> bool {
        self.family.adds_space_prefix()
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
        let left_out = self.append_quietly(text, parse_special, barred, tokens)?;
        if left_out > 0 {
            log::warn!("left out {left_out} bytes of text that the vocabulary has no token for");
        }
        Ok(())
    }

    /// How many tokens `text` has with the default options.
    pub(super) fn count(&self, text: &str) -> Result<usize> {
        let mut tokens = Vec::new();
        self.append_quietly(text, false, &[], &mut tokens)?;
        Ok(tokens.len())
    }

    /// Returns how many bytes were left out.
    fn append_quietly(
        &self,
        text: &str,
        parse_special: bool,
        barred: &[Token],
        tokens: &mut Vec<Token>,
    ) -> Result<usize> {
        let len = text.len();
        ensure!(
            len <= MAX_TEXT_BYTES,
            InvalidArgument,
            "the text has {len} bytes, and the limit is {MAX_TEXT_BYTES}"
        );
        let encoder = self.encoder()?;
        let mut left_out = 0;
        for fragment in self.fragments(text, parse_special, barred)? {
            match fragment {
                Fragment::Marker(token) => try_push(tokens, token, "tokens")?,
                Fragment::Text(text) => {
                    let text = match self.composes {
                        true => composition::compose(text)?,
                        false => text.into(),
                    };
                    left_out += encoder.unspellable_bytes(&text);
                    encoder.append(&self.family, &text, barred, tokens)?;
                }
            }
        }
        Ok(left_out)
    }

    /// Puts the start token first, if the model expects it and it is not there.
    pub(super) fn add_start(&self, tokens: &mut Vec<Token>) -> Result<()> {
        if let Some(bos) = self.bos()
            && self.add_bos
            && tokens.first() != Some(&bos)
        {
            try_push(tokens, bos, "tokens")?;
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
