//! A conversation's history, and the turn that will replace it if the reply succeeds.

use std::sync::{Arc, Mutex};

use super::Chat;
use super::history::History;
use super::options::Settings;
use crate::Token;
use crate::engine::Task;
use crate::error::{Result, TryClone, ensure, try_clone_each, try_copy, try_format, try_push};
use crate::os::lock;
use crate::text::Message;

/// A clone copies no messages or settings.
#[derive(Clone)]
pub(super) struct State {
    pub chat: Chat,
    pub messages: History,
    /// How the last reply was asked for, while it is still in the history.
    pub last: Option<Arc<Asked>>,
    pub is_busy: bool,
}

pub(super) struct Asked {
    pub settings: Arc<Settings>,
    /// The start of the reply, if it was given.
    pub prefill: Option<Message>,
    pub checkpoints: Vec<usize>,
}

impl State {
    pub fn last_settings(&self) -> &Settings {
        (self.last.as_ref()).map_or(&self.chat.defaults, |last| &last.settings)
    }

    pub fn ensure_idle(&self) -> Result<()> {
        ensure!(
            !self.is_busy,
            Busy,
            "the conversation is still replying; wait for the reply's last event, or cancel it"
        );
        Ok(())
    }
}

/// Keeps a conversation busy for as long as it lives.
pub(super) struct Claim(Arc<Mutex<State>>);

impl Claim {
    /// Also gives a copy of the state.
    pub fn new(shared: &Arc<Mutex<State>>) -> Result<(Self, State)> {
        let mut state = lock(shared);
        state.ensure_idle()?;
        state.is_busy = true;
        Ok((Self(shared.clone()), state.clone()))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.0).is_busy = false;
    }
}

/// Dropped without a commit, it leaves the history as it was.
pub(super) struct Turn {
    claim: Claim,
    chat: Chat,
    messages: History,
    asked: Asked,
    /// The messages that are in the prompt.
    kept: Vec<Message>,
    prompt: Vec<Token>,
}

impl Turn {
    pub fn new(claim: Claim, draft: &State, settings: Arc<Settings>) -> Result<Self> {
        let prefill = draft
            .messages
            .last()
            .filter(|_| settings.prompt.continue_last);
        Ok(Self {
            claim,
            chat: draft.chat.clone(),
            messages: draft.messages.clone(),
            asked: Asked {
                settings,
                prefill: prefill.map(Message::try_clone).transpose()?,
                checkpoints: Vec::new(),
            },
            kept: Vec::new(),
            prompt: Vec::new(),
        })
    }

    pub fn begin(&mut self, kept: &[Message], task: &Task) -> Result<()> {
        self.kept = try_clone_each(kept)?;
        self.prompt = try_copy(&task.prompt, "the prompt")?;
        // The engine refuses an empty prompt.
        let before_last = task.prompt.len().saturating_sub(1);
        self.asked.checkpoints = [&task.checkpoints[..], &[before_last]].concat();
        Ok(())
    }

    /// The reply as the history will have it, and how many messages it replaces.
    fn completed(&self, mut reply: Message) -> Result<(Message, usize)> {
        let Some(prefill) = &self.asked.prefill else {
            return Ok((reply, 0));
        };
        reply.content = try_format!("{}{}", prefill.content, reply.content)?;
        reply.reasoning = try_format!("{}{}", prefill.reasoning, reply.reasoning)?;
        Ok((reply, 1))
    }

    /// The next prompt will hold the reply's text, tokenized afresh and perhaps rewritten by the
    /// template. Where that differs from what was sampled, it is computed now, while the user reads.
    pub fn follow_up(&mut self, reply: &Message, sampled: &[Token]) -> Option<Vec<Token>> {
        // This only saves time. If the template fails, the next turn will say so.
        let (reply, replaced) = self.completed(reply.try_clone().ok()?).ok()?;
        let mut messages = std::mem::take(&mut self.kept);
        messages.truncate(messages.len() - replaced);
        try_push(&mut messages, reply, "the messages").ok()?;
        let layout = self.chat.layout(&self.asked.settings).ok()?;
        let next = layout.before_next(&messages).ok()?;
        let computed = &sampled[..sampled.len().saturating_sub(1)];
        let rest = next.strip_prefix(&self.prompt[..]);
        let is_computed = rest.is_some_and(|rest| rest.starts_with(computed));
        let will_fit = (1..layout.longest_prompt()).contains(&next.len());
        (!is_computed && will_fit).then_some(next)
    }

    pub fn commit(mut self, reply: Message) -> Result<()> {
        let (reply, replaced) = self.completed(reply)?;
        self.messages.truncate(self.messages.len() - replaced)?;
        self.messages.push(reply)?;
        let mut state = lock(&self.claim.0);
        state.messages = self.messages;
        state.last = Some(Arc::new(self.asked));
        Ok(())
    }
}
