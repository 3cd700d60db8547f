//! Splits a reply into reasoning, text and calls as it arrives. Where the stream is cut changes
//! only where the parts are.

use super::cursor::{Bookmarks, Cursor, Read, Stop, StringEnd};
use super::formats::{CallFormat, is_part_of_call};
use super::{Opening, ReplyFormat, calls};
use crate::error::{Result, ensure};
use crate::text::{Tool, ToolCall};

/// A piece of a reply. No text is empty.
#[derive(Debug)]
pub(crate) enum Part<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    Call(ToolCall),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// Before or between the parts, where any of them may open.
    Start,
    Reasoning,
    Text,
    /// Text in which nothing is markup.
    Verbatim,
    Calls,
    /// After a malformed call, whose end cannot be told.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    OpensReasoning,
    OpensText,
    OpensCalls,
    Closes,
}

#[derive(Debug)]
struct Marker {
    text: String,
    place: Place,
    effect: Effect,
}

#[derive(Debug)]
pub(crate) struct Parser {
    format: &'static CallFormat,
    tools: Vec<Tool>,
    markers: Vec<Marker>,
    place: Place,
    /// What cannot be given out yet. Among calls, all that has followed their opener.
    held: String,
    /// Whether markup came last, so that white space is dropped.
    after_markup: bool,
    /// How much of `held` is an opener that is part of its call.
    opener_len: usize,
    /// How much of `held` is whole calls.
    calls_len: usize,
    /// What ends the string that the unfinished call is in.
    awaited: Option<StringEnd>,
    /// How far that call has been read.
    bookmarks: Bookmarks,
    is_starved: bool,
}

impl Parser {
    /// Without `tools`, nothing opens a call.
    pub fn new(format: ReplyFormat, tools: Option<Vec<Tool>>) -> Self {
        let (framing, calls) = (format.framing, format.calls);
        let mut markers = Vec::new();
        let mut add = |texts: &[&str], place, effect| {
            markers.extend(texts.iter().map(|&text| Marker {
                text: text.into(),
                place,
                effect,
            }));
        };
        if let Some(reasoning) = &framing.reasoning {
            add(&[reasoning.opener], Place::Start, Effect::OpensReasoning);
            add(&[reasoning.closer], Place::Reasoning, Effect::Closes);
        }
        add(framing.text_openers, Place::Start, Effect::OpensText);
        add(framing.text_closers, Place::Text, Effect::Closes);
        add(framing.fillers, Place::Start, Effect::Closes);
        if tools.is_some() {
            add(calls.leading_openers, Place::Start, Effect::OpensCalls);
            add(calls.openers, Place::Start, Effect::OpensCalls);
            add(calls.openers, Place::Text, Effect::OpensCalls);
        }
        Self {
            format: calls,
            tools: tools.unwrap_or_default(),
            place: match format.opening {
                Opening::InReasoning | Opening::MidReasoning => Place::Reasoning,
                Opening::Nothing | Opening::AfterReasoning if !markers.is_empty() => Place::Start,
                _ => Place::Text,
            },
            markers,
            held: String::new(),
            after_markup: matches!(
                format.opening,
                Opening::InReasoning | Opening::AfterReasoning
            ),
            opener_len: 0,
            calls_len: 0,
            awaited: None,
            bookmarks: Bookmarks::default(),
            is_starved: false,
        }
    }

    /// Lets JSON with no marker before it open a call only once it has named a tool, for replies
    /// whose text is JSON too.
    pub fn demand_names(&mut self) {
        let len = self.markers.len();
        self.markers.retain(|marker| !is_part_of_call(&marker.text));
        if self.markers.len() < len {
            self.markers.extend(self.tools.iter().map(|tool| Marker {
                text: format!("{{\"name\": \"{}\"", tool.name),
                place: Place::Start,
                effect: Effect::OpensCalls,
            }));
        }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.is_starved,
            OutOfMemory,
            "cannot allocate the memory to read a tool call"
        );
        Ok(())
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn held(&self) -> &str {
        &self.held
    }

