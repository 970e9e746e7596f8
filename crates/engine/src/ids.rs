//! The ids that the daemon passes around, each as a type of its own. On the wire they are strings.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use turnhouse_home::text::is_plain_word;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            /// Ids that are made here sort by age.
            pub fn generate() -> Self {
                uuid::Uuid::now_v7().to_string().into()
            }
        }

        impl From<String> for $name {
            fn from(id: String) -> Self {
                Self(id.into())
            }
        }

        impl From<&str> for $name {
            fn from(id: &str) -> Self {
                Self(id.into())
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.to_string()
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                self
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self)
            }
        }
    };
}

id!(SessionId);
id!(TurnId);
id!(
    /// Of a tool call. The model writes it, unless the call is a nested one.
    CallId
);

const MAX_IDENTIFIER_BYTES: usize = 64;

/// A name or an id, as a log may have it. The model wrote it, and could have put the conversation in
/// it, so anything but a plain word becomes `?`.
pub(crate) fn identifier(written: &str) -> &str {
    if is_plain_word(written, MAX_IDENTIFIER_BYTES, "_-.:") { written } else { "?" }
}
