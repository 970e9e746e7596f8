use turnhouse_protocol::{ErrorCode, TurnError};

/// Why a turn stopped short.
#[derive(Clone, Debug)]
pub enum Halt {
    Canceled,
    Failed(TurnError),
}

impl Halt {
    pub fn interrupted() -> Self {
        let message = "the daemon stopped before the turn ended; the session can go on from here";
        Self::Failed(TurnError::new(ErrorCode::Interrupted, message))
    }

    pub(crate) fn lease_ran_out() -> Self {
        let message =
            "the turn's lease ran out, so it was stopped; the session can go on from here";
        Self::Failed(TurnError::new(ErrorCode::Interrupted, message))
    }
}

impl<E: Into<TurnError>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
