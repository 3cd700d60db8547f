//! Turns messages into a prompt that fits the context.
//!
//! A prompt depends on the messages and settings alone, never on what was sampled or computed
//! before. That is why equal histories give equal replies and equal keys in the answer cache.

use std::borrow::Cow;
use std::collections::HashSet;

use super::options::{ContextPolicy, Settings};
use crate::Token;
use crate::error::{
    Result, TryClone, ensure, error, granted, ok_unless_starved, try_clone_each, try_collect,
    try_format, try_push, try_string,
};
use crate::sample::Grammar;
use crate::text::{
    ChatTemplate, EncodeOptions, Message, Prompt, PromptOptions, Tokenizer, check_json_size, json,
};

/// Dropping turns frees this share of the context for the reply, and goes in steps of that size.
const SHARE_OF_CONTEXT: usize = 4;
/// Text with more bytes than this for each token of the context is not worth rendering.
const MOST_BYTES_IN_A_TOKEN: usize = 64;
/// About what a template adds to a message.
const MARKUP_TOKENS: usize = 4;

fn might_fit(bytes: usize, capacity: usize) -> bool {
    bytes / MOST_BYTES_IN_A_TOKEN <= capacity
}

fn content_bytes(messages: &[Message]) -> usize {
    messages.iter().map(|message| message.content.len()).sum()
}

/// Refuses at once a long text that is far past the context. A shorter one is tokenized, so that its
/// error can count the tokens.
pub(super) fn check_worth_tokenizing(bytes: usize, capacity: usize) -> Result<()> {
    ensure!(
        bytes <= 1 << 20 || might_fit(bytes, capacity),
        ContextFull,
        "a prompt of {bytes} bytes does not fit in a context of {capacity} tokens"
    );
    Ok(())
}

pub(super) struct Layout<'a> {
    template: &'a ChatTemplate,
    tokenizer: &'a Tokenizer,
    capacity: usize,
    settings: &'a Settings,
    options: PromptOptions,
}

pub(super) struct Fitted<'a> {
    pub prompt: Prompt,
    /// The messages that are in it.
    pub kept: Cow<'a, [Message]>,
}

impl<'a> Layout<'a> {
    pub fn new(
        template: &'a ChatTemplate,
        tokenizer: &'a Tokenizer,
        capacity: usize,
        settings: &'a Settings,
    ) -> Result<Self> {
        let mut options = settings.prompt.try_clone()?;
        if let Some(Grammar::JsonSchema(schema)) = &settings.reply.grammar
            && settings.reply.show_schema
            && check_json_size([schema.as_bytes()], "the schema").is_ok()
        {
            let wrong = |cause| error!(InvalidArgument, "the schema is not JSON: {cause}");
            let schema = json::parse(schema.as_bytes(), wrong)?;
            options.instruction =
                try_format!("Answer in JSON that follows this schema:\n{schema}")?;
        }
        Ok(Self {
            template,
            tokenizer,
            capacity,
            settings,
            options,
        })
    }

