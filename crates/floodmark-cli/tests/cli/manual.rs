//! The manual's reference and links are current. `validation/manual.py` runs its commands.

use std::fs;
use std::path::PathBuf;

use crate::support::{Sandbox, succeed, text};

fn page(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)
}

/// After changing a flag, run this with `UPDATE_REFERENCE=1`.
#[test]
fn the_reference_has_each_commands_help() {
    const START: &str = "\n## Commands\n";
    let sandbox = Sandbox::new();
    let help = |arguments: &[&str]| {
        text(&succeed(sandbox.floodmark(arguments).arg("--help").env("COLUMNS", "100")).stdout)
    };
    let overview = help(&[]);
    let listed = overview.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).unwrap();
    let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let section = |name| {
        let lines: Vec<_> = help(&[name]).lines().map(|line| line.trim_end().to_owned()).collect();
        format!("\n### `{name}`\n\n```text\n{}\n```\n", lines.join("\n"))
    };
    let sections: String = names.filter(|name| !["", "help"].contains(name)).map(section).collect();

    let path = page("docs/reference.md");
    let reference = fs::read_to_string(&path).unwrap();
    let (head, written) = reference.split_once(START).unwrap();
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        return fs::write(path, [head, START, &sections].concat()).unwrap();
    }
    assert_eq!(written, sections);
}

#[test]
fn every_page_is_listed_and_every_link_leads_somewhere() {
    let readme = fs::read_to_string(page("README.md")).unwrap();
    let mut pages = vec![page("README.md"), page("crates/floodmark-compat/README.md")];
    for entry in fs::read_dir(page("docs")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.ends_with(".md") {
            assert!(readme.contains(&format!("(docs/{name})")), "{name} is not in the README");
            pages.push(entry.path());
        }
    }
    for path in pages {
        let contents = fs::read_to_string(&path).unwrap();
        let links = contents.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{}: {link}", path.display());
            let has_anchor = || anchors(&fs::read_to_string(&target).unwrap()).any(|a| a == anchor);
            assert!(anchor.is_empty() || has_anchor(), "{}: {link}", path.display());
        }
    }
}

fn anchors(page: &str) -> impl Iterator<Item = String> {
    page.lines().filter(|line| line.starts_with('#')).map(|heading| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect()
    })
}
