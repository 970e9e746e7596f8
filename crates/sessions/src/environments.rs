//! Sessions' environments, which are never stored. One client's sessions share one copy.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use turnhouse_protocol::api::Environment;

use crate::error::SessionError;

const MAX_TOTAL_BYTES: usize = 32 * 1024 * 1024;

#[derive(Default)]
pub(crate) struct Environments(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    by_session: HashMap<String, Arc<Environment>>,
    /// Each distinct one, with how many sessions have it.
    users: HashMap<Arc<Environment>, usize>,
    bytes: usize,
}

impl Environments {
    pub(crate) fn get(&self, session_id: &str) -> Option<Arc<Environment>> {
        self.0.lock().by_session.get(session_id).cloned()
    }

    pub(crate) fn set(&self, session_id: &str, env: Environment) -> Result<(), SessionError> {
        let kept = &mut *self.0.lock();
        let env = match kept.users.get_key_value(&env) {
            Some((shared, _)) => shared.clone(),
            None if kept.bytes + size(&env) > MAX_TOTAL_BYTES => {
                return Err(SessionError::Busy(
                    "sessions with an env of their own (send it with each turn instead)",
                ));
            }
            None => {
                kept.bytes += size(&env);
                Arc::new(env)
            }
        };
        *kept.users.entry(env.clone()).or_default() += 1;
        kept.by_session.insert(session_id.to_owned(), env);
        Ok(())
    }

    pub(crate) fn remove(&self, session_id: &str) {
        let kept = &mut *self.0.lock();
        let Some(env) = kept.by_session.remove(session_id) else { return };
        match kept.users.get_mut(&env) {
            Some(users @ 2..) => *users -= 1,
            _ => {
                kept.users.remove(&env);
                kept.bytes -= size(&env);
            }
        }
    }
}

/// The memory that it takes, roughly.
pub fn size(env: &Environment) -> usize {
    env.iter().map(|(name, value)| name.len() + value.len() + 2 * size_of::<String>()).sum()
}
