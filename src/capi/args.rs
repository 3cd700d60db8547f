//! Checked conversions between C's pointers and Rust's references.
//!
//! `name` is the argument's name in the header. A borrow must end before the call returns.

use std::ffi::c_char;
use std::path::Path;
use std::{slice, str};

use super::QUIPU_NO_LIMIT;
use super::error::{QUIPU_ERROR_BUFFER_TOO_SMALL, quipu_error};
use crate::error::{Error, Result, ensure, error, try_copy, try_string, try_with_capacity};
use crate::text::MAX_TEXT_BYTES;

/// Checks all that can be checked about an array of `len` items.
pub(super) fn check_array<T>(items: *const T, len: usize, name: &str) -> Result<()> {
    if len > 0 {
        ensure!(!items.is_null(), InvalidArgument, "{name} is NULL");
        ensure!(items.is_aligned(), InvalidArgument, "{name} is misaligned");
        ensure!(
            len <= isize::MAX as usize / size_of::<T>(),
            InvalidArgument,
            "{name} has the impossible length {len}"
        );
    }
    Ok(())
}

/// # Safety
/// `items` is null or points to `len` items.
pub(super) unsafe fn array<'a, T>(items: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    check_array(items, len, name)?;
    if len == 0 {
        return Ok(&[]);
    }
    // SAFETY: Checked above, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(items, len) })
}

/// # Safety
/// `text` is null or points to `len` bytes.
pub(super) unsafe fn text<'a>(text: *const c_char, len: usize, name: &str) -> Result<&'a str> {
    // SAFETY: The caller's promise is the one that `array` needs.
    let bytes = unsafe { array(text.cast::<u8>(), len, name) }?;
    // No call takes more, and checking it first could take seconds.
    ensure!(
        len <= MAX_TEXT_BYTES,
        InvalidArgument,
        "{name} has {len} bytes, and the limit is {MAX_TEXT_BYTES}"
    );
    str::from_utf8(bytes).map_err(|invalid| {
        let at = invalid.valid_up_to();
        error!(InvalidArgument, "{name} is not UTF-8 at byte {at}")
    })
}

/// A copy of an [`array`].
///
/// # Safety
/// As for [`array`].
pub(super) unsafe fn vector<T: Copy>(items: *const T, len: usize, name: &str) -> Result<Vec<T>> {
    // SAFETY: The caller's promise.
    try_copy(unsafe { array(items, len, name) }?, name)
}

/// A copy of a [`text`].
///
/// # Safety
/// As for [`text`].
pub(super) unsafe fn string(start: *const c_char, len: usize, name: &str) -> Result<String> {
    // SAFETY: The caller's promise.
    try_string(unsafe { text(start, len, name) }?).map_err(|error| error.about(name))
}

/// The host's texts or arrays, each as `borrow` gives it from its start, its length and its name.
///
/// # Safety
/// `starts` and `lens` are null or have `count` items.
pub(super) unsafe fn list<T, Item>(
    starts: *const *const T,
    lens: *const usize,
    count: usize,
    [name, lens_name]: [&str; 2],
    borrow: impl Fn(*const T, usize, &str) -> Result<Item>,
) -> Result<Vec<Item>> {
    // SAFETY: The caller's promise.
    let (starts, lens) = unsafe { (array(starts, count, name)?, array(lens, count, lens_name)?) };
    let mut items = try_with_capacity(count, name)?;
    for (index, (&start, &len)) in starts.iter().zip(lens).enumerate() {
        items.push(borrow(start, len, &format!("{name}[{index}]"))?);
    }
    Ok(items)
}

/// Copies of a [`list`] of texts.
///
/// # Safety
/// As for [`list`], and each text is null or as long as `lens` says.
pub(super) unsafe fn strings(
    starts: *const *const c_char,
    lens: *const usize,
    count: usize,
    names: [&str; 2],
) -> Result<Vec<String>> {
    // SAFETY: The caller's promise.
    unsafe {
        list(starts, lens, count, names, |start, len, name| {
            string(start, len, name)
        })
    }
}

