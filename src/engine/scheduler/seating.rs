//! Chooses which jobs are in a pass, and how many tokens of each.
//!
//! Jobs are seated in order, and each may evict what those after it hold. So the first always goes
//! on, and the others wait or are computed again, but never fail.

use std::cmp::Reverse;

use super::job::WORTH_SHARING;
use super::{Job, Pace, Scheduler};
use crate::cache::{PAGE_TOKENS, SLACK, SequenceId, common_len};
use crate::engine::machine::Machine;
use crate::engine::speculation::Load;
use crate::plan::Retention;

/// The tokens of prompts in a pass that a reply of their own priority waits for.
const CHUNK_BESIDE_EQUAL: usize = 64;
/// The same, for a reply that is more urgent.
pub(super) const CHUNK_BESIDE_HIGHER: usize = 16;
/// After a wrong guess a recurrent model repeats the right ones. No more are made while it has this many.
const MAX_LAG: usize = 8;

/// A job's part of a pass.
pub(super) struct Seat {
    pub job: usize,
    pub entry: SequenceId,
    /// Where its tokens start, and how many there are without the guesses.
    pub start: usize,
    pub len: usize,
    pub guesses: usize,
    /// Whether these are a reply's newest tokens, and not a prompt's or ones that it lost.
    pub flows: bool,
}

