//! The settings of a context, and their defaults.

use crate::error::{Result, ensure};
use crate::os::{Cores, check_thread_count};
use crate::plan::{Plan, Rope, RopeScaling, Rotation};
use crate::simd::Isa;

const DEFAULT_CONTEXT_CAP: usize = 4096;
const MAX_CONTEXT_LEN: usize = 1 << 24;

/// How a [`Context`](super::Context) is set up. Start from [`Default`] and change what you need.
///
/// Only the RoPE settings change the logits. No more threads run than the process has processors.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ContextOptions {
    /// The most tokens that the context holds. The default is the trained length, capped at 4,096.
    pub context_len: Option<usize>,
    /// The most tokens in one forward pass, 512 by default. Longer input is split without a trace.
    pub batch_len: usize,
    /// Threads for a pass of one token. 0 means the physical cores, without little ones.
    pub threads: usize,
    /// Threads for a pass of several tokens. 0 means `threads` if that is set, or else all physical cores.
    pub batch_threads: usize,
    /// Replaces the file's kind of RoPE scaling.
    pub rope_scaling: Option<RopeScaling>,
    /// Replaces the file's RoPE base frequency.
    pub rope_base: Option<f32>,
    /// Replaces the file's factor by which positions are stretched.
    pub rope_factor: Option<f32>,
    /// Replaces the file's context length before YaRN stretching.
    pub yarn_original_len: Option<usize>,
    /// The instruction set. The default is [`Isa::select`].
    pub isa: Option<Isa>,
    /// Runs every thread that was asked for, even past the processors, so that tests can.
    #[doc(hidden)]
    pub oversubscribe: bool,
}

impl Default for ContextOptions {
    fn default() -> Self {
        Self {
            context_len: None,
            batch_len: 512,
            threads: 0,
            batch_threads: 0,
            rope_scaling: None,
            rope_base: None,
            rope_factor: None,
            yarn_original_len: None,
            isa: None,
            oversubscribe: false,
        }
    }
}

impl ContextOptions {
    /// The threads for one token, and for several.
    pub(super) fn thread_counts(&self) -> Result<(usize, usize)> {
        check_thread_count(self.threads.max(self.batch_threads))?;
        let cores = Cores::detect();
        let (threads, batch_threads) = match (self.threads, self.batch_threads) {
            (0, 0) => (cores.fast, cores.all),
            (0, batch_threads) => (cores.fast, batch_threads),
            (threads, 0) => (threads, threads),
            both => both,
        };
        // Threads past the processors could only take turns, and a phase would wait for each turn.
        let most = if self.oversubscribe {
            usize::MAX
        } else {
            cores.processors
        };
        Ok((threads.min(most), batch_threads.min(most)))
    }

    pub(super) fn context_len_for(&self, plan: &Plan) -> Result<usize> {
        let len = self
            .context_len
            .unwrap_or(plan.trained_context_len.min(DEFAULT_CONTEXT_CAP));
        ensure!(
            (1..=MAX_CONTEXT_LEN).contains(&len),
            InvalidArgument,
            "the context length is {len}, outside 1 to {MAX_CONTEXT_LEN}"
        );
        if len > plan.trained_context_len && self.rope_factor.is_none() {
            log::warn!(
                "the context of {len} tokens exceeds the trained {}",
                plan.trained_context_len
            );
        }
        Ok(len)
    }

    pub(super) fn rotations(&self, plan: &Plan, context_len: usize) -> Result<Vec<Rotation>> {
        let first = plan.ropes.first().map(|rope| self.applied_to(rope.clone()));
        let ropes = first.iter().chain(plan.ropes.iter().skip(1));
        ropes.map(|rope| rope.rotation(context_len)).collect()
    }

    fn applied_to(&self, rope: Rope) -> Rope {
        // A factor from the caller must have an effect, even on a file that asks for no scaling.
        let stretch_anyway = self.rope_factor.is_some() && rope.scaling == RopeScaling::None;
        let scaling = if stretch_anyway {
            RopeScaling::Linear
        } else {
            rope.scaling
        };
        Rope {
            scaling: self.rope_scaling.unwrap_or(scaling),
            base: self.rope_base.unwrap_or(rope.base),
            factor: self.rope_factor.unwrap_or(rope.factor),
            original_len: self.yarn_original_len.unwrap_or(rope.original_len),
            ..rope
        }
    }
}
