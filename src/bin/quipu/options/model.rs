//! Which model to use, and where its weights go.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use clap::ValueEnum;
use quipu::{LoadOptions, Model, Source};

use super::gpu::GpuArgs;
use super::team::TeamArgs;
use crate::adapters::AdapterArgs;
use crate::hub::{HubArgs, Request};
use crate::store::{self, Preset, Stored};

/// A model that is on this machine.
pub struct Chosen {
    /// What a server calls it.
    pub name: String,
    pub path: PathBuf,
    pub preset: Preset,
}

impl Chosen {
    pub fn file(path: PathBuf) -> Self {
        let name = path.file_name().unwrap_or_default();
        Self {
            name: name.to_string_lossy().into_owned(),
            path,
            preset: Preset::default(),
        }
    }

    pub fn stored(stored: &Stored) -> Self {
        Self {
            name: stored.name.to_string(),
            path: stored.weights(),
            preset: stored.manifest.preset.clone(),
        }
    }

    /// What `-m` means. A file comes before a stored model of the same name.
    pub fn named(given: &Path) -> Result<Self> {
        Ok(match store::in_place_of(given)? {
            Some(stored) => Self::stored(&stored),
            None if store::looks_like_a_name(given) => bail!(
                "there is no file or stored model named {}: see quipu list, or quipu pull",
                given.display()
            ),
            None => Self::file(given.to_owned()),
        })
    }
}

/// Which model to use.
#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A GGUF file, the first part of a split one, or a stored model's name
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
    pub fn is_given(&self) -> bool {
        self.model.is_some() || self.hf_repo.is_some()
    }

    /// The model that the flags name, if they name one. This may download it.
    pub fn choose(&self) -> Result<Option<Chosen>> {
        let Some(request) = &self.hf_repo else {
            return self.model.as_deref().map(Chosen::named).transpose();
        };
        let request = request.with_file(self.hf_file.as_deref());
        Ok(Some(Chosen {
            name: request.repo.to_string(),
            ..Chosen::file(self.hub.gguf(&request)?)
        }))
    }

    pub fn named_path(&self) -> Result<Option<PathBuf>> {
        Ok(self.choose()?.map(|chosen| chosen.path))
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

/// Where the weights go, and what computes with them.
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
    #[command(flatten)]
    pub gpu: GpuArgs,
    /// Accepted; attention is always tiled
    #[arg(long, alias = "fa", value_name = "on|off|auto", num_args = 0..=1)]
    #[arg(value_parser = ["on", "off", "auto", "1", "0"], ignore_case = true)]
    #[arg(hide_possible_values = true)]
    flash_attn: Option<Option<String>>,
    /// Accepted; requests are always batched continuously
    #[arg(long, alias = "cb")]
    cont_batching: bool,
    /// Accepted; weights are never repacked
    #[arg(long, alias = "nr", hide = true)]
    no_repack: bool,
    #[command(flatten)]
    pub adapters: AdapterArgs,
    #[command(flatten)]
    pub team: TeamArgs,
}

impl LoadArgs {
    pub fn load_header(&self, path: &Path) -> Result<Model> {
        let source = Source::Path(path.to_owned());
        Ok(Model::load_header_with(
            source,
            self.pre_tokenizer.as_deref(),
        )?)
    }

    pub fn load(&self, path: &Path) -> Result<Model> {
        let (mmap, mlock) = match self.load_mode {
            None | Some(LoadMode::Auto | LoadMode::Mmap) => (true, false),
            Some(LoadMode::None) => (false, false),
            Some(LoadMode::Mlock) => (false, true),
            Some(LoadMode::MmapMlock) => (true, true),
        };
        let mut options = LoadOptions::default();
        options.mmap = mmap && !self.no_mmap;
        options.mlock = mlock || self.mlock;
        options.pre_tokenizer = self.pre_tokenizer.as_deref();
        Ok(Model::load(Source::Path(path.to_owned()), options)?)
    }
}
