//! Which pages and recurrent states hold each sequence. The backends own the memory itself.
//!
//! Layers with the same [`Retention`] form a group with one pool of pages, so a group that forgets
//! old tokens can give its pages back without touching the others.
//!
//! A pass claims what it will write, and publishes it when it has succeeded. It writes no slot and
//! no state that was published before, so a pass that fails has changed nothing.

mod group;
mod pool;
#[cfg(test)]
mod tests;

use group::Group;
pub(crate) use group::PageTable;
use pool::Pool;

use crate::error::{Result, ensure, try_filled, try_with_capacity};
use crate::plan::{KvLayer, Retention};

/// The tokens in a page.
pub(crate) const PAGE_TOKENS: usize = 64;

/// Sequences that share a page start at multiples of this.
pub(crate) const PACKING: usize = 16;

/// A page's index within its group's storage.
pub(crate) type PageId = u32;

/// The index of a buffer that holds a state for every recurrent layer.
pub(crate) type StateId = u32;

/// A sequence's index, under the number that the cache was made for.
pub(crate) type SequenceId = usize;

/// What a cache must be able to hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    /// Of all the sequences together.
    pub tokens: usize,
    pub sequences: usize,
    /// The most tokens that are claimed at once.
    pub batch_len: usize,
}

impl Capacity {
    /// The most recurrent states in use: one for each sequence, and another while it is in a pass.
    pub fn states(&self) -> usize {
        self.sequences
            .saturating_add(self.sequences.min(self.batch_len))
    }
}

/// The distinct retentions of `layers`, one for each group.
pub(crate) fn retentions(layers: &[KvLayer]) -> Vec<Retention> {
    let mut retentions = Vec::new();
    for layer in layers {
        if !retentions.contains(&layer.retention) {
            retentions.push(layer.retention);
        }
    }
    retentions
}

/// The recurrent states of one sequence in a pass.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct States {
    /// `None` stands for zeros.
    pub before: Option<StateId>,
    /// `None` if the sequence ends with this pass.
    pub after: Option<StateId>,
}

#[derive(Clone, Copy, Default)]
struct Sequence {
    len: usize,
    /// The length that it will have if the pass is published.
    claimed: usize,
    final_len: Option<usize>,
    offset: usize,
    states: States,
}

pub(crate) struct Cache {
    capacity: Capacity,
    groups: Vec<Group>,
    /// Only a model with recurrent layers has one.
    states: Option<Pool>,
    sequences: Vec<Sequence>,
    /// The sequences with a claim that is not yet published.
    claimants: Vec<SequenceId>,
    /// The sum of the published lengths.
    tokens: usize,
}

impl Cache {
    pub fn new(layers: &[KvLayer], recurrent: bool, capacity: Capacity) -> Result<Self> {
        let groups = retentions(layers).into_iter();
        Ok(Self {
            capacity,
            groups: groups
                .map(|retention| Group::new(retention, capacity))
                .collect::<Result<_>>()?,
            states: recurrent
                .then(|| Pool::new(capacity.states()))
                .transpose()?,
            sequences: try_filled(Sequence::default(), capacity.sequences, "the sequences")?,
            claimants: try_with_capacity(capacity.sequences, "the sequences")?,
            tokens: 0,
        })
    }

    /// The tokens of a sequence that are stored for good.
    pub fn len(&self, sequence: SequenceId) -> usize {
        self.sequences[sequence].len
    }

