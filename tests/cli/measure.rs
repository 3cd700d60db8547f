//! `logits`, `perplexity` and `bench`, on a tiny model.

use serde_json::{Value, json};

use crate::common::{BOS, TinyModel};
use crate::oracle::{Oracle, final_estimate, log_probability};
use crate::sandbox::{Outcome, Sandbox};

#[test]
fn logits_has_a_row_for_every_token_whatever_the_batch() {
    let model = TinyModel::default();
    let (sandbox, oracle) = (Sandbox::with(&model), Oracle::new(model.source()));
    let text = "hello world,\r\nin all the é\n\n";
    let rows = oracle.logits(&oracle.encode(text));
    let expected: Vec<u8> = rows
        .concat()
        .into_iter()
        .flat_map(f32::to_le_bytes)
        .collect();
    sandbox.write("t.txt", text);
    for flags in ["", "-ub 1 -t 1", "-b 7 -t 3"] {
        let line = format!("logits -m m.gguf -f t.txt -o out.bin {flags}");
        assert_eq!(sandbox.quipu(&line).prints(), "");
        assert!(sandbox.read("out.bin") == expected, "{flags}");
    }
    assert_eq!(sandbox.names(), ["m.gguf", "out.bin", "t.txt"]);
}

#[test]
fn logits_loses_nothing_when_it_fails() {
    let sandbox = Sandbox::new();
    sandbox.write("t.txt", "123456789");
    sandbox.write("out.bin", "old");
    for (flags, words) in [
        ("-f t.txt -o out.bin -c 8", &["9 tokens", "holds 8"][..]),
        ("--stdin -o out.bin", &["no tokens"]),
        ("-f t.txt -o ./m.gguf", &["overwrite"]),
        ("-f t.txt -o t.txt", &["overwrite"]),
        ("-f t.txt -o absent/out.bin", &["absent/out.bin"]),
        ("-f t.txt", &["--output"]),
    ] {
        sandbox
            .quipu(&format!("logits -m m.gguf {flags}"))
            .fails_with(words);
    }
    assert_eq!(sandbox.read("out.bin"), b"old");
    assert_eq!(sandbox.names(), ["m.gguf", "out.bin", "t.txt"]);
}

#[test]
fn perplexity_scores_the_second_half_of_each_chunk() {
    let mut rng = fastrand::Rng::with_seed(9);
    let text: String = (0..100).map(|_| rng.uppercase()).collect();
    for (adds_bos, len, flags, chunks) in [
        (false, 16, "", 6),
        (true, 16, "-ub 5 --chunks 3", 3),
        (true, 33, "-b 1 --chunks 99", 3),
    ] {
        let model = TinyModel::default().with_key("tokenizer.ggml.add_bos_token", adds_bos);
        let (sandbox, oracle) = (Sandbox::with(&model), Oracle::new(model.source()));
        let mut losses = Vec::new();
        for chunk in oracle.encode(&text).chunks_mut(len).take(chunks) {
            if adds_bos {
                chunk[0] = BOS;
            }
            let logits = oracle.logits(chunk);
            losses.extend((len / 2..len - 1).map(|i| -log_probability(&logits[i], chunk[i + 1])));
        }
        let count = losses.len() as f64;
        let mean = losses.iter().sum::<f64>() / count;
        let variance = losses.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / (count - 1.0);

        sandbox.write("t.txt", &text);
        let output = sandbox
            .quipu(&format!("perplexity -m m.gguf -f t.txt -c {len} {flags}"))
            .prints();
        let (value, error) = final_estimate(&output);
        assert!((value / mean.exp() - 1.0).abs() < 1e-5, "{output}");
        assert!(
            (error / value / (variance / count).sqrt() - 1.0).abs() < 1e-4,
            "{output}"
        );
        assert!(
            output.contains(&format!("[{chunks}]{value:.4},\n")),
            "{output}"
        );
    }
}

