//! `--kernels`: one matrix product at a time, with no model.

use anyhow::{Result, ensure};
use quipu::tools::RandomWeights;
use quipu::{Bytes, Isa, TensorType};
use serde_json::json;

use super::ceilings::{self, Work};
use super::report::{self, Report, Row};
use super::synthetic::unit_size;
use super::{Args, list};
use crate::{COMMIT, devices};

const COLUMNS: usize = 4096;
const TOKENS: [usize; 3] = [1, 8, 256];
const CACHED_BYTES_PER_THREAD: usize = 512 << 10;
const MEMORY_BYTES: usize = 256 << 20;
/// Whole tiles of every kernel, as a real model has.
const ROW_MULTIPLE: usize = 32;

pub fn weight_type(name: &str) -> Result<TensorType> {
    let ty: TensorType = name.trim().parse()?;
    ensure!(ty.is_supported(), "there is no kernel for {ty}");
    Ok(ty)
}

/// Times `types`, or every type if there are none.
pub fn execute(args: &Args, types: &[TensorType]) -> Result<()> {
    let mut types = types.to_vec();
    if types.is_empty() {
        types.extend(TensorType::ALL.iter().filter(|ty| ty.is_supported()));
    }
    let mut report = Report::new(args.output);
    for threads in list::merge(&args.threads, 0) {
        let threads = match threads {
            0 => quipu::default_threads(),
            threads => threads,
        };
        for &ty in &types {
            time_type(ty, threads, args.ceilings, &mut report)?;
        }
    }
    report.finish()
}

fn time_type(ty: TensorType, threads: usize, shares: bool, report: &mut Report) -> Result<()> {
    let isa = Isa::select()?;
    let mut meter = ceilings::meter(isa, threads)?;
    let mut rng = fastrand::Rng::with_seed(0);
    let pool = RandomWeights::new(ty, unit_size(COLUMNS), &mut rng)?;
    let row_bytes = COLUMNS / ty.block_len() * ty.block_bytes();
    for (place, bytes) in [
        ("cache", CACHED_BYTES_PER_THREAD * threads),
        ("memory", MEMORY_BYTES),
    ] {
        let rows = (bytes / row_bytes).next_multiple_of(ROW_MULTIPLE);
        let weights = Bytes::from(pool.draw(rows * COLUMNS, &mut rng)?);
        for tokens in TOKENS {
            let rate = meter.product_rate(ty, weights.clone(), COLUMNS, tokens)?;
            let work = Work {
                bytes: weights.len() as f64,
                operations: (2 * rows * COLUMNS * tokens) as f64,
            };
            let mut row = Row {
                cells: vec![
                    ("type", 7, ty.to_string()),
                    ("weights in", 10, place.to_owned()),
                    ("size", 10, report::size(weights.len() as u64)),
                    ("threads", 7, threads.to_string()),
                    ("tokens", 6, tokens.to_string()),
                    ("GB/s", 7, format!("{:.1}", work.bytes * rate / 1e9)),
                    ("GOP/s", 7, format!("{:.1}", work.operations * rate / 1e9)),
                ],
                fields: json!({
                    "build_commit": COMMIT,
                    "cpu_info": devices::cpu_name(),
                    "isa": isa.to_string(),
                    "type": ty.name(),
                    "weights_in": place,
                    "n_rows": rows,
                    "n_columns": COLUMNS,
                    "n_threads": threads,
                    "n_tokens": tokens,
                    "bytes_per_second": work.bytes * rate,
                    "operations_per_second": work.operations * rate,
                }),
                footnote: String::new(),
            };
            if shares {
                work.add_shares(rate, &mut meter, &[&weights], &mut row);
            }
            report.add(row)?;
        }
    }
    Ok(())
}
