//! What sites are called, their identities, and their stacks.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use floodmark_analysis::attribution::{Attributor, Ownership, Place};
use floodmark_format::{Catalog, FrameId, Pool, PoolId, StackId, Tag, TagId};
use foldhash::HashMap;
use indexmap::IndexSet;

use super::Memo;
use super::search::Words;
use crate::index::{Reader, SiteEntry};
use crate::key::Key;
use crate::query::Group;
use crate::schema::{Frame, LineName, Owner, SiteInfo, Stack, Stacks};
use crate::{Error, Result};

/// The names and keys that all processes of a file share, computed on first use.
pub struct FileNames<'a> {
    pub attributor: Attributor<'a>,
    pub(super) words: OnceLock<Words>,
    /// By stack.
    stack_keys: OnceLock<Vec<Key>>,
}

impl<'a> FileNames<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let (words, stack_keys) = Default::default();
        Self { attributor: Attributor::new(catalog), words, stack_keys }
    }

    fn stack_key(&self, stack: StackId) -> Key {
        let all = self.stack_keys.get_or_init(|| {
            let stacks = &self.attributor.catalog.stacks;
            let frames = Vec::from_iter(stacks.all_frames().iter().map(Key::of));
            let mut keys = Vec::with_capacity(stacks.count());
            for stack in (0..stacks.count() as u32).map(StackId) {
                let top = stacks.pop(stack);
                keys.push(Key::of(
                    top.map(|(callers, it)| (keys[callers.index()], frames[it.index()])),
                ));
            }
            keys
        });
        all[stack.index()]
    }
}

/// How each site is described.
pub struct Descriptions {
    places: IndexSet<Place>,
    all: Vec<Description>,
    /// Indexes `all`.
    of_site: Vec<u32>,
}

/// Shared by the sites that have the same description.
struct Description {
    /// The attributed line, which indexes `places`.
    place: Option<u32>,
    line_key: Key,
    source_key: Option<Key>,
}

pub struct SiteNames<'a> {
    pub reader: Reader<'a>,
    pub catalog: &'a Catalog,
    /// The process's pools, by position.
    pub pools: Vec<(PoolId, &'a Pool)>,
    pub file: &'a FileNames<'a>,
    pub attributor: &'a Attributor<'a>,
    pub memo: &'a Memo,
}

