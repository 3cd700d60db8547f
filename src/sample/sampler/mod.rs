//! The chain from logits to a token, and what it remembers of a reply.

#[cfg(test)]
mod distributions;
#[cfg(test)]
mod naive;
#[cfg(test)]
mod tests;

use super::candidates::Candidates;
use super::constraint::Matcher;
use super::logits::Logits;
use super::penalties::Penalties;
use super::{Constraint, Mirostat, SamplerOptions, mirostat, random};
use crate::Token;
use crate::error::{Result, TryClone, ensure, try_copy, try_with_capacity};
use crate::os::DefaultFloatMode;
use crate::text::Tokenizer;

/// Chooses the tokens of one reply, in turn.
///
/// A token depends only on the options, the logits, the tokens before it, the seed, the choice and
/// its own index in the reply. Without a constraint, only the first call allocates.
#[derive(Clone, Debug)]
pub struct Sampler {
    options: SamplerOptions,
    seed: u64,
    choice: u32,
    index: u64,
    /// The options' biases and the bans, in token order, with no token twice.
    biases: Vec<(Token, f32)>,
    penalties: Penalties,
    /// Mirostat's limit on surprise.
    surprise_limit: f64,
    candidates: Candidates,
    /// The constraint in force, and the reply's place in it.
    constraint: Option<(Constraint, Matcher)>,
}

