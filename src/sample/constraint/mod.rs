//! Replies that follow a grammar. `docs/constraints.md` describes the behaviour.
//!
//! Every kind of grammar is checked, bounded and written in llguidance's Lark, which `matcher` runs.

mod gbnf;
pub(crate) mod lark;
#[cfg_attr(not(feature = "constraints"), path = "no_matcher.rs")]
mod matcher;
mod schema;
#[cfg(all(test, feature = "constraints"))]
mod tests;

use std::sync::Arc;
use std::{fmt, thread};

use serde_json::json;
use twox_hash::XxHash3_128;

use crate::error::{Result, TryClone, ensure, error, try_format, try_join};
use crate::os::{DefaultFloatMode, panics};
use crate::text::{Tokenizer, json};
pub(super) use matcher::Matcher;

const MAX_SOURCE_BYTES: usize = 1 << 20;
/// Translation adds to a grammar, and one of ours may hold many schemas.
const MAX_LARK_BYTES: usize = 8 * MAX_SOURCE_BYTES;
/// llguidance recurses once for each rule, reference and property. This is several times what the
/// limits on those call for, and only the pages that are used take memory.
const COMPILER_STACK_BYTES: usize = 128 << 20;
/// The threads' names. The second runs llguidance, whose allocations cannot be made to fail.
const TRANSLATOR: &str = "quipu-grammar";
const COMPILER: &str = "quipu-matcher";

/// The texts that a reply may be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grammar {
    /// Any JSON value.
    Json,
    /// Any JSON object.
    JsonObject,
    /// JSON that is valid for this JSON Schema.
    JsonSchema(String),
    /// Text that this regular expression matches from its start to its end.
    Regex(String),
    /// Exactly one of these texts.
    Choices(Vec<String>),
    /// Text that the `root` rule of this grammar in llama.cpp's notation matches.
    Gbnf(String),
}

impl TryClone for Grammar {
    fn try_clone(&self) -> Result<Self> {
        Ok(match self {
            Self::Json => Self::Json,
            Self::JsonObject => Self::JsonObject,
            Self::JsonSchema(text) => Self::JsonSchema(text.try_clone()?),
            Self::Regex(text) => Self::Regex(text.try_clone()?),
            Self::Choices(texts) => Self::Choices(texts.try_clone()?),
            Self::Gbnf(text) => Self::Gbnf(text.try_clone()?),
        })
    }
}

impl Grammar {
    fn name(&self) -> &'static str {
        match self {
            Self::Json | Self::JsonObject | Self::JsonSchema(_) => "JSON Schema",
            Self::Regex(_) => "regex",
            Self::Choices(_) => "choices",
            Self::Gbnf(_) => "grammar",
        }
    }

    fn to_lark(&self, tokenizer: &Tokenizer) -> Result<String> {
        let len = match self {
            Self::Json | Self::JsonObject => 0,
            Self::JsonSchema(text) | Self::Regex(text) | Self::Gbnf(text) => text.len(),
            Self::Choices(choices) => choices.iter().map(|choice| choice.len() + 1).sum(),
        };
        check_len(len, MAX_SOURCE_BYTES)?;
        let start = match self {
            Self::Json => schema::to_lark(&json!({}))?,
            Self::JsonObject => schema::to_lark(&json!({"type": "object"}))?,
            Self::JsonSchema(text) => {
                let wrong = |cause| error!(InvalidArgument, "{cause}");
                schema::to_lark(&json::parse(text.as_bytes(), wrong)?)?
            }
            Self::Regex(pattern) => lark::regex(pattern)?,
            Self::Choices(choices) => {
                ensure!(!choices.is_empty(), InvalidArgument, "the list is empty");
                let literals = choices.iter().map(|choice| Ok(lark::literal(choice)));
                // As one terminal, so that a choice may be the start of another.
                try_format!("CHOICE\nCHOICE: {}", try_join(literals, " | ")?)?
            }
            Self::Gbnf(text) => gbnf::to_lark(text, tokenizer)?,
        };
        try_format!("start: {start}\n")
    }
}

/// A [`Grammar`], compiled for one vocabulary. Any number of samplers and threads may share it.
///
/// A clone is another handle to the same constraint.
#[derive(Clone)]
pub struct Constraint {
    start: Arc<Matcher>,
    identity: u128,
}

impl Constraint {
    /// Compiles `grammar`. One that is malformed, unsupported or matches nothing is an error that
    /// gives the keyword or the position.
    ///
    /// The first call for a tokenizer also indexes its vocabulary.
    pub fn new(tokenizer: &Tokenizer, grammar: &Grammar) -> Result<Self> {
        on_deep_stack(TRANSLATOR, || grammar.to_lark(tokenizer))
            .and_then(|source| Self::lark(tokenizer, &source))
            .map_err(|error| error.about(grammar.name()))
    }

    /// Compiles a grammar that the library wrote from the parts in [`lark`].
    pub(crate) fn lark(tokenizer: &Tokenizer, source: &str) -> Result<Self> {
        check_len(source.len(), MAX_LARK_BYTES)?;
        Ok(Self {
            start: Arc::new(on_deep_stack(COMPILER, || Matcher::new(tokenizer, source))?),
            identity: XxHash3_128::oneshot(source.as_bytes()),
        })
    }

    /// A hash of the grammar, which differs for any two that allow different texts.
    pub fn identity(&self) -> u128 {
        self.identity
    }

    /// A matcher of its own, at the grammar's beginning.
    pub(super) fn start(&self) -> Matcher {
        Matcher::clone(&self.start)
    }
}

impl fmt::Debug for Constraint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Constraint({:032x})", self.identity)
    }
}

fn check_len(len: usize, limit: usize) -> Result<()> {
    ensure!(
        len <= limit,
        InvalidArgument,
        "it has {len} bytes, and the limit is {limit}"
    );
    Ok(())
}

/// Runs `body` on a thread of its own, since the host's may have as little as 512 KB of stack.
fn on_deep_stack<T: Send>(name: &str, body: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let compiler = thread::Builder::new()
            .name(name.into())
            .stack_size(COMPILER_STACK_BYTES)
            .spawn_scoped(scope, || {
                let _floats = DefaultFloatMode::enter();
                guarded(body)
            })
            .map_err(|cause| error!(OutOfMemory, "cannot start a thread to compile it: {cause}"))?;
        (compiler.join()).unwrap_or_else(|_| Err(error!(Internal, "the compiler's thread failed")))
    })
}

/// Turns a panic into an error, which a Rust host needs as much as a C one.
fn guarded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    panics::catch(body)
        .unwrap_or_else(|panic| Err(error!(Internal, "the constraint failed: {}", panic.cause)))
}