/// # Safety
/// `path` is null or points to `len` bytes.
pub(super) unsafe fn path<'a>(path: *const c_char, len: usize) -> Result<&'a Path> {
    /// Windows' longest path in UTF-8, which is above every other system's.
    const MAX_LEN: usize = 3 * 32_767;
    ensure!(!path.is_null(), InvalidArgument, "path is NULL");
    ensure!(
        (1..=MAX_LEN).contains(&len),
        InvalidArgument,
        "path_len is {len}, but must be from 1 to {MAX_LEN}"
    );
    #[cfg(unix)]
    // SAFETY: The caller's promise.
    let path: &std::ffi::OsStr =
        std::os::unix::ffi::OsStrExt::from_bytes(unsafe { array(path.cast(), len, "path") }?);
    #[cfg(not(unix))]
    // SAFETY: The caller's promise.
    let path = unsafe { text(path, len, "path") }?;
    Ok(Path::new(path))
}

/// Borrows an output, after setting it to what it should hold if the call fails.
///
/// # Safety
/// `place` is null or writable.
pub(super) unsafe fn output<'a, T>(place: *mut T, on_failure: T, name: &str) -> Result<&'a mut T> {
    check_array(place, 1, name)?;
    // SAFETY: Checked above, and the write initializes it before it is borrowed.
    unsafe {
        place.write(on_failure);
        Ok(&mut *place)
    }
}

/// An option's value, unless it is the zero that asks for the default.
pub(super) fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// A limit, unless it is the value that asks for none.
pub(super) fn limit(value: u32) -> Option<usize> {
    (value != QUIPU_NO_LIMIT).then_some(value as usize)
}

/// The error for a `code` that is none of the constants whose names start with `prefix`.
pub(super) fn unknown(name: &str, code: u32, prefix: &str) -> Error {
    error!(InvalidArgument, "{name} is {code}, not a {prefix} constant")
}

/// The host's array for results. It stays a pointer, since it may be unset or overlap an input.
pub(super) struct Buffer<T> {
    items: *mut T,
    capacity: usize,
}

impl<T> Buffer<T> {
    /// # Safety
    /// `items` is null or has room for `capacity` while the result lives.
    pub unsafe fn new(items: *mut T, capacity: usize, name: &str) -> Result<Self> {
        check_array(items, capacity, name)?;
        Ok(Self { items, capacity })
    }

    pub fn check_room(&self, count: usize, things: &str) -> Result<(), quipu_error> {
        let capacity = self.capacity;
        if count > capacity {
            let message = format!("there are {count} {things}, but the buffer holds {capacity}");
            return Err(quipu_error::new(QUIPU_ERROR_BUFFER_TOO_SMALL, &message));
        }
        Ok(())
    }

    /// Writes as many of `items` as there is room for.
    pub fn fill(&mut self, items: impl IntoIterator<Item = T>) {
        for (index, item) in (0..self.capacity).zip(items) {
            // SAFETY: `new` checked the alignment, and the index is within the room.
            unsafe { self.items.add(index).write(item) };
        }
    }
}

/// Hands out `terminated`, which ends with a NUL, and writes its length unless `len` is null.
///
/// # Safety
/// `len` is null or writable.
pub(super) unsafe fn lend<T: AsRef<[u8]> + ?Sized>(
    terminated: &T,
    len: *mut usize,
) -> *const c_char {
    let terminated = terminated.as_ref();
    if !len.is_null() {
        // SAFETY: The caller says that it is writable.
        unsafe { len.write_unaligned(terminated.len().saturating_sub(1)) };
    }
    terminated.as_ptr().cast()
}

/// Text for the host to read: it is always followed by a NUL.
#[derive(Default)]
pub(super) struct Terminated(Vec<u8>);

impl Terminated {
    pub fn new(text: &str) -> Result<Self> {
        let mut terminated = Self(try_with_capacity(text.len() + 1, "text")?);
        terminated.push(text)?;
        Ok(terminated)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn push(&mut self, text: &str) -> Result<()> {
        let len = self.len();
        let more = text.len() + usize::from(self.0.is_empty());
        (self.0.try_reserve(more))
            .map_err(|_| error!(OutOfMemory, "cannot allocate {} bytes for text", len + more))?;
        self.0.truncate(len);
        self.0.extend_from_slice(text.as_bytes());
        self.0.push(0);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.0.len().saturating_sub(1)
    }

    pub fn as_ptr(&self) -> *const c_char {
        if self.0.is_empty() {
            c"".as_ptr()
        } else {
            self.0.as_ptr().cast()
        }
    }
}
