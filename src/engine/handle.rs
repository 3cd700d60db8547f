//! The side of a context that any thread may use.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::event::Progress;
use super::reply::{Channel, Reply};
use super::request::{Request, Responder, Task};
use super::scheduler::{self, Client, Job};
use super::shared::Shared;
use crate::error::{Result, ensure};
use crate::gpu::{GpuOptions, Placement};
use crate::model::Model;
use crate::os::DefaultFloatMode;

/// How much [`Engine::trim`] gives back. Each level includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Trim {
    /// What passes work in, and pages that hold nothing. Nothing has to be computed again.
    Scratch,
    /// What only waits to be reused: finished requests and snapshots.
    Idle,
    /// The whole cache. Sequences and requests are computed again when they go on, with the same
    /// results unless they were shifted.
    All,
}

/// What an engine holds, and what it has done since it was made.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The requests that have not ended.
    pub requests: usize,
    /// The cache's pages in use.
    pub pages: usize,
    /// The cache's recurrent states in use.
    pub states: usize,
    /// The size of those pages and states.
    pub cache_bytes: u64,
    /// Of the decode in progress, or else the last.
    pub progress: Progress,
    /// The model's forward passes, without a draft model's.
    pub passes: u64,
    /// The tokens in those passes.
    pub computed: u64,
    /// The tokens of input that came from the cache.
    pub reused: u64,
    /// The tokens of replies.
    pub generated: u64,
    /// The tokens that were guessed and checked.
    pub drafted: u64,
    /// The guesses that were right.
    pub accepted: u64,
    /// The time that the passes took.
    pub pass_time: Duration,
    /// The most threads that run a pass of one token.
    pub threads: usize,
    /// The most threads that run a pass of several tokens.
    pub batch_threads: usize,
    /// Whether the engine is paused.
    pub paused: bool,
}

/// Runs requests in a [`Context`](super::Context), and controls it, from any thread.
///
/// A clone is another handle to the same engine. The first request starts a thread, which is joined
/// when the context, the last handle and the last reply are gone.
#[derive(Clone)]
pub struct Engine(Arc<Owners>);

/// The scheduler's thread shares the insides, but is not one of these.
struct Owners(Arc<Shared>);

impl Drop for Owners {
    fn drop(&mut self) {
        let thread = self.0.change(|control| {
            control.closing = true;
            self.0.interrupt.raise();
            control.thread.take()
        });
        // The scheduler may itself drop the last owner. It then ends as soon as it returns.
        if let Some(thread) = thread.filter(|_| !self.0.is_scheduler()) {
            _ = thread.join();
        }
    }
}

impl Engine {
    pub(super) fn new(shared: Shared) -> Self {
        Self(Arc::new(Owners(Arc::new(shared))))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// Queues a request. It joins the passes as soon as its priority and the cache allow.
    pub fn submit(&self, request: Request) -> Result<Reply> {
        let _floats = DefaultFloatMode::enter();
        let (task, responder) = request.split(self.model())?;
        self.submit_task(task, responder)
    }

    /// After an error the responder has only been dropped.
    pub(crate) fn submit_task(&self, task: Task, responder: Box<dyn Responder>) -> Result<Reply> {
        let channel = Channel::new(self.shared());
        let client = Client {
            responder,
            channel: Arc::clone(&channel),
        };
        scheduler::enqueue(self.shared(), Job::new(self.shared(), task, Some(client))?)?;
        Ok(Reply::new(channel, self.clone()))
    }

    /// Whether [`Request::checkpoints`] have any effect.
    pub(crate) fn uses_checkpoints(&self) -> bool {
        self.shared().uses_snapshots
    }

    /// Ends every request submitted so far, and a token-level call in progress. It does not wait.
    pub fn cancel(&self) {
        self.shared().change(|control| {
            control.cancels += 1;
            self.shared().interrupt.raise();
        });
    }

    /// Stops all computing until [`Self::resume`]. A token-level call blocks until then, or until
    /// it is cancelled. It does not wait.
    pub fn pause(&self) {
        self.shared().change(|control| {
            control.paused = true;
            self.shared().interrupt.raise();
        });
    }

    /// Goes on after [`Self::pause`], with the same results.
    pub fn resume(&self) {
        self.shared().change(|control| control.paused = false);
    }

    /// Holds each reply to a speed by sleeping between its tokens, and makes no drafts meanwhile.
    pub fn set_rate_cap(&self, tokens_per_second: Option<f32>) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        let interval = |rate: f32| {
            ensure!(
                rate > 0.0 && rate.is_finite(),
                InvalidArgument,
                "the rate cap is {rate}, but must be a finite number above 0"
            );
            Ok(Duration::try_from_secs_f64(f64::from(rate).recip()).unwrap_or(Duration::MAX))
        };
        let interval = tokens_per_second.map(interval).transpose()?;
        self.shared()
            .change(|control| control.token_interval = interval);
        Ok(())
    }

