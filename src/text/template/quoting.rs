//! Keeps the markers that a message quotes from becoming special tokens.
//!
//! A template may trim, split and join messages, so their place in its output is unknown. Instead
//! the first character of a quoted marker is swapped for a private-use one while the template runs,
//! and swapped back once the template's own markers have been found.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Message;
use crate::Token;
use crate::error::{Result, error};
use crate::text::Tokenizer;
use crate::text::markers::Fragment;

const PRIVATE_USE: std::ops::RangeInclusive<char> = '\u{f0000}'..='\u{10fffd}';

pub(super) struct Masks<'a> {
    tokenizer: &'a Tokenizer,
    /// The stand-in for each character that starts a special token.
    masks: HashMap<char, char>,
    originals: HashMap<char, char>,
}

impl<'a> Masks<'a> {
    /// Picks stand-ins that neither the messages nor the template's `source` use.
    pub fn new(tokenizer: &'a Tokenizer, messages: &[Message], source: &str) -> Result<Self> {
        let vocabulary = tokenizer.vocabulary();
        let openers: BTreeSet<char> = vocabulary
            .tokens()
            .filter(|&token| tokenizer.is_special(token))
            .filter_map(|token| str::from_utf8(vocabulary.text(token)).ok()?.chars().next())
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
            masks,
            originals,
        })
    }

    /// The template's output, in which every special token's marker is the template's own.
    ///
    /// Masking only whole markers lets the template see the rest, such as `</think>`. But it may
    /// also put a marker together, by joining two messages or deleting a word from one. Masking
    /// every character that could start a marker rules that out, so that rendering is the check.
    pub fn render(
        &self,
        messages: &[Message],
        render: impl Fn(Vec<Message>) -> Result<String>,
    ) -> Result<String> {
        let light = messages.iter().map(|turn| {
            Ok(Message::new(
                self.mask_markers(&turn.role)?,
                self.mask_markers(&turn.content)?,
            ))
        });
        let light = light.collect::<Result<Vec<_>>>()?;
        let heavy = light
            .iter()
            .map(|turn| Message::new(&turn.role, swap(&turn.content, &self.masks)));
        let heavy: Vec<Message> = heavy.collect();
        if heavy == light {
            return render(light);
        }
        let (light, heavy) = (render(light)?, render(heavy)?);
        let same = self
            .special_tokens(&light)?
            .eq(self.special_tokens(&heavy)?);
        Ok(if same { light } else { heavy })
    }

    pub fn remove(&self, text: &str) -> String {
        swap(text, &self.originals)
    }

    fn mask_markers(&self, text: &str) -> Result<String> {
        let markers = self.tokenizer.markers(true)?;
        let mut masked = String::with_capacity(text.len());
        let mut done = 0;
        // One marker may begin inside another, so the search moves on by a single character.
        while let Some(found) = markers.find(text, done) {
            let first = found.start..text.ceil_char_boundary(found.start + 1);
            masked.push_str(&text[done..first.start]);
            done = first.end;
            if self.tokenizer.is_special(found.token) {
                masked.push_str(&swap(&text[first], &self.masks));
            } else {
                masked.push_str(&text[first]);
            }
        }
        masked.push_str(&text[done..]);
        Ok(masked)
    }

    fn special_tokens(&self, text: &'a str) -> Result<impl Iterator<Item = Token>> {
        let fragments = self.tokenizer.fragments(text, true)?;
        Ok(fragments.filter_map(|fragment| match fragment {
            Fragment::Marker(token) if self.tokenizer.is_special(token) => Some(token),
            _ => None,
        }))
    }
}

fn swap(text: &str, table: &HashMap<char, char>) -> String {
    text.chars()
        .map(|letter| *table.get(&letter).unwrap_or(&letter))
        .collect()
}