    /// The prompt for the reply to `messages`, by the policy for a full context.
    pub fn fit<'m>(&self, messages: &'m [Message]) -> Result<Fitted<'m>> {
        let fitted = self.shorten(messages)?;
        let (len, capacity) = (fitted.prompt.tokens.len(), self.capacity);
        ensure!(
            len <= capacity,
            ContextFull,
            "the prompt has {len} tokens but the context holds {capacity}"
        );
        Ok(fitted)
    }

    /// As [`Self::fit`], but the prompt may still be too long.
    pub fn shorten<'m>(&self, messages: &'m [Message]) -> Result<Fitted<'m>> {
        match self.settings.when_full {
            ContextPolicy::Fail => self.lay_out(messages.into()),
            _ => self.drop_old_turns(messages),
        }
    }

    fn lay_out<'m>(&self, kept: Cow<'m, [Message]>) -> Result<Fitted<'m>> {
        check_worth_tokenizing(content_bytes(&kept), self.capacity)?;
        let prompt =
            (self.template).prepare_within(self.capacity, self.tokenizer, &kept, &self.options)?;
        Ok(Fitted { prompt, kept })
    }

    /// The longest prompt that leaves enough room for a reply, when turns may be dropped.
    pub fn longest_prompt(&self) -> usize {
        let room = self.capacity / SHARE_OF_CONTEXT;
        match self.settings.when_full {
            ContextPolicy::Fail => self.capacity,
            _ => self.capacity - room.min(self.settings.reply.max_tokens.unwrap_or(room)),
        }
    }

    fn drop_old_turns<'m>(&self, messages: &'m [Message]) -> Result<Fitted<'m>> {
        // A turn runs from one user's message to the next, so a call keeps its results.
        let is_start = |&at: &usize| messages[at].role == "user";
        let starts = (0..messages.len()).filter(is_start).skip(1);
        let starts = try_collect(starts.map(Ok), "the turns")?;
        let from = |start: usize| -> Result<Cow<[Message]>> {
            if start == 0 {
                return Ok(messages.into());
            }
            let system = messages[..start].iter().filter(|old| old.role == "system");
            try_clone_each(system.chain(&messages[start..])).map(Cow::Owned)
        };
        let fitting = |start: usize| -> Result<Option<Fitted>> {
            if !might_fit(content_bytes(&messages[start..]), self.capacity) {
                return Ok(None);
            }
            let fitted = self.lay_out(from(start)?)?;
            Ok((fitted.prompt.tokens.len() <= self.longest_prompt()).then_some(fitted))
        };
        if let Some(whole) = fitting(0)? {
            return Ok(whole);
        }
        // A template's error comes back when the chosen turns are rendered.
        let mut starved = Ok(());
        let first = starts.partition_point(|&start| match ok_unless_starved(fitting(start)) {
            Ok(fitted) => matches!(fitted, Some(None)),
            Err(error) => {
                starved = Err(error);
                false
            }
        });
        starved?;
        let start = match starts.get(first) {
            Some(&least) => self.next_step(messages, &starts, least)?,
            None => starts.last().copied().unwrap_or(0),
        };
        self.lay_out(from(start)?)
    }

    /// Each change of the first turn means computing the whole prompt again. So only some turns
    /// may come first, which lie a step apart and stay the same as the history grows.
    fn next_step(&self, messages: &[Message], starts: &[usize], least: usize) -> Result<usize> {
        let step = self.capacity / SHARE_OF_CONTEXT;
        let (mut since_step, mut counted) = (0, 0);
        for &start in starts {
            for message in &messages[counted..start] {
                let tokens = self
                    .tokenizer
                    .encode(&message.content, EncodeOptions::default())?;
                since_step += tokens.len() + MARKUP_TOKENS;
            }
            counted = start;
            if since_step >= step {
                if start >= least {
                    return Ok(start);
                }
                since_step = 0;
            }
        }
        Ok(least)
    }

    /// The tokens that the prompt will start with, whatever the next message says.
    pub fn before_next(&self, messages: &[Message]) -> Result<Vec<Token>> {
        let options = PromptOptions {
            continue_last: false,
            ..self.options.try_clone()?
        };
        self.template
            .prepare_history(self.tokenizer, messages, &options)
    }

    /// As much of the next prompt as the history decides.
    pub fn ahead(&self, messages: &[Message]) -> Result<Vec<Token>> {
        let next = match (unanswered_calls(messages)?.next(), messages.last()) {
            (Some(call), _) => Message::tool_result(try_string(call)?, "."),
            (None, Some(last)) if matches!(&*last.role, "user" | "tool") => {
                return Ok(self.fit(messages)?.prompt.tokens);
            }
            _ => Message::new("user", "."),
        };
        let mut messages = try_clone_each(messages)?;
        try_push(&mut messages, next, "the messages")?;
        let kept = self.fit(&messages)?.kept;
        self.before_next(&kept[..kept.len() - 1])
    }

    /// Where later prompts are likely to part from this one: after the system prompt, at the last
    /// message if it is edited, and at the reply, which the template may write differently once it is history.
    pub fn checkpoints(&self, fitted: &Fitted) -> Vec<usize> {
        let earlier = &fitted.kept[..fitted.kept.len().saturating_sub(1)];
        let earlier = self.before_next(earlier).unwrap_or_default();
        let tokens = &fitted.prompt.tokens;
        let Prompt {
            system_end,
            history_end,
            ..
        } = fitted.prompt;
        let shared = earlier.iter().zip(tokens).take_while(|(a, b)| a == b);
        let mut places = vec![system_end, shared.count(), history_end];
        places.sort();
        places.retain(|place| (1..tokens.len()).contains(place));
        places.dedup();
        places
    }
}

/// The ids of the last reply's calls that have no result yet.
pub(super) fn unanswered_calls(messages: &[Message]) -> Result<impl Iterator<Item = &str>> {
    let results = messages.iter().rev().take_while(|last| last.role == "tool");
    let (earlier, results) = messages.split_at(messages.len() - results.count());
    let calls = earlier.last().map_or(&[][..], |reply| &reply.tool_calls);
    let mut answered = HashSet::new();
    granted(answered.try_reserve(results.len()), "the calls' results")?;
    answered.extend(results.iter().map(|it| &*it.tool_call_id));
    // A result that names no call answers the one in its own place.
    let is_open = move |&(place, id): &(usize, &str)| {
        let in_order = results
            .get(place)
            .is_some_and(|r| r.tool_call_id.is_empty());
        let by_id = !id.is_empty() && answered.contains(id);
        !in_order && !by_id
    };
    let ids = calls.iter().map(|call| call.id.as_str());
    Ok(ids.enumerate().filter(is_open).map(|(_, id)| id))
}
