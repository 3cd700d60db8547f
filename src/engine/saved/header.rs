//! The start of a saved state: what made it, and how much follows.

use super::MAX_SNAPSHOTS;
use super::identity::Origin;
use super::stream::{CHECKSUM_LEN, Reader, Writer};
use crate::engine::shared::Shared;
use crate::error::{Result, ensure};

const MAGIC: [u8; 8] = *b"QUIPUSEQ";
/// How pages and states are laid out goes with the library's version, and not with this.
const FORMAT_VERSION: usize = 1;

pub(super) struct Header {
    pub len: usize,
    /// Of the first token, which is 0 unless the sequence was shifted.
    pub position: usize,
    pub unshifted_len: usize,
    pub snapshots: usize,
    pub has_logits: bool,
    /// The bytes between the tokens and the last checksum, so that any version can skip them.
    pub computed_len: u64,
    /// The library's version, if another than this one computed what follows the tokens.
    pub other_version: Option<String>,
}

impl Header {
    pub const LEN: usize = MAGIC.len() + 4 + size_of::<Origin>() + 5 * 4 + 8 + CHECKSUM_LEN;

    pub fn write(&self, shared: &Shared, out: &mut Writer) -> Result<()> {
        out.bytes(&MAGIC)?;
        out.number(FORMAT_VERSION)?;
        out.bytes(Origin::of(shared).0.as_flattened())?;
        let has_logits = usize::from(self.has_logits);
        for number in [
            self.len,
            self.position,
            self.unshifted_len,
            self.snapshots,
            has_logits,
        ] {
            out.number(number)?;
        }
        out.bytes(&self.computed_len.to_le_bytes())?;
        out.checksum()
    }

    /// Reads a header, and checks that this context can take what follows.
    pub fn read(shared: &Shared, input: &mut Reader) -> Result<Self> {
        ensure!(
            input.array()? == MAGIC,
            Malformed,
            "this is not a saved state"
        );
        let version = input.number()?;
        ensure!(
            version == FORMAT_VERSION,
            Unsupported,
            "the saved state has format version {version}, and this library reads {FORMAT_VERSION}"
        );
        let mut origin = Origin::default();
        input.bytes(origin.0.as_flattened_mut())?;
        let mut numbers = [0; 5];
        for number in &mut numbers {
            *number = input.number()?;
        }
        let computed_len = u64::from_le_bytes(input.array()?);
        input.checksum()?;
        let other_version = origin.check_against(&Origin::of(shared))?;

        let [len, position, unshifted_len, snapshots, has_logits] = numbers;
        let is_consistent = match position {
            0 => unshifted_len == 0 && snapshots <= MAX_SNAPSHOTS.min(len.saturating_sub(1)),
            _ => unshifted_len < len && snapshots == 0,
        };
        ensure!(
            is_consistent && has_logits <= len.min(1),
            Malformed,
            "the saved state is damaged: its header contradicts itself"
        );
        let capacity = shared.limits.context_len;
        ensure!(
            len <= capacity,
            ContextFull,
            "the saved state's {len} tokens do not fit in a context of {capacity}"
        );
        Ok(Self {
            len,
            position,
            unshifted_len,
            snapshots,
            has_logits: has_logits == 1,
            computed_len,
            other_version,
        })
    }
}
