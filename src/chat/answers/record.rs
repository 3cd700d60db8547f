//! A reply as the answer cache keeps it, and the key that it is kept under.

use std::fmt;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use sha2::{Digest, Sha256};

use crate::Token;
use crate::engine::{AnswerKey, Event, Text, TokenOdds};
use crate::error::{
    Result, error, granted, try_append, try_collect, try_copy, try_format, try_push, try_string,
};
use crate::sample::LogProbability;
use crate::text::{Message, ToolCall, json};

/// A cryptographic hash, so that no user can word a question to get another's answer.
pub(crate) fn key_of(parts: &[&[u8]]) -> AnswerKey {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    let hash = hash.finalize();
    AnswerKey(std::array::from_fn(|index| hash[index]))
}

const PURPOSE: &str = "the reply";
/// What a record's reader says when memory is refused.
const STARVED: &str = "cannot allocate more memory";

/// A token and the bits of its log-probability, which JSON could not hold if it were infinite.
type Score = (Token, u32);

/// Text, its tokens, and for each of those its own score and then its alternatives'.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Span(pub String, pub Vec<Token>, pub Vec<Vec<Score>>);

impl Span {
    pub fn add_token(&mut self, token: Token, odds: Option<TokenOdds>) -> Result<()> {
        let score = |odds: &LogProbability| (odds.token, odds.value.to_bits());
        granted(self.1.try_reserve(1), PURPOSE)?;
        if let Some(odds) = odds {
            let scores = [&odds.chosen].into_iter().chain(&odds.top).map(score);
            try_push(&mut self.2, scores.collect(), PURPOSE)?;
        }
        self.1.push(token);
        Ok(())
    }

    fn text(&self) -> Result<Text> {
        let odds = self.2.iter().filter_map(|scores| {
            let mut scores = scores.iter().map(|&(token, bits)| LogProbability {
                token,
                value: f32::from_bits(bits),
            });
            Some(TokenOdds {
                chosen: scores.next()?,
                top: scores.collect(),
            })
        });
        Ok(Text {
            text: try_string(&self.0)?,
            tokens: try_copy(&self.1, PURPOSE)?,
            log_probabilities: try_collect(odds.map(Ok), PURPOSE)?,
        })
    }
}

/// One event. There is one for nearly every token, so the names are short.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) enum Piece {
    #[serde(rename = "t")]
    Text(Span),
    #[serde(rename = "r")]
    Reasoning(Span),
    #[serde(rename = "c")]
    Call {
        id: String,
        name: String,
        arguments: String,
    },
}

impl Piece {
    pub fn event(&self) -> Result<Event> {
        Ok(match self {
            Self::Text(span) => Event::Text(span.text()?),
            Self::Reasoning(span) => Event::Reasoning(span.text()?),
            Self::Call {
                id,
                name,
                arguments,
            } => Event::ToolCall(ToolCall::new(id, name, try_string(arguments)?)),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Record {
    #[serde(deserialize_with = "read_pieces")]
    pub pieces: Vec<Piece>,
    pub met_stop_string: bool,
    pub generated_tokens: usize,
    pub reasoning_tokens: usize,
    pub seed: u64,
}

impl Record {
    /// What a client that joins the events would send back as the assistant's turn.
    pub fn message(&self) -> Result<Message> {
        let mut message = Message::new("assistant", "");
        for piece in &self.pieces {
            match piece {
                Piece::Text(Span(text, ..)) => try_append(&mut message.content, &[text])?,
                Piece::Reasoning(Span(text, ..)) => try_append(&mut message.reasoning, &[text])?,
                Piece::Call {
                    id,
                    name,
                    arguments,
                } => {
                    let call = ToolCall::new(id, name, try_string(arguments)?);
                    try_push(&mut message.tool_calls, call, PURPOSE)?;
                }
            }
        }
        Ok(message)
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        try_format!("{}", json::written(self)).map(String::into_bytes)
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(|cause| match cause.to_string() {
            cause if cause.starts_with(STARVED) => error!(OutOfMemory, "{STARVED} for an answer"),
            cause => error!(Malformed, "an answer cannot be read: {cause}"),
        })
    }
}

fn read_pieces<'de, D: Deserializer<'de>>(reader: D) -> Result<Vec<Piece>, D::Error> {
    struct Pieces;

    impl<'de> Visitor<'de> for Pieces {
        type Value = Vec<Piece>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list of events")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut reader: A) -> Result<Vec<Piece>, A::Error> {
            let mut pieces = Vec::new();
            while let Some(piece) = reader.next_element()? {
                try_push(&mut pieces, piece, PURPOSE).map_err(|_| de::Error::custom(STARVED))?;
            }
            Ok(pieces)
        }
    }
    reader.deserialize_seq(Pieces)
}
