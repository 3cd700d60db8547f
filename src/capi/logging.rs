//! Passing the `log` crate's records to the host's callback.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock};

use log::{LevelFilter, Log, Metadata, Record};

use super::error::{quipu_error, quipu_status};
use super::guard;
use crate::error::{Result, ensure, error};
use crate::os::lock;

/// One of the QUIPU_LOG_ levels.
pub type quipu_log_level = u32;

/// A failure that no call could report.
pub const QUIPU_LOG_ERROR: quipu_log_level = 1;
/// Something works, but not as you asked.
pub const QUIPU_LOG_WARNING: quipu_log_level = 2;
/// What was loaded and chosen.
pub const QUIPU_LOG_INFO: quipu_log_level = 3;
/// Detail for bug reports.
pub const QUIPU_LOG_DEBUG: quipu_log_level = 4;

/// Receives one message, with no newline at its end. The text lasts until the callback returns.
/// It runs on any thread, one call at a time, and must not call the library.
pub type quipu_log_callback = Option<
    unsafe extern "C" fn(
        user_data: *mut c_void,
        level: quipu_log_level,
        text: *const c_char,
        text_len: usize,
    ),
>;

struct Sink {
    callback: quipu_log_callback,
    user_data: *mut c_void,
}

// SAFETY: The header tells the host that its callback gets `user_data` on any thread.
unsafe impl Send for Sink {}

/// The lock is held while the callback runs, so whoever replaces it waits for it to return.
struct Forwarder(Mutex<Sink>);

static FORWARDER: Forwarder = Forwarder(Mutex::new(Sink {
    callback: None,
    user_data: std::ptr::null_mut(),
}));

thread_local! {
    /// A callback that calls the library after all must not wait for the lock that it holds.
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

impl Forwarder {
    fn sink(&self) -> MutexGuard<'_, Sink> {
        lock(&self.0)
    }
}

impl Log for Forwarder {
    fn enabled(&self, metadata: &Metadata) -> bool {
        let from_this_crate =
            metadata.target().split("::").next() == Some(env!("CARGO_CRATE_NAME"));
        from_this_crate && metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        if IN_CALLBACK.get() || !self.enabled(record.metadata()) {
            return;
        }
        let text = format!("{}\0", record.args());
        let sink = self.sink();
        // The level may have been lowered along with a change of callback.
        if let Some(callback) = sink.callback.filter(|_| record.level() <= log::max_level()) {
            // `log` numbers its levels as the header does.
            let level = record.level() as quipu_log_level;
            IN_CALLBACK.set(true);
            // SAFETY: The host keeps its callback and data valid until it replaces them.
            guard::callback(|| unsafe {
                callback(sink.user_data, level, text.as_ptr().cast(), text.len() - 1);
            });
            IN_CALLBACK.set(false);
        }
    }

    fn flush(&self) {}
}

fn level_filter(max_level: quipu_log_level) -> Result<LevelFilter> {
    match max_level {
        QUIPU_LOG_ERROR => Ok(LevelFilter::Error),
        QUIPU_LOG_WARNING => Ok(LevelFilter::Warn),
        QUIPU_LOG_INFO => Ok(LevelFilter::Info),
        QUIPU_LOG_DEBUG => Ok(LevelFilter::Debug),
        other => Err(error!(
            InvalidArgument,
            "max_level is {other}, not a QUIPU_LOG_ level"
        )),
    }
}

fn replace(sink: Sink, max_level: quipu_log_level) -> Result<()> {
    /// Whether `log`, which takes one logger for the life of the process, took ours.
    static INSTALLED: OnceLock<bool> = OnceLock::new();

    ensure!(
        !IN_CALLBACK.get(),
        Busy,
        "the log callback cannot be replaced from within itself"
    );
    let filter = if sink.callback.is_some() {
        let filter = level_filter(max_level)?;
        ensure!(
            *INSTALLED.get_or_init(|| log::set_logger(&FORWARDER).is_ok()),
            Unsupported,
            "this program has its own logger for Rust's log crate, and messages go there"
        );
        filter
    } else if INSTALLED.get() == Some(&true) {
        LevelFilter::Off
    } else {
        // The level belongs to the host's logger, if there is one.
        return Ok(());
    };
    let mut current = FORWARDER.sink();
    *current = sink;
    log::set_max_level(filter);
    Ok(())
}

/// Sends the whole process's messages of `max_level` or more severe to `callback`. NULL turns
/// them off, which is how the library starts, and then `max_level` is ignored.
///
/// The library keeps `callback` and `user_data` until you replace them. Once this returns, the
/// old callback is not running and never runs again. Any thread may call this.
///
/// A Rust program that links the crate and has set a logger for `log` gets the messages there,
/// and QUIPU_ERROR_UNSUPPORTED here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_set_log_callback(
    callback: quipu_log_callback,
    user_data: *mut c_void,
    max_level: quipu_log_level,
    error: *mut *mut quipu_error,
) -> quipu_status {
    let body = || {
        Ok(replace(
            Sink {
                callback,
                user_data,
            },
            max_level,
        )?)
    };
    // SAFETY: The header's rules cover `error`.
    unsafe { guard::entry(error, body) }
}
