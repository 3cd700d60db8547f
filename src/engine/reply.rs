//! Carries a request's events to whoever pulls them, and their wishes back.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::Engine;
use super::event::Event;
use super::shared::Shared;
use crate::os::lock;

/// A request pauses when this many events wait, and goes on when half of them have been pulled.
const QUEUE_LEN: usize = 256;

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    /// Whether the last event has been queued.
    ended: bool,
    full: bool,
    paused: bool,
    cancelled: bool,
}

/// Its lock comes after all of the engine's.
#[derive(Default)]
pub(super) struct Channel {
    queue: Mutex<Queue>,
    changed: Condvar,
    engine: Weak<Shared>,
}

impl Channel {
    pub fn new(engine: &Arc<Shared>) -> Arc<Self> {
        Arc::new(Self {
            engine: Arc::downgrade(engine),
            ..Self::default()
        })
    }

    pub fn send(&self, events: impl IntoIterator<Item = Event>) {
        let mut queue = lock(&self.queue);
        for event in events {
            if let (Some(Event::Progress(_)), Event::Progress(_)) = (queue.events.back(), &event) {
                queue.events.pop_back();
            }
            queue.ended |= matches!(event, Event::Done(_));
            queue.events.push_back(event);
        }
        queue.full |= queue.events.len() >= QUEUE_LEN;
        self.changed.notify_all();
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.queue).cancelled
    }

    pub fn is_blocked(&self) -> bool {
        let queue = lock(&self.queue);
        queue.full || queue.paused
    }

    /// Sets a flag, and tells the scheduler if that is news. Raising one interrupts the pass.
    fn set(&self, flag: fn(&mut Queue) -> &mut bool, value: bool) {
        let mut queue = lock(&self.queue);
        let is_news = std::mem::replace(flag(&mut queue), value) != value && !queue.ended;
        drop(queue);
        if is_news && let Some(engine) = self.engine.upgrade() {
            engine.wake_scheduler(value);
        }
    }

    fn cancel(&self) {
        self.set(|queue| &mut queue.cancelled, true);
    }

    fn wait_while(
        &self,
        timeout: Duration,
        condition: impl FnMut(&mut Queue) -> bool,
    ) -> MutexGuard<'_, Queue> {
        let waited = (self.changed).wait_timeout_while(lock(&self.queue), timeout, condition);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// The events of one request, which any thread may pull. The last is always [`Event::Done`].
///
/// A request whose events are not pulled pauses after a few hundred, and holds up no other.
/// Dropping the reply cancels the request, and waits until it has ended. As an iterator it blocks.
pub struct Reply {
    channel: Arc<Channel>,
    engine: Option<Engine>,
}

impl Reply {
    pub(super) fn new(channel: Arc<Channel>, engine: Engine) -> Self {
        Self {
            channel,
            engine: Some(engine),
        }
    }

    /// A reply that is already whole. The last event must be [`Event::Done`].
    pub(crate) fn replay(events: Vec<Event>) -> Self {
        let channel = Arc::new(Channel::default());
        *lock(&channel.queue) = Queue {
            events: events.into(),
            ended: true,
            ..Queue::default()
        };
        Self {
            channel,
            engine: None,
        }
    }

    /// The next event, unless none comes within `timeout` or the last has been pulled.
    pub fn next_within(&self, timeout: Duration) -> Option<Event> {
        let is_waiting = |queue: &mut Queue| queue.events.is_empty() && !queue.ended;
        let mut queue = self.channel.wait_while(timeout, is_waiting);
        let event = queue.events.pop_front();
        if queue.full && queue.events.len() <= QUEUE_LEN / 2 {
            drop(queue);
            self.channel.set(|queue| &mut queue.full, false);
        }
        event
    }

    /// Whether the last event has been pulled.
    pub fn is_over(&self) -> bool {
        let queue = lock(&self.channel.queue);
        queue.ended && queue.events.is_empty()
    }

    /// Ends the request soon. The events before that can still be pulled.
    pub fn cancel(&self) {
        self.channel.cancel();
    }

    /// Stops work on this request until [`Self::resume`]. Others may take its place in the cache.
    pub fn pause(&self) {
        self.channel.set(|queue| &mut queue.paused, true);
    }

    /// Goes on after [`Self::pause`], with the same text.
    pub fn resume(&self) {
        self.channel.set(|queue| &mut queue.paused, false);
    }

    pub(crate) fn canceller(&self) -> Canceller {
        Canceller(Arc::clone(&self.channel))
    }
}

impl Iterator for Reply {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.next_within(Duration::MAX)
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.cancel();
        if (self.engine.as_ref()).is_some_and(|engine| !engine.shared().is_scheduler()) {
            drop(self.channel.wait_while(Duration::MAX, |queue| !queue.ended));
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("is_over", &self.is_over())
            .finish_non_exhaustive()
    }
}

/// Cancels a reply that someone else holds. It never waits, and keeps no engine alive.
#[derive(Clone)]
pub(crate) struct Canceller(Arc<Channel>);

impl Canceller {
    pub fn cancel(&self) {
        self.0.cancel();
    }
}
