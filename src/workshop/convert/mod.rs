//! Converts a Hugging Face model folder to GGUF.

mod checkpoint;
mod family;
mod folder;
mod general;
mod rope;
mod shape;
mod tensors;
mod vocabulary;

use std::path::Path;

use self::checkpoint::Checkpoint;
use self::family::Family;
use self::folder::Folder;
use self::shape::Shape;
use crate::error::Result;
use crate::gguf::{Metadata, TensorInfo, Writer};
use crate::os::AtomicFile;
use crate::quant::TensorType;

/// Writes the model in `dir` to `out`, with its matrices as `ty`: F32, F16, BF16 or Q8_0.
///
/// `progress` hears the bytes of weights read so far and in all. After a failure, whatever was at
/// `out` is still there.
pub fn convert(
    dir: &Path,
    out: &Path,
    ty: TensorType,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    let file_type = general::file_type(ty)?;
    let folder = Folder::open(dir)?;
    folder.check_not_an_input(out)?;
    let config = folder.required_json("config.json")?;
    let family = Family::recognise(&config)?;
    let shape = Shape::read(&config)?;

    // Matching the tensors first ties every size in the config to bytes that exist.
    let checkpoint = Checkpoint::open(&folder)?;
    let weights = tensors::match_weights(&checkpoint, family, &shape, ty)?;
    let rope = rope::read(&config, &shape)?;

    let mut metadata = Metadata::new();
    let parameters = weights.iter().map(|weight| weight.element_count()).sum();
    general::describe(&folder, family, file_type, parameters, &mut metadata);
    for (key, value) in shape.keys().into_iter().chain(rope.keys) {
        metadata.set(format!("{}.{key}", family.architecture), value);
    }
    vocabulary::describe(&folder, &config, shape.vocabulary, &mut metadata)?;

    let computed = rope.divisors.iter().map(TensorInfo::from);
    let converted = weights.iter().map(|weight| weight.info.clone());
    let table: Vec<_> = computed.chain(converted).collect();
    let mut writer = Writer::new(AtomicFile::create(out)?, &metadata, &table)?;
    if let Some(divisors) = &rope.divisors {
        writer.write_data(&divisors.data)?;
    }
    let total = weights.iter().map(|weight| weight.stored_size()).sum();
    let mut done = 0;
    progress(done, total);
    for weight in &weights {
        weight.write(&mut writer, &mut |bytes| {
            done += bytes as u64;
            progress(done, total);
        })?;
    }
    writer.finish()?.commit()
}
