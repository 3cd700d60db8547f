//! One request, from its submission to its last event.

use std::sync::Arc;
use std::time::Instant;

use super::admit;
use crate::Token;
use crate::cache::{Owner, PAGE_TOKENS, Use, Wanted};
use crate::engine::event::{Done, Event, Finish, Progress};
use crate::engine::machine::Machine;
use crate::engine::reply::Channel;
use crate::engine::request::{Responder, Step, Task, WhenFull, check_tokens};
use crate::engine::shared::{Shared, guarded};
use crate::engine::speculation::Drafter;
use crate::error::{Result, ensure, try_push};

/// A few tokens cost less to compute again than the extra pass that a snapshot takes.
pub(super) const WORTH_SHARING: usize = 16;

/// Whoever waits for a job's reply.
pub(in crate::engine) struct Client {
    pub responder: Box<dyn Responder>,
    pub channel: Arc<Channel>,
}

pub(in crate::engine) struct Job {
    /// A prompt that is computed ahead has none.
    pub(super) client: Option<Client>,
    pub(super) owner: Owner,
    /// The prompt, and the reply so far.
    pub(super) tokens: Vec<Token>,
    pub(super) max_tokens: usize,
    pub(super) priority: i32,
    /// The priority that it is ordered by.
    pub(super) rank: i32,
    pub(super) speculate: bool,
    pub(super) drafter: Drafter,
    when_full: WhenFull,
    /// Where snapshots are wanted, in order.
    pub(super) checkpoints: Vec<usize>,
    /// The most of the prompt that the cache has ever had.
    reached: usize,
    /// The tokens that the cache lacked after its last pass, or 0 if it is behind by more.
    pub(super) lag: usize,
    /// The tokens that it had in common with an earlier job when it joined the passes.
    pub(super) shared_len: usize,
    /// Whether it is paused, or its events are not being pulled.
    pub(super) blocked: bool,
    pub(super) cancels: u64,
    pub(super) dismissals: u64,
    pub(super) outcome: Option<Result<Finish>>,
    pub(super) done: Done,
    submitted: Instant,
    started: Option<Instant>,
    prompted: Option<Instant>,
    events: Vec<Event>,
}

impl Job {
    pub fn new(shared: &Shared, task: Task, client: Option<Client>) -> Result<Self> {
        let (len, capacity) = (task.prompt.len(), shared.limits.context_len);
        ensure!(len > 0, InvalidArgument, "the prompt has no tokens");
        ensure!(
            len <= capacity,
            ContextFull,
            "a prompt of {len} tokens does not fit in a context of {capacity}"
        );
        check_tokens(&task.prompt, &shared.model)?;
        if let WhenFull::Shift { keep } = task.when_full {
            ensure!(
                keep < capacity,
                InvalidArgument,
                "cannot keep {keep} tokens when a context of {capacity} shifts: nothing would be dropped"
            );
        }
        let mut checkpoints = task.checkpoints;
        checkpoints.retain(|&at| shared.uses_snapshots && (1..=len).contains(&at));
        checkpoints.sort_unstable();
        checkpoints.dedup();
        let mut job = Self {
            client,
            owner: shared.new_owner(),
            tokens: task.prompt,
            max_tokens: task.max_tokens,
            priority: task.priority,
            rank: task.priority,
            speculate: task.speculate,
            drafter: Drafter::default(),
            when_full: task.when_full,
            checkpoints,
            reached: 0,
            lag: 0,
            shared_len: 0,
            blocked: false,
            cancels: 0,
            dismissals: 0,
            outcome: None,
            done: Done {
                prompt_tokens: len,
                ..Done::default()
            },
            submitted: Instant::now(),
            started: None,
            prompted: None,
            events: Vec::new(),
        };
        if shared.uses_snapshots && job.max_tokens > 0 {
            // The same prompt again needs the logits of its last token.
            job.add_checkpoint(len - 1);
        }
        Ok(job)
    }

    /// A prompt that nobody waits for yet.
    fn ahead(shared: &Shared, prompt: Vec<Token>, priority: i32) -> Result<Self> {
        let task = Task {
            prompt,
            max_tokens: 0,
            priority,
            when_full: WhenFull::Stop,
            checkpoints: Vec::new(),
            speculate: false,
        };
        Self::new(shared, task, None)
    }

    pub(super) fn is_request(&self) -> bool {
        self.client.is_some()
    }

    pub(super) fn is_replying(&self) -> bool {
        self.done.generated_tokens > 0
    }

    /// The tokens that the cache may supply.
    pub(super) fn reusable(&self) -> &[Token] {
        &self.tokens[..self.tokens.len() - usize::from(self.max_tokens > 0)]
    }

