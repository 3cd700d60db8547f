//! Steering a context from any thread, and watching it.

use super::args::{self, given};
use super::context::quipu_context;
use super::error::{quipu_error, quipu_status};
use super::sized::{self, growable};
use super::{guard, handle, quipu_bool};
use crate::{Stats, Trim};

/// One of the QUIPU_TRIM_ levels. Each gives back what those before it do, and more.
pub type quipu_trim = u32;

/// Scratch memory and unused parts of the cache. Nothing has to be computed again.
pub const QUIPU_TRIM_SCRATCH: quipu_trim = 1;
/// What is cached only in case a later prompt starts the same way.
pub const QUIPU_TRIM_IDLE: quipu_trim = 2;
/// The whole cache.
pub const QUIPU_TRIM_ALL: quipu_trim = 3;

/// What quipu_context_get_stats tells. The totals count from the context's creation.
#[repr(C)]
#[derive(Default)]
pub struct quipu_stats {
    /// How many bytes the library filled. It zeroes the rest.
    pub struct_size: u32,
    pub paused: quipu_bool,
    /// The bytes of the cache that hold something.
    pub cache_bytes: u64,
    /// The total of passes through the model.
    pub passes: u64,
    /// The total time in those passes.
    pub pass_seconds: f64,
    /// The total of tokens that went through the model.
    pub computed_tokens: u64,
    /// The total of tokens that were found in the cache instead.
    pub reused_tokens: u64,
    /// The total of tokens in replies.
    pub generated_tokens: u64,
    /// The total of tokens that drafts guessed.
    pub drafted_tokens: u64,
    /// The total of guesses that were right.
    pub accepted_tokens: u64,
    /// The requests that are running or waiting.
    pub requests: usize,
    /// The tokens that the current or last decode was given.
    pub decode_total: usize,
    /// How many of those are done.
    pub decode_done: usize,
    /// How many of those were found in the cache.
    pub decode_reused: usize,
    /// The threads for generating, as they are now.
    pub threads: u32,
    /// The threads for prompts, as they are now.
    pub batch_threads: u32,
}

growable!(quipu_stats {
    paused,
    cache_bytes,
    passes,
    pass_seconds,
    computed_tokens,
    reused_tokens,
    generated_tokens,
    drafted_tokens,
    accepted_tokens,
    requests,
    decode_total,
    decode_done,
    decode_reused,
    threads,
    batch_threads,
});

impl From<Stats> for quipu_stats {
    fn from(stats: Stats) -> Self {
        Self {
            struct_size: 0,
            paused: stats.paused.into(),
            cache_bytes: stats.cache_bytes,
            passes: stats.passes,
            pass_seconds: stats.pass_time.as_secs_f64(),
            computed_tokens: stats.computed,
            reused_tokens: stats.reused,
            generated_tokens: stats.generated,
            drafted_tokens: stats.drafted,
            accepted_tokens: stats.accepted,
            requests: stats.requests,
            decode_total: stats.progress.total,
            decode_done: stats.progress.done,
            decode_reused: stats.progress.reused,
            threads: stats.threads as u32,
            batch_threads: stats.batch_threads as u32,
        }
    }
}

/// Ends every reply that has been started, and makes a decode or warm-up in progress fail with
/// QUIPU_ERROR_CANCELLED. It does not wait for them, and later work is not affected. Any thread may
/// call this, at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_cancel(
    context: *mut quipu_context,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            handle::borrow(context, "context")?.engine.cancel();
            Ok(())
        })
    }
}

/// Stops all computing, even in the middle of a prompt, as when your app goes to the background.
/// Replies and decodes wait until you resume or cancel. Their results do not change. Any thread may
/// call this, at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_pause(
    context: *mut quipu_context,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            handle::borrow(context, "context")?.engine.pause();
            Ok(())
        })
    }
}

/// Undoes quipu_context_pause, however often that was called. Any thread may call this, at any
/// time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_resume(
    context: *mut quipu_context,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            handle::borrow(context, "context")?.engine.resume();
            Ok(())
        })
    }
}

/// Keeps each reply, running ones too, to this many tokens a second, and sleeps in between. 0 lifts
/// the cap. Any thread may call this, at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_set_rate_cap(
    context: *mut quipu_context,
    tokens_per_second: f32,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let engine = &handle::borrow(context, "context")?.engine;
            Ok(engine.set_rate_cap(given(tokens_per_second))?)
        })
    }
}

/// Changes the threads for generating and for prompts, from the next pass on, within the size of
/// the context's team. 0 goes back to the count at creation. Results do not change. Any thread may
/// call this, at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_set_threads(
    context: *mut quipu_context,
    threads: u32,
    batch_threads: u32,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let engine = &handle::borrow(context, "context")?.engine;
            engine.set_threads(threads as usize, batch_threads as usize);
            Ok(())
        })
    }
}

/// Gives memory back to the system, and returns when it has. No sequence, reply or conversation
/// loses anything: what it needs is computed again, with the same result unless it was shifted. Any
/// thread may call this, at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_trim(
    context: *mut quipu_context,
    level: quipu_trim,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let engine = &handle::borrow(context, "context")?.engine;
            let level = match level {
                QUIPU_TRIM_SCRATCH => Trim::Scratch,
                QUIPU_TRIM_IDLE => Trim::Idle,
                QUIPU_TRIM_ALL => Trim::All,
                code => return Err(args::unknown("level", code, "QUIPU_TRIM_").into()),
            };
            Ok(engine.trim(level)?)
        })
    }
}

/// As quipu_model_warm_up, for the context's model and any draft model. It works on your thread,
/// waits while the context is paused, and stops at quipu_context_cancel. Any thread may call this,
/// but while the context is working it gets QUIPU_ERROR_BUSY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_warm_up(
    context: *mut quipu_context,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            Ok(handle::borrow(context, "context")?.engine.warm_up()?)
        })
    }
}

/// Fills your `stats`, which need no setting up: pass their sizeof as `stats_size`. It never waits
/// for the model. Any thread may call this, at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_get_stats(
    context: *const quipu_context,
    stats: *mut quipu_stats,
    stats_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let engine = &handle::borrow(context, "context")?.engine;
            Ok(sized::fill(
                stats,
                stats_size,
                &engine.stats().into(),
                "stats",
            )?)
        })
    }
}
