//! Where a context's time goes, by kind of operation.

use std::time::{Duration, Instant};

/// Does nothing until it is started.
#[derive(Default)]
pub(crate) struct Profile {
    /// When the last operation ended, while the profile is on.
    last: Option<Instant>,
    totals: Vec<(&'static str, Duration)>,
}

impl Profile {
    #[cfg(feature = "tools")]
    pub fn start(&mut self) {
        *self = Self {
            last: Some(Instant::now()),
            totals: Vec::new(),
        };
    }

    #[cfg(feature = "tools")]
    pub fn finish(&mut self) -> Vec<(&'static str, Duration)> {
        std::mem::take(self).totals
    }

    /// Counts the time since the last call as spent on `name`.
    pub fn record(&mut self, name: &'static str) {
        let Some(last) = &mut self.last else { return };
        let now = Instant::now();
        let spent = now - std::mem::replace(last, now);
        match self.totals.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += spent,
            None => self.totals.push((name, spent)),
        }
    }
}