    pub(super) fn wanted(&self) -> Wanted<'_> {
        Wanted {
            owner: self.owner,
            tokens: self.reusable(),
            shifted: self.done.dropped_tokens > 0,
            priority: self.rank,
        }
    }

    /// Asks for a snapshot at `len`, unless there will be one just before.
    pub(super) fn add_checkpoint(&mut self, len: usize) {
        let index = self.checkpoints.partition_point(|&at| at <= len);
        let before = self.checkpoints[..index].last();
        let is_wanted = len > 0 && before.is_none_or(|before| len - before > WORTH_SHARING);
        // A snapshot only saves time.
        if is_wanted && self.checkpoints.try_reserve(1).is_ok() {
            self.checkpoints.insert(index, len);
        }
    }

    /// Notes that the cache had `len` of its tokens without a pass.
    pub(super) fn note_reuse(&mut self, len: usize, machine: &mut Machine) {
        let is_first = self.started.is_none();
        if is_first {
            self.started = Some(Instant::now());
            for &at in self.checkpoints.iter().filter(|&&at| at <= len) {
                machine.runner.store.keep_fresh(&self.tokens[..at]);
            }
        }
        if self.prompted.is_none() && (is_first || len > self.reached) {
            self.done.reused_tokens += len - self.reached;
            machine.totals.reused += (len - self.reached) as u64;
            self.note_progress(len);
        }
    }

    /// Notes that the cache has `len` of its tokens.
    pub(super) fn note_progress(&mut self, len: usize) {
        if self.prompted.is_some() {
            return;
        }
        self.reached = self.reached.max(len);
        self.events.push(Event::Progress(Progress {
            done: self.reached,
            total: self.done.prompt_tokens,
            reused: self.done.reused_tokens,
        }));
        self.send();
        if len == self.done.prompt_tokens {
            self.prompted = Some(Instant::now());
            if self.max_tokens == 0 {
                self.outcome = Some(Ok(Finish::MaxTokens));
            }
        }
    }

    pub(super) fn send(&mut self) {
        match &self.client {
            Some(client) if !self.events.is_empty() => client.channel.send(self.events.drain(..)),
            _ => self.events.clear(),
        }
    }

    /// Appends the token that follows `logits`, and gives it unless the reply ends there.
    pub(super) fn respond(&mut self, logits: &[f32]) -> Option<Token> {
        let client = self.client.as_mut()?;
        let step = guarded(|| {
            let step = client.responder.respond(logits, &mut self.events)?;
            let is_known = (step.token as usize) < logits.len();
            ensure!(
                is_known,
                Internal,
                "token {} is outside the vocabulary",
                step.token
            );
            try_push(&mut self.tokens, step.token, "a reply's tokens")?;
            Ok(step)
        });
        match step {
            Ok(Step { token, finish }) => {
                self.done.generated_tokens += 1;
                let is_last = self.done.generated_tokens == self.max_tokens;
                self.outcome = finish.or(is_last.then_some(Finish::MaxTokens)).map(Ok);
                self.outcome.is_none().then_some(token)
            }
            Err(error) => {
                self.outcome = Some(Err(error));
                None
            }
        }
    }

    /// Ends the reply, or shifts, if its newest token does not fit in the context.
    pub(super) fn make_room(&mut self, machine: &mut Machine) {
        let capacity = machine.runner.limits.context_len;
        if self.outcome.is_some() || self.tokens.len() <= capacity {
            return;
        }
        let WhenFull::Shift { keep } = self.when_full else {
            self.outcome = Some(Ok(Finish::ContextFull));
            return;
        };
        // Only whole pages can go without computing the rest again.
        let count = match (capacity - keep).div_ceil(2) {
            half if half < PAGE_TOKENS => half,
            half => half - half % PAGE_TOKENS,
        };
        machine.shift(self.wanted(), keep, count);
        self.tokens.drain(keep..keep + count);
        self.done.dropped_tokens += count;
        self.checkpoints.retain(|&at| at <= keep);
        self.drafter.restart();
    }

    /// Sends the last events. By then the job no longer makes the context busy.
    pub(super) fn conclude(mut self, shared: &Shared) {
        let Some(Client {
            mut responder,
            channel,
        }) = self.client.take()
        else {
            return shared.change(|control| {
                control.released.push_back((self.owner, Use::Idle));
                control.ahead -= 1;
            });
        };
        let now = Instant::now();
        let (started, prompted) = (self.started.unwrap_or(now), self.prompted.unwrap_or(now));
        let (mut done, mut events) = (self.done, self.events);
        done.queue_time = started - self.submitted;
        (done.prompt_time, done.generation_time) = (prompted - started, now - prompted);
        match self.outcome.unwrap_or(Ok(Finish::Cancelled)) {
            Ok(finish) => done.finish = finish,
            Err(error) => (done.finish, done.error) = (Finish::Failed, Some(error)),
        }

        let finished = guarded(|| {
            let next = responder.finish(&mut done, &mut events);
            drop(responder);
            next
        });
        let next = finished.unwrap_or_else(|error| {
            (done.finish, done.error) = (Finish::Failed, Some(error));
            None
        });
        let next = next.filter(|_| !matches!(done.finish, Finish::Cancelled | Finish::Failed));
        let ahead = next.and_then(|prompt| Self::ahead(shared, prompt, self.priority).ok());
        shared.change(|control| {
            // The next turn will start with what is computed ahead, and not with this.
            let purpose = if ahead.is_some() {
                Use::Spare
            } else {
                Use::Idle
            };
            control.released.push_back((self.owner, purpose));
            control.requests -= 1;
            if let Some(job) = ahead.filter(|_| control.cancels == self.cancels) {
                admit(shared, control, job);
            }
        });
        channel.send(events.into_iter().chain([Event::Done(done)]));
    }
}
