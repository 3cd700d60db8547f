//! A file of any family, with any key or tensor changed, gives a clear error or runs.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use quipu::{Array, ErrorKind, Model, Result, Value};

use crate::editable::{Editable, outputs};
use crate::fixture::Fixture;

/// Keys that are read, but that no fixture has.
const RARE_KEYS: [&str; 8] = [
    "attention.scale",
    "attention.temperature_length",
    "full_attention_interval",
    "nextn_predict_layers",
    "rope.dimension_count_swa",
    "rope.scale_linear",
    "rope.scaling.attn_factor",
    "rope.scaling.yarn_truncate",
];

/// Every model but those that are there only for their depth, made narrow so that it loads quickly.
fn files() -> Vec<(String, Editable)> {
    let fixtures = Fixture::tiny(|fixture| fixture.base.is_none()).into_iter();
    let files = fixtures.map(|fixture| (Editable::new(&fixture.name), fixture.name));
    let narrowed = |(mut file, name): (Editable, String)| {
        let heads = file.size("attention.head_count");
        let head_len = (file.size("embedding_length") / heads) as u32;
        for key in ["attention.key_length", "attention.value_length"] {
            if file.get(key).is_none() {
                file.set(key, head_len);
            }
        }
        file.set("embedding_length", 3_u32);
        fit(&mut file).unwrap();
        (name, file)
    };
    files
        .filter(|(file, _)| file.size("block_count") < 10)
        .map(narrowed)
        .collect()
}

/// Gives a file the tensors that its errors ask for, until it loads or has another fault.
fn fit(file: &mut Editable) -> Result<Model> {
    const VALUES: [f32; 7] = [0.3, 0.9, 0.2, 0.5, 0.1, 0.7, 0.4];
    for _ in 0..1000 {
        let error = match file.load() {
            Ok(model) => return Ok(model),
            Err(error) => error,
        };
        let message = error.message();
        let Some((name, rest)) = message
            .strip_prefix("tensor '")
            .and_then(|rest| rest.split_once('\''))
        else {
            return Err(error);
        };
        if let Some((_, shape)) = rest.rsplit_once('[') {
            let dims = shape.trim_end_matches(']').split(", ");
            let dims: Vec<usize> = dims.map(|dim| dim.parse().unwrap()).collect();
            file.put(name, &dims, &VALUES);
        } else if file.take(name).is_none() {
            return Err(error);
        }
    }
    panic!("the errors contradict each other");
}

/// Says which change it was, if `work` panics.
fn naming<T>(change: String, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| panic!("{change}"))
}

#[test]
fn a_missing_or_misshapen_tensor_is_named_with_its_shape() {
    const OPTIONAL: [&str; 7] = [
        ".bias",
        "_exps.scale",
        "rope_freqs",
        "token_types",
        "layer_output_scale",
        "attn_v.",
        "dense_",
    ];
    // Without a stack, the error names the first of its parts.
    const STACKS: [&str; 2] = ["attn_qkv.", "ffn_gate_up_exps"];
    for (model, whole) in files() {
        let layers = whole.load().unwrap().layer_count();
        for tensor in &whole.tensors {
            let (name, mut file) = (&*tensor.name, whole.clone());
            if name.starts_with(&format!("blk.{layers}.")) {
                continue;
            }
            let is = |kinds: &[&str]| kinds.iter().any(|kind| name.contains(kind));
            let check = |error: quipu::Error, shape: String| {
                let (kind, message) = (error.kind(), error.message());
                assert!(
                    kind == ErrorKind::Malformed
                        && message.contains(name)
                        && message.ends_with(&shape),
                    "{model} without {name}: {error}"
                );
            };
            let (mut dims, values) = file.take(name).unwrap();
            match file.load() {
                Ok(_) => assert!(name == "output.weight" || is(&OPTIONAL), "{model}: {name}"),
                Err(error) if is(&STACKS) => {
                    assert!(error.message().contains("missing"), "{error}")
                }
                Err(error) if name == "token_embd.weight" => check(error, "rows of 3".into()),
                Err(error) => check(error, format!("{dims:?}")),
            }
            let expected = format!("{dims:?}");
            dims[0] += 1;
            file.put(name, &dims, &values);
            check(file.load().unwrap_err(), expected);
        }
    }
}

