//! A chat that keeps its history.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::Chat;
use super::history::History;
use super::layout::unanswered_calls;
use super::options::{CacheUse, ChatOptions, Settings};
use super::request::{check_message, parse_messages};
use super::turn::{Claim, State, Turn};
use crate::engine::{Canceller, Done, Engine, Event, Finish, Reply, Request};
use crate::error::{
    Result, TryClone, ensure, error, excerpt, try_clone_each, try_format, try_string,
};
use crate::os::lock;
use crate::sample::{Sampler, SamplerOptions};
use crate::text::{Message, json};

/// Messages, and the means to add to them: send one, and pull the reply's events.
///
/// Any thread may call it. While a reply runs, whatever would change the history fails with
/// [`Busy`](crate::ErrorKind::Busy). A turn joins the history just before its last event can be
/// pulled, unless it fails or is cancelled before it says anything.
pub struct Conversation {
    pub(super) state: Arc<Mutex<State>>,
    /// Locked while a turn starts, so that a cancel cannot miss it.
    running: Mutex<Option<Canceller>>,
}

impl Conversation {
    /// Starts a conversation, which has only its system message.
    pub fn new(engine: &Engine, options: &ChatOptions) -> Result<Self> {
        let mut state = State {
            chat: Chat::new(engine, options)?,
            messages: History::default(),
            last: None,
            is_busy: false,
        };
        set_system(&mut state.messages, options)?;
        Ok(Self {
            state: Arc::new(Mutex::new(state)),
            running: Mutex::default(),
        })
    }

    /// Sends the user's message.
    pub fn send(&self, text: &str) -> Result<Reply> {
        self.start(|state| {
            state.messages.ensure_room(text.len())?;
            state
                .messages
                .push(Message::new("user", try_string(text)?))?;
            Ok(state.chat.defaults.clone())
        })
    }

    /// Sends a request in the shape of OpenAI's chat completions. Its messages are added to the
    /// history, and its other fields hold for this turn.
    pub fn send_json(&self, request: &str) -> Result<Reply> {
        self.start(|state| {
            let request = state.chat.read(request)?;
            ensure!(
                request.choices == 1,
                InvalidArgument,
                "n must be 1 in a conversation"
            );
            for message in request.messages {
                state.messages.push(message)?;
            }
            state.messages.ensure_room(0)?;
            if !request.settings.prompt.continue_last {
                ensure_reply_is_due(&state.messages)?;
            }
            Ok(Arc::new(request.settings))
        })
    }

    /// Adds the result of one of the last reply's calls. Call [`Self::respond`] after the last.
    pub fn add_tool_result(&self, call_id: &str, result: &str) -> Result<()> {
        self.change(|state| {
            ensure!(
                unanswered_calls(&state.messages)?.any(|id| id == call_id),
                InvalidArgument,
                "the last reply has no call {:?} that waits for a result",
                excerpt(call_id)
            );
            state.messages.ensure_room(result.len())?;
            state.messages.push(Message::tool_result(
                try_string(call_id)?,
                try_string(result)?,
            ))
        })
    }

    /// Replies to the history as it stands. After tool results, the turn keeps its settings, but
    /// not a `tool_choice` of its own, which would force calls for ever.
    pub fn respond(&self) -> Result<Reply> {
        self.start(|state| {
            ensure_reply_is_due(&state.messages)?;
            let defaults = &state.chat.defaults;
            let has_results = state
                .messages
                .last()
                .is_some_and(|last| last.role == "tool");
            let Some(last) = state.last.take().filter(|_| has_results) else {
                return Ok(defaults.clone());
            };
            let mut settings = last.settings.try_clone()?;
            settings.tool_choice = defaults.tool_choice.try_clone()?;
            settings.prompt.continue_last = false;
            Ok(Arc::new(settings))
        })
    }

