//! How much of each thing a schema may have.

use std::collections::HashSet;

use serde_json::Value;

use super::Place;
use crate::error::{Result, ensure, error, try_format};
use crate::sample::constraint::lark::{MAX_REGEX_BYTES, check_regex};
use crate::sample::constraint::{MAX_LARK_BYTES, check_len};
use crate::text::json::Size;

/// Levels of JSON, which leaves room under `serde_json`'s 128 for what the rewriting adds.
const MAX_DEPTH: usize = 100;
/// Subschemas, required names, and the members of constants.
const MAX_PARTS: usize = 8_000;
/// llguidance compares each with every other.
const MAX_NAME_PATTERNS: usize = 128;
/// llguidance takes remainders and common multiples in 32 bits, unchecked.
const MAX_DIVISOR_DIGITS: usize = 8;

pub(super) fn check_depth(schema: &Value) -> Result<()> {
    ensure!(
        Size::of(schema).depth <= MAX_DEPTH,
        InvalidArgument,
        "it is nested more than {MAX_DEPTH} deep"
    );
    Ok(())
}

/// How many values there are within `value`, at any depth.
fn members(value: &Value) -> usize {
    Size::of(value).values - 1
}

/// What has been rewritten so far.
#[derive(Default)]
pub(super) struct Totals {
    pub counts_properties: bool,
    parts: usize,
    name_patterns: usize,
    shared_divisors: HashSet<String>,
    regex_bytes: usize,
    constant_bytes: usize,
}

impl Totals {
    pub fn count(&mut self, parts: usize) -> Result<()> {
        self.parts += parts;
        ensure!(
            self.parts <= MAX_PARTS,
            InvalidArgument,
            "it has more than {MAX_PARTS} subschemas, required names and members of constants"
        );
        Ok(())
    }

    pub fn add_plain(&mut self, keyword: &str, value: &Value, place: Place<'_>) -> Result<()> {
        match (keyword, value) {
            ("pattern", Value::String(pattern)) => self.check_pattern(pattern, place)?,
            ("required", Value::Array(names)) => self.count(names.len())?,
            ("enum", Value::Array(all)) => self.count(all.iter().map(members).sum())?,
            ("const", _) => self.count(members(value))?,
            ("multipleOf", _) => self.check_divisor(value, place)?,
            ("minProperties" | "maxProperties", _) => self.counts_properties = true,
            _ => {}
        }
        self.count_bytes(try_format!("{value}")?.len())
    }

    /// References into a subschema copy it, so the result can be far larger than the original.
    pub fn count_bytes(&mut self, bytes: usize) -> Result<()> {
        self.constant_bytes += bytes;
        check_len(self.constant_bytes, MAX_LARK_BYTES)
    }

    fn check_divisor(&mut self, divisor: &Value, place: Place<'_>) -> Result<()> {
        let digits = divisor.as_f64().unwrap_or(0.0).to_string().replace('.', "");
        let mut len = digits.len();
        if place.is_shared {
            self.shared_divisors.insert(digits);
            len = self.shared_divisors.iter().map(String::len).sum();
        }
        if len <= MAX_DIVISOR_DIGITS {
            return Ok(());
        }
        Err(place.locate(error!(
            Unsupported,
            "it may have {MAX_DIVISOR_DIGITS} digits, with those of any that it could be combined with"
        )))
    }

    pub fn check_name_pattern(&mut self, pattern: &str, place: Place<'_>) -> Result<()> {
        self.name_patterns += 1;
        ensure!(
            self.name_patterns <= MAX_NAME_PATTERNS,
            InvalidArgument,
            "it has more than {MAX_NAME_PATTERNS} patternProperties"
        );
        self.check_pattern(pattern, place)
    }

    fn check_pattern(&mut self, pattern: &str, place: Place<'_>) -> Result<()> {
        self.regex_bytes += pattern.len();
        ensure!(
            self.regex_bytes <= MAX_REGEX_BYTES,
            InvalidArgument,
            "its patterns have more than {MAX_REGEX_BYTES} bytes in all"
        );
        check_regex(pattern).map_err(|error| place.locate(error))
    }
}
