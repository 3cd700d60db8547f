//! Lets passes use a team one at a time, first come first served.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::os::lock;

/// How often a pass that waits looks whether it is still wanted.
const PATIENCE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Turns {
    queue: Mutex<Queue>,
    moved: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The first has the turn.
    tickets: VecDeque<u64>,
    issued: u64,
}

impl Turns {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.queue)
    }

    /// So that this many can queue without allocating.
    pub fn make_room(&self, users: usize) {
        self.queue().tickets.reserve(users);
    }

    /// Takes a place at the back, which must be given up with [`Self::leave`].
    pub fn join(&self) -> u64 {
        let mut queue = self.queue();
        let ticket = queue.issued;
        queue.issued += 1;
        queue.tickets.push_back(ticket);
        ticket
    }

    /// Whether the ticket's turn came before `gives_up` held.
    pub fn wait(&self, ticket: u64, gives_up: impl Fn() -> bool) -> bool {
        let mut queue = self.queue();
        while !gives_up() {
            if queue.tickets.front() == Some(&ticket) {
                return true;
            }
            let woken = self.moved.wait_timeout(queue, PATIENCE);
            queue = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        false
    }

    pub fn is_next(&self, ticket: u64) -> bool {
        self.queue().tickets.front() == Some(&ticket)
    }

    pub fn leave(&self, ticket: u64) {
        let mut queue = self.queue();
        queue.tickets.retain(|&other| other != ticket);
        if !queue.tickets.is_empty() {
            self.moved.notify_all();
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.queue().tickets.len()
    }
}
