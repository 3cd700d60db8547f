//! The small files of a model folder: settings, vocabularies and templates.

use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Error, Result, ensure, error, try_filled};
use crate::gguf::{LFS_POINTER_ADVICE, LFS_POINTER_START, quoted};
use crate::os::FileRange;

/// The largest published `tokenizer.json` files are about a quarter of this.
const MAX_FILE_SIZE: usize = 128 << 20;

pub(super) struct Folder {
    path: PathBuf,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let metadata = fs::metadata(path)
            .map_err(|cause| error!(Io, "{shown}: cannot open the folder: {cause}"))?;
        ensure!(
            metadata.is_dir(),
            InvalidArgument,
            "{shown}: this is a file; give the folder that holds config.json"
        );
        Ok(Self { path: path.into() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Refuses an output path that would replace one of the model's own files.
    pub fn check_not_an_input(&self, out: &Path) -> Result<()> {
        let is_input_kind = out.extension().is_some_and(|extension| {
            let kinds = ["safetensors", "json", "model", "jinja"];
            kinds
                .iter()
                .any(|kind| extension.eq_ignore_ascii_case(kind))
        });
        let target = fs::canonicalize(out).ok();
        let namesake = out.file_name().map(|name| self.path.join(name));
        let input = namesake.and_then(|path| fs::canonicalize(path).ok());
        ensure!(
            !(is_input_kind && target.is_some() && target == input),
            InvalidArgument,
            "{}: the output would replace one of the model's own files",
            out.display()
        );
        Ok(())
    }

    /// Opens `name`, if it is there and is more than a stand-in for the real file.
    pub fn file(&self, name: &str) -> Result<Option<FileRange>> {
        let path = self.path.join(name);
        if matches!(path.try_exists(), Ok(false)) {
            return Ok(None);
        }
        let about_file = |error: Error| error.about(path.display());
        let file = FileRange::open(&path).map_err(about_file)?;
        let start = &mut [0; LFS_POINTER_START.len()][..file.len().min(LFS_POINTER_START.len())];
        file.read_at(0, start).map_err(about_file)?;
        ensure!(
            start != LFS_POINTER_START,
            Malformed,
            "{}: this is {LFS_POINTER_ADVICE}",
            path.display()
        );
        Ok(Some(file))
    }

    pub fn bytes(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.file(name)? else {
            return Ok(None);
        };
        ensure!(
            file.len() <= MAX_FILE_SIZE,
            Unsupported,
            "{name} has {} bytes, and the limit is {MAX_FILE_SIZE}",
            file.len()
        );
        let mut bytes = try_filled(0, file.len(), name)?;
        file.read_at(0, &mut bytes)
            .map_err(|error| error.about(name))?;
        Ok(Some(bytes))
    }

    /// A text file as Python reads it, with `\n` for line ends, and with no byte order mark.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let Some(bytes) = self.bytes(name)? else {
            return Ok(None);
        };
        let text = str::from_utf8(&bytes)
            .map_err(|cause| error!(Malformed, "{name} is not UTF-8: {cause}"))?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Ok(Some(text.replace("\r\n", "\n")))
    }

    /// A JSON file that need not be an object.
    pub fn any_json(&self, name: &str) -> Result<Option<Json>> {
        let Some(text) = self.text(name)? else {
            return Ok(None);
        };
        let value = serde_json::from_str(&text)
            .map_err(|cause| error!(Malformed, "{name} is not valid JSON: {cause}"))?;
        let name = name.into();
        Ok(Some(Json { name, value }))
    }

    pub fn json(&self, name: &str) -> Result<Option<Json>> {
        let json = self.any_json(name)?;
        ensure!(
            json.as_ref().is_none_or(|json| json.value.is_object()),
            Malformed,
            "{name} is not a JSON object"
        );
        Ok(json)
    }

    /// A missing file reads as one with no settings.
    pub fn json_or_empty(&self, name: &str) -> Result<Json> {
        Ok(self.json(name)?.unwrap_or_else(|| Json {
            name: name.into(),
            value: Value::Null,
        }))
    }

