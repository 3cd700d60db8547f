//! Keeps the markers that a message quotes from becoming tokens.
//!
//! A template may trim, split and join messages, so their place in its output is unknown. Instead
//! the first character of a quoted marker is swapped for a private-use one while the template runs,
//! and swapped back once the template's own markers have been found.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Message;
use crate::Token;
use crate::error::{Result, error};
use crate::text::Tokenizer;
use crate::text::markers::{Found, Fragment};
use crate::text::vocabulary::Kind;

const PRIVATE_USE: std::ops::RangeInclusive<char> = '\u{f0000}'..='\u{10fffd}';

/// The tokens that no message may give, sorted: every special one, and the user-defined ones that
/// the template uses.
pub(super) fn reserved_tokens(
    tokenizer: &Tokenizer,
    messages: &[Message],
    source: &str,
    render: impl Fn(Vec<Message>) -> Result<String>,
) -> Result<Vec<Token>> {
    let vocabulary = tokenizer.vocabulary();
    let of_kind = |kind| {
        vocabulary
            .tokens()
            .filter(move |&token| vocabulary.kind(token) == kind)
    };
    let mut reserved: BTreeSet<Token> = of_kind(Kind::Special).collect();
    if of_kind(Kind::UserDefined).next().is_some() {
        // A template may build a marker, as in `'<|' + role + '|>'`, so its output is searched too.
        let usual = ["system", "user", "assistant", "tool", "user"];
        let given: Vec<&str> = messages.iter().map(|turn| &*turn.role).collect();
        let outputs = [&usual[..], &usual[..3], &usual[1..3], &given].map(|roles| {
            let turns = roles.iter().map(|&role| Message::new(role, "."));
            render(turns.collect()).unwrap_or_default()
        });
        let markers = tokenizer.markers(false)?;
        for text in outputs.iter().map(String::as_str).chain([source]) {
            // White space and single characters are how such a vocabulary spells ordinary text.
            let marks =
                |found: &Found| text[found.start..found.end].trim().chars().nth(1).is_some();
            reserved.extend(
                markers
                    .find_all(text)
                    .filter(marks)
                    .map(|found| found.token),
            );
        }
    }
    Ok(reserved.into_iter().collect())
}

pub(super) struct Masks<'a> {
    tokenizer: &'a Tokenizer,
    reserved: &'a [Token],
    /// The stand-in for each character that starts a reserved token.
    masks: HashMap<char, char>,
    originals: HashMap<char, char>,
}

impl<'a> Masks<'a> {
    /// Picks stand-ins that neither the messages nor the template's `source` use.
    pub fn new(
        tokenizer: &'a Tokenizer,
        reserved: &'a [Token],
        messages: &[Message],
        source: &str,
    ) -> Result<Self> {
        let vocabulary = tokenizer.vocabulary();
        let openers: BTreeSet<char> = reserved
            .iter()
            .filter_map(|&token| str::from_utf8(vocabulary.text(token)).ok()?.chars().next())
            .collect();
        let taken: HashSet<char> = messages
            .iter()
            .flat_map(|turn| turn.role.chars().chain(turn.content.chars()))
            .chain(source.chars())
            .chain(openers.iter().copied())
            .filter(|letter| PRIVATE_USE.contains(letter))
            .collect();
        let mut free = PRIVATE_USE.filter(|letter| !taken.contains(letter));
        let masks: Option<HashMap<char, char>> = openers
            .into_iter()
            .map(|opener| Some((opener, free.next()?)))
            .collect();
        let masks = masks.ok_or_else(|| {
            error!(
                InvalidArgument,
                "the messages use nearly every private-use character"
            )
        })?;
        let originals = masks
            .iter()
            .map(|(&opener, &mask)| (mask, opener))
            .collect();
        Ok(Self {
            tokenizer,
            reserved,
            masks,
            originals,
        })
    }

    /// The template's output, in which every reserved token's marker is the template's own.
    ///
    /// The less is masked, the more the template can see, such as the `</think>` at which it cuts a
    /// reply. But it may pass a marker on, or put one together by joining two messages or deleting
    /// a word from one. Masking every character that could start a marker rules that out, so that
    /// rendering is the check on the lighter ones.
    pub fn render(
        &self,
        messages: &[Message],
        render: impl Fn(Vec<Message>) -> Result<String>,
    ) -> Result<String> {
        let reserved = |token| self.is_reserved(token);
        let masked = |content: &dyn Fn(&str) -> Result<String>| -> Result<Vec<Message>> {
            let mask = |turn: &Message| {
                Ok(Message::new(
                    self.mask_markers(&turn.role, reserved)?,
                    content(&turn.content)?,
                ))
            };
            messages.iter().map(mask).collect()
        };
        let heavy = masked(&|text| Ok(swap(text, &self.masks)))?;
        let mut lighter = vec![
            masked(&|text| self.mask_markers(text, |token| self.tokenizer.is_special(token)))?,
            masked(&|text| self.mask_markers(text, reserved))?,
        ];
        lighter.dedup();
        lighter.retain(|light| *light != heavy);
        let heavy = render(heavy)?;
        for light in lighter {
            let light = render(light)?;
            if self.reserved_in(&light)?.eq(self.reserved_in(&heavy)?) {
                return Ok(light);
            }
        }
        Ok(heavy)
    }

    pub fn remove(&self, text: &str) -> String {
        swap(text, &self.originals)
    }

    fn is_reserved(&self, token: Token) -> bool {
        self.reserved.binary_search(&token).is_ok()
    }

    fn mask_markers(&self, text: &str, hides: impl Fn(Token) -> bool) -> Result<String> {
        let markers = self.tokenizer.markers(true)?;
        let mut masked = String::with_capacity(text.len());
        let mut done = 0;
        for found in markers.find_all(text).filter(|found| hides(found.token)) {
            masked.push_str(&text[done..found.start]);
            done = text.ceil_char_boundary(found.start + 1);
            masked.push_str(&swap(&text[found.start..done], &self.masks));
        }
        masked.push_str(&text[done..]);
        Ok(masked)
    }

    fn reserved_in(&self, text: &'a str) -> Result<impl Iterator<Item = Token>> {
        let fragments = self.tokenizer.fragments(text, true, &[])?;
        Ok(fragments.filter_map(|fragment| match fragment {
            Fragment::Marker(token) if self.is_reserved(token) => Some(token),
            _ => None,
        }))
    }
}

fn swap(text: &str, table: &HashMap<char, char>) -> String {
    text.chars()
        .map(|letter| *table.get(&letter).unwrap_or(&letter))
        .collect()
}
