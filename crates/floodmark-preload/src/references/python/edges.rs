//! What each kind of object refers to, and by which name.
//!
//! Named edges come first. The collector's own traversal then adds whatever is left.

use floodmark_format::{Reach, RootKind, SearchExtent};

use super::classes::Shape;
use super::fields::{Instance, Locals};
use super::found::Found;
use super::layout::type_object::IS_TUPLE;
use super::object::{Object, Type};
use super::path::Step;
use super::walk::{EntryId, Walk};
use crate::memory::Fallible;

/// Of a larger container, only about `SAMPLE_ITEMS` are followed.
const MAX_ITEMS: usize = 16 << 10;
const SAMPLE_ITEMS: usize = 4 << 10;
/// The keys of a larger dictionary vary, and so do the attributes of a larger object.
const MAX_NAMED_KEYS: usize = 32;
const MAX_NAMED_ATTRIBUTES: usize = 512;
/// Any object with this many unnamed references is a collection.
const MIN_ITEMS: usize = 8;

impl<'a> Walk<'a> {
    pub fn expand(&mut self, entry: EntryId, object: Object<'a>) -> Option<()> {
        let class = self.classes.of(object.kind())?;
        let it = self.instance(object, &class);
        it.function_code().or(it.as_code()).and_then(|code| self.codes.try_add(code));
        self.add_attributes(entry, it);
        self.add_locals(entry, it);
        if let Some(table) = it.table() {
            self.found.count_table(self.owner(entry), table.1);
            Found::is_block(table.1).then(|| self.add_block(entry, Reach::Direct, table));
        }
        match class.shape {
            Shape::Type => return self.add_class(entry, object),
            Shape::Dict => return self.add_dict(entry, it),
            Shape::Array => self.add_array(entry, it),
            Shape::Tensor => self.add_tensor(entry, object),
            Shape::Extension => self.extensions.try_add((entry, object)),
            _ => None,
        };
        self.add_unnamed(entry, it)
    }

    fn add_attributes(&mut self, entry: EntryId, it: Instance<'a, '_>) -> Option<()> {
        for (name, value) in it.inline_attributes() {
            self.found.count_table(self.owner(entry), 2 * size_of::<usize>());
            self.add(entry, self.attribute(name), value);
        }
        if let Some(dict) = it.dict().filter(|dict| self.visited.insert(dict.address())) {
            self.add_namespace(entry, dict, it.class.shape == Shape::Module);
        }
        if it.closure().next().is_some() {
            let closure = self.labelled(entry, "<closure>")?;
            it.closure().for_each(|(name, cell)| _ = self.add(closure, Step::Name(name), cell));
        }
        for (name, value) in it.members().chain(it.known_fields()) {
            if !self.visited.contains(value.address()) {
                let step = self.paths.label(name);
                self.add(entry, step, value);
            }
        }
        Some(())
    }

