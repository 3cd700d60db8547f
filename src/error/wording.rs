//! Keeps an error's message short, whatever input it quotes.

use std::fmt::{self, Write};

/// What is kept at each end of a message. It holds any path that Linux takes.
const KEPT_BYTES: usize = 4096;

/// The start of a name. A precision, as in `{name:.40?}`, does not cut a string that is quoted.
pub(crate) fn excerpt(name: &str) -> &str {
    &name[..name.floor_char_boundary(80)]
}

pub(super) fn shortened(message: fmt::Arguments) -> String {
    let mut ends = Ends::default();
    _ = ends.write_fmt(message);
    let gap = if ends.has_gap { " ... " } else { "" };
    ends.start + gap + &ends.end
}

#[derive(Default)]
struct Ends {
    start: String,
    has_gap: bool,
    end: String,
}

impl Write for Ends {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = match self.end.is_empty() {
            true => KEPT_BYTES - self.start.len(),
            false => 0,
        };
        let (first, mut rest) = text.split_at(text.floor_char_boundary(room));
        self.start.push_str(first);
        if self.end.len() + rest.len() > 2 * KEPT_BYTES {
            let excess = self.end.len() + rest.len() - KEPT_BYTES;
            rest = &rest[rest.ceil_char_boundary(excess.saturating_sub(self.end.len()))..];
            self.end.drain(..self.end.ceil_char_boundary(excess));
            self.has_gap = true;
        }
        self.end.push_str(rest);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_keeps_both_of_its_ends_however_it_is_written() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let longest = rng.usize(1..20_000);
            let piece = |_| String::from_iter((0..rng.usize(..longest)).map(|_| rng.char(..)));
            let pieces = Vec::from_iter((0..20_000 / longest).map(piece));
            let written = fmt::from_fn(|out| pieces.iter().try_for_each(|it| out.write_str(it)));
            let (whole, short) = (pieces.concat(), shortened(format_args!("{written}")));
            match short.split_once(" ... ") {
                None => assert!(short == whole && whole.len() <= 3 * KEPT_BYTES),
                Some((start, end)) => {
                    assert!(whole.starts_with(start) && whole.ends_with(end));
                    assert!(start.len().min(end.len()) > KEPT_BYTES - 4);
                    assert!(short.len() <= 3 * KEPT_BYTES + 5);
                }
            }
        }
    }
}
