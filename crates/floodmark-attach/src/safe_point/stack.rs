//! Finds the stack that a thread was given, to tell how much of it is left.

use std::ops::Range;

use crate::arch::Registers;
use crate::image::Image;

/// The kernel keeps a growing stack this far from the mapping below it.
const STACK_GAP_BYTES: u64 = 1 << 20;
/// Enough of glibc's `struct pthread` to hold its stack fields, in every version.
const DESCRIPTOR_WORDS: usize = 256;
/// The descriptor lies within this distance of the top of its thread's stack.
const MAX_DESCRIPTOR_DEPTH: u64 = 64 << 10;

/// The bytes below the stack pointer, or `None` if it is not in the thread's own stack.
pub fn room(image: &Image, main_limit_bytes: u64, registers: &Registers) -> Option<u64> {
    let pointer = registers.stack_pointer();
    let stack = thread_stack(image, registers).or_else(|| main_stack(image, main_limit_bytes))?;
    stack.contains(&pointer).then(|| pointer - stack.start)
}

fn main_stack(image: &Image, limit_bytes: u64) -> Option<Range<u64>> {
    let Range { start, end } = image.main_stack_bounds.clone()?;
    Some(end.saturating_sub(limit_bytes).max(start + STACK_GAP_BYTES)..end)
}

/// The mappings do not tell, since a stack may be a part of a larger one. The descriptor has the
/// stack's address, size and guard size in a row, at an offset that varies with glibc's version.
/// They are recognised by describing a block that has the descriptor at its top.
fn thread_stack(image: &Image, registers: &Registers) -> Option<Range<u64>> {
    let descriptor = registers.thread_descriptor();
    let words: Vec<u64> = image.memory.array(descriptor, DESCRIPTOR_WORDS)?;
    words.windows(3).find_map(|fields| {
        let (start, size, guard) = (fields[0], fields[1], fields[2]);
        let depth = start.checked_add(size)?.checked_sub(descriptor)?;
        // The main thread's fields hold zero and an address instead.
        let fits = size < start && guard < size && start + guard < descriptor;
        (fits && (1..=MAX_DESCRIPTOR_DEPTH).contains(&depth)).then(|| start + guard..descriptor)
    })
}
