//! The comparison of two runs.

use super::{External, LineName};

json_structs! {
    struct Diff { complete: bool, warnings: Vec<String>, pools: Vec<PoolChange> }

    /// It leads with the figure that changed most.
    struct PoolChange {
        name: String,
        program: Option<String>,
        rank: Option<u32>,
        old_pid: Option<u32>,
        new_pid: Option<u32>,
        only_in: Option<String>,
        #[serde(flatten)]
        lead: ChangedFigure,
        others: Vec<ChangedFigure>,
    }

    struct ChangedFigure {
        basis: External<String>,
        measure: Option<String>,
        old: Option<u64>,
        new: Option<u64>,
        scopes: Changes<ScopeName>,
        lines: Changes<LineName>,
    }

    struct ScopeName { scope: Option<String> }
    #[cfg_attr(test, ts(bound = "Name: ts_rs::TS"))]
    struct Changes<Name> { count: usize, rows: Vec<Change<Name>> }
    #[cfg_attr(test, ts(bound = "Name: ts_rs::TS"))]
    struct Change<Name> { name: Name, old: u64, new: u64 }
}
