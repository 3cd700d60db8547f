//! What an engine's threads share, and how they take turns.
//!
//! The machine is locked for one pass at a time, by the scheduler or by a token-level call. Between
//! passes both give way to visitors, such as a trim or a save. Its lock comes before the control's,
//! which is never held for long.

use std::collections::LinkedList;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use super::event::Progress;
use super::machine::Machine;
use super::runner::Runner;
use super::saved::{self, Layout};
use super::scheduler::Job;
use super::{ContextOptions, Stats};
use crate::backend::Limits;
use crate::cache::{Digest, Owner, Use};
use crate::error::{Result, ensure, error};
use crate::gpu::Placement;
use crate::model::Model;
use crate::os::{Interrupt, Team, lock, panics};
use crate::simd::Isa;

pub(super) struct Shared {
    pub model: Model,
    pub limits: Limits,
    pub isa: Isa,
    pub team: Team,
    /// For one token and for several, as the context was made.
    pub default_threads: (usize, usize),
    pub uses_snapshots: bool,
    /// As the machine was last left.
    place: Mutex<Arc<Place>>,
    pub rope: Digest,
    pub scheduler: OnceLock<ThreadId>,
    /// It is raised and cleared only under the control's lock, so no wish is lost.
    pub interrupt: Interrupt,
    machine: Mutex<Machine>,
    control: Mutex<Control>,
    changed: Condvar,
    owners: AtomicU64,
}

/// Where the layers are, and how that lays the cache out.
pub(super) struct Place {
    pub placement: Placement,
    pub layout: Layout,
}

impl Place {
    fn of(runner: &Runner) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            placement: runner.placement.clone(),
            layout: Layout::of(runner)?,
        }))
    }
}

#[derive(Default)]
pub(super) struct Control {
    /// Jobs that the scheduler has yet to see.
    pub inbox: Vec<Job>,
    pub thread: Option<JoinHandle<()>>,
    /// The requests that have not ended, and the prompts that are being computed ahead.
    pub requests: usize,
    pub ahead: usize,
    /// Whether a token-level call is in progress.
    pub calling: bool,
    /// The threads that wait to visit the machine.
    pub visitors: usize,
    pub paused: bool,
    pub closing: bool,
    /// Work ends when this is no longer what it began with.
    pub cancels: u64,
    /// The same, only for what is computed ahead.
    pub dismissals: u64,
    /// The highest priority in the scheduler's pass.
    pub urgency: Option<i32>,
    /// The least time between a reply's tokens.
    pub token_interval: Option<Duration>,
    pub threads: (usize, usize),
    pub adapters: Digest,
    /// Owners that are gone, with what their entries are good for. The next to lock the machine sees to it.
    /// Linked, since it grows where nothing may fail, and so must never ask for much.
    pub released: LinkedList<(Owner, Use)>,
    /// Of the decode in progress, or else the last.
    pub progress: Progress,
    /// As the machine was last left.
    pub stats: Stats,
}

/// Runs `body`, and makes an error of its panic.
pub(super) fn guarded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    panics::catch(body).unwrap_or_else(|panic| {
        let place = panic.location.unwrap_or_else(|| "an unknown place".into());
        Err(error!(Internal, "{} (at {place})", panic.cause))
    })
}

impl Shared {
    pub fn new(model: &Model, options: &ContextOptions) -> Result<Self> {
        panics::prepare();
        let team = options.team()?;
        let machine = Machine::new(model, options, &team)?;
        let runner = &machine.runner;
        let threads = (runner.threads, runner.batch_threads);
        let rotations = options.rotations(model.plan()?, runner.limits.context_len)?;
        Ok(Self {
            model: model.clone(),
            limits: runner.limits,
            isa: runner.isa,
            team,
            default_threads: threads,
            uses_snapshots: runner.store.uses_snapshots(),
            place: Mutex::new(Place::of(runner)?),
            rope: saved::rope_digest(&rotations)?,
            scheduler: OnceLock::new(),
            interrupt: runner.interrupt.clone(),
            control: Mutex::new(Control {
                threads,
                ..Control::default()
            }),
            machine: Mutex::new(machine),
            changed: Condvar::new(),
            owners: AtomicU64::new(1),
        })
    }

    pub fn place(&self) -> Arc<Place> {
        Arc::clone(&lock(&self.place))
    }

    pub fn new_owner(&self) -> Owner {
        self.owners.fetch_add(1, Ordering::Relaxed)
    }

