//! Records that name things. Each is a type, a length and fields.
//!
//! A reader loads all of a process's definitions before its events, so they may lie in any of
//! its lanes, in any order.

use std::borrow::Cow;

use super::checkpoint::record::{LAST, MANIFEST};
use super::fields::{FieldReader, FieldWriter};
use super::search::record::{CONTAINER, SEARCH};
use crate::{
    Coverage, Ending, FrameKind, Membership, MemoryKind, Pool, PoolId, Role, ShmRefusal, ShmUse,
    StackId, Tag, TagId,
};

/// One fact that events refer to, or that holds for a process or the whole recording.
/// Text is bytes, since paths need not be UTF-8.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum Definition<'a> {
    /// The process itself. Each argument of `command` ends in a zero byte.
    Process {
        pid: Option<u32>,
        parent_pid: Option<u32>,
        forked: bool,
        tick: u64,
        host: Option<&'a [u8]>,
        command: &'a [u8],
        membership: Membership<'a>,
    },
    /// A pool. Its parent has a smaller id.
    Pool {
        id: PoolId,
        parent: Option<PoolId>,
        name: &'a [u8],
        device: &'a [u8],
        kind: MemoryKind,
        coverage: Coverage,
    },
    /// One setting of a pool.
    Property { pool: PoolId, key: &'a [u8], value: &'a [u8] },
    /// An executable or library. Ids start at 1.
    Module { id: u32, path: &'a [u8], build_id: &'a [u8] },
    /// A stack: one frame on top of `callers`, which has a smaller id. Ids start at 1.
    Stack { id: StackId, callers: StackId, top: StackTop<'a> },
    /// A tag. Ids start at 1.
    Tag { id: TagId, fields: TagFields<'a> },
    /// One frame at an offset in a module. Several in a row are inlined calls, innermost first.
    Symbol {
        module: u32,
        offset: u64,
        function: Option<&'a [u8]>,
        file: Option<&'a [u8]>,
        line: Option<u32>,
    },
    /// The process with this pid ended, as reported by itself or by the parent that waited for it.
    Ended { pid: u32, tick: u64, ending: Ending },
    /// The process with this pid is starting a program or, without a path, failed to.
    Launch { pid: u32, tick: u64, path: Option<&'a [u8]>, obstacle: Option<Obstacle> },
    /// A new tag for the block allocated at this address and tick. Of several revisions of one
    /// block, the one with the greatest `order` wins.
    Revision { pool: PoolId, address: u64, tick: u64, order: u64, tag: TagId },
    /// A block with this tag was seen to be kept alive only by views of `bytes` of it. Version 1.0
    /// wrote these, and had no searches.
    View { tag: TagId, bytes: u64 },
    /// After this tick, the tag is used only to end what began with it.
    Retired { tag: TagId, tick: u64 },
    /// The greatest RSS of any descendant of the command, recorded or not.
    MaxRss { bytes: u64 },
    /// Recording began while the process was running, with this much anonymous memory resident.
    BeforeRecording { bytes: u64 },
    /// An encoded [`HostSample`](crate::HostSample).
    HostSample { fields: &'a [u8] },
    /// The process is now under the limit that samples with this number describe.
    Group { id: u32 },
    /// Encoded [`CopiedPages`](crate::CopiedPages).
    CopiedPages { fields: &'a [u8] },
    /// `/dev/shm` had no room for a request of the process's.
    ShmRefusal(ShmRefusal),
    /// One of the records of the [`Search`](crate::Search) at this tick, still encoded.
    Search { kind: u64, tick: u64, fields: &'a [u8] },
    /// Something to tell the user.
    Problem { message: &'a [u8], lost_events: bool },
    /// One of the records that only a checkpoint holds, with its fields still encoded.
    Checkpoint { kind: u64, fields: &'a [u8] },
}

/// Why a program that is being started will not be recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Its user may not open the recording or the recorder.
    Forbidden = 1,
    /// One of them is not there, as under another root folder.
    OutOfSight = 2,
}

/// The innermost frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum StackTop<'a> {
    /// An offset into a module or, with module 0, a bare address.
    Native { module: u32, offset: u64 },
    /// A frame that needs no symbols.
    Named { kind: FrameKind, function: Option<&'a [u8]>, file: Option<&'a [u8]>, line: Option<u32> },
    /// The outermost frame of a stack that was cut short.
    Cut,
    /// No frame: the Python frames above it run in one more call of the interpreter's loop.
    Entry,
    /// No frame: the callers are Python frames, to be merged into this stack of a smaller id.
    Interpreted { native: StackId },
}

/// A borrowed [`Tag`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "see `Tag`")]
pub struct TagFields<'a> {
    pub scope: Option<&'a [u8]>,
    pub label: Option<&'a [u8]>,
    pub role: Option<Role>,
    pub operation: Option<&'a [u8]>,
    pub shape: Option<Cow<'a, [u64]>>,
    pub dtype: Option<&'a [u8]>,
    pub stream: Option<u64>,
    pub arena: Option<&'a [u8]>,
}

mod record {
    pub const PROCESS: u64 = 1;
    pub const POOL: u64 = 2;
    pub const PROPERTY: u64 = 3;
    pub const MODULE: u64 = 4;
    pub const NATIVE_STACK: u64 = 5;
    pub const NAMED_STACK: u64 = 6;
    pub const CUT_STACK: u64 = 7;
    pub const TAG: u64 = 8;
    pub const SYMBOL: u64 = 9;
    pub const ENDED: u64 = 10;
    pub const LAUNCH: u64 = 11;
    pub const PROBLEM: u64 = 12;
    pub const ENTRY_STACK: u64 = 20;
    pub const INTERPRETED_STACK: u64 = 21;
    pub const REVISION: u64 = 22;
    pub const VIEW: u64 = 23;
    pub const MAX_RSS: u64 = 24;
    pub const HOST_SAMPLE: u64 = 25;
    pub const GROUP: u64 = 26;
    pub const COPIED_PAGES: u64 = 27;
    pub const SHM_REFUSAL: u64 = 28;
    pub const RETIRED: u64 = 29;
    pub const BEFORE_RECORDING: u64 = 30;
}

impl<'a> Definition<'a> {
    /// Defines a pool, but not its properties.
    pub fn pool(id: PoolId, pool: &'a Pool) -> Self {
        let (name, device) = (pool.name.as_bytes(), pool.device.as_bytes());
        Self::Pool {
            id,
            parent: pool.parent,
            name,
            device,
            kind: pool.kind,
            coverage: pool.coverage,
        }
    }

    /// Defines a tag.
    pub fn tag(id: TagId, tag: &'a Tag) -> Self {
        let text = |text: &'a Option<String>| text.as_deref().map(str::as_bytes);
        let fields = TagFields {
            scope: text(&tag.scope),
            label: text(&tag.label),
            role: tag.role,
            operation: text(&tag.operation),
            shape: tag.shape.as_deref().map(Cow::Borrowed),
            dtype: text(&tag.dtype),
            stream: tag.stream,
            arena: text(&tag.arena),
        };
        Self::Tag { id, fields }
    }

    /// Returns the record's length, and writes it if `out` is that long.
    pub fn encode(&self, out: &mut [u8]) -> usize {
        let mut sizing = FieldWriter::new(&mut []);
        let kind = self.fields(&mut sizing);
        let mut writer = FieldWriter::new(out);
        self.fields(writer.int(kind).int(sizing.len as u64));
        writer.len
    }

    /// Writes the fields and returns the record's type.
    fn fields(&self, f: &mut FieldWriter<'_>) -> u64 {
        match *self {
            Self::Process { pid, parent_pid, forked, tick, host, command, membership } => {
                let Membership { rank, rank_count, launcher, job, node } = membership;
                f.optional(pid).optional(parent_pid).int(forked).int(tick);
                f.text(host).text(command).optional(rank);
                f.optional(rank_count).text(launcher).text(job).optional(node);
                record::PROCESS
            }
            Self::Pool { id, parent, name, device, kind, coverage } => {
                f.int(id.0).optional(parent.map(|parent| parent.0));
                f.text(name).text(device).int(kind as u8).int(coverage.0);
                record::POOL
            }
            Self::Property { pool, key, value } => {
                f.int(pool.0).text(key).text(value);
                record::PROPERTY
            }
            Self::Module { id, path, build_id } => {
                f.int(id).text(path).text(build_id);
                record::MODULE
            }
            Self::Stack { id, callers, top } => {
                top.fields(f.int(id.0).int(id.0.wrapping_sub(callers.0)))
            }
            Self::Tag { id, fields: ref tag } => {
                f.int(id.0).text(tag.scope).text(tag.label).int(tag.role.map_or(0, |r| r as u8));
                f.text(tag.operation).text(tag.dtype).optional(tag.stream).text(tag.arena);
                f.optional(tag.shape.as_ref().map(|shape| shape.len() as u64));
                for &extent in tag.shape.as_deref().unwrap_or_default() {
                    f.int(extent);
                }
                record::TAG
            }
            Self::Symbol { module, offset, function, file, line } => {
                f.int(module).int(offset).text(function).text(file).optional(line);
                record::SYMBOL
            }
            Self::Ended { pid, tick, ending } => {
                let (how, number) = match ending {
                    Ending::Exit(code) => (1u8, code),
                    Ending::Signal(signal) => (2, signal),
                    Ending::Exec => (3, 0),
                    Ending::Stopped => (4, 0),
                };
                f.int(pid).int(tick).int(how).int(number as u32);
                record::ENDED
            }
            Self::Retired { tag, tick } => {
                f.int(tag.0).int(tick);
                record::RETIRED
            }
            Self::Launch { pid, tick, path, obstacle } => {
                f.int(pid).int(tick).text(path).int(obstacle.map_or(0, |it| it as u8));
                record::LAUNCH
            }
            Self::Revision { pool, address, tick, order, tag } => {
                f.int(pool.0).int(address).int(tick).int(order).int(tag.0);
                record::REVISION
            }
            Self::View { tag, bytes } => {
                f.int(tag.0).int(bytes);
                record::VIEW
            }
            Self::BeforeRecording { bytes } => {
                f.int(bytes);
                record::BEFORE_RECORDING
            }
            Self::MaxRss { bytes } => {
                f.int(bytes);
                record::MAX_RSS
            }
            Self::HostSample { fields } => {
                f.raw(fields);
                record::HOST_SAMPLE
            }
            Self::Group { id } => {
                f.int(id);
                record::GROUP
            }
            Self::CopiedPages { fields } => {
                f.raw(fields);
                record::COPIED_PAGES
            }
            Self::ShmRefusal(ShmRefusal { time_ns, bytes, shm }) => {
                f.int(time_ns).int(bytes).int(shm.used_bytes).int(shm.capacity_bytes);
                record::SHM_REFUSAL
            }
            Self::Problem { message, lost_events } => {
                f.text(message).int(lost_events);
                record::PROBLEM
            }
            Self::Search { kind, tick, fields } => {
                f.int(tick).raw(fields);
                kind
            }
            Self::Checkpoint { kind, fields } => {
                f.raw(fields);
                kind
            }
        }
    }

    /// Decodes a run of records, skipping those that a later version added.
    pub(crate) fn decode_all(bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut rest = FieldReader(bytes);
        let records = std::iter::from_fn(move || {
            (!rest.0.is_empty()).then(|| Some((rest.int(), rest.body()?)))?
        });
        records.filter_map(|(kind, mut fields)| Self::decode(kind, &mut fields))
    }

    fn decode(kind: u64, f: &mut FieldReader<'a>) -> Option<Self> {
        Some(match kind {
            record::PROCESS => Self::Process {
                pid: small(f),
                parent_pid: small(f),
                forked: f.flag(),
                tick: f.int(),
                host: f.optional_text(),
                command: f.text(),
                membership: Membership {
                    rank: small(f),
                    rank_count: small(f),
                    launcher: f.optional_text(),
                    job: f.optional_text(),
                    node: small(f),
                },
            },
            record::POOL => Self::Pool {
                id: PoolId(f.id()),
                parent: small(f).map(PoolId),
                name: f.text(),
                device: f.text(),
                kind: MemoryKind::from_code(f.int()).unwrap_or(MemoryKind::Device),
                coverage: Coverage(f.id()),
            },
            record::PROPERTY => {
                Self::Property { pool: PoolId(f.id()), key: f.text(), value: f.text() }
            }
            record::MODULE => Self::Module { id: f.id(), path: f.text(), build_id: f.text() },
            record::NATIVE_STACK
            | record::NAMED_STACK
            | record::CUT_STACK
            | record::ENTRY_STACK
            | record::INTERPRETED_STACK => {
                let id = f.id();
                let callers = StackId(id.wrapping_sub(f.id()));
                Self::Stack { id: StackId(id), callers, top: StackTop::decode(kind, f) }
            }
            record::TAG => Self::Tag { id: TagId(f.id()), fields: TagFields::decode(f) },
            record::SYMBOL => Self::Symbol {
                module: f.id(),
                offset: f.int(),
                function: f.optional_text(),
                file: f.optional_text(),
                line: small(f),
            },
            record::ENDED => Self::Ended {
                pid: f.id(),
                tick: f.int(),
                ending: match (f.int(), f.id() as i32) {
                    (1, code) => Ending::Exit(code),
                    (2, signal) => Ending::Signal(signal),
                    (3, _) => Ending::Exec,
                    (4, _) => Ending::Stopped,
                    _ => return None,
                },
            },
            record::RETIRED => Self::Retired { tag: TagId(f.id()), tick: f.int() },
            record::LAUNCH => Self::Launch {
                pid: f.id(),
                tick: f.int(),
                path: f.optional_text(),
                obstacle: match f.int() {
                    1 => Some(Obstacle::Forbidden),
                    2 => Some(Obstacle::OutOfSight),
                    _ => None,
                },
            },
            record::REVISION => Self::Revision {
                pool: PoolId(f.id()),
                address: f.int(),
                tick: f.int(),
                order: f.int(),
                tag: TagId(f.id()),
            },
            record::VIEW => Self::View { tag: TagId(f.id()), bytes: f.int() },
            record::BEFORE_RECORDING => Self::BeforeRecording { bytes: f.int() },
            record::MAX_RSS => Self::MaxRss { bytes: f.int() },
            record::HOST_SAMPLE => Self::HostSample { fields: f.0 },
            record::GROUP => Self::Group { id: f.id() },
            record::COPIED_PAGES => Self::CopiedPages { fields: f.0 },
            record::SHM_REFUSAL => Self::ShmRefusal(ShmRefusal {
                time_ns: f.int(),
                bytes: f.int(),
                shm: ShmUse { used_bytes: f.int(), capacity_bytes: f.int() },
            }),
            record::PROBLEM => Self::Problem { message: f.text(), lost_events: f.flag() },
            MANIFEST..=LAST => Self::Checkpoint { kind, fields: f.0 },
            SEARCH..=CONTAINER => Self::Search { kind, tick: f.int(), fields: f.0 },
            _ => return None,
        })
    }
}

fn small(f: &mut FieldReader<'_>) -> Option<u32> {
    f.optional().map(|value| value as u32)
}

impl<'a> StackTop<'a> {
    fn fields(self, f: &mut FieldWriter<'_>) -> u64 {
        match self {
            Self::Native { module, offset } => {
                f.int(module).int(offset);
                record::NATIVE_STACK
            }
            Self::Named { kind, function, file, line } => {
                f.int(kind as u8).text(function).text(file).optional(line);
                record::NAMED_STACK
            }
            Self::Cut => record::CUT_STACK,
            Self::Entry => record::ENTRY_STACK,
            Self::Interpreted { native } => {
                f.int(native.0);
                record::INTERPRETED_STACK
            }
        }
    }

    fn decode(kind: u64, f: &mut FieldReader<'a>) -> Self {
        match kind {
            record::NATIVE_STACK => Self::Native { module: f.id(), offset: f.int() },
            record::NAMED_STACK => Self::Named {
                kind: FrameKind::from_code(f.int()).unwrap_or(FrameKind::Named),
                function: f.optional_text(),
                file: f.optional_text(),
                line: small(f),
            },
            record::ENTRY_STACK => Self::Entry,
            record::INTERPRETED_STACK => Self::Interpreted { native: StackId(f.id()) },
            _ => Self::Cut,
        }
    }
}

impl<'a> TagFields<'a> {
    fn decode(f: &mut FieldReader<'a>) -> Self {
        Self {
            scope: f.optional_text(),
            label: f.optional_text(),
            role: Role::from_code(f.int()),
            operation: f.optional_text(),
            dtype: f.optional_text(),
            stream: f.optional(),
            arena: f.optional_text(),
            shape: f
                .optional()
                .map(|rank| (0..rank.min(f.0.len() as u64)).map(|_| f.int()).collect()),
        }
    }
}
