//! The fields of the records that describe a host and a forked process's copies.

use super::fields::{FieldReader, encoded};
use crate::{Charge, CopiedPages, HostSample, LimitKind, Member, ShmUse};

impl HostSample {
    /// The fields of a [`Definition::HostSample`](crate::Definition::HostSample).
    pub fn encode(&self) -> Vec<u8> {
        encoded(|f| {
            let (kind, limit) = self.limit.map_or((0, 0), |(kind, bytes)| (kind as u8, bytes));
            f.int(self.time_ns).int(self.group).int(kind).int(limit).optional(self.room_bytes);
            f.int(self.charge.is_some());
            if let Some(it) = self.charge {
                f.int(it.total_bytes).int(it.anonymous_bytes);
                f.int(it.shared_bytes).int(it.page_cache_bytes);
            }
            f.optional(self.kills).int(self.anonymous_bytes).int(self.shared_bytes);
            f.optional(self.tmpfs_bytes).int(self.floodmark_bytes).int(self.shm.is_some());
            if let Some(shm) = self.shm {
                f.int(shm.used_bytes).int(shm.capacity_bytes);
            }
            f.int(self.is_final).int(self.members.len() as u64);
            for member in &self.members {
                f.int(member.pid).int(member.anonymous_bytes).optional(member.written_bytes);
            }
        })
    }

    pub(crate) fn decode(fields: &[u8]) -> Self {
        let f = &mut FieldReader(fields);
        Self {
            time_ns: f.int(),
            group: f.id(),
            limit: LimitKind::from_code(f.int()).zip(Some(f.int())),
            room_bytes: f.optional(),
            charge: f.flag().then(|| Charge {
                total_bytes: f.int(),
                anonymous_bytes: f.int(),
                shared_bytes: f.int(),
                page_cache_bytes: f.int(),
            }),
            kills: f.optional(),
            anonymous_bytes: f.int(),
            shared_bytes: f.int(),
            tmpfs_bytes: f.optional(),
            floodmark_bytes: f.int(),
            shm: f.flag().then(|| ShmUse { used_bytes: f.int(), capacity_bytes: f.int() }),
            is_final: f.flag(),
            members: f.list(|f| Member {
                pid: f.id(),
                anonymous_bytes: f.int(),
                written_bytes: f.optional(),
            }),
        }
    }
}

impl CopiedPages {
    /// More might not fit in a slot.
    pub const MAX_RANGES: usize = 800;

    /// The fields of a [`Definition::CopiedPages`](crate::Definition::CopiedPages).
    pub fn encode(&self) -> Vec<u8> {
        encoded(|f| {
            f.int(self.time_ns).int(self.bytes).int(self.ranges.len() as u64);
            let mut end = 0;
            for (range, bytes) in &self.ranges {
                f.int(range.start - end).int(range.end - range.start).int(*bytes);
                end = range.end;
            }
        })
    }

    pub(crate) fn decode(fields: &[u8]) -> Self {
        let (f, mut end) = (&mut FieldReader(fields), 0u64);
        let range = |f: &mut FieldReader<'_>| {
            let start = end.saturating_add(f.int());
            end = start.saturating_add(f.int());
            (start..end, f.int().min(end - start))
        };
        Self { time_ns: f.int(), bytes: f.int(), ranges: f.list(range) }
    }
}
