//! Queries of one sequence that pass over one KV head together.

use std::ops::Range;

use super::softmax::{self, soften};
use super::{BLOCK, SPAN, partial_len};
use crate::backend::{Batch, Run};
use crate::cache::PAGE_TOKENS;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::kv::{KvStore, LayerView, STRIP, StripRow, values_from_keys};
use crate::cpu::weighted_sum::WeightedSum;
use crate::plan::{Attend, KvLayer};
use crate::simd::Simd;

/// One layer's attention for one pass.
pub struct Job<'a> {
    pub kv: &'a KvStore,
    pub shape: KvLayer,
    pub attend: &'a Attend,
    pub batch: Batch<'a>,
    /// A row of all heads for each token.
    pub queries: &'a [f32],
    /// The query heads that share a KV head.
    pub group: usize,
    pub out: Disjoint<'a, f32>,
}

impl Job<'_> {
    /// The slots that a run's `token`th token sees, counted from the start of its first page.
    pub fn seen(&self, run: &Run, token: usize) -> Range<usize> {
        let (slot, len) = (run.first_slot + token, run.first_slot + run.len);
        let slots = self.attend.sight.slots(self.shape.retention, slot, len);
        let offset = self.batch.cache.offset(run.sequence);
        offset + slots.start..offset + slots.end
    }

    pub fn blocks_of(&self, run: &Run, block_len: usize) -> usize {
        self.shape.heads * (run.len * self.group).div_ceil(block_len)
    }
}

/// The floats that a block works in.
pub fn scratch_len(shape: &KvLayer) -> usize {
    BLOCK * (SPAN + 2 * partial_len(shape) + shape.key_len) + turned_len(shape)
}

/// The floats that hold a page of values which were in the keys.
fn turned_len(shape: &KvLayer) -> usize {
    usize::from(shape.values_in_keys) * shape.value_rows() * STRIP / 2
}

/// What [`Block::reduce_span`] works in.
struct Workspace<'a> {
    scores: &'a mut [f32],
    turned: &'a mut [StripRow],
    /// The queries, times the scale.
    scaled: &'a [f32],
}

/// The part of `slots` in the `index`th run of `len`, counted from that run's start.
#[inline(always)]
fn within(slots: &Range<usize>, index: usize, len: usize) -> Range<usize> {
    let place = |slot: usize| slot.saturating_sub(index * len).min(len);
    place(slots.start)..place(slots.end)
}

pub struct Block<'a> {
    job: &'a Job<'a>,
    kv: LayerView<'a>,
    head: usize,
    count: usize,
    /// Each query's index among all the heads of all the tokens.
    indices: [usize; BLOCK],
    /// The slots that each query sees. Neither end ever moves back.
    seen: [Range<usize>; BLOCK],
}

impl<'a> Block<'a> {
    /// The `index`th block of a run that starts at `first_row`. A KV head's queries are ordered by
    /// token, and then by query head.
    pub fn new(job: &'a Job, run: &Run, first_row: usize, block_len: usize, index: usize) -> Self {
        let (group, queries) = (job.group, run.len * job.group);
        let in_head = queries.div_ceil(block_len);
        let (head, first) = (index / in_head, index % in_head * block_len);
        let mut block = Self {
            job,
            kv: job
                .kv
                .layer(job.attend.layer, job.batch.cache, run.sequence),
            head,
            count: block_len.min(queries - first),
            indices: [0; BLOCK],
            seen: [const { 0..0 }; BLOCK],
        };
        let (mut token, mut member) = (first / group, first % group);
        for query in 0..block.count {
            block.indices[query] = ((first_row + token) * job.shape.heads + head) * group + member;
            block.seen[query] = job.seen(run, token);
            member += 1;
            if member == group {
                (token, member) = (token + 1, 0);
            }
        }
        block
    }

    /// The slots that any query sees.
    fn slots(&self) -> Range<usize> {
        self.seen[0].start..self.seen[self.count - 1].end
    }

    pub fn spans(&self) -> Range<usize> {
        self.slots().start / SPAN..self.slots().end.div_ceil(SPAN)
    }

    /// # Safety
    /// No other thread may be finishing this block.
    pub unsafe fn attend<S: Simd>(&self, s: S, scratch: &mut [f32]) {
        let len = self.count * partial_len(&self.kv.shape);
        let (totals, rest) = scratch.split_at_mut(len);
        let (partial, rest) = rest.split_at_mut(len);
        let mut workspace = self.workspace(rest);
        self.reduce_span(s, self.spans().start, &mut workspace, totals);
        for span in self.spans().skip(1) {
            self.reduce_span(s, span, &mut workspace, partial);
            self.merge(s, span, partial, totals);
        }
        // SAFETY: the caller's promise.
        unsafe { self.finish(totals) };
    }

    pub fn attend_to_span<S: Simd>(
        &self,
        s: S,
        span: usize,
        scratch: &mut [f32],
        partial: &mut [f32],
    ) {
        self.reduce_span(s, span, &mut self.workspace(scratch), partial);
    }