    /// The sequence's pages in the `group`th of the [`retentions`].
    pub fn table(&self, sequence: SequenceId, group: usize) -> PageTable<'_> {
        self.groups[group].table(sequence)
    }

    /// Where the sequence's slot 0 lies in its page. Unless it is 0, there is no other page.
    pub fn offset(&self, sequence: SequenceId) -> usize {
        self.sequences[sequence].offset
    }

    pub fn states(&self, sequence: SequenceId) -> States {
        self.sequences[sequence].states
    }

    /// Promises that a sequence will not pass `len` tokens until it has been cleared. A short one can
    /// then share a page, and none needs a state after its last token.
    pub fn set_final_len(&mut self, sequence: SequenceId, len: usize) {
        if self.len(sequence) == 0 {
            self.sequences[sequence].final_len = Some(len);
        }
    }

    /// Makes room for `count` more tokens in each sequence, and gives up any earlier claim.
    pub fn claim(&mut self, counts: impl Iterator<Item = (SequenceId, usize)>) -> Result<()> {
        self.abandon();
        // The last sequence to be packed into a page, and where the next would start.
        let mut open_page = None;
        let mut total = 0;
        for (id, count) in counts {
            total += count;
            self.check_claim(id, count, total)?;
            self.claimants.push(id);
            let sequence = &mut self.sequences[id];
            sequence.claimed = sequence.len + count;
            let ends = sequence.final_len == Some(sequence.claimed);
            if ends && sequence.len == 0 && count <= PAGE_TOKENS - PACKING {
                if let Some((other, start)) = open_page
                    && start + count <= PAGE_TOKENS
                {
                    sequence.offset = start;
                    for group in &mut self.groups {
                        group.share_first_page(id, other);
                    }
                }
                open_page = Some((id, sequence.offset + count.next_multiple_of(PACKING)));
            }
            for group in &mut self.groups {
                group.grow(id, sequence.claimed)?;
            }
            if let Some(states) = &mut self.states
                && !ends
            {
                sequence.states.after = Some(states.take()?);
            }
        }
        Ok(())
    }

    /// `total` is the tokens of the pass so far, with this `count`.
    fn check_claim(&self, id: SequenceId, count: usize, total: usize) -> Result<()> {
        let (sequence, Capacity { tokens, .. }) = (&self.sequences[id], self.capacity);
        ensure!(
            total <= tokens - self.tokens,
            ContextFull,
            "{total} tokens do not fit in a context of {tokens} that already holds {}",
            self.tokens
        );
        ensure!(
            count > 0
                && total <= self.capacity.batch_len
                && sequence.claimed == sequence.len
                && sequence.len + count <= sequence.final_len.unwrap_or(usize::MAX),
            Internal,
            "sequence {id} cannot take {count} more tokens in this pass"
        );
        Ok(())
    }

    /// Makes the claimed tokens part of their sequences.
    pub fn publish(&mut self) {
        for &id in &self.claimants {
            let sequence = &mut self.sequences[id];
            self.tokens += sequence.claimed - sequence.len;
            sequence.len = sequence.claimed;
            let States { before, after } = &mut sequence.states;
            std::mem::swap(before, after);
        }
        self.abandon();
    }

    /// Gives back whatever the last claim's sequences hold beyond their published needs.
    fn abandon(&mut self) {
        while let Some(id) = self.claimants.pop() {
            self.trim(id);
        }
    }

    fn trim(&mut self, id: SequenceId) {
        let sequence = &mut self.sequences[id];
        sequence.claimed = sequence.len;
        for group in &mut self.groups {
            group.trim(id, sequence.len);
        }
        let mut unused = [sequence.states.after.take(), None];
        if sequence.len == 0 {
            (sequence.offset, unused[1]) = (0, sequence.states.before.take());
        }
        if let Some(states) = &mut self.states {
            unused
                .into_iter()
                .flatten()
                .for_each(|id| states.release(id));
        }
    }

    /// Keeps at most `len` tokens of a sequence, and gives how many are left. That is none if a
    /// window has moved too far or there is a recurrent state, which cannot be rewound.
    pub fn truncate(&mut self, id: SequenceId, len: usize) -> usize {
        self.abandon();
        let sequence = &mut self.sequences[id];
        if len < sequence.len {
            let rewinds = self.states.is_none()
                && self.groups.iter().all(|group| group.can_resume_at(id, len));
            let kept = if rewinds { len } else { 0 };
            self.tokens -= sequence.len - kept;
            sequence.len = kept;
            self.trim(id);
        }
        self.len(id)
    }

    /// Forgets a sequence's tokens and its final length.
    pub fn clear(&mut self, id: SequenceId) {
        self.truncate(id, 0);
        self.sequences[id].final_len = None;
    }
}
