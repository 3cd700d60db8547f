//! Sequences of tokens that share a cache and its threads, on the caller's thread.

mod compute;
mod saving;
mod sequences;
mod track;

use std::fmt;
use std::sync::Arc;

use super::memory::{self, Budget};
use super::shared::Shared;
use super::{ContextOptions, Engine, saved};
use crate::Token;
use crate::adapter::Adapter;
use crate::cache::Use;
use crate::error::{Result, ensure, try_with_capacity};
use crate::model::Model;
use crate::os::DefaultFloatMode;
use crate::plan::Lora;
use crate::simd::Isa;
pub use sequences::Sequence;
use track::Track;

/// Feeds tokens to a model and gives the logits that follow them.
///
/// The logits depend only on the model, the adapters, the cache types, the RoPE settings and the
/// tokens: never on the threads, the instruction set, other sequences or how the tokens were divided
/// between calls.
///
/// Most calls act on the selected [`Sequence`], which at first is the only one. Those that use the
/// cache fail as [`Busy`](crate::ErrorKind::Busy) while the [`Engine`] has requests.
pub struct Context {
    engine: Engine,
    budget: Budget,
    /// In the order of their numbers.
    tracks: Vec<Track>,
    /// An index of `tracks`.
    selected: usize,
    seats: Vec<compute::Seat>,
    reused: usize,
}