    /// Replaces the text of a user's message or a tool's result, drops all that follows it, and
    /// replies. `index` is its place in [`Self::history`].
    pub fn edit(&self, index: usize, text: &str) -> Result<Reply> {
        self.start(|state| {
            let len = state.messages.len();
            let history = state.messages.clone();
            let message = history.get(index).ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "there is no message {index} in a history of {len}"
                )
            })?;
            ensure!(
                matches!(&*message.role, "user" | "tool"),
                InvalidArgument,
                "message {index} has the role {:?}, and only a user's or a tool's can be edited",
                message.role
            );
            state.messages.truncate(index)?;
            state.messages.ensure_room(text.len())?;
            state.messages.push(Message {
                content: try_string(text)?,
                ..message.try_clone()?
            })?;
            ensure_reply_is_due(&state.messages)?;
            Ok(state.chat.defaults.clone())
        })
    }

    /// Replaces the last reply, with that turn's settings and a new seed, unless one is given. The
    /// answer cache is never read.
    pub fn regenerate(&self, seed: Option<u64>) -> Result<Reply> {
        self.start(|state| {
            ensure!(
                state
                    .messages
                    .last()
                    .is_some_and(|last| last.role == "assistant"),
                InvalidArgument,
                "there is no reply to regenerate: the last message is not the assistant's"
            );
            state.messages.truncate(state.messages.len() - 1)?;
            if let Some(prefill) = state.last.as_ref().and_then(|last| last.prefill.as_ref()) {
                state.messages.push(prefill.try_clone()?)?;
            }
            let mut settings = state.last_settings().try_clone()?;
            settings.sampler.seed = seed;
            if settings.reply.cache == CacheUse::Normal {
                settings.reply.cache = CacheUse::Refresh;
            }
            Ok(Arc::new(settings))
        })
    }

    /// Computes the system prompt, the tools and the history ahead of the next message.
    ///
    /// The reply has only progress and its last event. A message may be sent before that, but
    /// dropping the reply cancels the work.
    pub fn prepare(&self) -> Result<Reply> {
        let State { chat, messages, .. } = self.snapshot();
        let prompt = chat.layout(&chat.defaults)?.ahead(&messages)?;
        if prompt.is_empty() {
            let done = Done {
                finish: Finish::MaxTokens,
                ..Done::default()
            };
            return Ok(Reply::replay(vec![Event::Done(done)]));
        }
        let mut request = Request::new(prompt, Sampler::new(&SamplerOptions::greedy())?);
        request.max_tokens = 0;
        request.priority = chat.defaults.reply.priority;
        chat.engine.submit(request)
    }

    /// Stops the reply that is running, if there is one. The conversation is busy until that
    /// reply's last event can be pulled.
    pub fn cancel(&self) {
        if let Some(reply) = &*lock(&self.running) {
            reply.cancel();
        }
    }

    /// The messages, without those of a turn that is still running.
    pub fn history(&self) -> Result<Vec<Message>> {
        try_clone_each(&*self.snapshot().messages)
    }

    /// [`Self::history`] as a request's `messages`.
    pub fn history_json(&self) -> Result<String> {
        to_json(&self.snapshot().messages)
    }

    /// The number of messages.
    pub fn len(&self) -> usize {
        lock(&self.state).messages.len()
    }

    /// Whether there is no message, not even the system's.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Replaces every message, the system's too.
    pub fn set_history(&self, mut messages: Vec<Message>) -> Result<()> {
        messages.iter_mut().try_for_each(check_message)?;
        let messages = History::new(messages)?;
        self.rewrite(|history| {
            *history = messages;
            Ok(())
        })
    }

    /// [`Self::set_history`] from a request's `messages`.
    pub fn set_history_json(&self, messages: &str) -> Result<()> {
        self.set_history(parse_messages(messages)?)
    }

    /// Adds a message without asking for a reply. Its role must be one that a request can have.
    pub fn add_message(&self, mut message: Message) -> Result<()> {
        self.change(|state| {
            state.messages.ensure_room(message.bytes())?;
            check_message(&mut message)?;
            let is_result = message.role == "tool";
            state.messages.push(message)?;
            state.last.take_if(|_| !is_result);
            Ok(())
        })
    }

    /// Keeps the first `len` messages.
    pub fn truncate(&self, len: usize) -> Result<()> {
        self.rewrite(|history| history.truncate(len))
    }

    /// Starts over, with only the system message.
    pub fn clear(&self) -> Result<()> {
        self.rewrite(|history| {
            let system = history.iter().take_while(|first| first.role == "system");
            history.truncate(system.count())
        })
    }

    /// Changes the options for later turns. A `system` that is given replaces the system message.
    pub fn set_options(&self, options: &ChatOptions) -> Result<()> {
        let engine = lock(&self.state).chat.engine.clone();
        let chat = Chat::new(&engine, options)?;
        self.change(|state| {
            set_system(&mut state.messages, options)?;
            (state.chat, state.last) = (chat, None);
            Ok(())
        })
    }

    pub(super) fn snapshot(&self) -> State {
        lock(&self.state).clone()
    }

    fn change(&self, change: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
        let mut state = lock(&self.state);
        state.ensure_idle()?;
        change(&mut state)
    }

    fn rewrite(&self, change: impl FnOnce(&mut History) -> Result<()>) -> Result<()> {
        self.change(|state| {
            change(&mut state.messages)?;
            state.last = None;
            Ok(())
        })
    }

    /// `ask` changes a copy of the state into what is to be answered, and gives the settings.
    fn start(&self, ask: impl FnOnce(&mut State) -> Result<Arc<Settings>>) -> Result<Reply> {
        let mut running = lock(&self.running);
        let (claim, mut draft) = Claim::new(&self.state)?;
        let settings = ask(&mut draft)?;
        let turn = Turn::new(claim, &draft, settings.clone())?;
        let reply = draft.chat.start(&draft.messages, &settings, Some(turn))?;
        *running = Some(reply.canceller());
        Ok(reply)
    }
}

impl fmt::Debug for Conversation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Conversation")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.cancel();
    }
}

pub(super) fn to_json(messages: &[Message]) -> Result<String> {
    try_format!("{}", json::written(messages))
}

fn set_system(history: &mut History, options: &ChatOptions) -> Result<()> {
    match options.system.try_clone()? {
        Some(text) => history.set_system(Message::new("system", text)),
        None => Ok(()),
    }
}

fn ensure_reply_is_due(messages: &[Message]) -> Result<()> {
    if let Some(id) = unanswered_calls(messages)?.next() {
        return Err(error!(
            InvalidArgument,
            "the call {:?} has no result yet",
            excerpt(id)
        ));
    }
    ensure!(
        messages.last().is_some_and(|last| last.role != "assistant"),
        InvalidArgument,
        "there is no new message to reply to"
    );
    Ok(())
}