    fn attribute(&self, name: Object<'a>) -> Step<'a> {
        if self.at.is_interned(name) { Step::Attribute(name) } else { Step::Item }
    }

    /// Follows the values of a `__dict__` as attributes of `entry`.
    pub fn add_namespace(
        &mut self,
        entry: EntryId,
        dict: Object<'a>,
        is_module: bool,
    ) -> Option<()> {
        let class = self.classes.of(dict.kind())?;
        let it = self.instance(dict, &class);
        if it.dict_len() > if is_module { MAX_ITEMS } else { MAX_NAMED_ATTRIBUTES } {
            let attributes = self.labelled(entry, "__dict__")?;
            return self.add_dict(attributes, it);
        }
        self.found.count_table(self.owner(entry), it.extent().1 + it.dict_len() * 16);
        for (name, value) in self.at.items(dict) {
            self.add(entry, self.attribute(name), value);
        }
        Some(())
    }

    fn add_class(&mut self, entry: EntryId, class: Object<'a>) -> Option<()> {
        let [dict, bases] = class.as_type()?.dict_and_bases();
        if let Some(dict) = dict.filter(|dict| self.visited.insert(dict.address())) {
            self.add_namespace(entry, dict, true);
        }
        self.at.tuple(bases).filter_map(Object::as_type).for_each(|base| _ = self.classes.of(base));
        // Its tuples of bases would otherwise seem to be held from outside.
        let mut tuples =
            |it: Object<'a>| it.kind().has_flag(IS_TUPLE) && self.visited.insert(it.address());
        class.traverse(|referent| _ = tuples(referent));
        Some(())
    }

    /// Follows the classes that have been met only through their instances or subclasses. Doing
    /// that sooner would lead from any object into all the libraries.
    pub fn walk_unnamed_classes(&mut self) -> Option<()> {
        let root = self.root(RootKind::Named)?;
        while let classes @ [_, ..] = &self.classes.take_new()[..] {
            for class in classes {
                let step = self.paths.label(class.name());
                self.add(root, step, class.0);
            }
            self.finish();
        }
        Some(())
    }

    /// Notes the code of the methods of the classes that were met and not followed.
    pub fn note_methods(&mut self) {
        let classes = self.classes.take_new().into_iter().flat_map(Type::base_chain);
        let dicts = classes.filter_map(|class| class.dict_and_bases()[0]);
        for dict in Vec::of_what_fits(dicts.filter(|it| self.visited.insert(it.address()))) {
            for (_, value) in self.at.items(dict) {
                let class = self.classes.of(value.kind());
                let code = class.and_then(|class| self.instance(value, &class).function_code());
                code.and_then(|code| self.codes.try_add(code));
            }
        }
    }

    /// Names the variables of a frame or a generator. Only those that it is seen to hold count.
    fn add_locals(&mut self, entry: EntryId, it: Instance<'a, '_>) -> Option<()> {
        let (locals, mut held) = (it.locals()?, Vec::new());
        it.object.traverse(|referent| _ = held.try_add(referent));
        let group = self.locals_of(entry, locals)?;
        for (name, address) in locals.variables() {
            if let Some(&value) = held.iter().find(|it| it.address() == address) {
                self.add(group, Step::Name(name), value);
            }
        }
        Some(())
    }

    /// The steps `function.<locals>`.
    pub fn locals_of(&mut self, parent: EntryId, locals: Locals<'a>) -> Option<EntryId> {
        self.codes.try_add(locals.code);
        let function = self.group(parent, Step::Name(locals.code.name()?))?;
        self.labelled(function, "<locals>")
    }

    /// Begins to follow a container of `len` items. Returns the entry that they hang from, and
    /// the distance between those that are followed.
    fn open(
        &mut self,
        entry: EntryId,
        it: Instance<'a, '_>,
        len: usize,
    ) -> Option<(EntryId, usize)> {
        // An odd stride meets both of each pair, where keys and values take turns.
        let stride = if len > MAX_ITEMS { (len / SAMPLE_ITEMS) | 1 } else { 1 };
        if stride > 1 {
            self.limit(SearchExtent::Sampled);
        }
        let owner = self.owner(entry);
        if !owner.is_worth_counting(len) {
            return Some((entry, stride));
        }
        let (path, items) = (self.path(entry)?, self.group(entry, Step::Hidden)?);
        let owner = self.found.open_container(path, owner, (len, stride), it.table())?;
        self.set_owner(items, owner);
        Some((items, stride))
    }

    fn add_dict(&mut self, entry: EntryId, it: Instance<'a, '_>) -> Option<()> {
        let len = it.dict_len();
        let ((items, stride), mut keys) = (self.open(entry, it, len)?, None);
        for (key, value) in self.at.items(it.object).step_by(stride) {
            let is_named = len <= MAX_NAMED_KEYS && self.at.is_interned(key);
            self.add(items, if is_named { Step::Key(key) } else { Step::Item }, value);
            if !is_named {
                keys = keys.or_else(|| self.labelled(items, "<keys>"));
                self.add(keys?, Step::Item, key);
            }
            self.has_budget().then_some(())?;
        }
        Some(())
    }

    fn add_array(&mut self, entry: EntryId, it: Instance<'a, '_>) -> Option<()> {
        let view = it.array()?;
        let base_class = view.base.and_then(|base| self.classes.of(base.kind()));
        let base =
            view.base.zip(base_class).and_then(|(it, class)| self.instance(it, &class).array());
        let owner = base.as_ref().filter(|base| base.owns_data).unwrap_or(&view);
        // A capsule hides the memory that it lends.
        let is_lent = view.base.is_some_and(|base| base.kind().name() == "PyCapsule");
        if owner.owns_data || is_lent {
            let [size, used] = [owner, &view].map(|it| it.items.saturating_mul(owner.stride));
            self.add_buffer(entry, Reach::Direct, (owner.data, size), used);
        }
        // A base that is followed would seem to be in use as a whole.
        if let Some(base) = view.base.filter(|_| !owner.owns_data || owner.holds_objects) {
            self.add(entry, Step::Hidden, base);
        }
        let len = if view.holds_objects && view.owns_data { view.items } else { return None };
        let (items, stride) = self.open(entry, it, len)?;
        for item in view.objects(self.at).step_by(stride) {
            self.add(items, Step::Item, item);
        }
        Some(())
    }

    fn add_unnamed(&mut self, mut entry: EntryId, it: Instance<'a, '_>) -> Option<()> {
        let (kind, shape) = (it.object.kind(), it.class.shape);
        let is_sequence =
            matches!(shape, Shape::List | Shape::Tuple | Shape::Set | Shape::LruCache);
        let mut len = 0;
        if is_sequence || shape == Shape::Extension {
            it.object.traverse(|_| len += 1);
        }
        let is_collection = is_sequence
            || (shape == Shape::Extension
                && (len >= MIN_ITEMS + it.class.members.len() || it.class.is_sized));
        if shape == Shape::LruCache {
            entry = self.labelled(entry, "<cache>")?;
        }
        let (items, stride) = if is_collection { self.open(entry, it, len)? } else { (entry, 1) };
        let mut index = 0;
        it.object.traverse(|referent| {
            index += 1;
            if referent != kind.0 && (stride == 1 || index % stride == 0) && self.has_budget() {
                // A cache's own dictionary adds the step for its items.
                let is_item =
                    is_collection && (shape != Shape::LruCache || referent.kind().name() != "dict");
                self.add(items, if is_item { Step::Item } else { Step::Hidden }, referent);
            }
        });
        Some(())
    }
}
