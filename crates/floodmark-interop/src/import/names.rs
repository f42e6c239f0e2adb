//! Function names as other tools leave them.

use std::sync::Arc;

/// A name that says something, demangled if it is Rust's.
pub(super) fn function(name: &str) -> Option<Arc<str>> {
    let name = known(name)?;
    let remangled = remangle(name);
    let demangled = rustc_demangle::try_demangle(remangled.as_deref().unwrap_or(name));
    Some(demangled.map_or_else(|_| name.into(), |name| format!("{name:#}").into()))
}

/// A name, unless it is a tool's way to say that there is none.
pub(super) fn known(name: &str) -> Option<&str> {
    Some(name).filter(|name| !matches!(*name, "" | "?" | "??" | "???"))
}

/// Undoes a C++ demangler's work on a Rust name, which leaves `$LT$` and a hash that changes
/// with each build.
fn remangle(name: &str) -> Option<String> {
    let (_, hash) = name.rsplit_once("::h")?;
    (hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| {
        let parts: String = name.split("::").map(|part| format!("{}{part}", part.len())).collect();
        format!("_ZN{parts}E")
    })
}

#[cfg(test)]
mod tests {
    use super::function;

    #[test]
    fn rust_names_are_demangled_and_others_kept() {
        let cases = [
            (
                "alloc::raw_vec::RawVec$LT$T$GT$::grow::h0123456789abcdef",
                "alloc::raw_vec::RawVec<T>::grow",
            ),
            ("_RNvCs1234_3app4main", "app::main"),
            ("ns::hash(int)", "ns::hash(int)"),
        ];
        for (name, expected) in cases {
            assert_eq!(function(name).as_deref(), Some(expected));
        }
        assert_eq!(function("???"), None);
    }
}
