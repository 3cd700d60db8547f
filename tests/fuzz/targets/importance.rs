//! Importance matrices in both forms: read, combined, written and read again.

use std::fs;

use quipu::Result;
use quipu::tools::{Importance, ImportanceFormat};

use super::{Target, is_accepted};

pub const TARGET: Target = Target {
    name: "importance",
    seeds,
    run: |input| is_accepted(run(input)),
};

fn seeds() -> Vec<Vec<u8>> {
    let mut older = 2_u32.to_le_bytes().to_vec();
    for name in ["blk.0.attn_q.weight", "blk.1.ffn_up_exps.weight"] {
        older.extend((name.len() as u32).to_le_bytes());
        older.extend(name.as_bytes());
        older.extend([3_u32, 4].map(u32::to_le_bytes).as_flattened());
        older.extend([0.0, 0.5, 2.0, 1e9].map(f32::to_le_bytes).as_flattened());
    }
    older.extend(b"\x03\0\0\0\x05\0\0\0a.txt");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &older).unwrap();
    let matrix = Importance::read(file.path()).unwrap();
    matrix.write(file.path(), ImportanceFormat::Gguf).unwrap();
    vec![older, fs::read(file).unwrap()]
}

fn run(input: &[u8]) -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let mut matrix = Importance::read(file.path())?;
    for name in matrix.names() {
        assert!(matrix.means(name).unwrap().iter().all(|&mean| mean >= 0.0));
    }
    matrix.add(&matrix.clone()).unwrap();
    for format in [ImportanceFormat::Gguf, ImportanceFormat::Dat] {
        matrix.write(file.path(), format)?;
        let again = Importance::read(file.path()).unwrap();
        assert!(again.names().eq(matrix.names()));
    }
    Ok(())
}
