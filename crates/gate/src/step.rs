use std::pin::Pin;

use turnhouse_home::Durability;
use turnhouse_protocol::TurnError;

/// The events that a turn has gathered since its last commit. The gate has them committed together
/// with its own record, so both are stored before there is a permit, at the cost of one sync.
pub trait Step: Send + Sync {
    /// Stores the events, in a commit that begins after this call.
    fn commit(
        &self,
        durability: Durability,
    ) -> Pin<Box<dyn Future<Output = Result<(), TurnError>> + Send + '_>>;
}
