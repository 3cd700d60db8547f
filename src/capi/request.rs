//! Requests: a prompt goes in, and the library runs the loop.

use std::ffi::c_char;
use std::ptr;

use super::context::quipu_context;
use super::error::{quipu_error, quipu_status};
use super::reply::{self, quipu_reply};
use super::sampler::quipu_sampler;
use super::sampler_options::quipu_sampler_options;
use super::sized::{self, growable};
use super::{QUIPU_NO_LIMIT, args, guard, handle, quipu_bool, quipu_token};
use crate::error::Result;
use crate::{Model, Request, WhenFull};

/// Options for quipu_submit.
#[repr(C)]
pub struct quipu_request_options {
    pub struct_size: u32,
    /// The most tokens in the reply. 0 only computes the prompt, for later requests to reuse.
    /// Default: QUIPU_NO_LIMIT.
    pub max_tokens: u32,
    /// The request takes a fresh copy of its options and its constraint, so you may go on using it.
    /// Submitting waits for any call on it, and meanwhile its other calls get QUIPU_ERROR_BUSY.
    /// Default: the settings that the model's file recommends.
    pub sampler: *const quipu_sampler,
    /// Texts that end the reply. No part of one is shown. Default: none.
    pub stop: *const *const c_char,
    pub stop_lens: *const usize,
    pub stop_count: usize,
    /// Lengths at which later prompts are likely to branch off from this one, such as the end of a
    /// system prompt. Sliding-window and recurrent layers can then resume there. Default: none.
    pub checkpoints: *const usize,
    pub checkpoint_count: usize,
    /// Requests with a higher number go first, and overtake running ones. Default: 0.
    pub priority: i32,
    /// Uses the context's drafts, if it has any. Default: true.
    pub speculate: quipu_bool,
    /// A reply that fills the context goes on, by dropping half of what follows the first `keep`
    /// tokens. Default: false, which ends it with QUIPU_FINISH_CONTEXT_FULL.
    pub shift: quipu_bool,
    pub keep: u32,
    /// Gives each token's log-probability in the events. Default: false.
    pub log_probabilities: quipu_bool,
    /// Gives those of this many of the likeliest tokens too, up to 128. Default: 0.
    pub top_count: u32,
    /// Spells out special tokens such as "<|im_start|>". Default: false.
    pub show_special: quipu_bool,
    /// Goes on past the tokens that end a reply. Default: false.
    pub ignore_end: quipu_bool,
}

growable!(quipu_request_options {
    max_tokens,
    sampler,
    stop,
    stop_lens,
    stop_count,
    checkpoints,
    checkpoint_count,
    priority,
    speculate,
    shift,
    keep,
    log_probabilities,
    top_count,
    show_special,
    ignore_end,
});

impl Default for quipu_request_options {
    fn default() -> Self {
        Self {
            max_tokens: QUIPU_NO_LIMIT,
            speculate: 1,
            ..sized::zeroed()
        }
    }
}

impl quipu_request_options {
    /// # Safety
    /// The pointers in the options keep the header's rules.
    unsafe fn request(&self, prompt: Vec<quipu_token>, model: &Model) -> Result<Request> {
        // SAFETY: The caller's promise.
        let (sampler, stop, checkpoints) = unsafe {
            (
                match self.sampler.as_ref() {
                    Some(sampler) => sampler.for_request()?,
                    None => quipu_sampler_options::recommended(model).sampler(model)?,
                },
                args::strings(
                    self.stop,
                    self.stop_lens,
                    self.stop_count,
                    ["stop", "stop_lens"],
                )?,
                args::vector(self.checkpoints, self.checkpoint_count, "checkpoints")?,
            )
        };
        let has_odds = self.log_probabilities != 0 || self.top_count > 0;
        Ok(Request {
            max_tokens: args::limit(self.max_tokens).unwrap_or(usize::MAX),
            stop,
            checkpoints,
            priority: self.priority,
            speculate: self.speculate != 0,
            when_full: match self.shift {
                0 => WhenFull::Stop,
                _ => WhenFull::Shift {
                    keep: self.keep as usize,
                },
            },
            log_probabilities: has_odds.then_some(self.top_count as usize),
            special: self.show_special != 0,
            ignore_end: self.ignore_end != 0,
            ..Request::new(prompt, sampler)
        })
    }
}

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_request_options_init(
    options: *mut quipu_request_options,
    size: usize,
) {
    // SAFETY: The header's rules cover `options`.
    unsafe { sized::init(options, size) }
}

/// Starts continuing a prompt, and returns at once. The context's own thread computes whatever part
/// of the prompt is not in the cache, then the reply, together with any other requests. The tokens
/// are those that a loop of quipu_sample and quipu_decode would give. A prompt that is longer than
/// the context is QUIPU_ERROR_CONTEXT_FULL.
///
/// You own the reply, pull its events with quipu_reply_next, and pass it to quipu_reply_free.
/// `*reply` is NULL on failure. Until every reply has ended, QUIPU_ERROR_BUSY comes from the calls
/// that compute on your thread, and from those that fork, shift or restore a sequence or set the
/// adapters. Any thread may call this, at any time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_submit(
    context: *mut quipu_context,
    prompt: *const quipu_token,
    prompt_count: usize,
    options: *const quipu_request_options,
    reply: *mut *mut quipu_reply,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let started = args::output(reply, ptr::null_mut(), "reply")?;
            let engine = &handle::borrow(context, "context")?.engine;
            let prompt = args::vector(prompt, prompt_count, "prompt")?;
            let request = sized::read(options)?.request(prompt, engine.model())?;
            *started = reply::new(engine.submit(request)?);
            Ok(())
        })
    }
}
