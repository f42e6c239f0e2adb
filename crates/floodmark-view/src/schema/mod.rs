//! The JSON of every answer. The page's TypeScript types are generated from these.
//!
//! Times are nanoseconds since the trace began or, in a process that is not `timed`, numbers of
//! events. An unknown figure is null. A `subject` is the number of a [`PoolSetInfo`].

/// Declares structs with a JSON form and, in tests, a TypeScript declaration.
macro_rules! json_structs {
    ($($(#[$meta:meta])* struct $name:ident $(<$generic:ident>)? {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
    })*) => {$(
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(test, derive(ts_rs::TS))]
        $(#[$meta])*
        pub(crate) struct $name $(<$generic>)? { $($(#[$field_meta])* pub $field: $type),* }
    )*};
}

mod compared;
mod external;
mod job;
mod offline;
mod overview;
#[cfg(test)]
mod typescript;
mod views;

pub(crate) use self::{compared::*, external::*, job::*, offline::*, overview::*, views::*};
