//! The threads that compute, and how several contexts share them.

mod crew;
mod pool;
mod scheduling;
mod turns;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fmt, thread};

use super::{Cores, new_thread};
use crate::error::{Result, ensure, error};
use crate::os::lock;
pub(crate) use crew::{Crew, Interrupt};
use pool::Pool;
use scheduling::Scheduling;
pub use scheduling::ThreadPriority;
use turns::Turns;

/// The most threads in a team.
pub(super) const MAX_THREADS: usize = 512;

/// Long enough to span sampling between two tokens, and short enough not to warm an idle phone.
const DEFAULT_SPIN: Duration = Duration::from_micros(500);
const MAX_SPIN: Duration = Duration::from_secs(1);

pub(crate) fn check_thread_count(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_THREADS,
        InvalidArgument,
        "cannot use {count} threads: the limit is {MAX_THREADS}"
    );
    Ok(())
}

/// How a [`Team`] is set up. Start from [`Default`] and change what you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TeamOptions {
    /// The most threads of a pass, with the one that calls. 0 means the physical cores, of which
    /// generation leaves out the little ones. No more run than there are processors.
    pub threads: usize,
    /// If the system refuses it, a warning is logged and the threads keep the one that they inherit.
    pub priority: ThreadPriority,
    /// The processors that the threads may run on, numbered from 0. Empty means no restriction.
    /// Apple's systems have no such setting, and there it is ignored with a warning.
    pub affinity: Vec<usize>,
    /// How long a thread with nothing to do stays awake: 0.5 ms by default, and at most a second.
    pub spin: Duration,
    /// Runs every thread that was asked for, even past the processors, so that tests can.
    #[doc(hidden)]
    pub oversubscribe: bool,
}

impl Default for TeamOptions {
    fn default() -> Self {
        Self {
            threads: 0,
            priority: ThreadPriority::default(),
            affinity: Vec::new(),
            spin: DEFAULT_SPIN,
            oversubscribe: false,
        }
    }
}

/// Threads that any contexts and embedders can share, whatever their models. Their passes take
/// turns, in the order that they were asked for.
///
/// The priority and affinity apply to the team's own threads and to those contexts' schedulers. A
/// thread of yours that calls takes part in its pass, and is never changed.
///
/// A clone is another handle to the same team. The threads end with its last handle or user.
#[derive(Clone)]
pub struct Team(Arc<Shared>);

struct Shared {
    /// Is started again with more threads when a pass wants more than it has.
    pool: Mutex<Pool>,
    turns: Turns,
    scheduling: Scheduling,
    spin: Duration,
    size: usize,
    /// The default threads for a pass of one token, and of several.
    defaults: (usize, usize),
    /// The host's cap on every pass, or 0.
    limit: AtomicUsize,
}

impl Team {
    /// Starts the threads, which sleep until there is work.
    pub fn new(options: &TeamOptions) -> Result<Self> {
        check_thread_count(options.threads)?;
        ensure!(
            options.spin <= MAX_SPIN,
            InvalidArgument,
            "cannot spin for {:?}: the limit is {MAX_SPIN:?}",
            options.spin
        );
        let scheduling = Scheduling::new(options.priority, &options.affinity)?;
        let cores = cores_under(&scheduling)?;
        let defaults = cores.threads((options.threads, 0), options.oversubscribe);
        Self::without_threads(defaults, 0, scheduling, options.spin)?.started()
    }

    /// A team with the default settings, which can grow to `room` threads.
    pub(crate) fn private(defaults: (usize, usize), room: usize) -> Result<Self> {
        Self::unstarted(defaults, room)?.started()
    }

    /// As [`Self::private`], but with no threads until a pass wants them.
    pub(crate) fn unstarted(defaults: (usize, usize), room: usize) -> Result<Self> {
        Self::without_threads(defaults, room, Scheduling::default(), DEFAULT_SPIN)
    }

    fn started(self) -> Result<Self> {
        let (single, batch) = self.0.defaults;
        *self.pool() = Pool::new(single.max(batch), &self.0.scheduling, self.0.spin)?;
        Ok(self)
    }

    fn without_threads(
        defaults: (usize, usize),
        room: usize,
        scheduling: Scheduling,
        spin: Duration,
    ) -> Result<Self> {
        let threads = defaults.0.max(defaults.1);
        Ok(Self(Arc::new(Shared {
            pool: Mutex::new(Pool::new(1, &scheduling, spin)?),
            turns: Turns::default(),
            scheduling,
            spin,
            size: threads.max(room.min(MAX_THREADS)),
            defaults,
            limit: AtomicUsize::new(0),
        })))
    }

    /// The most threads of a pass, with the one that calls.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// From the next pass on, none uses more than `threads`. 0 lifts the limit. Results do not change.
    pub fn set_thread_limit(&self, threads: usize) {
        self.0.limit.store(threads, Relaxed);
    }

    /// The default threads for a pass of one token, and of several.
    pub(crate) fn default_threads(&self) -> (usize, usize) {
        self.0.defaults
    }

    /// Gives a thread that the library started the team's priority and affinity.
    pub(crate) fn adopt_this_thread(&self) {
        self.0.scheduling.apply();
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        // A job's panic passes through the lock only once its phase has ended.
        lock(&self.0.pool)
    }

    /// Readies as many of `wanted` threads as it can and may, and gives their number.
    fn muster(&self, wanted: usize) -> usize {
        let allowed = match self.0.limit.load(Relaxed) {
            0 => self.size(),
            limit => limit.min(self.size()),
        };
        let (wanted, mut pool) = (wanted.clamp(1, allowed), self.pool());
        if wanted > pool.size()
            && let Ok(larger) = Pool::new(wanted, &self.0.scheduling, self.0.spin)
        {
            *pool = larger;
        }
        wanted.min(pool.size())
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team")
            .field("size", &self.size())
            .field("scheduling", &self.0.scheduling)
            .finish_non_exhaustive()
    }
}

/// Tries `scheduling` on a thread of our own, and counts the cores that such a thread may use.
fn cores_under(scheduling: &Scheduling) -> Result<Cores> {
    let trial = || {
        let (priority, affinity) = (scheduling.set_priority(), scheduling.set_affinity());
        (priority, affinity, Cores::detect())
    };
    let (priority, affinity, cores) = thread::scope(|scope| {
        let thread = (new_thread("trial").spawn_scoped(scope, trial))
            .map_err(|cause| error!(OutOfMemory, "cannot start a thread: {cause}"))?;
        (thread.join()).map_err(|_| error!(Internal, "cannot count the cores"))
    })?;
    if let Err(cause) = priority {
        log::warn!("the threads keep their priority, since the system refused another: {cause}");
    }
    match affinity {
        Ok(()) => Ok(cores.at_most(scheduling.processor_count())),
        Err(cause) if cause.kind() == std::io::ErrorKind::Unsupported => {
            log::warn!("the affinity is ignored: this system has no such setting");
            Ok(cores)
        }
        Err(cause) => Err(error!(
            InvalidArgument,
            "the affinity names no processor that this process may use: {cause}"
        )),
    }
}
