//! Messages, tools and calls, and their JSON in the shape of OpenAI's chat completions.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::error::{
    Result, TryClone, ensure, error, excerpt, try_collect, try_format, try_join, try_string,
};

/// One turn of a conversation. Nothing in it becomes a special token or one of the template's
/// markers. It is serialized in the form of [`Self::to_json`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: usually `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What they say.
    pub content: String,
    /// What the assistant thought first. Most templates leave it out of earlier turns.
    #[serde(rename = "reasoning_content", skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// The calls that the assistant made.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The call that a `tool` message answers. If empty, results follow the order of the calls.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub tool_call_id: String,
}

/// A function that the model may call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tool {
    /// The name that calls use.
    pub name: String,
    /// Tells the model what the function does and when to use it.
    pub description: String,
    /// The JSON Schema of the arguments, which are an object. `Null` means that there are none.
    pub parameters: Value,
}

/// The model's request to run a [`Tool`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Pairs the call with its result.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The text of a JSON object.
    pub arguments: String,
}

impl Message {
    /// Makes a message.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            ..Self::default()
        }
    }

    /// The length of its texts, and one more for itself and for each call.
    pub(crate) fn bytes(&self) -> usize {
        let call = |call: &ToolCall| 1 + call.id.len() + call.name.len() + call.arguments.len();
        let texts = self.role.len() + self.content.len() + self.reasoning.len();
        1 + texts + self.tool_call_id.len() + self.tool_calls.iter().map(call).sum::<usize>()
    }

    /// Makes the message that answers a call.
    pub fn tool_result(tool_call_id: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            tool_call_id: tool_call_id.into(),
            ..Self::new("tool", content)
        }
    }

    /// Reads an item of a request's `messages`.
    pub fn from_json(json: &Value) -> Result<Self> {
        let fields = Fields::of(json, "")?;
        let calls = fields.list("tool_calls")?.iter().enumerate();
        let calls =
            calls.map(|(index, call)| ToolCall::read(call, &format!("tool_calls[{index}]")));
        let reasoning = match fields.get("reasoning_content") {
            Some(_) => "reasoning_content",
            None => "reasoning",
        };
        Ok(Self {
            role: fields.required_text("role")?,
            content: fields.content()?,
            reasoning: fields.text(reasoning)?,
            tool_calls: try_collect(calls, "a message's calls")?,
            tool_call_id: fields.text("tool_call_id")?,
        })
    }

    /// The form that [`Self::from_json`] reads.
    pub fn to_json(&self) -> Value {
        json!(self)
    }
}

impl TryClone for Message {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            role: self.role.try_clone()?,
            content: self.content.try_clone()?,
            reasoning: self.reasoning.try_clone()?,
            tool_calls: self.tool_calls.try_clone()?,
            tool_call_id: self.tool_call_id.try_clone()?,
        })
    }
}

impl Tool {
    /// Describes a function.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
        }
    }

    /// Reads an item of a request's `tools`, or the bare function that such an item holds.
    pub fn from_json(json: &Value) -> Result<Self> {
        let function = Fields::of(json, "")?.function()?;
        let parameters = function.get("parameters").unwrap_or(&Value::Null);
        ensure!(
            parameters.is_null() || parameters.is_object(),
            InvalidArgument,
            "{} must be a JSON Schema object",
            function.path_of("parameters")
        );
        Ok(Self {
            name: function.required_text("name")?,
            description: function.text("description")?,
            parameters: parameters.try_clone()?,
        })
    }

    /// The form that [`Self::from_json`] reads.
    pub fn to_json(&self) -> Value {
        let mut function = json!({"name": self.name, "description": self.description});
        if !self.parameters.is_null() {
            function["parameters"] = self.parameters.clone();
        }
        json!({"type": "function", "function": function})
    }
}

impl TryClone for Tool {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            name: self.name.try_clone()?,
            description: self.description.try_clone()?,
            parameters: self.parameters.try_clone()?,
        })
    }
}

