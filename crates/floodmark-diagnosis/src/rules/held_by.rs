//! Says what holds a finding's blocks, and picks the remedy that follows from the path.

use floodmark_format::{Reach, RootKind, SearchExtent};

use crate::facts::{HeldBy, HolderFacts, PoolFacts};
use crate::{Bytes, Count, counted, printable};

pub(super) const VIEW_ACTION: &str = "Keep a copy of the view, with `.clone()` or `.tolist()`: a \
    slice holds on to its whole tensor, even after `.detach()`.";
const ARRAY_VIEW_ACTION: &str =
    "Keep a copy of the view, with `.copy()`: a slice holds on to its whole array.";
pub(super) const GRAPH_ACTION: &str = "Each step's autograd graph is kept. Add up or store the \
    loss with `.item()` or `.detach()`, and evaluate under `torch.no_grad()`.";
pub(super) const CYCLE_ACTION: &str = "Break the cycle: make one link a `weakref`, or clear it \
    when the step ends. Until then, `gc.collect()` after each step frees the blocks.";
const NATIVE_ACTION: &str = "Look for a handle that is never closed, or a cache or a queue, in the \
    library that allocated them.";
const LOST_ACTION: &str = "Free each block before its last pointer goes. If the blocks keep one \
    another, as in a cycle of `Rc`, `Arc` or `shared_ptr`, make one link weak.";
const TENSORS_ACTION: &str = "Store less there: a number from `.item()`, a reduced tensor, or only \
    the last few, as in a `deque` with a `maxlen`.";
const BOUND_ACTION: &str =
    "Remove each entry there when its work is done, or keep only a bounded number of them.";

/// A part of a path, whether it counts only within a collection, and its remedy. The first wins.
const REMEDIES: &[(&str, bool, &str)] = &[
    (
        ".<cache>",
        false,
        "Give the cache a smaller `maxsize`, or call its `cache_clear()`. It keeps every argument \
         too, and on a method that includes `self`.",
    ),
    (
        "_hooks[*]",
        false,
        "Register the hook once, or call `remove()` on the handle that registering returns.",
    ),
    (
        ".__traceback__",
        false,
        "A stored exception keeps the locals of every frame that it passed. Store its text, or \
         call `traceback.clear_frames` on its traceback.",
    ),
    (
        "defaults__[*]",
        false,
        "A default argument is made once, and shared by all calls. Default to `None`, and make \
         the value in the function.",
    ),
    (
        ".<closure>",
        true,
        "Each stored function keeps what it closes over. Drop the functions once they have run, \
         or let them capture only what they need.",
    ),
    (
        ".<locals>",
        true,
        "Each unfinished generator or coroutine keeps its locals. Run it to its end, or close or \
         cancel it.",
    ),
];

pub(super) fn view_remark(bytes: u64) -> String {
    format!(" A view of only {} keeps such a block alive.", Bytes(bytes))
}

impl HeldBy {
    /// Sentences to follow a summary, each after a space.
    pub(super) fn remark(&self) -> String {
        let Some(main_holder) = self.main_holder() else { return self.doubt().to_owned() };
        let path = |it: &HolderFacts| format!("`{}`", printable(&it.path));
        let is_peer =
            |it: &&HolderFacts| it.root == main_holder.root && it.bytes > main_holder.bytes / 2;
        let paths = match self.holders.get(1).filter(is_peer) {
            Some(second) => format!("{} and {}", path(main_holder), path(second)),
            None => path(main_holder),
        };
        let mut remark = match (main_holder.root, main_holder.reach) {
            (RootKind::Unreachable, _) => {
                " By a conservative scan, nothing refers to the blocks any more.".to_owned()
            }
            (RootKind::Cycle, _) => {
                let cycle =
                    main_holder.cycle.as_deref().map(|it| format!("the cycle `{}`", printable(it)));
                let cycle = cycle.as_deref().unwrap_or("a reference cycle");
                format!(" The blocks are held by {paths}, in {cycle}.")
            }
            (RootKind::Native, _) => {
                format!(
                    " No Python variable was found to lead to the blocks, so {paths} probably holds them."
                )
            }
            (_, Reach::Inferred) => {
                format!(" The blocks are probably held by {paths}, going by the pointers in it.")
            }
            _ => format!(" The blocks are held by {paths}."),
        };
        remark.extend(main_holder.view_bytes.map(view_remark));
        remark.extend(main_holder.gain.as_ref().map(|gain| {
            let types = gain.types.iter();
            let types = types.map(|(name, count)| format!("{} {}", Count(*count), printable(name)));
            format!(
                " It gained {} of about {} each: {}.",
                counted(gain.items, "item"),
                Bytes(main_holder.bytes / gain.items.max(1)),
                Vec::from_iter(types).join(", "),
            )
        }));
        remark
    }

    fn doubt(&self) -> &'static str {
        match self.extent {
            SearchExtent::Skipped => " What holds them was not sought, as memory was nearly full.",
            SearchExtent::StoppedEarly => {
                " The search for what holds them stopped early, at its limit of time or memory."
            }
            SearchExtent::OwnCode => {
                " No holder was found among the program's own variables, and libraries were not \
                 searched. Look for a list or a cache in a library that makes these blocks or is \
                 given them, or in one of its objects that the program keeps."
            }
            _ => " A search did not find what holds them.",
        }
    }

    /// The remedy for the way in which the blocks are held, where that has one of its own.
    pub(super) fn remedy(&self, pool: &PoolFacts) -> Option<&'static str> {
        let main_holder = self.main_holder()?;
        let items = main_holder.path.split_once("[*]").map_or("", |(_, items)| items);
        let applies = |&&(part, is_of_items, _): &&(&str, bool, &str)| {
            if is_of_items { items.contains(part) } else { main_holder.path.contains(part) }
        };
        match (main_holder.root, main_holder.reach) {
            (RootKind::Cycle, _) => Some(CYCLE_ACTION),
            (_, Reach::Graph) => Some(GRAPH_ACTION),
            (_, Reach::View) if pool.name == "torch" => Some(VIEW_ACTION),
            (_, Reach::View) => Some(ARRAY_VIEW_ACTION),
            (RootKind::Native, _) => Some(NATIVE_ACTION),
            (RootKind::Unreachable, _) => Some(LOST_ACTION),
            _ => REMEDIES.iter().find(applies).map(|&(.., action)| action),
        }
    }

    /// The remedy for blocks that a collection simply keeps.
    pub(super) fn bound(&self, pool: &PoolFacts) -> Option<&'static str> {
        let main_holder = self.main_holder().filter(|it| it.root == RootKind::Named)?;
        let is_collection = main_holder.gain.is_some()
            || main_holder.path.contains(['*', '…'])
            || main_holder.reach == Reach::Inferred;
        is_collection.then_some(if pool.name == "torch" { TENSORS_ACTION } else { BOUND_ACTION })
    }
}

#[test]
fn a_cycle_whose_path_is_unknown_is_not_quoted() {
    let holders = vec![HolderFacts { root: RootKind::Cycle, ..HolderFacts::new("node", 8) }];
    let held_by = HeldBy { holders, live_bytes: 8, extent: SearchExtent::Sampled };
    assert_eq!(held_by.remark(), " The blocks are held by `node`, in a reference cycle.");
}

#[test]
fn a_search_that_found_nothing_does_not_clear_the_programs_variables() {
    let held_by = HeldBy { holders: Vec::new(), live_bytes: 8, extent: SearchExtent::OwnCode };
    assert!(held_by.remark().starts_with(" No holder was found among the program's own variables"));
}
