use std::{cmp::Ordering, sync::Arc, time::Duration};

use deadpool_postgres::{ClientWrapper, Hook, HookError, Manager, Object, Pool, PoolError};
use serde::de::DeserializeOwned;
use tokio::{sync::OnceCell, time::timeout};
use tokio_postgres::{Row, types::ToSql};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    address::{Address, SILENCE, TeamSettings},
    error::TeamError,
    schema,
};

/// Enough that a lease is renewed while a large result is sent, and few enough for many machines on one server.
const CONNECTIONS: usize = 3;

/// Each statement is short and has an index for it, which the planner cannot know of a queue that fills and empties
/// between two analyses. The functions need to see what was committed while they waited for a lock.
const SESSION_SETTINGS: &str =
    "SET enable_seqscan = off; SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET default_transaction_isolation = 'read committed'";

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// A few connections, which are opened when they are needed and again when they are lost. Clones share them.
#[derive(Clone)]
pub struct Database {
    pub(crate) shared: Arc<Shared>,
    patience: Duration,
}

pub(crate) struct Shared {
    pub(crate) address: Address,
    pub(crate) tls: MakeRustlsConnect,
    pool: Pool,
    has_our_schema: OnceCell<()>,
}

impl Database {
    pub fn new(settings: &TeamSettings) -> Result<Self, TeamError> {
        let address = settings.address()?;
        let tls = address.tls()?;
        let set_up = Hook::async_fn(|connection: &mut ClientWrapper, _| {
            Box::pin(async {
                connection.batch_execute(SESSION_SETTINGS).await.map_err(HookError::Backend)
            })
        });
        let manager = Manager::new(address.config.clone(), tls.clone());
        let pool = Pool::builder(manager).max_size(CONNECTIONS).post_create(set_up);
        let pool = pool.build().map_err(|error| TeamError::Database(error.to_string()))?;
        Ok(Self {
            shared: Shared { address, tls, pool, has_our_schema: OnceCell::new() }.into(),
            patience: SILENCE,
        })
    }

    /// For statements that may have much to send or to read.
    pub fn patient(&self) -> Self {
        Self { patience: SILENCE * 30, ..self.clone() }
    }

    /// Runs one statement, whose rows each have one column of JSON as text.
    pub async fn fetch<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> Result<Vec<T>, TeamError> {
        let rows = self.query(sql, params).await?;
        let parse = |row: &Row| {
            let json: Option<&str> = row.try_get(0).map_err(|error| self.error(&error))?;
            Ok(serde_json::from_str(json.unwrap_or("null"))?)
        };
        rows.iter().map(parse).collect()
    }

    /// As [`fetch`](Self::fetch), for a statement that gives exactly one row.
    pub async fn fetch_one<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> Result<T, TeamError> {
        let row = self.fetch(sql, params).await?.pop();
        row.ok_or_else(|| TeamError::Database("a row is missing".into()))
    }

    pub async fn execute(&self, sql: &str, params: Params<'_>) -> Result<(), TeamError> {
        self.query(sql, params).await.map(drop)
    }

    pub(crate) async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, TeamError> {
        self.shared.has_our_schema.get_or_try_init(|| self.check_schema()).await?;
        self.query_any_schema(sql, params).await
    }

    pub(crate) async fn connection(&self) -> Result<Object, TeamError> {
        match timeout(SILENCE, self.shared.pool.get()).await.map_err(|_| self.silent())? {
            Ok(connection) => Ok(connection),
            Err(
                PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)),
            ) => Err(self.error(&error)),
            Err(error) => Err(TeamError::Database(error.to_string())),
        }
    }

    pub(crate) fn error(&self, error: &tokio_postgres::Error) -> TeamError {
        TeamError::of(error, &self.shared.address.place())
    }

    pub(crate) fn silent(&self) -> TeamError {
        TeamError::Unreachable {
            place: self.shared.address.place(),
            why: "it does not answer".into(),
        }
    }

    async fn query_any_schema(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, TeamError> {
        let mut lent = Lent(Some(self.connection().await?));
        let asked = async {
            let Some(connection) = &lent.0 else { return Ok(Vec::new()) };
            connection.query(&connection.prepare_cached(sql).await?, params).await
        };
        let answer = timeout(self.patience, asked).await.map_err(|_| self.silent())?;
        lent.0.take();
        answer.map_err(|error| self.error(&error))
    }

    async fn check_schema(&self) -> Result<(), TeamError> {
        let rows = self.query_any_schema(schema::VERSION_IN_USE, &[]).await?;
        let version: i32 = rows.first().and_then(|row| row.try_get(0).ok()).unwrap_or(0);
        match version.cmp(&schema::VERSION) {
            Ordering::Less => {
                Err(TeamError::NeedsInit("has a schema from an earlier version of Turnhouse"))
            }
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(TeamError::Newer),
        }
    }
}

/// A connection that still owes an answer. If it is dropped so, it is closed: its link may be dead, and would
/// hold up the next statement too.
struct Lent(Option<Object>);

impl Drop for Lent {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}
