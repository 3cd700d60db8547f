//! Starting threads, and sharing a value between them.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::Builder;

/// Just too small to hold a huge page, which a kernel may otherwise fill it with.
pub(crate) const STACK_BYTES: usize = (2 << 20) - (128 << 10);

/// Its stack does not depend on the host's `RUST_MIN_STACK`.
pub(crate) fn new_thread(job: impl std::fmt::Display) -> Builder {
    Builder::new()
        .name(format!("quipu-{job}"))
        .stack_size(STACK_BYTES)
}

/// Locks what no panic leaves half changed.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
