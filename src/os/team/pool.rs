//! Threads that share the chunks of one phase after another.
//!
//! Each worker owns a run of neighbouring chunks, so that its reads stay sequential, and takes from
//! the far end of the others' runs when its own is done. A phase ends when its chunks are done, not
//! when every worker has arrived, so a worker that the system has put aside delays nobody unless it
//! holds a chunk.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::DEFAULT_SPIN;
use super::scheduling::Scheduling;
use crate::error::{Result, error};
use crate::os::lock;
use crate::os::panics::{self, Owner};
use crate::os::{DefaultFloatMode, new_thread};

/// Does one chunk, given its index and the worker's.
pub(crate) type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Threads that are joined when the pool is dropped. The caller of [`Pool::run`] is worker 0.
pub(super) struct Pool {
    shared: Arc<Shared>,
    pool: Option<rayon::ThreadPool>,
    /// Workers 1 and up.
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    runs: Box<[Padded<Run>]>,
    phase: Padded<Phase>,
    unfinished: Padded<AtomicUsize>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    spin: Duration,
}

#[derive(Default)]
struct Phase {
    /// A [`Job`] on the caller's stack, valid while any chunk is unfinished.
    job: AtomicPtr<()>,
    workers: AtomicUsize,
    stopping: AtomicBool,
}

/// Keeps a value that one thread writes out of the cache lines that others read.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Run {
    /// The unclaimed chunks: the first in the low half, and one past the last in the high half.
    chunks: AtomicU64,
    parked: AtomicBool,
}

impl Run {
    fn is_empty(&self) -> bool {
        let chunks = self.chunks.load(Relaxed);
        chunks as u32 == (chunks >> 32) as u32
    }

    fn claim(&self, from_front: bool) -> Option<usize> {
        let shrink = |chunks: u64| {
            let rest = if from_front {
                chunks + 1
            } else {
                chunks.wrapping_sub(1 << 32)
            };
            (chunks as u32 != (chunks >> 32) as u32).then_some(rest)
        };
        let chunks = self.chunks.fetch_update(AcqRel, Acquire, shrink).ok()?;
        Some(if from_front {
            chunks as u32 as usize
        } else {
            (chunks >> 32) as usize - 1
        })
    }
}

impl Pool {
    /// `size` is at least 1.
    pub fn new(size: usize, scheduling: &Scheduling, spin: Duration) -> Result<Self> {
        let shared = Arc::new(Shared {
            runs: (0..size).map(|_| Padded::default()).collect(),
            phase: Padded::default(),
            unfinished: Padded::default(),
            panic: Mutex::default(),
            spin,
        });
        let mut team = Self {
            shared: Arc::clone(&shared),
            pool: None,
            threads: Vec::new(),
        };
        if size > 1 {
            let start = |worker: rayon::ThreadBuilder| {
                let builder = new_thread(worker.index() + 1);
                team.threads.push(builder.spawn(|| {
                    let _floats = DefaultFloatMode::enter();
                    // A job's panic is handed to the thread that called.
                    panics::running(Owner::Library, || worker.run())
                })?);
                Ok(())
            };
            let pool = (rayon::ThreadPoolBuilder::new()
                .num_threads(size - 1)
                .spawn_handler(start)
                .build())
            .map_err(|cause| error!(OutOfMemory, "cannot start {size} threads: {cause}"))?;
            // A thread allocates as it starts, so that is finished here and not in some later phase.
            pool.broadcast(|_| scheduling.apply());
            pool.spawn_broadcast(move |worker| shared.serve(worker.index() + 1));
            team.pool = Some(pool);
        }
        Ok(team)
    }

    pub fn size(&self) -> usize {
        self.shared.runs.len()
    }

