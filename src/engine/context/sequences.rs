//! Makes, chooses, removes and shifts a context's sequences.

use super::Context;
use super::track::Track;
use crate::cache::{PAGE_TOKENS, Use};
use crate::error::{Result, ensure, error, try_push};
use crate::os::DefaultFloatMode;

/// A new sequence has a row of logits, and a spare one.
const NEW_ROWS: usize = 2;

/// One of a [`Context`]'s lists of tokens. No number is used twice in a context.
///
/// Any one can fill the whole context. If together they have more than the cache holds, they take
/// turns in it, and are computed again with the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sequence(u64);

impl Sequence {
    /// The one that a context starts with.
    pub const FIRST: Self = Self(0);

    /// Its number.
    pub const fn id(self) -> u64 {
        self.0
    }

    /// The sequence with a number from [`Self::id`].
    pub fn from_id(id: u64) -> Self {
        Self(id)
    }
}

impl Context {
    pub(super) fn index_of(&self, sequence: Sequence) -> Result<usize> {
        let found = self
            .tracks
            .binary_search_by_key(&sequence.0, |track| track.sequence.0);
        found.map_err(|_| {
            error!(
                InvalidArgument,
                "the context has no sequence {}", sequence.0
            )
        })
    }

    /// Asks the budget for `more` rows of logits. The plan has those of one new sequence.
    pub(super) fn allow_rows(&mut self, more: usize) -> Result<()> {
        let rows: usize = self.tracks.iter().map(|track| track.rows() + 1).sum();
        let floats = (rows + more - NEW_ROWS).saturating_mul(self.model().vocab_size());
        self.budget
            .allow_logits(floats.saturating_mul(size_of::<f32>()))
    }

    fn new_track(&mut self) -> Result<Track> {
        self.allow_rows(NEW_ROWS)?;
        let shared = self.engine.shared();
        Track::new(Sequence(shared.new_owner()), shared)
    }

    fn add_track(&mut self, track: Track) -> Result<Sequence> {
        let sequence = track.sequence;
        try_push(&mut self.tracks, track, "the sequences")?;
        Ok(sequence)
    }

    /// Adds an empty sequence, without selecting it.
    pub fn new_sequence(&mut self) -> Result<Sequence> {
        let track = self.new_track()?;
        self.add_track(track)
    }

    /// Adds a sequence with the selected one's tokens and last logits, without selecting it. The two
    /// share their place in the cache.
    pub fn fork(&mut self) -> Result<Sequence> {
        let _floats = DefaultFloatMode::enter();
        let engine = self.engine();
        let (shared, mut child) = (engine.shared(), self.new_track()?);
        let call = shared.call()?;
        let mut machine = match self.track().unshifted_len {
            // The child could not compute for itself what a shift has left.
            Some(_) => self.catch_up(shared, &call)?.0,
            None => shared.visit(false)?,
        };
        let parent = self.track();
        child.tokens[..parent.len].copy_from_slice(parent.tokens());
        (child.len, child.unshifted_len) = (parent.len, parent.unshifted_len);
        if let Some(logits) = parent.last_logits() {
            child.logits.copy_from_slice(logits);
            child.outputs = 1;
        }
        let sequence = self.add_track(child)?;
        machine
            .runner
            .store
            .fork(self.track().wanted(self.len()), sequence.0);
        Ok(sequence)
    }

    /// Makes later calls act on `sequence`.
    pub fn select(&mut self, sequence: Sequence) -> Result<()> {
        self.selected = self.index_of(sequence)?;
        Ok(())
    }

    /// The sequence that calls act on.
    pub fn selected(&self) -> Sequence {
        self.track().sequence
    }

    /// Removes a sequence other than the selected one. The cache keeps its tokens for reuse, until
    /// it needs the room.
    pub fn remove(&mut self, sequence: Sequence) -> Result<()> {
        let index = self.index_of(sequence)?;
        ensure!(
            index != self.selected,
            InvalidArgument,
            "sequence {} is selected: select another before removing it",
            sequence.0
        );
        self.tracks.remove(index);
        self.selected -= usize::from(index < self.selected);
        // This only gives room back, which no budget refuses.
        _ = self.allow_rows(0);
        self.engine
            .shared()
            .control()
            .released
            .push_back((sequence.0, Use::Idle));
        Ok(())
    }

    /// The logits after the last token of any sequence.
    pub fn logits_of(&self, sequence: Sequence) -> Result<&[f32]> {
        let logits = self.tracks[self.index_of(sequence)?].last_logits();
        logits.ok_or_else(|| {
            error!(
                InvalidArgument,
                "there are no logits: decode a token with an output first"
            )
        })
    }

    /// Drops at least `count` tokens after the first `keep`, and gives how many. That is the next
    /// multiple of 64 if there are so many, since the later tokens then need not be computed again.
    ///
    /// They still carry traces of the dropped ones, so the logits are no longer those of a fresh run.
    /// The sequence keeps its logits, unless its last token is dropped.
    pub fn shift(&mut self, keep: usize, count: usize) -> Result<usize> {
        let (shared, track) = (self.engine.shared(), &mut self.tracks[self.selected]);
        ensure!(
            keep <= track.len && count <= track.len - keep,
            InvalidArgument,
            "cannot keep {keep} tokens and drop {count} of a sequence of {}",
            track.len
        );
        let _call = shared.call()?;
        let rounded = count.next_multiple_of(PAGE_TOKENS);
        let count = if keep + rounded < track.len {
            rounded
        } else {
            count
        };
        if keep + count == track.len {
            track.truncate(keep);
        } else if count > 0 {
            shared
                .visit(false)?
                .shift(track.wanted(track.len), keep, count);
            track.tokens.copy_within(keep + count..track.len, keep);
            track.len -= count;
            track.unshifted_len = Some(track.unshifted_len.map_or(keep, |len| len.min(keep)));
        }
        Ok(count)
    }
}
