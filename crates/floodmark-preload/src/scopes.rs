//! Scopes that a program names in its own code, which its blocks then carry.

use floodmark_format::{EventKind, Tag, TagId, abi};
use floodmark_record::{Lane, process_number};

use crate::adapter::{AdapterState, TagIds};
use crate::api::items;
use crate::memory::{Fallible, PerThread, has_room};

/// A longer path is cut here.
const MAX_PATH_BYTES: usize = 4096;

static TAGS: AdapterState<TagIds> = AdapterState::new();
static SCOPES: PerThread<Scopes> = PerThread::new();

struct Scope {
    path: String,
    /// The number of the process that recorded its entry, and the tag.
    entered: Option<(u32, TagId)>,
}

/// The scopes that a thread is in.
#[derive(Default)]
struct Scopes {
    outermost_first: Vec<Scope>,
    /// How many more it is in, which there was no memory for.
    unrecorded: usize,
}

fn joined(outer: Option<&Scope>, name: &str) -> String {
    let characters =
        outer.into_iter().flat_map(|it| it.path.chars().chain(['.'])).chain(name.chars());
    let mut len = 0;
    characters
        .take_while(|it| {
            len += it.len_utf8();
            len <= MAX_PATH_BYTES
        })
        .collect()
}

/// Prefixes `name` with the calling thread's scope.
pub(crate) fn around(name: Option<String>) -> Option<String> {
    let inside = SCOPES.with(|scopes| {
        let outer = scopes.outermost_first.last()?;
        Some(name.as_ref().map_or_else(|| outer.path.clone(), |name| joined(Some(outer), name)))
    });
    inside.or(name)
}

impl Scopes {
    fn enter(&mut self, name: &[u8]) -> Option<()> {
        self.unrecorded += 1;
        (self.unrecorded == 1 && has_room()).then(|| self.outermost_first.make_room())??;
        self.unrecorded = 0;
        let name = String::from_utf8_lossy(name.get(..MAX_PATH_BYTES).unwrap_or(name));
        let path = joined(self.outermost_first.last(), &name);
        let entered = TAGS.lock().map(|(mut tags, mut lane)| {
            let tag = tags.id(&mut lane, &Tag { scope: Some(path.clone()), ..Tag::default() });
            lane.event_now(EventKind::ScopeEnter { tag });
            lane.set_scope(tag, path.as_bytes());
            (process_number(), tag)
        });
        self.outermost_first.extend([Scope { path, entered }]);
        Some(())
    }

    fn leave(&mut self) -> Option<()> {
        if let Some(rest) = self.unrecorded.checked_sub(1) {
            self.unrecorded = rest;
            return None;
        }
        let entered = self.outermost_first.pop()?.entered;
        let mut lane = Lane::enter()?;
        let is_own = |&(process, _): &(u32, TagId)| process == process_number();
        entered.filter(is_own).inspect(|&(_, tag)| lane.event_now(EventKind::ScopeExit { tag }));
        let outer = self.outermost_first.last();
        let outer = outer.and_then(|it| Some((it.entered.filter(is_own)?.1, it.path.as_bytes())));
        let (tag, path) = outer.unwrap_or_default();
        lane.set_scope(tag, path);
        Some(())
    }
}

/// Enters the scope of this name or, given none, leaves the innermost.
#[unsafe(no_mangle)]
unsafe extern "C" fn floodmark_v1_scope(name: Option<&abi::Slice<u8>>) {
    // SAFETY: the caller's slice is valid for the call.
    let name = name.and_then(|name| unsafe { items(name) });
    SCOPES.with(|scopes| match name {
        Some(name) => scopes.enter(name),
        None => scopes.leave(),
    });
}
