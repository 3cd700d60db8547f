//! The date and time that a template may put in its system prompt.

use std::time::SystemTime;

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use minijinja::Error;

use super::values::invalid;

const MAX_FORMAT_BYTES: usize = 256;

/// The local time, or UTC where the system names no zone.
pub(super) fn strftime_now(format: &str) -> Result<String, Error> {
    if format.len() > MAX_FORMAT_BYTES {
        return Err(invalid(format!(
            "a time format is limited to {MAX_FORMAT_BYTES} bytes"
        )));
    }
    let zone = TimeZone::try_system().unwrap_or(TimeZone::UTC);
    Timestamp::try_from(SystemTime::now())
        .and_then(|now| strtime::format(format, &ZonedDateTime::new(now, zone)))
        .map_err(|error| invalid(format!("strftime_now({format:?}): {error}")))
}
