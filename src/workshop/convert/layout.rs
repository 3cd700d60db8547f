//! What a model becomes in GGUF: its keys, and a rule for each tensor. Its settings alone decide it.

use super::edit::{Edit, Order, Values};
use crate::gguf::{Array, Metadata, Tensor, Value};
use crate::quant::TensorType;

/// Stands for an expert's number in a tensor's name.
pub(super) const EXPERT: char = '#';

#[derive(Default)]
pub(super) struct Layout {
    /// GGUF's name for the family.
    pub architecture: &'static str,
    /// Without the family's name in front.
    pub keys: Metadata,
    pub vocabulary: usize,
    /// Tensors that are computed from the settings.
    pub tables: Vec<Tensor>,
    pub rules: Vec<Rule>,
    /// The beginnings of the names of stored tensors that the model does not use.
    pub unneeded: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Never,
    IfStored,
    Always,
}

/// One tensor of the output.
pub(super) struct Rule {
    pub target: String,
    /// In PyTorch's order, the row length last.
    pub shape: Vec<usize>,
    /// What fills it, one after another.
    pub parts: Vec<Part>,
    /// How often the parts repeat: once for each expert.
    pub repeats: usize,
    /// What fills it in checkpoints that do not have the parts.
    pub alternative: Option<Part>,
    pub need: Need,
    /// A bias, which is as long as the first axis, and moves as the rows do.
    pub bias: Need,
    /// Whether it stays F32 in every file.
    pub exact: bool,
}

/// A stored tensor.
#[derive(Clone)]
pub(super) struct Part {
    /// Without the prefix of the text model, such as `model.`.
    pub source: String,
    pub shape: Vec<usize>,
    pub edit: Edit,
}

impl Layout {
    pub fn key(&mut self, key: &str, value: impl Into<Value>) {
        self.keys.set(key, value);
    }

    pub fn count(&mut self, key: &str, count: usize) {
        self.key(key, count as u32);
    }

    pub fn number(&mut self, key: &str, number: f64) {
        self.key(key, number as f32);
    }

    pub fn counts(&mut self, key: &str, counts: impl IntoIterator<Item = usize>) {
        let counts: Vec<_> = counts.into_iter().map(|count| count as i32).collect();
        self.key(key, Array::from_numbers(&counts));
    }

    pub fn flags(&mut self, key: &str, flags: &[bool]) {
        self.key(key, Array::from_numbers(flags));
    }

    pub fn table(&mut self, name: &str, values: Vec<f64>) {
        let bytes = values.iter().flat_map(|&x| (x as f32).to_le_bytes());
        self.tables.push(Tensor {
            name: format!("{name}.weight"),
            ty: TensorType::F32,
            dims: vec![values.len()],
            data: bytes.collect::<Vec<_>>().into(),
        });
    }

    /// For the tensors outside the layers.
    pub fn top(&mut self) -> Scope<'_> {
        self.scope(String::new(), String::new())
    }

    pub fn layer(&mut self, index: usize) -> Scope<'_> {
        self.scope(format!("layers.{index}."), format!("blk.{index}."))
    }

    pub fn scope(&mut self, source: String, target: String) -> Scope<'_> {
        Scope {
            layout: self,
            source,
            target,
        }
    }
}

/// Adds rules whose names share their beginnings.
pub(super) struct Scope<'a> {
    layout: &'a mut Layout,
    source: String,
    target: String,
}

impl Scope<'_> {
    /// The `.weight` of a module.
    pub fn weight(&mut self, source: &str, target: &str, shape: &[usize]) -> &mut Rule {
        let (source, target) = (format!("{source}.weight"), format!("{target}.weight"));
        self.tensor(&source, &target, shape)
    }

    pub fn tensor(&mut self, source: &str, target: &str, shape: &[usize]) -> &mut Rule {
        let part = self.part(source, shape);
        self.layout.rules.push_mut(Rule {
            target: format!("{}{target}", self.target),
            shape: shape.into(),
            parts: vec![part],
            repeats: 1,
            alternative: None,
            need: Need::Always,
            bias: Need::Never,
            exact: false,
        })
    }

    pub fn part(&self, source: &str, shape: &[usize]) -> Part {
        Part {
            source: format!("{}{source}", self.source),
            shape: shape.into(),
            edit: Edit::default(),
        }
    }

    pub fn unneeded(&mut self, start: &str) {
        self.layout.unneeded.push(format!("{}{start}", self.source));
    }
}

impl Rule {
    pub fn edit(&mut self) -> &mut Edit {
        &mut self.parts[0].edit
    }

    pub fn rows(&mut self, order: Order) -> &mut Self {
        self.edit().rows = order;
        self
    }

    pub fn values(&mut self, values: Values) -> &mut Self {
        self.edit().values = values;
        self
    }

    pub fn bias(&mut self, need: Need) -> &mut Self {
        self.bias = need;
        self
    }

    pub fn exact(&mut self) -> &mut Self {
        self.exact = true;
        self
    }

    pub fn becomes(&mut self, shape: &[usize]) -> &mut Self {
        self.shape = shape.into();
        self
    }

    pub fn or(&mut self, alternative: Part) -> &mut Self {
        self.alternative = Some(alternative);
        self
    }

    /// Stacks the matrices of `experts`.
    pub fn stacked(&mut self, experts: usize) -> &mut Self {
        self.shape.insert(0, experts);
        self.repeats = experts;
        self
    }
}
