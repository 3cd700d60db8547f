//! Turns transformers' RoPE settings into GGUF's keys and its table of divisors.

use std::f64::consts::TAU;

use super::folder::Json;
use super::shape::Shape;
use crate::error::{Result, ensure, error};
use crate::gguf::{Tensor, Value, quoted};
use crate::quant::TensorType;

pub(super) struct Rope {
    /// Without the family's name in front.
    pub keys: Vec<(&'static str, Value)>,
    /// What each frequency is divided by, for scaling that no key describes.
    pub divisors: Option<Tensor>,
}

/// `rope_scaling` up to transformers 4, and `rope_parameters` from 5.
struct Settings<'a> {
    config: &'a Json,
    section: &'static str,
}

impl Settings<'_> {
    fn path(&self, key: &str) -> String {
        format!("{}.{key}", self.section)
    }

    fn number(&self, key: &str) -> Result<Option<f64>> {
        self.config.positive(&self.path(key))
    }

    /// For settings where transformers takes 0 to mean absent.
    fn nonzero(&self, key: &str) -> Result<Option<f64>> {
        match self.config.get(&self.path(key)).as_f64() {
            Some(0.0) => Ok(None),
            _ => self.number(key),
        }
    }

    fn required(&self, key: &str) -> Result<f64> {
        self.number(key)?
            .ok_or_else(|| self.config.lacks(&self.path(key)))
    }

    /// For settings that older configs keep at the top level.
    fn inherited(&self, key: &str) -> Result<Option<f64>> {
        let newer = self.config.positive(&format!("rope_parameters.{key}"))?;
        Ok(self.number(key)?.or(newer).or(self.config.positive(key)?))
    }

    fn original_context(&self, shape: &Shape) -> Result<f64> {
        let context = self.inherited("original_max_position_embeddings")?;
        Ok(context.unwrap_or(shape.context as f64))
    }
}

pub(super) fn read(config: &Json, shape: &Shape) -> Result<Rope> {
    let section = match config.get("rope_scaling").is_null() {
        true => "rope_parameters",
        false => "rope_scaling",
    };
    let settings = Settings { config, section };
    let fraction = settings.inherited("partial_rotary_factor")?.unwrap_or(1.0);
    ensure!(
        fraction == 1.0,
        Unsupported,
        "config.json: a 'partial_rotary_factor' of {fraction} cannot be converted"
    );
    let base = settings.inherited("rope_theta")?.unwrap_or(10_000.0);
    let mut keys = vec![("rope.freq_base", float(base))];
    let mut divisors = None;

    let kind = config.optional::<&str>(&settings.path("rope_type"))?;
    let kind = kind.or(config.optional(&settings.path("type"))?);
    ensure!(
        kind.is_some() || settings.number("factor")?.is_none(),
        Malformed,
        "config.json: '{section}' has a factor but no 'rope_type'"
    );
    match &*kind.unwrap_or("default").to_ascii_lowercase() {
        // Dynamic scaling begins only past the context length that the file declares.
        "default" | "dynamic" => {}
        "linear" => {
            keys.push(("rope.scaling.type", "linear".into()));
            keys.push(("rope.scaling.factor", float(settings.required("factor")?)));
        }
        "yarn" => keys.extend(yarn_keys(&settings, shape)?),
        "llama3" => divisors = Some(llama3_divisors(&settings, shape, base)?),
        other => {
            return Err(error!(
                Unsupported,
                "config.json: RoPE scaling of type {} cannot be converted",
                quoted(other)
            ));
        }
    }
    Ok(Rope { keys, divisors })
}

fn float(number: f64) -> Value {
    Value::F32(number as f32)
}

fn yarn_keys(settings: &Settings, shape: &Shape) -> Result<Vec<(&'static str, Value)>> {
    let original = settings.original_context(shape)?;
    let factor = settings.number("factor")?;
    let factor = factor.unwrap_or(shape.context as f64 / original);
    let mut keys = vec![
        ("rope.scaling.type", "yarn".into()),
        ("rope.scaling.factor", float(factor)),
        (
            "rope.scaling.original_context_length",
            Value::U32(original as u32),
        ),
    ];
    for (setting, key) in [
        ("beta_fast", "rope.scaling.yarn_beta_fast"),
        ("beta_slow", "rope.scaling.yarn_beta_slow"),
    ] {
        keys.extend(settings.nonzero(setting)?.map(|beta| (key, float(beta))));
    }
    let truncate = settings
        .config
        .optional::<bool>(&settings.path("truncate"))?;
    keys.extend(truncate.map(|flag| ("rope.scaling.yarn_truncate", flag.into())));

    // Transformers states the whole gain. GGUF states a multiple of the YaRN paper's.
    let gain = |weight: f64| 1.0 + 0.1 * weight * libm::log(factor.max(1.0));
    let weights = settings
        .nonzero("mscale")?
        .zip(settings.nonzero("mscale_all_dim")?);
    let stated = settings.number("attention_factor")?;
    let stated = stated.or(weights.map(|(weight, all)| gain(weight) / gain(all)));
    keys.extend(stated.map(|stated| ("rope.scaling.attn_factor", float(stated / gain(1.0)))));
    Ok(keys)
}

/// Llama 3 keeps fast rotations, slows the slow ones by `factor`, and blends those between.
fn llama3_divisors(settings: &Settings, shape: &Shape, base: f64) -> Result<Tensor> {
    let factor = settings.required("factor")?;
    let slow = settings.required("low_freq_factor")?;
    let fast = settings.required("high_freq_factor")?;
    let original = settings.original_context(shape)?;
    let pairs = shape.head_size / 2;
    let divisor = |pair: usize| {
        let turns = original * libm::pow(base, -(pair as f64) / pairs as f64) / TAU;
        if turns <= slow {
            factor
        } else if turns >= fast {
            1.0
        } else {
            let kept = (turns - slow) / (fast - slow);
            1.0 / (kept + (1.0 - kept) / factor)
        }
    };
    let bytes = (0..pairs).flat_map(|pair| (divisor(pair) as f32).to_le_bytes());
    Ok(Tensor {
        name: "rope_freqs.weight".into(),
        ty: TensorType::F32,
        dims: vec![pairs],
        data: bytes.collect::<Vec<_>>().into(),
    })
}
