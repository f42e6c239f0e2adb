//! The pool of one bundled allocator, in each process that uses it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use floodmark_format::{Coverage, Definition, Hidden, MemoryKind, Pool, PoolId};
use floodmark_record::{Lane, process_number};

use crate::api::new_pool_id;

pub(crate) struct BundledPool {
    id: PoolId,
    name: &'static str,
    allocator: &'static str,
    /// The file name of the module that carries it.
    module: String,
    parent: Option<PoolId>,
    device: String,
    /// Why its blocks are not seen, if they are not.
    hidden: Option<Hidden>,
    /// The process that last defined it. A forked child must do so again.
    defined_in: AtomicU32,
}

impl BundledPool {
    pub fn new(name: &'static str, allocator: &'static str, module: &str) -> Self {
        Self {
            id: new_pool_id(),
            name,
            allocator,
            module: module.to_owned(),
            parent: None,
            device: Pool::CPU.to_owned(),
            hidden: None,
            defined_in: AtomicU32::new(0),
        }
    }

    pub fn within(self, parent: PoolId) -> Self {
        Self { parent: Some(parent), ..self }
    }

    /// A pool of which only the arenas are seen. It counts toward no total, having no known size.
    pub fn hidden(self, reason: Hidden, parent: PoolId) -> Self {
        Self { hidden: Some(reason), ..self.within(parent) }
    }

    /// Another pool of the same allocator, on a GPU. The reader puts it inside the driver's.
    pub fn on_device(&self, device: String) -> Self {
        Self { device, ..Self::new(self.name, self.allocator, &self.module) }
    }

    pub fn is_followed(&self) -> bool {
        self.hidden.is_none()
    }

    /// Whether this process or one that it was forked from has used it.
    pub fn is_defined(&self) -> bool {
        self.defined_in.load(Relaxed) != 0
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its id. It is defined at its first use, so one that is never used is in no report.
    #[inline(always)]
    pub fn id(&self, lane: &mut Lane) -> PoolId {
        if self.defined_in.load(Acquire) != process_number() {
            self.define(lane);
        }
        self.id
    }

    #[cold]
    fn define(&self, lane: &mut Lane) {
        let (id, name, device) = (self.id, self.name.as_bytes(), self.device.as_bytes());
        let kind = if self.device == Pool::CPU { MemoryKind::Host } else { MemoryKind::Device };
        let coverage = if self.hidden.is_some() { Coverage::TIMES } else { Coverage::BLOCKS };
        lane.define_property(id, Pool::BUNDLED, self.allocator.as_bytes());
        lane.define_property(id, Pool::MODULE, self.module.as_bytes());
        self.hidden.inspect(|it| lane.define_property(id, Pool::HIDDEN, it.name().as_bytes()));
        lane.define(&Definition::Pool { id, parent: self.parent, name, device, kind, coverage });
        self.defined_in.store(process_number(), Release);
    }
}
