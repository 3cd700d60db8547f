//! Several sequences in one context, and shifting one.

use std::ptr;

use super::context::{quipu_context, quipu_decode_options};
use super::error::{quipu_error, quipu_status};
use super::{args, guard, handle, quipu_token, sized};
use crate::Sequence;
use crate::error::try_with_capacity;

/// Names one list of tokens in a context. A context never gives the same number twice.
///
/// Decoding, sampling, truncating, shifting and saving act on the selected sequence. Each may be as
/// long as the context. They share the cache, and one that loses its place there is computed again.
pub type quipu_sequence = u64;

/// The sequence that a new context has, and has selected.
pub const QUIPU_SEQUENCE_FIRST: quipu_sequence = 0;
/// What a call that fails gives for a sequence.
pub const QUIPU_SEQUENCE_NONE: quipu_sequence = u64::MAX;

const _: () = assert!(Sequence::FIRST.id() == QUIPU_SEQUENCE_FIRST);

/// Adds an empty sequence, and does not select it. One thread at a time may use the context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_new_sequence(
    context: *mut quipu_context,
    sequence: *mut quipu_sequence,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let sequence = args::output(sequence, QUIPU_SEQUENCE_NONE, "sequence")?;
            let context = handle::borrow(context, "context")?;
            *sequence = context.claim()?.new_sequence()?.id();
            Ok(())
        })
    }
}

/// Adds a copy of the selected sequence, with its last logits, and does not select it. The two
/// share their memory for as far as they agree. Only a shifted sequence may have to be computed
/// first, as for quipu_context_save. One thread at a time may use the context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_fork(
    context: *mut quipu_context,
    sequence: *mut quipu_sequence,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let sequence = args::output(sequence, QUIPU_SEQUENCE_NONE, "sequence")?;
            let context = handle::borrow(context, "context")?;
            *sequence = context.claim()?.fork()?.id();
            Ok(())
        })
    }
}

/// Makes later calls act on `sequence`. One thread at a time may use the context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_select(
    context: *mut quipu_context,
    sequence: quipu_sequence,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let context = handle::borrow(context, "context")?;
            Ok(context.claim()?.select(Sequence::from_id(sequence))?)
        })
    }
}

/// Tells which sequence is selected. One thread at a time may use the context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_get_selected(
    context: *const quipu_context,
    sequence: *mut quipu_sequence,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let sequence = args::output(sequence, QUIPU_SEQUENCE_NONE, "sequence")?;
            let context = handle::borrow(context, "context")?;
            *sequence = context.claim()?.selected().id();
            Ok(())
        })
    }
}

/// Forgets a sequence, which must not be the selected one. One thread at a time may use the
/// context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_remove_sequence(
    context: *mut quipu_context,
    sequence: quipu_sequence,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let context = handle::borrow(context, "context")?;
            Ok(context.claim()?.remove(Sequence::from_id(sequence))?)
        })
    }
}

/// Lends the selected sequence's tokens. The context owns them, and they last until you change any
/// of its sequences or free it. One thread at a time may use the context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_get_tokens(
    context: *const quipu_context,
    tokens: *mut *const quipu_token,
    token_count: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let tokens = args::output(tokens, ptr::null(), "tokens")?;
            let token_count = args::output(token_count, 0, "token_count")?;
            let context = handle::borrow(context, "context")?.claim()?;
            (*tokens, *token_count) = (context.tokens().as_ptr(), context.len());
            Ok(())
        })
    }
}

/// As quipu_decode, for `sequence_count` different sequences, of which `parallel` go through the
/// model together. `tokens[i]` has the `token_counts[i]` tokens for `sequences[i]`. Either all are
/// taken or none. Each sequence keeps the logits after its last token: select it to sample. With
/// more than one sequence, `logits_rows` must be 0 or 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_decode_many(
    context: *mut quipu_context,
    sequences: *const quipu_sequence,
    tokens: *const *const quipu_token,
    token_counts: *const usize,
    sequence_count: usize,
    options: *const quipu_decode_options,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let context = handle::borrow(context, "context")?;
            let sequences = args::array(sequences, sequence_count, "sequences")?;
            let names = ["tokens", "token_counts"];
            let tokens = args::list(
                tokens,
                token_counts,
                sequence_count,
                names,
                |start, len, name| args::array(start, len, name),
            )?;
            let mut inputs = try_with_capacity(sequence_count, "sequences")?;
            inputs.extend(
                sequences
                    .iter()
                    .map(|&id| Sequence::from_id(id))
                    .zip(tokens),
            );
            let rows = sized::read(options)?.logits_rows as usize;
            Ok(context.claim()?.decode_many_with_outputs(&inputs, rows)?)
        })
    }
}

/// Makes room in the selected sequence by dropping at least `drop_count` tokens after its first
/// `keep_count`, and tells how many went. Most of what follows them is not computed again, so later
/// logits differ from those of a sequence that never had them. One thread at a time may use the
/// context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_shift(
    context: *mut quipu_context,
    keep_count: usize,
    drop_count: usize,
    dropped_count: *mut usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let dropped_count = args::output(dropped_count, 0, "dropped_count")?;
            let context = handle::borrow(context, "context")?;
            *dropped_count = context.claim()?.shift(keep_count, drop_count)?;
            Ok(())
        })
    }
}
