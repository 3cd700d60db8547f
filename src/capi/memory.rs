//! Memory plans.

use super::adapter::{self, quipu_adapter};
use super::context_options::quipu_context_options;
use super::embedder::quipu_embedder_options;
use super::error::{quipu_error, quipu_status};
use super::model::quipu_model;
use super::sized::{self, growable};
use super::{guard, handle};
use crate::error::{Result, try_collect};
use crate::{Adapter, MemoryPlan, Model};

/// The bytes that a model and one context take when the context is full.
#[repr(C)]
#[derive(Default)]
pub struct quipu_memory_plan {
    /// How many bytes the library filled. It zeroes the rest.
    pub struct_size: u32,
    pub reserved: u32,
    /// The tokens that the context holds.
    pub context_len: u64,
    /// The tensors of the model, its draft and its adapters. Those of a mapped file are clean
    /// memory, which the system can drop and read again.
    pub weights: u64,
    /// The tokenizer's tables, of which this is an estimate.
    pub tokenizer: u64,
    /// Keys, values and recurrent states. It is taken as the context fills.
    pub cache: u64,
    /// All else that the context takes: what passes work in, the logits and the threads.
    pub scratch: u64,
    /// The sum of those four, which is what a memory budget is held against.
    pub total: u64,
    /// What the cache grows by for each token of a long context.
    pub cache_per_token: u64,
}

growable!(quipu_memory_plan {
    reserved,
    context_len,
    weights,
    tokenizer,
    cache,
    scratch,
    total,
    cache_per_token,
});

/// The body of each call that plans.
///
/// # Safety
/// The header's rules cover every pointer.
unsafe fn give_plan(
    model: *const quipu_model,
    (adapters, adapter_count): (*const *const quipu_adapter, usize),
    (out, size): (*mut quipu_memory_plan, usize),
    make: impl FnOnce(&Model, &[&Adapter]) -> Result<MemoryPlan>,
) -> Result<(), quipu_error> {
    // SAFETY: The caller's promise.
    unsafe {
        let model = &handle::borrow(model, "model")?.model;
        let scaled = adapter::scaled(adapters, std::ptr::null(), adapter_count)?;
        let plan = make(
            model,
            &try_collect(scaled.iter().map(|pair| Ok(pair.0)), "adapters")?,
        )?;
        let plan = quipu_memory_plan {
            struct_size: 0,
            reserved: 0,
            context_len: plan.context_len as u64,
            weights: plan.weights,
            tokenizer: plan.tokenizer,
            cache: plan.cache,
            scratch: plan.scratch,
            total: plan.total(),
            cache_per_token: plan.cache_per_token,
        };
        Ok(sized::fill(out, size, &plan, "plan")?)
    }
}

/// Fills your `plan` for a context with `options` that applies `adapters`, of which there may be
/// none. Pass its sizeof as `plan_size`. The budget in `options` is not checked.
///
/// The model and any draft model may have been loaded with `header_only`. Nothing large is
/// allocated, and no thread starts. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_plan_context(
    model: *const quipu_model,
    options: *const quipu_context_options,
    adapters: *const *const quipu_adapter,
    adapter_count: usize,
    plan: *mut quipu_memory_plan,
    plan_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let options = sized::read(options)?.convert()?;
            give_plan(
                model,
                (adapters, adapter_count),
                (plan, plan_size),
                |model, adapters| MemoryPlan::new(model, &options, adapters),
            )
        })
    }
}

/// As quipu_plan_context, for the longest context whose total is within the `memory_budget` of
/// `options`, up to their `context_len` or else the trained length. Without a budget, the memory
/// that is available stands for one. If no context fits, it fails with QUIPU_ERROR_OUT_OF_MEMORY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_plan_largest_context(
    model: *const quipu_model,
    options: *const quipu_context_options,
    adapters: *const *const quipu_adapter,
    adapter_count: usize,
    plan: *mut quipu_memory_plan,
    plan_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let options = sized::read(options)?.convert()?;
            let budget = options.memory_budget.or_else(crate::available_memory);
            give_plan(
                model,
                (adapters, adapter_count),
                (plan, plan_size),
                |model, adapters| {
                    MemoryPlan::largest(model, &options, adapters, budget.unwrap_or(u64::MAX))
                },
            )
        })
    }
}

/// As quipu_plan_context, for an embedder. The texts and vectors of a call are not counted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_plan_embedder(
    model: *const quipu_model,
    options: *const quipu_embedder_options,
    adapters: *const *const quipu_adapter,
    adapter_count: usize,
    plan: *mut quipu_memory_plan,
    plan_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let options = sized::read(options)?.convert()?;
            give_plan(
                model,
                (adapters, adapter_count),
                (plan, plan_size),
                |model, adapters| MemoryPlan::for_embedder(model, &options, adapters),
            )
        })
    }
}

/// The bytes that could be had without swapping: free memory, and cached files that the system
/// would drop. A container's limit counts. 0 if the system does not say. Any thread may call this.
#[unsafe(no_mangle)]
pub extern "C" fn quipu_available_memory() -> u64 {
    guard::catch(crate::available_memory)
        .ok()
        .flatten()
        .unwrap_or(0)
}
