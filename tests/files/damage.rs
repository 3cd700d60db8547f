//! Cut, corrupt and foreign files get errors that tell them apart.

use std::fs;

use fastrand::Rng;
use quipu::ErrorKind::{self, Malformed, NotGguf, Truncated, Unsupported};
use quipu::tools::Writer;
use quipu::{Array, Gguf, LoadOptions, Source, Value};

use crate::common::{TinyModel, f32_tensor};
use crate::round_trip::random_file;
use crate::{assert_fails, open_bytes};

/// Checks the error from memory, from a map and from a copy, and that it names the file.
#[track_caller]
fn assert_refused(bytes: &[u8], kind: ErrorKind, words: &[&str]) {
    assert_fails(open_bytes(bytes), kind, words);
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("bad.gguf");
    fs::write(&path, bytes).unwrap();
    for mmap in [true, false] {
        let mut options = LoadOptions::default();
        options.mmap = mmap;
        let outcome = Gguf::open(Source::Path(path.clone()), options);
        assert_fails(outcome, kind, &[words, &["bad.gguf"]].concat());
    }
}

/// A file laid out field by field, so that it can be wrong in ways that the writer refuses.
struct Raw(Vec<u8>);

impl Raw {
    fn new(tensors: u64, keys: u64) -> Self {
        Self(b"GGUF".into()).u32(3).u64(tensors).u64(keys)
    }

    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn u32(self, number: u32) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    fn u64(self, number: u64) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    fn text(self, text: impl AsRef<[u8]>) -> Self {
        self.u64(text.as_ref().len() as u64).bytes(text.as_ref())
    }

    fn tensor(self, name: &str, dims: &[u64], ty: u32, offset: u64) -> Self {
        let named = self.text(name).u32(dims.len() as u32);
        dims.iter()
            .fold(named, |raw, &dim| raw.u64(dim))
            .u32(ty)
            .u64(offset)
    }

    /// With room for some data.
    fn done(self) -> Vec<u8> {
        self.bytes(&[0; 512]).0
    }
}

const U32: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
const F32_TENSOR: u32 = 0;
const Q4_K_TENSOR: u32 = 12;

#[test]
fn each_cut_has_its_own_error_with_the_sizes() {
    let bytes = TinyModel::default().bytes();
    let size = bytes.len();
    assert_refused(&[], Truncated, &["empty", "0 bytes"]);
    assert_refused(
        &bytes[..3],
        Truncated,
        &["inside its header", "has 3 bytes"],
    );
    let words = [
        "inside its header",
        "has 2000 bytes",
        "tokenizer.ggml.tokens",
    ];
    assert_refused(&bytes[..2000], Truncated, &words);
    let sizes = format!("{} of {size} bytes", size / 2);
    assert_refused(&bytes[..size / 2], Truncated, &["tensor 'blk.", &sizes]);
    let sizes = format!("{} of {size} bytes (1 missing)", size - 1);
    assert_refused(&bytes[..size - 1], Truncated, &["'output.weight'", &sizes]);
}

#[test]
fn final_padding_is_all_there_or_not_at_all() {
    let bytes = TinyModel::default()
        .with_tensor(f32_tensor("last", &[1], &[1.0]))
        .bytes();
    assert_refused(
        &bytes[..bytes.len() - 1],
        Truncated,
        &["padding", "1 missing"],
    );
    let unpadded = open_bytes(&bytes[..bytes.len() - 28]).unwrap();
    assert_eq!(*unpadded.tensor("last").unwrap().data, 1_f32.to_le_bytes());
}

#[test]
fn other_kinds_of_file_are_named() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 270885952\n";
    let files: [(&[u8], &str); 9] = [
        (b"<!DOCTYPE html>\n<html></html>", "HTML"),
        (b"\xef\xbb\xbf\r\n<HTML>", "HTML"),
        (pointer, "Git LFS"),
        (b"\x3c\x21\0\0\0\0\0\0{\"__metadata__\":{}}", "safetensors"),
        (b"PK\x03\x04\0\0\x08\x08", "zip"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"tjgg\x03\0\0\0", "old GGML"),
        (b"{\"error\":\"Entry not found\"}", "JSON"),
        (b"Entry not\nfound", "Entry no"),
    ];
    for (bytes, name) in files {
        assert_refused(bytes, NotGguf, &[name, &format!("{} bytes", bytes.len())]);
    }
}

