//! From a caller's texts to tokens that fit the model.

use std::ops::Range;

use super::{EmbedOptions, Embedder, Prefix};
use crate::Token;
use crate::error::{Error, Result, ensure, error, try_copy, try_grow};
use crate::text::{EncodeOptions, SplitOptions};

/// How much of a text is tokenized before looking at whether it is already too long.
const FIRST_READ_BYTES: usize = 1 << 16;
/// How far back, in tokens, stopping partway through a text can change how it is tokenized.
const UNSETTLED_TOKENS: usize = 256;

impl Embedder {
    /// The text that `prefix` stands for with this model, which may be empty.
    pub fn prefix<'a>(&'a self, prefix: Prefix<'a>) -> Result<&'a str> {
        let [query, document] = self.model().plan()?.pooler.prefixes;
        let (key, published) = match prefix {
            Prefix::None => return Ok(""),
            Prefix::Custom(text) => return Ok(text),
            Prefix::Query => ("query_prefix", query),
            Prefix::Document => ("document_prefix", document),
        };
        let family = self.model().architecture();
        let own = (self.model().metadata()).optional(&format!("{family}.embedding.{key}"))?;
        Ok(own.unwrap_or(published))
    }

    /// As [`Tokenizer::split`](crate::Tokenizer::split), with `max_tokens` lowered as far as it
    /// takes for every passage to be within the token limit after `prefix`.
    pub fn split(
        &self,
        text: &str,
        mut options: SplitOptions,
        prefix: Prefix,
    ) -> Result<Vec<Range<usize>>> {
        let prefix = self.prefix(prefix)?;
        let mut room = self.room_after(prefix)?;
        loop {
            options.max_tokens = options.max_tokens.min(room);
            let passages = self.model().tokenizer()?.split(text, options)?;
            // A passage can take more tokens after the prefix than it does alone.
            let mut excess = 0;
            for passage in passages.iter().filter(|_| !prefix.is_empty()) {
                let (tokens, _) = self.read(prefix, &text[passage.clone()])?;
                excess = excess.max(tokens.len().saturating_sub(self.token_limit));
            }
            if excess == 0 {
                return Ok(passages);
            }
            room = options.max_tokens.saturating_sub(excess);
            ensure!(room > 0, InvalidArgument, "{}", self.no_room());
        }
    }

    /// The tokens that [`Self::embed`] computes for `text`, with its prefix and special tokens.
    pub fn tokenize(&self, text: &str, options: &EmbedOptions) -> Result<Vec<Token>> {
        let prefix = self.prefix(options.prefix)?;
        let (tokens, is_whole) = self.read(prefix, text)?;
        if tokens.len() > self.token_limit {
            // With no room, truncating would give every text the same vector.
            self.room_after(prefix)?;
        }
        if !is_whole && !options.truncate {
            let settled = tokens.len() - UNSETTLED_TOKENS;
            return Err(self.too_long(&format!("{} bytes and over {settled} tokens", text.len())));
        }
        self.fit(&tokens, options)
    }

    /// A copy of a text's tokens, within the limit.
    pub(super) fn fit(&self, tokens: &[Token], options: &EmbedOptions) -> Result<Vec<Token>> {
        let len = tokens.len().min(self.token_limit);
        if len < tokens.len() && !options.truncate {
            return Err(self.too_long(&format!("{} tokens", tokens.len())));
        }
        let mut kept = try_copy(&tokens[..len], "tokens")?;
        // A model may pool at the closing token, and any was trained to see it.
        let closing = self.model().tokenizer().ok().and_then(|t| t.eos());
        if let Some(&closing) = tokens.last().filter(|&&last| Some(last) == closing) {
            kept[len - 1] = closing;
        }
        let vocab_size = self.model().vocab_size();
        match kept.iter().find(|&&token| token as usize >= vocab_size) {
            Some(token) => Err(error!(
                InvalidArgument,
                "token {token} is outside the vocabulary of {vocab_size}"
            )),
            None => Ok(kept),
        }
    }

    /// The tokens of `prefix` and `text` together, and whether that is all of them. It stops once
    /// they are well past the limit, so a whole book costs no more than its first pages.
    fn read(&self, prefix: &str, text: &str) -> Result<(Vec<Token>, bool)> {
        let options = EncodeOptions {
            add_special: true,
            parse_special: false,
        };
        let mut reach = FIRST_READ_BYTES;
        loop {
            let mut start = String::new();
            let mut left = reach;
            for part in [prefix, text] {
                let taken = &part[..part.floor_char_boundary(left)];
                try_grow(&mut start, taken.len(), "the text")?;
                start.push_str(taken);
                left = left.saturating_sub(part.len());
            }
            let tokens = self.model().tokenizer()?.encode(&start, options)?;
            let is_whole = start.len() == prefix.len() + text.len();
            if is_whole || tokens.len() > self.token_limit + UNSETTLED_TOKENS {
                return Ok((tokens, is_whole));
            }
            reach = reach.saturating_mul(4);
        }
    }

    /// The tokens that `prefix` and the special tokens leave for a text.
    fn room_after(&self, prefix: &str) -> Result<usize> {
        let (taken, _) = self.read(prefix, "")?;
        let room = self.token_limit.saturating_sub(taken.len());
        ensure!(room > 0, InvalidArgument, "{}", self.no_room());
        Ok(room)
    }

    fn no_room(&self) -> String {
        let limit = self.token_limit;
        format!("the prefix and the special tokens leave a text no room in the limit of {limit}")
    }

    fn too_long(&self, len: &str) -> Error {
        let (limit, trained) = (self.token_limit, self.model().trained_context_len());
        let limit = match limit < trained {
            true => format!("the limit is {limit}, which can be raised to {trained}"),
            false => format!("the model's limit is {limit}"),
        };
        error!(
            ContextFull,
            "the text has {len}, but {limit}: split it or truncate it"
        )
    }
}
