//! Choosing the next token from logits.
//!
//! The filters run in llama.cpp's order: top-k, top-p, min-p, then temperature. Every sum is
//! taken in a fixed order and `exp` is the `libm` crate's, so a seed gives the same tokens on
//! every platform.

mod candidates;
mod random;
#[cfg(test)]
mod tests;

use crate::Token;
use crate::error::{Result, ensure, try_filled, try_with_capacity};
use crate::os::DefaultFloatMode;
use candidates::Candidates;

/// How a [`Sampler`] chooses. The defaults are llama.cpp's.
#[derive(Clone, Debug, PartialEq)]
pub struct SamplerOptions {
    /// Divides the logits that the filters leave. 0 always takes the likeliest token.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest likeliest tokens whose probabilities add up to this. 1 keeps all.
    pub top_p: f32,
    /// Drops tokens less likely than this fraction of the likeliest. 0 keeps all.
    pub min_p: f32,
    /// `None` takes a new seed for each reply.
    pub seed: Option<u64>,
}

impl Default for SamplerOptions {
    fn default() -> Self {
        Self {
            temperature: 0.8,
            top_k: 40,
            top_p: 0.95,
            min_p: 0.05,
            seed: None,
        }
    }
}

impl SamplerOptions {
    /// Options that always take the likeliest token.
    pub fn greedy() -> Self {
        Self {
            temperature: 0.0,
            ..Self::default()
        }
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.temperature.is_finite() && self.temperature >= 0.0,
            InvalidArgument,
            "temperature is {}, but must be a finite number, 0 or more",
            self.temperature
        );
        for (field, value) in [("top_p", self.top_p), ("min_p", self.min_p)] {
            ensure!(
                (0.0..=1.0).contains(&value),
                InvalidArgument,
                "{field} is {value}, but must be from 0 to 1"
            );
        }
        Ok(())
    }
}

/// Chooses the tokens of one reply, in turn.
///
/// A token depends only on the options, the logits, the seed, the choice and its own index in the
/// reply. Only the first call for a vocabulary allocates.
#[derive(Clone, Debug)]
pub struct Sampler {
    options: SamplerOptions,
    seed: u64,
    choice: u32,
    index: u64,
    candidates: Candidates,
    banned: Vec<Token>,
    /// A copy of the logits, if some are banned.
    allowed: Vec<f32>,
}

impl Sampler {
    /// Makes a sampler, or names the option that is out of range.
    pub fn new(options: &SamplerOptions) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        options.check()?;
        Ok(Self {
            options: options.clone(),
            seed: options.seed.unwrap_or_else(random::fresh_seed),
            choice: 0,
            index: 0,
            candidates: Candidates::default(),
            banned: Vec::new(),
            allowed: Vec::new(),
        })
    }

    /// Selects one of several independent replies that share a seed. The default is 0.
    #[must_use]
    pub fn with_choice(self, choice: u32) -> Self {
        Self { choice, ..self }
    }

    /// Never chooses `tokens`, which should include the tokenizer's
    /// [`suppressed_tokens`](crate::Tokenizer::suppressed_tokens).
    pub fn with_banned(self, tokens: &[Token]) -> Result<Self> {
        let mut banned = try_with_capacity(tokens.len(), "the banned tokens")?;
        banned.extend_from_slice(tokens);
        Ok(Self { banned, ..self })
    }

    /// The current reply's seed, which reproduces it.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Starts a new reply, with a new seed unless the options gave one.
    pub fn reset(&mut self) {
        self.index = 0;
        self.seed = self.options.seed.unwrap_or_else(random::fresh_seed);
    }

    /// Chooses the reply's next token, given one logit for each token of the vocabulary.
    ///
    /// A logit of minus infinity bans its token, and ties go to the lower token. NaN, plus
    /// infinity or a ban on every token is an error, which leaves the sampler as it was.
    pub fn sample<'a>(&'a mut self, mut logits: &'a [f32]) -> Result<Token> {
        let _floats = DefaultFloatMode::enter();
        if !self.banned.is_empty() {
            if self.allowed.len() != logits.len() {
                self.allowed = try_filled(0.0, logits.len(), "the logits")?;
            }
            self.allowed.copy_from_slice(logits);
            for &token in self
                .banned
                .iter()
                .filter(|&&token| (token as usize) < logits.len())
            {
                self.allowed[token as usize] = f32::NEG_INFINITY;
            }
            logits = &self.allowed;
        }
        let best = candidates::likeliest(logits)?;
        let options = &self.options;
        let token = if options.temperature == 0.0 {
            best.token
        } else {
            self.candidates.select(logits, best, options)?;
            let uniform = random::uniform(self.seed, self.choice, self.index);
            self.candidates.draw(best, options.temperature, uniform)
        };
        self.index = self.index.wrapping_add(1);
        Ok(token)
    }
}
