//! Chooses each token of a reply under the constraint that holds at that point, and parses it.
//!
//! Reasoning is free, up to its budget. Then the model may open a call, which its grammar governs
//! from there on, or text, which the response format governs. While it could still be either, a
//! token is sampled freely, and sampled again if it can lead to neither.

mod grammar;
mod output;
mod strings;
#[cfg(all(test, feature = "constraints"))]
mod tests;
mod values;

use self::output::Output;
use super::compiled::Compiled;
use crate::Token;
use crate::error::{Result, TryClone, error};
use crate::sample::{Constraint, Sampler};
use crate::text::reply::{Effect, Opening, Parser, Place, ReplyFormat};
use crate::text::{Detokenizer, EncodeOptions, Part, Prompt, Tokenizer, Tool};

/// White space and markup that may come before the reply must say what it is.
const MAX_BLANK_TOKENS: usize = 2;
const MAX_OPENING_MARKERS: usize = 8;

/// Whether the model calls a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum ToolChoice {
    /// It decides.
    #[default]
    Auto,
    /// It must not.
    None,
    /// It must call one or more.
    Required,
    /// It must call this one, once.
    Named(String),
}

impl TryClone for ToolChoice {
    fn try_clone(&self) -> Result<Self> {
        match self {
            Self::Named(name) => name.try_clone().map(Self::Named),
            small => Ok(small.clone()),
        }
    }
}

/// All that a grammar of calls is made from.
#[derive(Debug, PartialEq)]
pub(crate) struct Calls {
    format: &'static str,
    tools: Vec<Tool>,
    several: bool,
}

impl TryClone for Calls {
    fn try_clone(&self) -> Result<Self> {
        let tools = self.tools.try_clone()?;
        Ok(Self { tools, ..*self })
    }
}

#[derive(Default)]
pub(crate) struct Rules {
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    pub single_call: bool,
    pub response_format: Option<Constraint>,
    pub reasoning_budget: Option<usize>,
    pub stop: Vec<String>,
    /// Whether special tokens that are not markup are shown.
    pub special: bool,
    pub call_id_seed: u64,
    pub call_grammars: Compiled<Calls>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Finished,
    StopString(usize),
    ToolCalls,
}

/// What must follow the reasoning, unless the model chooses to call a tool.
enum Answer {
    Free,
    /// Any text that opens no call.
    NoCall(Constraint),
    Formatted(Constraint),
    Call,
}

pub(crate) struct Steering {
    sampler: Sampler,
    detokenizer: Detokenizer,
    parser: Parser,
    output: Output,
    format: ReplyFormat,
    answer: Answer,
    calls: Option<Constraint>,
    may_call: bool,
    may_reason: bool,
    shows_special: bool,
    stop: Vec<String>,
    reasoning_budget: usize,
    reasoning_tokens: usize,
    /// Markup that is written in the model's stead.
    forced: Vec<u8>,
    /// Once set, a constraint holds to the end.
    is_constrained: bool,
    opening_markers: usize,
    blank_tokens: usize,
    has_ended: bool,
}

impl Steering {
    pub fn new(
        tokenizer: &Tokenizer,
        prompt: &Prompt,
        sampler: Sampler,
        rules: Rules,
    ) -> Result<Self> {
        let (format, choice) = (prompt.reply, &rules.tool_choice);
        let has_tools = !rules.tools.is_empty();
        let must_call = matches!(choice, ToolChoice::Required | ToolChoice::Named(_));
        let tools = grammar::callable(rules.tools, choice)?;
        let may_call = !tools.is_empty();
        let enforces = cfg!(feature = "constraints");
        let several = !rules.single_call && !matches!(choice, ToolChoice::Named(_));
        let calls = (must_call || (may_call && enforces)).then(|| {
            let key = Calls {
                format: format.calls.name,
                tools: tools.try_clone()?,
                several,
            };
            let compile = || grammar::calls(tokenizer, format.calls, &tools, several);
            rules.call_grammars.get_or(&key, compile)
        });
        let answer = match rules.response_format {
            _ if must_call => Answer::Call,
            Some(constraint) => Answer::Formatted(constraint),
            None if has_tools && !may_call && enforces => {
                Answer::NoCall(grammar::no_calls(tokenizer, format.calls)?)
            }
            None => Answer::Free,
        };
        // Where a call cannot be prevented, it is at least kept out of the text.
        let reads_calls = may_call || (has_tools && !enforces);
        let mut parser = Parser::new(format, reads_calls.then_some(tools));
        if matches!(answer, Answer::Formatted(_)) && may_call {
            parser.demand_names();
        }
        Ok(Self {
            sampler,
            detokenizer: match format.opening {
                Opening::Nothing => Detokenizer::for_whole_text(true),
                _ => Detokenizer::new(true),
            },
            parser,
            output: Output::new(&rules.stop, rules.call_id_seed, &prompt.tokens)?,
            format,
            answer,
            calls: calls.transpose()?,
            may_call,
            may_reason: format.opening == Opening::Nothing,
            shows_special: rules.special,
            stop: rules.stop,
            reasoning_budget: rules.reasoning_budget.unwrap_or(usize::MAX),
            reasoning_tokens: 0,
            forced: Vec::new(),
            is_constrained: false,
            opening_markers: 0,
            blank_tokens: 0,
            has_ended: false,
        })
    }

