//! The passes of a token-level call.

use super::track::Track;
use super::{Context, Sequence};
use crate::Token;
use crate::cache::SequenceId;
use crate::engine::event::Progress;
use crate::engine::machine::Machine;
use crate::engine::request::check_tokens;
use crate::engine::shared::{Call, Shared, Turn, guarded};
use crate::error::{ErrorKind, Result, ensure};
use crate::os::DefaultFloatMode;

/// A sequence's part of a pass.
pub(super) struct Seat {
    track: usize,
    entry: SequenceId,
    start: usize,
    len: usize,
    outputs: usize,
}

impl Context {
    pub(super) fn append(&mut self, inputs: &[(Sequence, &[Token])], outputs: usize) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        for (index, &(sequence, tokens)) in inputs.iter().enumerate() {
            ensure!(
                inputs[..index].iter().all(|other| other.0 != sequence),
                InvalidArgument,
                "sequence {} is given twice",
                sequence.id()
            );
            self.check(&self.tracks[self.index_of(sequence)?], tokens, outputs)?;
        }
        let engine = self.engine();
        self.append_within(&engine.shared().call()?, inputs, outputs)
    }

    /// The inputs have been checked.
    pub(super) fn append_within(
        &mut self,
        call: &Call,
        inputs: &[(Sequence, &[Token])],
        outputs: usize,
    ) -> Result<()> {
        let mut progress = Progress::default();
        let begun = inputs.iter().try_for_each(|&(sequence, tokens)| {
            progress.total += tokens.len();
            let index = self.index_of(sequence)?;
            if outputs > self.tracks[index].rows() {
                self.allow_rows(outputs - self.tracks[index].rows())?;
            }
            self.tracks[index].begin(tokens, outputs)
        });
        let result =
            begun.and_then(|()| guarded(|| self.meet_goals(call, &mut progress).map(drop)));
        self.tracks
            .iter_mut()
            .for_each(|track| track.end(result.is_ok()));
        self.reused = progress.reused;
        result
    }

    fn check(&self, track: &Track, tokens: &[Token], outputs: usize) -> Result<()> {
        let count = tokens.len();
        ensure!(count > 0, InvalidArgument, "there are no tokens to decode");
        ensure!(
            outputs <= count,
            InvalidArgument,
            "cannot give logits for {outputs} of {count} tokens"
        );
        ensure!(
            count <= self.capacity() - track.len,
            ContextFull,
            "{count} tokens do not fit in a context of {} that already holds {}",
            self.capacity(),
            track.len
        );
        check_tokens(tokens, self.model())
    }

    /// Takes the machine with all of the selected sequence in its cache, and gives the entry too.
    pub(super) fn catch_up<'a>(
        &mut self,
        shared: &'a Shared,
        call: &Call<'a>,
    ) -> Result<(Turn<'a>, SequenceId)> {
        // As a visitor, so that a pause stops only what has something to compute.
        let mut turn = shared.visit(false)?;
        loop {
            let track = &mut self.tracks[self.selected];
            let resumed = turn.runner.store.resume(track.wanted(track.len));
            if resumed.len == track.len {
                return Ok((turn, resumed.entry));
            }
            drop(turn);
            // The thread that would resume is often this one.
            ensure!(
                !shared.control().paused,
                Busy,
                "the context is paused, and the cache has lost part of the sequence: resume it first"
            );
            track.aim_for(track.len, 0);
            let result = guarded(|| self.meet_goals(call, &mut Progress::default()));
            self.tracks[self.selected].goal = None;
            turn = result?;
        }
    }

    /// Runs passes until every goal is met, and keeps the machine after the last.
    fn meet_goals<'a>(&mut self, call: &Call<'a>, progress: &mut Progress) -> Result<Turn<'a>> {
        call.report(*progress);
        loop {
            let mut turn = call.take_turn()?;
            let result = self.pass(&mut turn, progress);
            call.report(*progress);
            match result {
                // The next turn says whether the call itself was cancelled.
                Err(error) if error.kind() != ErrorKind::Cancelled => return Err(error),
                _ if self.tracks.iter().all(Track::is_settled) => return Ok(turn),
                _ => {}
            }
        }
    }

    fn pass(&mut self, machine: &mut Machine, progress: &mut Progress) -> Result<()> {
        self.seat_tracks(machine, progress)?;
        let row_len = self.model().vocab_size();
        match &self.seats[..] {
            [] => return Ok(()),
            [seat] => {
                let track = &mut self.tracks[seat.track];
                let given = track.goal.map_or(0, |goal| goal.given);
                machine.run_pass(Some(&mut track.logits[given * row_len..]))?;
            }
            seats => {
                machine.run_pass(None)?;
                // With several sequences, each wants one row.
                let takers = seats.iter().filter(|seat| seat.outputs > 0);
                for (seat, row) in takers.zip(machine.logits.chunks(row_len)) {
                    self.tracks[seat.track].logits[..row_len].copy_from_slice(row);
                }
            }
        }
        for seat in &self.seats {
            machine.runner.store.publish(seat.entry, seat.len);
            progress.done += self.tracks[seat.track].reach(seat.start + seat.len, seat.outputs);
        }
        Ok(())
    }

    fn seat_tracks(&mut self, machine: &mut Machine, progress: &mut Progress) -> Result<()> {
        self.seats.clear();
        let runner = &mut machine.runner;
        let waiting = self
            .tracks
            .iter_mut()
            .enumerate()
            .filter(|(_, track)| !track.is_settled());
        for (index, track) in waiting.take(runner.limits.sequences) {
            let Some(goal) = track.goal.filter(|_| runner.room() > 0) else {
                break;
            };
            let resumed = runner.store.resume(track.wanted(goal.reusable_len()));
            let reused = track.reach(resumed.len, 0);
            (progress.done, progress.reused) = (progress.done + reused, progress.reused + reused);
            machine.totals.reused += reused as u64;

            let len = (goal.len - resumed.len)
                .min(resumed.room)
                .min(runner.room());
            let outputs = (resumed.len + len).saturating_sub(goal.reusable_len());
            if len == 0 {
                continue;
            }
            if runner.add(
                resumed.entry,
                &[&track.tokens[resumed.len..][..len]],
                outputs,
            ) {
                self.seats.push(Seat {
                    track: index,
                    entry: resumed.entry,
                    start: resumed.len,
                    len,
                    outputs,
                });
            }
            ensure!(
                !self.seats.is_empty(),
                Internal,
                "the cache has no room for one sequence"
            );
        }
        Ok(())
    }
}

impl Track {
    fn is_settled(&self) -> bool {
        self.goal.is_none_or(|goal| goal.is_met)
    }

    /// Notes that the cache has `len` tokens, which gave `outputs` more rows. Gives how many of the
    /// call's tokens that adds.
    fn reach(&mut self, len: usize, outputs: usize) -> usize {
        let Some(goal) = &mut self.goal else { return 0 };
        let added = len.saturating_sub(goal.reached);
        goal.reached += added;
        goal.given += outputs;
        goal.is_met = len == goal.len;
        added
    }
}
