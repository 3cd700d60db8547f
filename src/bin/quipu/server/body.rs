//! Reads a request's body within limits of size and time, and the fields that the server acts on.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{BodyDataStream, HttpBody};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::EXPECT;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use serde_json::{Map, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Server;
use super::failure::{Failure, Outcome};

/// About two million tokens.
const MAX_BYTES: usize = 8 << 20;
/// A parsed value can take a hundred times the room of its text.
const MAX_VALUES: usize = 1 << 19;
const BYTES_FOR_A_VALUE: usize = 64;
pub const MAX_BYTES_IN_ALL: usize = 16 * MAX_BYTES;
/// This much of a body does not count, so that large requests cannot keep ordinary ones out.
const FREE_BYTES: usize = 64 << 10;
const DISCARD_TIME: Duration = Duration::from_secs(5);

pub struct Body {
    bytes: Vec<u8>,
    share: OwnedSemaphorePermit,
}

/// Answers without reading the body.
pub fn refuse(request: Request, failure: Failure) -> Response {
    if !request.headers().contains_key(EXPECT) {
        discard(request.into_body().into_data_stream());
    }
    failure.into_response()
}

/// Many clients read no answer until they have sent everything, and closing early would lose it.
fn discard(mut chunks: BodyDataStream) {
    let drain = async move { while let Some(Ok(_)) = chunks.next().await {} };
    tokio::spawn(timeout(DISCARD_TIME, drain));
}

fn too_large() -> Failure {
    let message = format!("a request's body may have {} MiB at most", MAX_BYTES >> 20);
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message)
}

fn take(room: &Arc<Semaphore>, len: usize) -> Outcome<OwnedSemaphorePermit> {
    let share = Arc::clone(room).try_acquire_many_owned(len as u32);
    share.map_err(|_| Failure::unavailable("queue_full", "too many large requests at once"))
}

impl Body {
    pub async fn read(request: Request, server: &Server) -> Result<Self, Response> {
        if request.body().size_hint().lower() > MAX_BYTES as u64 {
            return Err(refuse(request, too_large()));
        }
        let (mut chunks, limit) = (
            request.into_body().into_data_stream(),
            server.args.timeout(),
        );
        let Ok(outcome) = timeout(limit, Self::collect(&mut chunks, &server.body_bytes)).await
        else {
            let message = format!("the body did not come within {} s", limit.as_secs());
            let failure = Failure::new(StatusCode::REQUEST_TIMEOUT, "timeout", message);
            return Err(failure.into_response());
        };
        outcome.map_err(|failure| {
            discard(chunks);
            failure.into_response()
        })
    }

    async fn collect(chunks: &mut BodyDataStream, room: &Arc<Semaphore>) -> Outcome<Self> {
        let mut body = Self {
            bytes: Vec::new(),
            share: take(room, 0)?,
        };
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|cause| Failure::invalid(format!("the body: {cause}")))?;
            let len = body.bytes.len() + chunk.len();
            if len > MAX_BYTES {
                return Err(too_large());
            }
            body.count_as(len)?;
            body.bytes.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn count_as(&mut self, len: usize) -> Outcome<()> {
        let more = len.saturating_sub(FREE_BYTES + self.share.num_permits());
        self.share.merge(take(self.share.semaphore(), more)?);
        Ok(())
    }

    pub fn parse(mut self) -> Outcome<Fields> {
        let values = quipu::count_json_values(&self.bytes);
        if values > MAX_VALUES {
            let message = format!("a request's body may have {MAX_VALUES} JSON values at most");
            return Err(Failure::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "body_too_large",
                message,
            ));
        }
        self.count_as(self.bytes.len() + values * BYTES_FOR_A_VALUE)?;
        let text = self.bytes.strip_prefix("\u{feff}".as_bytes());
        match serde_json::from_slice(text.unwrap_or(&self.bytes)) {
            Ok(Value::Object(fields)) => Ok(Fields {
                fields,
                _share: self.share,
            }),
            Ok(_) => Err(Failure::invalid("the body must be a JSON object")),
            Err(cause) => Err(Failure::invalid(format!(
                "the body is not valid JSON: {cause}"
            ))),
        }
    }
}

/// A null counts as missing. What the server does not take is left for the library.
pub struct Fields {
    fields: Map<String, Value>,
    _share: OwnedSemaphorePermit,
}

impl Fields {
    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.fields.swap_remove(name).filter(|it| !it.is_null())
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        self.fields.get_mut(name).filter(|it| !it.is_null())
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.fields.insert(name.into(), value.into());
    }

    pub fn require(&mut self, name: &'static str) -> Outcome<Value> {
        (self.take(name)).ok_or_else(|| Failure::field(name, "is missing"))
    }

    fn take_as<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Outcome<Option<T>> {
        let wrong = || Failure::field(name, &format!("must be {expected}"));
        (self.take(name).map(|value| read(&value).ok_or_else(wrong))).transpose()
    }

    pub fn flag(&mut self, name: &'static str) -> Outcome<Option<bool>> {
        self.take_as(name, "true or false", Value::as_bool)
    }

    pub fn text(&mut self, name: &'static str) -> Outcome<Option<String>> {
        self.take_as(name, "a string", |value| value.as_str().map(Into::into))
    }

    /// Some languages write every number with a point.
    pub fn count(&mut self, name: &'static str) -> Outcome<Option<usize>> {
        self.take_as(name, "a whole number, 0 or more", |value| {
            let is_count = |number: &f64| *number >= 0.0 && number.fract() == 0.0;
            Some(value.as_f64().filter(is_count)? as usize)
        })
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.fields).unwrap_or_default()
    }
}
