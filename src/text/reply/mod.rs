//! How models lay out reasoning, text and tool calls in a reply, and a parser for all of them.
//! `docs/tools.md` describes the behaviour.

mod calls;
mod cursor;
pub(crate) mod formats;
pub(crate) mod framing;
mod parser;
pub(crate) mod schema;
#[cfg(feature = "tools")]
pub(crate) mod style;
pub(crate) mod writing;

use self::formats::CallFormat;
use self::framing::Framing;
pub(crate) use self::parser::{Effect, Parser, Part, Place};

/// What to expect of the reply to one prompt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReplyFormat {
    pub framing: &'static Framing,
    pub calls: &'static CallFormat,
    pub opening: Opening,
}

/// How much of the reply the prompt has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    Nothing,
    InReasoning,
    /// The caller gave the start of the reasoning, so white space after it counts.
    MidReasoning,
    AfterReasoning,
    InText,
}