impl ToolCall {
    /// Makes a call, for a history that the app keeps itself.
    pub fn new(
        id: impl Into<String>,
        name: impl Into<String>,
        arguments: impl Into<String>,
    ) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: arguments.into(),
        }
    }

    /// Reads an item of a message's `tool_calls`. The arguments may be an object or its text.
    pub fn from_json(json: &Value) -> Result<Self> {
        Self::read(json, "")
    }

    /// The form that [`Self::from_json`] reads.
    pub fn to_json(&self) -> Value {
        json!(self)
    }

    fn read(json: &Value, path: &str) -> Result<Self> {
        let fields = Fields::of(json, path)?;
        let id = fields.text("id")?;
        let function = fields.function()?;
        let arguments = match function.get("arguments") {
            Some(object @ Value::Object(_)) => try_format!("{object}")?,
            _ => function.text("arguments")?,
        };
        Ok(Self::new(id, function.required_text("name")?, arguments))
    }
}

impl TryClone for ToolCall {
    fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            id: self.id.try_clone()?,
            name: self.name.try_clone()?,
            arguments: self.arguments.try_clone()?,
        })
    }
}

impl Serialize for ToolCall {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Function<'a> {
            name: &'a str,
            arguments: &'a str,
        }
        #[derive(Serialize)]
        struct Call<'a> {
            id: &'a str,
            r#type: &'a str,
            function: Function<'a>,
        }
        let Self {
            id,
            name,
            arguments,
        } = self;
        let call = Call {
            id,
            r#type: "function",
            function: Function { name, arguments },
        };
        call.serialize(serializer)
    }
}

/// A JSON object, and where it lies for the sake of error messages.
struct Fields<'a> {
    fields: &'a Map<String, Value>,
    path: String,
}

impl<'a> Fields<'a> {
    fn of(json: &'a Value, path: &str) -> Result<Self> {
        let subject = if path.is_empty() { "it" } else { path };
        let fields = json.as_object();
        Ok(Self {
            fields: fields.ok_or_else(|| error!(InvalidArgument, "{subject} must be an object"))?,
            path: path.into(),
        })
    }

    fn path_of(&self, name: &str) -> String {
        match self.path.as_str() {
            "" => name.into(),
            path => format!("{path}.{name}"),
        }
    }

    fn get(&self, name: &str) -> Option<&'a Value> {
        self.fields.get(name).filter(|value| !value.is_null())
    }

    fn text(&self, name: &str) -> Result<String> {
        let text = self.get(name).map_or(Some(""), Value::as_str);
        let wrong = || error!(InvalidArgument, "{} must be a string", self.path_of(name));
        try_string(text.ok_or_else(wrong)?)
    }

    fn required_text(&self, name: &str) -> Result<String> {
        let text = self.text(name)?;
        ensure!(
            !text.is_empty(),
            InvalidArgument,
            "{} is missing or empty",
            self.path_of(name)
        );
        Ok(text)
    }

    fn list(&self, name: &str) -> Result<&'a [Value]> {
        match self.get(name) {
            None => Ok(&[]),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => Err(error!(
                InvalidArgument,
                "{} must be an array",
                self.path_of(name)
            )),
        }
    }

    fn function(self) -> Result<Self> {
        let kind = self.text("type")?;
        ensure!(
            matches!(kind.as_str(), "" | "function"),
            Unsupported,
            "{} is {:?}, and only \"function\" is supported",
            self.path_of("type"),
            excerpt(&kind)
        );
        match self.get("function") {
            Some(function) => Self::of(function, &self.path_of("function")),
            None => Ok(self),
        }
    }

    /// A string, or a list of text parts, which become lines.
    fn content(&self) -> Result<String> {
        let Some(Value::Array(parts)) = self.get("content") else {
            return self.text("content");
        };
        let texts = parts.iter().enumerate().map(|(index, part)| {
            let part = Self::of(part, &format!("content[{index}]"))?;
            let kind = part.required_text("type")?;
            ensure!(
                kind == "text",
                Unsupported,
                "{} is {:?}, and only \"text\" is supported",
                part.path_of("type"),
                excerpt(&kind)
            );
            part.text("text")
        });
        try_join(texts, "\n")
    }
}
