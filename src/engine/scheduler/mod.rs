//! The thread that runs an engine's requests.

mod job;
mod seating;
mod step;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::event::Finish;
use super::shared::{Control, Shared, guarded};
use crate::error::{Error, Result, error};
use crate::os::{DefaultFloatMode, new_thread};
pub(super) use job::{Client, Job};
use seating::Seat;

/// Hands a job to the scheduler, which the first one starts.
pub(super) fn enqueue(shared: &Arc<Shared>, job: Job) -> Result<()> {
    // Apart from the rest, so that a refused job's responder is not dropped under the lock.
    shared.change(|control| start(shared, control))?;
    match shared.change(|control| admit(shared, control, job)) {
        Some(_) => Err(no_room()),
        None => Ok(()),
    }
}

fn no_room() -> Error {
    error!(
        OutOfMemory,
        "cannot allocate more memory for the requests that wait"
    )
}

/// Gives the job back if there is no memory for it.
fn admit(shared: &Shared, control: &mut Control, mut job: Job) -> Option<Job> {
    if control.inbox.try_reserve(1).is_err() {
        return Some(job);
    }
    (job.cancels, job.dismissals) = (control.cancels, control.dismissals);
    if job.is_request() {
        control.requests += 1;
        if !control.calling
            && control
                .urgency
                .is_some_and(|running| job.priority > running)
        {
            shared.interrupt.raise();
        }
    } else {
        control.ahead += 1;
    }
    control.inbox.push(job);
    None
}

fn start(shared: &Arc<Shared>, control: &mut Control) -> Result<()> {
    if control.thread.is_none() {
        let shared = Arc::clone(shared);
        let thread = new_thread("scheduler").spawn(move || Scheduler::new(&shared).run());
        let refused = |cause| error!(OutOfMemory, "cannot start the scheduler's thread: {cause}");
        control.thread = Some(thread.map_err(refused)?);
    }
    Ok(())
}

/// What the scheduler does next.
enum Work {
    /// Some jobs have an outcome.
    Conclude,
    /// There is no memory to take these new jobs on.
    Refuse(Vec<Job>),
    Step(Pace),
    Exit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Free,
    /// Under a rate cap, when the next tokens are due.
    Capped,
    /// Under a rate cap, when only prompts may go on.
    Resting,
}

struct Scheduler<'a> {
    shared: &'a Shared,
    /// In the order of their turns.
    jobs: Vec<Job>,
    seats: Vec<Seat>,
    /// When the last step that gave a token began.
    last_tokens: Option<Instant>,
    /// Whether the last step found nothing that it could do while the replies rest.
    stalled: bool,
    /// The most tokens of prompts in a pass. It shrinks while passes are interrupted, so that some finish.
    chunk_len: usize,
}

impl<'a> Scheduler<'a> {
    fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            jobs: Vec::new(),
            seats: Vec::new(),
            last_tokens: None,
            stalled: false,
            chunk_len: shared.limits.batch_len,
        }
    }

    fn run(mut self) {
        let _floats = DefaultFloatMode::enter();
        self.shared.scheduler.get_or_init(|| thread::current().id());
        self.shared.team.adopt_this_thread();
        loop {
            match self.wait_for_work() {
                Work::Conclude => {
                    let ended = self.jobs.extract_if(.., |job| job.outcome.is_some());
                    ended.for_each(|job| job.conclude(self.shared));
                }
                Work::Refuse(jobs) => {
                    for mut job in jobs {
                        job.outcome = Some(Err(no_room()));
                        job.conclude(self.shared);
                    }
                }
                Work::Step(pace) => {
                    if let Err(error) = guarded(|| self.step(pace)) {
                        for job in &mut self.jobs {
                            job.outcome.get_or_insert_with(|| Err(error.clone()));
                        }
                    }
                }
                Work::Exit => return,
            }
        }
    }

    fn wait_for_work(&mut self) -> Work {
        let mut control = self.shared.control();
        control.urgency = None;
        loop {
            if self.jobs.try_reserve(control.inbox.len()).is_err() {
                return Work::Refuse(std::mem::take(&mut control.inbox));
            }
            self.jobs.append(&mut control.inbox);
            for job in &mut self.jobs {
                job.check_wishes(&control);
            }
            if self.jobs.iter().any(|job| job.outcome.is_some()) {
                return Work::Conclude;
            }
            if control.closing {
                return Work::Exit;
            }
            let rest = self.rest(&control);
            let may_run = !control.paused && !control.calling && control.visitors == 0;
            let has_work = may_run && self.jobs.iter().any(|job| !job.blocked);
            let has_prompt = self
                .jobs
                .iter()
                .any(|job| !job.blocked && !job.is_replying());
            if has_work && (rest.is_none() || has_prompt && !self.stalled) {
                self.shared.interrupt.clear();
                return Work::Step(match (rest, control.token_interval) {
                    (Some(_), _) => Pace::Resting,
                    (None, Some(_)) => Pace::Capped,
                    (None, None) => Pace::Free,
                });
            }
            control = self.shared.wait(control, rest.filter(|_| has_work));
            self.stalled = false;
        }
    }

    /// How long the replies must still wait for a rate cap.
    fn rest(&self, control: &Control) -> Option<Duration> {
        let rest = control
            .token_interval?
            .saturating_sub(self.last_tokens?.elapsed());
        (!rest.is_zero()).then_some(rest)
    }
}

impl Job {
    fn check_wishes(&mut self, control: &Control) {
        let channel = self.client.as_ref().map(|client| &client.channel);
        self.blocked = channel.is_some_and(|channel| channel.is_blocked());
        let is_dismissed = self.dismissals != control.dismissals;
        let is_unwanted = channel.map_or(is_dismissed, |channel| channel.is_cancelled());
        if is_unwanted || control.closing || self.cancels != control.cancels {
            self.outcome.get_or_insert(Ok(Finish::Cancelled));
        }
    }
}