    /// Calls `job(chunk, worker)` once for each chunk, and returns when all the calls have.
    /// No two calls at once have the same `worker`. It allocates nothing.
    pub fn run(&mut self, workers: usize, chunks: usize, job: Job) {
        let workers = workers.min(chunks).min(self.size());
        if workers <= 1 {
            return (0..chunks).for_each(|chunk| job(chunk, 0));
        }
        assert!(u32::try_from(chunks).is_ok_and(|chunks| chunks < u32::MAX));
        let shared = &*self.shared;
        shared
            .phase
            .0
            .job
            .store((&raw const job).cast_mut().cast(), Relaxed);
        shared.phase.0.workers.store(workers, Relaxed);
        shared.unfinished.0.store(chunks, Relaxed);
        let boundary = |worker: usize| chunks as u64 * worker as u64 / workers as u64;
        for (worker, run) in shared.runs[..workers].iter().enumerate() {
            run.0
                .chunks
                .store(boundary(worker) | boundary(worker + 1) << 32, Release);
        }
        // Pairs with the fence in `serve`: either the worker sees its chunks or this sees it parked.
        fence(SeqCst);
        for (run, thread) in shared.runs[1..workers].iter().zip(&self.threads) {
            if run.0.parked.load(Relaxed) {
                thread.thread().unpark();
            }
        }
        shared.work(0);
        // A worker this late has lost its core, perhaps to this thread, if its priority is lower.
        let patience = shared.spin.max(4 * DEFAULT_SPIN);
        let finished = || shared.unfinished.0.load(Acquire) == 0;
        if !spin_until(patience, finished) {
            while !finished() {
                thread::sleep(DEFAULT_SPIN / 10);
            }
        }
        let panic = shared
            .panic
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.phase.0.stopping.store(true, SeqCst);
        self.pool = None;
        // The pool keeps every thread until all have left `serve`, so all must wake before any is joined.
        self.threads
            .iter()
            .for_each(|thread| thread.thread().unpark());
        for thread in self.threads.drain(..) {
            // Jobs cannot unwind a worker, so there is no failure to report.
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn serve(&self, worker: usize) {
        let run = &self.runs[worker].0;
        let wanted = || !run.is_empty() || self.phase.0.stopping.load(Relaxed);
        while !self.phase.0.stopping.load(Relaxed) {
            if spin_until(self.spin, wanted) {
                self.work(worker);
                continue;
            }
            run.parked.store(true, Relaxed);
            fence(SeqCst);
            if !wanted() {
                thread::park();
            }
            run.parked.store(false, Relaxed);
        }
    }

    fn work(&self, worker: usize) {
        let mut done = 0;
        let workers = self.phase.0.workers.load(Relaxed);
        let others = (0..workers).map(|step| (worker + 1 + step) % workers);
        for owner in std::iter::once(worker).chain(others) {
            while let Some(chunk) = self.runs[owner].0.claim(owner == worker) {
                // SAFETY: the claim saw the run that `Pool::run` published after this pointer, and
                // that call keeps the job alive until this chunk is counted as finished below.
                let job = unsafe { *self.phase.0.job.load(Relaxed).cast::<Job>() };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(chunk, worker))) {
                    *lock(&self.panic) = Some(panic);
                }
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.0.fetch_sub(done, Release);
        }
    }
}

/// Waits up to `spin` for `ready`, soon giving way to any thread that wants this core.
fn spin_until(spin: Duration, ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..128 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() >= spin {
            return false;
        }
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(size: usize) -> Pool {
        Pool::new(size, &Scheduling::default(), DEFAULT_SPIN).unwrap()
    }

    fn wait_until_parked(team: &Pool) {
        while !team.shared.runs[1..]
            .iter()
            .all(|run| run.0.parked.load(Relaxed))
        {
            thread::sleep(DEFAULT_SPIN);
        }
    }

    #[test]
    fn each_chunk_runs_once_and_workers_never_overlap() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (size, spin) in [(1, 500), (2, 500), (3, 0), (8, 500)] {
            let spin = Duration::from_micros(spin);
            let mut team = Pool::new(size, &Scheduling::default(), spin).unwrap();
            let workers: Vec<Mutex<()>> = (0..size).map(|_| Mutex::default()).collect();
            for phase in 0..2000 {
                let counts: Vec<AtomicUsize> = (0..rng.usize(..40)).map(|_| 0.into()).collect();
                team.run(rng.usize(1..=size), counts.len(), &|chunk, worker| {
                    let _only = workers[worker].try_lock().unwrap();
                    counts[chunk].fetch_add(1, Relaxed);
                });
                assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
                if phase % 500 == 0 {
                    thread::sleep(DEFAULT_SPIN * 4);
                }
            }
        }
    }

    #[test]
    fn parked_workers_wake_and_take_part() {
        let mut team = pool(3);
        wait_until_parked(&team);
        // No chunk can end until three threads hold one each.
        let (all_here, seen) = (std::sync::Barrier::new(3), AtomicUsize::new(0));
        team.run(3, 3, &|_, worker| {
            seen.fetch_or(1 << worker, Relaxed);
            all_here.wait();
        });
        assert_eq!(seen.into_inner(), 0b111);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_team_usable() {
        let mut team = pool(2);
        let failed = catch_unwind(AssertUnwindSafe(|| {
            team.run(2, 8, &|chunk, _| assert_ne!(chunk, 7))
        }));
        assert!(failed.is_err());
        let total = AtomicUsize::new(0);
        team.run(2, 8, &|chunk, _| _ = total.fetch_add(chunk, Relaxed));
        assert_eq!(total.into_inner(), 28);
    }

    #[test]
    fn dropping_the_team_ends_its_threads() {
        for parked in [false, true] {
            let team = pool(4);
            if parked {
                wait_until_parked(&team);
            }
            let shared = Arc::downgrade(&team.shared);
            drop(team);
            assert!(shared.upgrade().is_none());
        }
    }
}