    pub fn required_json(&self, name: &str) -> Result<Json> {
        self.json(name)?.ok_or_else(|| self.lacks(name))
    }

    pub fn lacks(&self, what: &str) -> Error {
        error!(Io, "{}: the folder has no {what}", self.path.display())
    }
}

/// Refuses a `path`, found in the file `source`, that leads out of the folder.
pub(super) fn check_inside(path: &str, source: &str) -> Result<()> {
    let mut steps = Path::new(path).components();
    ensure!(
        steps.all(|step| matches!(step, Component::Normal(_) | Component::CurDir)),
        Malformed,
        "{source} names {}, which is outside the folder",
        quoted(path)
    );
    Ok(())
}

/// A JSON file whose errors name the file and the setting. `null` counts as absent.
#[derive(Clone)]
pub(super) struct Json {
    name: String,
    pub value: Value,
}

impl Json {
    /// The value at a dotted `path`, such as `rope_scaling.factor`, or `null`.
    pub fn get(&self, path: &str) -> &Value {
        path.split('.').fold(&self.value, |value, key| &value[key])
    }

    pub fn optional<'a, T: Deserialize<'a>>(&'a self, path: &str) -> Result<Option<T>> {
        Option::deserialize(self.get(path))
            .map_err(|cause| error!(Malformed, "{}: '{path}': {cause}", self.name))
    }

    /// The whole file as a `T`.
    pub fn whole<'a, T: Deserialize<'a>>(&'a self) -> Result<Option<T>> {
        Option::deserialize(&self.value)
            .map_err(|cause| error!(Malformed, "{}: {cause}", self.name))
    }

    pub fn require<'a, T: Deserialize<'a>>(&'a self, path: &str) -> Result<T> {
        self.optional(path)?.ok_or_else(|| self.lacks(path))
    }

    /// A number that stays finite and above zero as an `f32`.
    pub fn positive(&self, path: &str) -> Result<Option<f64>> {
        let number = self.optional::<f64>(path)?;
        ensure!(
            number.is_none_or(|number| number > 0.0 && (number as f32).is_normal()),
            Malformed,
            "{}: '{path}' is {}, but should be a positive 32-bit number",
            self.name,
            self.get(path)
        );
        Ok(number)
    }

    /// A whole number from 1 that fits in GGUF's 32 bits. `4096.0` counts as whole.
    pub fn count(&self, path: &str) -> Result<Option<usize>> {
        let number = self.positive(path)?;
        ensure!(
            number.is_none_or(|number| f64::from(number as u32) == number),
            Malformed,
            "{}: '{path}' is {}, but should be a whole 32-bit number",
            self.name,
            self.get(path)
        );
        Ok(number.map(|number| number as usize))
    }

    /// A switch that is off unless the file says otherwise.
    pub fn flag(&self, path: &str) -> Result<bool> {
        Ok(self.optional(path)?.unwrap_or(false))
    }

    /// Refuses a setting that is present and is none of the values that GGUF can stand for.
    pub fn allow(&self, path: &str, allowed: &[Value]) -> Result<()> {
        let value = self.get(path);
        let is_same = |other: &Value| match (value.as_f64(), other.as_f64()) {
            (Some(number), Some(other)) => number == other,
            _ => value == other,
        };
        match value.is_null() || allowed.iter().any(is_same) {
            true => Ok(()),
            false => Err(self.cannot_hold(path)),
        }
    }

    pub fn cannot_hold(&self, path: &str) -> Error {
        let value = self.get(path).to_string();
        let shown = &value[..value.floor_char_boundary(80)];
        let more = if shown == value { "" } else { "..." };
        error!(
            Unsupported,
            "{}: '{path}' is {shown}{more}, which GGUF cannot hold for this model", self.name
        )
    }

    pub fn lacks(&self, path: &str) -> Error {
        error!(Malformed, "{}: '{path}' is missing", self.name)
    }
}
