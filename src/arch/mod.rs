//! From a GGUF file to a plan: the families, and the blocks that they are built from.

pub(crate) mod adapter;
mod attention;
mod families;
mod feed_forward;
mod loader;
mod network;
mod recurrent;
mod settings;

use attention::Attention;
use families::FAMILIES;
use loader::Loader;
use network::Network;

use crate::error::{Result, error};
use crate::gguf::{Gguf, quoted};
use crate::plan::Plan;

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
    Loader::read_all(gguf, name, *family)
}
