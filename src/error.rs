//! The library's one error type, and allocation that fails with it.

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

    /// Puts `subject`, such as a file's name, before the message.
    pub(crate) fn about(self, subject: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{subject}: {}", self.message))
    }
}

/// `error!(Kind, "format", ...)` makes an [`Error`].
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($format)+))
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

/// An empty vector with room for `capacity` items, for sizes that a file or the caller chose.
pub(crate) fn try_with_capacity<T>(capacity: usize, purpose: &str) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(capacity).map_err(|_| {
        let bytes = capacity.saturating_mul(size_of::<T>());
        error!(OutOfMemory, "cannot allocate {bytes} bytes for {purpose}")
    })?;
    Ok(items)
}

/// `len` copies of `value`, for sizes that a file or the caller chose.
pub(crate) fn try_filled<T: Clone>(value: T, len: usize, purpose: &str) -> Result<Vec<T>> {
    let mut items = try_with_capacity(len, purpose)?;
    items.resize(len, value);
    Ok(items)
}

/// A copy of a list whose length a file or the caller chose.
pub(crate) fn try_copy<T: Copy>(items: &[T], purpose: &str) -> Result<Vec<T>> {
    let mut copy = try_with_capacity(items.len(), purpose)?;
    copy.extend_from_slice(items);
    Ok(copy)
}

/// Appends to a vector whose length a file or the caller decides.
pub(crate) fn try_push<T>(items: &mut Vec<T>, item: T, purpose: &str) -> Result<()> {
    items
        .try_reserve(1)
        .map_err(|_| error!(OutOfMemory, "cannot allocate more memory for {purpose}"))?;
    items.push(item);
    Ok(())
}

/// Makes room for `total` items in a vector that is reused, and grows as `push` would grow it.
pub(crate) fn try_reserve<T>(items: &mut Vec<T>, total: usize, purpose: &str) -> Result<()> {
    items
        .try_reserve(total.saturating_sub(items.len()))
        .map_err(|_| error!(OutOfMemory, "cannot allocate more memory for {purpose}"))
}

/// Makes room for `additional` bytes in a string whose length a file or the caller decides.
pub(crate) fn try_grow(text: &mut String, additional: usize, purpose: &str) -> Result<()> {
    text.try_reserve(additional).map_err(|_| {
        error!(
            OutOfMemory,
            "cannot allocate {additional} bytes for {purpose}"
        )
    })
}
