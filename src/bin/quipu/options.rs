//! The flags that several commands share.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use clap::ValueEnum;
use quipu::{Context, ContextOptions, LoadOptions, Model, RopeScaling, Source};

use crate::adapters::AdapterArgs;
use crate::hub::{HubArgs, Request};

/// Which model to use.
#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A GGUF file, or the first part of a split one
    #[arg(short, long, value_name = "FILE", conflicts_with = "hf_repo")]
    model: Option<PathBuf>,
    /// A Hugging Face repository, downloaded once
    #[arg(long, aliases = ["hf", "hfr"], value_name = "REPO[:QUANT]")]
    hf_repo: Option<Request>,
    /// The GGUF file to take from that repository, in place of QUANT
    #[arg(long, alias = "hff", value_name = "NAME", requires = "hf_repo")]
    hf_file: Option<String>,
    #[command(flatten)]
    pub hub: HubArgs,
}

impl ModelArgs {
    /// The file that the flags name, if they name one. This may download it.
    pub fn named_path(&self) -> Result<Option<PathBuf>> {
        let Some(request) = &self.hf_repo else {
            return Ok(self.model.clone());
        };
        let request = request.with_file(self.hf_file.as_deref());
        self.hub.gguf(&request).map(Some)
    }

    pub fn path(&self) -> Result<PathBuf> {
        self.named_path()?
            .context("there is no model: give -m FILE or -hf REPO")
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum LoadMode {
    Auto,
    None,
    Mmap,
    Mlock,
    #[value(name = "mmap+mlock")]
    MmapMlock,
}

/// Where the weights and the cache go.
#[derive(clap::Args)]
#[command(next_help_heading = "Placement")]
pub struct LoadArgs {
    /// Keep the weights in RAM
    #[arg(long)]
    mlock: bool,
    /// Read the weights into memory instead of mapping the file
    #[arg(long)]
    no_mmap: bool,
    /// The newer spelling of --mlock and --no-mmap
    #[arg(long, alias = "lm", value_name = "MODE", ignore_case = true)]
    load_mode: Option<LoadMode>,
    /// How a BPE vocabulary splits text, in place of the file's tokenizer.ggml.pre
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    pre_tokenizer: Option<String>,
    /// Layers to put on a GPU: N, auto or all. This build has only the CPU
    #[arg(long, alias = "ngl", visible_alias = "n-gpu-layers", value_name = "N")]
    #[arg(value_parser = asks_for_gpu)]
    gpu_layers: Option<bool>,
    /// The GPUs to use. This build takes only `none`
    #[arg(long, alias = "dev", value_name = "LIST", value_parser = no_device)]
    device: Option<()>,
    /// The type of cached keys. This build takes only f16
    #[arg(long, alias = "ctk", value_name = "TYPE", value_parser = f16_cache)]
    cache_type_k: Option<()>,
    /// The type of cached values. This build takes only f16
    #[arg(long, alias = "ctv", value_name = "TYPE", value_parser = f16_cache)]
    cache_type_v: Option<()>,
    /// Accepted; attention is always tiled
    #[arg(long, alias = "fa", value_name = "on|off|auto", num_args = 0..=1)]
    #[arg(value_parser = ["on", "off", "auto", "1", "0"], ignore_case = true)]
    #[arg(hide_possible_values = true)]
    flash_attn: Option<Option<String>>,
    /// Accepted; it changes nothing for one sequence
    #[arg(long, alias = "cb")]
    cont_batching: bool,
    /// Accepted; weights are never repacked
    #[arg(long, alias = "nr", hide = true)]
    no_repack: bool,
    #[command(flatten)]
    pub adapters: AdapterArgs,
}

impl LoadArgs {
    pub fn load(&self, path: &Path) -> Result<Model> {
        let (mmap, mlock) = match self.load_mode {
            None | Some(LoadMode::Auto | LoadMode::Mmap) => (true, false),
            Some(LoadMode::None) => (false, false),
            Some(LoadMode::Mlock) => (false, true),
            Some(LoadMode::MmapMlock) => (true, true),
        };
        let options = LoadOptions {
            mmap: mmap && !self.no_mmap,
            mlock: mlock || self.mlock,
            pre_tokenizer: self.pre_tokenizer.as_deref(),
            ..LoadOptions::default()
        };
        let model = Model::load(Source::Path(path.to_owned()), options)?;
        if self.gpu_layers == Some(true) {
            log::warn!("this build has no GPU backend, so every layer runs on the CPU");
        }
        Ok(model)
    }
}

fn asks_for_gpu(layers: &str) -> Result<bool> {
    match (layers.to_ascii_lowercase().as_str(), layers.parse::<i32>()) {
        ("auto", _) | (_, Ok(-1 | 0)) => Ok(false),
        ("all", _) | (_, Ok(_)) => Ok(true),
        _ => bail!("expected a number, auto or all"),
    }
}

fn no_device(list: &str) -> Result<()> {
    let is_cpu = ["none", "auto"]
        .iter()
        .any(|w| list.eq_ignore_ascii_case(w));
    ensure!(is_cpu, "this build has no GPU backend; use 'none'");
    Ok(())
}

fn f16_cache(name: &str) -> Result<()> {
    let is_f16 = name.eq_ignore_ascii_case("f16");
    ensure!(is_f16, "this build keeps its cache only as f16");
    Ok(())
}

#[derive(Clone, Copy, ValueEnum)]
enum Scaling {
    None,
    Linear,
    Yarn,
}

pub const DEFAULT_BATCH: usize = 2048;
pub const DEFAULT_UBATCH: usize = 512;

/// The sizes and threads of a context or an embedder.
#[derive(clap::Args)]
#[command(next_help_heading = "Context")]
pub struct PassArgs {
    /// Tokens in the context; 0 is the trained length [default: that, up to 4096; perplexity: 512]
    #[arg(short, long, value_name = "N")]
    ctx_size: Option<usize>,
    /// Tokens in a forward pass, if less than -ub
    #[arg(short, long, value_name = "N", default_value_t = DEFAULT_BATCH, value_parser = positive)]
    batch_size: usize,
    /// Tokens in a forward pass
    #[arg(long, alias = "ub", value_name = "N", default_value_t = DEFAULT_UBATCH)]
    #[arg(value_parser = positive)]
    ubatch_size: usize,
    /// Threads for generation [default: the physical cores, without little ones]
    #[arg(short, long, value_name = "N", value_parser = count_or_zero)]
    threads: Option<usize>,
    /// Threads for prompts [default: as -t]
    #[arg(long, alias = "tb", value_name = "N", value_parser = count_or_zero)]
    threads_batch: Option<usize>,
    /// Accepted; there is no warm-up run
    #[arg(long, hide = true)]
    no_warmup: bool,
}

impl PassArgs {
    pub fn context_len(&self, model: &Model) -> Option<usize> {
        match self.ctx_size {
            Some(0) => Some(model.trained_context_len()),
            len => len,
        }
    }

    pub fn batch_len(&self) -> usize {
        self.batch_size.min(self.ubatch_size)
    }

    /// The threads for prompts, or 0 for the library's choice.
    pub fn batch_threads(&self) -> usize {
        self.threads_batch.or(self.threads).unwrap_or(0)
    }
}

/// How a context is set up.
#[derive(clap::Args)]
#[command(next_help_heading = "Context")]
pub struct ContextArgs {
    #[command(flatten)]
    pub pass: PassArgs,
    /// How RoPE stretches the context [default: the model's]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    rope_scaling: Option<Scaling>,
    /// Stretch the context by this factor
    #[arg(long, value_name = "X", value_parser = not_negative, overrides_with = "rope_freq_scale")]
    rope_scale: Option<f32>,
    /// Stretch the context by the inverse of this factor
    #[arg(long, value_name = "X", value_parser = not_negative)]
    rope_freq_scale: Option<f32>,
    /// RoPE's base frequency [default: the model's]
    #[arg(long, value_name = "X", value_parser = not_negative)]
    rope_freq_base: Option<f32>,
    /// The trained length that YaRN stretches [default: the model's]
    #[arg(long, value_name = "N")]
    yarn_orig_ctx: Option<usize>,
    /// Accepted; the context is never shifted
    #[arg(long, hide = true)]
    no_context_shift: bool,
}

impl ContextArgs {
    /// Makes a context. `default_len` applies without `-c`, and `None` leaves it to the library.
    pub fn create(
        &self,
        model: &Model,
        load: &LoadArgs,
        default_len: Option<usize>,
    ) -> Result<Context> {
        // In llama.cpp, zero for any of the RoPE flags means the model's own value.
        let given = |value: Option<f32>| value.filter(|&value| value != 0.0);
        let mut options = ContextOptions::default();
        options.context_len = self.pass.context_len(model).or(default_len);
        options.batch_len = self.pass.batch_len();
        options.threads = self.pass.threads.unwrap_or(0);
        options.batch_threads = self.pass.batch_threads();
        options.rope_scaling = self.rope_scaling.map(|scaling| match scaling {
            Scaling::None => RopeScaling::None,
            Scaling::Linear => RopeScaling::Linear,
            Scaling::Yarn => RopeScaling::Yarn,
        });
        options.rope_base = given(self.rope_freq_base);
        options.rope_factor =
            given(self.rope_scale).or(given(self.rope_freq_scale).map(f32::recip));
        options.yarn_original_len = self.yarn_orig_ctx.filter(|&len| len != 0);
        let mut context = Context::new(model, &options)?;
        load.adapters
            .apply(model, |adapters| context.set_adapters(adapters))?;
        Ok(context)
    }
}

/// Refuses a text that the context cannot hold, before any of it is computed.
pub fn check_fit(subject: &str, tokens: usize, context: &Context) -> Result<()> {
    let capacity = context.capacity();
    ensure!(
        tokens <= capacity,
        "{subject} has {tokens} tokens but the context holds {capacity}; raise it with -c"
    );
    Ok(())
}

pub fn positive(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.context("expected a whole number, 1 or more")
}

/// Reads a count where llama.cpp takes a negative number to mean the same as 0.
pub fn count_or_zero(text: &str) -> Result<usize> {
    let count: isize = text.parse().ok().context("expected a whole number")?;
    Ok(count.try_into().unwrap_or(0))
}

/// Reads a limit where a negative number means that there is none.
pub fn limit(text: &str) -> Result<usize> {
    let count: isize = text.parse().ok().context("expected a whole number")?;
    Ok(count.try_into().unwrap_or(usize::MAX))
}

fn not_negative(text: &str) -> Result<f32> {
    let value = text.parse().ok().filter(|x| (0.0..=f32::MAX).contains(x));
    value.context("expected a number, 0 or more")
}
