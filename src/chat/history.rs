//! A conversation's messages, within their limit.

use std::ops::Deref;
use std::sync::Arc;

use super::request::MAX_JSON_BYTES;
use crate::error::{Result, TryClone, ensure, try_clone_each, try_push, try_reserve};
use crate::text::Message;

const PURPOSE: &str = "the history";

/// Clones share the messages until one is changed. A change that fails changes nothing.
#[derive(Clone, Default)]
pub(super) struct History {
    messages: Arc<Vec<Message>>,
    bytes: usize,
}

impl History {
    pub fn new(messages: Vec<Message>) -> Result<Self> {
        let history = Self {
            bytes: bytes_of(&messages),
            messages: Arc::new(messages),
        };
        history.ensure_room(0).map(|()| history)
    }

    /// To be asked before a caller's text is copied. A reply joins the history whatever its size.
    pub fn ensure_room(&self, added: usize) -> Result<()> {
        let bytes = self.bytes + added;
        ensure!(
            bytes <= MAX_JSON_BYTES,
            InvalidArgument,
            "the history would have {bytes} bytes, and the limit is {MAX_JSON_BYTES}"
        );
        Ok(())
    }

    pub fn push(&mut self, message: Message) -> Result<()> {
        let added = message.bytes();
        try_push(self.unshared()?, message, PURPOSE)?;
        self.bytes += added;
        Ok(())
    }

    pub fn truncate(&mut self, len: usize) -> Result<()> {
        let (kept, dropped) = self.split_at(len.min(self.len()));
        let (len, dropped) = (kept.len(), bytes_of(dropped));
        match Arc::get_mut(&mut self.messages) {
            Some(messages) => messages.truncate(len),
            None => self.messages = Arc::new(try_clone_each(&self[..len])?),
        }
        self.bytes -= dropped;
        Ok(())
    }

    /// Replaces the first message if it is the system's, or else goes before it.
    pub fn set_system(&mut self, system: Message) -> Result<()> {
        let replaced = usize::from(self.first().is_some_and(|first| first.role == "system"));
        let bytes = self.bytes - bytes_of(&self[..replaced]) + system.bytes();
        let messages = self.unshared()?;
        try_reserve(messages, messages.len() + 1, PURPOSE)?;
        messages.drain(..replaced);
        messages.insert(0, system);
        self.bytes = bytes;
        Ok(())
    }

    fn unshared(&mut self) -> Result<&mut Vec<Message>> {
        if Arc::get_mut(&mut self.messages).is_none() {
            self.messages = Arc::new(self.messages.try_clone()?);
        }
        Ok(Arc::get_mut(&mut self.messages).expect("a new copy is not shared"))
    }
}

impl Deref for History {
    type Target = [Message];

    fn deref(&self) -> &[Message] {
        &self.messages
    }
}

fn bytes_of(messages: &[Message]) -> usize {
    messages.iter().map(Message::bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_changes_as_a_list_does_and_leaves_its_clones_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut history, mut list) = (History::default(), Vec::<Message>::new());
        for _ in 0..2000 {
            let before = rng.bool().then(|| (history.clone(), list.clone()));
            let text = "a".repeat(rng.usize(..9));
            match rng.u8(..5) {
                0 => {
                    let len = rng.usize(..list.len() + 3);
                    history.truncate(len).unwrap();
                    list.truncate(len);
                }
                1 => {
                    history.set_system(Message::new("system", &text)).unwrap();
                    list.retain(|message| message.role != "system");
                    list.insert(0, Message::new("system", text));
                }
                _ => {
                    history.push(Message::new("user", &text)).unwrap();
                    list.push(Message::new("user", text));
                }
            }
            for (history, list) in before.into_iter().chain([(history.clone(), list.clone())]) {
                let room = MAX_JSON_BYTES - bytes_of(&list);
                assert_eq!(*history, list);
                assert!(
                    history.ensure_room(room).is_ok() && history.ensure_room(room + 1).is_err()
                );
            }
        }
    }
}
