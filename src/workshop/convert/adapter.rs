//! Turns a PEFT LoRA adapter into GGUF's: a `.lora_a` and a `.lora_b` for each matrix that it changes.

use std::path::Path;

use regex_automata::meta::Regex;
use serde_json::{Map, Value, json};

use super::checkpoint::Checkpoint;
use super::config::Config;
use super::edit::{Edit, Order, Values};
use super::folder::{Folder, Json};
use super::layout::{EXPERT, Layout, Rule};
use super::tensors::Finder;
use super::weight::{self, Weight};
use super::{family, general};
use crate::error::{Result, ensure, error};
use crate::gguf::quoted;
use crate::quant::TensorType;

const CONFIG_FILE: &str = "adapter_config.json";
const WEIGHTS_FILE: &str = "adapter_model.safetensors";

/// The name or path that the adapter in `dir` gives for its base model.
pub fn adapter_base(dir: &Path) -> Result<Option<String>> {
    let config = Folder::open(dir)?.required_json(CONFIG_FILE)?;
    let name: Option<String> = config.optional("base_model_name_or_path")?;
    Ok(name.filter(|name| !name.is_empty()))
}

/// Writes the PEFT adapter in `dir` to `out`. Of its base model, only `config.json` in `base_dir`
/// is read. The other arguments are as for [`convert`](super::convert).
pub fn convert_adapter(
    dir: &Path,
    base_dir: &Path,
    out: &Path,
    ty: TensorType,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    let file_type = general::file_type(ty)?;
    let (folder, base) = (Folder::open(dir)?, Folder::open(base_dir)?);
    folder.check_not_an_input(out)?;
    base.check_not_an_input(out)?;
    let scales = Scales::read(&folder.required_json(CONFIG_FILE)?)?;
    let mut layout = Layout::default();
    family::describe(&Config::read(&base)?, &mut layout)?;

    let mut checkpoint = Checkpoint::default();
    checkpoint.add_file(&folder, WEIGHTS_FILE, "")?;
    let mut finder = Finder::new(&checkpoint)?;
    let mut weights = Vec::new();
    for rule in &layout.rules {
        let factors = factors(rule, &scales, ty, &mut finder)?;
        weights.extend(factors.into_iter().flatten());
    }
    // PEFT saves a copy of a token table that it adapts.
    let place = format!("a LoRA adapter for this {} model", layout.architecture);
    finder.finish(&layout, &[".base_layer.weight"], &place)?;
    ensure!(
        !weights.is_empty(),
        Malformed,
        "{WEIGHTS_FILE} changes nothing in the text model"
    );

    let parameters = weight::parameter_count(&weights);
    let mut metadata = general::describe(
        &folder,
        layout.architecture,
        "adapter",
        file_type,
        parameters,
    );
    metadata.set("adapter.type", "lora");
    metadata.set("adapter.lora.alpha", scales.file_alpha() as f32);
    weight::write_file(out, &metadata, &[], &weights, ty, progress)
}

/// The two factors of the change to `rule`, if the adapter has one. The change is B times A, so
/// what the base model does to the rows is done to B, and what it does to the columns to A.
fn factors<'a>(
    rule: &Rule,
    scales: &Scales,
    ty: TensorType,
    finder: &mut Finder<'a>,
) -> Result<Option<[Weight<'a>; 2]>> {
    let [part] = &rule.parts[..] else {
        return Ok(None);
    };
    let (Some(module), &[rows, columns]) = (part.source.strip_suffix(".weight"), &part.shape[..])
    else {
        return Ok(None);
    };
    let is_table = rule.target == "token_embd.weight";
    let endings = match is_table {
        true => [".lora_embedding_A", ".lora_embedding_B"],
        false => [".lora_A.weight", ".lora_B.weight"],
    };
    let keys =
        |expert: usize| endings.map(|ending| module.replace(EXPERT, &expert.to_string()) + ending);
    let stored_module = |finder: &Finder<'a>, keys: &[String; 2]| {
        let mut names = keys.iter().zip(endings);
        names.find_map(|(key, ending)| finder.name_of(key)?.strip_suffix(ending))
    };
    let Some(first) = stored_module(finder, &keys(0)) else {
        return Ok(None);
    };
    ensure!(
        !matches!(part.edit.rows, Order::Slice { .. }),
        Unsupported,
        "a GGUF adapter cannot change {}, which GGUF stores in pieces; merge the adapter into its model, and convert that",
        quoted(first)
    );

    let rank = scales.of(first).0;
    let (mut a_inputs, mut b_inputs) = (Vec::new(), Vec::new());
    // A table is looked up and not multiplied, so PEFT has its factors the other way round.
    let (a_shape, b_shape) = match is_table {
        true => ([rank, rows], [columns, rank]),
        false => ([rank, columns], [rows, rank]),
    };
    for expert in 0..rule.repeats {
        let keys = keys(expert);
        let (_, gain) = scales.of(stored_module(finder, &keys).unwrap_or(first));
        let a_edit = Edit {
            columns: part.edit.columns,
            transposed: is_table.then_some(rank),
            ..Edit::default()
        };
        let b_edit = Edit {
            rows: part.edit.rows,
            values: Values::Times(gain),
            ..Edit::default()
        };
        a_inputs.push(finder.take(&keys[0], &a_shape, a_edit)?);
        b_inputs.push(finder.take(&keys[1], &b_shape, b_edit)?);
    }
    let a_shape = if is_table { [rows, rank] } else { a_shape };
    let stack = &rule.shape[..rule.shape.len() - 2];
    let weight = |ending, shape: [usize; 2], inputs| {
        let name = format!("{}.lora_{ending}", rule.target);
        Weight::new(name, &[stack, &shape].concat(), ty, inputs)
    };
    Ok(Some([
        weight('a', a_shape, a_inputs),
        weight('b', b_shape, b_inputs),
    ]))
}

