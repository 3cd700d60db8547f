//! `quipu embed`, and the other commands on an embedding model.

use quipu::{EmbedOptions, Embedder, EmbedderOptions, LoadOptions, Model, Pooling};
use serde_json::{Value, from_str, from_value, json};

use crate::common::TinyModel;
use crate::sandbox::{Outcome, Sandbox};

fn sandbox() -> Sandbox {
    Sandbox::with(&TinyModel::embedding())
}

/// The library's vectors.
fn vectors(texts: &[&str], pooling: Pooling, normalize: bool) -> Vec<Vec<f32>> {
    let model = Model::load(TinyModel::embedding().source(), LoadOptions::default()).unwrap();
    let (mut setup, mut options) = (EmbedderOptions::default(), EmbedOptions::default());
    (setup.pooling, options.normalize) = (Some(pooling), normalize);
    let all = Embedder::new(&model, &setup)
        .unwrap()
        .embed(texts, &options)
        .unwrap();
    all.chunks(64).map(<[f32]>::to_vec).collect()
}

fn unit_vectors(texts: &[&str]) -> Vec<Vec<f32>> {
    vectors(texts, Pooling::Mean, true)
}

fn printed(sandbox: &Sandbox, flags: &str) -> Vec<Vec<f32>> {
    let output = sandbox.quipu(&format!("embed -m m.gguf {flags}")).prints();
    output.lines().map(|line| from_str(line).unwrap()).collect()
}

#[test]
fn each_argument_and_each_line_of_a_file_gets_a_json_array() {
    let sandbox = sandbox();
    sandbox.write("a.txt", "\u{feff}one\r\n\r\ntwo\r\n");
    sandbox.write("empty.txt", "");
    sandbox.write("blank.txt", "\n");
    for (flags, texts) in [
        (r"-p one\ntwo", &["one\ntwo"][..]),
        ("-p one -p two -ub 1 -t 2 -np 4", &["one", "two"]),
        ("--prompt=", &[""]),
        (
            "-f a.txt -f empty.txt -f a.txt",
            &["one", "", "two", "one", "", "two"],
        ),
        ("-f empty.txt", &[]),
        ("-f blank.txt", &[""]),
        ("-f a.txt --embd-separator=", &["one\n\ntwo"]),
        (r"-f a.txt --embd-separator \n\n", &["one", "two"]),
        ("-p a<#>é<#> --embd-separator <#>", &["a", "é", ""]),
        ("-p one --query", &["Q:one"]),
        ("-p one --document", &["D:one"]),
        (r"-p one --prefix x\n", &["x\none"]),
        ("-p 123456 -c 5 --truncate", &["123"]),
    ] {
        assert_eq!(printed(&sandbox, flags), unit_vectors(texts), "{flags}");
    }
    let many = "a\n".repeat(1030) + "b";
    sandbox.write("many.txt", many);
    assert_eq!(
        printed(&sandbox, "-f many.txt")[1029..],
        unit_vectors(&["a", "b"])
    );
}

#[test]
fn pooling_norms_and_dimensions_are_llama_cpps() {
    let sandbox = sandbox();
    for (name, pooling) in [("cls", Pooling::First), ("LAST", Pooling::Last)] {
        let flags = format!("-p one --pooling {name} --embd-normalize -1");
        assert_eq!(printed(&sandbox, &flags), vectors(&["one"], pooling, false));
    }
    let plain = &vectors(&["one"], Pooling::Mean, false)[0][..9];
    let norm = |p: i32| {
        plain
            .iter()
            .map(|x| x.abs().powi(p))
            .sum::<f32>()
            .powf(1.0 / p as f32)
    };
    let largest = plain.iter().fold(0.0, |most, x| x.abs().max(most));
    for (p, size, error) in [
        (0, largest / 32760.0, 0.51),
        (1, norm(1), 1e-6),
        (2, norm(2), 1e-6),
        (3, norm(3), 1e-6),
        (9999, largest, 1e-3),
    ] {
        let vector = &printed(
            &sandbox,
            &format!("-p one --dimensions 9 --embd-normalize {p}"),
        )[0];
        assert_eq!(vector.len(), 9);
        for (got, plain) in vector.iter().zip(plain) {
            assert!((got - plain / size).abs() < error, "{p}: {got}");
        }
    }
}

