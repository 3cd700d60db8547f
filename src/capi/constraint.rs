//! Constraints.

use std::ffi::c_char;
use std::ptr;

use super::error::{quipu_error, quipu_status};
use super::model::quipu_model;
use super::{args, guard, handle};
use crate::error::{Result, ensure, error, try_string};
use crate::{Constraint, Grammar};

/// A compiled grammar, which any number of samplers and threads may share.
pub struct quipu_constraint {
    pub(super) constraint: Constraint,
}

/// What the text of a grammar is.
pub type quipu_grammar_kind = u32;
/// Any JSON value. There is no text.
pub const QUIPU_GRAMMAR_JSON: quipu_grammar_kind = 1;
/// Any JSON object. There is no text.
pub const QUIPU_GRAMMAR_JSON_OBJECT: quipu_grammar_kind = 2;
/// A JSON Schema.
pub const QUIPU_GRAMMAR_JSON_SCHEMA: quipu_grammar_kind = 3;
/// A regular expression, which must match the whole reply.
pub const QUIPU_GRAMMAR_REGEX: quipu_grammar_kind = 4;
/// A grammar in llama.cpp's notation, with a rule named root.
pub const QUIPU_GRAMMAR_GBNF: quipu_grammar_kind = 5;

pub(super) fn grammar(kind: quipu_grammar_kind, text: &str) -> Result<Grammar> {
    let copy = try_string(text)?;
    let grammar = match kind {
        QUIPU_GRAMMAR_JSON => Grammar::Json,
        QUIPU_GRAMMAR_JSON_OBJECT => Grammar::JsonObject,
        QUIPU_GRAMMAR_JSON_SCHEMA => return Ok(Grammar::JsonSchema(copy)),
        QUIPU_GRAMMAR_REGEX => return Ok(Grammar::Regex(copy)),
        QUIPU_GRAMMAR_GBNF => return Ok(Grammar::Gbnf(copy)),
        _ => return Err(error!(InvalidArgument, "there is no grammar kind {kind}")),
    };
    ensure!(
        text.is_empty(),
        InvalidArgument,
        "grammar kind {kind} takes no text; for a schema, use QUIPU_GRAMMAR_JSON_SCHEMA"
    );
    Ok(grammar)
}

/// # Safety
/// The header's rules cover every pointer.
unsafe fn create(
    model: *const quipu_model,
    grammar: impl FnOnce() -> Result<Grammar>,
    constraint: *mut *mut quipu_constraint,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The caller's promise.
    unsafe {
        guard::entry(error, || {
            let created = args::output(constraint, ptr::null_mut(), "constraint")?;
            let tokenizer = handle::borrow(model, "model")?.model.tokenizer()?;
            let constraint = Constraint::new(tokenizer, &grammar()?)?;
            *created = handle::new(quipu_constraint { constraint });
            Ok(())
        })
    }
}

/// Compiles a grammar for the model's vocabulary. You own the result and pass it to
/// quipu_constraint_free. A grammar that is malformed, unsupported or matches nothing is an error
/// that gives the keyword or the position. `*constraint` is NULL on failure. The first call for a
/// model also indexes its vocabulary. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_constraint_create(
    model: *const quipu_model,
    kind: quipu_grammar_kind,
    text: *const c_char,
    text_len: usize,
    constraint: *mut *mut quipu_constraint,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        let read = || grammar(kind, args::text(text, text_len, "text")?);
        create(model, read, constraint, error)
    }
}

/// As quipu_constraint_create, for a reply that is exactly one of `count` texts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_constraint_create_choices(
    model: *const quipu_model,
    choices: *const *const c_char,
    choice_lens: *const usize,
    count: usize,
    constraint: *mut *mut quipu_constraint,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        let names = ["choices", "choice_lens"];
        let read = || args::strings(choices, choice_lens, count, names).map(Grammar::Choices);
        create(model, read, constraint, error)
    }
}

/// Frees a constraint. Samplers that have it go on using it. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_constraint_free(constraint: *mut quipu_constraint) {
    // SAFETY: The host gives up its handle.
    unsafe { handle::free(constraint) }
}
