//! Tensors' storages, and the autograd graphs that live in C++, where the collector sees nothing.
//!
//! PyTorch's own getters would make objects and run hooks. So this reads its memory, and trusts a
//! pointer only where the run-time type of its target is the expected one.

use std::sync::OnceLock;

use floodmark_format::{Reach, SearchExtent};
use floodmark_record::LoadedModule;
use foldhash::HashMap;

use super::object::Object;
use super::path::Step;
use super::walk::{EntryId, Walk};
use crate::heap::symbols::find_symbol;
use crate::heap::{is_glibc, is_replacement};
use crate::loading::function;
use crate::memory::Fallible;
use crate::references::memory::{Memory, WORD, may_be_pointer};
use crate::torch::tensor::{Tensor, offsets};

/// Where a node has its vector of edges, with an intrusive and with a shared count of references.
const NODE_EDGES: [usize; 2] = [88, 96];
/// Sizes serve only to rank holders: the analysis knows the true ones.
const USUAL_NODE_BYTES: usize = 1 << 10;
const USUAL_TENSOR_BYTES: usize = 192;
const MAX_NODE_BYTES: usize = 4 << 10;
const MAX_VECTOR_BYTES: usize = 64 << 10;
/// The size of a custom function's context, and of the hooks of a saved tensor, at most.
const CONTEXT_BYTES: usize = 320;
const HOOKS_BYTES: usize = 56;
const MAX_BASES: usize = 6;

/// The C++ classes that matter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CppClass {
    Tensor,
    Node,
    /// The node of a function that is written in Python.
    PythonNode,
    SavedTensorHooks,
    Other,
}

const CLASSES: &[(&str, CppClass)] = &[
    ("N3c1010TensorImplE", CppClass::Tensor),
    // It holds only a leaf, which belongs to a model.
    ("N5torch8autograd14AccumulateGradE", CppClass::Other),
    ("N5torch8autograd6PyNodeE", CppClass::PythonNode),
    ("N5torch8autograd4NodeE", CppClass::Node),
    ("N5torch8autograd20PySavedVariableHooksE", CppClass::SavedTensorHooks),
];

/// The class of each table of virtual functions.
#[derive(Default)]
pub(super) struct CppClasses(HashMap<usize, CppClass>);

impl CppClasses {
    fn of(&mut self, memory: &mut Memory, object: usize) -> CppClass {
        let Some(table) = memory.word(object).filter(|&it| may_be_pointer(it)) else {
            return CppClass::Other;
        };
        self.0.get(&table).copied().unwrap_or_else(|| {
            let class = Self::read(memory, table).unwrap_or(CppClass::Other);
            self.0.try_add((table, class));
            class
        })
    }

    /// Type information lies ahead of the table. It has a name, and then one base or a list.
    fn read(memory: &mut Memory, table: usize) -> Option<CppClass> {
        let mut info = memory.word(table - WORD)?;
        for _ in 0..MAX_BASES {
            let name = memory.field(info, WORD)?;
            if let Some(&(_, class)) = CLASSES.iter().find(|it| memory.has_text(name, it.0)) {
                return Some(class);
            }
            let mut bases = [2, 3].into_iter().filter_map(|at| memory.field(info, at * WORD));
            info = bases.find(|&base| may_be_pointer(base) && base >> 34 != 0)?;
        }
        None
    }
}

type UsableSize = unsafe extern "C" fn(usize) -> usize;

/// The `malloc_usable_size` of jemalloc, tcmalloc or mimalloc, which find a block by its page. Other
/// allocators may crash on an address that is not the start of a block.
fn size_by_page() -> Option<UsableSize> {
    static FOUND: OnceLock<Option<UsableSize>> = OnceLock::new();
    *FOUND.get_or_init(|| {
        let allocator = LoadedModule::find(is_replacement)?;
        let markers = [c"mallctl", c"tc_malloc", c"mi_malloc"];
        markers.into_iter().find_map(|name| find_symbol(&allocator, name))?;
        // SAFETY: this is its type.
        unsafe { function(&allocator, c"malloc_usable_size") }
    })
}

impl<'a> Walk<'a> {
    pub fn add_tensor(&mut self, entry: EntryId, object: Object<'a>) -> Option<()> {
        // SAFETY: the object is live, and this thread holds the GIL.
        let tensor = Tensor::of(unsafe { crate::python::Object::at(object.address()) })?;
        let block = (tensor.data() as usize, tensor.storage_bytes() as usize);
        if block.0 != 0 && block.1 < 1 << 47 {
            let used = tensor.describe().map_or(block.1, |(_, (_, bytes))| bytes as usize);
            self.add_buffer(entry, Reach::Direct, block, used);
        }
        self.add_block(entry, Reach::Direct, (tensor.address(), USUAL_TENSOR_BYTES));
        tensor.has_autograd().then(|| self.tensors.try_add((entry, tensor.address())))?
    }

    fn class_of(&mut self, object: usize) -> CppClass {
        self.cpp_classes.of(&mut self.memory, object)
    }

