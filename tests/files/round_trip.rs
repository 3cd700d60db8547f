//! What is written is read back, and the writer refuses what no reader could use.

use std::fs;
use std::io::Write;

use fastrand::Rng;
use quipu::ErrorKind::{InvalidArgument, Io, Malformed};
use quipu::tools::{AtomicFile, TensorInfo, Writer};
use quipu::{Array, Gguf, Metadata, Source, Tensor, TensorType, Value};

use crate::common::{TinyModel, f32_tensor};
use crate::{assert_fails, open_bytes};

fn random_text(rng: &mut Rng) -> String {
    (0..rng.usize(..12)).map(|_| rng.char(..)).collect()
}

fn random_value(rng: &mut Rng) -> Value {
    let len = rng.usize(..6);
    match rng.u8(..15) {
        0 => rng.u8(..).into(),
        1 => rng.i8(..).into(),
        2 => rng.u16(..).into(),
        3 => rng.i16(..).into(),
        4 => rng.u32(..).into(),
        5 => rng.i32(..).into(),
        6 => rng.u64(..).into(),
        7 => rng.i64(..).into(),
        8 => rng.f32().into(),
        9 => rng.f64().into(),
        10 => rng.bool().into(),
        11 => random_text(rng).into(),
        12 => Array::from_strings((0..len).map(|_| random_text(rng))).into(),
        13 => Array::from_numbers(&vec![rng.i16(..); len]).into(),
        _ => Array::from_numbers(&vec![rng.f64(); len]).into(),
    }
}

fn random_tensor(name: String, rng: &mut Rng) -> Tensor {
    let ty = *rng.choice(TensorType::ALL).unwrap();
    let mut dims: Vec<_> = (0..rng.usize(1..=4)).map(|_| rng.usize(..4)).collect();
    let mut data = vec![0; dims.iter().product::<usize>() * ty.block_bytes()];
    rng.fill(&mut data);
    dims[0] *= ty.block_len();
    let data = data.into();
    Tensor {
        name,
        ty,
        dims,
        data,
    }
}

/// A small file with any types, shapes and alignment.
pub fn random_file(seed: u64) -> (Metadata, Vec<Tensor>) {
    let mut rng = Rng::with_seed(seed);
    let mut metadata = Metadata::new();
    if rng.bool() {
        metadata.set("general.alignment", 1_u32 << rng.u32(..9));
    }
    for index in 0..rng.usize(..12) {
        metadata.set(
            format!("{}.{index}", random_text(&mut rng)),
            random_value(&mut rng),
        );
    }
    let tensors = (0..rng.usize(..6))
        .map(|index| random_tensor(format!("{}.{index}", random_text(&mut rng)), &mut rng));
    (metadata, tensors.collect())
}

#[test]
fn random_files_read_back_in_order() {
    for seed in 0..500 {
        let (metadata, tensors) = random_file(seed);
        let bytes = Writer::write_file(Vec::new(), &metadata, &tensors).unwrap();
        let file = open_bytes(&bytes).unwrap();
        assert!(file.metadata().iter().eq(metadata.iter()), "seed {seed}");
        assert_eq!(file.tensors(), tensors, "seed {seed}");
        assert_eq!(file.file_size(), bytes.len() as u64);
        for tensor in &tensors {
            assert_eq!(file.tensor(&tensor.name), Some(tensor));
        }
        assert_eq!(file.tensor("absent"), None);
    }
}

#[test]
fn data_may_be_written_in_pieces() {
    for seed in 0..100 {
        let (metadata, tensors) = random_file(seed);
        let table: Vec<_> = tensors.iter().map(TensorInfo::from).collect();
        let mut writer = Writer::new(Vec::new(), &metadata, &table).unwrap();
        for piece in tensors.iter().flat_map(|tensor| tensor.data.chunks(7)) {
            writer.write_data(piece).unwrap();
        }
        assert_eq!(
            open_bytes(&writer.finish().unwrap()).unwrap().tensors(),
            tensors
        );
    }
}

#[test]
fn version_2_is_read() {
    let model = TinyModel::default();
    let mut bytes = model.bytes();
    assert_eq!(open_bytes(&bytes).unwrap().version(), 3);
    bytes[4] = 2;
    let file = open_bytes(&bytes).unwrap();
    assert_eq!((file.version(), file.tensors()), (2, &model.tensors()[..]));
}

