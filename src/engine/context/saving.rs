//! Saves and restores a context's selected sequence.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::Path;

use super::Context;
use super::track::Track;
use crate::Token;
use crate::cache::Use;
use crate::engine::saved::{self, Extras, Found};
use crate::engine::shared::Call;
use crate::error::{Result, ensure, error};
use crate::os::{AtomicFile, DefaultFloatMode};

impl Context {
    /// Writes the sequence to a file, which takes its name only when it is whole.
    pub fn save(&mut self, path: &Path) -> Result<()> {
        let mut file = AtomicFile::create(path)?;
        self.save_to(&mut file)
            .map_err(|error| error.about(path.display()))?;
        file.commit()
    }

    /// The bytes that saving the sequence writes.
    pub fn saved_len(&self) -> u64 {
        let layout = &self.engine.shared().place().layout;
        layout.saved_len(self.len(), self.track().outputs > 0)
    }

    /// Writes the sequence: its tokens, its part of the cache and its last logits. Any of it that
    /// the cache has lost is computed first.
    pub fn save_to(&mut self, mut out: impl Write) -> Result<()> {
        self.write(&mut out)
    }

    fn write(&mut self, out: &mut dyn Write) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        let engine = self.engine();
        let shared = engine.shared();
        let call = shared.call()?;
        let (machine, entry) = self.catch_up(shared, &call)?;
        let track = self.track();
        let extras = Extras {
            unshifted_len: track.unshifted_len.unwrap_or(0),
            logits: track.last_logits(),
        };
        let points = [(entry, track.len)];
        let points = &points[..usize::from(track.len > 0)];
        saved::write(shared, &machine.runner, points, extras, out)
    }

    /// Replaces the sequence with the one in a file, as [`Self::restore_from`] does.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let name = path.display();
        let cannot_open = |cause| error!(Io, "cannot open {name}: {cause}");
        // Opening a pipe could wait for ever.
        let is_file = fs::metadata(path).map_err(cannot_open)?.is_file();
        ensure!(is_file, Io, "cannot open {name}: it is not a regular file");
        let file = BufReader::new(File::open(path).map_err(cannot_open)?);
        self.restore_from(file).map_err(|error| error.about(name))
    }

    /// Replaces the sequence with a saved one, and reads no byte past its end.
    ///
    /// It must have the same model, adapters, cache types and RoPE settings, and fit in the context.
    /// Of one that another version of the library saved, only the model and adapters must be the same,
    /// and its tokens are computed again as by a decode. After an error no sequence has changed.
    pub fn restore_from(&mut self, mut input: impl Read) -> Result<()> {
        self.read(&mut input)
    }

    fn read(&mut self, input: &mut dyn Read) -> Result<()> {
        let engine = self.engine();
        let (shared, track) = (engine.shared(), &mut self.tracks[self.selected]);
        let call = shared.call()?;
        let mut machine = shared.visit(false)?;
        let runner = &mut machine.runner;
        let restored = match saved::read(shared, runner, Some(&mut track.spare), input)? {
            Found::Computed(restored) => restored,
            Found::Tokens {
                tokens, had_logits, ..
            } => {
                drop(machine);
                return self.recompute(&call, &tokens, had_logits);
            }
        };
        runner.store.release(track.sequence.id(), Use::Idle);
        if let Some(entry) = restored.entry {
            track.tokens[..restored.len].copy_from_slice(runner.store.tokens(entry));
            runner.store.assign(entry, Use::Held(track.sequence.id()));
        }
        (track.len, track.unshifted_len) = (restored.len, restored.unshifted_len);
        track.take_spare(restored.has_logits);
        Ok(())
    }

    fn recompute(&mut self, call: &Call, tokens: &[Token], wants_logits: bool) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        let shared = self.engine.shared();
        // The thread that would resume is often this one.
        ensure!(
            !shared.control().paused,
            Busy,
            "the context is paused, and another version's state must be computed again: resume it first"
        );
        let empty = Track::new(self.selected(), shared)?;
        let old = std::mem::replace(&mut self.tracks[self.selected], empty);
        if tokens.is_empty() {
            return Ok(());
        }
        self.append_within(call, &[(self.selected(), tokens)], wants_logits.into())
            .inspect_err(|_| self.tracks[self.selected] = old)
    }
}
