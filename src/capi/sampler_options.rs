//! A sampler's options.

use std::ffi::c_char;
use std::ptr;

use super::error::{quipu_error, quipu_status};
use super::model::quipu_model;
use super::sized::{self, growable};
use super::{args, guard, handle, quipu_token};
use crate::error::{Result, try_with_capacity};
use crate::{Model, Sampler, SamplerOptions};

/// Asks for a new seed for each reply.
pub const QUIPU_SEED_RANDOM: u64 = u64::MAX;

/// As repeat_last_n or dry_last_n, looks back on every token.
pub const QUIPU_ALL_HISTORY: u32 = u32::MAX;

/// How tokens are chosen. The defaults and the meanings are llama.cpp's, and so is the order: logit
/// bias, penalties, DRY, top-k, typical, top-p, min-p, XTC, then temperature.
#[repr(C)]
pub struct quipu_sampler_options {
    pub struct_size: u32,
    /// Divides the logits. 0 takes the likeliest token that the filters leave. Default: 0.8.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. 0 keeps all. Default: 40.
    pub top_k: u32,
    /// Keeps the fewest tokens whose probabilities add up to this. 1 keeps all. Default: 0.95.
    pub top_p: f32,
    /// Drops tokens less likely than this fraction of the likeliest. 0 keeps all. Default: 0.05.
    pub min_p: f32,
    /// Selects one of several independent replies that share a seed. Default: 0.
    pub choice: u32,
    /// A seed gives the same tokens on every platform. Default: QUIPU_SEED_RANDOM.
    pub seed: u64,
    /// Keeps the tokens whose surprise is nearest the average, up to this total probability.
    /// Default: 1, which keeps all.
    pub typical_p: f32,
    /// Divides a recent token's logit, or multiplies it if it is negative. Default: 1.
    pub repeat_penalty: f32,
    /// Is taken from a recent token's logit once for each time that the token came. Default: 0.
    pub frequency_penalty: f32,
    /// Is taken from a recent token's logit once. Default: 0.
    pub presence_penalty: f32,
    /// How many tokens count as recent for those three. Default: 64.
    pub repeat_last_n: u32,
    /// DRY takes dry_multiplier * dry_base ^ (length - dry_allowed_length) from the logit of a token
    /// that would lengthen a repeated run. Default: 0, which turns it off.
    pub dry_multiplier: f32,
    /// Default: 1.75.
    pub dry_base: f32,
    /// Default: 2.
    pub dry_allowed_length: u32,
    /// How many tokens DRY looks back on. Default: 64.
    pub dry_last_n: u32,
    /// The chance that XTC drops all but the least likely of the tokens whose probability reaches
    /// xtc_threshold. Default: 0.
    pub xtc_probability: f32,
    /// Default: 0.1.
    pub xtc_threshold: f32,
    /// 1 or 2 puts that version of Mirostat in the place of everything but the logit bias and the
    /// temperature. Default: 0.
    pub mirostat: u32,
    /// The surprise that Mirostat aims for, in bits. Default: 5.
    pub mirostat_tau: f32,
    /// How fast Mirostat corrects itself. Default: 0.1.
    pub mirostat_eta: f32,
    /// Texts that no run of DRY's reaches across. Default: NULL, which means a line break, a colon,
    /// a double quote and an asterisk. For none, give any other pointer and a count of 0.
    pub dry_breakers: *const *const c_char,
    pub dry_breaker_lens: *const usize,
    pub dry_breaker_count: usize,
    /// Tokens, and an amount to add to the logit of each. -INFINITY bans a token. Default: none.
    pub logit_bias_tokens: *const quipu_token,
    pub logit_bias_values: *const f32,
    pub logit_bias_count: usize,
}

growable!(quipu_sampler_options {
    temperature,
    top_k,
    top_p,
    min_p,
    choice,
    seed,
    typical_p,
    repeat_penalty,
    frequency_penalty,
    presence_penalty,
    repeat_last_n,
    dry_multiplier,
    dry_base,
    dry_allowed_length,
    dry_last_n,
    xtc_probability,
    xtc_threshold,
    mirostat,
    mirostat_tau,
    mirostat_eta,
    dry_breakers,
    dry_breaker_lens,
    dry_breaker_count,
    logit_bias_tokens,
    logit_bias_values,
    logit_bias_count
});

impl Default for quipu_sampler_options {
    fn default() -> Self {
        Self::with_numbers_of(&SamplerOptions::default())
    }
}

