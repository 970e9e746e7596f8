pub(crate) mod audit;
pub(crate) mod catalogue;
pub(crate) mod daemon;
mod grant;
pub(crate) mod run;
pub(crate) mod session;
pub(crate) mod trust;
