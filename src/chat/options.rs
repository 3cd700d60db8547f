//! What an app can set for a chat and its replies.

use super::AnswerCache;
use super::request::MAX_JSON_BYTES;
use super::steering::ToolChoice;
use crate::error::{Result, TryClone, ensure, try_format};
use crate::sample::{Grammar, SamplerOptions};
use crate::text::{PromptOptions, Tool, room_of, room_of_fields};

/// How a request uses the answer cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheUse {
    /// Replay a stored answer, or else store the new one.
    #[default]
    Normal,
    /// Neither read nor write it.
    Bypass,
    /// Generate a new answer, and store it in place of any old one.
    Refresh,
}

/// What happens when a conversation outgrows the context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ContextPolicy {
    /// A prompt that does not fit is an error, and a reply that fills the context ends there.
    #[default]
    Fail,
    /// Whole old turns are left out of the prompt, to make room for the reply. The system prompt
    /// stays, the history keeps everything, and the reply's last event counts what was left out.
    DropOldTurns,
    /// The same, and a reply that still fills the context goes on by shifting it.
    Shift,
}

/// What shapes a reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReplyOptions {
    /// By default, the settings that the model's file recommends.
    pub sampler: Option<SamplerOptions>,
    /// The most tokens in a reply, its reasoning included.
    pub max_tokens: Option<usize>,
    /// Texts that end the reply, and are left out of it.
    pub stop: Vec<String>,
    /// The form that the reply must have, after any reasoning.
    pub grammar: Option<Grammar>,
    /// Whether a JSON Schema is also put in the system prompt, as it is by default.
    pub show_schema: bool,
    /// The most tokens of reasoning, after which the model has to answer.
    pub reasoning_budget: Option<usize>,
    /// Give each token's log-probability, and those of this many of the likeliest tokens.
    pub log_probabilities: Option<usize>,
    /// How the answer cache is used, if there is one.
    pub cache: CacheUse,
    /// Whether replies that are sampled with no given seed are cached too.
    pub cache_unseeded: bool,
    /// Requests with a higher number go first.
    pub priority: i32,
    /// Whether the context's drafts are used, as they are by default.
    pub speculate: bool,
    /// Whether special tokens are shown.
    pub special: bool,
    /// Never choose a token that ends the reply.
    pub ban_end: bool,
}

impl Default for ReplyOptions {
    fn default() -> Self {
        Self {
            sampler: None,
            max_tokens: None,
            stop: Vec::new(),
            grammar: None,
            show_schema: true,
            reasoning_budget: None,
            log_probabilities: None,
            cache: CacheUse::Normal,
            cache_unseeded: false,
            priority: 0,
            speculate: true,
            special: false,
            ban_end: false,
        }
    }
}

impl ReplyOptions {
    /// About the bytes that a copy takes.
    fn room(&self) -> usize {
        let grammar = match &self.grammar {
            Some(Grammar::JsonSchema(text) | Grammar::Regex(text) | Grammar::Gbnf(text)) => {
                text.len()
            }
            Some(Grammar::Choices(texts)) => room_of_texts(texts),
            Some(Grammar::Json | Grammar::JsonObject) | None => 0,
        };
        grammar + room_of_texts(&self.stop) + self.sampler.as_ref().map_or(0, room_of_sampler)
    }
}

impl TryClone for ReplyOptions {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            sampler: self.sampler.try_clone()?,
            stop: self.stop.try_clone()?,
            grammar: self.grammar.try_clone()?,
            ..*self
        })
    }
}

fn room_of_texts(texts: &[String]) -> usize {
    size_of_val(texts) + texts.iter().map(String::len).sum::<usize>()
}

fn room_of_sampler(options: &SamplerOptions) -> usize {
    size_of_val(&*options.logit_bias) + room_of_texts(&options.dry_breakers)
}