    /// Chooses a token, and gives the parts that it completes.
    pub fn step(
        &mut self,
        tokenizer: &Tokenizer,
        logits: &[f32],
        emit: &mut dyn FnMut(Part),
    ) -> Result<(Token, Option<Ending>)> {
        let token = self.choose(tokenizer, logits)?;
        let is_end = tokenizer.ends_generation(token);
        if !is_end {
            self.read(tokenizer, token, emit)?;
        }
        self.has_ended = is_end || (self.is_constrained && self.sampler.must_end());
        let ending = match self.output.ending()? {
            ending @ Ending::StopString(_) => Some(ending),
            ending => self.has_ended.then_some(ending),
        };
        Ok((token, ending))
    }

    /// Gives what was held back, and tells whether a call was cut off or malformed.
    pub fn finish(&mut self, emit: &mut dyn FnMut(Part)) -> bool {
        let mut take = |part: Part| self.output.take(part, emit);
        self.parser.push(self.detokenizer.finish(), &mut take);
        let lost_call = self.parser.finish(!self.has_ended, &mut take);
        self.output.finish(emit) && lost_call
    }

    /// Fails once a call could not be read for want of memory.
    pub fn check(&self) -> Result<()> {
        self.parser.check()
    }

    pub fn sampler(&self) -> &Sampler {
        &self.sampler
    }

    /// The tokens that the model chose while it reasoned.
    pub fn reasoning_tokens(&self) -> usize {
        self.reasoning_tokens
    }

    fn choose(&mut self, tokenizer: &Tokenizer, logits: &[f32]) -> Result<Token> {
        if self.forced.is_empty() && !self.is_constrained {
            let is_free = matches!(self.answer, Answer::Free);
            let sampled = match self.parser.place() {
                Place::Reasoning => self.reason(tokenizer, logits)?,
                Place::Start if !is_free || self.format.framing.is_strict => {
                    self.open(tokenizer, logits)?
                }
                Place::Text if !is_free => {
                    self.begin_answer(&[])?;
                    None
                }
                _ => None,
            };
            if let Some(token) = sampled {
                return Ok(token);
            }
        }
        if self.forced.is_empty() {
            return self.sampler.sample(logits);
        }
        let (token, len) = first_token(tokenizer, &self.forced)?;
        self.forced.drain(..len);
        self.sampler.accept(token)?;
        Ok(token)
    }

    /// The next token of the reasoning, or none if that must be closed.
    fn reason(&mut self, tokenizer: &Tokenizer, logits: &[f32]) -> Result<Option<Token>> {
        self.may_reason = false;
        if self.reasoning_tokens < self.reasoning_budget {
            self.reasoning_tokens += 1;
            let token = self.sampler.sample(logits)?;
            let owes_answer = matches!(self.answer, Answer::Formatted(_) | Answer::Call);
            if !(owes_answer && tokenizer.ends_generation(token)) {
                return Ok(Some(token));
            }
        }
        if let Some(reasoning) = &self.format.framing.reasoning {
            let held = self.parser.held().trim_ascii_start();
            let closer = reasoning.ending.trim_ascii_start();
            let rest = closer.strip_prefix(held).filter(|_| !held.is_empty());
            self.forced = rest.unwrap_or(reasoning.ending).into();
            self.detokenizer.finish();
        }
        Ok(None)
    }

    /// The model's own token, if it can lead to a part that is allowed. Otherwise the answer begins.
    fn open(&mut self, tokenizer: &Tokenizer, logits: &[f32]) -> Result<Option<Token>> {
        self.opening_markers += usize::from(self.parser.held().is_empty());
        if self.opening_markers > MAX_OPENING_MARKERS || self.allowed_markers().next().is_none() {
            return self.begin_answer(&[]).map(|_| None);
        }
        let token = self.sampler.sample(logits)?;
        let piece = tokenizer.piece(token)?;
        let text = [self.parser.held().as_bytes(), piece].concat();
        let text = text.trim_ascii_start();
        let leads_to = |(marker, effect): (&str, Effect)| match text.strip_prefix(marker.as_bytes())
        {
            Some(rest) => {
                rest.trim_ascii().is_empty()
                    || matches!(effect, Effect::OpensReasoning | Effect::OpensCalls)
            }
            None => marker.as_bytes().starts_with(text),
        };
        self.blank_tokens += usize::from(text.is_empty());
        let is_allowed = match text {
            _ if tokenizer.ends_generation(token) => false,
            [] => self.blank_tokens <= MAX_BLANK_TOKENS,
            _ => self.allowed_markers().any(leads_to),
        };
        let is_text = !text.is_empty() && !tokenizer.is_special(token);
        let stands = is_allowed || self.begin_answer(if is_text { piece } else { &[] })?;
        Ok(stands.then_some(token))
    }

