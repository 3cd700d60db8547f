//! Keeps the markers that a message quotes from becoming tokens.
//!
//! A template may trim, split and join messages, so their place in its output is unknown. Instead
//! the first character of a quoted marker is swapped for a private-use one while the template runs,
//! and swapped back once the template's own markers have been found.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::input::Input;
use crate::Token;
use crate::error::{Result, error, ok_unless_starved};
use crate::text::Tokenizer;
use crate::text::markers::{Found, Fragment, Markers};
use crate::text::vocabulary::Kind;

const PRIVATE_USE: std::ops::RangeInclusive<char> = '\u{f0000}'..='\u{10fffd}';

/// The tokens that no message may give, sorted: every special one, and the user-defined ones that
/// the template uses.
pub(super) fn reserved_tokens(
    tokenizer: &Tokenizer,
    roles: &[&str],
    source: &str,
    render: impl Fn(&[&str]) -> Result<String>,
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
        let mut outputs = Vec::new();
        for roles in [&usual[..], &usual[..3], &usual[1..3], roles] {
            outputs.extend(ok_unless_starved(render(roles))?);
        }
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
    /// Picks stand-ins that neither the `input` nor the template's `source` use.
    pub fn new(
        tokenizer: &'a Tokenizer,
        reserved: &'a [Token],
        input: &Input,
        source: &str,
    ) -> Result<Self> {
        let vocabulary = tokenizer.vocabulary();
        let openers: BTreeSet<char> = reserved
            .iter()
            .filter_map(|&token| str::from_utf8(vocabulary.text(token)).ok()?.chars().next())
            .collect();
        let mut taken: HashSet<char> = openers.iter().copied().collect();
        let mut note = |text: &str| {
            taken.extend(text.chars().filter(|letter| PRIVATE_USE.contains(letter)));
        };
        note(source);
        input.turns.iter().for_each(|turn| note(&turn.role));
        input.each_text(&mut note);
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
        input: &Input,
        render: impl Fn(Input) -> Result<String>,
    ) -> Result<String> {
        let markers = self.tokenizer.markers(true)?;
        let reserved = |token| self.is_reserved(token);
        let special = |token| self.tokenizer.is_special(token);
        type Mask<'m> = &'m dyn Fn(&str) -> String;
        let masked = |mask: Mask| {
            let mut input = input.map(&mut |text| mask(text));
            for turn in &mut input.turns {
                turn.role = self.mask_markers(markers, &turn.role, reserved);
            }
            input
        };
        let agree = |one: Mask, other: Mask| {
            let mut is_same = true;
            input.each_text(&mut |text| is_same = is_same && one(text) == other(text));
            is_same
        };
        let heavy: Mask = &|text| swap(text, &self.masks);
        let mut lighter: Vec<Mask> = Vec::new();
        let lightest = |text: &str| self.mask_markers(markers, text, special);
        let light = |text: &str| self.mask_markers(markers, text, reserved);
        for mask in [&lightest as Mask, &light] {
            if !agree(mask, heavy) && !lighter.iter().any(|&tried| agree(mask, tried)) {
                lighter.push(mask);
            }
        }
        let heavy = render(masked(heavy))?;
        for light in lighter {
            let light = render(masked(light))?;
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

    fn mask_markers(&self, markers: &Markers, text: &str, hides: impl Fn(Token) -> bool) -> String {
        let mut masked = String::with_capacity(text.len());
        let mut done = 0;
        for found in markers.find_all(text).filter(|found| hides(found.token)) {
            masked.push_str(&text[done..found.start]);
            done = text.ceil_char_boundary(found.start + 1);
            masked.push_str(&swap(&text[found.start..done], &self.masks));
        }
        masked.push_str(&text[done..]);
        masked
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
