//! Whose code a frame is: the one rule by which every view finds the user's line.

use floodmark_format::{Frame, FrameKind};

/// How close a frame is to something that the user can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Allocators, containers and language runtimes: never the answer to "who?".
    Plumbing,
    /// A dependency, or code with no source lines.
    Library,
    /// Code with a source line outside every known home of dependencies, or in a Rust program's
    /// own crate.
    User,
}

const RUNTIME_MODULES: &[&str] = &[
    "libc.so",
    "libc-",
    "ld-linux",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libpthread",
    "libjemalloc",
    "libtcmalloc",
    "libmimalloc",
];

const GPU_DRIVER_MODULES: &[&str] =
    &["libcuda.so", "libcudart", "libamdhip64", "libvulkan.so", "libVkLayer", "libfloodmark-"];

/// Whether a module of this file name only passes on requests for device memory.
pub fn is_gpu_driver(module_name: &str) -> bool {
    GPU_DRIVER_MODULES.iter().any(|name| module_name.starts_with(name))
}

const RUNTIME_FILES: &[&str] = &[
    "/rustc/",
    "/rustlib/src/",
    "/rust/deps/",
    "/include/c++/",
    "/libstdc++-v3/",
    "crates/floodmark/src/",
];

const RUNTIME_FUNCTIONS: &[&str] = &[
    "alloc::",
    "core::",
    "std::",
    "hashbrown::",
    "backtrace::",
    "ash::",
    "floodmark::",
    "__rust",
    "__rdl_",
    "__gnu_cxx::",
    "operator new",
    "_PyMem_",
    "PyMem_",
    "_PyObject_Malloc",
    "PyObject_Malloc",
    "_PyObject_GC_",
    "PyType_GenericAlloc",
    "_PyType_Alloc",
    "gc_alloc",
    "c10::",
    "libcudart_static_",
    "torch::unwind::",
    "torch::CapturedTraceback",
];

/// Wrappers such as `xmalloc`, `g_realloc` and `sqlite3DbMallocRaw`, in lower case.
const WRAPPER_WORDS: &[&str] = &["malloc", "calloc", "realloc", "memalign"];

const DEPENDENCY_FILES: &[&str] = &[
    "/registry/src/",
    "/git/checkouts/",
    "site-packages",
    "dist-packages",
    "/lib/python",
    "\\lib\\",
    "\\Lib\\",
    "/usr/include/",
    "/third_party/",
    "/vendor/",
    "<frozen ",
];

/// Code that a framework wrote while the program ran.
const GENERATED_FILES: &[&str] =
    &["torchinductor_", "<eval_with_key", "__autograph_generated_file", "/.triton/cache/"];

impl Ownership {
    /// Judges a frame by its module, file and function.
    pub fn of(frame: &Frame) -> Self {
        let module = frame.module.as_deref().unwrap_or_default();
        let file = frame.file.as_deref().unwrap_or_default();
        let function = frame.function.as_deref().unwrap_or_default();
        let module_name = module.rsplit('/').next().unwrap_or(module);
        if matches!(frame.kind, FrameKind::Cut | FrameKind::Inferred)
            || function == "_start"
            || RUNTIME_MODULES.iter().any(|name| module_name.starts_with(name))
            || is_gpu_driver(module_name)
            || RUNTIME_FILES.iter().any(|part| file.contains(part))
            || (frame.kind != FrameKind::Python && is_runtime_function(function, file))
        {
            Self::Plumbing
        } else if let Some(ownership) = super::foreign::ownership(frame) {
            ownership
        } else if file.is_empty() && is_in_own_crate(function, module_name) {
            Self::User
        } else if file.is_empty()
            || frame.is_in_interpreter()
            || is_generated(file)
            || DEPENDENCY_FILES.iter().any(|part| file.contains(part) || module.contains(part))
        {
            // With line tables alone, an inlined Rust function is a bare `new` or `alloc`.
            let is_bare = frame.kind == FrameKind::Inlined
                && file.ends_with(".rs")
                && function.split_once('<').map_or(!function.contains("::"), |(name, _)| {
                    !name.is_empty() && !name.contains("::")
                });
            if is_bare { Self::Plumbing } else { Self::Library }
        } else {
            Self::User
        }
    }
}

