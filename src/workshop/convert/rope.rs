//! Turns transformers' RoPE settings into GGUF's keys and its tables of divisors.

use std::f64::consts::TAU;

use super::config::Config;
use super::layout::Layout;
use crate::error::{Result, ensure, error};
use crate::gguf::quoted;

/// The kinds of scaling that keys alone describe. Dynamic scaling begins only past the context
/// length that the file declares, so it needs none.
pub(super) const KEYED: &[&str] = &["default", "dynamic", "linear", "yarn"];

/// The settings of one kind of layer.
pub(super) struct Rope<'a> {
    config: &'a Config,
    section: String,
    /// The top-level key that has the base, where the section does not.
    base_key: &'static str,
}

impl<'a> Rope<'a> {
    /// The settings of full attention: `rope_scaling` up to transformers 4, and `rope_parameters`
    /// from 5, which may have a part for each kind of layer.
    pub fn of(config: &'a Config) -> Self {
        let sections = [
            "rope_scaling.full_attention",
            "rope_scaling",
            "rope_parameters.full_attention",
        ];
        Self::first_of(config, &sections, "rope_parameters", "rope_theta")
    }

    /// The settings of Gemma's sliding layers.
    pub fn of_sliding(config: &'a Config) -> Self {
        let (older, newer) = (
            "rope_scaling.sliding_attention",
            "rope_parameters.sliding_attention",
        );
        Self::first_of(config, &[older], newer, "rope_local_base_freq")
    }

    fn first_of(config: &'a Config, sections: &[&str], last: &str, base_key: &'static str) -> Self {
        let section = sections.iter().find(|path| !config.get(path).is_null());
        Self {
            config,
            section: (*section.unwrap_or(&last)).to_owned(),
            base_key,
        }
    }

    fn path(&self, key: &str) -> String {
        format!("{}.{key}", self.section)
    }

    fn number(&self, key: &str) -> Result<Option<f64>> {
        self.config.positive(&self.path(key))
    }

    /// For settings where transformers takes 0 to mean absent.
    pub fn nonzero(&self, key: &str) -> Result<Option<f64>> {
        match self.config.get(&self.path(key)).as_f64() {
            Some(0.0) => Ok(None),
            _ => self.number(key),
        }
    }

    fn required(&self, key: &str) -> Result<f64> {
        self.number(key)?
            .ok_or_else(|| self.config.lacks(&self.path(key)))
    }

    /// A setting that a `rope_scaling` written over a newer config leaves where it was.
    fn inherited(&self, key: &str) -> Result<Option<f64>> {
        let newer = ["rope_parameters.full_attention", "rope_parameters"];
        let mut number = self.number(key)?;
        for section in newer.iter().filter(|_| self.section == "rope_scaling") {
            number = number.or(self.config.positive(&format!("{section}.{key}"))?);
        }
        Ok(number)
    }

    pub fn base(&self) -> Result<f64> {
        let older = self.config.positive(self.base_key)?;
        Ok(self.inherited("rope_theta")?.or(older).unwrap_or(10_000.0))
    }

    /// The share of each head that turns.
    fn fraction(&self) -> Result<f64> {
        let key = "partial_rotary_factor";
        let older = self.config.positive(key)?;
        Ok(self.inherited(key)?.or(older).unwrap_or(1.0))
    }

    /// How many values of a head turn, in a family that can leave some out.
    pub fn partial_len(&self, head_size: usize) -> Result<usize> {
        let fraction = self.fraction()?;
        let len = (head_size as f64 * fraction) as usize;
        ensure!(
            (1..=head_size).contains(&len) && len.is_multiple_of(2),
            Malformed,
            "config.json: a 'partial_rotary_factor' of {fraction} does not make whole pairs of a head of {head_size}"
        );
        Ok(len)
    }

    /// The same, in a family that cannot.
    pub fn whole_len(&self, head_size: usize) -> Result<usize> {
        let fraction = self.fraction()?;
        ensure!(
            fraction == 1.0,
            Unsupported,
            "config.json: GGUF cannot hold a 'partial_rotary_factor' of {fraction} for this model"
        );
        ensure!(
            head_size.is_multiple_of(2),
            Malformed,
            "config.json: the head size is {head_size}, but RoPE needs an even one"
        );
        Ok(head_size)
    }

    pub fn original_context(&self) -> Result<usize> {
        let key = "original_max_position_embeddings";
        let inner = self.config.count(&self.path(key))?;
        match self.config.count(key)?.or(inner) {
            Some(context) => Ok(context),
            None => self.config.context(),
        }
    }

    /// How many times longer the context is than the one of the first training.
    fn stretch(&self) -> Result<f64> {
        let implied = self.config.context()? as f64 / self.original_context()? as f64;
        Ok(self.number("factor")?.unwrap_or(implied))
    }

