//! Embedding texts and tokens.

use std::ffi::{c_char, c_void};

use super::args::{self, Buffer, given};
use super::embedder::quipu_embedder;
use super::error::{quipu_error, quipu_status};
use super::load::{progress_of, quipu_progress_callback};
use super::sized::{self, growable};
use super::{guard, handle, quipu_bool, quipu_token};
use crate::error::{Result, ensure, error};
use crate::{EmbedOptions, Embedder, Prefix};

/// One of the QUIPU_PREFIX_ kinds. Many models tell queries from documents by a prefix.
pub type quipu_prefix = u32;

/// Nothing goes before a text.
pub const QUIPU_PREFIX_NONE: quipu_prefix = 0;
/// The model's prefix for what is searched for, if it has one.
pub const QUIPU_PREFIX_QUERY: quipu_prefix = 1;
/// The model's prefix for what is searched, if it has one.
pub const QUIPU_PREFIX_DOCUMENT: quipu_prefix = 2;
/// Your `custom_prefix`.
pub const QUIPU_PREFIX_CUSTOM: quipu_prefix = 3;

/// Options for quipu_embed.
#[repr(C)]
pub struct quipu_embed_options {
    pub struct_size: u32,
    /// What goes before each text. Default: QUIPU_PREFIX_NONE.
    pub prefix: quipu_prefix,
    /// Only for QUIPU_PREFIX_CUSTOM.
    pub custom_prefix: *const c_char,
    pub custom_prefix_len: usize,
    /// Keeps only this many of each vector's first floats. Default: 0, which is all.
    pub dimensions: usize,
    /// Scales each vector to length 1, after any dimensions are dropped. Default: true.
    pub normalize: quipu_bool,
    /// Cuts a text that is past the token limit, and keeps its closing token. Default: false.
    pub truncate: quipu_bool,
    /// It is called before each pass through the model, and at the end. Default: none.
    pub progress: quipu_progress_callback,
    pub progress_user_data: *mut c_void,
}

growable!(quipu_embed_options {
    prefix,
    custom_prefix,
    custom_prefix_len,
    dimensions,
    normalize,
    truncate,
    progress,
    progress_user_data
});

impl Default for quipu_embed_options {
    fn default() -> Self {
        Self {
            normalize: 1,
            ..sized::zeroed()
        }
    }
}

/// # Safety
/// The pointers in `options` keep the header's rules.
pub(super) unsafe fn convert(options: &quipu_embed_options) -> Result<EmbedOptions<'_>> {
    // SAFETY: The caller's promise.
    let custom = unsafe {
        args::text(
            options.custom_prefix,
            options.custom_prefix_len,
            "custom_prefix",
        )
    }?;
    ensure!(
        custom.is_empty() || options.prefix == QUIPU_PREFIX_CUSTOM,
        InvalidArgument,
        "custom_prefix is set, but prefix is not QUIPU_PREFIX_CUSTOM"
    );
    Ok(EmbedOptions {
        prefix: match options.prefix {
            QUIPU_PREFIX_NONE => Prefix::None,
            QUIPU_PREFIX_QUERY => Prefix::Query,
            QUIPU_PREFIX_DOCUMENT => Prefix::Document,
            QUIPU_PREFIX_CUSTOM => Prefix::Custom(custom),
            other => {
                return Err(error!(
                    InvalidArgument,
                    "prefix is {other}, not a QUIPU_PREFIX_ kind"
                ));
            }
        },
        dimensions: given(options.dimensions),
        normalize: options.normalize != 0,
        truncate: options.truncate != 0,
    })
}

const TEXTS: [&str; 2] = ["texts", "text_lens"];

