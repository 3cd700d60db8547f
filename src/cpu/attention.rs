//! Causal attention over the paged cache.
//!
//! Each span of [`SPAN`] slots is reduced to a partial result, and those are merged left to right.
//! The spans are fixed, so it makes no difference whether one thread takes them all or several
//! share them, or which other tokens are in the pass.
#![allow(unsafe_code)]

use std::ops::Range;

use super::disjoint::Disjoint;
use super::kv::{KvStore, LayerView, STRIP, StripRow};
use super::weighted_sum::WeightedSum;
use super::workers::{Scratch, Workers};
use crate::backend::{Batch, Limits};
use crate::cache::PAGE_TOKENS;
use crate::error::Result;
use crate::os::Reserved;
use crate::plan::{Attend, KvLayer, Plan};
use crate::simd::{Lanes, Simd, dispatch, exp, exp_one};

const SPAN: usize = 4 * PAGE_TOKENS;

/// Queries that share a KV head and pass over it together. Their scores fit the first-level cache.
const BLOCK: usize = 24;

/// The most queries, over all heads, of a pass whose spans are shared between threads.
const SPLIT_QUERIES: usize = 256;

/// A partial result is the weighted sum of values, padded to whole strips, and then a strip that
/// starts with the greatest score and the sum of the weights.
fn partial_len(shape: &KvLayer) -> usize {
    shape.value_len.next_multiple_of(STRIP) + STRIP
}

/// The memory that attention works in.
pub struct Attention {
    scratch: Scratch<f32>,
    /// `[KV head][span][query]`.
    partials: Reserved<f32>,
}

/// One layer's attention for one pass.
pub struct Job<'a> {
    pub kv: LayerView<'a>,
    /// A row of all heads for each token.
    pub queries: &'a [f32],
    pub tokens: usize,
    pub first_slot: usize,
    pub scale: f32,
}

impl Attention {
    pub fn new(plan: &Plan, limits: Limits) -> Result<Self> {
        let (layers, context_len, workers) = (&plan.kv_layers, limits.context_len, limits.threads);
        let partial = layers.iter().map(partial_len).max().unwrap_or(0);
        let key_len = layers.iter().map(|shape| shape.key_len).max().unwrap_or(0);
        Ok(Self {
            scratch: Scratch::new(workers, &[BLOCK, SPAN + 2 * partial + key_len])?,
            partials: Reserved::new(
                &[SPLIT_QUERIES, context_len.div_ceil(SPAN), partial],
                "attention",
            )?,
        })
    }

    pub fn run(
        &mut self,
        workers: &mut Workers,
        kv: &KvStore,
        attend: &Attend,
        batch: Batch,
        queries: &[f32],
        out: &mut [f32],
    ) {
        let job = &Job {
            kv: kv.layer(attend.layer, batch.cache),
            queries,
            tokens: batch.runs[0].len,
            first_slot: batch.runs[0].first_slot,
            scale: attend.scale,
        };
        let (heads, queries, target) = (job.kv.shape.heads, job.queries_of_head(), workers.target);
        let (spans, len) = (
            job.slots_of(queries - 1).div_ceil(SPAN),
            partial_len(&job.kv.shape),
        );
        let out = Disjoint::new(out);
        let few_chunks = heads < 4 * workers.team.active() && workers.team.active() > 1;
        if !(few_chunks && spans > 1 && queries <= BLOCK && heads * queries <= SPLIT_QUERIES) {
            let blocks = queries.div_ceil(BLOCK);
            return workers.team.run(heads * blocks, &|chunk, worker| {
                let first = chunk % blocks * BLOCK;
                let block = Block { job, head: chunk / blocks, queries: first..queries.min(first + BLOCK) };
                // SAFETY: each chunk is a different block, and runs once.
                dispatch!(target, s => unsafe { block.attend(s, &mut self.scratch.of(worker), &out) });
            });
        }

        let partials = Disjoint::new(&mut self.partials);
        workers.team.run(heads * spans, &|chunk, worker| {
            let block = Block {
                job,
                head: chunk / spans,
                queries: 0..queries,
            };
            // SAFETY: each chunk has its own partial results.
            let partial = unsafe { partials.part(chunk * queries * len, queries * len) };
            let mut scratch = self.scratch.of(worker);
            let (scores, scaled) = scratch.split_at_mut(BLOCK * SPAN);
            block.scale_queries(scaled);
            dispatch!(target, s => block.reduce_span(s, chunk % spans, scaled, scores, partial));
        });
        workers.for_runs(heads, spans * queries * len, |heads, _| {
            for head in heads {
                let block = Block {
                    job,
                    head,
                    queries: 0..queries,
                };
                // SAFETY: each head belongs to one run, and has its own partial results.
                let partials =
                    unsafe { partials.part(head * spans * queries * len, spans * queries * len) };
                let (totals, later) = partials.split_at_mut(queries * len);
                for (span, partial) in (1..).zip(later.chunks_exact(queries * len)) {
                    dispatch!(target, s => block.merge(s.base(), span, partial, totals));
                }
                // SAFETY: as above.
                unsafe { block.finish(totals, &out) };
            }
        });
    }
}

