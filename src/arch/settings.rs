//! Reads a family's keys, and bounds each.

use std::ops::RangeInclusive;

use super::loader::{Loader, MAX_SIZE};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::gguf::{FromValue, Value, quoted};
use crate::plan::{Pairing, Pooling, Rope, RopeScaling};

pub(super) const MAX_HEAD_LEN: usize = 4096;
const MAX_HEADS: usize = 1024;
const MAX_LAYERS: usize = 1024;
const DEFAULT_ROPE_BASE: f32 = 10_000.0;

impl<'a> Loader<'a> {
    pub fn key(self, key: &str) -> String {
        format!("{}.{key}", self.family)
    }

    /// A setting that is the same for every layer.
    pub fn optional<T: FromValue<'a>>(self, key: &str) -> Result<Option<T>> {
        self.gguf.metadata().optional(&self.key(key))
    }

    /// This layer's entry, if the setting is an array.
    fn entry(self, key: &str) -> Result<Option<usize>> {
        let key = self.key(key);
        let (Some(layer), Some(Value::Array(array))) = (self.layer, self.gguf.metadata().get(&key))
        else {
            return Ok(None);
        };
        let entry = match array.values().nth(layer).transpose()? {
            Some(Value::Bool(flag)) => Some(flag.into()),
            Some(other) => usize::from_value(&other),
            None => None,
        };
        ensure!(
            entry.is_some(),
            Malformed,
            "{key} is {array}, with no count or flag for layer {layer}"
        );
        Ok(entry)
    }

    /// This layer's flag, if the setting is an array.
    pub fn flag(self, key: &str) -> Result<Option<bool>> {
        Ok(self.entry(key)?.map(|entry| entry != 0))
    }

    /// A whole number within `range`. Without a default, the key must be there.
    pub fn integer(
        self,
        key: &str,
        default: Option<usize>,
        range: RangeInclusive<usize>,
    ) -> Result<usize> {
        let found = match self.entry(key)? {
            None => self.optional(key)?,
            entry => entry,
        };
        let key = self.key(key);
        let number = found
            .or(default)
            .ok_or_else(|| error!(Malformed, "key '{key}' is missing"))?;
        ensure!(
            range.contains(&number),
            Malformed,
            "{key} is {number}, outside {} to {}",
            range.start(),
            range.end()
        );
        Ok(number)
    }

    pub fn size(self, key: &str) -> Result<usize> {
        self.integer(key, None, 1..=MAX_SIZE)
    }

    pub fn head_count(self, key: &str) -> Result<usize> {
        self.integer(key, None, 1..=MAX_HEADS)
    }

    /// A size, unless it is absent or zero.
    pub fn optional_size(self, key: &str) -> Result<Option<usize>> {
        Ok(Some(self.integer(key, Some(0), 0..=MAX_SIZE)?).filter(|&size| size != 0))
    }

    /// A positive number. Writers use zero for a setting that they do not have.
    pub fn number(self, key: &str) -> Result<Option<f32>> {
        let number = self.optional(key)?.filter(|&number: &f32| number != 0.0);
        if let Some(number) = number {
            ensure!(
                number > 0.0 && number.is_finite(),
                Malformed,
                "{} must be positive, not {number}",
                self.key(key)
            );
        }
        Ok(number)
    }

    pub fn epsilon(self, key: &str) -> Result<f32> {
        self.gguf.metadata().require::<f32>(&self.key(key))?;
        Ok(self.number(key)?.unwrap_or(0.0))
    }

    /// The model's layers. A file may end with others that only draft later tokens.
    pub fn layers(self) -> Result<Vec<Self>> {
        let all = self.integer("block_count", None, 1..=MAX_LAYERS)?;
        let count = all - self.integer("nextn_predict_layers", Some(0), 0..=all - 1)?;
        self.ignore_layers(count..all);
        Ok((0..count).map(|index| self.in_layer(index)).collect())
    }

    /// Whether this layer ends a run of `period` layers. With a period of 0, none does.
    pub fn ends_period(self, period: usize) -> bool {
        (self.index() + 1).is_multiple_of(period)
    }

    /// The length of a key or a value, which by default divides the model's width between the heads.
    pub fn head_len(self, key: &str) -> Result<usize> {
        let share =
            self.size("embedding_length")? / self.in_layer(0).size("attention.head_count")?;
        self.integer(key, Some(share), 1..=MAX_HEAD_LEN)
    }

    pub fn pooling(self) -> Result<Option<Pooling>> {
        let kind: Option<i64> = self.optional("pooling_type")?;
        ensure!(
            kind != Some(4) && !self.has("cls.output"),
            Unsupported,
            "the model ranks or classifies texts, which is not supported"
        );
        match kind {
            None | Some(-1 | 0) => Ok(None),
            Some(1) => Ok(Some(Pooling::Mean)),
            Some(2) => Ok(Some(Pooling::First)),
            Some(3) => Ok(Some(Pooling::Last)),
            Some(other) => Err(error!(
                Unsupported,
                "{} is {other}, which is not supported",
                self.key("pooling_type")
            )),
        }
    }

    /// RoPE with no scaling, from the keys that end in `suffix`.
    pub fn plain_rope(self, pairing: Pairing, head_len: usize, suffix: &str) -> Result<Rope> {
        let turned = self.integer(
            &format!("rope.dimension_count{suffix}"),
            Some(head_len),
            1..=head_len,
        )?;
        ensure!(
            turned.is_multiple_of(2),
            Malformed,
            "RoPE turns pairs, but has {turned} dimensions"
        );
        Ok(Rope {
            pairs: turned / 2,
            pairing,
            base: self
                .number(&format!("rope.freq_base{suffix}"))?
                .unwrap_or(DEFAULT_ROPE_BASE),
            scaling: RopeScaling::None,
            factor: 1.0,
            original_len: self.size("context_length")?,
            fast_turns: self.number("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
            slow_turns: self.number("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
            whole_pairs: self.optional("rope.scaling.yarn_truncate")?.unwrap_or(true),
            gain: 1.0,
            sharpening: [1.0, 0.0],
            divisors: None,
            long_divisors: None,
        })
    }

    /// The model's RoPE, with its scaling.
    pub fn rope(self, pairing: Pairing) -> Result<Rope> {
        let plain = self.plain_rope(pairing, self.head_len("attention.key_length")?, "")?;
        let scaling = match self.optional("rope.scaling.type")?.unwrap_or("linear") {
            // LongRoPE's scaling is all in its divisors.
            "none" | "longrope" => RopeScaling::None,
            "linear" => RopeScaling::Linear,
            "yarn" => RopeScaling::Yarn,
            other => {
                return Err(error!(
                    Unsupported,
                    "unsupported RoPE scaling {}",
                    quoted(other)
                ));
            }
        };
        let divisors = |name| self.gains(name, plain.pairs).map(Some);
        let (divisors, long_divisors) =
            if self.has("rope_factors_short") || self.has("rope_factors_long") {
                (
                    divisors("rope_factors_short")?,
                    divisors("rope_factors_long")?,
                )
            } else {
                (
                    self.optional_vector("rope_freqs.weight", plain.pairs)?,
                    None,
                )
            };
        let rope = Rope {
            scaling,
            factor: self
                .number("rope.scaling.factor")?
                .or(self.number("rope.scale_linear")?)
                .unwrap_or(1.0),
            original_len: self
                .optional_size("rope.scaling.original_context_length")?
                .unwrap_or(plain.original_len),
            gain: self.number("rope.scaling.attn_factor")?.unwrap_or(1.0),
            divisors,
            long_divisors,
            ..plain
        };
        rope.check()
            .map_err(|error| Error::new(ErrorKind::Malformed, error.message()))?;
        Ok(rope)
    }
}