    /// The markers that count at this place.
    pub fn markers(&self) -> impl Iterator<Item = (&str, Effect)> {
        let here = self.markers.iter().filter(|it| it.place == self.place);
        here.map(|marker| (marker.text.as_str(), marker.effect))
    }

    /// Whether a special token with this text would be read as markup.
    pub fn expects(&self, special: &str) -> bool {
        self.place == Place::Calls
            || self.markers().any(|(marker, _)| {
                let mut places = marker.match_indices(special);
                places.any(|(start, _)| self.held.ends_with(&marker[..start]))
            })
    }

    /// Goes on at `place`, keeping only the last `len` bytes of what is held.
    pub fn move_to(&mut self, place: Place, len: usize) {
        self.held.drain(..self.held.len() - len);
        (self.place, self.awaited) = (place, None);
        self.bookmarks.take();
    }

    /// Forgets what has followed the opener of the calls.
    pub fn restart_calls(&mut self) {
        self.held.truncate(self.opener_len);
        (self.place, self.calls_len, self.awaited) = (Place::Calls, 0, None);
        self.bookmarks.take();
    }

    pub fn push(&mut self, text: &str, emit: &mut dyn FnMut(Part)) {
        if self.place == Place::Lost {
            return;
        }
        self.held.push_str(text);
        // A string is read from its start each time, so wait for a sign that could end a call.
        self.awaited
            .take_if(|end| end.comes(&self.held, text.len()));
        let may_end =
            self.awaited.is_none() && (self.calls_len > 0 || text.contains(['}', ')', '>', '`']));
        if self.place != Place::Calls || may_end {
            self.advance(emit);
        }
    }

    /// Gives what was held back, and tells whether a call was lost. In a reply that `is_cut_off`,
    /// the start of a marker is not text.
    pub fn finish(&mut self, is_cut_off: bool, emit: &mut dyn FnMut(Part)) -> bool {
        self.advance(emit);
        let start = self.partial_marker_start();
        let partial = &self.held[start..];
        let is_markup = is_cut_off && partial.len() > 1;
        let opens_calls = |(marker, effect): (&str, _)| {
            effect == Effect::OpensCalls && marker.starts_with(partial)
        };
        let lost_call = match self.place {
            Place::Lost => true,
            Place::Calls => {
                let mut cursor = self.cursor();
                let closes = cursor.eat(self.format.last);
                let goes_on = closes == Ok(false) || !cursor.rest.trim_ascii().is_empty();
                self.calls_len == 0 || (goes_on && closes != Err(Stop::Incomplete))
            }
            _ => {
                let lost_call = is_markup && self.markers().any(opens_calls);
                match is_markup {
                    true => self.release(self.held[..start].trim_ascii_end().len(), emit),
                    false if self.place == Place::Reasoning => {
                        self.release(self.held.trim_ascii_end().len(), emit);
                    }
                    false => self.release(self.held.len(), emit),
                }
                lost_call
            }
        };
        self.move_to(Place::Verbatim, 0);
        lost_call
    }

    fn advance(&mut self, emit: &mut dyn FnMut(Part)) {
        while match self.place {
            Place::Start => self.read_start(),
            Place::Reasoning | Place::Text | Place::Verbatim => self.read_text(emit),
            Place::Calls => self.read_calls(emit),
            Place::Lost => false,
        } {}
    }

    /// Like the other readers, tells whether there may be more to read.
    fn read_start(&mut self) -> bool {
        let rest = self.held.trim_ascii_start();
        let start = self.held.len() - rest.len();
        let found = self.markers().find(|(text, _)| rest.starts_with(text));
        match found.map(|(text, effect)| (text.len(), effect)) {
            Some((len, effect)) => self.pass_marker(start, len, effect),
            None if self.markers().any(|(text, _)| text.starts_with(rest)) => return false,
            None => self.place = Place::Text,
        }
        true
    }

