//! Loading a model, and the paths, memory and descriptors that models and adapters come from.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::error::{quipu_error, quipu_status};
use super::model::quipu_model;
use super::sized::{self, growable};
use super::{args, guard, handle, quipu_bool};
use crate::error::{Result, ensure, try_collect};
use crate::{Bytes, FileRange, LoadOptions, Model, Source};

/// GGUF counts a model's parts in 16 bits.
const MAX_PARTS: usize = u16::MAX as usize;

/// Hears how much of a long call is done, from 0 to 1, on the thread that called. Return true to
/// go on, or false to fail the call with QUIPU_ERROR_CANCELLED.
pub type quipu_progress_callback =
    Option<unsafe extern "C" fn(user_data: *mut c_void, fraction: f32) -> quipu_bool>;

/// Hears that the library has finished with some memory. It runs on any thread, and must not call
/// the library.
pub type quipu_release_callback = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

/// Options for loading a model. Every default is 0.
#[repr(C)]
#[derive(Default)]
pub struct quipu_model_options {
    pub struct_size: u32,
    /// Copies a file into memory. Otherwise it is mapped, and you must not change it or cut it
    /// short while it is in use.
    pub no_mmap: quipu_bool,
    /// Keeps the weights in RAM. If the system refuses, a warning is logged and the load goes on.
    pub mlock: quipu_bool,
    /// Loads only the metadata and the vocabulary, and ignores all options but `pre_tokenizer`.
    /// Such a model can tokenize, but cannot make a context.
    pub vocab_only: quipu_bool,
    pub progress: quipu_progress_callback,
    pub progress_user_data: *mut c_void,
    /// How a BPE vocabulary splits text, such as "llama-bpe". Other vocabularies ignore it.
    /// Default: the file's tokenizer.ggml.pre, which older files lack.
    pub pre_tokenizer: *const c_char,
    pub pre_tokenizer_len: usize,
    /// Reads and checks only the header, which is all that the file need have, and ignores the
    /// options that `vocab_only` does. Such a model can tokenize and have its memory planned, but
    /// cannot make a context.
    pub header_only: quipu_bool,
    pub reserved: u32,
}

growable!(quipu_model_options {
    no_mmap,
    mlock,
    vocab_only,
    progress,
    progress_user_data,
    pre_tokenizer,
    pre_tokenizer_len,
    header_only,
    reserved
});

/// A GGUF file, or one part of a split one, in your memory. It may have any alignment.
#[repr(C)]
#[derive(Default)]
pub struct quipu_memory_part {
    pub struct_size: u32,
    pub reserved: u32,
    pub data: *const c_void,
    pub len: usize,
    /// May be NULL.
    pub release: quipu_release_callback,
    pub release_user_data: *mut c_void,
}

growable!(quipu_memory_part {
    reserved,
    data,
    len,
    release,
    release_user_data
});

/// A GGUF file, or one part of a split one, within an open regular file.
#[repr(C)]
pub struct quipu_file_part {
    pub struct_size: u32,
    pub reserved: u32,
    /// A file descriptor, or on Windows a HANDLE. Default: -1, which is none.
    pub descriptor: i64,
    /// Where the part starts, at any byte. Default: 0.
    pub offset: u64,
    /// Its size in bytes. Default: 0, which is the rest of the file.
    pub len: u64,
}

growable!(quipu_file_part {
    reserved,
    descriptor,
    offset,
    len
});

impl Default for quipu_file_part {
    fn default() -> Self {
        Self {
            struct_size: 0,
            reserved: 0,
            descriptor: -1,
            offset: 0,
            len: 0,
        }
    }
}

/// The host's memory, which it gets back when the last view of it is dropped.
struct Loan {
    bytes: Bytes,
    release: quipu_release_callback,
    user_data: *mut c_void,
    /// Set once the load succeeds. After a failure the host releases its memory itself.
    accepted: Arc<AtomicBool>,
}