impl quipu_sampler_options {
    pub(super) fn recommended(model: &Model) -> Self {
        Self::with_numbers_of(&SamplerOptions::recommended(model.metadata()))
    }

    fn with_numbers_of(options: &SamplerOptions) -> Self {
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        Self {
            struct_size: 0,
            temperature: options.temperature,
            top_k: count(options.top_k),
            top_p: options.top_p,
            min_p: options.min_p,
            choice: 0,
            seed: options.seed.unwrap_or(QUIPU_SEED_RANDOM),
            typical_p: options.typical_p,
            repeat_penalty: options.repeat_penalty,
            frequency_penalty: options.frequency_penalty,
            presence_penalty: options.presence_penalty,
            repeat_last_n: count(options.repeat_last_n),
            dry_multiplier: options.dry_multiplier,
            dry_base: options.dry_base,
            dry_allowed_length: count(options.dry_allowed_length),
            dry_last_n: count(options.dry_last_n),
            xtc_probability: options.xtc_probability,
            xtc_threshold: options.xtc_threshold,
            mirostat: options.mirostat as u32,
            mirostat_tau: options.mirostat_tau,
            mirostat_eta: options.mirostat_eta,
            dry_breakers: ptr::null(),
            dry_breaker_lens: ptr::null(),
            dry_breaker_count: 0,
            logit_bias_tokens: ptr::null(),
            logit_bias_values: ptr::null(),
            logit_bias_count: 0,
        }
    }

    /// Everything but `choice`.
    ///
    /// # Safety
    /// The header's rules cover the pointers.
    pub(super) unsafe fn convert(&self) -> Result<SamplerOptions> {
        let window = |count| {
            if count == QUIPU_ALL_HISTORY {
                usize::MAX
            } else {
                count as usize
            }
        };
        let mut options = SamplerOptions {
            temperature: self.temperature,
            top_k: self.top_k as usize,
            top_p: self.top_p,
            min_p: self.min_p,
            seed: Some(self.seed).filter(|&seed| seed != QUIPU_SEED_RANDOM),
            typical_p: self.typical_p,
            repeat_penalty: self.repeat_penalty,
            frequency_penalty: self.frequency_penalty,
            presence_penalty: self.presence_penalty,
            repeat_last_n: window(self.repeat_last_n),
            dry_multiplier: self.dry_multiplier,
            dry_base: self.dry_base,
            dry_allowed_length: self.dry_allowed_length as usize,
            dry_last_n: window(self.dry_last_n),
            xtc_probability: self.xtc_probability,
            xtc_threshold: self.xtc_threshold,
            mirostat: self.mirostat.try_into()?,
            mirostat_tau: self.mirostat_tau,
            mirostat_eta: self.mirostat_eta,
            ..SamplerOptions::default()
        };
        // SAFETY: The caller's promise.
        unsafe {
            let (texts, count) = (self.dry_breakers, self.dry_breaker_count);
            if !texts.is_null() || count > 0 {
                let names = ["dry_breakers", "dry_breaker_lens"];
                options.dry_breakers = args::strings(texts, self.dry_breaker_lens, count, names)?;
            }
            let count = self.logit_bias_count;
            let tokens = args::array(self.logit_bias_tokens, count, "logit_bias_tokens")?;
            let values = args::array(self.logit_bias_values, count, "logit_bias_values")?;
            options.logit_bias = try_with_capacity(count, "the logit bias")?;
            (options.logit_bias).extend(tokens.iter().copied().zip(values.iter().copied()));
        }
        Ok(options)
    }

    /// # Safety
    /// The header's rules cover the pointers.
    pub(super) unsafe fn sampler(&self, model: &Model) -> Result<Sampler> {
        // SAFETY: The caller's promise.
        let sampler = Sampler::new(&unsafe { self.convert() }?)?.with_choice(self.choice);
        match model.tokenizer() {
            Ok(tokenizer) => sampler.with_tokenizer(tokenizer),
            Err(_) => Ok(sampler),
        }
    }
}

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_sampler_options_init(
    options: *mut quipu_sampler_options,
    size: usize,
) {
    // SAFETY: The header's rules cover `options`.
    unsafe { sized::init(options, size) }
}

/// Sets your `options` to what the model's file recommends, and to the defaults where it does not.
/// Pass their sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_sampler_options_init_for_model(
    model: *const quipu_model,
    options: *mut quipu_sampler_options,
    size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let model = &handle::borrow(model, "model")?.model;
            let recommended = quipu_sampler_options::recommended(model);
            Ok(sized::init_from(options, size, &recommended, "options")?)
        })
    }
}
