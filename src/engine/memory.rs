//! The memory that a model and a context will take, known before either is made, and its budget.

use std::fmt;

use super::options::MAX_CONTEXT_LEN;
use super::runner::recipe;
use super::{Context, ContextOptions, Embedder, EmbedderOptions};
use crate::adapter::Adapter;
use crate::backend::Limits;
use crate::cpu::{adapter_scratch_bytes, cache_bytes_per_token};
use crate::error::{ErrorKind, Result, ensure, try_collect};
use crate::gpu::{GpuLayers, Placement};
use crate::model::Model;
use crate::os::{DefaultFloatMode, Size, Tally, available_memory, rehearse};
use crate::text::tokenizer_bytes;

/// What a thread touches of its stack and of the allocator's memory.
const THREAD_BYTES: u64 = 64 << 10;
/// For the small lists that a context keeps on the heap, and its scheduler's thread.
const BOOKKEEPING_BYTES: u64 = 256 << 10;

/// The bytes that a model and one context take when the context is full.
///
/// A plan needs only the file's header, which [`Model::load_header`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryPlan {
    /// The tokens that the context holds.
    pub context_len: usize,
    /// The tensors of the model, its draft and its adapters. Those of a mapped file are clean
    /// memory, which the system can drop and read again.
    pub weights: u64,
    /// The tokenizer's tables, of which this is an estimate.
    pub tokenizer: u64,
    /// Keys, values and recurrent states. It is taken as the context fills.
    pub cache: u64,
    /// All else that the context takes: what passes work in, the logits and the threads.
    pub scratch: u64,
    /// What the cache grows by for each token of a long context. Layers with a sliding window or a
    /// recurrent state add nothing to it.
    pub cache_per_token: u64,
}

impl MemoryPlan {
    /// The plan for a context with `options` that applies `adapters`. The budget in `options` is
    /// not checked. Nothing large is allocated, and no thread starts.
    pub fn new(model: &Model, options: &ContextOptions, adapters: &[&Adapter]) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        let (plan, limits) = Self::of_context(model, options)?;
        plan.with_adapters(model, limits, &unscaled(adapters)?)
    }

    /// The plan for the longest context whose [`total`](Self::total) is within `budget`, up to the
    /// length in `options` or else the trained one. If none fits, the error is `OutOfMemory`.
    pub fn largest(
        model: &Model,
        options: &ContextOptions,
        adapters: &[&Adapter],
        budget: u64,
    ) -> Result<Self> {
        let mut options = options.clone();
        options.team = Some(options.planned_team()?);
        let trained_len = model.plan()?.trained_context_len.min(MAX_CONTEXT_LEN);
        let longest = options.context_len.unwrap_or(trained_len);
        options.context_len = Some(longest);
        options.context_len_for(model.plan()?)?;
        let mut plan_for = |len| {
            options.context_len = Some(len);
            Self::new(model, &options, adapters)
        };
        let mut best = plan_for(1)?;
        best.check(budget)?;
        let mut too_long = longest + 1;
        while best.context_len + 1 < too_long {
            let len = best.context_len.midpoint(too_long);
            match plan_for(len) {
                Ok(plan) if plan.total() <= budget => best = plan,
                Err(error) if error.kind() != ErrorKind::OutOfMemory => return Err(error),
                _ => too_long = len,
            }
        }
        Ok(best)
    }

    /// As [`Self::new`], for an embedder. The texts and vectors of a call are not counted.
    pub fn for_embedder(
        model: &Model,
        options: &EmbedderOptions,
        adapters: &[&Adapter],
    ) -> Result<Self> {
        let _floats = DefaultFloatMode::enter();
        let mut options = options.clone();
        options.team = Some(options.threading().planned_team()?);
        options.gpu.layers = GpuLayers::NONE;
        let (embedder, tally) = rehearse(|| Embedder::assemble(model, &options))?;
        let limits = embedder.limits();
        Self::of(&[model], limits, tally)?.with_adapters(model, limits, &unscaled(adapters)?)
    }

    /// Where a context with `options` would have its layers, and what each device would hold. The
    /// drivers are asked for their devices, but none is opened, tested or timed.
    ///
    /// With a budget and no GPU at hand, it plans for any GPU with that much memory.
    pub fn placement(model: &Model, options: &ContextOptions) -> Result<Placement> {
        let _floats = DefaultFloatMode::enter();
        let (recipe, _) = recipe(model, options, &options.planned_team()?)?;
        recipe.foresee(model, &options.gpu)
    }

    /// As [`Self::placement`], for an embedder.
    pub fn embedder_placement(model: &Model, options: &EmbedderOptions) -> Result<Placement> {
        Self::placement(model, &options.as_context(model.plan()?)?.0)
    }

    /// What a budget is held against.
    pub fn total(&self) -> u64 {
        sum([self.weights, self.tokenizer, self.cache, self.scratch])
    }

    fn of_context(model: &Model, options: &ContextOptions) -> Result<(Self, Limits)> {
        let (mut options, team) = (options.clone(), options.planned_team()?);
        options.team = Some(team.clone());
        // A rehearsal opens no device, and plans for the CPU, which a fault would bring all back to.
        options.gpu.layers = GpuLayers::NONE;
        let (_, tally) = rehearse(|| Context::assemble(model, &options, Budget::default()))?;
        let limits = options.limits(model.plan()?, &team)?;
        let models = Vec::from_iter([model].into_iter().chain(&options.draft));
        Ok((Self::of(&models, limits, tally)?, limits))
    }

    fn of(models: &[&Model], limits: Limits, tally: Tally) -> Result<Self> {
        let threads = limits.threads as u64 * THREAD_BYTES;
        let mut plan = Self {
            context_len: limits.context_len,
            weights: 0,
            tokenizer: 0,
            cache: tally.cache,
            scratch: sum([tally.scratch, threads, BOOKKEEPING_BYTES]),
            cache_per_token: 0,
        };
        for (index, model) in models.iter().enumerate() {
            plan.cache_per_token += cache_bytes_per_token(model.plan()?, limits)?;
            if !models[..index].iter().any(|other| other.is(model)) {
                plan.weights += model.weight_bytes();
                plan.tokenizer += tokenizer_bytes(model.metadata());
            }
        }
        Ok(plan)
    }

    fn with_adapters(
        mut self,
        model: &Model,
        limits: Limits,
        adapters: &[(&Adapter, f32)],
    ) -> Result<Self> {
        let applied = Adapter::applied(model, adapters)?;
        let scratch = adapter_scratch_bytes(model.plan()?, limits, &applied)?;
        self.scratch = self.scratch.saturating_add(scratch);
        let used = adapters.iter().filter(|(_, scale)| *scale != 0.0);
        self.weights += sum(used.map(|(adapter, _)| adapter.weight_bytes()));
        Ok(self)
    }

    fn check(&self, budget: u64) -> Result<()> {
        ensure!(
            self.total() <= budget,
            OutOfMemory,
            "the memory budget of {} is {} short: {self}",
            Size(budget),
            Size(self.total() - budget)
        );
        Ok(())
    }
}

