//! The shape and dtype of the tensor that a thread is about to allocate.

use floodmark_format::Tag;
use floodmark_record::{Caller, LoadedModule};

use super::hook_health::{self, TorchHook};
use super::tensor::{self, dtype};
use crate::arch::{Arguments, argument_beside_result};
use crate::memory::{Fallible, PerThread};

#[derive(Default)]
struct PendingShape {
    shape: Vec<u64>,
    /// PyTorch's number for the dtype, until a block takes it.
    dtype: Option<u8>,
}

/// Before 2.2, PyTorch had an `optional` of its own, which gives two of these a second name.
#[rustfmt::skip]
pub(super) fn bind(module: &LoadedModule) {
    super::bind(module, "the shapes of tensors", &[
        &[observer!(c"_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE", strided)],
        &[
            observer!(c"_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE", contiguous),
            observer!(c"_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeENS1_8optionalINS1_12MemoryFormatEEE", contiguous),
        ],
    ]);
    super::bind(module, "the shapes of resized tensors", &[
        &[observer!(c"_ZN2at6native16resize_impl_cpu_EPN3c1010TensorImplENS1_8ArrayRefIlEENS1_16OptionalArrayRefIlEEb", resized)],
        &[
            observer!(c"_ZN2at6native7resize_ERKNS_6TensorEN3c108ArrayRefIlEESt8optionalINS4_12MemoryFormatEE", resized_by_operator),
            observer!(c"_ZN2at6native7resize_ERKNS_6TensorEN3c108ArrayRefIlEENS4_8optionalINS4_12MemoryFormatEEE", resized_by_operator),
        ],
    ]);
}

fn contiguous(arguments: Arguments, caller: Caller) {
    // SAFETY: the function has these.
    let [sizes, rank, keys, dtype] =
        [0, 1, 3, 4].map(|at| unsafe { argument_beside_result(&arguments, caller, at) });
    if set_pending(sizes, rank, Some(dtype as u8)) {
        hook_health::expect_block(keys);
    }
}

fn strided(arguments: Arguments, caller: Caller) {
    // SAFETY: the function has these.
    let [sizes, rank, dtype] =
        [0, 1, 6].map(|at| unsafe { argument_beside_result(&arguments, caller, at) });
    set_pending(sizes, rank, Some(dtype as u8));
}

fn resized([tensor, sizes, rank, ..]: Arguments, _: Caller) {
    // SAFETY: the argument is a live tensor.
    set_pending(sizes, rank, unsafe { tensor::dtype_of(&tensor) });
}

/// Many operators size their output this way, which has its own inlined copy of the function above.
fn resized_by_operator(mut arguments: Arguments, caller: Caller) {
    // SAFETY: the first argument refers to an `at::Tensor`, which is one pointer.
    arguments[0] = unsafe { crate::loading::field(arguments[0], 0) };
    resized(arguments, caller);
}

/// Returns whether the tensor needs any memory.
fn set_pending(sizes: usize, rank: usize, dtype: Option<u8>) -> bool {
    hook_health::count_call(TorchHook::Shape);
    let shape = match rank {
        0 => &[][..],
        // SAFETY: the two are an `ArrayRef` that the caller passed.
        _ => unsafe { std::slice::from_raw_parts(sizes as *const u64, rank) },
    };
    with_next(|next| {
        next.shape.clear();
        next.dtype = next.shape.try_add_all(shape.iter().copied()).and(dtype);
        Some(())
    });
    !shape.contains(&0)
}

fn with_next<T>(work: impl FnOnce(&mut PendingShape) -> Option<T>) -> Option<T> {
    static NEXT: PerThread<PendingShape> = PerThread::new();
    NEXT.with(work)
}

/// A tag with the pending shape, if that fills exactly `size` bytes.
pub(super) fn take(size: u64) -> Tag {
    let tag = with_next(|next| {
        let (name, width) = dtype(next.dtype.take()?)?;
        let bytes =
            next.shape.iter().try_fold(width, |bytes, &extent| bytes.checked_mul(extent))?;
        let shape = (bytes == size).then(|| next.shape.clone())?;
        Some(Tag { shape: Some(shape), dtype: Some(name.to_owned()), ..Tag::default() })
    });
    tag.unwrap_or_default()
}
