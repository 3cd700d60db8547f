//! Attention, and the layers of the cache that it reads.

/// How long a layer keeps the state of a token. Layers that agree share a page table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retention {
    /// For the life of the sequence.
    Full,
    /// A token sees this many slots, its own among them, and older ones are forgotten.
    Window(usize),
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
