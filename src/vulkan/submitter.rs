//! Records a leg's steps a submission at a time, and replays those that it has recorded before.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Device;
use super::commands::{Commands, Recorder};
use super::memory::product;
use super::pace::{Cursor, Pace, Stretch};
use super::program::{Program, Storage};
use super::step::Shape;
use super::stopwatch::Stopwatch;
use crate::backend::Output;
use crate::error::{Result, try_filled};
use crate::profile::Profile;

pub struct Submitter {
    device: Arc<Device>,
    commands: Commands,
    /// What each command buffer has, and when it last ran.
    recordings: Vec<Option<(Recording, u64)>>,
    clock: u64,
    pub pace: Pace,
    is_capped: bool,
    /// Made when a program is first timed.
    stopwatch: Option<Stopwatch>,
}

/// What the device's clock is read for.
#[derive(Clone, Copy, PartialEq)]
enum Timing {
    Off,
    /// The host's clock would also count the wait behind a renderer, which no cut can shorten.
    Whole,
    EachStep,
}

#[derive(Clone, Copy, PartialEq)]
struct Recording {
    leg: usize,
    shape: Shape,
    stretch: Stretch,
    timing: Timing,
}

impl Submitter {
    pub fn new(device: &Arc<Device>, legs: usize, cap: Option<Duration>) -> Result<Self> {
        // Enough for a few shapes of pass, such as drafts make, and under a cap for a token's pieces.
        let count = 4 + 4 * legs + cap.map_or(0, |_| 64);
        Ok(Self {
            device: Arc::clone(device),
            commands: Commands::new(device, count)?,
            recordings: try_filled(None, count, "the GPU's commands")?,
            clock: 0,
            pace: Pace::new(cap),
            is_capped: cap.is_some(),
            stopwatch: None,
        })
    }

    pub fn forget(&mut self) {
        self.recordings.fill(None);
        self.stopwatch = None;
    }

    /// Runs one submission's worth of a leg, and gives where the next starts if there is one.
    ///
    /// # Safety
    /// `shape` is within the storage's limits, and `from` is the start or what the last call gave.
    /// The program and the storage are those of every call since [`Self::forget`].
    pub unsafe fn submit(
        &mut self,
        (program, storage): (&Program, &Storage),
        leg: usize,
        shape: Shape,
        from: Cursor,
        profile: &mut Profile,
    ) -> Result<Option<Cursor>> {
        if (profile.is_on() || self.is_capped) && self.stopwatch.is_none() {
            let longest = program.legs.iter().map(Vec::len).max();
            self.stopwatch = Stopwatch::new(&self.device, longest.unwrap_or(0).max(1));
        }
        let (steps, stopwatch) = (&program.legs[leg], self.stopwatch.as_ref());
        let timing = match stopwatch {
            Some(_) if profile.is_on() => Timing::EachStep,
            Some(_) if self.is_capped => Timing::Whole,
            _ => Timing::Off,
        };
        let loads = steps.iter().map(|step| step.load(shape));
        let stretch = Stretch::of(loads, from, self.pace.allowance(shape.rows));
        let recording = Recording {
            leg,
            shape,
            stretch,
            timing,
        };
        let holds = |held: &Option<(Recording, u64)>| held.is_some_and(|held| held.0 == recording);
        let found = self.recordings.iter().position(holds);
        let age = |&index: &usize| self.recordings[index].map(|(_, last_used)| last_used);
        let index = (found.or_else(|| (0..self.recordings.len()).min_by_key(age))).unwrap_or(0);
        self.recordings[index] = None;
        let start = Instant::now();
        // SAFETY: the caller's promises, by which all that an earlier recording names is alive.
        unsafe {
            match found {
                Some(_) => self.commands.replay(index),
                None => self.commands.run(index, |recorder| {
                    recording.record(recorder, program, storage, stopwatch)
                }),
            }?;
        }
        let mut took = start.elapsed();
        self.clock += 1;
        self.recordings[index] = Some((recording, self.clock));
        match (&mut self.stopwatch, timing) {
            (Some(stopwatch), Timing::Whole) => took = stopwatch.laps(1)?.sum(),
            (Some(stopwatch), Timing::EachStep) => {
                let ran = steps[stretch.steps()]
                    .iter()
                    .filter(|step| step.load(shape).0 > 0);
                took = Duration::ZERO;
                for (step, lap) in ran.clone().zip(stopwatch.laps(ran.count())?) {
                    profile.record_gpu(step.name, lap);
                    took += lap;
                }
                profile.record("gpu overhead");
            }
            _ => profile.record("gpu"),
        }
        self.pace.learn(shape.rows, stretch.work, took);
        Ok((stretch.to.step < steps.len()).then_some(stretch.to))
    }
}

impl Recording {
    /// # Safety
    /// The shape is within the storage's limits, and the stretch is of this leg and shape.
    unsafe fn record<'a>(
        self,
        recorder: &mut Recorder<'_, 'a>,
        program: &'a Program,
        storage: &'a Storage,
        stopwatch: Option<&'a Stopwatch>,
    ) -> Result<()> {
        let Self { shape, stretch, .. } = self;
        let (leg, steps) = (&storage.legs[self.leg], &program.legs[self.leg]);
        if (stretch.from, shape.first_output) == (Cursor::default(), 0) {
            storage
                .inputs
                .record(recorder, leg, &storage.slots, shape)?;
        }
        let mut readings = 0..;
        let mut read_clock = |recorder: &mut Recorder<'_, 'a>, timing| {
            if let Some(stopwatch) = stopwatch.filter(|_| timing == self.timing) {
                stopwatch.read(recorder, readings.next().unwrap_or(0));
            }
        };
        read_clock(recorder, Timing::Whole);
        read_clock(recorder, Timing::EachStep);
        for index in stretch.steps() {
            let workgroups = stretch.workgroups(index, steps[index].load(shape).0);
            if !workgroups.is_empty() {
                // SAFETY: the caller's promises, and the program is borrowed for `'a`.
                unsafe { steps[index].record(recorder, shape, workgroups) };
                read_clock(recorder, Timing::EachStep);
            }
        }
        read_clock(recorder, Timing::Whole);
        if stretch.to.step < steps.len() {
            return Ok(());
        }
        let mut at = 0;
        let mut send = |source, width| {
            let len = product(&[shape.returned, width, 4]);
            at += len;
            recorder.copy(source, storage.results.region(), [[0, at - len, len]])
        };
        let last = storage.plan.last.value;
        match (leg.has_output, shape.output) {
            (false, _) => (leg.outgoing.iter())
                .try_for_each(|value| send(&storage.slots[value.slot], value.width)),
            (true, Output::State) => send(&storage.slots[last.slot], last.width),
            (true, Output::Logits) => send(&storage.logits, storage.output_size(Output::Logits)?.0),
        }
    }
}
