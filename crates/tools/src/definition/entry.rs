//! From a built-in tool's type to what the engine runs.

use std::{marker::PhantomData, sync::Arc};

use futures_util::future::BoxFuture;
use turnhouse_engine::tool::{
    Definition, Footprint, Input, Outcome, Registered, Reservation, Subject, Tool,
};
use turnhouse_host::{HostError, Scope};
use turnhouse_protocol::{
    ApprovalRequest,
    extension::{ToolOutput, ToolSpec},
};
use turnhouse_workspace::{Target, Workspace};

use super::{
    built_in::{BuiltIn, Listing, Services},
    schema,
};

/// A built-in tool's line in the registry.
pub(crate) struct Entry {
    pub(crate) name: &'static str,
    pub(crate) subject: Subject,
    pub(crate) inspects: bool,
    /// None if the tool leaves itself out of this listing.
    pub(crate) register: fn(&Listing<'_>, &Arc<Services>) -> Option<Registered>,
}

impl Entry {
    pub(crate) const fn of<T: BuiltIn>() -> Self {
        Self { name: T::NAME, subject: T::SUBJECT, inspects: T::INSPECTS, register: register::<T> }
    }
}

fn register<T: BuiltIn>(listing: &Listing<'_>, services: &Arc<Services>) -> Option<Registered> {
    let mut spec = ToolSpec::new(T::NAME, T::DESCRIPTION, schema::of::<T>());
    spec.read_only = T::IS_READ_ONLY;
    let definition = Definition {
        spec: T::offer(spec, listing)?,
        runtime_name: T::NAME.to_owned(),
        extension: None,
        subject: T::SUBJECT,
        delegation: T::DELEGATION,
        is_remembered: T::IS_REMEMBERED,
    };
    let tool = Typed::<T> { services: services.clone(), input: PhantomData };
    Some(Registered::new(definition, tool))
}

/// Reads each call's JSON as a `T`, and passes it on.
struct Typed<T> {
    services: Arc<Services>,
    input: PhantomData<fn() -> T>,
}

impl<T: BuiltIn> Tool for Typed<T> {
    fn refusal(&self, input: &Input, workspace: &Workspace) -> Option<String> {
        match T::deserialize(input) {
            Ok(input) => input.refusal(workspace),
            Err(error) => Some(invalid(&error)),
        }
    }

    fn footprint(&self, input: &Input, workspace: &Workspace) -> Footprint {
        T::deserialize(input).map_or(Footprint::Exclusive, |input| input.footprint(workspace))
    }

    fn target(&self, input: &Input, workspace: &Workspace) -> Option<Target> {
        T::deserialize(input).ok()?.target(workspace)
    }

    fn preview(&self, request: &mut ApprovalRequest, workspace: &Workspace) {
        T::preview(request, workspace);
    }

    fn reserve<'a>(&'a self, _: Scope<'a>) -> BoxFuture<'a, Result<Reservation<'a>, HostError>> {
        let services = self.services.clone();
        let reservation = Reservation::new(None, |permit, call| {
            Box::pin(async move {
                match T::deserialize(call.input) {
                    Ok(input) => input.run(permit, call, &services).await,
                    Err(error) => Ok(Outcome::Answered(ToolOutput::error(invalid(&error)))),
                }
            })
        });
        Box::pin(async { Ok(reservation) })
    }
}

/// The input has passed its schema, which allows a little more than the type: `1.0` as an integer.
fn invalid(error: &serde_json::Error) -> String {
    format!("The input is invalid: {error}.")
}
