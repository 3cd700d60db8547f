//! Reading, changing, saving and restoring a conversation's history.

use std::ffi::{c_char, c_void};
use std::ptr;

use super::args::{self, Terminated};
use super::buffer::{self, quipu_buffer};
use super::conversation::quipu_conversation;
use super::error::{quipu_error, quipu_status};
use super::sized::{self, growable};
use super::tokenize::quipu_message;
use super::{guard, handle};
use crate::error::Result;
use crate::{Conversation, Restored};

/// What restoring a conversation found.
#[repr(C)]
#[derive(Default)]
pub struct quipu_restored {
    /// How many bytes the library filled. It zeroes the rest.
    pub struct_size: u32,
    pub reserved: u32,
    pub message_count: usize,
    /// The tokens that the next turn need not compute.
    pub cached_tokens: usize,
    /// Why the next turn has to compute the history again, as after a change of model, or else "".
    /// It lasts until you restore the conversation again or free it.
    pub recompute_reason: *const c_char,
    pub recompute_reason_len: usize,
}

growable!(quipu_restored {
    reserved,
    message_count,
    cached_tokens,
    recompute_reason,
    recompute_reason_len,
});

/// The body of each call that restores.
///
/// # Safety
/// The header's rules cover every pointer.
unsafe fn restore(
    conversation: *mut quipu_conversation,
    (out, size): (*mut quipu_restored, usize),
    read: impl FnOnce(&Conversation) -> Result<Restored>,
) -> Result<(), quipu_error> {
    // SAFETY: The caller's promise.
    let handle = unsafe { handle::borrow(conversation, "conversation") }?;
    let tell = |facts: &quipu_restored| match out.is_null() {
        true => Ok(()),
        // SAFETY: The caller's promise.
        false => unsafe { sized::fill(out, size, facts, "restored") },
    };
    // A wrong size must be found before the history changes.
    tell(&quipu_restored::default())?;
    let mut reason = handle::claim(&handle.recompute_reason, "conversation")?;
    let restored = read(&handle.conversation)?;
    *reason = Terminated::new(&restored.recompute_reason.unwrap_or_default())?;
    Ok(tell(&quipu_restored {
        message_count: restored.messages,
        cached_tokens: restored.cached_tokens,
        recompute_reason: reason.as_ptr(),
        recompute_reason_len: reason.len(),
        ..Default::default()
    })?)
}

/// Gives the history as the JSON of a request's "messages", with any system message first, and
/// without a turn that is still running. You own the buffer and pass it to quipu_buffer_free.
/// `*messages` is NULL on failure. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_get_history(
    conversation: *const quipu_conversation,
    messages: *mut *mut quipu_buffer,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let messages = args::output(messages, ptr::null_mut(), "messages")?;
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            *messages = buffer::new(conversation.history_json()?)?;
            Ok(())
        })
    }
}

/// Tells how many messages that history has. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_get_message_count(
    conversation: *const quipu_conversation,
    message_count: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let message_count = args::output(message_count, 0, "message_count")?;
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            *message_count = conversation.len();
            Ok(())
        })
    }
}

/// Replaces every message, the system's too, with those of a JSON array. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_set_history(
    conversation: *mut quipu_conversation,
    messages: *const c_char,
    messages_len: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            Ok(conversation.set_history_json(args::text(messages, messages_len, "messages")?)?)
        })
    }
}

/// Adds a message, and asks for no reply. Its role is "system" (or "developer"), "user",
/// "assistant" or "tool". Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_add_message(
    conversation: *mut quipu_conversation,
    message: *const quipu_message,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            args::check_array(message, 1, "message")?;
            Ok(conversation.add_message(sized::read(message)?.convert()?)?)
        })
    }
}

/// Keeps at most the first `message_count` messages. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_truncate(
    conversation: *mut quipu_conversation,
    message_count: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            Ok(conversation.truncate(message_count)?)
        })
    }
}

/// Starts over, with only the system message. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_clear(
    conversation: *mut quipu_conversation,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            Ok(conversation.clear()?)
        })
    }
}

/// Writes the history, and what the cache has of it, to a file that takes its name only when it is
/// whole. The options are not saved, nor is a turn that is still running. The path is as for
/// quipu_model_load. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_save(
    conversation: *const quipu_conversation,
    path: *const c_char,
    path_len: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            Ok(conversation.save(args::path(path, path_len)?)?)
        })
    }
}

/// As quipu_conversation_save, to a buffer that you own and pass to quipu_buffer_free. `*saved` is
/// NULL on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_save_memory(
    conversation: *const quipu_conversation,
    saved: *mut *mut quipu_buffer,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let saved = args::output(saved, ptr::null_mut(), "saved")?;
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            *saved = buffer::new(conversation.save_to_vec()?)?;
            Ok(())
        })
    }
}

/// Replaces the history with a saved one. If the saved cache does not suit this context, or is
/// damaged, the messages are still restored, and `restored` says why. It may be NULL: otherwise
/// pass its sizeof as `restored_size`. One thread at a time may restore a conversation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_restore(
    conversation: *mut quipu_conversation,
    path: *const c_char,
    path_len: usize,
    restored: *mut quipu_restored,
    restored_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let path = args::path(path, path_len)?;
            restore(conversation, (restored, restored_size), |into| {
                into.restore(path)
            })
        })
    }
}

/// As quipu_conversation_restore, from `saved_len` bytes, which stay yours.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_restore_memory(
    conversation: *mut quipu_conversation,
    saved: *const c_void,
    saved_len: usize,
    restored: *mut quipu_restored,
    restored_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let saved = args::array(saved.cast::<u8>(), saved_len, "saved")?;
            restore(conversation, (restored, restored_size), |into| {
                into.restore_from_slice(saved)
            })
        })
    }
}
