//! minijinja, set up as transformers sets up Jinja, inside limits.

use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{AutoEscape, Environment, State, Value};
use serde_json::Map;

use super::{checks, clock, costs, json, source, values};
use crate::error::{Error, ErrorKind, Result, error, try_string};
use crate::os::{DefaultFloatMode, panics};

pub(super) const MAX_OUTPUT_BYTES: usize = 16 << 20;

/// A unit of fuel pays for one instruction or 64 bytes of data. Published templates need a few
/// thousand, and more for each part of the input.
const BASE_FUEL: u64 = 1_000_000;
const MAX_FUEL: u64 = 16_000_000;

/// A loop costs one level and a macro call six.
const MAX_RECURSION: usize = 100;

/// minijinja recurses over syntax and over values. This holds the deepest that the limits here and
/// in `source` allow, whatever stack the host's thread has. Only the pages in use take memory.
const STACK_BYTES: usize = 128 << 20;

const NAME: &str = "chat";

#[derive(Debug)]
pub(super) struct Engine {
    environment: Environment<'static>,
}

/// Marks the error of `raise_exception`, with which a template rejects its input.
#[derive(Debug, thiserror::Error)]
#[error("raised by the template")]
struct Raised;

impl Engine {
    pub fn new(source: &str) -> Result<Self> {
        on_deep_stack(|| {
            let source = source::prepare(source)?;
            let compile = || {
                let mut environment = environment()?;
                environment.add_template_owned(NAME, source)?;
                Ok(Self { environment })
            };
            compile().map_err(explain)
        })
    }

    pub fn source(&self) -> Result<String> {
        let template = self.environment.get_template(NAME).map_err(explain)?;
        try_string(template.source())
    }

    pub fn render(&self, variables: &Map<String, serde_json::Value>) -> Result<String> {
        on_deep_stack(|| {
            let (context, fuel) = values::from_json(variables)?;
            let mut environment = self.environment.clone();
            environment.set_fuel(Some((BASE_FUEL + fuel).min(MAX_FUEL)));
            let template = environment.get_template(NAME).map_err(explain)?;
            let mut output = Output::default();
            match template.render_captured_to(context, &mut output) {
                Ok(_) => String::from_utf8(output.0)
                    .map_err(|_| error!(Internal, "the chat template's output is not UTF-8")),
                Err(error) => Err(explain(error)),
            }
        })
    }
}

fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()?,
    );
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(false);
    environment.set_recursion_limit(MAX_RECURSION);
    environment.set_unknown_method_callback(call_python_method);
    // These work without paying fuel, and none behaves as anything in Jinja does.
    environment.remove_global("debug");
    for filter in ["chain", "pprint", "zip"] {
        environment.remove_filter(filter);
    }

    costs::charge_filters(&mut environment);

    environment.add_global("tools", Value::from(()));
    environment.add_global("documents", Value::from(()));
    environment.add_global("add_generation_prompt", false);
    environment.add_function("strftime_now", clock::strftime_now);
    environment.add_function("raise_exception", |message: String| {
        Err::<Value, _>(values::invalid(message).with_source(Raised))
    });
    environment.add_filter("tojson", json::tojson);
    environment.add_filter(source::SNAPSHOT_FILTER, values::snapshot);
    environment.add_filter(checks::CHECK, values::check_size);
    environment.add_function(checks::CHECK, values::check_size);
    environment.add_filter(
        "format",
        |state: &mut State, format: &Value, arguments: Rest<ValueOrKwargs>| {
            let values: Vec<Value> = arguments
                .iter()
                .map(|argument| Value::clone(argument))
                .collect();
            values::pay_for_format(state, format.as_str().unwrap_or_default(), '%', &values)?;
            minijinja::filters::format(state, format, arguments)
        },
    );

    // Python's answers, where minijinja's differ.
    environment.add_test("iterable", |value: &Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    environment.add_test("sequence", |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Iterable | Map | Seq | String | Undefined)
    });
    Ok(environment)
}

fn call_python_method(
    state: &mut State,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, minijinja::Error> {
    // pycompat's `format` allocates before it pays, and `{:99999999999}` asks for 100 GB.
    if let (Some(format), "format") = (value.as_str(), method) {
        values::pay_for_format(state, format, '{', arguments)?;
    }
    costs::charge_method(state, value, method, arguments)?;
    minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
}

fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let work = || {
        let _floats = DefaultFloatMode::enter();
        // minijinja panics on some mistakes in a template, such as `loop.cycle()`.
        panics::catch(work)
            .map_err(|panic| error!(Malformed, "the chat template fails: {:.500}", panic.cause))?
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .name("quipu-template".into())
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work)
            .map_err(|error| {
                error!(
                    OutOfMemory,
                    "cannot start a thread for the chat template: {error}"
                )
            })?
            .join()
            .map_err(|_| error!(Internal, "the chat template's thread failed"))?
    })
}

fn explain(error: minijinja::Error) -> Error {
    let mut cause: &(dyn std::error::Error + 'static) = &error;
    let mut innermost = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
        innermost = deeper.downcast_ref().unwrap_or(innermost);
    }
    if cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::OutOfMemory) {
        return error!(
            OutOfMemory,
            "cannot allocate more memory for the chat template"
        );
    }
    let detail = innermost.detail().unwrap_or_default();
    let detail: String = detail
        .chars()
        .take(500)
        .map(|c| if c == '\n' { ' ' } else { c })
        .collect();
    if cause.is::<Raised>() {
        return error!(
            InvalidArgument,
            "the chat template rejects the request: {detail}"
        );
    }
    let reason = match innermost.kind() {
        minijinja::ErrorKind::OutOfFuel => format!(
            "it takes too many steps or too much memory: the limit is {BASE_FUEL} steps, and up to {MAX_FUEL} for a long input"
        ),
        minijinja::ErrorKind::WriteFailure => cause.to_string(),
        kind if detail.is_empty() => kind.to_string(),
        kind => format!("{kind}: {detail}"),
    };
    let line = innermost.line().or(error.line());
    let place = line
        .map(|line| format!(" at line {line}"))
        .unwrap_or_default();
    Error::new(
        ErrorKind::Malformed,
        format!("the chat template fails{place}: {reason}"),
    )
}

#[derive(Default)]
struct Output(Vec<u8>);

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::Error::other(format!(
                "its output is over {MAX_OUTPUT_BYTES} bytes"
            )));
        }
        self.0.try_reserve(bytes.len())?;
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
