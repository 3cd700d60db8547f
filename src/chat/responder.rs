//! Turns logits into a chat's events on the scheduler's thread, and files the finished reply.

use std::mem;

use super::AnswerCache;
use super::answers::{Piece, Record, Span};
use super::options::Settings;
use super::steering::{Ending, Steering};
use super::turn::Turn;
use crate::Token;
use crate::engine::{AnswerKey, Done, Engine, Event, Finish, Reply, Responder, Step, TokenOdds};
use crate::error::{Error, Result, try_collect, try_push};
use crate::model::Model;
use crate::text::Part;

/// Where a reply that finishes normally is stored, and how it is listed there.
pub(super) struct Destination {
    pub cache: AnswerCache,
    pub key: AnswerKey,
    pub engine: Engine,
    /// The engine's, when the key was made.
    pub identity: [u8; 32],
    pub model: String,
    pub question: String,
}

pub(super) struct ChatResponder {
    model: Model,
    steering: Steering,
    alternatives: Option<usize>,
    /// Whether the reply must be a match of a grammar, or a call.
    has_form: bool,
    sampled: Vec<Token>,
    /// The tokens that no event has carried yet, because their text is held back or is markup.
    waiting: Span,
    record: Record,
    pub dropped_messages: usize,
    pub cache_error: Option<Error>,
    pub destination: Option<Destination>,
    pub turn: Option<Turn>,
}

fn piece(part: Part) -> Piece {
    let span = |text: &str| Span(text.into(), Vec::new(), Vec::new());
    match part {
        Part::Text(text) => Piece::Text(span(text)),
        Part::Reasoning(text) => Piece::Reasoning(span(text)),
        Part::Call(call) => Piece::Call {
            id: call.id,
            name: call.name,
            arguments: call.arguments,
        },
    }
}

impl ChatResponder {
    pub fn new(model: &Model, steering: Steering, settings: &Settings) -> Self {
        Self {
            model: model.clone(),
            steering,
            alternatives: settings.reply.log_probabilities,
            has_form: settings.reply.grammar.is_some() || settings.must_call(),
            sampled: Vec::new(),
            waiting: Span::default(),
            record: Record::default(),
            dropped_messages: 0,
            cache_error: None,
            destination: None,
            turn: None,
        }
    }

    /// Events are made from the record, as a replay's are, so the two cannot differ.
    fn emit(&mut self, pieces: Vec<Piece>, events: &mut Vec<Event>) -> Result<()> {
        for mut piece in pieces {
            let mut waiting = mem::take(&mut self.waiting);
            if let Piece::Text(span) | Piece::Reasoning(span) = &mut piece {
                waiting.0 = mem::take(&mut span.0);
                *span = waiting;
            }
            events.push(piece.event()?);
            try_push(&mut self.record.pieces, piece, "the reply")?;
        }
        Ok(())
    }

    fn store(&mut self, done: &mut Done) {
        let Some(to) = &self.destination else { return };
        // A shift changes the logits, so the key would not decide the answer.
        if !is_normal(done.finish) || done.cut_off || done.dropped_tokens > 0 {
            return;
        }
        // Another thread may have changed the adapters before the request was submitted.
        if to.engine.identity() != to.identity {
            return;
        }
        let record = &mut self.record;
        record.met_stop_string = done.finish == Finish::StopString;
        record.generated_tokens = done.generated_tokens;
        record.reasoning_tokens = done.reasoning_tokens;
        record.seed = done.seed;
        match to.cache.insert(&to.key, &to.model, &to.question, record) {
            Ok(()) => done.answer_key = Some(to.key),
            Err(error) => self.cache_error = Some(error),
        }
    }
}

fn is_normal(finish: Finish) -> bool {
    matches!(
        finish,
        Finish::EndToken | Finish::StopString | Finish::ToolCalls
    )
}

impl Responder for ChatResponder {
    fn respond(&mut self, logits: &[f32], events: &mut Vec<Event>) -> Result<Step> {
        let mut pieces = Vec::new();
        let tokenizer = self.model.tokenizer()?;
        let (token, ending) = self
            .steering
            .step(tokenizer, logits, &mut |part| pieces.push(piece(part)))?;
        try_push(&mut self.sampled, token, "the reply")?;
        let odds = self
            .alternatives
            .map(|count| TokenOdds::of(logits, token, count));
        self.waiting.add_token(token, odds.transpose()?)?;
        self.emit(pieces, events)?;
        let finish = ending.map(|ending| match ending {
            Ending::Finished => Finish::EndToken,
            Ending::StopString(_) => Finish::StopString,
            Ending::ToolCalls => Finish::ToolCalls,
        });
        Ok(Step { token, finish })
    }

    fn finish(&mut self, done: &mut Done, events: &mut Vec<Event>) -> Result<Option<Vec<Token>>> {
        let mut pieces = Vec::new();
        let lost_call = self.steering.finish(&mut |part| pieces.push(piece(part)));
        self.steering.check()?;
        let is_whole = matches!(done.finish, Finish::EndToken | Finish::ToolCalls);
        done.cut_off = lost_call || (self.has_form && !is_whole);
        self.emit(pieces, events)?;
        done.seed = self.steering.sampler().seed();
        done.reasoning_tokens = self.steering.reasoning_tokens();
        done.dropped_messages = self.dropped_messages;
        self.store(done);
        done.cache_error = reported(self.cache_error.take());

        let Some(mut turn) = self.turn.take() else {
            return Ok(None);
        };
        let reply = self.record.message()?;
        let (is_kept, goes_on) = match done.finish {
            Finish::Failed => (false, false),
            Finish::Cancelled => (
                !reply.content.is_empty() || !reply.tool_calls.is_empty(),
                false,
            ),
            _ => (!self.sampled.is_empty(), true),
        };
        if !is_kept {
            return Ok(None);
        }
        let follow_up = goes_on.then(|| turn.follow_up(&reply, &self.sampled));
        turn.commit(reply)?;
        Ok(follow_up.flatten())
    }
}

fn reported(cache_error: Option<Error>) -> Option<Error> {
    cache_error.inspect(|error| log::warn!("{error}"))
}

/// The reply to a hit in the answer cache.
pub(super) fn replay(
    record: &Record,
    prompt_tokens: usize,
    dropped_messages: usize,
    key: AnswerKey,
    cache_error: Option<Error>,
) -> Result<Reply> {
    let has_calls = record
        .pieces
        .iter()
        .any(|piece| matches!(piece, Piece::Call { .. }));
    let done = Done {
        finish: match (record.met_stop_string, has_calls) {
            (true, _) => Finish::StopString,
            (false, true) => Finish::ToolCalls,
            (false, false) => Finish::EndToken,
        },
        prompt_tokens,
        reused_tokens: prompt_tokens,
        generated_tokens: record.generated_tokens,
        reasoning_tokens: record.reasoning_tokens,
        dropped_messages,
        seed: record.seed,
        answer_key: Some(key),
        from_answer_cache: true,
        cache_error: reported(cache_error),
        ..Done::default()
    };
    let events = record.pieces.iter().map(Piece::event);
    try_collect(events.chain([Ok(Event::Done(done))]), "a cached answer").map(Reply::replay)
}
