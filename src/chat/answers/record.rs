//! A reply as the answer cache keeps it, and the key that it is kept under.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Token;
use crate::engine::{AnswerKey, Event, Text, TokenOdds};
use crate::error::{Result, error, try_append, try_format, try_push, try_string};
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

/// A token and the bits of its log-probability, which JSON could not hold if it were infinite.
type Score = (Token, u32);

/// Text, its tokens, and for each of those its own score and then its alternatives'.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Span(pub String, pub Vec<Token>, pub Vec<Vec<Score>>);

impl Span {
    pub fn add_token(&mut self, token: Token, odds: Option<TokenOdds>) {
        let score = |odds: &LogProbability| (odds.token, odds.value.to_bits());
        self.1.push(token);
        self.2.extend(odds.map(|odds| {
            [&odds.chosen]
                .into_iter()
                .chain(&odds.top)
                .map(score)
                .collect()
        }));
    }

    fn text(&self) -> Text {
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
        Text {
            text: self.0.clone(),
            tokens: self.1.clone(),
            log_probabilities: odds.collect(),
        }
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
    pub fn event(&self) -> Event {
        match self {
            Self::Text(span) => Event::Text(span.text()),
            Self::Reasoning(span) => Event::Reasoning(span.text()),
            Self::Call {
                id,
                name,
                arguments,
            } => Event::ToolCall(ToolCall::new(id, name, arguments)),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Record {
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
                    try_push(&mut message.tool_calls, call, "the reply's calls")?;
                }
            }
        }
        Ok(message)
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        try_format!("{}", json::written(self)).map(String::into_bytes)
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes)
            .map_err(|cause| error!(Malformed, "an answer cannot be read: {cause}"))
    }
}
