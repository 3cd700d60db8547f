//! Model families. Each is one file that reads a GGUF and emits a plan.

pub(crate) mod adapter;
mod llama;
mod loader;

use loader::Loader;

use crate::error::{Result, error};
use crate::gguf::{Gguf, quoted};
use crate::plan::Plan;

type Family = fn(&Loader) -> Result<Plan>;

/// By the value of `general.architecture`.
const FAMILIES: [(&str, Family); 1] = [("llama", llama::plan)];

pub(crate) fn plan(gguf: &Gguf, architecture: &str) -> Result<Plan> {
    let (name, family) = FAMILIES
        .iter()
        .find(|(name, _)| *name == architecture)
        .ok_or_else(|| {
            let supported = FAMILIES.map(|(name, _)| name).join(", ");
            error!(
                Unsupported,
                "unsupported model family {}; the supported ones are: {supported}",
                quoted(architecture)
            )
        })?;
    let loader = Loader::new(gguf, name);
    let plan = family(&loader)?;
    loader.check_all_used()?;
    Ok(plan)
}
