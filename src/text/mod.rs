//! Text to tokens and back, and chat templates. `docs/tokenizers.md` describes the behaviour.

mod byte_level;
mod detokenizer;
mod id_table;
mod markers;
mod merge;
mod model;
mod pieces;
pub(crate) mod pre_tokenizers;
mod sentencepiece;
mod split;
mod template;
mod tokenizer;
mod vocabulary;

pub use detokenizer::Detokenizer;
pub use template::{ChatTemplate, Message};
pub use tokenizer::{EncodeOptions, Tokenizer};

use crate::error::{Result, error};

/// Appends to a vector whose length the caller's text decides.
fn try_push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    items
        .try_reserve(1)
        .map_err(|_| error!(OutOfMemory, "cannot allocate memory to tokenize the text"))?;
    items.push(item);
    Ok(())
}

/// Makes room for `additional` bytes in a string whose length the caller or a file decides.
fn try_grow(text: &mut String, additional: usize) -> Result<()> {
    text.try_reserve(additional)
        .map_err(|_| error!(OutOfMemory, "cannot allocate {additional} bytes for text"))
}

/// The start of a string from a file, quoted for a one-line message.
fn excerpt(text: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(80)]))
}
