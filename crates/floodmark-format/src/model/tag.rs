//! What a program says about a block.

use foldhash::HashMap;

use super::{TagId, coded_enum};

/// Everything that describes a block or segment, other than its size and stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag {
    /// The nested name in force, such as `blocks.3.mlp`.
    pub scope: Option<String>,
    /// The block's own name; for a mapped file, its path.
    pub label: Option<String>,
    /// What it is for.
    pub role: Option<Role>,
    /// The operation that made it, such as `aten::addmm`.
    pub operation: Option<String>,
    /// The tensor's dimensions.
    pub shape: Option<Vec<u64>>,
    /// The tensor's element type, such as `f32`.
    pub dtype: Option<String>,
    /// The stream that it belongs to.
    pub stream: Option<u64>,
    /// The part of its pool that it is confined to, such as a CUDA graph's private pool.
    pub arena: Option<String>,
    /// For a segment, the sizes that it serves: [`Tag::SMALL`] or [`Tag::LARGE`]. Only importers
    /// set it, and recordings do not store it.
    pub size_class: Option<String>,
}

impl Tag {
    /// The size class of PyTorch's segments for requests of up to 1 MiB.
    pub const SMALL: &str = "small";
    /// The size class of PyTorch's other segments.
    pub const LARGE: &str = "large";
    /// The operation of a block whose accesses cannot be seen, in a pool where others' can.
    pub const USE_UNKNOWN: &str = "use unknown";
}

coded_enum! {
    /// What a block is for in a model.
    Role {
        /// A weight.
        Parameter = 1 "parameter",
        /// An output of a layer.
        Activation = 2 "activation",
        /// A gradient.
        Gradient = 3 "gradient",
        /// State kept by the optimizer.
        OptimizerState = 4 "optimizer-state",
        /// A cache, such as keys and values.
        Cache = 5 "cache",
        /// A kernel's working space.
        Scratch = 6 "scratch",
        /// What the backward pass allocates and frees again: mostly gradients of activations.
        Backward = 7 "backward",
        /// A model's state that is not trained, such as a mask or a running mean.
        Buffer = 8 "buffer",
    }
}

/// The distinct tags of a trace.
#[derive(Clone, Debug)]
pub struct Tags {
    tags: Vec<Tag>,
    ids: HashMap<Tag, TagId>,
}

impl Default for Tags {
    fn default() -> Self {
        let mut tags = Self { tags: Vec::new(), ids: HashMap::default() };
        tags.intern(Tag::default());
        tags
    }
}

impl Tags {
    /// The id of this tag; equal tags share one.
    pub fn intern(&mut self, tag: Tag) -> TagId {
        *self.ids.entry(tag).or_insert_with_key(|tag| {
            self.tags.push(tag.clone());
            TagId(self.tags.len() as u32 - 1)
        })
    }

    /// Every tag, in order of its id.
    pub fn all(&self) -> &[Tag] {
        &self.tags
    }
}

impl std::ops::Index<TagId> for Tags {
    type Output = Tag;

    fn index(&self, id: TagId) -> &Tag {
        &self.tags[id.index()]
    }
}