impl Scheduler<'_> {
    /// Fills the pass and [`Self::seats`].
    pub(super) fn seat_jobs(&mut self, machine: &mut Machine, pace: Pace) {
        self.rank_jobs();
        self.keep_snapshots(machine);
        self.seats.clear();
        let ready = (0..self.jobs.len()).filter(|&index| !self.jobs[index].blocked);
        let active: Vec<_> = ready.take(self.shared.limits.sequences).collect();
        for (place, &index) in active.iter().enumerate() {
            let job = &mut self.jobs[index];
            let resumed = machine.runner.store.resume(job.wanted());
            job.note_reuse(resumed.len, machine);
            let pending = job.tokens.len() - resumed.len;
            if pending > job.lag {
                job.lag = 0;
            }
            if pending == 0 || pace == Pace::Resting && job.is_replying() {
                continue;
            }
            let mut seat = Seat {
                job: index,
                entry: resumed.entry,
                start: resumed.len,
                len: pending.min(resumed.room),
                guesses: 0,
                flows: job.lag > 0,
            };
            let (earlier, later) = (&active[..place], &active[place + 1..]);
            // The replies after it keep their room, unless that leaves the pass empty.
            let reserved: usize = later.iter().map(|&index| self.jobs[index].lag).sum();
            let room = machine.runner.room().saturating_sub(reserved);
            let room = room.max(usize::from(self.seats.is_empty()));
            if seat.flows {
                seat.len = seat.len.min(machine.runner.room());
                if pace == Pace::Free && seat.len == pending {
                    let most = room.saturating_sub(pending);
                    seat.guesses = self.guess(machine, &seat, &active, reserved, most);
                }
            } else if self.may_join(machine, &seat, earlier) {
                self.ask_for_snapshots(&seat, resumed.branch);
                seat.len = seat
                    .len
                    .min(room)
                    .min(self.prompt_allowance(index, &active));
                self.stop_at_checkpoint(machine, &mut seat);
            } else {
                continue;
            }
            if seat.len > 0 && self.add(machine, &mut seat) {
                self.seats.push(seat);
            }
        }
    }

    /// What is computed ahead comes last, until a request needs it.
    fn rank_jobs(&mut self) {
        for index in 0..self.jobs.len() {
            let ahead = &self.jobs[index];
            if !ahead.is_request() {
                let needs = |job: &&Job| job.is_request() && job.tokens.starts_with(&ahead.tokens);
                let priorities = self.jobs.iter().filter(needs).map(|job| job.priority);
                self.jobs[index].rank = priorities.max().unwrap_or(i32::MIN);
            }
        }
        self.jobs
            .sort_unstable_by_key(|job| (Reverse(job.rank), job.owner));
    }

    /// Keeps each request's own snapshots from pushing out those that others will start from: the
    /// first checkpoint of a running one, which is usually a system prompt, and what the next need.
    fn keep_snapshots(&self, machine: &mut Machine) {
        if !self.shared.uses_snapshots {
            return;
        }
        for job in self.jobs.iter().take(2 * self.shared.limits.sequences) {
            let store = &mut machine.runner.store;
            if !job.is_replying() {
                store.keep_best_fresh(job.reusable());
            }
            if let Some(&at) = job.checkpoints.first() {
                store.keep_fresh(&job.tokens[..at]);
            }
        }
    }

    /// Has a reply guess up to `most` tokens, and gives how many are worth checking.
    fn guess(
        &mut self,
        machine: &mut Machine,
        seat: &Seat,
        active: &[usize],
        reserved: usize,
        most: usize,
    ) -> usize {
        let replies = active.iter().filter(|&&index| self.jobs[index].lag > 0);
        let load = Load {
            replies: replies.count(),
            tokens: machine.runner.pass_len() + seat.len + reserved,
        };
        let made: usize = self.seats.iter().map(|seat| seat.guesses).sum();
        let job = &mut self.jobs[seat.job];
        let most = (most.min(machine.draft_len - made))
            .min(self.shared.limits.context_len - job.tokens.len())
            .min(job.max_tokens - job.done.generated_tokens - 1);
        if !job.speculate || most == 0 || seat.len > MAX_LAG {
            return 0;
        }
        job.drafter
            .guess(machine, job.owner, &job.tokens, most, load)
    }

    /// Whether a job with much to compute should start on it beside the `earlier` ones. It should not
    /// if one of them is about to compute the same, or if they would only take its pages back.
    fn may_join(&mut self, machine: &Machine, seat: &Seat, earlier: &[usize]) -> bool {
        let job = &self.jobs[seat.job];
        let common = |index: usize| common_len(&self.jobs[index].tokens, job.reusable());
        let shares = machine.runner.store.rewinds() || self.shared.uses_snapshots;
        let is_coming = |other: &Seat| {
            let (common, is_request) = (common(other.job), self.jobs[other.job].is_request());
            let least = if is_request { WORTH_SHARING } else { 0 };
            !other.flows && common > other.start && common > seat.start + least
        };
        if shares && self.seats.iter().any(is_coming) {
            return false;
        }
        let shared_len = earlier
            .iter()
            .map(|&index| common(index))
            .max()
            .unwrap_or(0);
        self.jobs[seat.job].shared_len = shared_len;
        let pages = |&index: &usize| {
            let job = &self.jobs[index];
            let shared_len = if earlier.first() == Some(&index) {
                0
            } else {
                job.shared_len
            };
            (job.tokens.len().div_ceil(PAGE_TOKENS)).saturating_sub(shared_len / PAGE_TOKENS)
        };
        let wanted: usize = earlier.iter().chain([&seat.job]).map(pages).sum();
        wanted <= self.shared.limits.capacity().pages(Retention::Full)
    }

    /// Adds checkpoints where a prompt parts from the jobs after it, and from what is in the cache.
    fn ask_for_snapshots(&mut self, seat: &Seat, branch: usize) {
        if !self.shared.uses_snapshots {
            return;
        }
        let (job, later) = self.jobs[seat.job..]
            .split_first_mut()
            .expect("it is seated");
        if branch > seat.start + PAGE_TOKENS && !job.is_replying() {
            job.add_checkpoint(branch);
        }
        for other in later.iter().take(self.shared.limits.sequences) {
            let common = common_len(&job.tokens, other.reusable());
            if common > seat.start + WORTH_SHARING && !other.is_replying() {
                job.add_checkpoint(common);
            }
        }
    }

    /// The tokens that a job's prompt may still put in the pass.
    fn prompt_allowance(&self, index: usize, active: &[usize]) -> usize {
        let job = &self.jobs[index];
        let replies = active
            .iter()
            .map(|&index| &self.jobs[index])
            .filter(|job| job.lag > 0);
        let most = match replies.map(|reply| reply.rank).max() {
            Some(rank) if rank > job.rank => CHUNK_BESIDE_HIGHER,
            Some(rank) if rank == job.rank => CHUNK_BESIDE_EQUAL,
            // Nobody waits for it yet, and a request that comes will not interrupt it.
            _ if job.rank < job.priority => CHUNK_BESIDE_EQUAL,
            _ => usize::MAX,
        };
        let prompts = self.seats.iter().filter(|seat| !seat.flows);
        most.min(self.chunk_len)
            .saturating_sub(prompts.map(|seat| seat.len).sum())
    }

    /// Shortens a seat so that it can resume at every checkpoint in it afterwards.
    fn stop_at_checkpoint(&self, machine: &Machine, seat: &mut Seat) {
        let slack = if machine.runner.store.cache.is_recurrent() {
            0
        } else {
            SLACK
        };
        let mut checkpoints = self.jobs[seat.job].checkpoints.iter();
        if let Some(next) = checkpoints.find(|&&at| at > seat.start)
            && next + slack < seat.start + seat.len
        {
            seat.len = next - seat.start;
        }
    }

    /// Claims a seat's room, without its guesses if they do not fit.
    fn add(&self, machine: &mut Machine, seat: &mut Seat) -> bool {
        let job = &self.jobs[seat.job];
        let tokens = &job.tokens[seat.start..][..seat.len];
        let outputs = usize::from(seat.start + seat.len > job.reusable().len());
        if seat.guesses > 0 {
            let guesses = &job.drafter.guesses()[..seat.guesses];
            if machine
                .runner
                .add(seat.entry, &[tokens, guesses], 1 + seat.guesses)
            {
                return true;
            }
            seat.guesses = 0;
        }
        machine.runner.add(seat.entry, &[tokens], outputs)
    }
}