#[test]
fn no_value_of_any_key_panics() {
    let values: [Option<Value>; 14] = [
        None,
        Some(0_u32.into()),
        Some(1_u32.into()),
        Some((1_u32 << 30).into()),
        Some(u64::MAX.into()),
        Some((-1_i32).into()),
        Some(f32::NAN.into()),
        Some(f32::MAX.into()),
        Some(1e-44_f32.into()),
        Some(false.into()),
        Some("yarn".into()),
        Some(Array::from_numbers::<u32>(&[]).into()),
        Some(Array::from_numbers(&[1_u32, 0, 2, 1 << 30, 1, 0, 1]).into()),
        Some(Array::from_numbers(&[true; 7]).into()),
    ];
    let files = files();
    let mut keys: BTreeSet<String> = RARE_KEYS.map(String::from).into();
    keys.extend(files.iter().flat_map(|(_, file)| file.keys()));
    let mut rng = Rng::with_seed(1);
    let (mut ran, mut refused) = (0, 0);
    for (model, whole) in &files {
        for key in &keys {
            // Most of the other families' keys are ignored, so a sample will do.
            let own = whole.get(key).is_some();
            for value in values.iter().filter(|_| own || rng.u8(..14) == 0) {
                let mut file = whole.clone();
                match value {
                    Some(value) => file.set(key, value.clone()),
                    None => file.unset(key),
                }
                let run = || outputs(&file.load()?, 3, 2);
                match naming(format!("{model} with {key} = {value:?}"), run) {
                    Ok(_) => ran += 1,
                    Err(error) => {
                        assert_ne!(error.kind(), ErrorKind::Internal, "{model}, {key}: {error}");
                        refused += 1;
                    }
                }
            }
        }
    }
    assert!(ran > 500 && refused > 500, "{ran} and {refused}");
}

/// Each step changes one size and refits the tensors, so the kernels meet shapes that no model has.
#[test]
fn any_shape_that_loads_runs_with_the_same_bits_in_any_batches() {
    let mut rng = Rng::with_seed(2);
    for (model, mut file) in files() {
        let mut keys = file.keys();
        keys.retain(|key| matches!(file.get(key), Some(Value::U32(_))));
        keys.retain(|key| !["context_length", "pooling_type"].contains(&&**key));
        let mut ran = 0;
        for _ in 0..40 {
            let (key, mut next) = (rng.choice(&keys).unwrap(), file.clone());
            next.set(key, rng.u32(..8));
            let sizes: Vec<_> = keys.iter().map(|key| (key, next.size(key))).collect();
            let fitted = naming(format!("{model} with {sizes:?}"), || {
                let loaded = fit(&mut next).ok()?;
                let [whole, singly] =
                    [9, 1].map(|batch_len| outputs(&loaded, 9, batch_len).unwrap());
                assert_eq!(format!("{whole:?}"), format!("{singly:?}"));
                Some(next)
            });
            ran += usize::from(fitted.is_some());
            file = fitted.unwrap_or(file);
        }
        assert!(ran >= 5, "{model} ran {ran} times");
    }
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    let refused = |name: &str, change: fn(&mut Editable), words: &str| {
        let mut file = Editable::new(name);
        change(&mut file);
        let error = file.load().unwrap_err();
        assert!(error.message().contains(words), "{name}: {error}");
    };
    refused(
        "qwen3-embedding",
        |file| file.set("pooling_type", 4_u32),
        "ranks",
    );
    refused(
        "bert",
        |file| file.put("cls.output.weight", &[64, 1], &[0.0]),
        "ranks",
    );
    refused(
        "lfm2",
        |file| file.set("attention.causal", false),
        "bidirectional",
    );
    refused(
        "gemma4",
        |file| file.set("attention.shared_kv_layers", 5_u32),
        "layer 1 has no earlier",
    );
    refused(
        "deepseek2",
        |file| file.set("expert_used_count", 9_u32),
        "outside 1 to 8",
    );
    refused(
        "deepseek2",
        |file| file.set("expert_group_count", 5_u32),
        "5 equal groups",
    );
    refused(
        "qwen3",
        |file| file.metadata.set("general.type", "adapter"),
        "is an adapter",
    );
    refused(
        "qwen3",
        |file| file.metadata.set("prism.hadamard.version", 1_u32),
        "Hadamard",
    );
    refused(
        "qwen3",
        |file| file.metadata.set("general.architecture", "rwkv7"),
        "qwen35, qwen3moe",
    );
}
