//! Turning a stream of tokens back into text, and telling where it ends.

use std::ffi::c_char;
use std::ptr;
use std::sync::Mutex;

use super::args::{self, Terminated};
use super::error::{quipu_error, quipu_status};
use super::model::quipu_model;
use super::sized::{self, growable};
use super::{guard, handle, quipu_bool, quipu_token};
use crate::error::Result;
use crate::{Detokenizer, Model, Tokenizer};

/// Turns a stream of tokens into whole characters.
pub struct quipu_detokenizer {
    model: Model,
    stream: Mutex<Stream>,
}

struct Stream {
    detokenizer: Detokenizer,
    /// What the last call lent to the host.
    text: Terminated,
}

impl Stream {
    fn push(&mut self, tokenizer: &Tokenizer, tokens: &[quipu_token]) -> Result<()> {
        // A bad token must be found before the stream takes the ones ahead of it.
        for &token in tokens {
            tokenizer.piece(token)?;
        }
        self.text.clear();
        for &token in tokens {
            self.text.push(self.detokenizer.push(tokenizer, token)?)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.text.clear();
        self.text.push(self.detokenizer.finish())
    }
}

/// Options for quipu_detokenizer_create.
#[repr(C)]
#[derive(Default)]
pub struct quipu_detokenizer_options {
    pub struct_size: u32,
    /// Spells out special tokens such as "<|im_end|>", which otherwise give no text.
    /// Default: false.
    pub show_special: quipu_bool,
    /// The tokens start a text rather than continue one, so drop the space that a SentencePiece
    /// vocabulary puts before the first word. Default: false.
    pub whole_text: quipu_bool,
}

growable!(quipu_detokenizer_options {
    show_special,
    whole_text
});

impl quipu_detokenizer_options {
    fn detokenizer(&self) -> Detokenizer {
        match self.whole_text {
            0 => Detokenizer::new(self.show_special != 0),
            _ => Detokenizer::for_whole_text(self.show_special != 0),
        }
    }
}

/// Runs `step` on the stream, and lends the host the text that it leaves.
///
/// # Safety
/// Every pointer keeps the header's rules.
unsafe fn advance(
    detokenizer: *mut quipu_detokenizer,
    text: *mut *const c_char,
    text_len: *mut usize,
    step: impl FnOnce(&mut Stream, &Tokenizer) -> Result<()>,
) -> Result<(), quipu_error> {
    // SAFETY: The caller's promise.
    let (text, text_len, detokenizer) = unsafe {
        (
            args::output(text, c"".as_ptr(), "text")?,
            args::output(text_len, 0, "text_len")?,
            handle::borrow(detokenizer, "detokenizer")?,
        )
    };
    let mut stream = handle::claim(&detokenizer.stream, "detokenizer")?;
    step(&mut stream, detokenizer.model.tokenizer()?)?;
    (*text, *text_len) = (stream.text.as_ptr(), stream.text.len());
    Ok(())
}

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_detokenizer_options_init(
    options: *mut quipu_detokenizer_options,
    size: usize,
) {
    // SAFETY: The header's rules cover `options`.
    unsafe { sized::init(options, size) }
}

/// Makes a detokenizer, which you own and pass to quipu_detokenizer_free. It keeps the model
/// alive. `*detokenizer` is NULL on failure. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_detokenizer_create(
    model: *const quipu_model,
    options: *const quipu_detokenizer_options,
    detokenizer: *mut *mut quipu_detokenizer,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let created = args::output(detokenizer, ptr::null_mut(), "detokenizer")?;
            let model = handle::borrow(model, "model")?.model.clone();
            // A vocabulary that cannot be used is reported now, and not in the middle of a reply.
            model.tokenizer()?;
            let stream = Mutex::new(Stream {
                detokenizer: sized::read(options)?.detokenizer(),
                text: Terminated::default(),
            });
            *created = handle::new(quipu_detokenizer { model, stream });
            Ok(())
        })
    }
}

/// Adds tokens to the stream, and lends the characters that they complete, which may be none. The
/// start of a character is held back until the rest comes. Invalid bytes become U+FFFD.
///
/// The detokenizer owns the text, which lasts until your next call on it. One thread at a time may
/// use the detokenizer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_detokenize(
    detokenizer: *mut quipu_detokenizer,
    tokens: *const quipu_token,
    token_count: usize,
    text: *mut *const c_char,
    text_len: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            advance(detokenizer, text, text_len, |stream, tokenizer| {
                stream.push(tokenizer, args::array(tokens, token_count, "tokens")?)
            })
        })
    }
}

/// Ends the stream and starts a new one. Lends U+FFFD if it ended inside a character, and
/// otherwise "". Ownership and threads are as for quipu_detokenize.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_detokenizer_finish(
    detokenizer: *mut quipu_detokenizer,
    text: *mut *const c_char,
    text_len: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            advance(detokenizer, text, text_len, |stream, _| stream.finish())
        })
    }
}

/// Frees a detokenizer and its text. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_detokenizer_free(detokenizer: *mut quipu_detokenizer) {
    // SAFETY: The host gives up its handle.
    unsafe { handle::free(detokenizer) }
}

/// Lends the bytes that one token stands for, as for showing log-probabilities. They may be part of a
/// character, and no NUL follows them. A special token gives its marker. They last until you free the
/// model's handle. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_token_get_bytes(
    model: *const quipu_model,
    token: quipu_token,
    bytes: *mut *const u8,
    len: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let bytes = args::output(bytes, ptr::null(), "bytes")?;
            let len = args::output(len, 0, "len")?;
            let tokenizer = handle::borrow(model, "model")?.model.tokenizer()?;
            let piece = tokenizer.piece(token)?;
            (*bytes, *len) = (piece.as_ptr(), piece.len());
            Ok(())
        })
    }
}

/// Whether the model ends its reply with this token. It is false for a NULL model and for a token
/// outside the vocabulary. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_token_ends_generation(
    model: *const quipu_model,
    token: quipu_token,
) -> quipu_bool {
    let ends = guard::catch(|| -> Result<bool> {
        // SAFETY: The header's rules cover `model`.
        let model = unsafe { handle::borrow(model, "model") }?;
        Ok(model.model.tokenizer()?.ends_generation(token))
    });
    matches!(ends, Ok(Ok(true))).into()
}

/// As quipu_token_ends_generation, for a reply loop that has no handle to the model. Any thread may
/// call this, even during another call on the detokenizer, whose text it leaves alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_detokenizer_ends_generation(
    detokenizer: *const quipu_detokenizer,
    token: quipu_token,
) -> quipu_bool {
    let ends = guard::catch(|| -> Result<bool> {
        // SAFETY: The header's rules cover `detokenizer`.
        let detokenizer = unsafe { handle::borrow(detokenizer, "detokenizer") }?;
        Ok(detokenizer.model.tokenizer()?.ends_generation(token))
    });
    matches!(ends, Ok(Ok(true))).into()
}
