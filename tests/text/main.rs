//! Tokenizers and chat templates.

mod bad_vocabularies;
mod byte_level;
mod conformance;
mod prompts;
mod sentencepiece;
mod streaming;
mod templates;
mod vocabularies;