impl Sampler {
    /// Makes a sampler, or names the option that is out of range.
    pub fn new(options: &SamplerOptions) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        options.check()?;
        Self::without_biases(options)?.with_biases(options.logit_bias.iter().copied())
    }

    fn without_biases(options: &SamplerOptions) -> Result<Self> {
        Ok(Self {
            options: options.try_clone()?,
            seed: options.seed.unwrap_or_else(random::fresh_seed),
            choice: 0,
            index: 0,
            biases: Vec::new(),
            penalties: Penalties::default(),
            surprise_limit: mirostat::first_limit(options),
            candidates: Candidates::default(),
            constraint: None,
        })
    }

    /// What cloning and resetting would give, without copying the history.
    pub(crate) fn fresh_copy(&self) -> Result<Self> {
        let mut copy = Self::without_biases(&self.options)?.with_choice(self.choice);
        copy.biases = try_copy(&self.biases, "the logit bias")?;
        copy.penalties.dry = self.penalties.dry.fresh_copy()?;
        copy.constrain(self.constraint.as_ref().map(|(constraint, _)| constraint))?;
        Ok(copy)
    }

    /// Fits the sampler to a vocabulary: bans the tokens that its file suppresses, finds DRY's
    /// breakers, and checks the tokens of the logit bias.
    pub fn with_tokenizer(mut self, tokenizer: &Tokenizer) -> Result<Self> {
        for &(token, _) in &self.options.logit_bias {
            (tokenizer.piece(token)).map_err(|error| error.about("logit_bias"))?;
        }
        if self.options.dry_window() > 0 {
            (self.penalties.dry).find_breakers(&self.options.dry_breakers, tokenizer)?;
        }
        self.with_banned(tokenizer.suppressed_tokens())
    }

    /// Selects one of several independent replies that share a seed. The default is 0.
    #[must_use]
    pub fn with_choice(self, choice: u32) -> Self {
        Self { choice, ..self }
    }

    /// Never chooses `tokens`, nor those that were banned before.
    pub fn with_banned(self, tokens: &[Token]) -> Result<Self> {
        self.with_biases(tokens.iter().map(|&token| (token, f32::NEG_INFINITY)))
    }

    fn with_biases(self, more: impl ExactSizeIterator<Item = (Token, f32)>) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        let mut biases = try_with_capacity(self.biases.len() + more.len(), "the logit bias")?;
        biases.extend(self.biases.iter().copied().chain(more));
        biases.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        biases.dedup_by(|later, kept| {
            if later.0 == kept.0 {
                kept.1 = (kept.1 + later.1).min(f32::MAX);
            }
            later.0 == kept.0
        });
        Ok(Self { biases, ..self })
    }

    /// The options that the sampler was made with.
    pub fn options(&self) -> &SamplerOptions {
        &self.options
    }

    /// The current reply's seed, which reproduces it.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Starts a new reply with no history, and with a new seed unless the options gave one. A
    /// constraint in force starts again.
    pub fn reset(&mut self) {
        self.index = 0;
        self.seed = self.options.seed.unwrap_or_else(random::fresh_seed);
        self.penalties.clear();
        self.surprise_limit = mirostat::first_limit(&self.options);
        if let Some((constraint, matcher)) = &mut self.constraint {
            *matcher = constraint.start();
        }
    }

    /// Makes the tokens from now on follow `constraint` from its beginning. `None` frees them.
    ///
    /// Tokens that end generation are then allowed only where the text is a whole match.
    pub fn constrain(&mut self, constraint: Option<&Constraint>) -> Result<()> {
        match constraint {
            Some(constraint) => self.constrain_after(constraint, &[])?,
            None => self.constraint = None,
        }
        Ok(())
    }

    /// The same, when the grammar's first bytes are already `written`. An error changes nothing.
    pub(crate) fn constrain_after(
        &mut self,
        constraint: &Constraint,
        written: &[u8],
    ) -> Result<()> {
        let mut matcher = constraint.start();
        matcher.advance_over(written)?;
        self.constraint = Some((constraint.clone(), matcher));
        Ok(())
    }

    /// Whether the text is a whole match of the constraint, or there is none. A reply that stops
    /// while this is false was cut off.
    pub fn is_complete(&self) -> bool {
        (self.constraint.as_ref()).is_none_or(|(_, matcher)| matcher.is_complete())
    }

    /// Whether the constraint is known to allow only an end token, which saves decoding for it.
    pub fn must_end(&self) -> bool {
        (self.constraint.as_ref()).is_some_and(|(_, matcher)| matcher.must_end())
    }

    /// Replaces the tokens that the penalties and DRY look back on. Give it the prompt.
    pub fn set_history(&mut self, tokens: &[Token]) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        self.penalties.set_history(tokens, &self.options)
    }

    /// Chooses and accepts the reply's next token, given a logit for each token of the vocabulary.
    ///
    /// A logit of minus infinity bans its token, and ties go to the lower token. NaN, plus
    /// infinity or a ban on every token is an error, which leaves the sampler as it was.
    pub fn sample(&mut self, logits: &[f32]) -> Result<Token> {
        let _floats = DefaultFloatMode::enter();
        self.penalties.reserve(1, &self.options)?;
        let (token, surprise_limit) = self.choose(logits)?;
        self.accept(token)?;
        self.surprise_limit = surprise_limit;
        Ok(token)
    }

    /// Takes a token that was chosen some other way as the reply's next one. One that the
    /// constraint forbids is an error, which leaves the sampler as it was.
    pub fn accept(&mut self, token: Token) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        self.penalties.reserve(1, &self.options)?;
        if let Some((_, matcher)) = &mut self.constraint {
            matcher.advance(token)?;
        }
        self.penalties.push(token, &self.options);
        self.index = self.index.wrapping_add(1);
        Ok(())
    }

    /// Gives a token, and Mirostat's limit after it.
    fn choose(&mut self, raw: &[f32]) -> Result<(Token, f64)> {
        let (options, candidates) = (&self.options, &mut self.candidates);
        if let Some(&(token, _)) = options.logit_bias.iter().max_by_key(|bias| bias.0) {
            ensure!(
                (token as usize) < raw.len(),
                InvalidArgument,
                "logit_bias: token {token} is outside the vocabulary of {} tokens",
                raw.len()
            );
        }
        let mut logits = Logits {
            raw,
            biases: &self.biases,
            ..Logits::default()
        };
        if let Some((_, matcher)) = &mut self.constraint {
            logits.mask = Some(matcher.allowed(raw.len())?);
        }
        logits.penalized = self.penalties.apply(&logits, options);
        let mut best = logits.likeliest()?;

        let (temperature, limit) = (options.temperature, self.surprise_limit);
        let steers = options.mirostat != Mirostat::Off;
        let may_drop_best = !steers && (options.typical_p < 1.0 || options.uses_xtc());
        if temperature == 0.0 && !may_drop_best {
            return Ok((best.token, limit));
        }
        candidates.reserve(options, raw.len())?;
        let [for_token, for_xtc] = random::uniforms(self.seed, self.choice, self.index);
        if steers {
            mirostat::select(candidates, &logits, best, limit, options);
            let (drawn, probability) = candidates.draw(best, temperature, for_token);
            return Ok((
                drawn.token,
                mirostat::next_limit(limit, probability, options),
            ));
        }
        best = candidates.select(&logits, best, options);
        if options.uses_xtc() && for_xtc < options.xtc_probability.into() {
            best = candidates.exclude_top_choices(best, options.xtc_threshold);
        }
        if temperature > 0.0 {
            (best, _) = candidates.draw(best, temperature, for_token);
        }
        Ok((best.token, limit))
    }
}
