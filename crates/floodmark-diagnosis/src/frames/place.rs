//! A frame in a few words.

use std::fmt::{self, Display, Formatter};

use floodmark_format::Frame;

/// A function and its line, as short as they can be while still found in the source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The function without its parameters, or module plus offset for stripped code.
    pub function: String,
    /// `file:line`, or else the module.
    pub location: Option<String>,
}

impl Place {
    /// Shortens a frame.
    pub fn of(frame: &Frame) -> Self {
        let module = frame.module.as_deref().map(module_name);
        let module = module.as_deref();
        let source = frame.file.as_deref().map(|file| match frame.line {
            Some(line) => format!("{}:{line}", short_path(file)),
            None => short_path(file).to_owned(),
        });
        match (&frame.function, frame.offset) {
            (Some(function), _) => Self {
                function: without_parameters(function),
                location: source.or(module.map(str::to_owned)),
            },
            (None, Some(offset)) => Self {
                function: module.map_or(format!("{offset:#x}"), |m| format!("{m}+{offset:#x}")),
                location: source,
            },
            (None, None) => match (module, source) {
                (None, Some(source)) => Self { function: source, location: None },
                (_, location) => Self { function: module.unwrap_or("?").to_owned(), location },
            },
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.location {
            Some(location) => write!(f, "{} ({location})", self.function),
            None => f.write_str(&self.function),
        }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// The file's name, without Python's platform tag or the hash that a build tool added.
fn module_name(path: &str) -> String {
    let name = file_name(path);
    let (stem, rest) = name.split_at(name.find('.').unwrap_or(name.len()));
    let is_hash =
        |word: &str| [8, 16].contains(&word.len()) && u64::from_str_radix(word, 16).is_ok();
    let stem = stem.rsplit_once('-').filter(|(_, last)| is_hash(last)).map_or(stem, |(own, _)| own);
    [stem, if rest.starts_with(".cpython-") { ".so" } else { rest }].concat()
}

/// The file's name, with its folder where the name alone says nothing.
fn short_path(path: &str) -> &str {
    let name = file_name(path);
    if !matches!(name, "mod.rs" | "__init__.py") || name.len() == path.len() {
        return name;
    }
    let folder = file_name(&path[..path.len() - name.len() - 1]);
    &path[path.len() - name.len() - 1 - folder.len()..]
}

/// Drops generic arguments, parameter lists and return types, and the trait of `<Type as Trait>::method`.
fn without_parameters(function: &str) -> String {
    let is_python_name =
        function.starts_with('<') && function.ends_with('>') && !function.contains(':');
    if is_python_name || function.contains("operator") {
        return function.to_owned();
    }
    // Go writes a method as `package.(*Type).method`.
    if function.contains(".(*") {
        return function.replacen("(*", "", 1).replacen(").", ".", 1);
    }
    let function = function.replace("(anonymous namespace)::", "").replace("->", "→");
    let qualified = function.starts_with('<');
    let mut short = String::new();
    let mut depth = 0u32;
    for (at, c) in function.char_indices().skip(qualified.into()) {
        match c {
            // The name of a C++ template function begins with its return type.
            '(' if depth == 0 && function[..at].ends_with('>') => {
                let name_start = short.rfind(' ').map_or(0, |space| space + 1);
                short.replace_range(..name_start, "");
                depth += 1;
            }
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            ' ' if qualified && depth == 0 && function[at..].starts_with(" as ") => depth += 1,
            _ if depth == 0 => short.push(c),
            _ => {}
        }
    }
    let short = short.replace("::::", "::");
    let short = short.trim_end_matches(" const").trim_matches(':');
    if short.is_empty() { function } else { short.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_parameters() {
        let cases = [
            ("<a::Linear<T> as a::Module>::forward", "a::Linear::forward"),
            ("<a::Net>::step::<f32>", "a::Net::step"),
            ("map<f32, fn(f32) -> f32>", "map"),
            ("ns::Cache<int, long>::grow(unsigned long) const", "ns::Cache::grow"),
            ("unsigned long ns::Page::push<ns::Batch>(ns::Batch const&, int)", "ns::Page::push"),
            ("ns::View<int> ns::make<int>(unsigned long)", "ns::make"),
            ("<listcomp>", "<listcomp>"),
        ];
        for (function, expected) in cases {
            assert_eq!(without_parameters(function), expected);
        }
        let modules =
            ["/a/ort.cpython-311-x86_64-linux-gnu.so", "libblas-32a4b2a6.so.3", "kv-server"];
        assert_eq!(modules.map(module_name), ["ort.so", "libblas.so.3", "kv-server"]);
        assert_eq!(short_path("/src/cpu_backend/mod.rs"), "cpu_backend/mod.rs");
    }
}
