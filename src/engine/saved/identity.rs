//! Everything but the tokens that decides a sequence's logits.

use sha2::{Digest as _, Sha256};

use crate::adapter::Adapter;
use crate::cache::Digest;
use crate::engine::Engine;
use crate::engine::shared::Shared;
use crate::error::{Result, ensure, try_filled};
use crate::plan::Rotation;

/// Follows the version, with their number, if any layers are on a GPU. That gives other bits, and
/// lays its pages out in another way.
const GPU_MARK: &str = "+gpu";

/// The library's version, the model, the adapters, the key type, the value type and RoPE.
#[derive(Default)]
pub(super) struct Origin(pub [Digest; 6]);

impl Origin {
    pub fn of(shared: &Shared) -> Self {
        let model = *shared.model.identity().as_bytes();
        let version = env!("CARGO_PKG_VERSION");
        Self([
            match shared.place().placement.gpu_layers {
                0 => padded(version),
                layers => padded(&format!("{version}{GPU_MARK}{layers}")),
            },
            model,
            shared.control().adapters,
            padded(shared.limits.key_type.name()),
            padded(shared.limits.value_type.name()),
            shared.rope,
        ])
    }

    /// Names the first way in which a saved state's origin is not `ours`. Another version of the
    /// library is no error, and is given: what it computed will not be used.
    pub fn check_against(&self, ours: &Self) -> Result<Option<String>> {
        let [library, model, adapters, keys, values, rope] =
            std::array::from_fn(|part| (self.0[part], ours.0[part]));
        let marked = [text(&library.0), text(&library.1)];
        let [(version, layers), (our_version, our_layers)] =
            (marked.each_ref()).map(|text| text.split_once(GPU_MARK).unwrap_or((text, "0")));
        let check = |(theirs, ours): (Digest, Digest), other: &str| {
            ensure!(
                theirs == ours,
                InvalidArgument,
                "the state was saved with {other}"
            );
            Ok(())
        };
        check(model, "another model, or another quantization of it")?;
        check(adapters, "other adapters, or other scales")?;
        if version != our_version {
            return Ok(Some(version.to_owned()));
        }
        ensure!(
            layers == our_layers,
            InvalidArgument,
            "the state was saved with {layers} layers on a GPU, and this context has {our_layers}"
        );
        check(rope, "other RoPE settings")?;
        for (part, (theirs, ours)) in [("keys", keys), ("values", values)] {
            ensure!(
                theirs == ours,
                InvalidArgument,
                "the state was saved with the cache type {} for {part}, and this context has {}",
                text(&theirs),
                text(&ours)
            );
        }
        Ok(None)
    }
}

fn padded(text: &str) -> Digest {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

fn text(padded: &Digest) -> String {
    let bytes = padded.split(|&byte| byte == 0).next().unwrap_or_default();
    bytes.escape_ascii().to_string()
}

/// Of the adapters that have an effect, in order, with their scales. With none it is zeros.
pub(in crate::engine) fn adapters_digest(adapters: &[(&Adapter, f32)]) -> Digest {
    let effective = adapters.iter().filter(|(_, scale)| *scale != 0.0);
    effective.fold(Digest::default(), |earlier, (adapter, scale)| {
        let hasher = Sha256::new_with_prefix(earlier).chain_update(adapter.identity().as_bytes());
        hasher.chain_update(scale.to_le_bytes()).finalize().into()
    })
}

/// Of the angles themselves, so that settings which come to the same are the same.
pub(in crate::engine) fn rope_digest(rotations: &[Rotation]) -> Result<Digest> {
    let mut hasher = Sha256::new();
    for rotation in rotations {
        let mut angles = try_filled([0.0; 2], rotation.pairs(), "RoPE angles")?;
        for position in [1, 1 << 30] {
            rotation.at(position, &mut angles);
            hasher.update(bytemuck::cast_slice::<_, u8>(&angles));
        }
    }
    Ok(hasher.finalize().into())
}

impl Engine {
    /// A hash of all that decides the logits of some tokens: the library's version, the model, the
    /// adapters and their scales, the cache types, the RoPE settings and the layers on a GPU.
    pub fn identity(&self) -> [u8; 32] {
        Sha256::digest(Origin::of(self.shared()).0.as_flattened()).into()
    }
}
