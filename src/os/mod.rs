//! What the library needs from the operating system.

#[cfg(feature = "tools")]
mod atomic_file;
mod bytes;
mod file_range;
mod float_mode;
pub(crate) mod panics;
mod reserved;
mod residency;
mod team;
mod topology;

#[cfg(feature = "tools")]
pub use atomic_file::AtomicFile;
pub use bytes::Bytes;
pub use file_range::FileRange;
pub(crate) use float_mode::DefaultFloatMode;
pub(crate) use reserved::Reserved;
pub(crate) use residency::{advise_read_soon, lock_in_memory};
pub(crate) use team::{Team, check_thread_count};
pub(crate) use topology::Cores;
pub use topology::default_threads;

/// How much is read or locked between two reports of progress.
const PROGRESS_STEP: usize = 8 << 20;
