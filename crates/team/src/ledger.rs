//! The gate's way to the team's budgets.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep},
};
use turnhouse_gate::budget::{
    Charge, LedgerError, Share, SharedBudget, Standing, Standings, TeamLedger,
};
use turnhouse_home::Home;

use crate::{address::TeamSettings, database::Database, error::TeamError, member::Member};

/// A call waits this long for a database that is restarting.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// Past this, a settlement is given up, and its reservation stands.
const MAX_UNSETTLED: usize = 100_000;

pub(crate) struct Ledger {
    pub(crate) home: Home,
    pub(crate) settings: TeamSettings,
    member: OnceCell<Member>,
    /// What finished calls have taken, by the ids of their shares, until the database has it.
    unsettled: Mutex<HashMap<String, Charge>>,
}

impl Ledger {
    pub(crate) fn new(home: Home, settings: TeamSettings) -> Self {
        Self { home, settings, member: OnceCell::new(), unsettled: Mutex::default() }
    }

    /// It joins when it is first needed, since the daemon has to start with the database out of reach too.
    pub(crate) async fn member(&self) -> Result<&Member, TeamError> {
        self.member
            .get_or_try_init(async || {
                Member::join(&self.home, Database::new(&self.settings)?).await
            })
            .await
    }

    pub(crate) async fn flush(&self) -> Result<(), TeamError> {
        let charges = self.unsettled.lock().clone();
        if !charges.is_empty() {
            let Member { database, id, .. } = self.member().await?;
            database
                .execute(
                    "SELECT turnhouse.settle($1, $2::text::jsonb)",
                    &[id, &json!(charges).to_string()],
                )
                .await?;
            self.forget(&charges);
        }
        Ok(())
    }

    async fn try_to_reserve(
        &self,
        budgets: &[SharedBudget],
        share: &Share,
    ) -> Result<Vec<Standing>, TeamError> {
        let Member { database, id, .. } = self.member().await?;
        let charges = self.unsettled.lock().clone();
        let [budgets, share, settled] =
            [json!(budgets), json!(share), json!(charges)].map(|it| it.to_string());
        let sql =
            "SELECT turnhouse.reserve($1, $2::text::jsonb, $3::text::jsonb, $4::text::jsonb)::text";
        let standings = database.fetch_one(sql, &[id, &budgets, &share, &settled]).await?;
        self.forget(&charges);
        Ok(standings)
    }

    fn forget(&self, settled: &HashMap<String, Charge>) {
        self.unsettled.lock().retain(|id, _| !settled.contains_key(id));
    }
}

impl TeamLedger for Ledger {
    fn standings(&self, budgets: Vec<SharedBudget>) -> Standings<'_> {
        let read = async move {
            self.flush().await?;
            let sql =
                "SELECT turnhouse.standings($1::text::jsonb, (0, 0, 0)::turnhouse.charge)::text";
            self.member().await?.database.fetch_one(sql, &[&json!(budgets).to_string()]).await
        };
        Box::pin(async { read.await.map_err(for_the_gate) })
    }

    fn reserve(&self, budgets: Vec<SharedBudget>, share: Share) -> Standings<'_> {
        Box::pin(async move {
            let deadline = Instant::now() + PATIENCE;
            loop {
                match self.try_to_reserve(&budgets, &share).await {
                    Err(error) if error.is_passing() && Instant::now() < deadline => {
                        sleep(RETRY_AFTER).await
                    }
                    answer => return answer.map_err(for_the_gate),
                }
            }
        })
    }

    fn settle(&self, id: &str, charge: Charge) {
        let mut unsettled = self.unsettled.lock();
        if unsettled.len() < MAX_UNSETTLED {
            unsettled.insert(id.to_owned(), charge);
        }
    }
}

fn for_the_gate(error: TeamError) -> LedgerError {
    LedgerError { why: error.to_string(), is_passing: error.is_passing() }
}