    /// Follows the graphs of the tensors that have been met. Says whether there were any.
    pub fn follow_graphs(&mut self) -> bool {
        let tensors = std::mem::take(&mut self.tensors);
        if !tensors.is_empty() && !self.memory.is_allowed() {
            self.limit(SearchExtent::Sampled);
        }
        let mut nodes = Vec::new();
        for &(entry, tensor) in &tensors {
            let Some((gradient, node)) = self.autograd_fields(tensor) else { continue };
            if self.class_of(gradient) == CppClass::Tensor {
                self.labelled(entry, "grad")
                    .and_then(|it| self.add_storage(it, Reach::Direct, gradient));
            }
            if self.is_new_node(node) {
                self.labelled(entry, "grad_fn").and_then(|graph| nodes.try_add((graph, node)));
            }
        }
        // Breadth first, so that each node goes to the nearest tensor.
        let mut next = 0;
        while let Some(&(graph, node)) = nodes.get(next).filter(|_| self.has_budget()) {
            next += 1;
            let edges = NODE_EDGES.into_iter().find_map(|at| self.vector(node + at));
            for word in edges.into_iter().flatten().step_by(WORD) {
                let input = self.memory.word(word).filter(|&it| self.is_new_node(it));
                input.and_then(|input| nodes.try_add((graph, input)));
            }
            self.add_saved(graph, node);
        }
        !tensors.is_empty()
    }

    /// The addresses of a tensor's gradient and of its node. They follow a string, which is 32 bytes
    /// and points into itself, or in the old C++ ABI is one pointer.
    fn autograd_fields(&mut self, tensor: usize) -> Option<(usize, usize)> {
        let meta = self.memory.field(tensor, offsets().tensor_autograd)?;
        let offset = if self.memory.field(meta, WORD)? == meta + 24 { 40 } else { 16 };
        self.memory.field(meta, offset).zip(self.memory.field(meta, offset + WORD))
    }

    fn is_new_node(&mut self, node: usize) -> bool {
        matches!(self.class_of(node), CppClass::Node | CppClass::PythonNode)
            && self.visited.insert(node)
    }

    /// The elements of the `std::vector` at `address`, if that looks like one that has any.
    fn vector(&mut self, address: usize) -> Option<std::ops::Range<usize>> {
        let [begin, end, capacity] = [0, 1, 2].map(|at| self.memory.field(address, at * WORD));
        let (begin, end) = (begin.filter(|&it| may_be_pointer(it))?, end?);
        (begin < end && end <= capacity? && capacity? - begin <= MAX_VECTOR_BYTES)
            .then_some(begin..end)
    }

    /// Notes a node, and what it has saved for the backward pass.
    fn add_saved(&mut self, graph: EntryId, node: usize) -> Option<()> {
        let size = match is_glibc() {
            true => self.memory.block_size(node),
            // SAFETY: a node lies in a block, though perhaps not at its start.
            false => size_by_page().map(|size_at| unsafe { size_at(node) }),
        };
        self.add_block(graph, Reach::Graph, (node, size.unwrap_or(USUAL_NODE_BYTES)))?;
        let body = node + NODE_EDGES[1]..node + size?.min(MAX_NODE_BYTES);
        if self.class_of(node) == CppClass::PythonNode {
            for context in self.add_python_objects(graph, body.clone()) {
                self.add_saved_in(graph, context..context + CONTEXT_BYTES, true);
            }
        }
        self.add_saved_in(graph, body, true);
        Some(())
    }

    fn add_saved_in(&mut self, graph: EntryId, range: std::ops::Range<usize>, has_vectors: bool) {
        for address in range.step_by(WORD) {
            let Some(word) = self.memory.word(address).filter(|&it| may_be_pointer(it)) else {
                continue;
            };
            match self.class_of(word) {
                CppClass::Tensor if !has_vectors || self.vector(address).is_none() => {
                    self.add_storage(graph, Reach::Graph, word);
                }
                CppClass::SavedTensorHooks => {
                    _ = self.add_python_objects(graph, word..word + HOOKS_BYTES)
                }
                _ => {
                    if let Some(elements) = self.vector(address).filter(|_| has_vectors) {
                        self.add_saved_in(graph, elements, false);
                    }
                }
            }
        }
    }

    /// Follows the Python objects that some words point to, and returns their addresses.
    fn add_python_objects(&mut self, graph: EntryId, range: std::ops::Range<usize>) -> Vec<usize> {
        let mut objects = Vec::new();
        for address in range.step_by(WORD) {
            let word = self.memory.word(address).unwrap_or(0);
            if let Some(object) = self.at.tracked_object(&mut self.memory, word) {
                self.add(graph, Step::Hidden, object);
                objects.try_add(word);
            }
        }
        objects
    }

    fn add_storage(&mut self, entry: EntryId, reach: Reach, tensor: usize) -> Option<()> {
        let storage = self.memory.field(tensor, offsets().tensor_storage)?;
        let data = self.memory.field(storage, offsets().storage_data).filter(|&it| it != 0)?;
        let size =
            self.memory.field(storage, offsets().storage_bytes).filter(|&it| it < 1 << 47)?;
        // A word in a node may be stale, so it does not make a small view look like a whole tensor.
        self.add_buffer(entry, reach, (data, size), if reach == Reach::Graph { 0 } else { size })
    }
}