    pub fn is_scheduler(&self) -> bool {
        self.scheduler.get() == Some(&thread::current().id())
    }

    pub fn control(&self) -> MutexGuard<'_, Control> {
        lock(&self.control)
    }

    /// Changes the control, and wakes whoever waits on it.
    pub fn change<T>(&self, change: impl FnOnce(&mut Control) -> T) -> T {
        let result = change(&mut self.control());
        self.changed.notify_all();
        result
    }

    /// Sleeps until the control may have changed, or for `timeout`.
    pub fn wait<'a>(
        &self,
        control: MutexGuard<'a, Control>,
        timeout: Option<Duration>,
    ) -> MutexGuard<'a, Control> {
        let waited = self
            .changed
            .wait_timeout(control, timeout.unwrap_or(Duration::MAX));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Has the scheduler look at its jobs again, even in mid-pass if it is `urgent`.
    pub fn wake_scheduler(&self, urgent: bool) {
        self.change(|control| {
            if urgent && !control.calling {
                self.interrupt.raise();
            }
        });
    }

    /// Takes the machine, without asking anyone to give way.
    pub fn take_turn(&self) -> Result<Turn<'_>> {
        let mut machine = lock(&self.machine);
        if self.machine.is_poisoned() {
            machine.runners().try_for_each(|runner| runner.reset())?;
            self.machine.clear_poison();
        }
        let mut control = self.control();
        for (owner, purpose) in std::mem::take(&mut control.released) {
            machine.release(owner, purpose);
        }
        for runner in machine.runners() {
            (runner.threads, runner.batch_threads) = control.threads;
        }
        Ok(Turn {
            shared: self,
            machine,
        })
    }

    /// Takes the machine after the pass in progress, which is cut short if it is `urgent`.
    pub fn visit(&self, urgent: bool) -> Result<Turn<'_>> {
        self.change(|control| {
            control.visitors += 1;
            if urgent {
                self.interrupt.raise();
            }
        });
        let turn = self.take_turn();
        self.change(|control| control.visitors -= 1);
        turn
    }

    /// Starts a token-level call, during which requests wait.
    pub fn call(&self) -> Result<Call<'_>> {
        let mut control = self.control();
        ensure!(
            control.requests == 0 && !control.calling,
            Busy,
            "the context is busy with requests or another call"
        );
        control.calling = true;
        if control.ahead > 0 {
            control.dismissals += 1;
            self.interrupt.raise();
            self.changed.notify_all();
        }
        Ok(Call {
            shared: self,
            cancels: control.cancels,
        })
    }
}

/// The machine, for one pass or one visit.
pub(super) struct Turn<'a> {
    shared: &'a Shared,
    machine: MutexGuard<'a, Machine>,
}

impl Deref for Turn<'_> {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl DerefMut for Turn<'_> {
    fn deref_mut(&mut self) -> &mut Machine {
        &mut self.machine
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.runners().for_each(|runner| runner.end_pass());
            if self.runner.placement != self.shared.place().placement
                && let Ok(place) = Place::of(&self.runner)
            {
                *lock(&self.shared.place) = place;
            }
            self.shared.control().stats = self.stats();
        }
    }
}

/// A token-level call in progress.
pub(super) struct Call<'a> {
    shared: &'a Shared,
    cancels: u64,
}

impl<'a> Call<'a> {
    /// Waits while the engine is paused or visited. It fails once the call is cancelled.
    pub fn proceed(&self) -> Result<()> {
        let mut control = self.shared.control();
        while self.must_wait(&control)? {
            control = self.shared.wait(control, None);
        }
        Ok(())
    }

    fn must_wait(&self, control: &Control) -> Result<bool> {
        ensure!(
            control.cancels == self.cancels,
            Cancelled,
            "the call was cancelled"
        );
        Ok(control.paused || control.visitors > 0)
    }

    /// Shows how far the call's tokens have come, if it was given any.
    pub fn report(&self, progress: Progress) {
        if progress.total > 0 {
            self.shared.control().progress = progress;
        }
    }

    /// Takes the machine for a pass.
    pub fn take_turn(&self) -> Result<Turn<'a>> {
        loop {
            self.proceed()?;
            let turn = self.shared.take_turn()?;
            let control = self.shared.control();
            if !self.must_wait(&control)? {
                self.shared.interrupt.clear();
                return Ok(turn);
            }
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut control = self.shared.control();
        control.calling = false;
        if control.requests + control.ahead > 0 {
            self.shared.changed.notify_all();
        }
    }
}
