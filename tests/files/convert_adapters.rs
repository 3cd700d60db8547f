//! Converting PEFT adapters.

use std::fs;

use quipu::ErrorKind::{self, Malformed, Unsupported};
use quipu::TensorType::F32;
use quipu::{Gguf, Result};
use serde_json::{Value, json};

use crate::checkpoint::{
    Checkpoint, EMBEDDING, HEAD_SIZE, HEADS, VOCABULARY, floats, interleave_halves, transposed,
};
use crate::{assert_fails, open_bytes};

const QUERY: &str = "model.layers.1.self_attn.q_proj";
const QUERY_SHAPE: [usize; 2] = [HEADS * HEAD_SIZE, EMBEDDING];

/// An adapter of rank 4 and alpha 8. Its `config.json` is the base model's.
fn adapter() -> Checkpoint {
    let mut adapter = Checkpoint::empty();
    *adapter.edit("adapter_config.json") = json!({
        "peft_type": "LORA", "r": 4, "lora_alpha": 8, "use_dora": false, "modules_to_save": null,
    });
    add_factors(&mut adapter, QUERY, QUERY_SHAPE, 4);
    adapter
}

fn factor(module: &str, letter: char) -> String {
    format!("base_model.model.{module}.lora_{letter}.weight")
}

fn add_factors(adapter: &mut Checkpoint, module: &str, [rows, columns]: [usize; 2], rank: usize) {
    adapter.add(&factor(module, 'A'), &[rank, columns]);
    adapter.add(&factor(module, 'B'), &[rows, rank]);
}

fn convert(adapter: &Checkpoint) -> Result<Gguf> {
    let [dir, base] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    adapter.write(dir.path());
    let path = |name| dir.path().join(name);
    fs::rename(path("model.safetensors"), path("adapter_model.safetensors")).unwrap();
    fs::rename(path("config.json"), base.path().join("config.json")).unwrap();
    quipu::tools::convert_adapter(
        dir.path(),
        base.path(),
        &path("out.gguf"),
        F32,
        &mut |_, _| {},
    )?;
    open_bytes(&fs::read(path("out.gguf")).unwrap())
}

/// `scale` times `b` times `a`.
fn product(b: &[f32], a: &[f32], rank: usize, scale: f32) -> Vec<f32> {
    let columns = transposed(a, a.len() / rank);
    let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f32>() * scale;
    let row = |row| columns.chunks(rank).map(move |column| dot(row, column));
    b.chunks(rank).flat_map(row).collect()
}

#[test]
fn each_module_keeps_its_own_scale_under_one_alpha() {
    let (value, head) = ("model.layers.0.self_attn.v_proj", "lm_head");
    let mut adapter = adapter();
    add_factors(&mut adapter, value, [64, EMBEDDING], 9);
    add_factors(&mut adapter, head, [VOCABULARY, EMBEDDING], 4);
    let config = adapter.edit("adapter_config.json");
    // A pattern matches whole names at the end of a path, and the first match wins.
    config["rank_pattern"] =
        json!({"proj": 1, r"^model\.layers\.\d+\.self_attn\.v_proj": 9, "v_proj": 2});
    config["alpha_pattern"] = json!({"layers.1.self_attn.(q|k)_proj": 3});

    for (is_stabilised, scales) in [
        (false, [0.75, 8.0 / 9.0, 2.0]),
        (true, [1.5, 8.0 / 3.0, 4.0]),
    ] {
        adapter.edit("adapter_config.json")["use_rslora"] = json!(is_stabilised);
        let file = convert(&adapter).unwrap();
        for (key, text) in [
            ("general.type", "adapter"),
            ("general.architecture", "llama"),
            ("adapter.type", "lora"),
        ] {
            assert_eq!(file.metadata().require::<&str>(key).unwrap(), text);
        }
        let alpha: f32 = file.metadata().require("adapter.lora.alpha").unwrap();
        let modules = [
            (QUERY, "blk.1.attn_q"),
            (value, "blk.0.attn_v"),
            (head, "output"),
        ];
        for ((module, target), scale) in modules.into_iter().zip(scales) {
            let [(shape, a), (_, b)] =
                ['a', 'b'].map(|letter| floats(&file, &format!("{target}.weight.lora_{letter}")));
            let rank = shape[0];
            let stored = |letter| adapter.values(&factor(module, letter));
            let mut expected = product(stored('B'), stored('A'), rank, scale);
            if module == QUERY {
                expected = interleave_halves(&expected, EMBEDDING);
            }
            let change = product(&b, &a, rank, alpha / rank as f32);
            assert_eq!(change.len(), expected.len());
            assert!(
                change
                    .iter()
                    .zip(expected)
                    .all(|(x, y)| (x - y).abs() < 1e-4),
                "{module}"
            );
        }
    }
}

