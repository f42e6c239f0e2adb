//! What a trace holds, whatever it was read from.

mod catalog;
mod checkpoint;
mod event;
mod host;
mod ids;
mod native_path;
mod pool;
mod process;
mod search;
mod stacks;
mod summary;
mod tag;
mod trace;

pub use catalog::{Catalog, Problem};
pub use checkpoint::{
    Checkpoint, CheckpointFailure, CheckpointMapping, CheckpointPool, CheckpointSite, MaxSeries,
    Minimum, Quantity,
};
pub use event::{AccessMode, Allocation, Backing, Event, EventKind, Gauge, Outcome};
pub use host::{Charge, CopiedPages, HostSample, LimitKind, Member, ShmRefusal, ShmUse};
pub use ids::{FrameId, PoolId, ProcessId, StackId, TagId};
pub use native_path::{NativePath, NativeRoot};
pub use pool::{Coverage, Hidden, MemoryKind, Pool};
pub use process::{Ending, Process, signal_name};
pub use search::{
    Container, HolderRecord, Reach, RootKind, SampledBlock, Search, SearchExtent, SearchSubject,
};
pub use stacks::{Frame, FrameKind, Stacks};
pub use summary::{Amount, Summary, Totals};
pub use tag::{Role, Tag, Tags};
pub use trace::{EventSink, MemoryTrace, Trace};

/// Declares an enum whose variants have a number on disk and a name in reports.
macro_rules! coded_enum {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$variant_doc:meta])* $variant:ident = $code:literal $text:literal,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant = $code,)+
        }

        impl $name {
            /// Every variant, in order of its number.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name used in reports and JSON.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            /// The variant with this number, unless a later version added it.
            #[doc(hidden)]
            pub fn from_code(code: u64) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
use coded_enum;
