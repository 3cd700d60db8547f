//! The boundary that keeps a panic from reaching the host, as an unwind or as text on its stderr.

use std::ptr;

use super::error::{QUIPU_ERROR_INTERNAL, QUIPU_OK, quipu_error, quipu_status};
use super::handle;
use crate::os::DefaultFloatMode;
use crate::os::panics::{self, Owner, Panic};

/// Runs the body of a fallible entry point, and reports how it went through `error`.
///
/// # Safety
/// `error` is null or writable.
pub(super) unsafe fn entry(
    error: *mut *mut quipu_error,
    body: impl FnOnce() -> Result<(), quipu_error>,
) -> quipu_status {
    let failure = catch(body).flatten().err();
    let status = failure.as_ref().map_or(QUIPU_OK, |failure| failure.status);
    if !error.is_null() {
        // SAFETY: The caller says that it is writable.
        unsafe { error.write_unaligned(failure.map_or(ptr::null_mut(), handle::new)) };
    }
    status
}

/// Runs `body` in the default floating-point mode, turning a panic into an error.
pub(super) fn catch<T>(body: impl FnOnce() -> T) -> Result<T, quipu_error> {
    let _floats = DefaultFloatMode::enter();
    // What a panic leaves half changed is behind a mutex, whose poison bars later calls.
    panics::catch(body).map_err(|Panic { cause, location }| {
        let place = location.map(|at| format!(" at {at}")).unwrap_or_default();
        quipu_error::new(
            QUIPU_ERROR_INTERNAL,
            &format!("internal error{place}: {cause}"),
        )
    })
}

/// Runs one of the host's callbacks. A panic in it is the host's, and is reported as usual.
pub(super) fn callback<T>(call: impl FnOnce() -> T) -> T {
    // Undoes any change that the callback makes.
    let _floats = DefaultFloatMode::enter();
    panics::running(Owner::Host, call)
}
