//! Attention, and the layers of the cache that it reads.

use std::ops::Range;

/// How long a layer keeps the state of a token. Layers that agree share a page table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retention {
    /// For the life of the sequence.
    Full,
    /// A token sees this many slots, its own among them, and older ones are forgotten.
    Window(usize),
}

impl Retention {
    /// The oldest slot that a token at `slot` sees.
    pub fn first_seen(self, slot: usize) -> usize {
        match self {
            Self::Full => 0,
            Self::Window(len) => slot.saturating_sub(len.saturating_sub(1)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KvLayer {
    pub retention: Retention,
    pub heads: usize,
    pub key_len: usize,
    pub value_len: usize,
    /// Whether a value is the start of its key, as in latent attention, so that only one is stored.
    pub values_in_keys: bool,
}

/// The slots that a token attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sight {
    /// Those up to its own that the layer retains.
    Causal,
    /// Those no further than this from its own, on both sides. A sequence must be whole in one
    /// pass, and the layer's retention must be full.
    Around(usize),
}

impl Sight {
    /// What a token at `slot` sees of a sequence of `len` tokens. Neither end ever moves back.
    pub fn slots(self, retention: Retention, slot: usize, len: usize) -> Range<usize> {
        match self {
            Self::Causal => retention.first_seen(slot)..slot + 1,
            Self::Around(reach) => {
                slot.saturating_sub(reach)..(slot + 1).saturating_add(reach).min(len)
            }
        }
    }
}

/// Attention over a layer of the cache. Consecutive query heads share a KV head.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attend {
    pub layer: usize,
    pub sight: Sight,
    /// Multiplies each score.
    pub scale: f32,
    /// A scaled score becomes `cap * tanh(score / cap)`.
    pub cap: Option<f32>,
}
