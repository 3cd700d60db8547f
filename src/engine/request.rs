//! What is asked of an engine, and who turns its logits into a reply.

use std::mem;

use super::event::{Done, Event, Finish, Text, TokenOdds};
use crate::Token;
use crate::error::{Result, ensure, try_grow};
use crate::model::Model;
use crate::sample::{MAX_TOP_LOG_PROBABILITIES, Sampler};
use crate::text::{Detokenizer, StopStrings};

/// Tokens that show nothing are given without text once there are this many.
const MAX_SILENT_TOKENS: usize = 64;

/// What happens when a reply fills the context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// It ends, with [`Finish::ContextFull`].
    #[default]
    Stop,
    /// About half of what follows the first tokens is dropped, and it goes on.
    Shift {
        /// How many tokens stay at the start, such as a system prompt's.
        keep: usize,
    },
}

/// A prompt to continue. Start from [`Request::new`] and change what you need.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request {
    /// At least one token, and no more than the context holds.
    pub prompt: Vec<Token>,
    /// Chooses the tokens. It is given the prompt as its history.
    pub sampler: Sampler,
    /// The most tokens to generate, with no limit by default. 0 only computes the prompt.
    pub max_tokens: usize,
    /// The reply ends before the first of these.
    pub stop: Vec<String>,
    /// A higher one overtakes a lower one. The default is 0.
    pub priority: i32,
    /// What happens when the reply fills the context.
    pub when_full: WhenFull,
    /// The lengths of prefixes that later prompts are likely to start with. Sliding-window and
    /// recurrent models keep snapshots there.
    pub checkpoints: Vec<usize>,
    /// Whether to use the context's drafts, if it has any, which is the default.
    pub speculate: bool,
    /// Gives each token's log-probability, with this many of the likeliest tokens.
    pub log_probabilities: Option<usize>,
    /// Shows special tokens in the text.
    pub special: bool,
    /// Goes on past end tokens.
    pub ignore_end: bool,
}

impl Request {
    /// A request with the defaults.
    pub fn new(prompt: Vec<Token>, sampler: Sampler) -> Self {
        Self {
            prompt,
            sampler,
            max_tokens: usize::MAX,
            stop: Vec::new(),
            priority: 0,
            when_full: WhenFull::Stop,
            checkpoints: Vec::new(),
            speculate: true,
            log_probabilities: None,
            special: false,
            ignore_end: false,
        }
    }

    pub(super) fn split(mut self, model: &Model) -> Result<(Task, Box<dyn Responder>)> {
        let alternatives = self.log_probabilities.unwrap_or(0);
        ensure!(
            alternatives <= MAX_TOP_LOG_PROBABILITIES,
            InvalidArgument,
            "cannot give log-probabilities for {alternatives} alternatives: the limit is {MAX_TOP_LOG_PROBABILITIES}"
        );
        if !self.stop.is_empty() {
            model.tokenizer()?;
        }
        check_tokens(&self.prompt, model)?;
        self.sampler.set_history(&self.prompt)?;
        let responder = Continuation {
            model: model.clone(),
            sampler: self.sampler,
            detokenizer: Detokenizer::new(self.special),
            stop: StopStrings::new(&self.stop)?,
            alternatives: self.log_probabilities,
            ignore_end: self.ignore_end,
            unsent: Text::default(),
        };
        let task = Task {
            prompt: self.prompt,
            max_tokens: self.max_tokens,
            priority: self.priority,
            when_full: self.when_full,
            checkpoints: self.checkpoints,
            speculate: self.speculate,
        };
        Ok((task, Box::new(responder)))
    }
}

pub(super) fn check_tokens(tokens: &[Token], model: &Model) -> Result<()> {
    let vocab_size = model.vocab_size();
    for (index, &token) in tokens.iter().enumerate() {
        ensure!(
            (token as usize) < vocab_size,
            InvalidArgument,
            "token {token} at index {index} is outside the vocabulary of {vocab_size}"
        );
    }
    Ok(())
}

/// The part of a [`Request`] that the scheduler acts on.
pub(crate) struct Task {
    pub prompt: Vec<Token>,
    pub max_tokens: usize,
    pub priority: i32,
    pub when_full: WhenFull,
    pub checkpoints: Vec<usize>,
    pub speculate: bool,
}

/// A reply's next token, and whether it is the last.
pub(crate) struct Step {
    pub token: Token,
    pub finish: Option<Finish>,
}

/// Turns logits into a reply, on the scheduler's thread. An error or a panic fails only its own
/// request. It is never rolled back, since a draft is accepted only if it equals the responder's token.
///
/// It may own an [`Engine`](super::Engine), but may not trim, save or restore.
pub(crate) trait Responder: Send {
    fn respond(&mut self, logits: &[f32], events: &mut Vec<Event>) -> Result<Step>;

    /// Comes exactly once, before `done` can be pulled. An error makes the reply a failed one.
    ///
    /// It may give a prompt that the next request is expected to start with. Unless the reply was
    /// cancelled or failed, that is computed when nothing else runs, or once such a request has come.
    /// A token-level call, a trim or a cancel ends that work.
    fn finish(&mut self, done: &mut Done, events: &mut Vec<Event>) -> Result<Option<Vec<Token>>>;
}

/// The responder of a plain [`Request`].
struct Continuation {
    model: Model,
    sampler: Sampler,
    detokenizer: Detokenizer,
    stop: StopStrings,
    alternatives: Option<usize>,
    ignore_end: bool,
    unsent: Text,
}

impl Responder for Continuation {
    fn respond(&mut self, logits: &[f32], events: &mut Vec<Event>) -> Result<Step> {
        let token = self.sampler.sample(logits)?;
        if let Some(alternatives) = self.alternatives {
            let odds = TokenOdds::of(logits, token, alternatives)?;
            self.unsent.log_probabilities.push(odds);
        }
        self.unsent.tokens.push(token);
        let (mut ends, mut sends) = (self.sampler.must_end(), true);
        if let Ok(tokenizer) = self.model.tokenizer() {
            let text = self.stop.push(self.detokenizer.push(tokenizer, token)?)?;
            try_grow(&mut self.unsent.text, text.len(), "the text")?;
            self.unsent.text.push_str(text);
            ends |= !self.ignore_end && tokenizer.ends_generation(token);
            sends = !text.is_empty() || self.unsent.tokens.len() == MAX_SILENT_TOKENS;
        }
        if sends {
            events.push(Event::Text(mem::take(&mut self.unsent)));
        }
        let stopped = self.stop.matched().map(|_| Finish::StopString);
        let finish = stopped.or(ends.then_some(Finish::EndToken));
        Ok(Step { token, finish })
    }

    fn finish(&mut self, done: &mut Done, events: &mut Vec<Event>) -> Result<Option<Vec<Token>>> {
        if self.stop.matched().is_none() {
            self.unsent.text.push_str(self.stop.finish());
            self.unsent.text.push_str(self.detokenizer.finish());
        }
        if self.unsent != Text::default() {
            events.push(Event::Text(mem::take(&mut self.unsent)));
        }
        (done.seed, done.cut_off) = (self.sampler.seed(), !self.sampler.is_complete());
        Ok(None)
    }
}
