//! Turns texts into vectors, many to a pass. `docs/embeddings.md` describes the behaviour.

mod input;
mod options;

use std::fmt;

use super::ContextOptions;
use super::runner::Runner;
use crate::Token;
use crate::adapter::Adapter;
use crate::backend::{Limits, Output, Run};
use crate::error::{Result, ensure, error, try_filled, try_with_capacity};
use crate::gpu::{GpuOptions, Placement};
use crate::model::Model;
use crate::os::{DefaultFloatMode, Reserved};
use crate::plan::{Plan, Pooler, Pooling};
use crate::simd::Isa;
pub use options::{EmbedOptions, EmbedderOptions, Prefix};

const DEFAULT_TOKEN_LIMIT: usize = 4096;
/// The cache holds this many tokens even if a text may not, so that short texts still share a pass.
const MIN_CACHE_LEN: usize = 512;
const MAX_TEXTS_IN_PASS: usize = 64;

/// Gives each text one vector, such that texts of like meaning have vectors that are close.
///
/// A vector depends only on the model, the adapters, the options and its own text: never on the
/// threads, the instruction set or the other texts of the call.
pub struct Embedder {
    runner: Runner,
    pooling: Pooling,
    token_limit: usize,
    /// Texts share a pass up to this many tokens. A pass is longer only for a text that must be whole.
    batch_len: usize,
    state_len: usize,
    /// The length after the dense layers, if there are any.
    projected_len: Option<usize>,
    /// The final states that a pass gave.
    states: Reserved<f32>,
    token_counts: Vec<usize>,
}

impl Embedder {
    /// Starts the threads and sets addresses aside, which take memory as longer texts come.
    pub fn new(model: &Model, options: &EmbedderOptions) -> Result<Self> {
        model.check_has_weights()?;
        let embedder = Self::assemble(model, options)?;
        warn_of_flawed_file(model, embedder.pooling, &model.plan()?.pooler);
        Ok(embedder)
    }

    pub(super) fn limits(&self) -> Limits {
        self.runner.limits
    }

