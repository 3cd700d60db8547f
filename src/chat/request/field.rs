//! A value in a request, which knows its path for the sake of error messages.

use serde_json::{Map, Value};

use crate::error::{Error, Result, TryClone, error, excerpt, try_collect, try_string};

pub(super) struct Field<'a> {
    pub path: String,
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    pub fn new(path: impl Into<String>, value: &'a Value) -> Self {
        let path = path.into();
        Self { path, value }
    }

    pub fn must_be(&self, expected: &str) -> Error {
        let found = match self.value {
            Value::Null => "missing".into(),
            Value::Array(_) => "an array".into(),
            Value::Object(_) => "an object".into(),
            Value::String(text) => Value::from(excerpt(text)).to_string(),
            plain => plain.to_string(),
        };
        let path = &self.path;
        error!(
            InvalidArgument,
            "{path} must be {expected}, but is {found:.40}"
        )
    }

    /// A member of an object, which is null if there is none.
    pub fn member(&self, name: &str) -> Self {
        Self::new(format!("{}.{name:.40}", self.path), &self.value[name])
    }

    pub fn is_given(&self) -> bool {
        !self.value.is_null()
    }

    pub fn object(&self) -> Result<&'a Map<String, Value>> {
        self.value
            .as_object()
            .ok_or_else(|| self.must_be("an object"))
    }

    pub fn list<T>(&self, read: impl Fn(Field<'a>) -> Result<T>) -> Result<Vec<T>> {
        let items = self.value.as_array();
        let items = items.ok_or_else(|| self.must_be("an array"))?.iter();
        let read = |(index, item)| read(Self::new(format!("{}[{index}]", self.path), item));
        try_collect(items.enumerate().map(read), &self.path)
    }

    pub fn text(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.must_be("a string"))
    }

    /// A list of strings, or one string.
    pub fn texts(&self) -> Result<Vec<String>> {
        match self.value {
            Value::String(text) => Ok(vec![text.try_clone()?]),
            _ => self.list(|item| try_string(item.text()?)),
        }
    }

    pub fn flag(&self) -> Result<bool> {
        self.value
            .as_bool()
            .ok_or_else(|| self.must_be("true or false"))
    }

    pub fn number(&self) -> Result<f32> {
        let number = self.value.as_f64().map(|number| number as f32);
        let number = number.filter(|number| number.is_finite());
        number.ok_or_else(|| self.must_be("a number"))
    }

    /// Some languages write every number with a point.
    pub fn whole<T: TryFrom<i128>>(&self, expected: &str) -> Result<T> {
        let number = self.value.as_number().and_then(|number| {
            let float = number.as_f64().filter(|float| float.fract() == 0.0);
            number.as_i128().or(float.map(|float| float as i128))
        });
        let number = number.and_then(|number| number.try_into().ok());
        number.ok_or_else(|| self.must_be(expected))
    }

    pub fn count(&self) -> Result<usize> {
        self.whole("a whole number, 0 or more")
    }

    pub fn count_in(&self, least: u32, most: u32) -> Result<u32> {
        let expected = format!("a whole number from {least} to {most}");
        let count = Some(self.whole(&expected)?).filter(|count| (least..=most).contains(count));
        count.ok_or_else(|| self.must_be(&expected))
    }

    /// A count, or llama.cpp's -1 for none.
    pub fn limit(&self) -> Result<Option<usize>> {
        match self.value.as_f64() {
            Some(-1.0) => Ok(None),
            _ => self.whole("a whole number, or -1 for no limit").map(Some),
        }
    }

    pub fn one_of<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T> {
        let found = choices.iter().find(|(name, _)| self.value == name);
        found.map(|(_, choice)| choice.clone()).ok_or_else(|| {
            let names: Vec<_> = choices
                .iter()
                .map(|(name, _)| format!("{name:?}"))
                .collect();
            self.must_be(&format!("one of {}", names.join(", ")))
        })
    }
}
