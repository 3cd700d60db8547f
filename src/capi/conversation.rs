//! Conversations: making one, and its turns.

use std::ffi::c_char;
use std::ptr;
use std::sync::Mutex;

use super::args::{self, Terminated};
use super::chat_options::quipu_chat_options;
use super::context::quipu_context;
use super::error::{quipu_error, quipu_status};
use super::reply::{self, quipu_reply};
use super::sampler_options::QUIPU_SEED_RANDOM;
use super::{guard, handle, sized};
use crate::Conversation;

/// A history of messages that the model replies to. Any thread may use it, and many conversations
/// may share a context. While its reply runs, a call that would change it gets QUIPU_ERROR_BUSY.
pub struct quipu_conversation {
    pub(super) conversation: Conversation,
    /// What the last restore lent to the host.
    pub(super) recompute_reason: Mutex<Terminated>,
}

/// Makes a conversation, which you own and pass to quipu_conversation_free. It keeps the context
/// alive. A model with no chat template needs one in the options. `*conversation` is NULL on
/// failure. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_create(
    context: *mut quipu_context,
    options: *const quipu_chat_options,
    conversation: *mut *mut quipu_conversation,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let created = args::output(conversation, ptr::null_mut(), "conversation")?;
            let engine = &handle::borrow(context, "context")?.engine;
            let options = sized::read(options)?.convert()?;
            *created = handle::new(quipu_conversation {
                conversation: Conversation::new(engine, &options)?,
                recompute_reason: Mutex::default(),
            });
            Ok(())
        })
    }
}

/// Replaces the options for later turns. The system message changes only if they have one. Any
/// thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_set_options(
    conversation: *mut quipu_conversation,
    options: *const quipu_chat_options,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let handle = handle::borrow(conversation, "conversation")?;
            let options = sized::read(options)?.convert()?;
            Ok(handle.conversation.set_options(&options)?)
        })
    }
}

/// Sends the user's message, and returns once the reply has started. Nothing in the text becomes a
/// special token or one of the template's markers.
///
/// You own the reply, pull its events with quipu_reply_next, and pass it to quipu_reply_free.
/// `*reply` is NULL on failure. The turn is in the history by the time of its last event, unless it
/// failed, was cancelled before any text or tool call (reasoning does not count), or had a
/// `max_tokens` of 0. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_send(
    conversation: *mut quipu_conversation,
    text: *const c_char,
    text_len: usize,
    reply: *mut *mut quipu_reply,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let started = args::output(reply, ptr::null_mut(), "reply")?;
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            *started = reply::new(conversation.send(args::text(text, text_len, "text")?)?);
            Ok(())
        })
    }
}

/// Sends a request in the JSON of OpenAI's chat completions. Its "messages" are added to the
/// history, and its other fields hold for this turn. The reply and the threads are as for
/// quipu_conversation_send.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_send_json(
    conversation: *mut quipu_conversation,
    request: *const c_char,
    request_len: usize,
    reply: *mut *mut quipu_reply,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let started = args::output(reply, ptr::null_mut(), "reply")?;
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            *started =
                reply::new(conversation.send_json(args::text(request, request_len, "request")?)?);
            Ok(())
        })
    }
}

/// Adds the result of one of the last reply's tool calls, once that reply has ended. After the last
/// result, call quipu_conversation_respond. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_add_tool_result(
    conversation: *mut quipu_conversation,
    call_id: *const c_char,
    call_id_len: usize,
    result: *const c_char,
    result_len: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            let call_id = args::text(call_id, call_id_len, "call_id")?;
            Ok(conversation.add_tool_result(call_id, args::text(result, result_len, "result")?)?)
        })
    }
}

/// Replies to the history as it stands, after you have added tool results or messages. The reply
/// and the threads are as for quipu_conversation_send.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_respond(
    conversation: *mut quipu_conversation,
    reply: *mut *mut quipu_reply,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let started = args::output(reply, ptr::null_mut(), "reply")?;
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            *started = reply::new(conversation.respond()?);
            Ok(())
        })
    }
}

/// Replaces the text of the user's or tool's message at `index` in the history, drops all that
/// follows it, and replies. The reply and the threads are as for quipu_conversation_send.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_edit(
    conversation: *mut quipu_conversation,
    index: usize,
    text: *const c_char,
    text_len: usize,
    reply: *mut *mut quipu_reply,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let started = args::output(reply, ptr::null_mut(), "reply")?;
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            *started = reply::new(conversation.edit(index, args::text(text, text_len, "text")?)?);
            Ok(())
        })
    }
}

/// Replaces the last reply with a new one, which never comes from the answer cache. `seed` is
/// usually QUIPU_SEED_RANDOM. The reply and the threads are as for quipu_conversation_send.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_regenerate(
    conversation: *mut quipu_conversation,
    seed: u64,
    reply: *mut *mut quipu_reply,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let started = args::output(reply, ptr::null_mut(), "reply")?;
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            *started =
                reply::new(conversation.regenerate((seed != QUIPU_SEED_RANDOM).then_some(seed))?);
            Ok(())
        })
    }
}

/// Computes the system message, the tools and the history ahead of the next message, which you may
/// send without waiting. The reply has only progress and its last event, and freeing it stops the
/// work. The reply and the threads are as for quipu_conversation_send.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_prepare(
    conversation: *mut quipu_conversation,
    reply: *mut *mut quipu_reply,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let started = args::output(reply, ptr::null_mut(), "reply")?;
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            *started = reply::new(conversation.prepare()?);
            Ok(())
        })
    }
}

/// As quipu_reply_cancel, for the turn that is running, if there is one. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_cancel(
    conversation: *mut quipu_conversation,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let conversation = &handle::borrow(conversation, "conversation")?.conversation;
            conversation.cancel();
            Ok(())
        })
    }
}

/// Frees a conversation, and cancels the turn that is running, whose reply you still free. Any
/// thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_conversation_free(conversation: *mut quipu_conversation) {
    // SAFETY: The host gives up its handle.
    unsafe { handle::free(conversation) }
}
