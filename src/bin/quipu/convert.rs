//! `quipu convert`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use quipu::TensorType;

use crate::console;
use crate::hub::{HubArgs, Repo};

#[derive(clap::Args)]
pub struct Args {
    /// A folder with config.json and safetensors weights, or a Hugging Face repository
    #[arg(value_name = "DIR|REPO")]
    source: PathBuf,
    /// The file to write [default: NAME-TYPE.gguf in the current folder]
    #[arg(short, long, value_name = "FILE")]
    outfile: Option<PathBuf>,
    /// The type of the weights: f32, f16, bf16 or q8_0
    #[arg(long, value_name = "TYPE", default_value = "f16", value_parser = weight_type)]
    outtype: TensorType,
    #[command(flatten)]
    hub: HubArgs,
}

/// The type that `name` stands for, if the converter can write it.
pub fn weight_type(name: &str) -> Result<TensorType> {
    use TensorType::{BF16, F16, F32, Q8_0};
    let ty = name.parse().ok();
    ty.filter(|ty| [F32, F16, BF16, Q8_0].contains(ty))
        .with_context(|| format!("safetensors convert to F32, F16, BF16 or Q8_0, not to {name}"))
}

pub fn execute(args: &Args) -> Result<()> {
    let (folder, name) = locate(args)?;
    let default = || PathBuf::from(format!("{name}-{}.gguf", args.outtype));
    let outfile = match &args.outfile {
        Some(path) if path.is_dir() => path.join(default()),
        Some(path) => path.clone(),
        None => default(),
    };
    with_progress(&folder, &outfile, args.outtype)?;
    console::note(format_args!("wrote {}", outfile.display()));
    Ok(())
}

/// The folder to convert, and the model's name.
fn locate(args: &Args) -> Result<(PathBuf, String)> {
    let shown = args.source.display();
    if let Ok(folder) = args.source.canonicalize() {
        let name = folder.file_name().unwrap_or("model".as_ref());
        return Ok((args.source.clone(), name.to_string_lossy().into_owned()));
    }
    let repo = args.source.to_str().and_then(|id| id.parse::<Repo>().ok());
    let repo = repo.with_context(|| format!("there is no folder {shown}"))?;
    let folder = args.hub.safetensors(&repo);
    let folder = folder.with_context(|| format!("there is no folder {shown}, nor a download"))?;
    Ok((folder, repo.name().to_owned()))
}

pub fn with_progress(folder: &Path, outfile: &Path, ty: TensorType) -> Result<()> {
    let mut bar = None;
    let task = format!("converting to {ty}");
    quipu::tools::convert(folder, outfile, ty, &mut |done, total| {
        bar.get_or_insert_with(|| console::byte_progress(&task, total))
            .set_position(done);
    })?;
    Ok(())
}
