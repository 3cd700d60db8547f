//! Keeps the markers that a message quotes from becoming tokens.
//!
//! A template may trim, split and join messages, so their place in its output is unknown. Instead
//! the first character of a quoted marker is swapped for a private-use one while the template runs,
//! and swapped back once the template's own markers have been found.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::input::{Input, Turn};
use crate::Token;
use crate::error::{Result, TryClone, error, granted, ok_unless_starved, try_append, try_collect};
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
    try_collect(reserved.into_iter().map(Ok), "the reserved tokens")
}

/// What has its first character masked.
#[derive(Clone, Copy)]
enum Hidden {
    Special,
    Reserved,
    /// Anything that starts as a reserved token does.
    Openers,
}

pub(super) struct Masks<'a> {
    tokenizer: &'a Tokenizer,
    markers: &'a Markers,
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
        input: &mut Input,
        source: &str,
    ) -> Result<Self> {
        let vocabulary = tokenizer.vocabulary();
        let openers: BTreeSet<char> = reserved
            .iter()
            .filter_map(|&token| str::from_utf8(vocabulary.text(token)).ok()?.chars().next())
            .collect();
        let mut taken: HashSet<char> = openers.iter().copied().collect();
        let mut note = |text: &str| {
            for letter in text.chars().filter(|letter| PRIVATE_USE.contains(letter)) {
                granted(taken.try_reserve(1), "the messages' characters")?;
                taken.insert(letter);
            }
            Ok(())
        };
        note(source)?;
        input.turns.iter().try_for_each(|turn| note(&turn.role))?;
        input.change_texts(&mut |text| note(text).map(|()| None))?;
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
            markers: tokenizer.markers(true)?,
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
        input: &mut Input,
        render: impl Fn(Input) -> Result<String>,
    ) -> Result<String> {
        use Hidden::{Openers, Reserved, Special};
        // Each hides all that the one before it does, so equal counts mean equal texts.
        let mut counts = [(Special, 0), (Reserved, 0), (Openers, 0)];
        input.change_texts(&mut |text| {
            for (hidden, count) in &mut counts {
                *count += self.places(text, *hidden).count();
            }
            Ok(None)
        })?;
        let masked = |hidden| {
            let mut input = input.try_clone()?;
            input.change_texts(&mut |text| self.mask(text, hidden))?;
            for Turn { role, .. } in &mut input.turns {
                if let Some(masked) = self.mask(role, Reserved)? {
                    *role = masked;
                }
            }
            render(input)
        };
        let heavy = masked(Openers)?;
        for [(hidden, count), (_, next_count)] in counts.array_windows() {
            if count < next_count {
                let light = masked(*hidden)?;
                if self.reserved_in(&light)?.eq(self.reserved_in(&heavy)?) {
                    return Ok(light);
                }
            }
        }
        Ok(heavy)
    }

    pub fn remove<'t>(&self, text: &'t str) -> Result<Cow<'t, str>> {
        let original = |(at, mask)| Some((at, *self.originals.get(&mask)?));
        let swapped = swap(text, &mut text.char_indices().filter_map(original))?;
        Ok(swapped.map_or(text.into(), Cow::Owned))
    }

    fn is_reserved(&self, token: Token) -> bool {
        self.reserved.binary_search(&token).is_ok()
    }

    fn mask(&self, text: &str, hidden: Hidden) -> Result<Option<String>> {
        swap(text, &mut self.places(text, hidden))
    }

    /// Where each character to hide is, and its stand-in.
    fn places<'t>(
        &'t self,
        text: &'t str,
        hidden: Hidden,
    ) -> impl Iterator<Item = (usize, char)> + 't {
        let hides = move |found: &Found| match hidden {
            Hidden::Special => self.tokenizer.is_special(found.token),
            _ => self.is_reserved(found.token),
        };
        let (marked, plain) = match hidden {
            Hidden::Openers => ("", text),
            _ => (text, ""),
        };
        let markers = self.markers.find_all(marked).filter(hides);
        let letters = plain.char_indices().map(|(at, _)| at);
        let starts = markers.map(|found| found.start).chain(letters);
        starts.filter_map(|at| Some((at, *self.masks.get(&text[at..].chars().next()?)?)))
    }

    fn reserved_in(&self, text: &'a str) -> Result<impl Iterator<Item = Token>> {
        let fragments = self.tokenizer.fragments(text, true, &[])?;
        Ok(fragments.filter_map(|fragment| match fragment {
            Fragment::Marker(token) if self.is_reserved(token) => Some(token),
            _ => None,
        }))
    }
}

/// `text` with other characters at some places, which rise, or `None` if there are none.
fn swap(text: &str, places: &mut dyn Iterator<Item = (usize, char)>) -> Result<Option<String>> {
    let (mut swapped, mut done) = (String::new(), 0);
    for (at, letter) in places {
        try_append(
            &mut swapped,
            &[&text[done..at], letter.encode_utf8(&mut [0; 4])],
        )?;
        done = text.ceil_char_boundary(at + 1);
    }
    if done == 0 {
        return Ok(None);
    }
    try_append(&mut swapped, &[&text[done..]]).map(|()| Some(swapped))
}
