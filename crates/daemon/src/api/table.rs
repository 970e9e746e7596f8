//! jsonrpsee's method table, with typed params and results.

use std::sync::Arc;

use jsonrpsee::{
    core::{
        RegisterMethodError, SubscriptionResult,
        server::{Extensions, Methods, RpcModule, SubscriptionSink},
    },
    types::{ErrorObjectOwned, Params},
};
use turnhouse_protocol::Method;

use super::{caller::Caller, error::ApiError, validate};
use crate::daemon::Daemon;

/// It fails only if two methods have one name.
pub(super) type RegisterResult = Result<(), RegisterMethodError>;

pub(super) struct Table(RpcModule<Daemon>);

/// What serves a subscription that has been accepted.
pub(super) trait Feed: Send + 'static {
    /// An error ends the subscription with a last notification that says why.
    fn send_to(self, sink: SubscriptionSink) -> impl Future<Output = SubscriptionResult> + Send;
}

impl Table {
    pub(super) fn new(daemon: Arc<Daemon>) -> Self {
        Self(RpcModule::from_arc(daemon))
    }

    /// The type of the handler's params says which method it is.
    pub(super) fn method<M, Reply>(
        &mut self,
        handle: fn(Arc<Daemon>, M, Caller) -> Reply,
    ) -> RegisterResult
    where
        M: Method<Output: Clone + Send + 'static> + Send + 'static,
        Reply: Future<Output = Result<M::Output, ApiError>> + Send + 'static,
    {
        self.0.register_async_method(M::NAME, move |params, daemon, extensions| {
            let arguments = arguments(params, extensions);
            async move {
                let (params, caller) = arguments?;
                Ok::<_, ErrorObjectOwned>(handle(daemon, params, caller).await?)
            }
        })?;
        Ok(())
    }

    /// A subscription is accepted if `open` gives a feed. Its notifications are named `event`.
    pub(super) fn subscription<M, F, Opened>(
        &mut self,
        event: &'static str,
        unsubscribe: &'static str,
        open: fn(Arc<Daemon>, M, Caller) -> Opened,
    ) -> RegisterResult
    where
        M: Method + Send + 'static,
        F: Feed,
        Opened: Future<Output = Result<F, ApiError>> + Send + 'static,
    {
        self.0.register_subscription(
            M::NAME,
            event,
            unsubscribe,
            move |params, pending, daemon, extensions| {
                let arguments = arguments(params, extensions);
                // Boxed, so that its room is given back while the feed runs.
                let opened = Box::pin(async move {
                    let (params, caller) = arguments?;
                    open(daemon, params, caller).await
                });
                // jsonrpsee's task keeps room for this future several times over.
                Box::pin(async move {
                    match opened.await {
                        Ok(feed) => {
                            let sink = Box::pin(pending.accept()).await?;
                            feed.send_to(sink).await
                        }
                        Err(error) => {
                            Box::pin(pending.reject(error)).await;
                            Ok(())
                        }
                    }
                })
            },
        )?;
        Ok(())
    }

    pub(super) fn into_methods(self) -> Methods {
        self.0.into()
    }
}

fn arguments<M: Method>(
    params: Params<'_>,
    mut extensions: Extensions,
) -> Result<(M, Caller), ApiError> {
    Ok((validate::parse(&params)?, extensions.remove().ok_or(ApiError::Panicked)?))
}