impl<'a> SiteNames<'a> {
    pub(super) fn entry(&self, site: u32) -> &'a SiteEntry {
        &self.reader.index.sites[site as usize]
    }

    pub(super) fn tag(&self, site: u32) -> &'a Tag {
        &self.catalog.tags[TagId(self.entry(site).tag)]
    }

    fn descriptions(&self) -> &'a Descriptions {
        self.memo.descriptions.get_or_init(|| self.describe_sites())
    }

    /// A number that is equal for the sites that [`SiteNames::describe`] describes alike.
    pub(super) fn description_number(&self, site: u32) -> u32 {
        self.descriptions().of_site[site as usize]
    }

    fn description(&self, site: u32) -> &'a Description {
        &self.descriptions().all[self.description_number(site) as usize]
    }

    /// The site's attributed line, with an id that is equal for equal lines.
    pub(super) fn attributed_line(&self, site: u32) -> Option<(u32, &'a Place)> {
        let place = self.description(site).place?;
        Some((place, &self.descriptions().places[place as usize]))
    }

    /// The identity of the row that a site is in.
    pub(super) fn key(&self, site: u32, group: Group) -> Key {
        let line = self.description(site).line_key;
        match group {
            Group::Line => line,
            Group::Stack => Key::of((line, self.file.stack_key(StackId(self.entry(site).stack)))),
        }
    }

    /// The identity of a site's line of source or, without one, of its row.
    pub(super) fn widest_key(&self, site: u32) -> Key {
        let description = self.description(site);
        description.source_key.unwrap_or(description.line_key)
    }

    /// Every identity that chooses a site.
    pub(super) fn keys(&self, site: u32) -> [Key; 3] {
        [self.key(site, Group::Line), self.key(site, Group::Stack), self.widest_key(site)]
    }

    fn describe_sites(&self) -> Descriptions {
        let (mut places, mut all) = (IndexSet::new(), Vec::new());
        let (mut by_frame, mut numbers) = (HashMap::default(), HashMap::default());
        let mut functions = IndexSet::new();
        let number = |site: &SiteEntry| {
            let frames = self.attributor.key_frames(StackId(site.stack));
            let [lead, within] = [frames.lead, frames.within].map(|frame| {
                Some(*by_frame.entry(frame?).or_insert_with_key(|&frame| {
                    let place = self.attributor.place(frame);
                    let function = functions.insert_full(place.function.clone()).0;
                    let source = Key::of_frame_source(self.catalog.stacks.frame(frame));
                    (places.insert_full(place).0 as u32, source, function)
                }))
            });
            let (place, source_key) = (lead.map(|it| it.0), lead.and_then(|it| it.1));
            let alike = (site.pool, site.tag, place, source_key, within.map(|it| it.2));
            *numbers.entry(alike).or_insert_with(|| {
                let (pool, tag) = (self.pools[site.pool].1, &self.catalog.tags[TagId(site.tag)]);
                let line_key = Key::of_line(pool, place.map(|at| &places[at as usize]), tag);
                all.push(Description { place, line_key, source_key });
                all.len() as u32 - 1
            })
        };
        let of_site = self.reader.index.sites.iter().map(number).collect();
        Descriptions { places, all, of_site }
    }

    /// The key for sorting by name: the words that a table shows first.
    pub(super) fn sort_key(&self, site: u32) -> impl Ord + use<'a> {
        let tag = self.tag(site);
        let place = self.attributed_line(site).map(|(_, place)| place);
        let first = tag.label.as_deref().or(tag.scope.as_deref());
        (first.or(place.map(|place| &*place.function)), place)
    }

    pub(super) fn describe(&self, site: u32) -> SiteInfo {
        let (entry, tag) = (self.entry(site), self.tag(site));
        let Tag { scope, label, operation, shape, dtype, .. } = tag.clone();
        let key_frames = self.attributor.key_frames(StackId(entry.stack));
        let place = |frame: Option<FrameId>| frame.map(|frame| self.attributor.place(frame));
        let (function, location) = place(key_frames.lead).map(|p| (p.function, p.location)).unzip();
        let within = place(key_frames.within).map(|place| place.function);
        let is_users =
            key_frames.lead.is_some_and(|it| self.attributor.ownership(it) == Ownership::User);
        SiteInfo {
            line: LineName { function, location: location.flatten(), within, scope, label },
            source: self.description(site).source_key.filter(|_| is_users),
            pool: Some(self.pools[entry.pool].1.name.clone()),
            role: tag.role.map(|role| role.name().to_owned()),
            operation,
            shape,
            dtype,
            stream: tag.stream.map(|stream| format!("{stream:#x}")),
            layers: BTreeMap::new(),
        }
    }

    pub(super) fn frame(&self, id: FrameId) -> Frame {
        let frame = self.catalog.stacks.frame(id);
        Frame {
            function: self.attributor.place(id).function,
            file: frame.file.as_deref().map(str::to_owned),
            line: frame.line,
            module: frame.module.as_deref().map(str::to_owned),
            owner: self.attributor.ownership(id).into(),
        }
    }
}

impl SiteInfo {
    /// Clears each field that differs in `other`.
    pub(super) fn keep_shared(&mut self, other: &Self) {
        fn keep<T: PartialEq>(own: &mut Option<T>, other: &Option<T>) {
            own.take_if(|own| Some(&*own) != other.as_ref());
        }
        let (line, other_line) = (&mut self.line, &other.line);
        keep(&mut line.function, &other_line.function);
        keep(&mut line.location, &other_line.location);
        keep(&mut line.within, &other_line.within);
        keep(&mut line.scope, &other_line.scope);
        keep(&mut line.label, &other_line.label);
        keep(&mut self.source, &other.source);
        keep(&mut self.pool, &other.pool);
        keep(&mut self.role, &other.role);
        keep(&mut self.operation, &other.operation);
        keep(&mut self.shape, &other.shape);
        keep(&mut self.dtype, &other.dtype);
        keep(&mut self.stream, &other.stream);
        self.layers.retain(|by, layer| other.layers.get(by) == Some(layer));
    }
}

impl From<Ownership> for Owner {
    fn from(ownership: Ownership) -> Self {
        match ownership {
            Ownership::User => Self::User,
            Ownership::Library => Self::Library,
            Ownership::Plumbing => Self::Plumbing,
        }
    }
}

/// Whole stacks, innermost first, as numbers in a shared list of frames.
pub fn stacks(names: &SiteNames<'_>, sites: &[u32]) -> Result<Stacks> {
    let (mut ids, mut stacks) = (IndexSet::new(), BTreeMap::new());
    for &site in sites {
        let entry = names.reader.index.sites.get(site as usize).ok_or(Error::NoSuch("site"))?;
        let own = names.catalog.stacks.frame_ids(StackId(entry.stack));
        let frames = own.map(|id| ids.insert_full(id).0).collect();
        stacks.insert(site, Stack { name: names.describe(site), frames });
    }
    Ok(Stacks { frames: ids.into_iter().map(|id| names.frame(id)).collect(), stacks })
}
