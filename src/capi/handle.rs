//! Handles: the library's objects, which the host holds by pointer.

use std::sync::{Mutex, MutexGuard, TryLockError};

use super::guard;
use crate::error::{Result, error};

/// Gives `value` to the host.
pub(super) fn new<T: Send + Sync>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

/// Borrows the handle in the argument `name` for the length of a call.
///
/// # Safety
/// `handle` is null, or came from [`new`] and is not freed before the call returns.
pub(super) unsafe fn borrow<'a, T>(handle: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: The caller's promise.
    unsafe { handle.as_ref() }.ok_or_else(|| error!(InvalidArgument, "{name} is NULL"))
}

/// Takes a handle back and drops it.
///
/// # Safety
/// `handle` is null or came from [`new`], and no call is using it or will.
pub(super) unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: This takes over the box that `new` gave to the host.
        _ = guard::catch(|| drop(unsafe { Box::from_raw(handle) }));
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