    fn workspace<'s>(&self, scratch: &'s mut [f32]) -> Workspace<'s> {
        let (len, scale) = (self.kv.shape.key_len, self.job.attend.scale);
        let (scores, rest) = scratch.split_at_mut(self.count * SPAN);
        let (turned, scaled) = rest.split_at_mut(turned_len(&self.kv.shape));
        for (index, scaled) in self.indices[..self.count]
            .iter()
            .zip(scaled.chunks_exact_mut(len))
        {
            for (scaled, value) in scaled
                .iter_mut()
                .zip(&self.job.queries[index * len..][..len])
            {
                *scaled = value * scale;
            }
        }
        Workspace {
            scores,
            turned: bytemuck::cast_slice_mut(turned),
            scaled,
        }
    }

    /// Writes the partial result of each query that sees some of `span`.
    fn reduce_span<S: Simd>(&self, s: S, span: usize, work: &mut Workspace, partial: &mut [f32]) {
        let (kv, slots) = (&self.kv, self.slots());
        let (key_len, len) = (kv.shape.key_len, partial_len(&kv.shape));
        let in_span = within(&slots, span, SPAN);
        let first = span * SPAN / PAGE_TOKENS;
        let pages = first + in_span.start / PAGE_TOKENS..first + in_span.end.div_ceil(PAGE_TOKENS);
        let keys = |page| kv.page(self.head, page).unwrap_or_default().0;
        let values = |page| kv.page(self.head, page).unwrap_or_default().1;

        for page in pages.clone() {
            let used = within(&slots, page, PAGE_TOKENS);
            let strips = used.start / STRIP..used.end.div_ceil(STRIP);
            let product = WeightedSum {
                weights: work.scaled,
                weight_stride: key_len,
                queries: self.count,
                strips: &keys(page)[strips.start * key_len..strips.end * key_len],
                strip_len: key_len,
                rows: 0..key_len,
                sum_stride: SPAN,
                fresh: true,
                upcoming: if page + 1 < pages.end {
                    keys(page + 1)
                } else {
                    values(pages.start)
                },
            };
            let first_score = (page - first) * PAGE_TOKENS + strips.start * STRIP;
            product.add_to(s, &mut work.scores[first_score..]);
        }
        let seen = self.seen[..self.count]
            .iter()
            .map(|seen| within(seen, span, SPAN));
        soften(
            s,
            seen,
            self.job.attend.cap,
            work.scores,
            partial.chunks_exact_mut(len),
        );

        let next_head = || kv.page(self.head + 1, slots.start / PAGE_TOKENS);
        let next_keys = kv
            .page(self.head, pages.end)
            .or_else(next_head)
            .unwrap_or_default()
            .0;
        for page in pages.clone() {
            let mut strips = values(page);
            if kv.shape.values_in_keys {
                values_from_keys(
                    s.base(),
                    strips,
                    within(&slots, page, PAGE_TOKENS),
                    work.turned,
                );
                strips = work.turned;
            }
            let product = WeightedSum {
                weights: &work.scores[(page - first) * PAGE_TOKENS..],
                weight_stride: SPAN,
                queries: self.count,
                strips,
                strip_len: PAGE_TOKENS,
                rows: 0..0,
                sum_stride: len,
                fresh: false,
                upcoming: if page + 1 < pages.end {
                    values(page + 1)
                } else {
                    next_keys
                },
            };
            self.add_values(s, page, product, partial);
        }
    }

    /// Adds the rows of a page that each query sees, in their order. The others are left out, since
    /// a zero weight would not hide a NaN.
    fn add_values<S: Simd>(&self, s: S, page: usize, product: WeightedSum, partial: &mut [f32]) {
        let rows_of = |query: usize| within(&self.seen[query], page, PAGE_TOKENS);
        let (first, last) = (rows_of(0), rows_of(self.count - 1));
        let shared = last.start..first.end.max(last.start);
        for rows in [
            first.start..shared.start,
            shared.clone(),
            shared.end..last.end,
        ] {
            if rows.is_empty() {
                continue;
            }
            if rows == shared {
                WeightedSum { rows, ..product }.add_to(s, partial);
                continue;
            }
            let mut query = 0;
            for alike in self.seen[..self.count].chunk_by(|a, b| a == b) {
                let own = rows_of(query);
                let edge = WeightedSum {
                    weights: &product.weights[query * SPAN..],
                    queries: alike.len(),
                    rows: own.start.max(rows.start)..own.end.min(rows.end),
                    upcoming: product.strips,
                    ..product
                };
                if !edge.rows.is_empty() {
                    edge.add_to(s, &mut partial[query * product.sum_stride..]);
                }
                query += alike.len();
            }
        }
    }

    /// Adds the partial results of a span, which is not the block's first, to those before it.
    pub fn merge<S: Simd>(&self, s: S, span: usize, partial: &[f32], totals: &mut [f32]) {
        let len = partial_len(&self.kv.shape);
        let results = partial.chunks_exact(len).zip(totals.chunks_exact_mut(len));
        for (seen, (partial, total)) in self.seen[..self.count].iter().zip(results) {
            if seen.start / SPAN == span {
                total.copy_from_slice(partial);
            } else if !within(seen, span, SPAN).is_empty() {
                softmax::merge(s.base(), partial, total);
            }
        }
    }

    /// # Safety
    /// No other thread may be finishing this block.
    pub unsafe fn finish(&self, totals: &[f32]) {
        let (value_len, len) = (self.kv.shape.value_len, partial_len(&self.kv.shape));
        for (index, total) in self.indices[..self.count]
            .iter()
            .zip(totals.chunks_exact(len))
        {
            // SAFETY: the query is one of this block's, which the caller keeps to this thread.
            softmax::finish(total, unsafe {
                self.job.out.part(index * value_len, value_len)
            });
        }
    }
}
