//! The library's one error type.

mod fallible;
mod wording;

use std::{fmt, io};

pub(crate) use self::fallible::*;
pub(crate) use self::wording::excerpt;

/// What went wrong, in the terms that a caller can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is null, out of range or does not suit the model.
    InvalidArgument,
    /// The system could not open, read, map or write a file.
    Io,
    /// A file is not GGUF at all.
    NotGguf,
    /// A file ends before its contents do.
    Truncated,
    /// A file contradicts itself or its format.
    Malformed,
    /// A file or option is valid but needs something that this build lacks.
    Unsupported,
    /// The system refused memory or a thread.
    OutOfMemory,
    /// The tokens do not fit in the context.
    ContextFull,
    /// The caller asked to stop.
    Cancelled,
    /// Another thread is using the object.
    Busy,
    /// A fault in the library itself.
    Internal,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Makes an error of `kind`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// One line that names the cause.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Leaves out the middle of a message that quotes a long input.
    #[cold]
    pub(crate) fn formatted(kind: ErrorKind, message: fmt::Arguments) -> Self {
        Self::new(kind, wording::shortened(message))
    }

    /// A write to memory fails as an I/O error too.
    pub(crate) fn of_io(cause: &io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::OutOfMemory => Self::new(ErrorKind::OutOfMemory, cause.to_string()),
            _ => Self::new(ErrorKind::Io, cause.to_string()),
        }
    }

    /// Puts `subject`, such as a file's name, before the message.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self::formatted(self.kind, format_args!("{subject}: {}", self.message))
    }
}

/// `error!(Kind, "format", ...)` makes an [`Error`].
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::error::Error::formatted($crate::error::ErrorKind::$kind, format_args!($($format)+))
    };
}

/// `ensure!(condition, Kind, "format", ...)` returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($($error)+));
        }
    };
}

pub(crate) use {ensure, error};

/// For a failure that may be passed over. A refused thread or allocation may not, since the result
/// would then depend on chance.
pub(crate) fn ok_unless_starved<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == ErrorKind::OutOfMemory => Err(error),
        outcome => Ok(outcome.ok()),
    }
}