    fn allowed_markers(&self) -> impl Iterator<Item = (&str, Effect)> {
        self.parser.markers().filter(|(_, effect)| match effect {
            Effect::OpensReasoning => self.may_reason,
            Effect::OpensText => !matches!(self.answer, Answer::Call),
            Effect::OpensCalls => self.may_call,
            Effect::Closes => true,
        })
    }

    /// Forces the answer's marker or sets its constraint. Tells whether `next`, the text of a token
    /// that has been sampled, may start it.
    fn begin_answer(&mut self, next: &[u8]) -> Result<bool> {
        let at_start = self.parser.place() == Place::Start;
        let (constraint, place) = match &self.answer {
            Answer::Call => return self.force_marker(Effect::OpensCalls).map(|()| false),
            _ if at_start && self.format.framing.is_strict => {
                return self.force_marker(Effect::OpensText).map(|()| false);
            }
            Answer::Formatted(constraint) => (constraint, Place::Verbatim),
            Answer::NoCall(constraint) => (constraint, Place::Text),
            Answer::Free => return Ok(true),
        };
        self.is_constrained = true;
        let held = self.parser.held().trim_ascii_start();
        let mut starts_with = |parts: [&[u8]; 2]| {
            let written = parts.concat();
            self.sampler.constrain_after(constraint, &written).is_ok()
        };
        let stands = !next.is_empty() && starts_with([held.as_bytes(), next]);
        let keeps = stands || (!held.is_empty() && starts_with([held.as_bytes(), &[]]));
        if !keeps {
            self.sampler.constrain(Some(constraint))?;
        }
        if place == Place::Verbatim {
            self.detokenizer = Detokenizer::new(true);
        }
        self.parser
            .move_to(place, if keeps { held.len() } else { 0 });
        Ok(stands)
    }

    /// Completes the marker that the model has begun, where it can, or else writes a whole one.
    fn force_marker(&mut self, wanted: Effect) -> Result<()> {
        self.parser.move_to(Place::Start, self.parser.held().len());
        let held = self.parser.held().trim_ascii_start();
        let is_strict = self.format.framing.is_strict;
        let begun = (self.allowed_markers())
            .filter(|&(marker, effect)| marker.starts_with(held) && (is_strict || effect == wanted))
            .min_by_key(|&(_, effect)| effect != wanted);
        let whole = self.allowed_markers().find(|&(_, effect)| effect == wanted);
        let kept = begun.map_or(0, |_| held.len());
        let (marker, _) = (begun.or(whole))
            .ok_or_else(|| error!(Internal, "the reply's format has no marker for its answer"))?;
        self.forced = marker[kept..].into();
        self.parser.move_to(Place::Start, kept);
        Ok(())
    }

    fn read(
        &mut self,
        tokenizer: &Tokenizer,
        token: Token,
        emit: &mut dyn FnMut(Part),
    ) -> Result<()> {
        if tokenizer.is_special(token) && !self.shows_special {
            let marker = str::from_utf8(tokenizer.piece(token)?);
            let in_text = matches!(self.parser.place(), Place::Start | Place::Text);
            let stops = |marker: &str| in_text && self.stop.iter().any(|stop| stop == marker);
            if !marker.is_ok_and(|marker| self.parser.expects(marker) || stops(marker)) {
                return Ok(());
            }
        }
        let text = self.detokenizer.push(tokenizer, token)?;
        (self.parser).push(text, &mut |part| self.output.take(part, emit));
        self.check()?;
        if let (Place::Calls | Place::Lost, false, Some(calls)) =
            (self.parser.place(), self.is_constrained, &self.calls)
        {
            self.is_constrained = true;
            self.detokenizer = Detokenizer::new(true);
            // The token that completes the opener may go on, and not as a call must.
            let written = self.parser.held().as_bytes();
            if self.sampler.constrain_after(calls, written).is_err() {
                self.parser.restart_calls();
                (self.sampler).constrain_after(calls, self.parser.held().as_bytes())?;
            }
        }
        Ok(())
    }
}

/// The token that `text` starts with, and its length.
fn first_token(tokenizer: &Tokenizer, text: &[u8]) -> Result<(Token, usize)> {
    let with_len = |token| {
        let piece = tokenizer.piece(token).ok()?;
        (text.starts_with(piece) && !piece.is_empty()).then_some((token, piece.len()))
    };
    let options = EncodeOptions {
        add_special: false,
        parse_special: true,
    };
    let shown = String::from_utf8_lossy(text);
    let usual = tokenizer.encode(&shown, options)?.first().copied();
    // SentencePiece puts a space before a text.
    let longest = || {
        let tokens = (0..tokenizer.len() as Token).filter_map(with_len);
        tokens.max_by_key(|&(_, len)| len)
    };
    (usual.and_then(with_len).or_else(longest)).ok_or_else(|| {
        error!(
            Unsupported,
            "the vocabulary cannot spell the markup {shown:?}"
        )
    })
}
