//! What the library needs from the operating system.

mod atomic_file;
mod available;
mod bytes;
mod file_range;
mod float_mode;
pub(crate) mod panics;
mod rehearsal;
mod reserved;
mod residency;
mod size;
mod team;
mod threads;
mod topology;

pub use atomic_file::AtomicFile;
#[cfg(feature = "cli")]
pub use atomic_file::abandon_files_and_exit;
pub use available::available_memory;
pub use bytes::Bytes;
pub use file_range::FileRange;
pub(crate) use float_mode::DefaultFloatMode;
pub(crate) use rehearsal::{Tally, as_cache, rehearse};
pub(crate) use reserved::Reserved;
pub(crate) use residency::{advise_read_soon, lock_in_memory, page_in};
pub use size::Size;
pub(crate) use team::{Crew, Interrupt, check_thread_count};
pub use team::{Team, TeamOptions, ThreadPriority};
#[cfg(feature = "tools")]
pub(crate) use threads::STACK_BYTES;
pub(crate) use threads::{lock, new_thread};
pub use topology::default_threads;
pub(crate) use topology::{Cores, with_defaults};

/// How much is read or locked between two reports of progress.
const PROGRESS_STEP: usize = 8 << 20;
