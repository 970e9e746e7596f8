//! Where Turnhouse keeps its files, and how it reads and writes them.
//!
//! [`Home`] names every path, and [`Ownership`] keeps a home to one daemon. [`files`] makes private
//! files and replaces them atomically, and [`text`] reads what people have edited. The crate does
//! not know what any file means.
//!
//! Internal to Turnhouse: use `turnhouse-client` or `turnhouse-sdk`.

mod commit;
pub mod files;
mod layout;
pub mod logins;
mod ownership;
pub mod paths;
pub mod template;
pub mod text;

pub use commit::{Bell, Durability};
pub use layout::{Home, HomeError};
pub use ownership::Ownership;
