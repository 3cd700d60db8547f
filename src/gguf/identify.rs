//! Says what a file is when it is not GGUF that can be read.

use super::MAGIC;
use crate::error::{Result, ensure, error};

/// How many of a file's first bytes [`check_signature`] looks at.
pub(super) const SIGNATURE_LEN: usize = 256;

/// How the stand-in that a clone without Git LFS leaves begins, and what to say about it.
pub(crate) const LFS_POINTER_START: &[u8] = b"version https://git-lfs";
pub(crate) const LFS_POINTER_ADVICE: &str =
    "a Git LFS pointer; run `git lfs pull` to fetch the real file";

/// Checks the magic and version in `start`, the first bytes of a file of `size` bytes.
pub(super) fn check_signature(start: &[u8], size: usize) -> Result<()> {
    let start = &start[..start.len().min(SIGNATURE_LEN)];
    ensure!(size > 0, Truncated, "the file is empty (0 bytes)");
    ensure!(
        start.starts_with(MAGIC) || MAGIC.starts_with(start),
        NotGguf,
        "not a GGUF file ({size} bytes): {}",
        describe(start)
    );
    // A file that ends sooner is reported with the rest of the header.
    let Some(&[_, _, _, _, version @ ..]) = start.first_chunk::<8>() else {
        return Ok(());
    };
    match (u32::from_le_bytes(version), u32::from_be_bytes(version)) {
        (2 | 3, _) => Ok(()),
        (1, _) => Err(error!(
            Unsupported,
            "GGUF version 1 is obsolete; convert the model again or download a newer file"
        )),
        (_, 1..=3) => Err(error!(
            Unsupported,
            "this GGUF file is big-endian; use a little-endian one"
        )),
        (version, _) => Err(error!(
            Unsupported,
            "GGUF version {version} is unknown; versions 2 and 3 can be read"
        )),
    }
}

fn describe(start: &[u8]) -> String {
    match foreign_format(start) {
        Some(format) => format!("it is {format}"),
        None => {
            let shown = start[..start.len().min(8)].escape_ascii();
            format!("it starts with \"{shown}\" instead of \"GGUF\"")
        }
    }
}

/// What a file that begins with `start` is, among those that get mistaken for a model.
fn foreign_format(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
    Some(match (start, text.trim_ascii_start()) {
        // The first eight bytes are a length, which may look like anything below.
        ([_, _, _, _, 0, 0, 0, 0, b'{', ..], _) => {
            "a safetensors file; convert its folder with `quipu convert`"
        }
        ([b'P', b'K', 3, 4, ..], _) => {
            "a zip archive, such as a PyTorch checkpoint or an app package"
        }
        ([0x1f, 0x8b, ..], _) => "gzip-compressed; unpack it first",
        _ if [b"lmgg", b"fmgg", b"tjgg", b"algg"]
            .iter()
            .any(|magic| start.starts_with(*magic)) =>
        {
            "in the old GGML format that GGUF replaced; convert the model again"
        }
        _ if text.starts_with(LFS_POINTER_START) => LFS_POINTER_ADVICE,
        (_, [b'<', b'!' | b'?' | b'a'..=b'z' | b'A'..=b'Z', ..]) => {
            "an HTML or XML page, perhaps from a download that failed"
        }
        (_, [b'{', b'"' | b' ' | b'\r' | b'\n', ..]) => {
            "JSON text, perhaps from a download that failed"
        }
        _ => return None,
    })
}
