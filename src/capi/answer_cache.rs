//! The answer cache.

use std::ffi::c_char;
use std::ptr;
use std::time::Duration;

use super::args::{self, given};
use super::buffer::{self, quipu_buffer};
use super::error::{QUIPU_ERROR_NOT_FOUND, quipu_error, quipu_status};
use super::sized::{self, growable};
use super::{guard, handle, quipu_bool};
use crate::{AnswerCache, AnswerCacheOptions};

/// A file of finished replies, which are replayed when all that decides a reply is the same again.
/// Threads and processes may share it.
pub struct quipu_answer_cache(pub(super) AnswerCache);

/// Options for quipu_answer_cache_open. In every field, 0 asks for the default.
#[repr(C)]
#[derive(Default)]
pub struct quipu_answer_cache_options {
    pub struct_size: u32,
    /// A missing file is QUIPU_ERROR_IO, and is not made. Default: false.
    pub must_exist: quipu_bool,
    /// The answers that have gone unused for longest make room. Default: 64 MiB.
    pub max_bytes: u64,
    /// How long after it was stored an answer expires. Default: never.
    pub max_age_seconds: u64,
}

growable!(quipu_answer_cache_options {
    must_exist,
    max_bytes,
    max_age_seconds,
});

impl quipu_answer_cache_options {
    fn convert(&self) -> AnswerCacheOptions {
        AnswerCacheOptions {
            create: self.must_exist == 0,
            max_bytes: given(self.max_bytes).unwrap_or(AnswerCacheOptions::default().max_bytes),
            max_age: given(self.max_age_seconds).map(Duration::from_secs),
        }
    }
}

/// What quipu_answer_cache_get_usage tells.
#[repr(C)]
#[derive(Default)]
pub struct quipu_answer_cache_usage {
    /// How many bytes the library filled. It zeroes the rest.
    pub struct_size: u32,
    pub reserved: u32,
    pub answer_count: u64,
    /// What counts against `max_bytes`.
    pub bytes: u64,
}

growable!(quipu_answer_cache_usage {
    reserved,
    answer_count,
    bytes,
});

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_answer_cache_options_init(
    options: *mut quipu_answer_cache_options,
    size: usize,
) {
    // SAFETY: The header's rules cover `options`.
    unsafe { sized::init(options, size) }
}

/// Opens an answer cache, to name in quipu_chat_options. The path is as for quipu_model_load. A
/// file that is locked, full or damaged is no error here: it is left as it is, replies go on
/// without it, and their summaries say why.
///
/// You own the cache and pass it to quipu_answer_cache_free. `*cache` is NULL on failure. Any
/// thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_answer_cache_open(
    path: *const c_char,
    path_len: usize,
    options: *const quipu_answer_cache_options,
    cache: *mut *mut quipu_answer_cache,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let opened = args::output(cache, ptr::null_mut(), "cache")?;
            let cache = AnswerCache::open(
                args::path(path, path_len)?,
                &sized::read(options)?.convert(),
            )?;
            *opened = handle::new(quipu_answer_cache(cache));
            Ok(())
        })
    }
}

/// Fills your `usage`, or gives the error that keeps the file from being used. Pass its sizeof as
/// `usage_size`. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_answer_cache_get_usage(
    cache: *const quipu_answer_cache,
    usage: *mut quipu_answer_cache_usage,
    usage_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let used = handle::borrow(cache, "cache")?.0.usage()?;
            let facts = quipu_answer_cache_usage {
                answer_count: used.entries,
                bytes: used.bytes,
                ..Default::default()
            };
            Ok(sized::fill(usage, usage_size, &facts, "usage")?)
        })
    }
}

/// Lists up to `limit` answers, newest first, after skipping `offset`. The list is a JSON array of
/// objects with "key", "model", "question", "answer", "bytes", "hits", and "created" and
/// "last_used" in Unix seconds. You own the buffer and pass it to quipu_buffer_free. `*answers` is
/// NULL on failure. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_answer_cache_list(
    cache: *const quipu_answer_cache,
    offset: usize,
    limit: usize,
    answers: *mut *mut quipu_buffer,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let answers = args::output(answers, ptr::null_mut(), "answers")?;
            let cache = &handle::borrow(cache, "cache")?.0;
            *answers = buffer::new(cache.list_json(offset, limit)?)?;
            Ok(())
        })
    }
}

/// Deletes the answer whose key the list or a reply's summary gave. If there is none, the status is
/// QUIPU_ERROR_NOT_FOUND. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_answer_cache_delete(
    cache: *mut quipu_answer_cache,
    key: *const c_char,
    key_len: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let cache = &handle::borrow(cache, "cache")?.0;
            let key = args::text(key, key_len, "key")?;
            let missing = || {
                quipu_error::new(
                    QUIPU_ERROR_NOT_FOUND,
                    &format!("no answer has the key {key:.40}"),
                )
            };
            cache.delete(key)?.then_some(()).ok_or_else(missing)
        })
    }
}

/// Deletes every answer. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_answer_cache_clear(
    cache: *mut quipu_answer_cache,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            handle::borrow(cache, "cache")?.0.clear()?;
            Ok(())
        })
    }
}

/// Frees your handle. Conversations and chats that were given it go on using the file. Any thread
/// may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_answer_cache_free(cache: *mut quipu_answer_cache) {
    // SAFETY: The host gives up its handle.
    unsafe { handle::free(cache) }
}
