//! The events of a reply, as the host sees them.

use std::ffi::c_char;

use super::args::Terminated;
use super::model::QUIPU_TOKEN_NONE;
use super::quipu_token;
use super::sized::{self, growable};
use super::summary::{finish_code, quipu_finish};
use crate::error::{Result, try_collect, try_push};
use crate::{Event, Text, ToolCall};

/// One of the QUIPU_EVENT_ kinds. Later versions may add kinds, which you should skip.
pub type quipu_event_kind = u32;

/// Nothing came in time.
pub const QUIPU_EVENT_NONE: quipu_event_kind = 0;
/// More of the prompt is computed.
pub const QUIPU_EVENT_PROGRESS: quipu_event_kind = 1;
/// More of the reply.
pub const QUIPU_EVENT_TEXT: quipu_event_kind = 2;
/// More of the model's reasoning, which is not part of the reply's text.
pub const QUIPU_EVENT_REASONING: quipu_event_kind = 3;
/// A whole call of one of your tools.
pub const QUIPU_EVENT_TOOL_CALL: quipu_event_kind = 4;
/// The last event. Every reply has exactly one, however it ends.
pub const QUIPU_EVENT_DONE: quipu_event_kind = 5;

/// What quipu_reply_next gives. The fields that do not suit its kind are 0, and such texts are "".
/// The reply owns all that it points to, which lasts until your next pull from the reply.
#[repr(C)]
pub struct quipu_event {
    /// How many bytes the library filled. It zeroes the rest.
    pub struct_size: u32,
    pub kind: quipu_event_kind,
    /// TEXT and REASONING: whole characters. It may be empty.
    pub text: *const c_char,
    pub text_len: usize,
    /// TEXT and REASONING: the tokens chosen since the last event. A chat leaves out those of a tool
    /// call, and those that follow its last text, such as the end token.
    pub tokens: *const quipu_token,
    pub token_count: usize,
    /// One for each token, if you asked for them, and otherwise NULL.
    pub log_probabilities: *const f32,
    /// For each token, a row of the `top_count` that were likeliest, from the first. Where fewer
    /// were possible, it is filled up with QUIPU_TOKEN_NONE.
    pub top_tokens: *const quipu_token,
    /// Their log-probabilities.
    pub top_log_probabilities: *const f32,
    pub top_count: usize,
    /// TOOL_CALL: what to give quipu_conversation_add_tool_result. A call's three texts last until
    /// you free the reply.
    pub call_id: *const c_char,
    pub call_id_len: usize,
    pub tool_name: *const c_char,
    pub tool_name_len: usize,
    /// A JSON object.
    pub arguments: *const c_char,
    pub arguments_len: usize,
    /// PROGRESS: the tokens in the prompt.
    pub prompt_total: usize,
    /// How many of those are done.
    pub prompt_done: usize,
    /// How many of those were found in the cache.
    pub prompt_reused: usize,
    /// DONE: why the reply ended. quipu_reply_get_summary tells more.
    pub finish: quipu_finish,
    pub reserved: u32,
}

growable!(quipu_event {
    kind,
    text,
    text_len,
    tokens,
    token_count,
    log_probabilities,
    top_tokens,
    top_log_probabilities,
    top_count,
    call_id,
    call_id_len,
    tool_name,
    tool_name_len,
    arguments,
    arguments_len,
    prompt_total,
    prompt_done,
    prompt_reused,
    finish,
    reserved,
});

impl Default for quipu_event {
    fn default() -> Self {
        let empty = c"".as_ptr();
        Self {
            kind: QUIPU_EVENT_NONE,
            text: empty,
            call_id: empty,
            tool_name: empty,
            arguments: empty,
            ..sized::zeroed()
        }
    }
}

/// What a reply's events point to.
#[derive(Default)]
pub(super) struct Lent {
    text: Terminated,
    tokens: Vec<quipu_token>,
    log_probabilities: Vec<f32>,
    top_tokens: Vec<quipu_token>,
    top_log_probabilities: Vec<f32>,
    calls: Vec<[Terminated; 3]>,
}

impl Lent {
    pub fn event(&mut self, event: Event) -> Result<quipu_event> {
        Ok(match event {
            Event::Progress(progress) => quipu_event {
                kind: QUIPU_EVENT_PROGRESS,
                prompt_total: progress.total,
                prompt_done: progress.done,
                prompt_reused: progress.reused,
                ..Default::default()
            },
            Event::Text(text) => self.text(QUIPU_EVENT_TEXT, text)?,
            Event::Reasoning(text) => self.text(QUIPU_EVENT_REASONING, text)?,
            Event::ToolCall(call) => self.call(&call)?,
            Event::Done(done) => quipu_event {
                kind: QUIPU_EVENT_DONE,
                finish: finish_code(done.finish),
                ..Default::default()
            },
        })
    }

    fn text(&mut self, kind: quipu_event_kind, text: Text) -> Result<quipu_event> {
        self.text.clear();
        self.text.push(&text.text)?;
        self.tokens = text.tokens;
        let odds = &text.log_probabilities;
        let top_count = odds.iter().map(|odds| odds.top.len()).max().unwrap_or(0);
        let top = odds
            .iter()
            .flat_map(|odds| (0..top_count).map(|rank| odds.top.get(rank)));
        let chosen = odds.iter().map(|odds| Ok(odds.chosen.value));
        let tokens = top
            .clone()
            .map(|top| Ok(top.map_or(QUIPU_TOKEN_NONE, |top| top.token)));
        let values = top.map(|top| Ok(top.map_or(f32::NEG_INFINITY, |top| top.value)));
        self.log_probabilities = try_collect(chosen, "log-probabilities")?;
        self.top_tokens = try_collect(tokens, "log-probabilities")?;
        self.top_log_probabilities = try_collect(values, "log-probabilities")?;
        Ok(quipu_event {
            kind,
            text: self.text.as_ptr(),
            text_len: self.text.len(),
            tokens: start(&self.tokens),
            token_count: self.tokens.len(),
            log_probabilities: start(&self.log_probabilities),
            top_tokens: start(&self.top_tokens),
            top_log_probabilities: start(&self.top_log_probabilities),
            top_count,
            ..Default::default()
        })
    }

    fn call(&mut self, call: &ToolCall) -> Result<quipu_event> {
        let texts = [
            Terminated::new(&call.id)?,
            Terminated::new(&call.name)?,
            Terminated::new(&call.arguments)?,
        ];
        try_push(&mut self.calls, texts, "tool calls")?;
        let [id, name, arguments] = &self.calls[self.calls.len() - 1];
        Ok(quipu_event {
            kind: QUIPU_EVENT_TOOL_CALL,
            call_id: id.as_ptr(),
            call_id_len: id.len(),
            tool_name: name.as_ptr(),
            tool_name_len: name.len(),
            arguments: arguments.as_ptr(),
            arguments_len: arguments.len(),
            ..Default::default()
        })
    }
}

fn start<T>(items: &[T]) -> *const T {
    if items.is_empty() {
        std::ptr::null()
    } else {
        items.as_ptr()
    }
}
