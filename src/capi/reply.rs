//! Replies: pulling their events, and stopping them.

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::error::{quipu_error, quipu_status};
use super::event::{Lent, quipu_event};
use super::sized;
use super::summary::{Ending, quipu_summary};
use super::{args, guard, handle};
use crate::error::{Error, Result, ensure, error};
use crate::{Event, Reply};

/// A request that is under way, and the events that wait for you. If you stop pulling them, only
/// this reply waits, though it has not ended.
pub struct quipu_reply {
    reply: Reply,
    lent: Mutex<Lent>,
    ending: OnceLock<Ending>,
}

/// Gives `reply` to the host.
pub(super) fn new(reply: Reply) -> *mut quipu_reply {
    handle::new(quipu_reply {
        reply,
        lent: Mutex::default(),
        ending: OnceLock::new(),
    })
}

impl quipu_reply {
    /// The next event, with the error if it is a failed reply's last.
    fn next(&self, timeout: Duration) -> Result<(quipu_event, Option<Error>)> {
        let mut lent = handle::claim(&self.lent, "reply")?;
        ensure!(
            !self.reply.is_over(),
            InvalidArgument,
            "the reply is over: its last event has been pulled"
        );
        let Some(event) = self.reply.next_within(timeout) else {
            return Ok(Default::default());
        };
        let mut failure = None;
        if let Event::Done(done) = &event {
            _ = self.ending.set(Ending::new(done)?);
            failure = done.error.clone();
        }
        Ok((lent.event(event)?, failure))
    }
}

/// Fills your `event` with the reply's next one: pass its sizeof as `event_size`. It waits for up
/// to `timeout_ms`, which may be 0 or QUIPU_NO_LIMIT, and then gives QUIPU_EVENT_NONE.
///
/// If the reply fails, one call gives both QUIPU_EVENT_DONE and the error. Cancelling is no
/// failure. A pull after QUIPU_EVENT_DONE is an error. One thread at a time may pull from a reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_reply_next(
    reply: *mut quipu_reply,
    timeout_ms: u32,
    event: *mut quipu_event,
    event_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            // An event is taken only when there is a place for it.
            sized::fill(event, event_size, &quipu_event::default(), "event")?;
            let timeout = args::limit(timeout_ms)
                .map_or(Duration::MAX, |ms| Duration::from_millis(ms as u64));
            let (next, failure) = handle::borrow(reply, "reply")?.next(timeout)?;
            sized::fill(event, event_size, &next, "event")?;
            failure.map_or(Ok(()), |failure| Err(failure.into()))
        })
    }
}

/// Fills your `summary` once QUIPU_EVENT_DONE has been pulled: pass its sizeof as `summary_size`.
/// Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_reply_get_summary(
    reply: *const quipu_reply,
    summary: *mut quipu_summary,
    summary_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let ending = handle::borrow(reply, "reply")?.ending.get();
            let ending = ending.ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "the reply has no summary before its last event"
                )
            })?;
            Ok(sized::fill(
                summary,
                summary_size,
                &ending.summary(),
                "summary",
            )?)
        })
    }
}

/// Stops the reply, even in the middle of its prompt, and does not wait for that. The events that
/// it has made can still be pulled, and then QUIPU_EVENT_DONE. A reply that has already ended stays
/// as it is. Any thread may call this, even while another waits in quipu_reply_next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_reply_cancel(
    reply: *mut quipu_reply,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            handle::borrow(reply, "reply")?.reply.cancel();
            Ok(())
        })
    }
}

/// Stops computing this reply until you resume or cancel it. Others go on. Any thread may call
/// this, even while another waits in quipu_reply_next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_reply_pause(
    reply: *mut quipu_reply,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            handle::borrow(reply, "reply")?.reply.pause();
            Ok(())
        })
    }
}

/// Undoes quipu_reply_pause. Any thread may call this, even while another waits in
/// quipu_reply_next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_reply_resume(
    reply: *mut quipu_reply,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            handle::borrow(reply, "reply")?.reply.resume();
            Ok(())
        })
    }
}

/// Cancels the reply if it is still running, waits until it has stopped, and frees it with all that
/// it lent you. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_reply_free(reply: *mut quipu_reply) {
    // SAFETY: The host gives up its handle.
    unsafe { handle::free(reply) }
}