/// Checks that there is room for the vectors of `count` texts before it computes them.
///
/// # Safety
/// Every pointer keeps the header's rules, and `token_counts` is null or has room for `count`.
unsafe fn deliver(
    embedder: *mut quipu_embedder,
    count: usize,
    options: *const quipu_embed_options,
    mut vectors: Buffer<f32>,
    token_counts: *mut usize,
    embed: impl FnOnce(&mut Embedder, &EmbedOptions, &mut dyn FnMut(f32) -> bool) -> Result<Vec<f32>>,
) -> Result<(), quipu_error> {
    // SAFETY: The caller's promise.
    let (embedder, given) =
        unsafe { (handle::borrow(embedder, "embedder")?, sized::read(options)?) };
    // SAFETY: The caller's promise.
    let (options, mut progress) = unsafe {
        (
            convert(&given)?,
            progress_of(given.progress, given.progress_user_data),
        )
    };
    let mut embedder = embedder.claim()?;
    let wanted = if token_counts.is_null() { 0 } else { count };
    // SAFETY: The caller's promise.
    let mut token_counts = unsafe { Buffer::new(token_counts, wanted, "token_counts") }?;
    vectors.check_room(
        count.saturating_mul(embedder.vector_len_with(&options)?),
        "floats",
    )?;
    vectors.fill(embed(&mut embedder, &options, &mut progress)?);
    token_counts.fill(embedder.token_counts().iter().copied());
    Ok(())
}

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_embed_options_init(options: *mut quipu_embed_options, size: usize) {
    // SAFETY: The header's rules cover `options`.
    unsafe { sized::init(options, size) }
}

/// Writes the vector of each text to your `vectors`, one after another. The library does the
/// batching, and a vector has the same bits whatever texts come with it. Nothing in a text becomes
/// a special token.
///
/// `capacity` counts floats. With less than `text_count` times `vector_len` (or `dimensions`), the
/// status is QUIPU_ERROR_BUFFER_TOO_SMALL. A text past the token limit is QUIPU_ERROR_CONTEXT_FULL.
/// `token_counts` may be NULL. Otherwise it receives, for each text, how many tokens were computed.
/// A call that fails writes to neither buffer.
///
/// It works on your thread until it is done, or `progress` cancels it. One thread at a time may use
/// the embedder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_embed(
    embedder: *mut quipu_embedder,
    texts: *const *const c_char,
    text_lens: *const usize,
    text_count: usize,
    options: *const quipu_embed_options,
    vectors: *mut f32,
    capacity: usize,
    token_counts: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let texts = args::list(texts, text_lens, text_count, TEXTS, |text, len, name| {
                args::text(text, len, name)
            })?;
            let vectors = Buffer::new(vectors, capacity, "vectors")?;
            deliver(
                embedder,
                text_count,
                options,
                vectors,
                token_counts,
                |embedder, options, progress| {
                    embedder.embed_with_progress(&texts, options, progress)
                },
            )
        })
    }
}

/// As quipu_embed, for texts that are tokens, with `text_lens` counting those. Nothing is added to
/// them, so a prefix in `options` is an error. quipu_embedder_tokenize gives such tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_embed_tokens(
    embedder: *mut quipu_embedder,
    texts: *const *const quipu_token,
    text_lens: *const usize,
    text_count: usize,
    options: *const quipu_embed_options,
    vectors: *mut f32,
    capacity: usize,
    token_counts: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let texts = args::list(texts, text_lens, text_count, TEXTS, |text, len, name| {
                args::array(text, len, name)
            })?;
            let vectors = Buffer::new(vectors, capacity, "vectors")?;
            deliver(
                embedder,
                text_count,
                options,
                vectors,
                token_counts,
                |embedder, options, progress| {
                    embedder.embed_tokens_with_progress(&texts, options, progress)
                },
            )
        })
    }
}

/// Gives the tokens that quipu_embed would compute for a text, or the error that it would give.
/// Your buffer is used as in quipu_tokenize, and `token_limit` tokens are always enough. One
/// thread at a time may use the embedder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_embedder_tokenize(
    embedder: *const quipu_embedder,
    text: *const c_char,
    text_len: usize,
    options: *const quipu_embed_options,
    tokens: *mut quipu_token,
    capacity: usize,
    token_count: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let token_count = args::output(token_count, 0, "token_count")?;
            let embedder = handle::borrow(embedder, "embedder")?;
            let text = args::text(text, text_len, "text")?;
            let options = sized::read(options)?;
            let result = embedder.claim()?.tokenize(text, &convert(&options)?)?;
            super::tokenize::deliver(&result, tokens, capacity, token_count)
        })
    }
}