    /// A memory plan rehearses this.
    pub(super) fn assemble(model: &Model, options: &EmbedderOptions) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        let plan = model.plan()?;
        let pooling = options.pooling.or(plan.pooler.pooling).ok_or_else(|| {
            error!(
                InvalidArgument,
                "the model's file names no pooling, so it may not be an embedding model: \
                 choose a pooling to embed with it anyway"
            )
        })?;
        let (context, token_limit) = options.as_context(plan)?;
        let runner = Runner::new(model, &context, &context.team()?)?;
        let (pass_len, state_len) = (runner.limits.batch_len, plan.last.value.width);
        Ok(Self {
            runner,
            pooling,
            token_limit,
            batch_len: options.batch_len.min(pass_len),
            state_len,
            projected_len: plan.pooler.dense.last().map(|layer| layer.matrix.rows),
            states: Reserved::new(&[pass_len, state_len], "the final states")?,
            token_counts: Vec::new(),
        })
    }

    /// The vectors of `texts`, one after another. Nothing in a text is read as a special token.
    ///
    /// A text past [`Self::token_limit`] is a [`ContextFull`](crate::ErrorKind::ContextFull) error,
    /// found before any is computed. One with no tokens at all has a vector of zeros.
    pub fn embed(&mut self, texts: &[&str], options: &EmbedOptions) -> Result<Vec<f32>> {
        self.embed_with_progress(texts, options, &mut |_| true)
    }

    /// As [`Self::embed`]. `progress` hears the share of the tokens that is done, before each pass and
    /// at the end, and cancels the call by returning false.
    pub fn embed_with_progress(
        &mut self,
        texts: &[&str],
        options: &EmbedOptions,
        progress: &mut dyn FnMut(f32) -> bool,
    ) -> Result<Vec<f32>> {
        let _floats = DefaultFloatMode::enter();
        let texts = for_each_text(texts, |text| self.tokenize(text, options))?;
        self.compute(&texts, options, progress)
    }

    /// As [`Self::embed`], for texts that already have their prefix and special tokens.
    pub fn embed_tokens(&mut self, texts: &[&[Token]], options: &EmbedOptions) -> Result<Vec<f32>> {
        self.embed_tokens_with_progress(texts, options, &mut |_| true)
    }

    /// As [`Self::embed_tokens`], with the `progress` of [`Self::embed_with_progress`].
    pub fn embed_tokens_with_progress(
        &mut self,
        texts: &[&[Token]],
        options: &EmbedOptions,
        progress: &mut dyn FnMut(f32) -> bool,
    ) -> Result<Vec<f32>> {
        let _floats = DefaultFloatMode::enter();
        ensure!(
            options.prefix == Prefix::None,
            InvalidArgument,
            "a prefix cannot be put before tokens: tokenize it with the text"
        );
        let texts = for_each_text(texts, |tokens| self.fit(tokens, options))?;
        self.compute(&texts, options, progress)
    }

    fn compute(
        &mut self,
        texts: &[Vec<Token>],
        options: &EmbedOptions,
        progress: &mut dyn FnMut(f32) -> bool,
    ) -> Result<Vec<f32>> {
        let (full_len, len) = (self.vector_len(), self.vector_len_with(options)?);
        let mut vectors = try_filled(0.0, texts.len().saturating_mul(len), "the vectors")?;
        let mut token_counts = try_with_capacity(texts.len(), "the texts")?;
        token_counts.extend(texts.iter().map(Vec::len));
        let (mut done, total) = (0, token_counts.iter().sum::<usize>().max(1));
        let mut report = |done: usize| {
            let goes_on = progress(done as f32 / total as f32);
            ensure!(goes_on, Cancelled, "the embedding was cancelled");
            Ok(())
        };

        let mut waiting = (0..texts.len())
            .filter(|&at| !texts[at].is_empty())
            .peekable();
        while let Some(first) = waiting.next() {
            let (mut group, mut tokens) = (vec![first], texts[first].len());
            while group.len() < self.runner.limits.sequences
                && let Some(next) =
                    waiting.next_if(|&at| tokens + texts[at].len() <= self.batch_len)
            {
                tokens += texts[next].len();
                group.push(next);
            }
            let members = Vec::from_iter(group.iter().map(|&at| &texts[at][..]));
            let full = loop {
                let full = self.full_vectors(&members, &mut |start| report(done + start));
                (0..group.len()).for_each(|sequence| self.runner.clear(sequence));
                if !self.runner.take_lost_cache() {
                    break full;
                }
            };
            for (&index, full) in group.iter().zip(full?.chunks_exact(full_len)) {
                ensure!(
                    full.iter().all(|x| x.is_finite()),
                    Malformed,
                    "a vector is not finite: the weights are damaged, or an adapter's scale is too large"
                );
                let vector = &mut vectors[index * len..][..len];
                vector.copy_from_slice(&full[..len]);
                if options.normalize {
                    normalize(vector);
                }
            }
            done += tokens;
        }
        report(total)?;
        self.token_counts = token_counts;
        Ok(vectors)
    }

    /// Runs texts that fit one pass together, or one text in as many passes as it needs. `before_pass`
    /// is told where each starts.
    fn full_vectors(
        &mut self,
        texts: &[&[Token]],
        before_pass: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Vec<f32>> {
        let (width, pass_len) = (self.state_len, self.runner.limits.batch_len);
        let mut pooled = try_filled(0.0, texts.len() * width, "the vectors")?;
        let mut tokens = try_with_capacity(pass_len, "tokens")?;
        for (sequence, text) in texts.iter().enumerate() {
            self.runner.set_final_len(sequence, text.len());
        }
        for start in (0..texts[0].len()).step_by(pass_len) {
            before_pass(start)?;
            tokens.clear();
            let mut runs = Vec::new();
            for (sequence, text) in texts.iter().enumerate() {
                let len = pass_len.min(text.len() - start);
                tokens.extend_from_slice(&text[start..][..len]);
                runs.push(Run {
                    sequence,
                    len,
                    first_slot: start,
                    first_position: start,
                    outputs: match self.pooling {
                        Pooling::First if start > 0 => 0,
                        Pooling::First | Pooling::Mean => len,
                        Pooling::Last => usize::from(start + len == text.len()),
                    },
                });
            }
            let outputs: usize = runs.iter().map(|run| run.outputs).sum();
            let states = &mut self.states[..outputs * width];
            self.runner.run(&tokens, &runs, Output::State, states)?;

            // Rows are added in the text's order, so the passes that it took leave no trace.
            let mut rest = &states[..];
            for (run, sum) in runs.iter().zip(pooled.chunks_exact_mut(width)) {
                let own;
                (own, rest) = rest.split_at(run.outputs * width);
                let count = if self.pooling == Pooling::Mean {
                    run.outputs
                } else {
                    1
                };
                for state in own.chunks_exact(width).take(count) {
                    sum.iter_mut().zip(state).for_each(|(sum, x)| *sum += x);
                }
            }
        }
        if self.pooling == Pooling::Mean {
            for (text, sum) in texts.iter().zip(pooled.chunks_exact_mut(width)) {
                sum.iter_mut().for_each(|sum| *sum /= text.len() as f32);
            }
        }
        let Some(len) = self.projected_len else {
            return Ok(pooled);
        };
        let mut projected = try_filled(0.0, texts.len() * len, "the vectors")?;
        self.runner.backend.project(&pooled, &mut projected)?;
        Ok(projected)
    }

    /// Replaces the adapters, each with its scale. After an error the old ones still apply.
    pub fn set_adapters(&mut self, adapters: &[(&Adapter, f32)]) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        let applied = Adapter::applied(self.model(), adapters)?;
        self.runner.set_adapters(applied)
    }

    /// Closes any GPU, and places the layers anew. The default options leave them all on the CPU.
    pub fn set_gpu(&mut self, options: &GpuOptions) -> Result<()> {
        let _floats = DefaultFloatMode::enter();
        let result = self.runner.set_gpu(options);
        // Between calls the cache holds nothing.
        self.runner.take_lost_cache();
        result
    }

    /// The tokens that were computed for each text of the last call that succeeded, with its prefix
    /// and special tokens.
    pub fn token_counts(&self) -> &[usize] {
        &self.token_counts
    }

    /// The numbers in a whole vector.
    pub fn vector_len(&self) -> usize {
        self.projected_len.unwrap_or(self.state_len)
    }

    /// The numbers in each vector of a call with `options`.
    pub fn vector_len_with(&self, options: &EmbedOptions) -> Result<usize> {
        let full_len = self.vector_len();
        let len = options.dimensions.unwrap_or(full_len);
        ensure!(
            (1..=full_len).contains(&len),
            InvalidArgument,
            "cannot give {len} dimensions: the model has from 1 to {full_len}"
        );
        Ok(len)
    }

    /// The most tokens in a text, with its prefix and special tokens.
    pub fn token_limit(&self) -> usize {
        self.token_limit
    }

    /// The pooling in use.
    pub fn pooling(&self) -> Pooling {
        self.pooling
    }

    /// The tokens that are packed into one forward pass.
    pub fn batch_len(&self) -> usize {
        self.batch_len
    }

    /// The most threads that run a pass.
    pub fn threads(&self) -> usize {
        self.runner.threads.max(self.runner.batch_threads)
    }

    /// Where the layers are now.
    pub fn placement(&self) -> Placement {
        self.runner.placement.clone()
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.runner.isa
    }

    /// The model, which the embedder keeps alive.
    pub fn model(&self) -> &Model {
        &self.runner.model
    }
}

