//! The parser with no model or template before it, for fuzzing.

use serde_json::{Map, Value};

use super::formats::{FORMATS, GENERIC};
use super::framing::{FRAMINGS, PLAIN};
use super::writing::{self, Call};
use super::{Opening, Parser, Part, ReplyFormat};
use crate::text::{Message, Tool};

/// One way to lay out a reply's reasoning, text and calls.
#[derive(Clone, Copy, Debug)]
pub struct ReplyStyle(ReplyFormat);

impl ReplyStyle {
    /// Any numbers choose a way to write calls, a framing, and how much the prompt has written.
    pub fn numbered([calls, framing, opening]: [usize; 3]) -> Self {
        use Opening::{AfterReasoning, InReasoning, InText, MidReasoning, Nothing};
        let framing = (FRAMINGS.get(framing % (FRAMINGS.len() + 1))).unwrap_or(&PLAIN);
        let openings: &[_] = match framing.reasoning {
            Some(_) => &[Nothing, InText, InReasoning, MidReasoning, AfterReasoning],
            None => &[Nothing, InText],
        };
        Self(ReplyFormat {
            calls: (FORMATS.get(calls % (FORMATS.len() + 1))).unwrap_or(&GENERIC),
            framing,
            opening: openings[opening % openings.len()],
        })
    }

    /// A reply that reasons, speaks, and calls the tool `name` twice.
    pub fn example(&self, name: &str, arguments: &Map<String, Value>) -> String {
        let ReplyFormat { framing, calls, .. } = self.0;
        let reasoning = framing.reasoning.as_ref();
        let reasoning = reasoning.map(|it| format!("{}Hm.{}", it.opener, it.ending));
        let opener = framing.text_openers.first().unwrap_or(&"");
        let both = ["abcDEF123", "abcDEF456"].map(|id| Call {
            id,
            name,
            arguments,
        });
        let calls = writing::calls(calls, both).expect("there is memory for an example");
        format!("{}{opener}Yes. {calls}", reasoning.unwrap_or_default())
    }

    /// Parses a reply that comes in `pieces`, and also tells whether a call was lost.
    pub fn parse(&self, tools: &[Tool], pieces: &[&str], is_cut_off: bool) -> (Message, bool) {
        let (mut parser, mut message) =
            (Parser::new(self.0, Some(tools.into())), Message::default());
        let mut take = |part: Part| match part {
            Part::Text(text) => message.content += text,
            Part::Reasoning(text) => message.reasoning += text,
            Part::Call(call) => message.tool_calls.push(call),
        };
        for piece in pieces {
            parser.push(piece, &mut take);
        }
        let lost_call = parser.finish(is_cut_off, &mut take);
        (message, lost_call)
    }
}
