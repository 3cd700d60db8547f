//! What the engine asks of whatever runs a plan.

use crate::Token;
use crate::cache::Cache;
use crate::error::Result;
use crate::profile::Profile;

/// Consecutive tokens of one sequence that go through the model together.
pub(crate) struct Pass<'a> {
    /// At least one, and no more than the backend's batch length. All are in the vocabulary.
    pub tokens: &'a [Token],
    /// Where the first token is stored. Each token attends to the slots up to its own.
    pub first_slot: usize,
    /// The first token's position for RoPE, which need not be its slot.
    pub first_position: usize,
    /// Has pages for every slot of the pass.
    pub cache: &'a Cache,
    pub threads: usize,
}

/// The sizes that a backend reserves memory for, so that a pass allocates none.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub context_len: usize,
    pub batch_len: usize,
    pub threads: usize,
}

pub(crate) trait Backend: Send {
    /// Stores the pass in the cache, and fills `logits` with a row for each of its last tokens.
    fn run(&mut self, pass: &Pass, logits: &mut [f32], profile: &mut Profile) -> Result<()>;
}