#[test]
fn perplexity_needs_two_chunks_of_text_without_its_last_newline() {
    let sandbox = Sandbox::new();
    sandbox.write("t.txt", "7".repeat(31) + "\n");
    let score = |flags: &str| sandbox.quipu(&format!("perplexity -m m.gguf -f t.txt {flags}"));
    score("-c 16").fails_with(&["31 tokens", "at least 32"]);
    score("-c 2").fails_with(&["-c must be"]);
    score("-c 8 --chunks 0").fails_with(&["--chunks"]);
    score("-c 8 --kl-divergence").fails_with(&["--kl-divergence"]);
}

#[test]
fn bench_runs_every_combination_without_a_tokenizer() {
    let model = TinyModel::default().with_key("tokenizer.ggml.model", "none");
    let sandbox = Sandbox::with(&model);
    model.write(sandbox.path("a,b.gguf"));
    let line = "bench -m m.gguf -m a,b.gguf -p 4,8 -n 3 -pg 5,2 -d 0,20 -t 1-2 -r 3 -o json";
    let rows: Vec<Value> = serde_json::from_str(&sandbox.quipu(line).prints()).unwrap();
    let mut expected = Vec::new();
    for file in ["m.gguf", "a,b.gguf"] {
        for (depth, threads) in [(0, 1), (0, 2), (20, 1), (20, 2)] {
            let tests = [(4, 0), (8, 0), (0, 3), (5, 2)];
            expected.extend(tests.map(|(p, n)| json!([file, depth, threads, p, n])));
        }
    }
    let keys = [
        "model_filename",
        "n_depth",
        "n_threads",
        "n_prompt",
        "n_gen",
    ];
    let found: Vec<_> = rows
        .iter()
        .map(|row| json!(keys.map(|key| &row[key])))
        .collect();
    assert_eq!(found, expected);

    for row in &rows {
        let number = |key: &str| row[key].as_f64().unwrap();
        let tokens = number("n_prompt") + number("n_gen");
        let times: [f64; 3] = serde_json::from_value(row["samples_ns"].clone()).unwrap();
        let speeds = times.map(|nanoseconds| 1e9 * tokens / nanoseconds);
        let mean = speeds.iter().sum::<f64>() / 3.0;
        let deviation = (speeds.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / 2.0).sqrt();
        assert!((number("avg_ts") - mean).abs() < 1e-6 * mean);
        assert!((number("stddev_ts") - deviation).abs() < 1e-6 * mean);
    }
}

#[test]
fn bench_prints_a_table() {
    let sandbox = Sandbox::new();
    let line = "bench -m m.gguf,m.gguf -p 2-8*2 -n 0 -n 1-5+4 -d 3 -ub 4 -r 1 --no-warmup -fa 1";
    let table = sandbox.quipu(line).prints();
    let column = |index: usize| -> Vec<&str> {
        let cells = table.lines().filter_map(|line| line.split('|').nth(index));
        cells
            .map(str::trim)
            .filter(|cell| !cell.starts_with('-'))
            .collect()
    };
    let tests = ["pp2 @ d3", "pp4 @ d3", "pp8 @ d3", "tg1 @ d3", "tg5 @ d3"];
    assert_eq!(column(8), [&["test"][..], &tests, &tests].concat());
    assert_eq!(column(7)[..2], ["n_ubatch", "4"]);
    assert!(column(9)[1].ends_with(" ± 0.00"), "{table}");

    for (flags, word) in [
        ("-p 0 -n 0", "nothing to time"),
        ("-p 1,,2", "whole number"),
        ("-p 8-2", "empty"),
        ("-p 0-8*2", "never ends"),
        ("-p 1-4000000000", "at most"),
        ("-ub 0", "1 or more"),
        ("-r 0", "1 or more"),
        ("-o sql", "md, json"),
        ("-m absent.gguf", "absent.gguf"),
    ] {
        sandbox
            .quipu(&format!("bench -m m.gguf {flags}"))
            .fails_with(&[word]);
    }
}
