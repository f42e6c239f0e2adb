//! Builds the preloaded library, for the command to carry inside it.
//!
//! Stable Cargo cannot depend on a shared library, so this runs a second Cargo. The library is
//! optimised whatever the command's own profile, since it runs inside other people's programs.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(can_record)");
    // Set only on the platforms where the package is a dependency.
    let Some(package) = env::var_os("DEP_FLOODMARK_PRELOAD_DIR") else { return Ok(()) };
    let library = build_library(Path::new(&package))?;

    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(&library)?);
    println!("cargo::rustc-cfg=can_record");
    println!("cargo::rustc-env=FLOODMARK_PRELOAD_PATH={}", library.display());
    println!("cargo::rustc-env=FLOODMARK_PRELOAD_HASH={:016x}", hasher.finish());
    watch_sources(&library.with_extension("d"))
}

fn build_library(package: &Path) -> Result<PathBuf> {
    let target = env::var("TARGET")?;
    let target_dir = PathBuf::from(env::var("OUT_DIR")?).join("preload");
    let manifest = write_wrapper(package, &target_dir.join("wrapper"))?;

    write_lock(&manifest, &target)?;

    let mut cargo = Command::new(env::var("CARGO")?);
    // The outer Cargo has fetched every dependency, and may have been told to stay offline.
    cargo.args(["rustc", "--lib", "--release", "--offline", "--manifest-path"]).arg(&manifest);
    cargo.args(["--target", &target]).arg("--target-dir").arg(&target_dir);
    // Resolving a symbol lazily inside a hook would enter the loader at a bad moment.
    cargo.args(["--", "-Clink-arg=-Wl,-z,now,-z,nodelete,-z,defs", "-Cforce-unwind-tables=yes"]);
    for (setting, value) in [
        ("PANIC", "abort"),
        ("LTO", "fat"),
        ("CODEGEN_UNITS", "1"),
        ("OPT_LEVEL", "3"),
        ("DEBUG", "false"),
        ("STRIP", "debuginfo"),
    ] {
        cargo.env(format!("CARGO_PROFILE_RELEASE_{setting}"), value);
    }
    // Clippy, sanitizers and coverage are for the command, not for the programs that it records.
    for variable in ["RUSTC_WORKSPACE_WRAPPER", "CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS"] {
        cargo.env_remove(variable);
    }
    cargo.env("CARGO_BUILD_BUILD_DIR", &target_dir);
    if !cargo.status()?.success() {
        return Err("could not build floodmark-preload".into());
    }
    Ok(target_dir.join(target).join("release/libfloodmark_recorder.so"))
}

/// Uses the locked versions if they have been fetched. Without `--locked`, `cargo install` has
/// fetched others instead.
fn write_lock(manifest: &Path, target: &str) -> Result<()> {
    let (own, lock) =
        (PathBuf::from(env::var("CARGO_MANIFEST_DIR")?), manifest.with_extension("lock"));
    let locked = own.ancestors().take(3).find_map(|up| fs::read(up.join("Cargo.lock")).ok());
    fs::write(&lock, locked.unwrap_or_default())?;
    let mut fetch = Command::new(env::var("CARGO")?);
    fetch.args(["fetch", "--offline", "--target", target, "--manifest-path"]).arg(manifest);
    if !fetch.output()?.status.success() {
        fs::remove_file(lock)?;
    }
    Ok(())
}

/// Makes a package around the recorder's, so that nothing is written among its sources, and
/// returns its manifest.
fn write_wrapper(package: &Path, folder: &Path) -> Result<PathBuf> {
    let mut manifest = format!(
        r#"package = {{ name = "floodmark-recorder", edition = "2024" }}
lib = {{ path = "lib.rs", crate-type = ["cdylib"] }}
dependencies.floodmark-preload = {{ path = {}, features = ["interpose"] }}
workspace = {{}}
"#,
        quoted(package)?
    );
    // Once packaged, it names its siblings by version. Unpacked crates lie side by side.
    for name in ["floodmark-format", "floodmark-record"] {
        let sibling = package.with_file_name(format!("{name}-{}", env!("CARGO_PKG_VERSION")));
        if package.join("Cargo.toml.orig").exists()
            && let Some(path) = [sibling, package.with_file_name(name)].iter().find(|p| p.exists())
        {
            manifest += &format!("patch.crates-io.{name}.path = {}\n", quoted(path)?);
        }
    }
    fs::create_dir_all(folder)?;
    write_if_changed(&folder.join("lib.rs"), b"extern crate floodmark_preload;\n")?;
    write_if_changed(&folder.join("Cargo.toml"), manifest.as_bytes())?;
    Ok(folder.join("Cargo.toml"))
}

fn quoted(path: &Path) -> Result<String> {
    let path = path.to_str().ok_or("the recorder's sources lie at a path that is not UTF-8")?;
    Ok(format!("\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// Cargo goes by modification times.
fn write_if_changed(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).ok().as_deref() != Some(contents) {
        fs::write(path, contents)?;
    }
    Ok(())
}

/// Reruns this script when a source file listed in Cargo's dependency file changes.
fn watch_sources(dependency_file: &Path) -> Result<()> {
    let rule = fs::read_to_string(dependency_file)?.replace("\\ ", "\0");
    for source in rule.split_whitespace().skip(1).filter(|path| !path.ends_with("wrapper/lib.rs")) {
        println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
    }
    Ok(())
}