/// One line, such as `a context of 4096 tokens takes 243.1 MiB: weights 136.4 MiB, ...`.
impl fmt::Display for MemoryPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.context_len == 1 { "" } else { "s" };
        write!(
            f,
            "a context of {} token{plural} takes {}: weights {}, tokenizer {}, cache {}, scratch {}",
            self.context_len,
            Size(self.total()),
            Size(self.weights),
            Size(self.tokenizer),
            Size(self.cache),
            Size(self.scratch)
        )
    }
}

fn sum(parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(0, u64::saturating_add)
}

fn unscaled<'a>(adapters: &[&'a Adapter]) -> Result<Vec<(&'a Adapter, f32)>> {
    try_collect(
        adapters.iter().map(|&adapter| Ok((adapter, 1.0))),
        "adapters",
    )
}

/// Decides whether a context may be made, before any of it is, and reports what it will take.
pub(super) fn admit(model: &Model, options: &ContextOptions) -> Result<Budget> {
    let models = || [model].into_iter().chain(&options.draft);
    models().try_for_each(Model::check_has_weights)?;
    let (plan, limits) = MemoryPlan::of_context(model, options)?;
    plan.check(options.memory_budget.unwrap_or(u64::MAX))?;
    log::info!("{plan}");
    let (len, trained_len) = (plan.context_len, model.plan()?.trained_context_len);
    if len > trained_len && options.rope_factor.is_none() {
        log::warn!("the context of {len} tokens exceeds the trained {trained_len}");
    }
    // Weights that were copied or locked are no longer among what is available.
    let mapped = models().filter(|model| model.gguf().is_evictable());
    let needed = sum(mapped
        .map(Model::weight_bytes)
        .chain([plan.cache, plan.scratch]));
    if let Some(available) = available_memory().filter(|&available| needed > available) {
        log::warn!(
            "a full context needs {} of memory, and only {} is available: use a shorter context, a quantized cache or a smaller model",
            Size(needed),
            Size(available)
        );
    }
    Ok(Budget(options.memory_budget.map(|limit| Enforced {
        limit,
        model: model.clone(),
        limits,
        bare: plan,
        adapted: plan,
        extra_logits: 0,
    })))
}

/// Is asked before a context grows past what it was made with. A refusal changes nothing.
#[derive(Default)]
pub(super) struct Budget(Option<Enforced>);

struct Enforced {
    limit: u64,
    model: Model,
    limits: Limits,
    bare: MemoryPlan,
    adapted: MemoryPlan,
    extra_logits: u64,
}

impl Enforced {
    fn check(&self, mut plan: MemoryPlan, extra_logits: u64, subject: &str) -> Result<()> {
        plan.scratch = plan.scratch.saturating_add(extra_logits);
        plan.check(self.limit).map_err(|error| error.about(subject))
    }
}

impl Budget {
    /// `extra_bytes` is all that the logits will take beyond what the context was made with.
    pub fn allow_logits(&mut self, extra_bytes: usize) -> Result<()> {
        if let Some(budget) = &mut self.0 {
            budget.check(budget.adapted, extra_bytes as u64, "with these logits")?;
            budget.extra_logits = extra_bytes as u64;
        }
        Ok(())
    }

    /// `adapters` take the place of any earlier ones.
    pub fn allow_adapters(&mut self, adapters: &[(&Adapter, f32)]) -> Result<()> {
        if let Some(budget) = &mut self.0 {
            let plan = (budget.bare).with_adapters(&budget.model, budget.limits, adapters)?;
            budget.check(plan, budget.extra_logits, "with these adapters")?;
            budget.adapted = plan;
        }
        Ok(())
    }
}
