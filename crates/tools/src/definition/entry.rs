//! From a built-in tool's type to what the engine runs.

use std::{marker::PhantomData, sync::Arc};

use futures_util::future::BoxFuture;
use serde_json::Value;
use turnhouse_engine::{
    CallId, RunningTurn,
    tool::{
        Definition, Footprint, Input, Outcome, Previewed, Registered, Reservation, Subject, Tool,
    },
};
use turnhouse_host::{HostError, Scope};
use turnhouse_protocol::extension::{ToolOutput, ToolSpec};
use turnhouse_workspace::{Target, Workspace};

use super::{
    built_in::{BuiltIn, Listing, ToolServices},
    schema,
};

/// A built-in tool's line in the registry.
pub(crate) struct Registration {
    pub(crate) name: &'static str,
    pub(crate) subject: Subject,
    pub(crate) inspects: bool,
    pub(crate) plans: bool,
    /// None if the tool leaves itself out of this listing.
    pub(crate) register: fn(&Listing<'_>, &Arc<ToolServices>) -> Option<Registered>,
}

impl Registration {
    pub(crate) const fn of<T: BuiltIn>() -> Self {
        Self {
            name: T::NAME,
            subject: T::SUBJECT,
            inspects: T::INSPECTS,
            plans: T::PLANS,
            register: register::<T>,
        }
    }
}

fn register<T: BuiltIn>(listing: &Listing<'_>, services: &Arc<ToolServices>) -> Option<Registered> {
    let mut spec = ToolSpec::new(T::NAME, T::DESCRIPTION, schema::of::<T>());
    spec.read_only = T::IS_READ_ONLY;
    let definition = Definition {
        spec: T::offer(spec, listing)?,
        runtime_name: T::NAME.to_owned(),
        extension: None,
        instructions: None,
        is_deferred: false,
        subject: T::SUBJECT,
        delegation: T::DELEGATION,
        is_remembered: T::IS_REMEMBERED,
    };
    let tool = Typed::<T> { services: services.clone(), input: PhantomData };
    Some(Registered::new(definition, tool))
}

/// Reads each call's JSON as a `T`, and passes it on.
struct Typed<T> {
    services: Arc<ToolServices>,
    input: PhantomData<fn() -> T>,
}

impl<T: BuiltIn> Tool for Typed<T> {
    fn refusal(&self, input: &Input, workspace: &Workspace) -> Option<String> {
        match parse::<T>(input) {
            Ok(input) => input.refusal(workspace),
            Err(error) => Some(invalid(&error)),
        }
    }

    fn footprint(&self, input: &Input, workspace: &Workspace) -> Footprint {
        parse::<T>(input).map_or(Footprint::Exclusive, |input| input.footprint(workspace))
    }

    fn target(&self, input: &Input, workspace: &Workspace) -> Option<Target> {
        parse::<T>(input).ok()?.target(workspace)
    }

    fn preview<'a>(
        &'a self,
        input: &'a Input,
        id: &'a CallId,
        turn: &'a RunningTurn,
    ) -> BoxFuture<'a, Previewed> {
        Box::pin(async {
            match parse::<T>(input) {
                Ok(input) => input.preview(id, turn).await,
                Err(error) => Ok(Err(invalid(&error))),
            }
        })
    }

    fn reserve<'a>(&'a self, _: Scope<'a>) -> BoxFuture<'a, Result<Reservation<'a>, HostError>> {
        let services = self.services.clone();
        let reservation = Reservation::new(None, |permit, call| {
            Box::pin(async move {
                permit.check(T::NAME).map_err(HostError::from)?;
                match parse::<T>(call.input) {
                    Ok(input) => input.run(permit, call, &services).await,
                    Err(error) => Ok(Outcome::Answered(ToolOutput::error(invalid(&error)))),
                }
            })
        });
        Box::pin(async { Ok(reservation) })
    }
}

/// JSON Schema takes `5.0` for an integer, and models write it so, but serde does not.
fn parse<T: BuiltIn>(input: &Input) -> serde_json::Result<T> {
    T::deserialize(input).or_else(|_| T::deserialize(with_integers(input.clone().into())))
}

fn with_integers(value: Value) -> Value {
    match value {
        Value::Number(number) => match number.as_f64() {
            Some(whole) if number.is_f64() && whole.fract() == 0.0 => (whole as i64).into(),
            _ => number.into(),
        },
        Value::Array(items) => items.into_iter().map(with_integers).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (name, with_integers(value))).collect()
        }
        other => other,
    }
}

fn invalid(error: &serde_json::Error) -> String {
    format!("The input is invalid: {error}.")
}
