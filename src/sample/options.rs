//! A sampler's settings: their defaults, their ranges, and those that a model's file recommends.

use crate::Token;
use crate::error::{Error, Result, TryClone, ensure, error, try_copy};
use crate::gguf::Metadata;

const MAX_BREAKERS: usize = 64;
const MAX_BREAKER_BYTES: usize = 40;

/// A sampler that steers the reply's surprise towards a target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mirostat {
    /// The penalties and filters apply instead.
    #[default]
    Off = 0,
    /// Keeps as many tokens as a Zipf law, fitted to the likeliest 100, calls for.
    V1 = 1,
    /// Keeps the tokens whose surprise is under a moving limit.
    V2 = 2,
}

impl TryFrom<u32> for Mirostat {
    type Error = Error;

    fn try_from(version: u32) -> Result<Self> {
        let known = [Self::Off, Self::V1, Self::V2].get(version as usize);
        let unknown = || {
            error!(
                InvalidArgument,
                "mirostat is {version}, but must be 0, 1 or 2"
            )
        };
        known.copied().ok_or_else(unknown)
    }
}

/// How a [`Sampler`](crate::Sampler) chooses. The defaults and the meanings are llama.cpp's.
///
/// The order is: logit bias, penalties, DRY, top-k, typical, top-p, min-p, XTC, temperature.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SamplerOptions {
    /// Divides the logits that the filters leave. 0 takes the likeliest of them.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. 0 keeps all.
    pub top_k: usize,
    /// Keeps the tokens whose surprise is nearest the average, until their probabilities add up to
    /// more than this. 1 keeps all.
    pub typical_p: f32,
    /// Keeps the fewest likeliest tokens whose probabilities add up to this. 1 keeps all.
    pub top_p: f32,
    /// Drops tokens less likely than this fraction of the likeliest. 0 keeps all.
    pub min_p: f32,
    /// Divides a recent token's logit, or multiplies it if it is negative. 1 does nothing.
    pub repeat_penalty: f32,
    /// Is taken from a recent token's logit once for each time that the token came.
    pub frequency_penalty: f32,
    /// Is taken from a recent token's logit once.
    pub presence_penalty: f32,
    /// How many tokens count as recent for those three. 0 is none and `usize::MAX` is all.
    pub repeat_last_n: usize,
    /// DRY takes `dry_multiplier * dry_base ^ (length - dry_allowed_length)` from the logit of a
    /// token that would lengthen a repeated run of `length` tokens. 0 turns it off.
    pub dry_multiplier: f32,
    /// How fast DRY's penalty grows. Less than 1 turns it off.
    pub dry_base: f32,
    /// The longest run that may be repeated without DRY's penalty.
    pub dry_allowed_length: usize,
    /// How many tokens DRY looks back on. 0 is none and `usize::MAX` is all.
    pub dry_last_n: usize,
    /// Texts that no run reaches across. [`Sampler::with_tokenizer`](crate::Sampler::with_tokenizer)
    /// finds their tokens.
    pub dry_breakers: Vec<String>,
    /// The chance that XTC drops all but the least likely of the tokens that reach its threshold.
    pub xtc_probability: f32,
    /// The probability that makes a token a top choice for XTC. More than 0.5 turns it off.
    pub xtc_threshold: f32,
    /// Takes the place of everything but the logit bias and the temperature.
    pub mirostat: Mirostat,
    /// The surprise that Mirostat aims for, in bits.
    pub mirostat_tau: f32,
    /// How fast Mirostat corrects itself.
    pub mirostat_eta: f32,
    /// Amounts to add to tokens' logits. Minus infinity bans a token.
    pub logit_bias: Vec<(Token, f32)>,
    /// `None` takes a new seed for each reply.
    pub seed: Option<u64>,
}

impl Default for SamplerOptions {
    fn default() -> Self {
        Self {
            temperature: 0.8,
            top_k: 40,
            typical_p: 1.0,
            top_p: 0.95,
            min_p: 0.05,
            repeat_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            repeat_last_n: 64,
            dry_multiplier: 0.0,
            dry_base: 1.75,
            dry_allowed_length: 2,
            dry_last_n: 64,
            dry_breakers: ["\n", ":", "\"", "*"].map(String::from).into(),
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            mirostat: Mirostat::Off,
            mirostat_tau: 5.0,
            mirostat_eta: 0.1,
            logit_bias: Vec::new(),
            seed: None,
        }
    }
}

type Setter = fn(&mut SamplerOptions, f64) -> Result<()>;

/// The keys under `general.sampling`.
const RECOMMENDED: [(&str, Setter); 11] = [
    ("temp", |o, value| set(&mut o.temperature, value as f32)),
    ("top_k", |o, value| set(&mut o.top_k, value as usize)),
    ("top_p", |o, value| set(&mut o.top_p, value as f32)),
    ("min_p", |o, value| set(&mut o.min_p, value as f32)),
    ("xtc_probability", |o, value| {
        set(&mut o.xtc_probability, value as f32)
    }),
    ("xtc_threshold", |o, value| {
        set(&mut o.xtc_threshold, value as f32)
    }),
    ("penalty_repeat", |o, value| {
        set(&mut o.repeat_penalty, value as f32)
    }),
    ("penalty_last_n", |o, value| {
        let all = value < 0.0;
        set(
            &mut o.repeat_last_n,
            if all { usize::MAX } else { value as usize },
        )
    }),
    ("mirostat", |o, value| {
        set(&mut o.mirostat, (value as u32).try_into()?)
    }),
    ("mirostat_tau", |o, value| {
        set(&mut o.mirostat_tau, value as f32)
    }),
    ("mirostat_eta", |o, value| {
        set(&mut o.mirostat_eta, value as f32)
    }),
];

