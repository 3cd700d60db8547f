//! Cutting a long text into passages.

use std::ffi::c_char;
use std::ops::Range;

use super::args::{self, Buffer, given};
use super::embed::{self, quipu_embed_options};
use super::embedder::quipu_embedder;
use super::error::{quipu_error, quipu_status};
use super::model::quipu_model;
use super::sized::{self, growable};
use super::{guard, handle};
use crate::error::Result;
use crate::{Model, SplitOptions};

/// Options for quipu_split and quipu_embedder_split.
#[repr(C)]
#[derive(Default)]
pub struct quipu_split_options {
    pub struct_size: u32,
    pub reserved: u32,
    /// The most tokens in a passage, without special ones. Default: 0, which is as many as the
    /// trained length leaves room for.
    pub max_tokens: usize,
    /// The most tokens that a passage repeats from the one before. Default: 0.
    pub overlap_tokens: usize,
}

growable!(quipu_split_options {
    reserved,
    max_tokens,
    overlap_tokens
});

impl quipu_split_options {
    fn convert(&self, model: &Model) -> Result<SplitOptions> {
        sized::check_reserved::<Self>(self.reserved)?;
        let tokenizer = model.tokenizer()?;
        let special = usize::from(tokenizer.adds_bos()) + usize::from(tokenizer.adds_eos());
        let room = model.trained_context_len().saturating_sub(special);
        Ok(SplitOptions {
            max_tokens: given(self.max_tokens).unwrap_or(room),
            overlap_tokens: self.overlap_tokens,
        })
    }
}

/// # Safety
/// Each array is null or has room for `capacity`.
unsafe fn deliver(
    passages: &[Range<usize>],
    [starts, ends]: [*mut usize; 2],
    capacity: usize,
    passage_count: &mut usize,
) -> Result<(), quipu_error> {
    // SAFETY: The caller's promise.
    let (mut starts, mut ends) = unsafe {
        (
            Buffer::new(starts, capacity, "starts")?,
            Buffer::new(ends, capacity, "ends")?,
        )
    };
    *passage_count = passages.len();
    starts.check_room(passages.len(), "passages")?;
    starts.fill(passages.iter().map(|passage| passage.start));
    ends.fill(passages.iter().map(|passage| passage.end));
    Ok(())
}

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_split_options_init(options: *mut quipu_split_options, size: usize) {
    // SAFETY: The header's rules cover `options`.
    unsafe { sized::init(options, size) }
}

/// Cuts a text into passages, at the last paragraph, line, sentence, word or character that fits.
/// Passage i is the bytes from `starts[i]` up to but without `ends[i]`. White space between
/// passages is in none, and a blank text has none.
///
/// Both of your arrays have room for `capacity`. If the passages do not fit, only
/// `*passage_count` is written and the status is QUIPU_ERROR_BUFFER_TOO_SMALL. Any thread may call
/// this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_split(
    model: *const quipu_model,
    text: *const c_char,
    text_len: usize,
    options: *const quipu_split_options,
    starts: *mut usize,
    ends: *mut usize,
    capacity: usize,
    passage_count: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let passage_count = args::output(passage_count, 0, "passage_count")?;
            let model = &handle::borrow(model, "model")?.model;
            let text = args::text(text, text_len, "text")?;
            let passages = model
                .tokenizer()?
                .split(text, sized::read(options)?.convert(model)?)?;
            deliver(&passages, [starts, ends], capacity, passage_count)
        })
    }
}

/// As quipu_split, with `max_tokens` lowered as far as it takes for quipu_embed to accept every
/// passage with `embed_options`. One thread at a time may use the embedder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_embedder_split(
    embedder: *const quipu_embedder,
    text: *const c_char,
    text_len: usize,
    options: *const quipu_split_options,
    embed_options: *const quipu_embed_options,
    starts: *mut usize,
    ends: *mut usize,
    capacity: usize,
    passage_count: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let passage_count = args::output(passage_count, 0, "passage_count")?;
            let embedder = handle::borrow(embedder, "embedder")?.claim()?;
            let text = args::text(text, text_len, "text")?;
            let options = sized::read(options)?.convert(embedder.model())?;
            let embed_options = sized::read(embed_options)?;
            let passages = embedder.split(text, options, embed::convert(&embed_options)?.prefix)?;
            deliver(&passages, [starts, ends], capacity, passage_count)
        })
    }
}