// SAFETY: The header tells the host that `release` gets `user_data` on any thread.
unsafe impl Send for Loan {}
// SAFETY: Only `drop` uses `user_data`.
unsafe impl Sync for Loan {}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(release) = self
            .release
            .filter(|_| self.accepted.load(Ordering::Acquire))
        {
            // SAFETY: The host keeps its callback and data valid until this one call.
            guard::callback(|| unsafe { release(self.user_data) });
        }
    }
}

impl quipu_memory_part {
    /// # Safety
    /// `data` is null or has `len` bytes, which stay as they are for as long as the result lives.
    unsafe fn borrow(&self, accepted: &Arc<AtomicBool>) -> Result<Bytes> {
        sized::check_reserved::<Self>(self.reserved)?;
        args::check_array(self.data.cast::<u8>(), self.len, "data")?;
        Ok(Bytes::from_owner(Loan {
            // SAFETY: The caller's promise.
            bytes: unsafe { Bytes::from_raw_parts(self.data.cast(), self.len) },
            release: self.release,
            user_data: self.release_user_data,
            accepted: Arc::clone(accepted),
        }))
    }
}

/// # Safety
/// `parts` keeps the header's rules.
unsafe fn convert_parts<Part: sized::Growable, T>(
    parts: *const Part,
    count: usize,
    convert: impl Fn(&Part) -> Result<T>,
) -> Result<Vec<T>> {
    ensure!(
        (1..=MAX_PARTS).contains(&count),
        InvalidArgument,
        "part_count is {count}, but must be from 1 to {MAX_PARTS}"
    );
    // SAFETY: The caller's promise.
    let parts = unsafe { sized::read_array(parts, count, "parts") }?;
    let convert =
        |(index, part)| convert(part).map_err(|error| error.about(format_args!("parts[{index}]")));
    try_collect(parts.iter().enumerate().map(convert), "parts")
}

/// # Safety
/// `path` is null or points to `len` bytes.
pub(super) unsafe fn path_source(path: *const c_char, len: usize) -> Result<Source> {
    // SAFETY: The caller's promise.
    Ok(Source::Path(unsafe { args::path(path, len) }?.into()))
}

/// # Safety
/// `parts` keeps the header's rules, and the host lends its descriptors.
pub(super) unsafe fn descriptor_source(
    parts: *const quipu_file_part,
    count: usize,
) -> Result<Source> {
    // SAFETY: The caller's promise.
    let parts = unsafe {
        convert_parts(parts, count, |part| {
            sized::check_reserved::<quipu_file_part>(part.reserved)?;
            FileRange::from_descriptor(part.descriptor, part.offset, part.len)
        })
    }?;
    Ok(Source::Descriptors(parts))
}

/// Lends the host's memory to `load`. The parts are released only if that succeeds.
///
/// # Safety
/// `parts` keeps the header's rules, and their bytes stay as they are until they are released.
pub(super) unsafe fn from_memory<T>(
    parts: *const quipu_memory_part,
    count: usize,
    load: impl FnOnce(Source) -> Result<T>,
) -> Result<T> {
    let accepted = Arc::default();
    // SAFETY: The caller's promise.
    let parts = unsafe { convert_parts(parts, count, |part| part.borrow(&accepted)) }?;
    // `parts` is held to the end, so that one which `load` has no use for is released too.
    let loaded = load(Source::Memory(try_collect(
        parts.iter().cloned().map(Ok),
        "parts",
    )?))?;
    accepted.store(true, Ordering::Release);
    Ok(loaded)
}

/// # Safety
/// The callback and its data stay valid while the result lives.
pub(super) unsafe fn progress_of(
    callback: quipu_progress_callback,
    user_data: *mut c_void,
) -> impl FnMut(f32) -> bool {
    move |done| {
        // SAFETY: The caller's promise.
        callback.is_none_or(|hear| guard::callback(|| unsafe { hear(user_data, done) }) != 0)
    }
}

