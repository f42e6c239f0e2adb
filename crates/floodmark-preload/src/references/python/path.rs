//! Paths from a variable to an object, merged over like objects.
//!
//! A recording holds none of the program's data. So a key or an attribute is written only if it
//! is a literal in the program's code, and a key only if it is short and recurs too.

use std::fmt::Write;

use foldhash::{HashMap, HashSet};

use super::object::{Object, SafePoint};
use crate::memory::Fallible;

const MAX_PATHS: usize = 1 << 17;
const MAX_STEPS: u8 = 20;
/// A step that came this few steps ago is a link of a chain or a tree.
const MAX_PERIOD: usize = 4;
const MAX_KEY_BYTES: usize = 32;
const MAX_NAME_BYTES: usize = 80;

/// How one object refers to the next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Step<'a> {
    /// In a way that has no name, and is left out of the path.
    Hidden,
    /// `[*]`
    Item,
    /// `['key']`, by an interned string.
    Key(Object<'a>),
    /// `.name`, by an interned string that may be data.
    Attribute(Object<'a>),
    /// `.name`, by a string from compiled code or the name of a module.
    Name(Object<'a>),
    /// `.name`, by a position among the labels.
    Label(u32),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PathId(pub u32);

struct Node<'a> {
    parent: PathId,
    step: Step<'a>,
    steps: u8,
    /// Whether more than one object was reached by it.
    recurs: bool,
    /// Whether it stands for any number of further steps.
    is_collapsed: bool,
}

/// Path 0 is empty.
pub(super) struct Paths<'a> {
    nodes: Vec<Node<'a>>,
    ids: HashMap<(PathId, Step<'a>), PathId>,
    labels: Vec<&'a str>,
    label_ids: HashMap<(usize, usize), u32>,
}

impl<'a> Paths<'a> {
    pub fn new() -> Self {
        let (parent, step) = (PathId(0), Step::Hidden);
        let empty = Node { parent, step, steps: 0, recurs: false, is_collapsed: false };
        let (ids, labels, label_ids) = Default::default();
        Self { nodes: vec![empty], ids, labels, label_ids }
    }

    /// A step by the name of a member or a type, or by one of our own such as `<locals>`.
    #[inline]
    pub fn label(&mut self, label: &'a str) -> Step<'a> {
        let key = (label.as_ptr() as usize, label.len());
        let known = self.label_ids.get(&key).copied().or_else(|| {
            let id = self.labels.len() as u32;
            self.labels.try_add(label)?;
            self.label_ids.try_add((key, id)).map(|()| id)
        });
        known.map_or(Step::Hidden, Step::Label)
    }

    /// The nodes of a path, last first.
    fn back_from(&self, path: PathId) -> impl Iterator<Item = (PathId, &Node<'a>)> {
        let node = |id: PathId| Some((id, self.nodes.get(id.0 as usize).filter(|_| id.0 > 0)?));
        std::iter::successors(node(path), move |(_, last)| node(last.parent))
    }

    /// The path with one more step, unless there is no room for it.
    pub fn extend(&mut self, path: PathId, step: Step<'a>) -> Option<PathId> {
        if step == Step::Hidden {
            return Some(path);
        } else if let Some(&known) = self.ids.get(&(path, step)) {
            self.nodes.get_mut(known.0 as usize)?.recurs = true;
            return Some(known);
        }
        let steps = self.nodes.get(path.0 as usize)?.steps + 1;
        let recent = || self.back_from(path).take(MAX_PERIOD);
        let earlier = match step {
            _ if steps > MAX_STEPS => Some(path),
            Step::Item => {
                (recent().filter(|it| it.1.step == step).count() == MAX_PERIOD).then_some(path)
            }
            Step::Name(_) => None,
            _ => recent().find(|(_, node)| node.step == step).map(|(id, _)| id),
        };
        let id = match earlier {
            Some(earlier) => {
                self.nodes.get_mut(earlier.0 as usize)?.is_collapsed = true;
                earlier
            }
            None => {
                let id = Some(self.nodes.len()).filter(|&count| count < MAX_PATHS)?;
                let node = Node { parent: path, step, steps, recurs: false, is_collapsed: false };
                self.nodes.try_add(node).map(|()| PathId(id as u32))?
            }
        };
        self.ids.try_add(((path, step), id)).map(|()| id)
    }

    /// The strings in a path that are written only if they are literals in the code.
    pub fn redactable_names(&self, path: PathId) -> impl Iterator<Item = Object<'a>> {
        self.back_from(path).filter_map(|(_, node)| match node.step {
            Step::Key(name) | Step::Attribute(name) => Some(name),
            _ => None,
        })
    }

    /// The path, and each shorter one that it begins with.
    pub fn prefixes(&self, path: PathId) -> impl Iterator<Item = PathId> {
        self.back_from(path).map(|(id, _)| id)
    }

    /// Writes a path, with `*` for each name that is among the `redacted`.
    pub fn text(&self, at: SafePoint<'a>, path: PathId, redacted: &HashSet<Object<'a>>) -> String {
        let word = |name: Object<'a>, max_bytes: usize| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.<>".contains(c);
            at.text(name).filter(|it| it.len() <= max_bytes && it.chars().all(is_plain))
        };
        let literal = |name, max_bytes| word(name, max_bytes).filter(|_| !redacted.contains(&name));
        let mut text = String::new();
        for (_, node) in Vec::from_iter(self.back_from(path)).into_iter().rev() {
            let name = match node.step {
                Step::Key(key) => match literal(key, MAX_KEY_BYTES).filter(|_| node.recurs) {
                    Some(key) => write!(text, "['{key}']").ok().and(None),
                    None => write!(text, "[*]").ok().and(None),
                },
                Step::Item | Step::Hidden => write!(text, "[*]").ok().and(None),
                Step::Attribute(name) => literal(name, MAX_NAME_BYTES).or(Some("*")),
                Step::Name(name) => word(name, MAX_NAME_BYTES).or(Some("*")),
                Step::Label(id) => self.labels.get(id as usize).copied(),
            };
            let dot = if text.is_empty() { "" } else { "." };
            text.extend(name.into_iter().flat_map(|name| [dot, name]));
            text.extend(node.is_collapsed.then_some('…'));
        }
        text
    }
}