    /// Sets the threads for a pass of one token and of several, from the next pass on. 0 means as
    /// the context was made, and no more run than its team has.
    pub fn set_threads(&self, threads: usize, batch_threads: usize) {
        let shared = self.shared();
        let count = |asked: usize, default| match asked {
            0 => default,
            _ => asked.min(shared.limits.threads),
        };
        let (one, several) = shared.default_threads;
        shared.control().threads = (count(threads, one), count(batch_threads, several));
    }

    /// Gives memory back to the system before it returns. Work in progress then goes on.
    pub fn trim(&self, level: Trim) -> Result<()> {
        self.drop_entries(level, true)
    }

    /// Empties the cache but keeps its memory, so that nothing is reused.
    pub fn forget(&self) -> Result<()> {
        self.drop_entries(Trim::All, false)
    }

    fn drop_entries(&self, level: Trim, releases: bool) -> Result<()> {
        self.shared()
            .change(|control| control.dismissals += u64::from(level >= Trim::Idle));
        let mut machine = self.shared().visit(true)?;
        for runner in machine.runners() {
            if level >= Trim::Idle {
                runner.store.forget(level == Trim::All);
            }
            if releases {
                runner.release_memory();
            }
        }
        if releases {
            let len = machine.logits.len();
            machine.logits.release(0..len);
        }
        Ok(())
    }

    /// Reads the weights into memory, a draft model's too, so that the first reply does not wait
    /// for the disk. Those on a GPU are left out. It is a token-level call: it waits while the
    /// context is paused, and can be cancelled.
    pub fn warm_up(&self) -> Result<()> {
        let call = self.shared().call()?;
        let parts: Vec<_> = (call.take_turn()?.runners())
            .map(|runner| (runner.model.clone(), runner.offloaded.clone()))
            .collect();
        for (model, offloaded) in parts {
            model.warm_up_without(&offloaded, &mut |_| call.proceed().is_ok())?;
        }
        Ok(())
    }

    /// The figures as of the last pass. It never waits for one.
    pub fn stats(&self) -> Stats {
        let control = self.shared().control();
        Stats {
            requests: control.requests,
            progress: control.progress,
            threads: control.threads.0,
            batch_threads: control.threads.1,
            paused: control.paused,
            ..control.stats
        }
    }

    /// The model, which the engine keeps alive.
    pub fn model(&self) -> &Model {
        &self.shared().model
    }

    /// Where the layers are now. After a fault of a GPU they are all on the CPU.
    pub fn placement(&self) -> Placement {
        self.shared().place().placement.clone()
    }

    /// Closes any GPU and frees all its memory before it returns. Sequences and requests go on, on
    /// the CPU, which computes their tokens again as after [`Trim::All`].
    pub fn release_gpu(&self) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        let is_urgent = self.placement().gpu_layers > 0;
        self.shared()
            .visit(is_urgent)?
            .runner_to_move()
            .release_gpu()
    }

    /// Closes any GPU, and places the layers anew. It is a token-level call. If any layer moves,
    /// sequences are computed again when they go on.
    pub fn set_gpu(&self, options: &GpuOptions) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        let _call = self.shared().call()?;
        self.shared()
            .visit(false)?
            .runner_to_move()
            .set_gpu(options)
    }

    /// The most tokens in one request or sequence.
    pub fn capacity(&self) -> usize {
        self.shared().limits.context_len
    }

    /// The most requests or sequences in one pass.
    pub fn parallel(&self) -> usize {
        self.shared().limits.sequences
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("limits", &self.shared().limits)
            .finish_non_exhaustive()
    }
}
