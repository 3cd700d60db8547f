//! The boundary that keeps a panic from reaching the host, as an unwind or as text on its stderr.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::{mem, ptr, thread};

use super::error::{QUIPU_ERROR_INTERNAL, QUIPU_OK, quipu_error, quipu_status};
use super::handle;

/// Whose code a thread is running.
#[derive(Clone, Copy)]
enum Owner {
    Host,
    Library,
}

thread_local! {
    /// `None` outside any call.
    static RUNNING: Cell<Option<Owner>> = const { Cell::new(None) };
    /// Passes a panic's place in the source from the hook to the guard that catches it.
    static LOCATION: Cell<Option<String>> = const { Cell::new(None) };
}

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

/// Runs `body`, turning a panic into an error.
pub(super) fn catch<T>(body: impl FnOnce() -> T) -> Result<T, quipu_error> {
    static HOOK: Once = Once::new();
    // Changing the hook is itself a panic while the host unwinds, as when a `Drop` frees a handle.
    if !thread::panicking() {
        HOOK.call_once(silence_library_panics);
    }
    // What a panic leaves half changed is behind a mutex, whose poison bars later calls.
    let caught = || panic::catch_unwind(AssertUnwindSafe(body));
    running(Owner::Library, caught).map_err(describe)
}

/// Runs one of the host's callbacks. A panic in it is the host's, and is reported as usual.
pub(super) fn callback<T>(call: impl FnOnce() -> T) -> T {
    running(Owner::Host, call)
}

/// `body` must not unwind.
fn running<T>(owner: Owner, body: impl FnOnce() -> T) -> T {
    let outer = RUNNING.replace(Some(owner));
    let result = body();
    RUNNING.set(outer);
    result
}

/// The hook is shared with a Rust host that links statically, so its panics are passed on.
fn silence_library_panics() {
    let host_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        match RUNNING.get().unwrap_or_else(thread_owner) {
            Owner::Host => host_hook(info),
            Owner::Library => {
                let location = info.location().map(ToString::to_string);
                _ = LOCATION.try_with(|slot| slot.set(location));
            }
        }
    }));
}

/// A worker's panic is handed to the thread that called, and caught there.
fn thread_owner() -> Owner {
    let thread = thread::current();
    match thread.name().and_then(|name| name.strip_prefix("quipu-")) {
        Some(number) if number.parse::<usize>().is_ok() => Owner::Library,
        _ => Owner::Host,
    }
}

fn describe(payload: Box<dyn Any + Send>) -> quipu_error {
    let cause = match payload.downcast::<String>() {
        Ok(text) => *text,
        Err(payload) => match payload.downcast::<&str>() {
            Ok(text) => (*text).to_owned(),
            Err(unknown) => {
                // Dropping it could panic again.
                mem::forget(unknown);
                "a panic".to_owned()
            }
        },
    };
    let message = match LOCATION.try_with(Cell::take) {
        Ok(Some(location)) => format!("internal error at {location}: {cause}"),
        _ => format!("internal error: {cause}"),
    };
    quipu_error::new(QUIPU_ERROR_INTERNAL, &message)
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};

    use super::*;
    use crate::os::Team;

    #[test]
    fn the_teams_threads_count_as_the_librarys_and_the_caller_does_not() {
        let (both_started, owners) = (Barrier::new(2), Mutex::new([false; 2]));
        Team::new(2).unwrap().run(2, &|_, worker| {
            both_started.wait();
            owners.lock().unwrap()[worker] = matches!(thread_owner(), Owner::Library);
        });
        assert_eq!(owners.into_inner().unwrap(), [false, true]);
    }
}
