//! Saving a sequence with its cache, and restoring it.

use std::ffi::{c_char, c_void};
use std::ptr;

use super::buffer::{self, quipu_buffer};
use super::context::quipu_context;
use super::error::{quipu_error, quipu_status};
use super::{args, guard, handle};
use crate::error::try_with_capacity;

/// Writes the selected sequence and its cache to a file, which takes its name only when it is
/// whole. The path is as for quipu_model_load. While replies run, it gets QUIPU_ERROR_BUSY.
///
/// What the cache has lost of the sequence is computed first. A paused context cannot do that, and
/// gives QUIPU_ERROR_BUSY: so save before you trim. One thread at a time may use the context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_save(
    context: *mut quipu_context,
    path: *const c_char,
    path_len: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let context = handle::borrow(context, "context")?;
            Ok(context.claim()?.save(args::path(path, path_len)?)?)
        })
    }
}

/// As quipu_context_save, to a buffer that you own and pass to quipu_buffer_free. `*state` is NULL
/// on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_save_memory(
    context: *mut quipu_context,
    state: *mut *mut quipu_buffer,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let state = args::output(state, ptr::null_mut(), "state")?;
            let mut context = handle::borrow(context, "context")?.claim()?;
            let room = usize::try_from(context.saved_len() + 1).unwrap_or(usize::MAX);
            let mut bytes = try_with_capacity(room, "the saved state")?;
            context.save_to(&mut bytes)?;
            *state = buffer::new(bytes)?;
            Ok(())
        })
    }
}

/// Replaces the selected sequence with a saved one, which then goes on with the same logits.
///
/// A state from another model, adapters, cache type, RoPE setting or number of GPU layers is
/// QUIPU_ERROR_INVALID_ARGUMENT. A damaged one is QUIPU_ERROR_TRUNCATED or QUIPU_ERROR_MALFORMED, and
/// one in a later format QUIPU_ERROR_UNSUPPORTED.
///
/// If another version of the library saved it, only the model and adapters must be the same. Its
/// tokens are then computed again as by quipu_decode, which a paused context refuses with
/// QUIPU_ERROR_BUSY. One thread at a time may use the context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_restore(
    context: *mut quipu_context,
    path: *const c_char,
    path_len: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let context = handle::borrow(context, "context")?;
            Ok(context.claim()?.restore(args::path(path, path_len)?)?)
        })
    }
}

/// As quipu_context_restore, from `state_len` bytes, which stay yours.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_restore_memory(
    context: *mut quipu_context,
    state: *const c_void,
    state_len: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let context = handle::borrow(context, "context")?;
            let state = args::array(state.cast::<u8>(), state_len, "state")?;
            Ok(context.claim()?.restore_from(state)?)
        })
    }
}
