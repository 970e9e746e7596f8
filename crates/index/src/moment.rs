//! The ends of a filter's time, as people write them.

use jiff::{Span, Timestamp, civil::DateTime, tz::TimeZone};

#[derive(Debug, thiserror::Error)]
#[error("give a day such as 2027-03-09, a time such as 2027-03-09T14:30, or a span such as 7d")]
pub struct NoMoment;

/// A day, a time, or a span back from now. It is in UTC unless it has an offset.
pub fn since(text: &str) -> Result<Timestamp, NoMoment> {
    moment(text, 0)
}

/// As [`since`], but a day stands for its end.
pub fn until(text: &str) -> Result<Timestamp, NoMoment> {
    moment(text, 1)
}

/// A day with no time stands for its start, `days_later` on.
fn moment(text: &str, days_later: i32) -> Result<Timestamp, NoMoment> {
    let in_utc = || {
        let days = if text.contains([':', 'T', ' ']) { 0 } else { days_later };
        TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?.checked_add(Span::new().days(days))?)
    };
    let ago = || {
        let now = TimeZone::UTC.to_datetime(Timestamp::now());
        TimeZone::UTC.to_timestamp(now.checked_sub(text.parse::<Span>()?.abs())?)
    };
    text.parse().or_else(|_| in_utc()).or_else(|_| ago()).map_err(|_| NoMoment)
}
