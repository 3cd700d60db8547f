//! A loaded model: its file, its plan and its tokenizer.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::arch;
use crate::error::{Result, ensure, error, try_filled, try_string};
use crate::gguf::{Gguf, Identity, LoadOptions, Metadata, Source};
use crate::os::{DefaultFloatMode, Size, page_in};
use crate::plan::{Matrix, Plan, Pooling};
use crate::text::{Tokenizer, tokenizer_bytes};

/// Read-only weights and a vocabulary, which any number of contexts and threads can share.
///
/// A clone is another handle to the same model.
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

struct Loaded {
    gguf: Gguf,
    architecture: String,
    plan: Option<Arc<Plan>>,
    tokenizer: Option<Tokenizer>,
    identity: OnceLock<Identity>,
}

impl Model {
    /// Opens a model and checks every tensor against its family.
    pub fn load(source: Source, options: LoadOptions) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        let pre_tokenizer = options.pre_tokenizer;
        let model = Self::of(Gguf::open(source, options)?, pre_tokenizer)?;
        log::info!(
            "the model takes: weights {}, tokenizer {}",
            Size(model.weight_bytes()),
            Size(tokenizer_bytes(model.metadata()))
        );
        Ok(model)
    }

    /// Reads and checks only the header, which is all that the file need have, as during a
    /// download. The result can tokenize and have a [`MemoryPlan`](crate::MemoryPlan) made, but no
    /// context can use it, and its identity is not the whole model's.
    pub fn load_header(source: Source) -> Result<Self> {
        Self::load_header_with(source, None)
    }

    /// As [`Self::load_header`], with a [`LoadOptions::pre_tokenizer`].
    pub fn load_header_with(source: Source, pre_tokenizer: Option<&str>) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        Self::of(Gguf::header_only(source)?, pre_tokenizer)
    }

    fn of(gguf: Gguf, pre_tokenizer: Option<&str>) -> Result<Self> {
        let architecture: &str = gguf.metadata().require("general.architecture")?;
        ensure!(
            !gguf.tensors().is_empty(),
            Malformed,
            "the file has no tensors: it holds a vocabulary at most"
        );
        ensure!(
            gguf.metadata().optional::<&str>("general.type").ok() != Some(Some("adapter")),
            InvalidArgument,
            "the file is an adapter, which is applied to a model and cannot be loaded as one"
        );
        let plan = arch::plan(&gguf, architecture)?;

        // Benchmarks use files that have weights but no vocabulary.
        let kind: Option<&str> = gguf.metadata().optional("tokenizer.ggml.model")?;
        let has_vocabulary = !matches!(kind, None | Some("none" | "no_vocab"));
        let tokenizer = has_vocabulary
            .then(|| Tokenizer::with_pre_tokenizer(gguf.metadata(), pre_tokenizer))
            .transpose()?;
        if let Some(tokenizer) = &tokenizer {
            ensure!(
                tokenizer.len() == plan.vocab_size(),
                Malformed,
                "the vocabulary has {} tokens, but the weights have {}",
                tokenizer.len(),
                plan.vocab_size()
            );
        }
        let architecture = architecture.to_owned();
        Ok(Self(Arc::new(Loaded {
            gguf,
            architecture,
            plan: Some(Arc::new(plan)),
            identity: OnceLock::new(),
            tokenizer,
        })))
    }

    /// Opens only the metadata and the tokenizer, whatever the family. No context can use the result.
    pub fn load_vocabulary(source: Source) -> Result<Self> {
        Self::load_vocabulary_with(source, None)
    }

    /// As [`Self::load_vocabulary`], with a [`LoadOptions::pre_tokenizer`].
    pub fn load_vocabulary_with(source: Source, pre_tokenizer: Option<&str>) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        let gguf = Gguf::inspect(source)?;
        let architecture = gguf.metadata().optional("general.architecture")?;
        let architecture = try_string(architecture.unwrap_or(""))?;
        let tokenizer = Some(Tokenizer::with_pre_tokenizer(
            gguf.metadata(),
            pre_tokenizer,
        )?);
        Ok(Self(Arc::new(Loaded {
            gguf,
            architecture,
            plan: None,
            identity: OnceLock::new(),
            tokenizer,
        })))
    }

    /// The file's keys and values.
    pub fn metadata(&self) -> &Metadata {
        self.0.gguf.metadata()
    }

    /// The model's tokenizer, unless the file has no vocabulary.
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        self.0
            .tokenizer
            .as_ref()
            .ok_or_else(|| error!(Unsupported, "the model's file has no vocabulary"))
    }

    /// The model's family, such as `llama`.
    pub fn architecture(&self) -> &str {
        &self.0.architecture
    }

    /// The number of tokens, which is also the length of a row of logits.
    pub fn vocab_size(&self) -> usize {
        match &self.0.plan {
            Some(plan) => plan.vocab_size(),
            None => self.0.tokenizer.as_ref().map_or(0, Tokenizer::len),
        }
    }

    /// The context length that the model was trained for, or 0 if a vocabulary does not say.
    pub fn trained_context_len(&self) -> usize {
        self.size("context_length")
    }

    /// The floats that stand for a token inside the model, or 0 if a vocabulary does not say.
    pub fn embedding_len(&self) -> usize {
        self.size("embedding_length")
    }

    /// The number of layers, or 0 if a vocabulary does not say.
    pub fn layer_count(&self) -> usize {
        self.size("block_count")
            .saturating_sub(self.size("nextn_predict_layers"))
    }

    /// Whether the model gives logits. One that only embeds does not, and nor does a vocabulary.
    pub fn can_generate(&self) -> bool {
        self.0.plan.as_ref().is_some_and(|plan| plan.head.is_some())
    }

    /// How the file says to make one vector of a text's tokens, if it does.
    pub fn pooling(&self) -> Option<Pooling> {
        self.0.plan.as_ref()?.pooler.pooling
    }

    fn size(&self, key: &str) -> usize {
        self.metadata()
            .require(&format!("{:.255}.{key}", self.architecture()))
            .unwrap_or(0)
    }

    /// The number of weights.
    pub fn parameter_count(&self) -> u64 {
        let tensors = self.0.gguf.tensors().iter();
        tensors
            .map(|tensor| {
                (tensor.data.len() / tensor.ty.block_bytes() * tensor.ty.block_len()) as u64
            })
            .sum()
    }

    /// The size of the weights as they are stored.
    pub fn weight_bytes(&self) -> u64 {
        self.0.gguf.tensor_bytes()
    }

    /// Stands for the model's contents. The first call reads a few kilobytes of each tensor.
    pub fn identity(&self) -> Identity {
        *self.0.identity.get_or_init(|| Identity::of(&self.0.gguf))
    }

    /// Brings the weights in from the disk, so that the first pass does not wait for them. Tables
    /// of which a token reads one row are left out.
    ///
    /// `progress` hears the fraction done, up to 1, and cancels by returning `false`.
    pub fn warm_up(&self, progress: &mut dyn FnMut(f32) -> bool) -> Result<()> {
        self.warm_up_without(&BTreeSet::new(), progress)
    }

    /// `left_out` has indexes of tensors.
    pub(crate) fn warm_up_without(
        &self,
        left_out: &BTreeSet<usize>,
        progress: &mut dyn FnMut(f32) -> bool,
    ) -> Result<()> {
        self.check_has_weights()?;
        let plan = self.plan()?;
        let tensor = |matrix: &Matrix| matrix.origin.map(|origin| origin.tensor);
        let mut wanted = try_filled(true, self.0.gguf.tensors().len(), "the list of tensors")?;
        let looked_up = plan.tables().into_iter().filter_map(tensor);
        for index in looked_up.chain(plan.skipped.iter().copied()) {
            wanted[index] = false;
        }
        // The embeddings may be the head too.
        for index in plan.matrices().into_iter().filter_map(tensor) {
            wanted[index] = true;
        }
        left_out.iter().for_each(|&index| wanted[index] = false);
        let tensors = self.0.gguf.tensors().iter().zip(&wanted);
        // The plan has its own copy of each vector.
        let matrices = tensors.filter(|&(tensor, &wanted)| wanted && tensor.dims.len() > 1);
        let regions = matrices.map(|(tensor, _)| &tensor.data);
        let (total, mut done) = (regions.clone().map(|data| data.len()).sum::<usize>(), 0);
        let mut advance = |bytes| {
            done += bytes;
            let fraction = (done as f64 / total as f64) as f32;
            ensure!(progress(fraction), Cancelled, "the warm-up was cancelled");
            Ok(())
        };
        regions
            .into_iter()
            .try_for_each(|data| page_in(data, &mut advance))
    }

    pub(crate) fn check_has_weights(&self) -> Result<()> {
        ensure!(
            self.0.gguf.has_data(),
            InvalidArgument,
            "only the model's header was loaded"
        );
        self.plan().map(drop)
    }

    /// Whether `other` is a handle to this very model.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn gguf(&self) -> &Gguf {
        &self.0.gguf
    }

    pub(crate) fn plan(&self) -> Result<&Arc<Plan>> {
        self.0
            .plan
            .as_ref()
            .ok_or_else(|| error!(InvalidArgument, "only the model's vocabulary was loaded"))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("architecture", &self.architecture())
            .finish_non_exhaustive()
    }
}
