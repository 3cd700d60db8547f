//! What every family is built around: a residual that starts as the embeddings and ends in a head
//! or a pooler.

use super::Loader;
use crate::error::{Result, ensure};
use crate::plan::{Affine, Combination, Input, Map, Op, Plan, PlanBuilder, Pooler, Value};

pub(super) struct Network<'a> {
    file: Loader<'a>,
    pub plan: PlanBuilder,
    /// The residual.
    pub x: Value,
    /// Whether a token sees only those before it.
    pub causal: bool,
}

impl<'a> Network<'a> {
    pub fn new(file: Loader<'a>) -> Result<Self> {
        // Before any layer, so that a reranker is refused as one.
        file.pooling()?;
        ensure!(
            file.gguf.metadata().get("prism.hadamard.version").is_none(),
            Unsupported,
            "weights that are stored under a Hadamard transform are not supported"
        );
        let width = file.size("embedding_length")?;
        let vocab_size = file.rows("token_embd", width)?;
        let (plan, x) = PlanBuilder::new(file.table("token_embd", width, vocab_size)?);
        let causal = file.optional("attention.causal")?.unwrap_or(true);
        Ok(Self {
            file,
            plan,
            x,
            causal,
        })
    }

    pub fn trained_len(&self) -> Result<usize> {
        self.file.size("context_length")
    }

    /// For layers that cannot look ahead.
    pub fn require_causal(&self) -> Result<()> {
        ensure!(
            self.causal,
            Unsupported,
            "bidirectional {} models are not supported",
            self.file.family
        );
        Ok(())
    }

    /// Applies the RMS norm called `name` to the whole of `value`.
    pub fn norm(&mut self, layer: Loader, name: &str, value: Value) -> Result<()> {
        self.plan
            .map(value, Map::Norm(layer.norm(name, value.width)?));
        Ok(())
    }

    /// Projects `input` to the residual's width.
    pub fn project(&mut self, layer: Loader, name: &str, input: Value) -> Result<Value> {
        let weights = layer.affine(name, input.width, self.x.width)?;
        let [out] = self.plan.linear(input.into(), [weights]);
        Ok(out)
    }

    pub fn add(&mut self, value: Value) {
        self.plan.combine(self.x, Combination::Add, value);
    }

    /// Adds a projection of `input` to the residual.
    pub fn add_projected(&mut self, layer: Loader, name: &str, input: Value) -> Result<()> {
        self.plan.push(Op::AddLinear {
            input: input.into(),
            weights: layer.affine(name, input.width, self.x.width)?,
            sum: self.x,
        });
        Ok(())
    }

    /// Ends with the RMS norm called `name`.
    pub fn finish(self, name: &str) -> Result<Plan> {
        let last = self.file.normed(self.x, name)?;
        self.finish_with(last)
    }

    pub fn finish_with(self, last: Input) -> Result<Plan> {
        let (file, pooler, trained_len) = (self.file, self.pooler()?, self.trained_len()?);
        let head = if self.causal && pooler.pooling.is_none() {
            Some(self.head()?)
        } else {
            file.ignore("output");
            None
        };
        Ok(Plan {
            head,
            logit_cap: file.number("final_logit_softcapping")?,
            pooler,
            ..self.plan.finish(last, trained_len)?
        })
    }

    /// A file with no head of its own uses its embeddings.
    fn head(&self) -> Result<Affine> {
        let embeddings = self.plan.embeddings();
        if self.file.has("output") {
            self.file
                .affine("output", embeddings.columns, embeddings.rows)
        } else {
            self.file.complete("output", embeddings.clone())
        }
    }

    fn pooler(&self) -> Result<Pooler> {
        let (mut dense, mut width) = (Vec::new(), self.x.width);
        // The names are those of the modules in sentence-transformers. A layer's key tells a
        // file that lost it from one that never had it.
        for name in ["dense_2", "dense_3"] {
            let rows = match self.file.optional_size(&format!("{name}_feat_out"))? {
                Some(rows) => rows,
                None if self.file.has(name) => self.file.rows(name, width)?,
                None => continue,
            };
            dense.push(self.file.affine(name, width, rows)?);
            width = rows;
        }
        let pooling = self.file.pooling()?;
        Ok(Pooler {
            pooling,
            dense,
            ..Pooler::default()
        })
    }
}
