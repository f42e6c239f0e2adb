//! The call site, scope and tag of a block: borrowed for a lookup, and owned once they are new.

use std::hash::{BuildHasher, Hash, Hasher};
use std::panic::Location;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use crate::snapshot::{Frame, Origin};
use foldhash::fast::FixedState;

use crate::{Scope, Tag, stack};

pub(crate) type CallSite = Option<&'static Location<'static>>;

/// What the blocks of one site share.
pub(crate) struct Source {
    pub hash: u64,
    pub call_site: CallSite,
    /// Its stack is only the line that the tag gave, if any. The rest is symbolized on demand.
    pub origin: Origin,
    /// Return addresses, innermost first, if they were captured.
    pub returns: Box<[usize]>,
    /// Kept, since every sample of growth asks for it.
    pub line_hash: OnceLock<u64>,
    /// The ids that the journal's sinks gave this source, so that they need no tables of their own.
    pub ids: SinkIds,
}

/// Changed only under the journal's lock.
#[derive(Default)]
pub(crate) struct SinkIds {
    /// The serial number of the file in which `stack` and `tag` are valid.
    pub file: AtomicU32,
    pub stack: AtomicU32,
    pub tag: AtomicU32,
    /// The process of `floodmark run` in which `recorder_tag` is valid.
    pub process: AtomicU32,
    pub recorder_tag: AtomicU32,
}

/// A borrowed source, for looking up a [`Source`] without allocating.
pub(crate) struct Query<'a> {
    tag: &'a Tag<'a>,
    call_site: CallSite,
    scope: Option<&'a str>,
    returns: &'a [usize],
    hash: u64,
}

/// A way to find a source among those known, or else to make it.
pub(crate) trait Lookup {
    fn hash(&self) -> u64;
    fn matches(&self, known: &Source) -> bool;
    fn make(&self) -> Arc<Source>;
}

impl<'a> Query<'a> {
    #[inline(always)]
    pub fn new(
        tag: &'a Tag<'a>,
        call_site: CallSite,
        scope: &'a Scope,
        returns: &'a [usize],
    ) -> Self {
        let mut hasher = FixedState::default().build_hasher();
        hasher.write_usize(address(call_site));
        hasher.write_u64(scope.hash());
        hasher.write(tag.label.unwrap_or_default().as_bytes());
        if tag.has_detail() || !returns.is_empty() {
            (tag.role, tag.operation, tag.shape, tag.dtype, tag.stream, tag.location, returns)
                .hash(&mut hasher);
        }
        let scope = scope.path();
        Self { tag, call_site, scope, returns, hash: hasher.finish() }
    }

    #[inline]
    fn shape(&self) -> Option<impl Iterator<Item = u64>> {
        self.tag.shape.map(|shape| shape.iter().map(|&extent| extent as u64))
    }
}

#[inline]
fn address(call_site: CallSite) -> usize {
    call_site.map_or(0, |location| std::ptr::from_ref(location).addr())
}

impl Lookup for Query<'_> {
    #[inline]
    fn hash(&self) -> u64 {
        self.hash
    }

    #[inline(always)]
    fn matches(&self, known: &Source) -> bool {
        let (tag, origin) = (self.tag, &known.origin);
        address(self.call_site) == address(known.call_site)
            && tag.label == origin.label.as_deref()
            && self.scope == origin.scope.as_deref()
            && (tag.role, tag.stream) == (origin.role, origin.stream)
            && tag.operation == origin.operation.as_deref()
            && tag.dtype == origin.dtype.as_deref()
            && match (self.shape(), &origin.shape) {
                (Some(shape), Some(known)) => shape.eq(known.iter().copied()),
                (shape, known) => shape.is_none() && known.is_none(),
            }
            && tag.location == known.given_line()
            && self.returns.iter().eq(&known.returns)
    }

    #[cold]
    fn make(&self) -> Arc<Source> {
        let mut origin = Origin::default();
        origin.scope = self.scope.map(str::to_owned);
        origin.label = self.tag.label.map(str::to_owned);
        origin.role = self.tag.role;
        origin.operation = self.tag.operation.map(str::to_owned);
        origin.shape = self.shape().map(Iterator::collect);
        origin.dtype = self.tag.dtype.map(str::to_owned);
        origin.stream = self.tag.stream;
        origin.stack.extend(self.tag.location.map(frame));
        let (hash, call_site, returns) = (self.hash, self.call_site, self.returns.into());
        Arc::new(Source {
            hash,
            call_site,
            origin,
            returns,
            line_hash: OnceLock::new(),
            ids: SinkIds::default(),
        })
    }
}

impl Lookup for Arc<Source> {
    fn hash(&self) -> u64 {
        self.hash
    }

    fn matches(&self, known: &Source) -> bool {
        (self.call_site, &self.origin, &self.returns)
            == (known.call_site, &known.origin, &known.returns)
    }

    fn make(&self) -> Arc<Source> {
        Arc::clone(self)
    }
}

impl Source {
    /// The line that asked for its blocks.
    pub fn line(&self) -> Option<(&str, u32)> {
        self.given_line().or(self.call_site.map(|at| (at.file(), at.line())))
    }

    #[inline]
    fn given_line(&self) -> Option<(&str, u32)> {
        let frame = self.origin.stack.first()?;
        frame.file.as_deref().zip(frame.line)
    }

    /// The origin with its stack symbolized. Hold no lock, since symbolizing takes the loader's.
    pub fn named(&self, names: &mut stack::Names) -> Origin {
        let mut stack: Vec<_> = self.returns.iter().flat_map(|&at| names.of(at).to_vec()).collect();
        let is_own = |frame: &Frame| {
            let name = frame.function.as_deref().unwrap_or_default().trim_start_matches('<');
            name.starts_with("backtrace::") || name.starts_with("floodmark::")
        };
        stack.drain(..stack.iter().take_while(|it| is_own(it)).count());
        if let Some((file, line)) = self.line() {
            // With `#[track_caller]`, the frames within the call site only passed the request on.
            let is_call_site = |it: &Frame| {
                it.line == Some(line) && it.file.as_ref().is_some_and(|it| it.ends_with(file))
            };
            match stack.iter().position(is_call_site) {
                Some(at) => drop(stack.drain(..at)),
                None => stack.insert(0, frame((file, line))),
            }
        }
        let mut origin = self.origin.clone();
        origin.stack = stack;
        origin
    }
}

fn frame((file, line): (&str, u32)) -> Frame {
    Frame::new(None, Some(file.to_owned()), Some(line))
}
