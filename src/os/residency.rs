//! Asks the system to bring memory in and to keep it there.
#![allow(unsafe_code)]

use super::{Bytes, PROGRESS_STEP};
use crate::error::Result;

/// Huge pages spare the TLB, since each token reads every weight. A refusal changes nothing.
pub(super) fn advise_huge_pages(memory: &[u8]) {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    system::advise(memory, libc::MADV_HUGEPAGE);
    let _ = memory;
}

/// Starts the system reading a mapped file ahead. A refusal changes nothing.
pub(crate) fn advise_read_soon(memory: &[u8]) {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    system::advise(memory, libc::MADV_WILLNEED);
    let _ = memory;
}

/// Returns a view of `bytes` that keeps them in RAM while it lives, telling `advance` the size of
/// each piece locked. If the system refuses, this logs why and keeps what it has locked so far.
pub(crate) fn lock_in_memory(
    bytes: Bytes,
    advance: &mut dyn FnMut(usize) -> Result<()>,
) -> Result<Bytes> {
    let mut locked = Locked { bytes, len: 0 };
    while locked.len < locked.bytes.len() {
        let rest = &locked.bytes[locked.len..];
        let piece = &rest[..rest.len().min(PROGRESS_STEP)];
        if let Err(cause) = system::lock(piece) {
            log::warn!(
                "mlock kept only {} of {} bytes in memory: {cause}; {}",
                locked.len,
                locked.bytes.len(),
                system::lock_limit()
            );
            advance(rest.len())?;
            break;
        }
        locked.len += piece.len();
        advance(piece.len())?;
    }
    Ok(Bytes::from_owner(locked))
}

/// Bytes whose first `len` are locked. Heap memory would otherwise stay locked after its release.
struct Locked {
    bytes: Bytes,
    len: usize,
}

impl AsRef<[u8]> for Locked {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        if self.len > 0 {
            system::unlock(&self.bytes[..self.len]);
        }
    }
}

#[cfg(unix)]
mod system {
    use std::ffi::c_void;
    use std::io;

    /// `memory` widened to start on a page, as POSIX may require.
    fn pages(memory: &[u8]) -> (*mut c_void, usize) {
        // SAFETY: `sysconf` has no preconditions.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.max(1) as usize;
        let lead = memory.as_ptr().addr() % page_size;
        let start = memory.as_ptr().wrapping_sub(lead);
        (start.cast_mut().cast(), memory.len() + lead)
    }

    #[cfg(any(target_os = "linux", target_os = "android"))]
    pub fn advise(memory: &[u8], advice: libc::c_int) {
        let (start, len) = pages(memory);
        // SAFETY: the pages are mapped, and neither advice in this file changes their contents.
        unsafe { libc::madvise(start, len, advice) };
    }

    pub fn lock(memory: &[u8]) -> io::Result<()> {
        let (start, len) = pages(memory);
        // SAFETY: the pages are mapped, and locking does not change their contents.
        match unsafe { libc::mlock(start, len) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn unlock(memory: &[u8]) {
        let (start, len) = pages(memory);
        // SAFETY: as in `lock`.
        unsafe { libc::munlock(start, len) };
    }

    pub fn lock_limit() -> String {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: `limit` is a valid place for the answer.
        unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
        match limit.rlim_cur {
            libc::RLIM_INFINITY => "RLIMIT_MEMLOCK is unlimited, so RAM is the limit".into(),
            bytes => format!("RLIMIT_MEMLOCK (ulimit -l) is {bytes} bytes"),
        }
    }
}

#[cfg(windows)]
mod system {
    use std::io;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn VirtualLock(start: *const u8, len: usize) -> i32;
        fn VirtualUnlock(start: *const u8, len: usize) -> i32;
    }

    pub fn lock(memory: &[u8]) -> io::Result<()> {
        // SAFETY: the pages are mapped, and locking does not change their contents.
        match unsafe { VirtualLock(memory.as_ptr(), memory.len()) } {
            0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub fn unlock(memory: &[u8]) {
        // SAFETY: as in `lock`.
        unsafe { VirtualUnlock(memory.as_ptr(), memory.len()) };
    }

    pub fn lock_limit() -> String {
        "the limit is the process's minimum working set (SetProcessWorkingSetSize)".into()
    }
}
