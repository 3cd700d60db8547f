//! The team, the instruction set and each worker's scratch.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use crate::error::Result;
use crate::os::{Crew, Reserved, lock};
use crate::simd::Target;

/// Fewer floats than this are not worth handing to another thread.
const FLOATS_IN_CHUNK: usize = 16 << 10;

pub struct Workers {
    pub team: Crew,
    pub target: Target,
}

impl Workers {
    /// Calls `job(items, worker)` on runs of `count` items that each touch about `floats` floats.
    pub fn for_runs(
        &mut self,
        count: usize,
        floats: usize,
        job: impl Fn(Range<usize>, usize) + Sync,
    ) {
        let run = FLOATS_IN_CHUNK.div_ceil(floats.max(1));
        self.team.run(count.div_ceil(run), &|chunk, worker| {
            job(chunk * run..count.min(chunk * run + run), worker)
        });
    }
}

/// Memory for each worker. A worker takes only its own, so the locks never wait.
pub struct Scratch<T>(Vec<Own<T>>);

/// Keeps each lock in a cache line of its own.
#[repr(align(128))]
struct Own<T>(Mutex<Reserved<T>>);

impl<T: bytemuck::Pod> Scratch<T> {
    pub fn new(workers: usize, dims: &[usize]) -> Result<Self> {
        let own = |_| Ok(Own(Mutex::new(Reserved::new(dims, "a worker's scratch")?)));
        (0..workers).map(own).collect::<Result<_>>().map(Self)
    }

    pub fn of(&self, worker: usize) -> MutexGuard<'_, Reserved<T>> {
        lock(&self.0[worker].0)
    }
}
