//! Structs that start with their own size, so that the host's may be older or newer than ours.

use std::{ptr, slice};

use super::args;
use crate::error::{Result, ensure, try_with_capacity};

/// Far above any real struct. It keeps an uninitialized size from sending a read astray.
const MAX_SIZE: usize = 4096;

/// A `repr(C)` struct that starts with `struct_size: u32`. Implement it with [`growable!`].
///
/// # Safety
/// The struct has no padding, and any bytes are a valid value of it.
pub(super) unsafe trait Growable: Default {
    const NAME: &str;
    /// Where each field starts: the sizes that an older version can have.
    const OFFSETS: &[usize];
}

/// Implements [`Growable`] for a struct of numbers, raw pointers and optional function pointers.
///
/// Padding does not compile: a field appended later could land in what older hosts left unset.
macro_rules! growable {
    ($name:ident { $($field:ident),+ $(,)? }) => {
        const _: fn(&$name) = |$name { struct_size: _, $($field: _),+ }| {};
        const _: () = assert!(
            size_of::<$name>() == 4 $(+ $crate::capi::sized::size_of_field(|s: &$name| &s.$field))+
        );
        // SAFETY: The first check shows that every field is listed, and the second that they
        // fill the struct.
        unsafe impl $crate::capi::sized::Growable for $name {
            const NAME: &str = stringify!($name);
            const OFFSETS: &[usize] = &[$(std::mem::offset_of!($name, $field)),+];
        }
    };
}

pub(super) use growable;

pub(super) const fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

/// A start for defaults that are mostly zeroes and null pointers.
pub(super) fn zeroed<T: Growable>() -> T {
    // SAFETY: Any bytes are a `T`.
    unsafe { std::mem::zeroed() }
}

fn check_size<T: Growable>(size: usize) -> Result<()> {
    /// The structs that were this short in version 1. For any other, it is a common slip.
    const POINTER_SIZED: [&str; 2] = ["quipu_adapter_options", "quipu_decode_options"];
    ensure!(
        size != size_of::<*const T>() || POINTER_SIZED.contains(&T::NAME),
        InvalidArgument,
        "a struct_size of {size} is that of a pointer, not of {}",
        T::NAME
    );
    ensure!(
        T::OFFSETS.contains(&size) || (size_of::<T>()..=MAX_SIZE).contains(&size),
        InvalidArgument,
        "no version of {} has a struct_size of {size}",
        T::NAME
    );
    Ok(())
}

pub(super) fn check_reserved<T: Growable>(reserved: u32) -> Result<()> {
    ensure!(
        reserved == 0,
        Unsupported,
        "{}'s reserved field is {reserved}, not 0",
        T::NAME
    );
    Ok(())
}

/// The host's options, with defaults for a null pointer and for the fields that they lack.
///
/// # Safety
/// `host` is null or points to as many bytes as its first field says.
pub(super) unsafe fn read<T: Growable>(host: *const T) -> Result<T> {
    let mut ours = T::default();
    if host.is_null() {
        return Ok(ours);
    }
    // SAFETY: Every version starts with its size.
    let size = unsafe { host.cast::<u32>().read_unaligned() } as usize;
    check_size::<T>(size)?;
    let known = size.min(size_of::<T>());
    // SAFETY: The host has `size` bytes, `ours` has at least `known`, and any bytes are a `T`.
    let unknown = unsafe {
        ptr::copy_nonoverlapping(host.cast::<u8>(), (&raw mut ours).cast(), known);
        slice::from_raw_parts(host.cast::<u8>().add(known), size - known)
    };
    ensure!(
        unknown.iter().all(|&byte| byte == 0),
        Unsupported,
        "{} sets a field past the {known} bytes that this version of the library knows",
        T::NAME
    );
    Ok(ours)
}

/// Reads an array whose stride is the size of the host's version of the struct.
///
/// # Safety
/// `host` is null or points to `count` structs, each as long as the first one says.
pub(super) unsafe fn read_array<T: Growable>(
    host: *const T,
    count: usize,
    name: &str,
) -> Result<Vec<T>> {
    args::check_array(host, count, name)?;
    let mut items = try_with_capacity(count, name)?;
    let mut stride = 0;
    for index in 0..count {
        // SAFETY: The item is within the array, and the sizes before it were checked.
        let (item, size) = unsafe {
            let item = host.byte_add(index * stride);
            (item, item.cast::<u32>().read_unaligned() as usize)
        };
        ensure!(
            index == 0 || size == stride,
            InvalidArgument,
            "{name}[{index}] has a struct_size of {size}, but {name}[0] has {stride}"
        );
        stride = size;
        // SAFETY: The item is as long as it says.
        items.push(unsafe { read(item) }?);
    }
    Ok(items)
}

/// The body of every `_init` function. It cannot panic.
///
/// # Safety
/// `host` is null or points to `size` writable bytes.
pub(super) unsafe fn init<T: Growable>(host: *mut T, size: usize) {
    if !host.is_null() && (size_of::<u32>()..=MAX_SIZE).contains(&size) {
        // SAFETY: The caller's promise, and the size has room for the first field.
        unsafe { write(host, size, &T::default(), size) }
    }
}

/// As [`init`], from `value`. The size stays the host's, so that [`read`] sees any newer field.
///
/// # Safety
/// `host` is null or points to `size` writable bytes.
pub(super) unsafe fn init_from<T: Growable>(
    host: *mut T,
    size: usize,
    value: &T,
    name: &str,
) -> Result<()> {
    // SAFETY: The caller's promise. A struct that was filled has room for the first field.
    unsafe {
        fill(host, size, value, name)?;
        host.cast::<u32>().write_unaligned(size as u32);
    }
    Ok(())
}

/// Fills the host's struct, whose `struct_size` then tells how much of it this version knows.
///
/// # Safety
/// `host` is null or points to `size` writable bytes.
pub(super) unsafe fn fill<T: Growable>(
    host: *mut T,
    size: usize,
    value: &T,
    name: &str,
) -> Result<()> {
    ensure!(!host.is_null(), InvalidArgument, "{name} is NULL");
    check_size::<T>(size)?;
    // SAFETY: The caller's promise, and a checked size has room for the first field.
    unsafe { write(host, size, value, size.min(size_of::<T>())) };
    Ok(())
}

/// # Safety
/// `host` points to `size` writable bytes, at least 4.
unsafe fn write<T: Growable>(host: *mut T, size: usize, value: &T, struct_size: usize) {
    let known = size.min(size_of::<T>());
    // SAFETY: Every write is within `size` bytes, and `value` has no padding to leak.
    unsafe {
        ptr::copy_nonoverlapping(ptr::from_ref(value).cast::<u8>(), host.cast(), known);
        host.cast::<u8>().add(known).write_bytes(0, size - known);
        host.cast::<u32>().write_unaligned(struct_size as u32);
    }
}
