//! The user's line, which stands for all the sites that it leads.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use floodmark_format::{Frame, FrameKind, Tag};

use crate::frames::{Ownership, Place};
use crate::stable::{self, Location, Origin};

/// Where blocks come from. It prints as its scope, label and leading frame.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// The innermost frame of the user's, or failing that of a library.
    pub lead: Option<Arc<Frame>>,
    /// The stack of its largest site, innermost first.
    pub stack: Vec<Arc<Frame>>,
    /// That site's tag.
    pub tag: Tag,
}

const PYTHON_ARENAS: &str = "Python's small objects";

impl Line {
    /// Stands for all of Python's arenas. The line that opens one says nothing of what fills it.
    pub fn python_arenas() -> Self {
        Self {
            tag: Tag { label: Some(PYTHON_ARENAS.to_owned()), ..Tag::default() },
            ..Self::default()
        }
    }

    /// Whether it is [`Line::python_arenas`].
    pub fn is_python_arenas(&self) -> bool {
        self.tag.label.as_deref() == Some(PYTHON_ARENAS)
    }

    /// Whether it is a line of Python.
    pub fn is_python(&self) -> bool {
        self.lead.as_ref().is_some_and(|frame| frame.kind == FrameKind::Python)
    }

    /// Whether it is a line of Rust.
    pub fn is_rust(&self) -> bool {
        self.lead
            .as_ref()
            .and_then(|frame| frame.file.as_ref())
            .is_some_and(|it| it.ends_with(".rs"))
    }

    /// Whether its leading frame is not that of the thread that allocated, and so is a guess.
    pub fn is_inferred(&self) -> bool {
        let mut inner = self.stack.iter().take_while(|&frame| Some(frame) != self.lead.as_ref());
        self.lead.is_some() && inner.any(|frame| frame.kind == FrameKind::Inferred)
    }

    /// Its leading frame, shortened.
    pub fn place(&self) -> Option<Place> {
        self.lead.as_deref().map(Place::of)
    }

    /// Equal for the sites of one line: their leading frame, and their names without counters.
    pub fn key(&self) -> (Option<Place>, [Option<String>; 2]) {
        let names = [&self.tag.scope, &self.tag.label];
        (self.place(), names.map(|name| Some(generic_name(name.as_ref()?).into_owned())))
    }

    /// Its leading frame, if that is the user's own.
    pub fn location(&self) -> Option<Location> {
        let frame = self.lead.as_deref().filter(|frame| Ownership::of(frame) == Ownership::User)?;
        Some(Location {
            file: text(&frame.file),
            line: frame.line,
            function: text(&frame.function),
        })
    }

    /// The operation, shape and type of its tensor: `aten::mm [8, 512] f32`.
    pub fn tensor(&self) -> Option<String> {
        let shape = self.tag.shape.as_ref().map(|shape| format!("{shape:?}"));
        let parts = [&self.tag.operation, &shape, &self.tag.dtype];
        let parts: Vec<&str> = parts.into_iter().filter_map(Option::as_deref).collect();
        (!parts.is_empty()).then(|| parts.join(" "))
    }

    /// Its largest site, as the library shows one.
    pub fn origin(&self) -> Origin {
        let Tag { scope, label, role, operation, shape, dtype, stream, .. } = self.tag.clone();
        let frame = |f: &Arc<Frame>| stable::Frame::new(text(&f.function), text(&f.file), f.line);
        let stack = self.stack.iter().map(frame).collect();
        Origin { scope, label, role, operation, shape, dtype, stream, stack }
    }
}

fn text(text: &Option<Arc<str>>) -> Option<String> {
    text.as_deref().map(str::to_owned)
}

impl From<&Origin> for Line {
    fn from(origin: &Origin) -> Self {
        let Origin { scope, label, role, operation, shape, dtype, stream, stack } = origin.clone();
        let frame = |stable::Frame { function, file, line }| {
            let (function, file) = (function.map(Into::into), file.map(Into::into));
            Arc::new(Frame { function, file, line, ..Frame::new(FrameKind::Named) })
        };
        let stack: Vec<_> = stack.into_iter().map(frame).collect();
        let first = |owner| stack.iter().find(|frame| Ownership::of(frame) == owner);
        let lead = first(Ownership::User).or(first(Ownership::Library)).or(stack.first()).cloned();
        let tag = Tag { scope, label, role, operation, shape, dtype, stream, ..Tag::default() };
        Self { lead, stack, tag }
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mark = if self.is_inferred() { " [inferred]" } else { "" };
        let place = self.place().map(|place| format!("{place}{mark}"));
        let words = [&self.tag.scope, &self.tag.label, &place];
        let words: Vec<&str> = words.into_iter().filter_map(Option::as_deref).collect();
        match words[..] {
            [] => f.pad("an unknown line"),
            _ => f.pad(&crate::printable(&words.join(", "))),
        }
    }
}

/// A scope or label with `*` for each counter or random part: `request-17` is `request-*`.
pub fn generic_name(name: &str) -> Cow<'_, str> {
    if !name.contains(|c: char| c.is_ascii_digit()) {
        return name.into();
    }
    let mut generic = String::new();
    for piece in name.split_inclusive(|c: char| !c.is_ascii_alphanumeric()) {
        let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_hex = word.len() >= 4 && word.chars().all(|c| c.is_ascii_hexdigit());
        if is_hex || stem.contains(|c: char| c.is_ascii_digit()) {
            generic.push('*');
        } else {
            generic.extend([stem, if stem == word { "" } else { "*" }]);
        }
        generic.push_str(&piece[word.len()..]);
    }
    generic.into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn counters_and_random_parts_are_masked() {
        for (name, generic) in [
            ("request-17", "request-*"),
            ("req17.decode", "req*.decode"),
            ("/dev/shm/torch_4242_3914_7 (deleted)", "/dev/shm/torch_*_*_* (deleted)"),
            ("job 3f2a9c1e-beef-4c0d", "job *-*-*"),
            ("GPT.head", "GPT.head"),
        ] {
            assert_eq!(super::generic_name(name), generic);
        }
    }
}