impl Job<'_> {
    /// The query heads that share a KV head.
    fn group(&self) -> usize {
        self.queries.len() / (self.tokens * self.kv.shape.heads * self.kv.shape.key_len)
    }

    /// The queries of one KV head are numbered by token, and then by query head.
    fn queries_of_head(&self) -> usize {
        self.tokens * self.group()
    }

    /// The slots that a query sees.
    fn slots_of(&self, query: usize) -> usize {
        self.first_slot + query / self.group() + 1
    }
}

/// Some queries of one KV head.
struct Block<'a> {
    job: &'a Job<'a>,
    head: usize,
    queries: Range<usize>,
}

impl Block<'_> {
    /// Each query's index among all the heads of all the tokens.
    fn heads(&self) -> impl Iterator<Item = usize> {
        let (group, kv_heads) = (self.job.group(), self.job.kv.shape.heads);
        self.queries
            .clone()
            .map(move |query| (query / group * kv_heads + self.head) * group + query % group)
    }

    /// The slots of `span` that each query sees. They never decrease.
    fn seen(&self, span: usize) -> [usize; BLOCK] {
        let (mut seen, group) = ([0; BLOCK], self.job.group());
        for (seen, query) in seen.iter_mut().zip(self.queries.clone()) {
            *seen = (self.job.first_slot + query / group + 1)
                .saturating_sub(span * SPAN)
                .min(SPAN);
        }
        seen
    }

    /// # Safety
    /// No other thread may be writing this block's queries to `out`.
    unsafe fn attend<S: Simd>(&self, s: S, scratch: &mut [f32], out: &Disjoint<f32>) {
        let len = partial_len(&self.job.kv.shape);
        let (scores, rest) = scratch.split_at_mut(BLOCK * SPAN);
        let (totals, rest) = rest.split_at_mut(BLOCK * len);
        let (partial, scaled) = rest.split_at_mut(BLOCK * len);
        self.scale_queries(scaled);
        self.reduce_span(s, 0, scaled, scores, totals);
        for span in 1..self.job.slots_of(self.queries.end - 1).div_ceil(SPAN) {
            self.reduce_span(s, span, scaled, scores, partial);
            self.merge(s.base(), span, partial, totals);
        }
        // SAFETY: the caller's promise.
        unsafe { self.finish(totals, out) };
    }

    fn scale_queries(&self, scaled: &mut [f32]) {
        let len = self.job.kv.shape.key_len;
        for (head, scaled) in self.heads().zip(scaled.chunks_exact_mut(len)) {
            for (scaled, value) in scaled
                .iter_mut()
                .zip(&self.job.queries[head * len..][..len])
            {
                *scaled = value * self.job.scale;
            }
        }
    }

    /// Writes the partial result of each query that sees some of `span`.
    fn reduce_span<S: Simd>(
        &self,
        s: S,
        span: usize,
        scaled: &[f32],
        scores: &mut [f32],
        partial: &mut [f32],
    ) {
        let (kv, count) = (&self.job.kv, self.queries.len());
        let (key_len, len) = (kv.shape.key_len, partial_len(&kv.shape));
        let seen = &self.seen(span)[..count];
        let (first_page, pages) = (
            span * SPAN / PAGE_TOKENS,
            seen[count - 1].div_ceil(PAGE_TOKENS),
        );
        let page = |head, page| kv.page(head, page).unwrap_or_default();
        let keys = |index: usize| -> &[StripRow] { page(self.head, first_page + index).0 };
        let values = |index: usize| -> &[StripRow] { page(self.head, first_page + index).1 };
        let slots_in =
            |page: usize, seen: usize| seen.saturating_sub(page * PAGE_TOKENS).min(PAGE_TOKENS);

        for index in 0..pages {
            let strips = slots_in(index, seen[count - 1]).div_ceil(STRIP);
            let product = WeightedSum {
                weights: scaled,
                weight_stride: key_len,
                queries: count,
                strips: &keys(index)[..strips * key_len],
                strip_len: key_len,
                rows: 0..key_len,
                sum_stride: SPAN,
                fresh: true,
                upcoming: if index + 1 < pages {
                    keys(index + 1)
                } else {
                    values(0)
                },
            };
            product.add_to(s, &mut scores[index * PAGE_TOKENS..]);
        }
        soften(s, seen, scores, partial, len);

        let next_keys = kv
            .page(self.head, first_page + pages)
            .unwrap_or_else(|| page(self.head + 1, 0))
            .0;
        for index in 0..pages {
            let weights = &scores[index * PAGE_TOKENS..];
            let shared = slots_in(index, seen[0]);
            let product = WeightedSum {
                weights,
                weight_stride: SPAN,
                queries: count,
                strips: values(index),
                strip_len: PAGE_TOKENS,
                rows: 0..shared,
                sum_stride: len,
                fresh: index == 0,
                upcoming: [next_keys, values(index + 1)][usize::from(index + 1 < pages)],
            };
            product.add_to(s, partial);
            // A slot that a query does not see is left out, since a zero weight would not hide a NaN.
            let mut query = 0;
            for run in seen.chunk_by(|a, b| a == b) {
                let rows = shared..slots_in(index, run[0]);
                if !rows.is_empty() {
                    let (weights, queries) = (&weights[query * SPAN..], run.len());
                    let rest = WeightedSum {
                        weights,
                        queries,
                        rows,
                        fresh: false,
                        upcoming: product.strips,
                        ..product
                    };
                    rest.add_to(s, &mut partial[query * len..]);
                }
                query += run.len();
            }
        }
    }

    fn merge<S: Simd>(&self, s: S, span: usize, partial: &[f32], totals: &mut [f32]) {
        let (len, seen) = (partial_len(&self.job.kv.shape), self.seen(span));
        let (peak, weight) = (len - STRIP, len - STRIP + 1);
        s.vectorize(
            #[inline(always)]
            move || {
                for ((partial, total), seen) in partial
                    .chunks_exact(len)
                    .zip(totals.chunks_exact_mut(len))
                    .zip(seen)
                {
                    if seen == 0 {
                        continue;
                    }
                    let greatest = total[peak].max(partial[peak]);
                    let (old, new) = (
                        exp_one(s, total[peak] - greatest),
                        exp_one(s, partial[peak] - greatest),
                    );
                    for (total, partial) in total[..peak].iter_mut().zip(partial) {
                        *total = *total * old + partial * new;
                    }
                    (total[peak], total[weight]) =
                        (greatest, total[weight] * old + partial[weight] * new);
                }
            },
        );
    }

    /// # Safety
    /// No other thread may be writing this block's queries to `out`.
    unsafe fn finish(&self, totals: &[f32], out: &Disjoint<f32>) {
        let (value_len, len) = (self.job.kv.shape.value_len, partial_len(&self.job.kv.shape));
        for (head, total) in self.heads().zip(totals.chunks_exact(len)) {
            let inverse = 1.0 / total[len - STRIP + 1];
            // SAFETY: the head is one of this block's, which the caller keeps to this thread.
            for (out, total) in unsafe { out.part(head * value_len, value_len) }
                .iter_mut()
                .zip(total)
            {
                *out = total * inverse;
            }
        }
    }
}

