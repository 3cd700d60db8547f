//! The model handle, and the facts that it gives.

use std::ffi::{c_char, c_void};

use super::args::{Buffer, Terminated};
use super::error::{quipu_error, quipu_status};
use super::load::{progress_of, quipu_progress_callback};
use super::metadata::LentEntries;
use super::sized::{self, growable};
use super::{guard, handle, quipu_bool, quipu_token};
use crate::error::{Result, ensure};
use crate::{Model, Pooling};

/// Stands for a token that the model does not have.
pub const QUIPU_TOKEN_NONE: quipu_token = u32::MAX;

/// One of the QUIPU_POOLING_ ways in which the states of a text's tokens become one vector.
pub type quipu_pooling = u32;

/// A model that names no pooling, or options that leave the choice to the model.
pub const QUIPU_POOLING_UNSPECIFIED: quipu_pooling = 0;
/// The mean of all the tokens.
pub const QUIPU_POOLING_MEAN: quipu_pooling = 1;
/// The first token, which BERT calls CLS.
pub const QUIPU_POOLING_FIRST: quipu_pooling = 2;
/// The last token.
pub const QUIPU_POOLING_LAST: quipu_pooling = 3;

pub(super) fn pooling_code(pooling: Option<Pooling>) -> quipu_pooling {
    match pooling {
        None => QUIPU_POOLING_UNSPECIFIED,
        Some(Pooling::Mean) => QUIPU_POOLING_MEAN,
        Some(Pooling::First) => QUIPU_POOLING_FIRST,
        Some(Pooling::Last) => QUIPU_POOLING_LAST,
    }
}

pub(super) fn pooling_of(code: quipu_pooling) -> Result<Option<Pooling>> {
    let mut all = [Pooling::Mean, Pooling::First, Pooling::Last].into_iter();
    let pooling = all.find(|&pooling| pooling_code(Some(pooling)) == code);
    ensure!(
        pooling_code(pooling) == code,
        InvalidArgument,
        "pooling is {code}, not a QUIPU_POOLING_ way"
    );
    Ok(pooling)
}

/// A model's weights, vocabulary and metadata. It never changes, and threads may share it.
pub struct quipu_model {
    pub(super) model: Model,
    pub(super) metadata: LentEntries,
    architecture: Terminated,
}

impl quipu_model {
    pub(super) fn new(model: Model) -> Result<Self> {
        Ok(Self {
            architecture: Terminated::new(model.architecture())?,
            metadata: LentEntries::default(),
            model,
        })
    }

    fn info(&self) -> quipu_model_info {
        let model = &self.model;
        let tokenizer = model.tokenizer().ok();
        quipu_model_info {
            struct_size: 0,
            reserved: 0,
            architecture: self.architecture.as_ptr(),
            architecture_len: self.architecture.len(),
            vocab_size: model.vocab_size(),
            trained_context_len: model.trained_context_len(),
            embedding_len: model.embedding_len(),
            layer_count: model.layer_count(),
            metadata_count: model.metadata().len(),
            parameter_count: model.parameter_count(),
            weight_bytes: model.weight_bytes(),
            bos_token: tokenizer.and_then(|t| t.bos()).unwrap_or(QUIPU_TOKEN_NONE),
            eos_token: tokenizer.and_then(|t| t.eos()).unwrap_or(QUIPU_TOKEN_NONE),
            can_generate: model.can_generate().into(),
            pooling: pooling_code(model.pooling()),
        }
    }
}

/// What quipu_model_get_info tells.
#[repr(C)]
#[derive(Default)]
pub struct quipu_model_info {
    /// How many bytes the library filled. It zeroes the rest.
    pub struct_size: u32,
    pub reserved: u32,
    /// The family, such as "llama". It lasts until you free the model's handle.
    pub architecture: *const c_char,
    pub architecture_len: usize,
    /// The number of tokens, and so of logits in a row.
    pub vocab_size: usize,
    /// The number of tokens that the model was trained to see at once.
    pub trained_context_len: usize,
    /// The width of the hidden state.
    pub embedding_len: usize,
    pub layer_count: usize,
    /// The number of metadata entries.
    pub metadata_count: usize,
    pub parameter_count: u64,
    /// The size of the tensors as they are stored.
    pub weight_bytes: u64,
    /// The start token, or QUIPU_TOKEN_NONE.
    pub bos_token: quipu_token,
    /// The end token, or QUIPU_TOKEN_NONE. Others may end a reply too: see
    /// quipu_token_ends_generation.
    pub eos_token: quipu_token,
    /// Whether it is of a kind that gives logits. Not so if it only embeds, or is `vocab_only`.
    pub can_generate: quipu_bool,
    /// How the file says to pool. A model that says so was made for embedding.
    pub pooling: quipu_pooling,
}

growable!(quipu_model_info {
    reserved,
    architecture,
    architecture_len,
    vocab_size,
    trained_context_len,
    embedding_len,
    layer_count,
    metadata_count,
    parameter_count,
    weight_bytes,
    bos_token,
    eos_token,
    can_generate,
    pooling,
});

/// Fills your `info`, which needs no setting up: pass its sizeof as `info_size`. Any thread may
/// call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_get_info(
    model: *const quipu_model,
    info: *mut quipu_model_info,
    info_size: usize,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer.
    unsafe {
        guard::entry(error, || {
            let model = handle::borrow(model, "model")?;
            Ok(sized::fill(info, info_size, &model.info(), "info")?)
        })
    }
}

/// The bytes of a model's or an adapter's identity.
pub const QUIPU_IDENTITY_LEN: usize = 32;

fn ensure_whole(model: &Model) -> Result<()> {
    ensure!(
        model.gguf().has_data(),
        InvalidArgument,
        "a model of which only the header was loaded has no identity"
    );
    Ok(())
}

/// Writes QUIPU_IDENTITY_LEN bytes that stand for the model's contents: a hash of its metadata, its
/// table of tensors and samples spread through every tensor. Its path and parts make no difference.
/// The first call reads a few kilobytes of each tensor, so a `header_only` model has none. Any
/// thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_get_identity(
    model: *const quipu_model,
    identity: *mut u8,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer, and the comment above gives the room.
    unsafe {
        guard::entry(error, || {
            let model = &handle::borrow(model, "model")?.model;
            let mut out = Buffer::new(identity, QUIPU_IDENTITY_LEN, "identity")?;
            ensure_whole(model)?;
            out.fill(*model.identity().as_bytes());
            Ok(())
        })
    }
}

/// Brings the weights in from the disk, so that the first pass does not wait for them. `progress`
/// may be NULL. Any thread may call this, even while the model's contexts are working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_warm_up(
    model: *const quipu_model,
    progress: quipu_progress_callback,
    progress_user_data: *mut c_void,
    error: *mut *mut quipu_error,
) -> quipu_status {
    // SAFETY: The header's rules cover every pointer, and the callback is used only in this call.
    unsafe {
        guard::entry(error, || {
            let model = &handle::borrow(model, "model")?.model;
            Ok(model.warm_up(&mut progress_of(progress, progress_user_data))?)
        })
    }
}

/// Frees your handle and the text that it lent you. The weights stay until everything made from
/// the model is freed too. Any thread may call this, even while its contexts are working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_model_free(model: *mut quipu_model) {
    // SAFETY: The host gives up its handle.
    unsafe { handle::free(model) }
}