#[test]
fn integers_convert_when_they_fit_and_errors_name_the_key() {
    let mut metadata = Metadata::new();
    metadata.set("small", 7_u8);
    metadata.set("negative", -1_i64);
    metadata.set("large", 1_u64 << 40);
    metadata.set("text", "two\nlines");
    assert_eq!(metadata.require::<usize>("small").unwrap(), 7);
    assert_eq!(metadata.require::<f32>("small").unwrap(), 7.0);
    assert_eq!(metadata.require::<i32>("negative").unwrap(), -1);
    assert_eq!(metadata.optional::<u32>("absent").unwrap(), None);
    assert_fails(
        metadata.require::<u32>("absent"),
        Malformed,
        &["'absent'", "missing"],
    );
    assert_fails(
        metadata.optional::<u64>("negative"),
        Malformed,
        &["'negative'", "-1"],
    );
    assert_fails(
        metadata.optional::<u32>("large"),
        Malformed,
        &["'large'", "u32"],
    );
    assert_fails(
        metadata.optional::<bool>("text"),
        Malformed,
        &["'text'", "boolean"],
    );
    assert_fails(
        metadata.optional::<&Array>("small"),
        Malformed,
        &["'small'", "array"],
    );
}

#[test]
fn arrays_give_their_elements_or_say_why_not() {
    let numbers = Array::from_numbers(&[3_i16, 300, -3]);
    assert!(numbers.numbers::<i64>().unwrap().eq([3, 300, -3]));
    assert_fails(numbers.numbers::<u32>(), Malformed, &["element 2"]);
    assert_fails(numbers.strings(), Malformed, &["INT16"]);
    let texts: [&[u8]; 3] = [b"", b"\xff", b"abc"];
    let strings = Array::from_strings(texts);
    assert!(strings.strings().unwrap().eq(texts));
    assert!(
        strings
            .values()
            .map(Result::unwrap)
            .eq(["", "\u{fffd}", "abc"].map(Value::from))
    );
    assert_fails(strings.numbers::<f32>(), Malformed, &["STRING"]);
}

#[test]
fn the_writer_refuses_data_that_does_not_match_its_table() {
    let tensor = f32_tensor("t", &[2], &[1.0, 2.0]);
    let info = TensorInfo::from(&tensor);
    let start = |table: &[TensorInfo]| Writer::new(Vec::new(), &Metadata::new(), table);
    assert_fails(
        start(&[info.clone(), info.clone()]),
        InvalidArgument,
        &["'t'", "twice"],
    );
    let ragged = TensorInfo {
        ty: TensorType::Q8_0,
        ..info.clone()
    };
    assert_fails(start(&[ragged]), Malformed, &["'t'", "Q8_0"]);

    let table = [info];
    let mut writer = start(&table).unwrap();
    assert_fails(
        writer.write_data(&[0; 9]),
        InvalidArgument,
        &["'t'", "8", "9"],
    );
    writer.write_data(&[0; 5]).unwrap();
    assert_fails(writer.finish(), InvalidArgument, &["'t'", "lacks 3"]);

    let full_disk = &mut [0; 40][..];
    assert_fails(
        Writer::write_file(full_disk, &Metadata::new(), &[tensor]),
        Io,
        &["write"],
    );
}

#[test]
fn a_file_is_replaced_only_when_the_new_one_is_complete() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("Заметки 📝.gguf");
    let files = || fs::read_dir(dir.path()).unwrap().count();
    fs::write(&path, "old").unwrap();

    let mut abandoned = AtomicFile::create(&path).unwrap();
    let mut finished = AtomicFile::create(&path).unwrap();
    abandoned.write_all(&[1; 100_000]).unwrap();
    finished.write_all(b"new").unwrap();
    drop(abandoned);
    assert_eq!((fs::read(&path).unwrap(), files()), (b"old".into(), 2));
    finished.commit().unwrap();
    assert_eq!((fs::read(&path).unwrap(), files()), (b"new".into(), 1));

    assert_fails(AtomicFile::create(dir.path()), Io, &["directory"]);
    assert_fails(
        AtomicFile::create(&dir.path().join("no/such")),
        Io,
        &["such"],
    );
}

#[test]
fn published_vocabularies_are_rewritten_byte_for_byte() {
    let folder = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../shared/conformance/tokenizers"
    );
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry.unwrap().path();
        if path
            .extension()
            .is_some_and(|extension| extension == "gguf")
        {
            let original = fs::read(&path).unwrap();
            let file = Gguf::inspect(Source::Path(path.clone())).unwrap();
            let copy = Writer::write_file(Vec::new(), file.metadata(), file.tensors()).unwrap();
            // The version may differ, and some have no final padding.
            assert!(copy[8..].starts_with(&original[8..]), "{}", path.display());
        }
    }
}
