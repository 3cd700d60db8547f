//! A model's `config.json`, reduced to the settings of its text model.

use std::ops::Deref;

use serde_json::Value;

use super::folder::{Folder, Json};
use crate::error::{Result, ensure, error};
use crate::gguf::quoted;

/// Far above any model's, and small enough that products of sizes do not overflow.
const MAX_SIZE: usize = 1 << 20;
const MAX_LAYERS: usize = 1024;

#[derive(Clone)]
pub(super) struct Config {
    json: Json,
    /// The transformers class that saved the model.
    pub class: String,
}

impl Deref for Config {
    type Target = Json;

    fn deref(&self) -> &Json {
        &self.json
    }
}

impl Config {
    pub fn read(folder: &Folder) -> Result<Self> {
        let mut json = folder.required_json("config.json")?;
        let classes: Vec<String> = json.require("architectures")?;
        let class = classes.into_iter().next();
        let class = class.ok_or_else(|| json.lacks("architectures"))?;
        if let Some(mut text) = json.optional::<serde_json::Map<_, _>>("text_config")? {
            // The wrapper knows the stop tokens. Either may be the one that ties the embeddings.
            let outer = json.value.as_object().into_iter().flatten();
            for (key, value) in outer.filter(|(_, value)| !value.is_null()) {
                let ties = key == "tie_word_embeddings" && *value == true;
                if ties || key.ends_with("_token_id") || !text.contains_key(key) {
                    text.insert(key.clone(), value.clone());
                }
            }
            json.value = text.into();
        }
        Ok(Self { json, class })
    }

    /// Adds what transformers assumes for settings that are left out. A `null` is a value of its
    /// own, except in place of a whole section.
    pub fn with_defaults(&self, defaults: Value) -> Self {
        let mut config = self.clone();
        if let (Value::Object(settings), Value::Object(defaults)) =
            (&mut config.json.value, defaults)
        {
            for (key, value) in defaults {
                let is_section = value.is_object();
                let setting = settings.entry(key).or_insert(value.clone());
                if is_section && setting.is_null() {
                    *setting = value;
                }
            }
        }
        config
    }

    /// Whether the class is a bare model, such as `Qwen3Model`, which gives vectors and no logits.
    pub fn is_headless(&self) -> bool {
        self.class.ends_with("Model")
    }

    /// The first of `keys` that is set, or else the last.
    pub fn spelling<'a>(&self, keys: [&'a str; 2]) -> &'a str {
        keys[usize::from(self.get(keys[0]).is_null())]
    }

    pub fn optional_size(&self, key: &str) -> Result<Option<usize>> {
        let size = self.count(key)?;
        size.map(|size| at_most(MAX_SIZE, key, size)).transpose()
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        self.optional_size(key)?.ok_or_else(|| self.lacks(key))
    }

    /// For a part that a model may do without.
    pub fn size_or_zero(&self, key: &str) -> Result<usize> {
        match self.get(key).as_f64() {
            Some(0.0) => Ok(0),
            _ => Ok(self.optional_size(key)?.unwrap_or(0)),
        }
    }

    pub fn required_count(&self, key: &str) -> Result<usize> {
        self.count(key)?.ok_or_else(|| self.lacks(key))
    }

    pub fn number(&self, key: &str) -> Result<f64> {
        self.positive(key)?.ok_or_else(|| self.lacks(key))
    }

    pub fn context(&self) -> Result<usize> {
        self.required_count("max_position_embeddings")
    }

    pub fn layers(&self) -> Result<usize> {
        let key = "num_hidden_layers";
        at_most(MAX_LAYERS, key, self.required_count(key)?)
    }

    /// The list `key`, if it is there, which has an entry for each layer.
    pub fn per_layer<'a, T: serde::Deserialize<'a>>(&'a self, key: &str) -> Result<Option<Vec<T>>> {
        let (list, layers) = (self.optional::<Vec<T>>(key)?, self.layers()?);
        let len = list.as_ref().map_or(layers, Vec::len);
        ensure!(
            len == layers,
            Malformed,
            "config.json: '{key}' has {len} entries, but the model has {layers} layers"
        );
        Ok(list)
    }

    /// Whether each layer is of `kind` and not full attention. Without `layer_types`, `usual` says.
    pub fn layers_of(&self, kind: &str, usual: impl Fn(usize) -> bool) -> Result<Vec<bool>> {
        let Some(types) = self.per_layer::<&str>("layer_types")? else {
            return Ok((0..self.layers()?).map(usual).collect());
        };
        let is_kind = |name| match name {
            "full_attention" => Ok(false),
            _ if name == kind => Ok(true),
            _ => Err(error!(
                Unsupported,
                "config.json: 'layer_types' has {}, which GGUF cannot hold for this model",
                quoted(name)
            )),
        };
        types.into_iter().map(is_kind).collect()
    }
}

/// The usual pattern of layers: true except for the last of every `period`.
pub(super) fn all_but_every(period: usize) -> impl Fn(usize) -> bool {
    move |layer| !(layer + 1).is_multiple_of(period)
}

fn at_most(limit: usize, key: &str, size: usize) -> Result<usize> {
    ensure!(
        size <= limit,
        Unsupported,
        "config.json: '{key}' is {size}, and the limit is {limit}"
    );
    Ok(size)
}
