//! Which pages of the cache hold a sequence's tokens. The backends own the pages themselves.
//!
//! Layers with the same [`Retention`] form a group with one page table, so a group that forgets old
//! tokens can give its pages back without touching the others.

use crate::error::{Result, try_with_capacity};
use crate::plan::{KvLayer, Retention};

/// The tokens in a page.
pub(crate) const PAGE_TOKENS: usize = 64;

/// A page's index within its group's storage.
pub(crate) type PageId = u32;

/// A sequence's index, under the number that the cache was made for.
pub(crate) type SequenceId = usize;

/// The page tables of one sequence.
pub(crate) struct Cache {
    groups: Vec<Group>,
    len: usize,
}

struct Group {
    retention: Retention,
    /// The page of each run of [`PAGE_TOKENS`] slots.
    table: Vec<PageId>,
    /// Pages that were used before. They are taken first, since their memory is already there.
    freed: Vec<PageId>,
}

/// The pages that a group needs to hold a sequence of `capacity` tokens.
pub(crate) fn pages_for(retention: Retention, capacity: usize) -> usize {
    match retention {
        Retention::Full | Retention::Window(_) => capacity.div_ceil(PAGE_TOKENS),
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

impl Cache {
    pub fn new(layers: &[KvLayer], capacity: usize) -> Result<Self> {
        let group = |retention| {
            let pages = || try_with_capacity(pages_for(retention, capacity), "the page table");
            Ok(Group {
                retention,
                table: pages()?,
                freed: pages()?,
            })
        };
        Ok(Self {
            groups: retentions(layers)
                .into_iter()
                .map(group)
                .collect::<Result<_>>()?,
            len: 0,
        })
    }

    /// The tokens that are stored for good.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Makes the tables reach `len` slots, within the capacity. Until they are published, the new
    /// slots are not part of the sequence, so a step that fails has changed nothing.
    pub fn claim(&mut self, len: usize) {
        for group in &mut self.groups {
            while group.table.len() < pages_for(group.retention, len) {
                group
                    .table
                    .push(group.freed.pop().unwrap_or(group.table.len() as PageId));
            }
        }
    }

    /// Sets the sequence's length to `len` claimed slots, and frees the pages after them.
    pub fn publish(&mut self, len: usize) {
        self.len = len;
        for group in &mut self.groups {
            group
                .freed
                .extend(group.table.drain(pages_for(group.retention, len)..).rev());
        }
    }

    /// The page table of the `group`th of the [`retentions`].
    pub fn table(&self, group: usize) -> &[PageId] {
        &self.groups[group].table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_stay_distinct_and_no_more_are_used_than_were_ever_needed() {
        let layer = KvLayer {
            retention: Retention::Full,
            values_in_keys: false,
            heads: 1,
            key_len: 2,
            value_len: 2,
        };
        let mut cache = Cache::new(&[layer; 2], 1000).unwrap();
        let mut rng = fastrand::Rng::with_seed(3);
        let mut most = 0;
        for _ in 0..500 {
            let kept = cache.table(0)[..cache.len().div_ceil(PAGE_TOKENS)].to_vec();
            let claimed = rng.usize(cache.len()..=(cache.len() + 200).min(1000));
            cache.claim(claimed);
            most = most.max(claimed.div_ceil(PAGE_TOKENS));
            let mut pages = cache.table(0).to_vec();
            assert!(pages.starts_with(&kept));
            pages.sort_unstable();
            pages.dedup();
            assert_eq!(pages.len(), claimed.div_ceil(PAGE_TOKENS));
            assert!(pages.iter().all(|&page| (page as usize) < most));
            cache.publish(if rng.u8(..4) == 0 {
                rng.usize(..=claimed)
            } else {
                claimed
            });
        }
    }
}
