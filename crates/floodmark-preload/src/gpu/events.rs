//! Writes the drivers' events, and names their pools and tags.

use std::collections::BTreeMap;

use floodmark_format::wire::TagFields;
use floodmark_format::{Coverage, Definition, EventKind, Gauge, MemoryKind, Pool, PoolId, TagId};
use floodmark_record::Lane;

use crate::memory::PerProcess;

/// The table is cleared at this size, since numbered scopes would grow it without bound.
const MAX_TAGS: usize = 4096;

static POOLS: PerProcess<BTreeMap<(String, String), PoolId>> = PerProcess::new();
static TAGS: PerProcess<BTreeMap<TagKey, TagId>> = PerProcess::new();

pub(super) fn record(kind: EventKind) {
    if let Some(mut lane) = Lane::enter() {
        lane.event_now(kind);
    }
}

pub(super) fn gauge(gauge: Gauge, pool: PoolId, value: u64) {
    record(EventKind::Gauge { gauge, pool: Some(pool), value });
}

pub(super) fn define(definition: &Definition<'_>) {
    if let Some(mut lane) = Lane::enter() {
        lane.define(definition);
    }
}

pub(super) fn property(pool: PoolId, key: &str, value: &[u8]) {
    define(&Definition::Property { pool, key: key.as_bytes(), value });
}

/// The pool of this name on this device, defined at its first use.
pub(super) fn pool(
    name: &str,
    device: &str,
    kind: MemoryKind,
    coverage: Coverage,
    parent: Option<PoolId>,
) -> PoolId {
    *POOLS.lock().entry((name.to_owned(), device.to_owned())).or_insert_with(|| {
        let id = crate::api::new_pool_id();
        let (name, device) = (name.as_bytes(), device.as_bytes());
        define(&Definition::Pool { id, parent, name, device, kind, coverage });
        property(id, Pool::DRIVER, b"");
        id
    })
}

/// What is known of a block when it is made. Empty text says nothing.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TagKey {
    pub(super) scope: Vec<u8>,
    pub(super) label: Vec<u8>,
    pub(super) stream: Option<u64>,
}

impl TagKey {
    /// A key with the calling thread's scope, and its NVTX ranges within that.
    pub(super) fn here() -> Self {
        let ranges = Some(super::nvtx::scope()).filter(|it| !it.is_empty());
        let scope =
            crate::scopes::around(ranges.map(|it| String::from_utf8_lossy(&it).into_owned()));
        Self { scope: scope.unwrap_or_default().into_bytes(), ..Self::default() }
    }

    pub(super) fn tag(self) -> TagId {
        if self == Self::default() {
            return TagId::NONE;
        }
        let mut tags = TAGS.lock();
        if tags.len() >= MAX_TAGS {
            std::mem::take(&mut *tags).into_values().for_each(retire);
        }
        *tags.entry(self).or_insert_with_key(|new| {
            let [scope, label] =
                [&new.scope, &new.label].map(|t| (!t.is_empty()).then_some(&t[..]));
            let fields = TagFields { scope, label, stream: new.stream, ..TagFields::default() };
            let id = new_tag();
            define(&Definition::Tag { id, fields });
            id
        })
    }
}

/// A tag that says nothing until it is defined, which may be after its use.
pub(super) fn new_tag() -> TagId {
    Lane::enter().map_or(TagId::NONE, |mut lane| lane.new_tag_id())
}

/// Lets compaction drop a tag that no later block will have.
pub(super) fn retire(tag: TagId) {
    if let Some(mut lane) = Lane::enter() {
        lane.retire(tag);
    }
}