fn set<T>(field: &mut T, value: T) -> Result<()> {
    *field = value;
    Ok(())
}

impl SamplerOptions {
    /// Options that always take the likeliest token.
    pub fn greedy() -> Self {
        Self {
            temperature: 0.0,
            ..Self::default()
        }
    }

    /// The defaults, with what a model's `general.sampling` keys recommend. A key that is no
    /// number or is out of range is logged and passed over.
    pub fn recommended(metadata: &Metadata) -> Self {
        let mut options = Self::default();
        for (name, set) in RECOMMENDED {
            let key = format!("general.sampling.{name}");
            let mut changed = options.clone();
            let outcome = metadata.optional(&key).and_then(|value| {
                value.map_or(Ok(()), |value| set(&mut changed, value))?;
                changed.check()
            });
            match outcome {
                Ok(()) => options = changed,
                Err(error) => log::warn!("ignored {key}: {error}"),
            }
        }
        options
    }

    /// Whether the seed can change which tokens are chosen.
    pub fn is_random(&self) -> bool {
        match self.mirostat {
            Mirostat::Off => self.top_k != 1 && (self.temperature > 0.0 || self.uses_xtc()),
            _ => self.temperature > 0.0,
        }
    }

    /// Names the first option that is out of range.
    pub fn check(&self) -> Result<()> {
        let fractions = [
            ("typical_p", self.typical_p),
            ("top_p", self.top_p),
            ("min_p", self.min_p),
            ("xtc_probability", self.xtc_probability),
            ("xtc_threshold", self.xtc_threshold),
        ];
        check_range(&fractions, 0.0, 1.0, "from 0 to 1")?;
        let amounts = [
            ("temperature", self.temperature),
            ("dry_multiplier", self.dry_multiplier),
            ("dry_base", self.dry_base),
            ("mirostat_tau", self.mirostat_tau),
            ("mirostat_eta", self.mirostat_eta),
        ];
        check_range(&amounts, 0.0, f32::MAX, "a finite number, 0 or more")?;
        let factor = [("repeat_penalty", self.repeat_penalty)];
        check_range(
            &factor,
            f32::MIN_POSITIVE,
            f32::MAX,
            "a finite number above 0",
        )?;
        let offsets = [
            ("frequency_penalty", self.frequency_penalty),
            ("presence_penalty", self.presence_penalty),
        ];
        check_range(&offsets, f32::MIN, f32::MAX, "a finite number")?;

        for &(token, bias) in &self.logit_bias {
            ensure!(
                bias < f32::INFINITY,
                InvalidArgument,
                "logit_bias is {bias} for token {token}, but must be finite or minus infinity"
            );
        }
        ensure!(
            self.dry_breakers.len() <= MAX_BREAKERS,
            InvalidArgument,
            "dry_breakers has {} texts, and the limit is {MAX_BREAKERS}",
            self.dry_breakers.len()
        );
        for (index, breaker) in self.dry_breakers.iter().enumerate() {
            ensure!(
                (1..=MAX_BREAKER_BYTES).contains(&breaker.len()),
                InvalidArgument,
                "dry_breakers[{index}] has {} bytes, but must have from 1 to {MAX_BREAKER_BYTES}",
                breaker.len()
            );
        }
        Ok(())
    }

    pub(super) fn uses_xtc(&self) -> bool {
        self.xtc_probability > 0.0 && self.xtc_threshold <= 0.5
    }

    /// How many tokens the three penalties look back on, which is none if they would do nothing.
    pub(super) fn repeat_window(&self) -> usize {
        let penalties = [
            self.repeat_penalty,
            self.frequency_penalty,
            self.presence_penalty,
        ];
        let used = penalties != [1.0, 0.0, 0.0] && self.mirostat == Mirostat::Off;
        if used { self.repeat_last_n } else { 0 }
    }

    /// The same for DRY.
    pub(super) fn dry_window(&self) -> usize {
        let used = self.dry_multiplier > 0.0 && self.dry_base >= 1.0;
        if used && self.mirostat == Mirostat::Off {
            self.dry_last_n
        } else {
            0
        }
    }
}

impl TryClone for SamplerOptions {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            dry_breakers: self.dry_breakers.try_clone()?,
            logit_bias: try_copy(&self.logit_bias, "the logit bias")?,
            ..*self
        })
    }
}

fn check_range(fields: &[(&str, f32)], least: f32, most: f32, range: &str) -> Result<()> {
    for (field, value) in fields {
        ensure!(
            (least..=most).contains(value),
            InvalidArgument,
            "{field} is {value}, but must be {range}"
        );
    }
    Ok(())
}
