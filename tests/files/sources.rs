//! Paths, memory and descriptors, whole and split, with each load option.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};

use quipu::ErrorKind::{Cancelled, InvalidArgument, Io, Malformed, Truncated};
use quipu::tools::Writer;
use quipu::{Array, Bytes, FileRange, Gguf, LoadOptions, Metadata, Source};

use crate::common::{TinyModel, f32_tensor};
use crate::{assert_fails, open};

const OFFSET: u64 = 4100;

fn options(mmap: bool) -> LoadOptions<'static> {
    let mut options = LoadOptions::default();
    options.mmap = mmap;
    options
}

fn write_parts(dir: &Path, parts: &[Vec<u8>]) -> Vec<PathBuf> {
    let write = |(index, part): (usize, &Vec<u8>)| {
        let path = dir.join(format!(
            "my-model.v2-{:05}-of-{:05}.gguf",
            index + 1,
            parts.len()
        ));
        fs::write(&path, part).unwrap();
        path
    };
    parts.iter().enumerate().map(write).collect()
}

/// Packs the parts into one file at odd offsets, as an app package does.
fn packed(dir: &Path, parts: &[Vec<u8>]) -> Source {
    let path = dir.join("package");
    let mut package = vec![0xee; OFFSET as usize];
    let mut places = Vec::new();
    for part in parts {
        places.push((package.len() as u64, part.len() as u64));
        package.extend(part);
        package.extend([0xee; 3]);
    }
    fs::write(&path, package).unwrap();
    let range = |(offset, len)| FileRange::new(File::open(&path).unwrap(), offset, len).unwrap();
    Source::Descriptors(places.into_iter().map(range).collect())
}

fn in_memory<'a>(parts: impl IntoIterator<Item = &'a Vec<u8>>) -> Source {
    Source::Memory(parts.into_iter().map(|part| part.clone().into()).collect())
}

/// A model of more than `megabytes` MiB.
fn large_model(megabytes: usize) -> TinyModel {
    let values = vec![1.0; megabytes << 18];
    TinyModel::default().with_tensor(f32_tensor("ballast", &[values.len()], &values))
}

#[test]
fn every_source_gives_the_same_model_whole_or_split() {
    let model = TinyModel::default();
    // With 25 parts some hold no tensors, the first among them.
    for parts in [vec![model.bytes()], model.split(3), model.split(25)] {
        for mmap in [true, false] {
            let root = tempfile::tempdir().unwrap();
            let dir = root.path().join("笔记 é/Заметки 📝");
            fs::create_dir_all(&dir).unwrap();
            let path = Source::Path(write_parts(&dir, &parts).remove(0));
            for source in [path, in_memory(&parts), packed(&dir, &parts)] {
                let file = Gguf::open(source, options(mmap)).unwrap();
                assert_eq!(file.tensors(), model.tensors());
                assert!(
                    file.metadata()
                        .iter()
                        .take(model.metadata().len())
                        .eq(model.metadata().iter())
                );
            }
        }
    }
}

#[test]
fn memory_is_used_in_place_at_any_alignment() {
    let model = TinyModel::default();
    for lead in 0..4 {
        let memory = Bytes::from([vec![0; lead], model.bytes()].concat()).slice(lead..);
        let span = memory.as_ptr_range();
        let file = open(Source::Memory(vec![memory])).unwrap();
        assert_eq!(file.tensors(), model.tensors());
        assert!(
            file.tensors()
                .iter()
                .all(|tensor| span.contains(&tensor.data.as_ptr()))
        );
        let tokens: &Array = file.metadata().require("tokenizer.ggml.tokens").unwrap();
        assert!(span.contains(&tokens.bytes().as_ptr()));
    }
}

#[test]
fn a_descriptor_keeps_its_position_and_may_be_closed() {
    let model = TinyModel::default();
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("package");
    let size = model.bytes().len() as u64;
    fs::write(&path, [vec![0; OFFSET as usize], model.bytes()].concat()).unwrap();
    for (mmap, len) in [(true, size), (false, size), (true, 0), (false, 0)] {
        let mut host = File::open(&path).unwrap();
        host.seek(SeekFrom::Start(17)).unwrap();
        let range = FileRange::new(host.try_clone().unwrap(), OFFSET, len).unwrap();
        let file = Gguf::open(Source::Descriptors(vec![range]), options(mmap)).unwrap();
        assert_eq!(host.stream_position().unwrap(), 17);
        drop(host);
        assert_eq!(file.tensors(), model.tensors());
        if cfg!(target_os = "linux") {
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            assert_eq!(maps.contains(path.to_str().unwrap()), mmap);
        }
    }

    let range = |offset, len| FileRange::new(File::open(&path).unwrap(), offset, len);
    let total = (OFFSET + size).to_string();
    assert_fails(range(OFFSET, size + 1), Truncated, &["4100", &total]);
    assert_fails(range(OFFSET, u64::MAX), Truncated, &["4100", &total]);
    assert_fails(range(u64::MAX, 0), Truncated, &["offset", &total]);
    let short = range(OFFSET, size - 1).unwrap();
    assert_fails(
        open(Source::Descriptors(vec![short])),
        Truncated,
        &["1 missing"],
    );
}

#[test]
fn what_is_not_a_file_is_named() {
    let dir = tempfile::tempdir().unwrap();
    assert_fails(open(Source::Path(dir.path().into())), Io, &["directory"]);
    assert_fails(
        open(Source::Path(dir.path().join("absent.gguf"))),
        Io,
        &["absent.gguf"],
    );
    assert_fails(
        open(Source::Memory(Vec::new())),
        InvalidArgument,
        &["empty"],
    );
}