    fn read_text(&mut self, emit: &mut dyn FnMut(Part)) -> bool {
        let found = self
            .markers()
            .filter_map(|(text, effect)| Some((self.held.find(text)?, text.len(), effect)))
            .min_by_key(|&(start, ..)| start);
        let start = found.map_or_else(|| self.partial_marker_start(), |(start, ..)| start);
        // White space before a marker belongs to the markup.
        let text_len = match self.markers().next() {
            Some(_) => self.held[..start].trim_ascii_end().len(),
            None => start,
        };
        self.release(text_len, emit);
        if let Some((_, len, effect)) = found {
            self.pass_marker(start - text_len, len, effect);
        }
        found.is_some()
    }

    fn read_calls(&mut self, emit: &mut dyn FnMut(Part)) -> bool {
        let mut cursor = Cursor::resuming(&self.held[self.calls_len..], &self.bookmarks);
        let mut outcome = self.next_call(&mut cursor);
        if !matches!(outcome, Err(Stop::Incomplete)) && !self.bookmarks.take().is_empty() {
            cursor = self.cursor();
            outcome = self.next_call(&mut cursor);
        }
        let rest_len = cursor.rest.len();
        self.awaited = cursor.awaited;
        match outcome {
            Ok(Some(call)) => {
                self.calls_len = self.held.len() - rest_len;
                emit(Part::Call(call));
            }
            Ok(None) => self.move_to(Place::Text, rest_len),
            Err(Stop::Incomplete) => return false,
            Err(Stop::Starved) => (self.place, self.is_starved) = (Place::Lost, true),
            // With no marker before it, it was only JSON.
            Err(Stop::Malformed) if self.opener_len > 0 => self.place = Place::Text,
            Err(Stop::Malformed) => self.place = Place::Lost,
        }
        true
    }

    /// The next call, or `None` after the last.
    fn next_call(&self, cursor: &mut Cursor) -> Read<Option<ToolCall>> {
        let read = |cursor: &mut Cursor, before| {
            cursor.expect(before)?;
            calls::read(cursor, self.format, &self.tools).map(Some)
        };
        if self.calls_len == 0 {
            return read(cursor, self.format.first);
        }
        let (after_call, last) = (*cursor, self.format.last);
        if let Some(between) = self.format.between {
            match read(cursor, between) {
                Err(Stop::Malformed) => *cursor = after_call,
                outcome => return outcome,
            }
            // The markup of a further call may begin as the last does.
            if between.len() > last.len() && cursor.eat(between)? {
                return Err(Stop::Malformed);
            }
        }
        cursor.expect(last).map(|()| None)
    }

    fn cursor(&self) -> Cursor<'_> {
        Cursor::new(&self.held[self.calls_len..])
    }

    fn pass_marker(&mut self, start: usize, len: usize, effect: Effect) {
        let stays = is_part_of_call(&self.held[start..]);
        (self.opener_len, self.calls_len) = (if stays { len } else { 0 }, 0);
        self.held.drain(..start + len - self.opener_len);
        self.after_markup = true;
        self.place = match effect {
            Effect::OpensReasoning => Place::Reasoning,
            Effect::OpensText => Place::Text,
            Effect::OpensCalls => Place::Calls,
            Effect::Closes => Place::Start,
        };
    }

    /// Where the longest end of what is held begins that more text could make a marker.
    fn partial_marker_start(&self) -> usize {
        let partial_len = |(marker, _): (&str, _)| {
            let mut starts = marker.char_indices().rev();
            starts.find_map(|(len, _)| self.held.ends_with(&marker[..len]).then_some(len))
        };
        self.held.len() - self.markers().filter_map(partial_len).max().unwrap_or(0)
    }

    fn release(&mut self, len: usize, emit: &mut dyn FnMut(Part)) {
        let mut text = &self.held[..len];
        if self.after_markup && self.place != Place::Verbatim {
            text = text.trim_ascii_start();
        }
        if !text.is_empty() {
            self.after_markup = false;
            emit(match self.place {
                Place::Reasoning => Part::Reasoning(text),
                _ => Part::Text(text),
            });
        }
        self.held.drain(..len);
    }
}