/// # Safety
/// `options` keeps the header's rules.
unsafe fn load(source: Source, options: *const quipu_model_options) -> Result<*mut quipu_model> {
    // SAFETY: The caller's promise.
    let options = unsafe { sized::read(options) }?;
    sized::check_reserved::<quipu_model_options>(options.reserved)?;
    // SAFETY: The caller's promise.
    let name = unsafe {
        args::text(
            options.pre_tokenizer,
            options.pre_tokenizer_len,
            "pre_tokenizer",
        )
    }?;
    let pre_tokenizer = Some(name).filter(|name| !name.is_empty());
    // SAFETY: The host keeps its callback and data valid during the load.
    let mut progress = unsafe { progress_of(options.progress, options.progress_user_data) };
    let model = if options.vocab_only != 0 {
        Model::load_vocabulary_with(source, pre_tokenizer)?
    } else if options.header_only != 0 {
        Model::load_header_with(source, pre_tokenizer)?
    } else {
        let options = LoadOptions {
            mmap: options.no_mmap == 0,
            mlock: options.mlock != 0,
            progress: Some(&mut progress),
            pre_tokenizer,
        };
        Model::load(source, options)?
    };
    Ok(handle::new(quipu_model::new(model)?))
}

/// Sets your `options` to the defaults. Pass their sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_options_init(options: *mut quipu_model_options, size: usize) {
    // SAFETY: The header's rules cover `options`.
    unsafe { sized::init(options, size) }
}

/// Loads a GGUF file. For a split model give the first part, and the others are found beside it.
/// The path is UTF-8, or on Unix any bytes that name a file.
///
/// You own the model and pass it to quipu_model_free. `*model` is NULL on failure. Any thread may
/// call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_load(
    path: *const c_char,
    path_len: usize,
    options: *const quipu_model_options,
    model: *mut *mut quipu_model,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let model = args::output(model, ptr::null_mut(), "model")?;
            *model = load(path_source(path, path_len)?, options)?;
            Ok(())
        })
    }
}

/// Sets your `part` to an empty one. Pass its sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_memory_part_init(part: *mut quipu_memory_part, size: usize) {
    // SAFETY: The header's rules cover `part`.
    unsafe { sized::init(part, size) }
}

/// As quipu_model_load, from memory: one part, or all of a split model's in order.
///
/// The bytes are used in place. Keep them unchanged until the model and everything made from it
/// is freed. A part's `release` is called exactly once, when the library has finished with that
/// part, which may be before this returns. If the load fails it is never called, and the memory
/// is yours again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_load_memory(
    parts: *const quipu_memory_part,
    part_count: usize,
    options: *const quipu_model_options,
    model: *mut *mut quipu_model,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer, and the comment above covers the bytes.
    unsafe {
        guard::entry(error, || {
            let model = args::output(model, ptr::null_mut(), "model")?;
            *model = from_memory(parts, part_count, |source| load(source, options))?;
            Ok(())
        })
    }
}

/// Sets your `part` to the defaults. Pass its sizeof. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_file_part_init(part: *mut quipu_file_part, size: usize) {
    // SAFETY: The header's rules cover `part`.
    unsafe { sized::init(part, size) }
}

/// As quipu_model_load, from open files such as an uncompressed Android asset: one part, or all of
/// a split model's in order.
///
/// The descriptors stay yours, and you may close them once this returns. Their file positions do
/// not move.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_load_descriptors(
    parts: *const quipu_file_part,
    part_count: usize,
    options: *const quipu_model_options,
    model: *mut *mut quipu_model,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer, and the host lends its descriptors.
    unsafe {
        guard::entry(error, || {
            let model = args::output(model, ptr::null_mut(), "model")?;
            *model = load(descriptor_source(parts, part_count)?, options)?;
            Ok(())
        })
    }
}
