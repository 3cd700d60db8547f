//! The modules of a sentence-transformers folder, which make one vector of a model's outputs.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::checkpoint::{Checkpoint, SINGLE_FILE};
use super::folder::{Folder, Json, check_inside};
use super::layout::Layout;
use crate::error::{Result, ensure, error};
use crate::gguf::quoted;

const MODULES_FILE: &str = "modules.json";

/// The values of `pooling_type`, with the older and the newer name of each.
const POOLINGS: [(u32, &str, &str); 3] = [
    (1, "pooling_mode_mean_tokens", "mean"),
    (2, "pooling_mode_cls_token", "cls"),
    (3, "pooling_mode_lasttoken", "lasttoken"),
];

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

pub(super) struct Modules {
    pooling: Json,
    /// The folders of the matrices that follow the pooling.
    dense: Vec<String>,
}

impl Modules {
    /// The modules of a folder that has them.
    pub fn read(folder: &Folder) -> Result<Option<Self>> {
        let Some(list) = folder.any_json(MODULES_FILE)? else {
            return Ok(None);
        };
        let modules: Vec<Module> = list.whole()?.unwrap_or_default();
        let mut kinds = Vec::new();
        for module in &modules {
            check_inside(&module.path, MODULES_FILE)?;
            kinds.push(module.class.rsplit('.').next().unwrap_or_default());
        }
        // Whoever asks for a vector says whether it is normalised.
        let steps = kinds.strip_suffix(&["Normalize"]).unwrap_or(&kinds);
        ensure!(
            matches!(
                steps,
                ["Transformer", "Pooling"] | ["Transformer", "Pooling", "Dense", "Dense"]
            ),
            Unsupported,
            "{MODULES_FILE}: GGUF cannot hold the modules {}; it holds Transformer, Pooling, EmbeddingGemma's two Dense, and Normalize",
            quoted(&kinds.join(", "))
        );
        Ok(Some(Self {
            pooling: folder.required_json(&format!("{}/config.json", modules[1].path))?,
            dense: modules[2..steps.len()]
                .iter()
                .map(|module| module.path.clone())
                .collect(),
        }))
    }

    pub fn pooling_type(&self) -> Result<u32> {
        let settings: Map<String, Value> = self.pooling.whole()?.unwrap_or_default();
        let switches = settings
            .iter()
            .filter(|(key, value)| key.starts_with("pooling_mode_") && **value == true);
        let modes: Vec<&str> = match self.pooling.get("pooling_mode") {
            Value::Null => switches.map(|(key, _)| key.as_str()).collect(),
            Value::String(mode) => vec![mode],
            _ => self.pooling.require("pooling_mode")?,
        };
        let known = POOLINGS
            .iter()
            .find(|(_, older, newer)| modes == [*older] || modes == [*newer]);
        known.map(|&(number, ..)| number).ok_or_else(|| {
            error!(
                Unsupported,
                "GGUF holds one pooling of mean, cls and lasttoken, and the folder asks for {}",
                quoted(&modes.join(", "))
            )
        })
    }

    /// Adds what follows the pooling, and what comes before the model, to its `layout`.
    pub fn describe(&self, folder: &Folder, layout: &mut Layout) -> Result<()> {
        self.describe_dense(folder, layout)?;
        let prompts = folder.json_or_empty("config_sentence_transformers.json")?;
        for (key, names) in [
            ("embedding.query_prefix", &["query"][..]),
            (
                "embedding.document_prefix",
                &["document", "passage", "corpus"],
            ),
        ] {
            let mut prefix = None;
            for name in names {
                let prompt = prompts.optional::<&str>(&format!("prompts.{name}"))?;
                prefix = prefix.or(prompt.filter(|prompt| !prompt.is_empty()));
            }
            if let Some(prefix) = prefix {
                self.pooling.allow("include_prompt", &[json!(true)])?;
                layout.key(key, prefix);
            }
        }
        if let Some(name) = prompts.optional::<&str>("default_prompt_name")? {
            log::warn!(
                "the prompt {} is not the default in GGUF: ask for it",
                quoted(name)
            );
        }

        let settings = folder.json_or_empty("sentence_bert_config.json")?;
        if !folder
            .json_or_empty("tokenizer_config.json")?
            .flag("do_lower_case")?
        {
            settings.allow("do_lower_case", &[json!(false)])?;
        }
        // BERT's context length is also the number of rows in its table of positions.
        if let Some(limit) = settings.count("max_seq_length")?
            && layout.architecture != "bert"
        {
            let trained: usize = layout.keys.require("context_length")?;
            layout.count("context_length", limit.min(trained));
        }
        Ok(())
    }

    fn describe_dense(&self, folder: &Folder, layout: &mut Layout) -> Result<()> {
        ensure!(
            self.dense.is_empty() || layout.architecture == "gemma-embedding",
            Unsupported,
            "{MODULES_FILE}: GGUF's {} family cannot hold Dense modules",
            layout.architecture
        );
        let width: usize = layout.keys.require("embedding_length")?;
        let mut inputs = width;
        for (path, name) in self.dense.iter().zip(["dense_2", "dense_3"]) {
            let config = folder.required_json(&format!("{path}/config.json"))?;
            // Left out, the activation is tanh.
            config.require::<&str>("activation_function")?;
            config.allow(
                "activation_function",
                &[json!("torch.nn.modules.linear.Identity")],
            )?;
            config.allow("bias", &[json!(false)])?;
            config.allow("use_residual", &[json!(false)])?;
            if name == "dense_3" {
                config.allow("out_features", &[json!(width)])?;
            }
            let outputs = config.count("out_features")?;
            let outputs = outputs.ok_or_else(|| config.lacks("out_features"))?;
            layout.count(&format!("{name}_feat_in"), inputs);
            layout.count(&format!("{name}_feat_out"), outputs);
            layout
                .top()
                .weight(&format!("{path}/linear"), name, &[outputs, inputs]);
            inputs = outputs;
        }
        Ok(())
    }

    /// Adds the Dense modules' tensors, each named after its folder.
    pub fn add_weights(&self, folder: &Folder, checkpoint: &mut Checkpoint) -> Result<()> {
        self.dense.iter().try_for_each(|path| {
            checkpoint.add_file(
                folder,
                &format!("{path}/{SINGLE_FILE}"),
                &format!("{path}/"),
            )
        })
    }
}