#[test]
fn llama_embeddings_formats_take_each_line_as_a_text() {
    let sandbox = sandbox();
    sandbox.write("empty.txt", "");
    let print = |flags: &str| {
        sandbox
            .quipu(&format!("embedding -m m.gguf --embd-output-format {flags}"))
            .prints()
    };
    let expected = unit_vectors(&["a", "bc"]);
    assert_eq!(
        from_str::<Vec<Vec<f32>>>(&print(r"array -p a\nbc")).unwrap(),
        expected
    );
    let numbers = |line: &str| Vec::from_iter(line.split(' ').map(|x| x.parse::<f32>().unwrap()));
    assert_eq!(
        Vec::from_iter(print(r"raw -p a\nbc").lines().map(numbers)),
        expected
    );

    let list: Value = from_str(&print(r"json+ -p a\nbc")).unwrap();
    let second = &list["data"][1];
    assert_eq!(
        json!([list["object"], second["object"], second["index"]]),
        json!(["list", "embedding", 1])
    );
    assert_eq!(
        from_value::<Vec<f32>>(second["embedding"].clone()).unwrap(),
        expected[1]
    );
    assert_eq!(list["usage"]["prompt_tokens"], 3 + 4);
    let cosine: f32 = expected[0]
        .iter()
        .zip(&expected[1])
        .map(|(a, b)| a * b)
        .sum();
    let cosines: [[f32; 2]; 2] = from_value(list["cosineSimilarity"].clone()).unwrap();
    assert!((cosines[0][1] - cosine).abs() < 1e-6 && cosines[1][1] == 1.0);

    assert_eq!(print("array -f empty.txt"), "[]\n");
    let none: Value = from_str(&print("json -f empty.txt")).unwrap();
    assert_eq!(none["data"], json!([]));
}

#[test]
fn a_long_file_is_split_into_passages_with_their_offsets() {
    let sandbox = sandbox();
    let text = "Première \"phrase\".\r\n\r\nA second one goes on for longer. Then a third.\r\n";
    sandbox.write("a.txt", text);
    for (flags, most_tokens) in [("-c 30 --split", 30), ("--split 12 --overlap 4", 12 + 4)] {
        let output = sandbox
            .quipu(&format!("embed -m m.gguf --document {flags} -f a.txt"))
            .prints();
        let mut covered = 0;
        for line in output.lines() {
            let passage: Value = from_str(line).unwrap();
            let [start, end, tokens] =
                ["start", "end", "tokens"].map(|key| passage[key].as_u64().unwrap() as usize);
            assert!(text[covered.min(start)..start].trim().is_empty() && tokens <= most_tokens);
            covered = end;
            assert_eq!(
                json!([passage["source"], passage["text"]]),
                json!(["a.txt", text[start..end]])
            );
            let vector: Vec<f32> = from_value(passage["embedding"].clone()).unwrap();
            assert_eq!(
                vector,
                unit_vectors(&[&format!("D:{}", &text[start..end])])[0]
            );
        }
        assert_eq!(covered, text.trim_end().len());
    }
}

#[test]
fn mistakes_are_found_before_anything_is_printed() {
    let sandbox = sandbox();
    TinyModel::default().write(sandbox.path("chat.gguf"));
    sandbox.write("a.txt", "a\n".repeat(1100) + &"x".repeat(300));
    sandbox.write("lines.txt", "\n".repeat(5 << 20));
    for (flags, words) in [
        ("", &["no text"][..]),
        (
            "-f a.txt",
            &[
                "a.txt, line 1101",
                "302 tokens",
                "limit is 256",
                "--split",
                "--truncate",
            ],
        ),
        (
            "-p a -p 1234 -c 5",
            &["text 2", "6 tokens", "limit is 5", "256"],
        ),
        ("-f lines.txt", &["lines.txt", "4194304 texts"]),
        ("-p a --dimensions 65", &["65", "64"]),
        ("-p a --pooling none", &["mean, cls or last"]),
        ("-p a --embd-normalize -2", &["--embd-normalize"]),
        ("-p a --query --prefix b", &["--query", "--prefix"]),
        ("-p a --overlap 2", &["--split"]),
        ("-p a --split 4 --overlap 4", &["overlap"]),
        ("-p a --rope-scale 2", &["unknown flag"]),
        ("-p a -m chat.gguf", &["--pooling"]),
    ] {
        sandbox
            .quipu(&format!("embed -m m.gguf {flags}"))
            .fails_with(words);
    }
    assert_eq!(
        printed(&sandbox, "-p a -m chat.gguf --pooling last").len(),
        1
    );
}

#[test]
fn an_embedding_model_cannot_generate_and_is_timed_embedding() {
    let sandbox = sandbox();
    for line in [
        "run -p a",
        "logits -p a -o out",
        "perplexity -p a",
        "bench -n 4",
        "bench -d 4",
        "bench -embd 0",
    ] {
        sandbox
            .quipu(&format!("{line} -m m.gguf"))
            .fails_with(&["embedding model"]);
    }
    sandbox
        .quipu("bench -m m.gguf -p 257")
        .fails_with(&["257", "256"]);
    TinyModel::default().write(sandbox.path("chat.gguf"));
    for (flags, len) in [("m.gguf", 256), ("chat.gguf -embd 1 -p 9 -n 0", 9)] {
        let row = sandbox
            .quipu(&format!("bench -r 1 -o jsonl --profile -m {flags}"))
            .prints();
        let row: Value = from_str(&row).unwrap();
        assert_eq!(
            json!([row["embeddings"], row["n_prompt"], row["n_gen"]]),
            json!([true, len, 0])
        );
        assert!(row["profile_ns"]["attend"].is_u64(), "{row}");
    }
}
