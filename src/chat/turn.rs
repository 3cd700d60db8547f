//! A conversation's history, and the turn that will replace it if the reply succeeds.

use std::sync::{Arc, Mutex};

use super::Chat;
use super::options::Settings;
use crate::Token;
use crate::engine::Task;
use crate::error::{Result, ensure};
use crate::os::lock;
use crate::text::Message;

#[derive(Clone)]
pub(super) struct State {
    pub chat: Chat,
    pub messages: Vec<Message>,
    /// How the last reply was asked for, while it is still in the history.
    pub last: Option<Asked>,
    pub is_busy: bool,
}

#[derive(Clone)]
pub(super) struct Asked {
    pub settings: Settings,
    /// The start of the reply, if it was given.
    pub prefill: Option<Message>,
    pub checkpoints: Vec<usize>,
}

impl State {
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
    messages: Vec<Message>,
    asked: Asked,
    /// The messages that are in the prompt.
    kept: Vec<Message>,
    prompt: Vec<Token>,
}

impl Turn {
    pub fn new(claim: Claim, draft: &State, settings: &Settings) -> Self {
        let prefill = draft
            .messages
            .last()
            .filter(|_| settings.prompt.continue_last);
        Self {
            claim,
            chat: draft.chat.clone(),
            messages: draft.messages.clone(),
            asked: Asked {
                settings: settings.clone(),
                prefill: prefill.cloned(),
                checkpoints: Vec::new(),
            },
            kept: Vec::new(),
            prompt: Vec::new(),
        }
    }

    pub fn begin(&mut self, kept: Vec<Message>, task: &Task) {
        self.kept = kept;
        self.prompt = task.prompt.clone();
        // The engine refuses an empty prompt.
        let before_last = task.prompt.len().saturating_sub(1);
        self.asked.checkpoints = [&task.checkpoints[..], &[before_last]].concat();
    }

    fn add_reply(&self, messages: &mut Vec<Message>, mut reply: Message) {
        if let Some(prefill) = messages.pop_if(|_| self.asked.prefill.is_some()) {
            reply.content.insert_str(0, &prefill.content);
            reply.reasoning.insert_str(0, &prefill.reasoning);
        }
        messages.push(reply);
    }

    /// The next prompt will hold the reply's text, tokenized afresh and perhaps rewritten by the
    /// template. Where that differs from what was sampled, it is computed now, while the user reads.
    pub fn follow_up(&self, reply: &Message, sampled: &[Token]) -> Option<Vec<Token>> {
        let mut messages = self.kept.clone();
        self.add_reply(&mut messages, reply.clone());
        // If the template fails, the next turn will say so.
        let layout = self.chat.layout(&self.asked.settings).ok()?;
        let next = layout.before_next(&messages).ok()?;
        let computed = &sampled[..sampled.len().saturating_sub(1)];
        let rest = next.strip_prefix(&self.prompt[..]);
        let is_computed = rest.is_some_and(|rest| rest.starts_with(computed));
        let will_fit = (1..layout.longest_prompt()).contains(&next.len());
        (!is_computed && will_fit).then_some(next)
    }

    pub fn commit(mut self, reply: Message) {
        let mut messages = std::mem::take(&mut self.messages);
        self.add_reply(&mut messages, reply);
        let mut state = lock(&self.claim.0);
        state.messages = messages;
        state.last = Some(self.asked.clone());
    }
}
