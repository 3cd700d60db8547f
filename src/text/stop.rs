//! Ends a stream of text at a stop string, without ever showing part of one.

use crate::error::{Result, ensure, try_grow};

const MAX_STRINGS: usize = 256;
const MAX_STRING_BYTES: usize = 1024;
/// Room for any ordinary token's text, so that a stream allocates only at its start.
const TYPICAL_BYTES: usize = 1024;

/// Passes text on, holding back whatever might be the start of a stop string.
///
/// The text ends before the string that is completed first, and before the longest if several are
/// completed at once. How the text is split makes no difference.
#[derive(Clone, Debug)]
pub struct StopStrings {
    searches: Vec<Search>,
    /// What the last call gave, then what is held back.
    text: String,
    given: usize,
    matched: Option<usize>,
}

impl StopStrings {
    /// Takes up to 256 strings of 1 to 1,024 bytes. With none, all text is passed on at once.
    pub fn new<S: AsRef<str>>(strings: &[S]) -> Result<Self> {
        ensure!(
            strings.len() <= MAX_STRINGS,
            InvalidArgument,
            "stop has {} strings, and the limit is {MAX_STRINGS}",
            strings.len()
        );
        let mut searches = Vec::new();
        for (index, string) in strings.iter().map(AsRef::as_ref).enumerate() {
            ensure!(
                (1..=MAX_STRING_BYTES).contains(&string.len()),
                InvalidArgument,
                "stop[{index}] has {} bytes, but must have from 1 to {MAX_STRING_BYTES}",
                string.len()
            );
            searches.push(Search::new(string.as_bytes()));
        }
        Ok(Self {
            searches,
            text: String::with_capacity(MAX_STRING_BYTES + TYPICAL_BYTES),
            given: 0,
            matched: None,
        })
    }

    /// Takes the next text and gives what is now safe to show, which is nothing after a match.
    pub fn push(&mut self, text: &str) -> Result<&str> {
        self.text.drain(..self.given);
        self.given = 0;
        if self.matched.is_some() {
            return Ok("");
        }
        let held = self.text.len();
        try_grow(&mut self.text, text.len(), "the text")?;
        self.text.push_str(text);

        for (offset, byte) in text.bytes().enumerate() {
            let mut longest = 0;
            for (index, search) in self.searches.iter_mut().enumerate() {
                if search.advance(byte) && search.found > longest {
                    (longest, self.matched) = (search.found, Some(index));
                }
            }
            if longest > 0 {
                self.given = held + offset + 1 - longest;
                self.text.truncate(self.given);
                return Ok(&self.text);
            }
        }
        // A stop string starts with a whole character, so this is a boundary.
        let doubtful = self.searches.iter().map(|search| search.found).max();
        self.given = self.text.len() - doubtful.unwrap_or(0);
        Ok(&self.text[..self.given])
    }

    /// The index of the string that ended the text, once one has.
    pub fn matched(&self) -> Option<usize> {
        self.matched
    }

    /// Ends the text, giving what was held back. Another text may follow.
    pub fn finish(&mut self) -> &str {
        self.text.drain(..self.given);
        self.given = self.text.len();
        self.matched = None;
        for search in &mut self.searches {
            search.found = 0;
        }
        &self.text
    }
}

/// Knuth, Morris and Pratt's search for one string.
#[derive(Clone, Debug)]
struct Search {
    string: Vec<u8>,
    /// For each prefix, the length of the longest shorter one that it ends with.
    borders: Vec<u16>,
    /// The length of the longest prefix that the text ends with.
    found: usize,
}

impl Search {
    fn new(string: &[u8]) -> Self {
        let mut search = Self {
            string: string.to_vec(),
            borders: vec![0, 0],
            found: 0,
        };
        for &byte in &string[1..] {
            search.advance(byte);
            search.borders.push(search.found as u16);
        }
        search.found = 0;
        search
    }

    /// Whether `byte` completes the string.
    fn advance(&mut self, byte: u8) -> bool {
        while self.found > 0 && self.string.get(self.found) != Some(&byte) {
            self.found = self.borders[self.found].into();
        }
        self.found += usize::from(self.string[self.found] == byte);
        self.found == self.string.len()
    }
}
