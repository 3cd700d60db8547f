//! The pages of the layers that have one retention.

use std::ops::Range;

use super::pool::Pool;
use super::{Capacity, PAGE_TOKENS, PageId, SequenceId};
use crate::error::{Result, try_filled};
use crate::os::Reserved;
use crate::plan::Retention;

/// The slots that are kept behind a window, and so the tokens that can always be dropped.
pub(super) const SLACK: usize = PAGE_TOKENS;

impl Capacity {
    /// The most pages that a group can have in use.
    pub fn pages(&self, retention: Retention) -> usize {
        // Rounding to pages adds up to this at a sequence's end, and again at a window's start.
        const ROUNDING: usize = PAGE_TOKENS - 1;
        let for_each = |slots: usize| slots.saturating_mul(self.sequences);
        let everything = for_each(ROUNDING).saturating_add(self.tokens);
        let slots = match retention {
            Retention::Full => everything,
            Retention::Window(len) => for_each(len.saturating_add(SLACK + 2 * ROUNDING))
                .saturating_add(self.batch_len)
                .min(everything),
        };
        (slots / PAGE_TOKENS).min(self.tokens)
    }
}

/// The pages that one sequence has in one group.
#[derive(Clone, Copy)]
pub(crate) struct PageTable<'a> {
    pages: &'a [PageId],
    first: usize,
}

impl PageTable<'_> {
    /// The page of the `index`th run of [`PAGE_TOKENS`] slots, if it is held.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<PageId> {
        self.pages.get(index.wrapping_sub(self.first)).copied()
    }
}

pub(super) struct Group {
    retention: Retention,
    pub pool: Pool,
    /// `[sequence][index]`.
    tables: Reserved<PageId>,
    table_len: usize,
    /// The entries of each table that have a page.
    held: Vec<Range<usize>>,
}

impl Group {
    pub fn new(retention: Retention, capacity: Capacity) -> Result<Self> {
        let table_len = capacity.tokens.div_ceil(PAGE_TOKENS);
        Ok(Self {
            retention,
            pool: Pool::new(capacity.pages(retention))?,
            tables: Reserved::new(&[capacity.sequences, table_len], "the page tables")?,
            table_len,
            held: try_filled(0..0, capacity.sequences, "the page tables")?,
        })
    }

    pub fn table(&self, sequence: SequenceId) -> PageTable<'_> {
        let held = self.held[sequence].clone();
        PageTable {
            first: held.start,
            pages: &self.tables[sequence * self.table_len..][held],
        }
    }

    /// Takes pages until the sequence reaches `len` slots.
    pub fn grow(&mut self, sequence: SequenceId, len: usize) -> Result<()> {
        while self.held[sequence].end * PAGE_TOKENS < len {
            let page = self.pool.take()?;
            self.push(sequence, page);
        }
        Ok(())
    }

    /// Starts an empty sequence in the first page of `other`.
    pub fn share_first_page(&mut self, sequence: SequenceId, other: SequenceId) {
        let page = self.pool.share(self.tables[other * self.table_len]);
        self.push(sequence, page);
    }

    fn push(&mut self, sequence: SequenceId, page: PageId) {
        let held = &mut self.held[sequence];
        self.tables[sequence * self.table_len + held.end] = page;
        held.end += 1;
    }

    /// Whether the sequence still has everything that a token at `slot` would see.
    pub fn can_resume_at(&self, sequence: SequenceId, slot: usize) -> bool {
        self.held[sequence].start * PAGE_TOKENS <= self.retention.first_seen(slot)
    }

    /// Gives back the pages that a sequence of `len` tokens has no use for.
    pub fn trim(&mut self, sequence: SequenceId, len: usize) {
        let held = self.held[sequence].clone();
        let end = len.div_ceil(PAGE_TOKENS);
        let oldest = self.retention.first_seen(len.saturating_sub(SLACK));
        let start = (oldest / PAGE_TOKENS).max(held.start).min(end);
        // Backwards, so that they are taken again in the order of their addresses.
        for index in (held.start..start)
            .chain(end.max(held.start)..held.end)
            .rev()
        {
            self.pool
                .release(self.tables[sequence * self.table_len + index]);
        }
        self.held[sequence] = start..end;
    }
}