/// How strongly each module's change counts. GGUF has one alpha, which it divides by each rank.
struct Scales {
    rank: Patterned,
    alpha: Patterned,
    /// Whether PEFT divides by the rank's square root instead.
    is_stabilised: bool,
}

/// A number, and others for the modules whose names end in a regular expression.
struct Patterned {
    usual: f64,
    patterns: Vec<(Regex, f64)>,
}

impl Scales {
    fn read(config: &Json) -> Result<Self> {
        config.require::<&str>("peft_type")?;
        config.allow("peft_type", &[json!("LORA")])?;
        config.allow("bias", &[json!("none")])?;
        // The other ways to start also change the base model's weights.
        let starts = [
            json!(true),
            json!(false),
            json!("gaussian"),
            json!("eva"),
            json!("orthogonal"),
        ];
        config.allow("init_lora_weights", &starts)?;
        for feature in [
            "use_dora",
            "use_qalora",
            "lora_bias",
            "modules_to_save",
            "trainable_token_indices",
            "target_parameters",
            "layer_replication",
            "alora_invocation_tokens",
            "arrow_config",
        ] {
            config
                .allow(feature, &[json!(false), json!([])])
                .map_err(|error| {
                    error!(
                        Unsupported,
                        "{error}; merge the adapter into its model, and convert that"
                    )
                })?;
        }
        let rank = config.count("r")?.unwrap_or(8) as f64;
        let alpha = config.positive("lora_alpha")?.unwrap_or(8.0);
        let is_rank = |rank: f64| rank >= 1.0 && f64::from(rank as u32) == rank;
        Ok(Self {
            rank: Patterned::read(config, "rank_pattern", rank, is_rank)?,
            alpha: Patterned::read(config, "alpha_pattern", alpha, |alpha| {
                (alpha as f32).is_finite()
            })?,
            is_stabilised: config.flag("use_rslora")?,
        })
    }

    /// The alpha that GGUF would need for a module of `rank`.
    fn plain_alpha(&self, alpha: f64, rank: f64) -> f64 {
        if self.is_stabilised {
            alpha * rank.sqrt()
        } else {
            alpha
        }
    }

    fn file_alpha(&self) -> f64 {
        self.plain_alpha(self.alpha.usual, self.rank.usual)
    }

    /// A module's rank, and what its weights have to be multiplied by to suit the file's alpha.
    fn of(&self, module: &str) -> (usize, f32) {
        let module = module.strip_prefix("base_model.model.").unwrap_or(module);
        let rank = self.rank.of(module);
        let gain = self.plain_alpha(self.alpha.of(module), rank) / self.file_alpha();
        (rank as usize, gain as f32)
    }
}

impl Patterned {
    fn read(config: &Json, key: &str, usual: f64, is_valid: fn(f64) -> bool) -> Result<Self> {
        /// An adapter may name each module of a large model.
        const MAX_PATTERNS: usize = 4096;
        let listed: Map<String, Value> = config.optional(key)?.unwrap_or_default();
        if listed.len() > MAX_PATTERNS {
            return Err(config.cannot_hold(key));
        }
        let mut builder = Regex::builder();
        builder.configure(Regex::config().nfa_size_limit(Some(1 << 16)));
        builder.syntax(
            regex_automata::util::syntax::Config::new()
                .unicode(false)
                .utf8(false),
        );
        let mut patterns = Vec::new();
        for (pattern, number) in listed {
            let regex = builder.build(&format!(r"^(.*\.)?({pattern})$")).ok();
            let pair = regex.zip(number.as_f64().filter(|&number| is_valid(number)));
            patterns.push(pair.ok_or_else(|| {
                let pattern = quoted(&pattern);
                error!(
                    Malformed,
                    "{CONFIG_FILE}: '{key}' cannot use the pattern {pattern}, or its number"
                )
            })?);
        }
        Ok(Self { usual, patterns })
    }

    /// The first pattern that matches wins.
    fn of(&self, module: &str) -> f64 {
        let found = self
            .patterns
            .iter()
            .find(|(regex, _)| regex.is_match(module));
        found.map_or(self.usual, |&(_, number)| number)
    }
}
