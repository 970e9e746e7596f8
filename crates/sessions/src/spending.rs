//! Sessions' totals. Each page of a session has them, and adding them up reads all of its endings.

use std::collections::VecDeque;

use parking_lot::Mutex;
use turnhouse_protocol::{Costs, Usage};
use turnhouse_store::{SessionRecord, Store, StoreError};

const KEPT: usize = 16;

/// The latest totals that were asked for, newest first.
#[derive(Default)]
pub(crate) struct Spending(Mutex<VecDeque<Totals>>);

struct Totals {
    session_id: String,
    last_seq: u64,
    spent: (Usage, Costs),
}

impl Spending {
    pub(crate) async fn of(
        &self,
        store: &Store,
        session: &SessionRecord,
    ) -> Result<(Usage, Costs), StoreError> {
        let is_current =
            |it: &&Totals| it.session_id == session.id && it.last_seq == session.last_seq;
        if let Some(totals) = self.0.lock().iter().find(is_current) {
            return Ok(totals.spent.clone());
        }
        let spent = store.spending(&session.id).await?;
        let mut kept = self.0.lock();
        kept.truncate(KEPT - 1);
        kept.push_front(Totals {
            session_id: session.id.clone(),
            last_seq: session.last_seq,
            spent: spent.clone(),
        });
        Ok(spent)
    }
}
