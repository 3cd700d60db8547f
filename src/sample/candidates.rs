//! Narrowing a vocabulary to the tokens that pass the filters, without sorting all of it.

use std::cmp::Ordering;

use super::SamplerOptions;
use crate::Token;
use crate::error::{Result, ensure, try_with_capacity};

/// Logits are scanned in groups of this many, with branch-free code that compiles to vectors.
const GROUP: usize = 32;

/// Top-p sorts this many tokens at first, and four times as many whenever that is too few.
const FIRST_SORT: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub token: Token,
    pub logit: f32,
}

impl Candidate {
    /// Likelier first. The order is total, so nothing depends on how a sort treats ties.
    fn rank(&self, other: &Self) -> Ordering {
        let by_logit = other.logit.partial_cmp(&self.logit);
        by_logit
            .unwrap_or(Ordering::Equal)
            .then(self.token.cmp(&other.token))
    }

    /// The probability as a fraction of `best`'s.
    fn weight(self, best: Self, temperature: f32) -> f64 {
        libm::expf((self.logit - best.logit) / temperature).into()
    }
}

fn any(group: &[f32], test: impl Fn(f32) -> bool) -> bool {
    group.iter().fold(false, |any, &logit| any | test(logit))
}

fn numbered(group_index: usize, group: &[f32]) -> impl Iterator<Item = Candidate> {
    group.iter().enumerate().map(move |(i, &logit)| Candidate {
        token: (group_index * GROUP + i) as Token,
        logit,
    })
}

/// Finds the likeliest token, and checks that the logits describe a distribution.
pub(super) fn likeliest(logits: &[f32]) -> Result<Candidate> {
    ensure!(
        !logits.is_empty() && Token::try_from(logits.len()).is_ok(),
        InvalidArgument,
        "cannot sample from {} logits",
        logits.len()
    );
    let mut best = Candidate {
        token: 0,
        logit: f32::NEG_INFINITY,
    };
    for (index, group) in logits.chunks(GROUP).enumerate() {
        if !any(group, |logit| logit.is_nan() | (logit > best.logit)) {
            continue;
        }
        for candidate in numbered(index, group) {
            let Candidate { token, logit } = candidate;
            ensure!(
                logit < f32::INFINITY,
                InvalidArgument,
                "cannot sample: the logit of token {token} is {logit}"
            );
            if logit > best.logit {
                best = candidate;
            }
        }
    }
    ensure!(
        best.logit > f32::NEG_INFINITY,
        InvalidArgument,
        "cannot sample: every logit is -inf"
    );
    Ok(best)
}

/// The tokens still in the running, in a buffer that is reused from call to call.
///
/// Between steps they are in token order or in rank order, never in whatever order a selection
/// algorithm left them, since the sums and the draw depend on it.
#[derive(Clone, Debug, Default)]
pub(super) struct Candidates(Vec<Candidate>);

impl Candidates {
    /// Keeps the tokens that pass every filter. `best` always does.
    pub fn select(
        &mut self,
        logits: &[f32],
        best: Candidate,
        options: &SamplerOptions,
    ) -> Result<()> {
        let top_k = Some(options.top_k).filter(|k| (1..logits.len()).contains(k));
        let room = top_k.map_or(logits.len(), |k| (2 * k + GROUP).min(logits.len()));
        if self.0.capacity() < room {
            self.0 = try_with_capacity(room, "the sampler's candidates")?;
        }
        self.0.clear();

        // Each filter keeps a prefix of the ranking and min-p's does not depend on the others, so
        // it can go first and spare them the tail. Top-p still counts the tail in its total.
        let floor = (best.logit + libm::logf(options.min_p)).max(f32::MIN);
        let total = if let Some(k) = top_k {
            self.gather_top(logits, k);
            let total = total_weight(self.0.iter().map(|c| c.logit), best);
            self.0.retain(|candidate| candidate.logit >= floor);
            (options.top_p < 1.0).then_some(total)
        } else {
            self.gather_from(logits, floor);
            (options.top_p < 1.0).then(|| total_weight(logits.iter().copied(), best))
        };
        if let Some(total) = total {
            self.keep_until(total * f64::from(options.top_p), best);
        }
        Ok(())
    }

    /// The token at which the cumulative probability passes `uniform`.
    pub fn draw(&self, best: Candidate, temperature: f32, uniform: f64) -> Token {
        let total: f64 = self.0.iter().map(|c| c.weight(best, temperature)).sum();
        let target = uniform * total;
        let mut sum = 0.0;
        let drawn = self.0.iter().find(|candidate| {
            sum += candidate.weight(best, temperature);
            sum > target
        });
        drawn.unwrap_or(&best).token
    }

    /// Takes every token whose logit is at least `floor`, in token order.
    fn gather_from(&mut self, logits: &[f32], floor: f32) {
        for (index, group) in logits.chunks(GROUP).enumerate() {
            if any(group, |logit| logit >= floor) {
                let passing = numbered(index, group).filter(|c| c.logit >= floor);
                self.0.extend(passing);
            }
        }
    }

    /// Takes the `k` likeliest tokens, in rank order.
    fn gather_top(&mut self, logits: &[f32], k: usize) {
        let mut to_beat = f32::NEG_INFINITY;
        for (index, group) in logits.chunks(GROUP).enumerate() {
            if !any(group, |logit| logit > to_beat) {
                continue;
            }
            let passing = numbered(index, group).filter(|c| c.logit > to_beat);
            self.0.extend(passing);
            if self.0.len() >= 2 * k {
                let (_, last, _) = self.0.select_nth_unstable_by(k - 1, Candidate::rank);
                to_beat = last.logit;
                self.0.truncate(k);
            }
        }
        self.0.sort_unstable_by(Candidate::rank);
        self.0.truncate(k);
    }

    /// Keeps the fewest likeliest tokens whose weights reach `target`, in rank order.
    fn keep_until(&mut self, target: f64, best: Candidate) {
        let mut sum = 0.0;
        let mut sorted = 0;
        while sorted < self.0.len() {
            let rest = &mut self.0[sorted..];
            let count = (3 * sorted).max(FIRST_SORT).min(rest.len());
            rest.select_nth_unstable_by(count - 1, Candidate::rank);
            rest[..count].sort_unstable_by(Candidate::rank);
            let last = rest[..count].iter().position(|candidate| {
                sum += candidate.weight(best, 1.0);
                sum >= target
            });
            if let Some(last) = last {
                self.0.truncate(sorted + last + 1);
                return;
            }
            sorted += count;
        }
    }

    #[cfg(test)]
    pub fn buffer(&self) -> &[Candidate] {
        &self.0
    }

    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }
}

fn total_weight(logits: impl Iterator<Item = f32>, best: Candidate) -> f64 {
    let weight = |logit: f32| f64::from(libm::expf(logit - best.logit));
    logits.map(weight).sum()
}