impl EmbedderOptions {
    /// The context that an embedder runs in, and its token limit.
    pub(super) fn as_context(&self, plan: &Plan) -> Result<(ContextOptions, usize)> {
        let asked = self.token_limit.unwrap_or(DEFAULT_TOKEN_LIMIT);
        ensure!(
            asked > 0,
            InvalidArgument,
            "the token limit must be at least 1"
        );
        ensure!(
            self.batch_len > 0,
            InvalidArgument,
            "the batch length must be at least 1"
        );
        let token_limit = asked.min(plan.trained_context_len);
        let whole_len = if plan.is_causal() { 1 } else { token_limit };
        let context = ContextOptions {
            context_len: Some(token_limit.max(MIN_CACHE_LEN.min(plan.trained_context_len))),
            batch_len: self.batch_len.max(whole_len),
            parallel: MAX_TEXTS_IN_PASS,
            snapshots: 0,
            gpu: self.gpu.clone(),
            ..self.threading()
        };
        Ok((context, token_limit))
    }
}

fn for_each_text<T>(
    texts: &[T],
    tokens: impl Fn(&T) -> Result<Vec<Token>>,
) -> Result<Vec<Vec<Token>>> {
    let mut all = try_with_capacity(texts.len(), "the texts")?;
    for (index, text) in texts.iter().enumerate() {
        all.push(tokens(text).map_err(|error| error.about(format_args!("texts[{index}]")))?);
    }
    Ok(all)
}

/// Scales `vector` to length 1, unless it is zero. No square of an `f32` overflows an `f64`.
fn normalize(vector: &mut [f32]) {
    let squares: f64 = vector.iter().map(|&x| f64::from(x) * f64::from(x)).sum();
    if squares > 0.0 {
        let len = squares.sqrt();
        vector
            .iter_mut()
            .for_each(|x| *x = (f64::from(*x) / len) as f32);
    }
}

/// Runs `work`, and gives the time that `embedder` spent on each kind of operation.
#[cfg(feature = "tools")]
pub fn profile_embedder(
    embedder: &mut Embedder,
    work: impl FnOnce(&mut Embedder) -> Result<()>,
) -> Result<Vec<(String, std::time::Duration)>> {
    embedder.runner.profile.start();
    let result = work(embedder);
    let totals = embedder.runner.profile.finish();
    result.map(|()| totals)
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder")
            .field("pooling", &self.pooling)
            .field("token_limit", &self.token_limit)
            .finish_non_exhaustive()
    }
}

/// Some published files run, but give other vectors than the model that they were made from.
fn warn_of_flawed_file(model: &Model, pooling: Pooling, pooler: &Pooler) {
    if pooler.expects_dense && pooler.dense.is_empty() {
        log::warn!(
            "the file lacks the model's dense layers, so its vectors are not those of sentence-transformers: convert the model again"
        );
    }
    let is_closed = model.tokenizer().is_ok_and(|it| it.adds_eos());
    if pooler.expects_end_token && pooling == Pooling::Last && !is_closed {
        log::warn!(
            "the file adds no end token to a text, which the model pools at: convert the model again"
        );
    }
}