#[test]
fn a_table_is_transposed_and_experts_are_stacked() {
    let mut adapter = adapter();
    adapter.configure(json!({"architectures": ["MixtralForCausalLM"], "num_local_experts": 2}));
    let table = |name| format!("base_model.model.model.embed_tokens.{name}");
    adapter.add(&table("lora_embedding_A"), &[4, VOCABULARY]);
    adapter.add(&table("lora_embedding_B"), &[EMBEDDING, 4]);
    adapter.add(&table("base_layer.weight"), &[VOCABULARY, EMBEDDING]);
    let experts =
        [0, 1].map(|expert| format!("model.layers.0.block_sparse_moe.experts.{expert}.w2"));
    for expert in &experts {
        add_factors(&mut adapter, expert, [EMBEDDING, 80], 4);
    }
    let file = convert(&adapter).unwrap();
    assert_eq!(file.tensors().len(), 6);
    let rows = transposed(adapter.values(&table("lora_embedding_A")), VOCABULARY);
    assert!(floats(&file, "token_embd.weight.lora_a") == (vec![VOCABULARY, 4], rows));
    assert!(
        floats(&file, "token_embd.weight.lora_b") == adapter.tensors[&table("lora_embedding_B")]
    );
    let stack = experts
        .each_ref()
        .map(|expert| adapter.values(&factor(expert, 'A')))
        .concat();
    assert!(floats(&file, "blk.0.ffn_down_exps.weight.lora_a") == (vec![2, 4, 80], stack));

    for expert in &experts {
        let mut adapter = adapter.clone();
        adapter.remove(expert);
        assert!(convert(&adapter).is_err_and(|error| error.message().contains(".w2.lora_A")));
    }
}

#[test]
fn what_an_adapter_cannot_hold_is_named() {
    #[rustfmt::skip]
    let cases: &[(&str, Value, ErrorKind, &[&str])] = &[
        ("use_dora",          json!(true),             Unsupported, &["use_dora", "merge"]),
        ("modules_to_save",   json!(["lm_head"]),      Unsupported, &["modules_to_save", "lm_head"]),
        ("peft_type",         json!("IA3"),            Unsupported, &["IA3"]),
        ("bias",              json!("all"),            Unsupported, &["bias"]),
        ("init_lora_weights", json!("pissa"),          Unsupported, &["pissa"]),
        ("r",                 json!(5),                Malformed,   &["q_proj.lora_A", "[4, 64]", "[5, 64]"]),
        ("lora_alpha",        json!("high"),           Malformed,   &["lora_alpha"]),
        ("rank_pattern",      json!({"q_proj": 0}),    Malformed,   &["rank_pattern"]),
        ("alpha_pattern",     json!({"(q_proj": 2}),   Malformed,   &["alpha_pattern", "(q_proj"]),
    ];
    for (key, value, kind, words) in cases {
        let mut adapter = adapter();
        adapter.edit("adapter_config.json")[key] = value.clone();
        assert_fails(convert(&adapter), *kind, words);
    }

    let changed = |change: &dyn Fn(&mut Checkpoint)| {
        let mut adapter = adapter();
        change(&mut adapter);
        convert(&adapter)
    };
    let wider = changed(&|adapter| adapter.configure(json!({"hidden_size": 96})));
    assert_fails(wider, Malformed, &["q_proj.lora_A", "[4, 96]"]);
    let shallower = changed(&|adapter| adapter.configure(json!({"num_hidden_layers": 1})));
    assert_fails(shallower, Unsupported, &[QUERY, "no place"]);
    let half = changed(&|adapter| adapter.remove("lora_B"));
    assert_fails(
        half,
        Malformed,
        &[&factor(QUERY, 'B'), "missing", "[128, 4]"],
    );
    let whole = changed(&|adapter| {
        adapter.add("base_model.model.lm_head.weight", &[VOCABULARY, EMBEDDING])
    });
    assert_fails(whole, Unsupported, &["lm_head.weight"]);
    let vision =
        changed(&|adapter| adapter.rename(|name| name.replace("layers", "vision_tower.layers")));
    assert_fails(vision, Malformed, &["changes nothing"]);
}

#[test]
fn latent_keys_and_values_are_split_by_head() {
    let (still, value, latent) = (8, 6, 24);
    let module = "model.layers.0.self_attn.kv_b_proj";
    let mut adapter = adapter();
    adapter.remove(QUERY);
    adapter.configure(json!({
        "architectures": ["DeepseekV3ForCausalLM"], "kv_lora_rank": latent,
        "qk_nope_head_dim": still, "v_head_dim": value,
    }));
    add_factors(&mut adapter, module, [HEADS * (still + value), latent], 4);
    let file = convert(&adapter).unwrap();
    let [keys_a, keys_b, values_a, values_b] = [
        "k_b.weight.lora_a",
        "k_b.weight.lora_b",
        "v_b.weight.lora_a",
        "v_b.weight.lora_b",
    ]
    .map(|name| floats(&file, &format!("blk.0.attn_{name}")));
    assert_eq!(
        (keys_a.0, keys_b.0),
        (vec![HEADS, 4, still], vec![latent, 4])
    );
    assert_eq!(
        (values_a.0, values_b.0),
        (vec![4, latent], vec![HEADS, value, 4])
    );

    let stored = |letter| adapter.values(&factor(module, letter));
    let change = product(stored('B'), stored('A'), 4, 1.0);
    for (head, change) in change.chunks((still + value) * latent).enumerate() {
        let (keys, values) = change.split_at(still * latent);
        let own_a = keys_a.1.chunks(4 * still).nth(head).unwrap();
        assert_eq!(product(&keys_b.1, own_a, 4, 1.0), transposed(keys, latent));
        let own_b = values_b.1.chunks(4 * value).nth(head).unwrap();
        assert_eq!(product(own_b, &values_a.1, 4, 1.0), values);
    }
}
