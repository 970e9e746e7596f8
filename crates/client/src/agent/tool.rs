//! A function that a model can call.

use std::{fmt::Display, pin::Pin, sync::Arc};

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use turnhouse_protocol::api::ClientTool;

pub(super) type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// What the model is told of a call.
pub(super) struct Output {
    pub(super) text: String,
    pub(super) is_error: bool,
}

/// A function of the application's, offered as a tool.
#[derive(Clone)]
pub struct Tool {
    pub(super) spec: ClientTool,
    pub(super) run: Arc<dyn Fn(Map<String, Value>) -> Boxed<Output> + Send + Sync>,
}

impl Tool {
    /// The schema is that of the function's input. The model is sent a string as it is, any other
    /// result as JSON, and an error's message. At a timeout or a cancel, the future is dropped.
    pub fn new<I, O, E, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema,
        O: Serialize,
        E: Display,
        F: Future<Output = Result<O, E>> + Send + 'static,
    {
        let run = move |input: Map<String, Value>| -> Boxed<Output> {
            let called = serde_json::from_value(input.into()).map(&function);
            Box::pin(async move {
                let result = match called {
                    Ok(call) => call.await,
                    Err(error) => {
                        return Output::error(format_args!("the input is invalid: {error}"));
                    }
                };
                match result.map(serde_json::to_value) {
                    Ok(Ok(Value::String(text))) => Output { text, is_error: false },
                    Ok(Ok(json)) => Output { text: json.to_string(), is_error: false },
                    Ok(Err(error)) => Output::error(error),
                    Err(error) => Output::error(error),
                }
            })
        };
        Self { spec: ClientTool::new(name, description, schema_of::<I>()), run: Arc::new(run) }
    }

    /// Says that it changes nothing, so that it needs no approval and runs beside others.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.spec.read_only = true;
        self
    }
}

impl Output {
    pub(super) fn error(why: impl Display) -> Self {
        Self { text: why.to_string(), is_error: true }
    }
}

pub(super) fn schema_of<T: JsonSchema>() -> Map<String, Value> {
    schemars::schema_for!(T).as_object().cloned().unwrap_or_default()
}
