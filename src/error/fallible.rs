//! Allocation that fails with an error, for sizes that a file or the caller chose.

use std::collections::TryReserveError;
use std::fmt::{self, Display, Write};

use super::{Result, error};

/// The outcome of any collection's `try_reserve`.
pub(crate) fn granted(outcome: Result<(), TryReserveError>, purpose: &str) -> Result<()> {
    outcome.map_err(|_| error!(OutOfMemory, "cannot allocate more memory for {purpose}"))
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
    granted(items.try_reserve(1), purpose)?;
    items.push(item);
    Ok(())
}

/// Makes room for `total` items in a vector that is reused, and grows as `push` would grow it.
pub(crate) fn try_reserve<T>(items: &mut Vec<T>, total: usize, purpose: &str) -> Result<()> {
    granted(
        items.try_reserve(total.saturating_sub(items.len())),
        purpose,
    )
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

/// Stops at the first item that is an error.
pub(crate) fn try_collect<T>(
    items: impl IntoIterator<Item = Result<T>>,
    purpose: &str,
) -> Result<Vec<T>> {
    let items = items.into_iter();
    let mut all = try_with_capacity(items.size_hint().0, purpose)?;
    for item in items {
        try_push(&mut all, item?, purpose)?;
    }
    Ok(all)
}

pub(crate) fn try_append(text: &mut String, parts: &[&str]) -> Result<()> {
    try_grow(text, parts.iter().map(|part| part.len()).sum(), "a text")?;
    parts.iter().for_each(|part| text.push_str(part));
    Ok(())
}

pub(crate) fn try_string(text: &str) -> Result<String> {
    let mut copy = String::new();
    try_append(&mut copy, &[text]).map(|()| copy)
}

/// Appends `more`, which itself must fail only when it cannot be written.
pub(crate) fn try_write(text: &mut String, more: fmt::Arguments) -> Result<()> {
    struct Growing<'a>(&'a mut String);

    impl Write for Growing<'_> {
        fn write_str(&mut self, part: &str) -> fmt::Result {
            self.0.try_reserve(part.len()).map_err(|_| fmt::Error)?;
            self.0.write_str(part)
        }
    }
    (Growing(text).write_fmt(more))
        .map_err(|_| error!(OutOfMemory, "cannot allocate more memory for a text"))
}

/// As `format!`, but gives a [`Result`].
macro_rules! try_format {
    ($($format:tt)+) => {{
        let mut text = String::new();
        $crate::error::try_write(&mut text, format_args!($($format)+)).map(|()| text)
    }};
}

pub(crate) use try_format;

/// Stops at the first item that is an error.
pub(crate) fn try_join<T: Display>(
    items: impl IntoIterator<Item = Result<T>>,
    separator: &str,
) -> Result<String> {
    let (mut text, mut before) = (String::new(), "");
    for item in items {
        try_write(&mut text, format_args!("{before}{}", item?))?;
        before = separator;
    }
    Ok(text)
}

/// As [`Clone`], for what may be large.
pub(crate) trait TryClone: Sized {
    fn try_clone(&self) -> Result<Self>;
}

impl TryClone for String {
    fn try_clone(&self) -> Result<Self> {
        try_string(self)
    }
}

impl<T: TryClone> TryClone for Option<T> {
    fn try_clone(&self) -> Result<Self> {
        self.as_ref().map(T::try_clone).transpose()
    }
}

impl<T: TryClone> TryClone for Vec<T> {
    fn try_clone(&self) -> Result<Self> {
        try_clone_each(self)
    }
}

pub(crate) fn try_clone_each<'a, T: TryClone + 'a>(
    items: impl IntoIterator<Item = &'a T>,
) -> Result<Vec<T>> {
    try_collect(items.into_iter().map(T::try_clone), "a copy of a list")
}