impl Context {
    /// Starts the threads and sets addresses aside for the cache, which takes memory as it fills.
    pub fn new(model: &Model, options: &ContextOptions) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        let context = Self::assemble(model, options, memory::admit(model, options)?)?;
        log::info!(
            "running on {}, with {} threads and {} for prompts",
            context.isa(),
            context.threads(),
            context.batch_threads()
        );
        Ok(context)
    }

    /// A memory plan rehearses this, so it only checks and reserves.
    pub(super) fn assemble(
        model: &Model,
        options: &ContextOptions,
        budget: Budget,
    ) -> Result<Self> {
        let shared = Shared::new(model, options)?;
        Ok(Self {
            tracks: vec![Track::new(Sequence::FIRST, &shared)?],
            selected: 0,
            seats: try_with_capacity(shared.limits.sequences, "a pass's runs")?,
            reused: 0,
            budget,
            engine: Engine::new(shared),
        })
    }

    /// A handle for requests and for control, which any thread may use, and which may outlive this.
    pub fn engine(&self) -> Engine {
        self.engine.clone()
    }

    /// Replaces the adapters, each with its scale. An empty list leaves the model as it is in its file.
    ///
    /// If that changes anything, every sequence drops its logits, and is computed again by its next
    /// decode. After an error the old adapters still apply.
    pub fn set_adapters(&mut self, adapters: &[(&Adapter, f32)]) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        let shared = self.engine.shared();
        let applied = Adapter::applied(&shared.model, adapters)?;
        let _call = shared.call()?;
        let mut machine = shared.visit(false)?;
        self.budget.allow_adapters(adapters)?;
        let identity = |(lora, scale): &(Arc<Lora>, f32)| (Arc::as_ptr(lora), *scale);
        if !(applied.iter().map(identity)).eq(machine.runner.adapters().iter().map(identity)) {
            let digest = saved::adapters_digest(adapters);
            machine.runner.set_adapters(applied)?;
            machine.runner.store.adapters = digest;
            shared.control().adapters = digest;
            self.tracks.iter_mut().for_each(|track| track.outputs = 0);
        }
        Ok(())
    }

    /// Appends `tokens`, and keeps the logits after the last. It allocates nothing.
    ///
    /// Whatever prefix the cache has is reused. After an error, or if the engine cancels the call, the
    /// sequence has the same tokens and the same last logits as before.
    pub fn decode(&mut self, tokens: &[Token]) -> Result<()> {
        self.decode_with_outputs(tokens, 1)
    }

    /// Appends `tokens`, and keeps the logits after each of the last `outputs`, which may be none.
    ///
    /// It allocates only when `outputs` is the largest yet.
    pub fn decode_with_outputs(&mut self, tokens: &[Token], outputs: usize) -> Result<()> {
        self.append(&[(self.selected(), tokens)], outputs)
    }

    /// Appends tokens to several sequences in shared passes, and keeps the logits after the last of
    /// each. It allocates nothing, and after an error none has changed.
    pub fn decode_many(&mut self, inputs: &[(Sequence, &[Token])]) -> Result<()> {
        self.decode_many_with_outputs(inputs, 1)
    }

    /// As [`Self::decode_many`], with `outputs` rows of logits for each: 0 or 1, if there are several.
    pub fn decode_many_with_outputs(
        &mut self,
        inputs: &[(Sequence, &[Token])],
        outputs: usize,
    ) -> Result<()> {
        ensure!(
            !inputs.is_empty(),
            InvalidArgument,
            "there are no sequences to decode"
        );
        ensure!(
            outputs <= 1 || inputs.len() == 1,
            InvalidArgument,
            "cannot give {outputs} rows of logits for each of several sequences: the limit is 1"
        );
        self.append(inputs, outputs)
    }

    /// The tokens given to the last decode that came from the cache.
    pub fn reused(&self) -> usize {
        self.reused
    }

    fn track(&self) -> &Track {
        &self.tracks[self.selected]
    }

    /// The logits of the sequence's last decode: a row of [`Model::vocab_size`] for each output.
    pub fn logits(&self) -> &[f32] {
        self.track().logits()
    }

    /// The logits after the sequence's last token.
    pub fn last_logits(&self) -> Result<&[f32]> {
        self.logits_of(self.selected())
    }

    /// Keeps at most the first `len` tokens. If any are dropped, so are the logits.
    ///
    /// Some layers cannot go back: a recurrent one not at all, and a sliding window by only 64 tokens
    /// or a few more. The next decode then computes the kept tokens again, from a snapshot if it can.
    pub fn truncate(&mut self, len: usize) {
        self.tracks[self.selected].truncate(len);
    }

    /// Forgets every token of the sequence.
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// The sequence's tokens.
    pub fn tokens(&self) -> &[Token] {
        self.track().tokens()
    }

    /// The number of the sequence's tokens.
    pub fn len(&self) -> usize {
        self.track().len
    }

    /// Whether the sequence has no tokens.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The most tokens that a sequence can have.
    pub fn capacity(&self) -> usize {
        self.engine.capacity()
    }

    /// The most tokens in one forward pass.
    pub fn batch_len(&self) -> usize {
        self.engine.shared().limits.batch_len
    }

    /// The model, which the context keeps alive.
    pub fn model(&self) -> &Model {
        self.engine.model()
    }

    /// The most threads that run a pass of one token.
    pub fn threads(&self) -> usize {
        self.engine.stats().threads
    }

    /// The most threads that run a pass of several tokens.
    pub fn batch_threads(&self) -> usize {
        self.engine.stats().batch_threads
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.engine.shared().isa
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let owners = self
            .tracks
            .iter()
            .map(|track| (track.sequence.id(), Use::Idle));
        self.engine.shared().control().released.extend(owners);
    }
}

/// Runs `work`, and gives the time that `context` spent on each kind of operation.
#[cfg(feature = "tools")]
pub fn profile(
    context: &mut Context,
    work: impl FnOnce(&mut Context) -> Result<()>,
) -> Result<Vec<(String, std::time::Duration)>> {
    context.engine.shared().visit(false)?.runner.profile.start();
    let result = work(context);
    let totals = context
        .engine
        .shared()
        .visit(false)?
        .runner
        .profile
        .finish();
    result.map(|()| totals)
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("len", &self.len())
            .field("limits", &self.engine.shared().limits)
            .finish_non_exhaustive()
    }
}