/// How a [`Conversation`](super::Conversation) or a [`Chat`](super::Chat) is set up.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ChatOptions {
    /// A conversation's first message. A [`Chat`](super::Chat) gives it to requests that lack one.
    pub system: Option<String>,
    /// A template's name or its Jinja source. By default, the one in the model's file.
    pub template: Option<String>,
    /// What happens when the context is full.
    pub when_full: ContextPolicy,
    /// The first tokens, which a shift keeps. By default, those of the system prompt.
    pub keep: Option<usize>,
    /// Where finished replies are kept.
    pub answer_cache: Option<AnswerCache>,
    /// Settings for every reply.
    pub reply: ReplyOptions,
    /// More of those, such as `tools` and `chat_template_kwargs`, as a request's JSON without its
    /// `messages`. They override `reply`.
    pub request: Option<String>,
    /// Whether a request may have fields that mean nothing here, as a server's clients send.
    pub ignore_unknown_fields: bool,
}

impl ChatOptions {
    /// Bounds what is about to be copied.
    pub(super) fn check_size(&self) -> Result<()> {
        let texts = [&self.system, &self.template, &self.request]
            .into_iter()
            .flatten();
        let bytes = texts.map(String::len).sum::<usize>() + self.reply.room();
        ensure!(
            bytes <= MAX_JSON_BYTES,
            InvalidArgument,
            "a chat's options have {bytes} bytes, and the limit is {MAX_JSON_BYTES}"
        );
        Ok(())
    }
}

/// Everything but the messages that decides one reply.
#[derive(Debug)]
pub(super) struct Settings {
    /// Its own `sampler` is not used.
    pub reply: ReplyOptions,
    pub sampler: SamplerOptions,
    pub choice: u32,
    pub prompt: PromptOptions,
    pub tool_choice: ToolChoice,
    pub single_call: bool,
    pub when_full: ContextPolicy,
    pub keep: Option<usize>,
}

impl Settings {
    pub fn new(options: &ChatOptions, recommended: SamplerOptions) -> Result<Self> {
        let mut reply = options.reply.try_clone()?;
        Ok(Self {
            sampler: reply.sampler.take().unwrap_or(recommended),
            reply,
            choice: 0,
            prompt: PromptOptions::default(),
            tool_choice: ToolChoice::Auto,
            single_call: false,
            when_full: options.when_full,
            keep: options.keep,
        })
    }

    /// About the bytes that a copy takes.
    pub fn room(&self) -> usize {
        let tool =
            |tool: &Tool| tool.name.len() + tool.description.len() + room_of(&tool.parameters);
        let tools: usize = self.prompt.tools.iter().map(tool).sum();
        tools
            + room_of_fields(&self.prompt.variables)
            + self.reply.room()
            + room_of_sampler(&self.sampler)
    }

    pub fn must_call(&self) -> bool {
        matches!(
            self.tool_choice,
            ToolChoice::Required | ToolChoice::Named(_)
        )
    }

    /// The settings' part of the answer cache's key, unless the cache is not to be used.
    ///
    /// It leaves out only what is known not to matter, so a new field is in it by default.
    pub fn fingerprint(&self) -> Result<Option<String>> {
        let is_random = self.sampler.is_random();
        let is_repeatable = !is_random || self.sampler.seed.is_some();
        if self.reply.cache == CacheUse::Bypass || !(is_repeatable || self.reply.cache_unseeded) {
            return Ok(None);
        }
        let mut settings = self.try_clone()?;
        settings.sampler.seed.take_if(|_| !is_random);
        settings.reply = ReplyOptions {
            cache: CacheUse::Normal,
            cache_unseeded: false,
            priority: 0,
            speculate: true,
            ..settings.reply
        };
        try_format!("{settings:?}").map(Some)
    }
}

impl TryClone for Settings {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            reply: self.reply.try_clone()?,
            sampler: self.sampler.try_clone()?,
            prompt: self.prompt.try_clone()?,
            tool_choice: self.tool_choice.try_clone()?,
            ..*self
        })
    }
}
