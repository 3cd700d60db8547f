//! The `general.*` keys, which say what a file is.

use std::fs;
use std::path::Path;

use super::folder::Folder;
use crate::error::{Result, error};
use crate::gguf::Metadata;
use crate::quant::TensorType;

/// The revision of ggml's block layouts.
const QUANTIZATION_VERSION: u32 = 2;

/// The value of `general.file_type` for a file whose matrices are `ty`.
pub(super) fn file_type(ty: TensorType) -> Result<u32> {
    match ty {
        TensorType::F32 => Ok(0),
        TensorType::F16 => Ok(1),
        TensorType::Q8_0 => Ok(7),
        TensorType::BF16 => Ok(32),
        _ => Err(error!(
            InvalidArgument,
            "cannot convert to {ty}; choose F32, F16, BF16 or Q8_0"
        )),
    }
}

/// The keys of a file of `kind`, which is `model` or `adapter`.
pub(super) fn describe(
    folder: &Folder,
    architecture: &str,
    kind: &str,
    file_type: u32,
    parameters: u64,
) -> Metadata {
    let mut metadata = Metadata::new();
    metadata.set("general.architecture", architecture);
    metadata.set("general.type", kind);
    if let Some(name) = model_name(folder.path()) {
        metadata.set("general.name", name);
    }
    metadata.set("general.size_label", size_label(parameters));
    // An unreadable model card is no reason to refuse a model.
    let card = folder.text("README.md").ok().flatten().unwrap_or_default();
    if let Some(license) = license(&card) {
        metadata.set("general.license", license);
    }
    metadata.set("general.file_type", file_type);
    metadata.set("general.quantization_version", QUANTIZATION_VERSION);
    metadata
}

/// The folder's name, or the repository's in `models--OWNER--NAME/snapshots/COMMIT`.
fn model_name(folder: &Path) -> Option<String> {
    let folder = fs::canonicalize(folder).ok()?;
    let mut names = folder.iter().rev().map(|name| name.to_string_lossy());
    let own = names.next()?;
    let repository = names
        .next()
        .filter(|name| name == "snapshots")
        .and(names.next());
    let cached = repository.as_deref().and_then(|name| {
        let id = name.strip_prefix("models--")?;
        id.rsplit("--").next()
    });
    Some(cached.unwrap_or(&own).to_owned())
}

/// Such as `135M` or `1.7B`.
fn size_label(parameters: u64) -> String {
    let (scaled, unit) = match parameters as f64 {
        count if count >= 1e9 => (count / 1e9, 'B'),
        count if count >= 1e6 => (count / 1e6, 'M'),
        count => (count / 1e3, 'K'),
    };
    let decimals = usize::from(scaled < 10.0);
    format!("{scaled:.decimals$}{unit}")
}

/// The `license:` line of a model card's front matter.
fn license(card: &str) -> Option<&str> {
    let lines = card.strip_prefix("---\n")?.lines();
    let mut front_matter = lines.take_while(|&line| line != "---");
    let value = front_matter.find_map(|line| line.strip_prefix("license:"))?;
    Some(value.trim().trim_matches(['"', '\''])).filter(|value| !value.is_empty())
}