#[test]
fn other_versions_and_byte_orders_are_named() {
    let mut bytes = TinyModel::default().bytes();
    for (version, word) in [
        ([1, 0, 0, 0], "version 1"),
        ([4, 0, 0, 0], "version 4"),
        ([0, 0, 0, 0], "version 0"),
        ([0, 0, 0, 3], "big-endian"),
    ] {
        bytes[4..8].copy_from_slice(&version);
        assert_refused(&bytes, Unsupported, &[word]);
    }
}

#[test]
fn bad_metadata_is_refused() {
    let key = |name: &str, ty| Raw::new(0, 1).text(name).u32(ty);
    let twice = Raw::new(0, 2)
        .text("k")
        .u32(U32)
        .u32(1)
        .text("k")
        .u32(U32)
        .u32(2);
    let cases: [(Raw, ErrorKind, &[&str]); 12] = [
        (
            Raw::new(0, u64::MAX),
            Malformed,
            &["18446744073709551615 keys"],
        ),
        (Raw::new(0, 60_000), Truncated, &["header"]),
        (
            Raw::new(0, 1).u64(1 << 40),
            Malformed,
            &["key 1 of 1", "1099511627776 bytes"],
        ),
        (key("", U32), Malformed, &["0 bytes"]),
        (Raw::new(0, 1).text(b"\xff"), Malformed, &["UTF-8"]),
        (key("a\nb", 13), Malformed, &["'a\\nb'", "type 13"]),
        (key("k", STRING).u64(u64::MAX), Truncated, &["'k'"]),
        (key("k", ARRAY).u32(U32).u64(1 << 62), Truncated, &["'k'"]),
        (
            key("k", ARRAY).u32(STRING).u64(1 << 61),
            Truncated,
            &["'k'"],
        ),
        (twice, Malformed, &["'k'", "twice"]),
        (
            key("general.alignment", U32).u32(0),
            Malformed,
            &["alignment", "is 0"],
        ),
        (
            key("general.alignment", U32).u32(48),
            Malformed,
            &["alignment", "is 48"],
        ),
    ];
    for (raw, kind, words) in cases {
        assert_refused(&raw.done(), kind, words);
    }
}

#[test]
fn bad_tensors_are_refused() {
    let one = |dims: &[u64], ty, offset| Raw::new(1, 0).tensor("t", dims, ty, offset);
    let two = |name, offset| {
        Raw::new(2, 0)
            .tensor("t", &[16], F32_TENSOR, 0)
            .tensor(name, &[16], F32_TENSOR, offset)
    };
    let cases: [(Raw, ErrorKind, &[&str]); 13] = [
        (
            Raw::new(1 << 50, 0),
            Malformed,
            &["1125899906842624 tensors"],
        ),
        (Raw::new(200_000, 0), Truncated, &["header"]),
        (
            Raw::new(1, 0).text("t").u32(u32::MAX),
            Malformed,
            &["'t'", "dimensions"],
        ),
        (
            one(&[1; 5], F32_TENSOR, 0),
            Malformed,
            &["'t'", "5 dimensions"],
        ),
        (one(&[8], 999, 0), Unsupported, &["'t'", "type 999"]),
        (
            one(&[128, 2], Q4_K_TENSOR, 0),
            Malformed,
            &["'t'", "128", "Q4_K"],
        ),
        (
            one(&[1 << 32, 1 << 32], F32_TENSOR, 0),
            Malformed,
            &["'t'", "large"],
        ),
        (
            one(&[0, 1 << 40, 1 << 40], F32_TENSOR, 0),
            Malformed,
            &["'t'", "large"],
        ),
        (one(&[1 << 40], F32_TENSOR, 0), Truncated, &["'t'"]),
        (
            one(&[8], F32_TENSOR, 4),
            Malformed,
            &["'t'", "offset 4", "32"],
        ),
        // This one would wrap round to the start of the header.
        (
            one(&[8], F32_TENSOR, 64_u64.wrapping_neg()),
            Malformed,
            &["'t'", "offset"],
        ),
        (two("u", 32), Malformed, &["'t'", "'u'", "overlap"]),
        (two("t", 64), Malformed, &["'t'", "twice"]),
    ];
    for (raw, kind, words) in cases {
        assert_refused(&raw.done(), kind, words);
    }
}