#[cfg(unix)]
#[test]
fn a_pipe_is_refused_without_waiting() {
    let (reader, _writer) = std::io::pipe().unwrap();
    let pipe = File::from(std::os::fd::OwnedFd::from(reader));
    assert_fails(FileRange::new(pipe, 0, 0), Io, &["pipe"]);

    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("model.gguf");
    assert!(
        std::process::Command::new("mkfifo")
            .arg(&path)
            .status()
            .unwrap()
            .success()
    );
    assert_fails(open(Source::Path(path)), Io, &["pipe"]);
}

#[test]
fn trouble_with_split_files_names_the_part() {
    let dir = tempfile::tempdir().unwrap();
    let parts = TinyModel::default().split(3);
    let paths = write_parts(dir.path(), &parts);
    let load = |index: usize| open(Source::Path(paths[index].clone()));
    let (first, second) = (
        "my-model.v2-00001-of-00003.gguf",
        "my-model.v2-00002-of-00003.gguf",
    );
    assert_fails(load(2), InvalidArgument, &["part 3 of 3", first]);

    fs::write(&paths[1], &parts[1][..parts[1].len() / 2]).unwrap();
    assert_fails(load(0), Truncated, &[second]);
    fs::write(&paths[1], &parts[2]).unwrap();
    assert_fails(
        load(0),
        InvalidArgument,
        &[second, "expected part 2", "is part 3"],
    );
    let other_model = TinyModel {
        layers: 5,
        ..TinyModel::default()
    };
    fs::write(&paths[1], &other_model.split(3)[1]).unwrap();
    assert_fails(load(0), Malformed, &["instead of 21"]);
    fs::remove_file(&paths[1]).unwrap();
    assert_fails(load(0), Io, &["part 2 of 3 is missing", second]);

    let renamed = dir.path().join("renamed.gguf");
    fs::rename(&paths[0], &renamed).unwrap();
    assert_fails(
        open(Source::Path(renamed)),
        InvalidArgument,
        &["-00001-of-00003.gguf"],
    );
}

#[test]
fn a_list_of_parts_must_be_complete_and_in_order() {
    let model = TinyModel::default();
    let parts = model.split(3);
    let load = |order: &[usize]| open(in_memory(order.iter().map(|&index| &parts[index])));
    assert_fails(load(&[0, 1]), InvalidArgument, &["3 part", "2 came"]);
    assert_fails(
        load(&[1]),
        InvalidArgument,
        &["expected part 1", "is part 2"],
    );
    assert_fails(
        load(&[0, 2, 1]),
        InvalidArgument,
        &["expected part 2", "is part 3"],
    );
    assert_fails(
        open(in_memory([&model.bytes(); 2])),
        InvalidArgument,
        &["1 part", "2 came"],
    );
}

#[test]
fn a_tensor_may_not_be_in_two_parts() {
    let part = |index| {
        let mut metadata = Metadata::new();
        metadata.set_split(index, 2, 2);
        Writer::write_file(Vec::new(), &metadata, &[f32_tensor("t", &[1], &[0.0])]).unwrap()
    };
    assert_fails(
        open(in_memory(&[part(0), part(1)])),
        Malformed,
        &["'t'", "two parts"],
    );
}

#[test]
fn progress_rises_to_one_and_can_cancel_at_any_report() {
    let dir = tempfile::tempdir().unwrap();
    let path = write_parts(dir.path(), &large_model(17).split(2)).remove(0);
    for (mmap, at_least) in [(true, 2), (false, 6)] {
        let load = |allowed: usize| {
            let mut reports = Vec::new();
            let mut listen = |fraction| {
                reports.push(fraction);
                reports.len() <= allowed
            };
            let mut options = LoadOptions::default();
            options.mmap = mmap;
            options.progress = Some(&mut listen);
            (Gguf::open(Source::Path(path.clone()), options), reports)
        };
        let (outcome, reports) = load(usize::MAX);
        outcome.unwrap();
        assert!(
            reports.len() >= at_least && reports.is_sorted_by(|a, b| a < b),
            "{reports:?}"
        );
        assert_eq!((reports[0], reports[reports.len() - 1]), (0.0, 1.0));
        for allowed in 0..reports.len() {
            let (outcome, heard) = load(allowed);
            assert_fails(outcome, Cancelled, &["cancelled"]);
            assert_eq!(heard, reports[..=allowed]);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn mlock_locks_the_file_or_warns_of_the_limit() {
    use std::sync::Mutex;

    struct Warnings(Mutex<Vec<String>>);

    impl log::Log for Warnings {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }

        fn log(&self, record: &log::Record) {
            self.0.lock().unwrap().push(record.args().to_string());
        }

        fn flush(&self) {}
    }

    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let locked_bytes = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmLck:"))
            .unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    };

    // One on each side of the usual limit of 8 MiB.
    for model in [TinyModel::default(), large_model(9)] {
        let memory = Bytes::from(model.bytes());
        let mut options = LoadOptions::default();
        options.mlock = true;
        let file = Gguf::open(Source::Memory(vec![memory.clone()]), options).unwrap();
        assert_eq!(file.tensors(), model.tensors());
        let warnings = std::mem::take(&mut *WARNINGS.0.lock().unwrap());
        let warned = warnings
            .iter()
            .any(|warning| warning.contains("RLIMIT_MEMLOCK"));
        assert_ne!(locked_bytes() >= memory.len(), warned, "{warnings:?}");
        drop(file);
        assert_eq!(locked_bytes(), 0);
    }
}