/// Turns each query's `seen` scores into weights, and notes their peak and sum in its partial result.
fn soften<S: Simd>(
    s: S,
    seen: &[usize],
    scores: &mut [f32],
    partial: &mut [f32],
    partial_len: usize,
) {
    s.vectorize(
        #[inline(always)]
        move || {
            let w = s.wide();
            for ((&seen, scores), partial) in seen
                .iter()
                .zip(scores.chunks_exact_mut(SPAN))
                .zip(partial.chunks_exact_mut(partial_len))
            {
                let scores = &mut scores[..seen.next_multiple_of(STRIP)];
                scores[seen..].fill(f32::MIN);
                let mut peaks = [s.splat(f32::MIN); 2];
                for strip in scores.as_chunks::<STRIP>().0 {
                    peaks = [
                        s.max(peaks[0], s.load(strip)),
                        s.max(peaks[1], s.load(&strip[8..])),
                    ];
                }
                let peak = s
                    .to_array(s.max(peaks[0], peaks[1]))
                    .into_iter()
                    .fold(f32::MIN, |a, b| if a > b { a } else { b });
                for scores in scores.chunks_exact_mut(S::Wide::LANES) {
                    w.store(exp(w, w.sub(w.load(scores), w.splat(peak))), scores);
                }
                scores[seen..].fill(0.0);
                let mut sums = [s.splat(0.0); 2];
                for strip in scores.as_chunks::<STRIP>().0 {
                    sums = [
                        s.add(sums[0], s.load(strip)),
                        s.add(sums[1], s.load(&strip[8..])),
                    ];
                }
                partial[partial_len - STRIP] = peak;
                partial[partial_len - STRIP + 1] = s.sum_lanes(s.add(sums[0], sums[1]));
            }
        },
    );
}
