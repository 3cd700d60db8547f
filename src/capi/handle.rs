//! Handles: reference-counted, so that a running call outlives a free on another thread.

use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use super::guard;
use crate::error::{Result, ensure, error};

/// Gives `value` to the host.
pub(super) fn new<T: Send + Sync>(value: T) -> *mut T {
    Arc::into_raw(Arc::new(value)).cast_mut()
}

/// Shares the handle in the argument `name` for the length of a call.
///
/// # Safety
/// `handle` is null, or came from [`new`] and has not been freed.
pub(super) unsafe fn share<T>(handle: *const T, name: &str) -> Result<Arc<T>> {
    ensure!(!handle.is_null(), InvalidArgument, "{name} is NULL");
    // SAFETY: The host's reference keeps the `Arc` alive while this adds another.
    unsafe {
        Arc::increment_strong_count(handle);
        Ok(Arc::from_raw(handle))
    }
}

/// Drops the host's reference.
///
/// # Safety
/// As for [`share`], and the host does not use the handle again.
pub(super) unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: This takes over the reference that `new` gave to the host.
        _ = guard::catch(|| drop(unsafe { Arc::from_raw(handle) }));
    }
}

/// Claims the state of a handle that takes one call at a time.
pub(super) fn claim<'a, T>(state: &'a Mutex<T>, name: &str) -> Result<MutexGuard<'a, T>> {
    state.try_lock().map_err(|refusal| match refusal {
        TryLockError::WouldBlock => error!(Busy, "the {name} is busy with another call"),
        TryLockError::Poisoned(_) => {
            error!(Internal, "the {name} is unusable after an internal error")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn state_that_a_panic_left_half_changed_is_refused() {
        let state = Mutex::new(0);
        let interrupted = guard::catch(|| {
            let _claimed = claim(&state, "context").unwrap();
            panic!("midway");
        });
        assert!(interrupted.is_err());
        let refusal = claim(&state, "context").unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Internal);
    }
}