/// Wherever its cache is, `torch.compile` names a file `c` and 51 characters of a hash.
fn is_generated(file: &str) -> bool {
    let stem = file.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default();
    let is_hash = stem.len() == 52
        && stem.starts_with('c')
        && stem.bytes().all(|c| c.is_ascii_alphanumeric());
    is_hash || GENERATED_FILES.iter().any(|part| file.contains(part))
}

/// Whether a Rust function is in the crate that its program is named after. That is all there is
/// to go by in a release build, which has no lines.
fn is_in_own_crate(function: &str, program: &str) -> bool {
    // Cargo ends the names of tests and benchmarks with a hash.
    let program =
        program.rsplit_once('-').filter(|(_, hash)| hash.len() == 16).map_or(program, |p| p.0);
    let name = function.trim_start_matches('<').split_once("::");
    name.is_some_and(|(name, _)| {
        name.chars().eq(program.chars().map(|c| if c == '-' { '_' } else { c }))
    })
}

fn is_runtime_function(function: &str, file: &str) -> bool {
    // `<core::X as my::Trait>::f` and `std::string my_function<T>()` are the user's, which only
    // their file can tell.
    let name = if file.is_empty() { function.trim_start_matches('<') } else { function };
    let name = name.split(['(', '<']).next().unwrap_or(name);
    let name =
        if name.contains("operator") { name } else { name.rsplit(' ').next().unwrap_or(name) };
    // The command shares the library's name, and its demo stands for a user's program.
    let is_demo = name.starts_with("floodmark::demo::");
    (RUNTIME_FUNCTIONS.iter().any(|prefix| name.starts_with(prefix)) && !is_demo)
        || is_wrapper(name)
}

/// Whether a function of this name only passes a request on to `malloc`.
pub fn is_wrapper(name: &str) -> bool {
    let own_name = name.rsplit("::").next().unwrap_or(name).to_ascii_lowercase();
    // "preallocate" is no wrapper of `realloc`.
    WRAPPER_WORDS.iter().any(|word| own_name.contains(word)) && !own_name.contains("allocat")
}

#[cfg(test)]
mod tests {
    use super::Ownership::{Library, Plumbing, User};
    use super::*;

    #[test]
    fn frames_are_judged_by_module_file_and_name() {
        let cases = [
            ("with_capacity<u8>", "/rustc/abc/library/alloc/src/vec/mod.rs", "/app", Plumbing),
            ("<alloc::vec::Vec<T> as core::clone::Clone>::clone", "", "/app", Plumbing),
            ("<alloc::vec::Vec<f32> as app::Zero>::zero", "src/main.rs", "/app", User),
            ("operator new(unsigned long)", "", "/usr/lib/libstdc++.so.6", Plumbing),
            ("std::string load<int>(int)", "/src/app.cpp", "/app", User),
            ("sqlite3Malloc", "", "/usr/lib/libsqlite3.so.0", Plumbing),
            ("sqlite3VdbeExec", "", "/usr/lib/libsqlite3.so.0", Library),
            ("<my_app::Net as burn::Module>::forward", "", "/t/release/my-app", User),
            ("my_app::grows", "", "/t/deps/my_app-0123456789abcdef", User),
            ("burn::Tensor::zeros", "", "/t/release/my-app", Library),
            ("preallocate", "/src/app.c", "/app", User),
            ("matmul", "/h/.cargo/registry/src/x/gemm-1/src/lib.rs", "/app", Library),
        ];
        for (function, file, module, expected) in cases {
            let frame = Frame {
                function: Some(function.into()),
                file: Some(file).filter(|file| !file.is_empty()).map(Into::into),
                module: Some(module.into()),
                ..Frame::new(FrameKind::Native)
            };
            assert_eq!(Ownership::of(&frame), expected, "{function}");
        }
    }
}
