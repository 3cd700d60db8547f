//! LoRA adapters: loading one, and applying some to a context or an embedder.

use std::ffi::c_char;
use std::ptr;

use super::context::quipu_context;
use super::embedder::quipu_embedder;
use super::error::{quipu_error, quipu_status};
use super::load::{self, quipu_file_part, quipu_memory_part};
use super::model::{QUIPU_IDENTITY_LEN, quipu_model};
use super::sized::{self, growable};
use super::{args, guard, handle};
use crate::error::{Result, try_with_capacity};
use crate::{Adapter, Source};

/// A LoRA adapter: low-rank changes to one model's weights. It never changes, and any number of
/// that model's contexts and embedders may apply it at once.
pub struct quipu_adapter(Adapter);

/// Options for loading an adapter. There are none yet, so pass NULL.
#[repr(C)]
#[derive(Default)]
pub struct quipu_adapter_options {
    pub struct_size: u32,
    pub reserved: u32,
}

growable!(quipu_adapter_options { reserved });

/// # Safety
/// `model` and `options` keep the header's rules.
unsafe fn load(
    model: *const quipu_model,
    source: Source,
    options: *const quipu_adapter_options,
) -> Result<*mut quipu_adapter> {
    // SAFETY: The caller's promise.
    let (model, options) = unsafe { (handle::borrow(model, "model")?, sized::read(options)?) };
    sized::check_reserved::<quipu_adapter_options>(options.reserved)?;
    Ok(handle::new(quipu_adapter(Adapter::load(
        &model.model,
        source,
    )?)))
}

/// # Safety
/// Each array is null or has `count` items, and the handles keep the header's rules.
pub(super) unsafe fn scaled<'a>(
    adapters: *const *const quipu_adapter,
    scales: *const f32,
    count: usize,
) -> Result<Vec<(&'a Adapter, f32)>> {
    // SAFETY: The caller's promise.
    unsafe {
        let adapters = args::array(adapters, count, "adapters")?;
        let scales = args::array(scales, if scales.is_null() { 0 } else { count }, "scales")?;
        let mut scaled = try_with_capacity(count, "adapters")?;
        for (index, &adapter) in adapters.iter().enumerate() {
            let adapter = handle::borrow(adapter, &format!("adapters[{index}]"))?;
            scaled.push((&adapter.0, scales.get(index).copied().unwrap_or(1.0)));
        }
        Ok(scaled)
    }
}

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_adapter_options_init(
    options: *mut quipu_adapter_options,
    size: usize,
) {
    // SAFETY: The header's rules cover `options`.
    unsafe { sized::init(options, size) }
}

/// Loads a GGUF adapter for `model`, and checks every tensor against it. The path is as for
/// quipu_model_load. The file is mapped, so leave it unchanged while the adapter is in use.
///
/// You own the adapter and pass it to quipu_adapter_free. It keeps the model's weights alive.
/// `*adapter` is NULL on failure. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_adapter_load(
    model: *const quipu_model,
    path: *const c_char,
    path_len: usize,
    options: *const quipu_adapter_options,
    adapter: *mut *mut quipu_adapter,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let adapter = args::output(adapter, ptr::null_mut(), "adapter")?;
            *adapter = load(model, load::path_source(path, path_len)?, options)?;
            Ok(())
        })
    }
}

/// As quipu_adapter_load, from memory, which is lent and released as for quipu_model_load_memory.
/// The library needs it until the adapter is freed and nothing applies it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_adapter_load_memory(
    model: *const quipu_model,
    parts: *const quipu_memory_part,
    part_count: usize,
    options: *const quipu_adapter_options,
    adapter: *mut *mut quipu_adapter,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer, and the comment above covers the bytes.
    unsafe {
        guard::entry(error, || {
            let adapter = args::output(adapter, ptr::null_mut(), "adapter")?;
            *adapter = load::from_memory(parts, part_count, |source| load(model, source, options))?;
            Ok(())
        })
    }
}

/// As quipu_adapter_load, from open files, which stay yours as for quipu_model_load_descriptors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_adapter_load_descriptors(
    model: *const quipu_model,
    parts: *const quipu_file_part,
    part_count: usize,
    options: *const quipu_adapter_options,
    adapter: *mut *mut quipu_adapter,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer, and the host lends its descriptors.
    unsafe {
        guard::entry(error, || {
            let adapter = args::output(adapter, ptr::null_mut(), "adapter")?;
            *adapter = load(model, load::descriptor_source(parts, part_count)?, options)?;
            Ok(())
        })
    }
}

/// As quipu_model_get_identity, for an adapter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_adapter_get_identity(
    adapter: *const quipu_adapter,
    identity: *mut u8,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer, and the comment above gives the room.
    unsafe {
        guard::entry(error, || {
            let adapter = &handle::borrow(adapter, "adapter")?.0;
            let mut out = args::Buffer::new(identity, QUIPU_IDENTITY_LEN, "identity")?;
            out.fill(*adapter.identity().as_bytes());
            Ok(())
        })
    }
}

/// Replaces the context's adapters with these, which were loaded for its model. A count of 0 goes
/// back to the model alone. Each adapter's change is multiplied by its scale, and NULL `scales`
/// means 1 for all. The weights are neither copied nor changed.
///
/// The context keeps the adapters alive, so you may free your handles. It keeps its tokens too, but
/// after a change it has no logits, and the next decode first computes those tokens again. One
/// thread at a time may use the context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_context_set_adapters(
    context: *mut quipu_context,
    adapters: *const *const quipu_adapter,
    scales: *const f32,
    adapter_count: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let context = handle::borrow(context, "context")?;
            let adapters = scaled(adapters, scales, adapter_count)?;
            Ok(context.claim()?.set_adapters(&adapters)?)
        })
    }
}

/// As quipu_context_set_adapters, for an embedder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_embedder_set_adapters(
    embedder: *mut quipu_embedder,
    adapters: *const *const quipu_adapter,
    scales: *const f32,
    adapter_count: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let embedder = handle::borrow(embedder, "embedder")?;
            let adapters = scaled(adapters, scales, adapter_count)?;
            Ok(embedder.claim()?.set_adapters(&adapters)?)
        })
    }
}

/// Frees your handle. Whatever applies the adapter goes on doing so. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_adapter_free(adapter: *mut quipu_adapter) {
    // SAFETY: The host gives up its handle.
    unsafe { handle::free(adapter) }
}
