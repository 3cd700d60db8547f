//! A text's tokens, in the chunks that are scored.

use std::ops::Range;

use anyhow::{Result, ensure};
use quipu::{EncodeOptions, Model, Token};

pub const DEFAULT_CHUNK_LEN: usize = 512;
/// The shortest chunk that scores two tokens, as the error estimate needs.
pub const MIN_CHUNK_LEN: usize = 5;

pub struct Corpus {
    /// Whole chunks.
    pub tokens: Vec<Token>,
    pub chunk_len: usize,
}

impl Corpus {
    pub fn new(model: &Model, text: &str, chunk_len: usize, max_chunks: usize) -> Result<Self> {
        ensure!(
            chunk_len >= MIN_CHUNK_LEN,
            "-c must be {MIN_CHUNK_LEN} or more"
        );
        let mut tokens = encode(model, text)?;
        ensure!(
            tokens.len() / 2 >= chunk_len,
            "the text has {} tokens but -c {chunk_len} needs at least {}",
            tokens.len(),
            chunk_len.saturating_mul(2)
        );
        tokens.truncate(max_chunks.min(tokens.len() / chunk_len) * chunk_len);
        Ok(Self { tokens, chunk_len })
    }

    pub fn chunk_count(&self) -> usize {
        self.tokens.len() / self.chunk_len
    }

    /// The predictions that are scored.
    pub fn scored_len(&self) -> usize {
        self.chunk_count() * scored_in_chunk(self.chunk_len)
    }

    /// Every chunk, at most `batch_len` tokens at a time. A chunk's last token is only predicted.
    pub fn passes(&self, batch_len: usize) -> impl Iterator<Item = Pass<'_>> {
        self.tokens.chunks(self.chunk_len).flat_map(move |chunk| {
            let end = chunk.len() - 1;
            (0..end).step_by(batch_len).map(move |start| Pass {
                chunk,
                inputs: start..end.min(start.saturating_add(batch_len)),
            })
        })
    }
}

pub fn encode(model: &Model, text: &str) -> Result<Vec<Token>> {
    let options = EncodeOptions::PLAIN.adding_special(true);
    Ok(model.tokenizer()?.encode(text, options)?)
}

/// Predictions count in the second half of a chunk. The first half is only context.
pub fn scored_in_chunk(chunk_len: usize) -> usize {
    chunk_len - 1 - chunk_len / 2
}

/// The part of a chunk that one forward pass reads.
pub struct Pass<'a> {
    chunk: &'a [Token],
    inputs: Range<usize>,
}

impl Pass<'_> {
    pub fn inputs(&self) -> &[Token] {
        &self.chunk[self.inputs.clone()]
    }

    /// The token after each input whose prediction is scored.
    pub fn targets(&self) -> &[Token] {
        let Range { start, end } = self.inputs;
        &self.chunk[(self.chunk.len() / 2).clamp(start, end) + 1..end + 1]
    }

    pub fn starts_chunk(&self) -> bool {
        self.inputs.start == 0
    }

    pub fn ends_chunk(&self) -> bool {
        self.inputs.end == self.chunk.len() - 1
    }
}