#[test]
fn unusual_but_valid_files_are_read() {
    let raw = Raw::new(2, 1).text("note").u32(STRING).text(b"caf\xe9!");
    let raw = raw
        .tensor("late", &[2], F32_TENSOR, 64)
        .tensor("scalar", &[], F32_TENSOR, 0);
    let file = open_bytes(&raw.done()).unwrap();
    assert_eq!(
        file.metadata().require::<&str>("note").unwrap(),
        "caf\u{fffd}!"
    );
    assert_eq!(
        file.tensors(),
        [
            f32_tensor("late", &[2], &[0.0; 2]),
            f32_tensor("scalar", &[1], &[0.0])
        ]
    );
}

#[test]
fn arrays_nest_only_so_deep() {
    let nested = |depth| {
        let key = Raw::new(0, 1).text("k").u32(ARRAY);
        let outer = (1..depth).fold(key, |raw, _| raw.u32(ARRAY).u64(1));
        outer.u32(U32).u64(2).u32(5).u32(6).done()
    };
    let file = open_bytes(&nested(2)).unwrap();
    let outer: &Array = file.metadata().require("k").unwrap();
    assert!(
        outer
            .values()
            .map(Result::unwrap)
            .eq([Array::from_numbers(&[5_u32, 6]).into()])
    );
    assert_refused(&nested(200_000), Unsupported, &["'k'", "nested"]);
}

#[test]
fn no_cut_loses_anything_silently() {
    for seed in 0..40 {
        let (metadata, tensors) = random_file(seed);
        let bytes = Writer::write_file(Vec::new(), &metadata, &tensors).unwrap();
        for len in 0..bytes.len() {
            match open_bytes(&bytes[..len]) {
                Ok(file) => assert!(file.metadata() == &metadata && file.tensors() == tensors),
                Err(error) => assert_eq!(error.kind(), Truncated, "seed {seed}: {error}"),
            }
        }
    }
}

#[test]
fn a_corrupt_file_is_refused_or_stays_consistent() {
    let (mut refused, mut accepted) = (0, 0);
    for seed in 0..20_000 {
        let (metadata, tensors) = random_file(seed % 200);
        let mut bytes = Writer::write_file(Vec::new(), &metadata, &tensors).unwrap();
        let mut rng = Rng::with_seed(seed);
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(8..bytes.len().min(600) - 7);
            let extreme = rng
                .choice([0, 1, 1 << 31, 1 << 32, 1 << 63, u64::MAX])
                .unwrap();
            match rng.bool() {
                true => bytes[at] ^= 1 << rng.u8(..8),
                false => bytes[at..at + 8].copy_from_slice(&extreme.to_le_bytes()),
            }
        }
        let Ok(file) = open_bytes(&bytes) else {
            refused += 1;
            continue;
        };
        accepted += 1;
        for tensor in file.tensors() {
            assert_eq!(
                tensor.ty.row_bytes(tensor.element_count()),
                Some(tensor.data.len())
            );
        }
        for (_, value) in file.metadata().iter() {
            if let Value::Array(array) = value {
                assert!(array.values().all(|element| element.is_ok()), "seed {seed}");
            }
        }
    }
    assert!(
        refused > 1000 && accepted > 1000,
        "{refused} refused, {accepted} accepted"
    );
}