    /// The kind of scaling, which has to be one of `kinds`.
    pub fn kind(&self, kinds: &[&'static str]) -> Result<&'static str> {
        let section = &self.section;
        self.config.optional::<serde_json::Map<_, _>>(section)?;
        let kind = self.config.optional::<&str>(&self.path("rope_type"))?;
        let kind = kind.or(self.config.optional(&self.path("type"))?);
        ensure!(
            kind.is_some() || self.number("factor")?.is_none(),
            Malformed,
            "config.json: '{section}' has a factor but no 'rope_type'"
        );
        let kind = kind.unwrap_or("default");
        let known = kinds.iter().find(|known| known.eq_ignore_ascii_case(kind));
        known.copied().ok_or_else(|| {
            error!(
                Unsupported,
                "config.json: '{section}' is of type {}, and GGUF holds only {} for this model",
                quoted(kind),
                kinds.join(", ")
            )
        })
    }

    /// Describes the turning of `len` values of each head, scaled in one of `kinds` of ways.
    pub fn describe(&self, len: usize, kinds: &[&'static str], layout: &mut Layout) -> Result<()> {
        layout.count("rope.dimension_count", len);
        layout.number("rope.freq_base", self.base()?);
        match self.kind(kinds)? {
            "linear" => {
                layout.key("rope.scaling.type", "linear");
                layout.number("rope.scaling.factor", self.required("factor")?);
            }
            "yarn" => self.describe_yarn(layout)?,
            "llama3" => layout.table("rope_freqs", self.llama3_divisors(len / 2)?),
            _ => {}
        }
        Ok(())
    }

    fn describe_yarn(&self, layout: &mut Layout) -> Result<()> {
        layout.key("rope.scaling.type", "yarn");
        layout.number("rope.scaling.factor", self.stretch()?);
        self.describe_original_context(layout)?;
        for beta in ["beta_fast", "beta_slow"] {
            if let Some(value) = self.nonzero(beta)? {
                layout.number(&format!("rope.scaling.yarn_{beta}"), value);
            }
        }
        if let Some(truncate) = self.config.optional::<bool>(&self.path("truncate"))? {
            layout.key("rope.scaling.yarn_truncate", truncate);
        }
        self.correct_yarn_gain(self.yarn_gain(1.0)?, layout)
    }

    pub fn describe_original_context(&self, layout: &mut Layout) -> Result<()> {
        let context = self.original_context()?;
        layout.count("rope.scaling.original_context_length", context);
        Ok(())
    }

    /// The YaRN paper's gain has a `weight` of 1.
    pub fn yarn_gain(&self, weight: f64) -> Result<f64> {
        Ok(1.0 + 0.1 * weight * libm::log(self.stretch()?.max(1.0)))
    }

    /// What transformers multiplies the turned values by.
    pub fn stated_yarn_gain(&self) -> Result<f64> {
        let weights = self.nonzero("mscale")?.zip(self.nonzero("mscale_all_dim")?);
        let (weight, all) = weights.unwrap_or((1.0, 0.0));
        let derived = self.yarn_gain(weight)? / self.yarn_gain(all)?;
        Ok(self.number("attention_factor")?.unwrap_or(derived))
    }

    /// Transformers states the whole gain. GGUF states a multiple of the one that its other keys imply.
    pub fn correct_yarn_gain(&self, implied: f64, layout: &mut Layout) -> Result<()> {
        let key = "rope.scaling.attn_factor";
        layout.keys.remove(key);
        let multiple = self.stated_yarn_gain()? / implied;
        if multiple != 1.0 {
            layout.number(key, multiple);
        }
        Ok(())
    }

    /// LongRoPE lists one set of divisors for the original context, and one for longer ones.
    pub fn describe_long(&self, len: usize, layout: &mut Layout) -> Result<()> {
        for range in ["long", "short"] {
            let path = self.path(&format!("{range}_factor"));
            let divisors: Vec<f64> = self.config.require(&path)?;
            let is_usable = |&divisor: &f64| divisor > 0.0 && (divisor as f32).is_normal();
            ensure!(
                divisors.len() == len / 2 && divisors.iter().all(is_usable),
                Malformed,
                "config.json: '{path}' should be {} positive numbers",
                len / 2
            );
            layout.table(&format!("rope_factors_{range}"), divisors);
        }
        let original = self.original_context()?.max(2) as f64;
        let usual = (1.0 + libm::log(self.stretch()?.max(1.0)) / libm::log(original)).sqrt();
        let gain = self.number("attention_factor")?.unwrap_or(usual);
        layout.number("rope.scaling.attn_factor", gain);
        Ok(())
    }

    /// Gemma 4 turns only the first pairs. A vast divisor holds the others still.
    pub fn proportional_divisors(&self, head_size: usize) -> Result<Vec<f64>> {
        let turned = match self.kind(&["default", "proportional"])? {
            "default" => self.whole_len(head_size)?,
            _ => (head_size as f64 * self.fraction()?) as usize,
        };
        let factor = self.number("factor")?.unwrap_or(1.0);
        let divisor = |pair| if pair < turned / 2 { factor } else { 1e30 };
        Ok((0..head_size / 2).map(divisor).collect())
    }

    /// Llama 3 keeps fast rotations, slows the slow ones by `factor`, and blends those between.
    fn llama3_divisors(&self, pairs: usize) -> Result<Vec<f64>> {
        let factor = self.required("factor")?;
        let slow = self.required("low_freq_factor")?;
        let fast = self.required("high_freq_factor")?;
        let (base, original) = (self.base()?, self.original_context()? as f64);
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
        Ok((0..pairs).map(divisor).collect())
    }
}
