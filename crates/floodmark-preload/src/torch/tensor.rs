//! Reads a tensor from its Python object, without calling anything that a subclass or a mode
//! could override.

use std::marker::PhantomData;
use std::sync::OnceLock;

use floodmark_format::Tag;
use floodmark_record::{LoadedModule, sys};

use crate::heap::symbols::find_symbol;
use crate::loading::field;
use crate::python::{Object, object_field};

/// Offsets in a `TensorImpl` and in a `StorageImpl`.
#[derive(Clone, Copy)]
pub(crate) struct Offsets {
    pub tensor_storage: usize,
    pub tensor_autograd: usize,
    pub storage_data: usize,
    pub storage_bytes: usize,
}

const OFFSETS: Offsets =
    Offsets { tensor_storage: 16, tensor_autograd: 24, storage_data: 16, storage_bytes: 48 };
/// Before 2.3 the counts of references were a word longer, and there were no getters for these.
const OLD_OFFSETS: Offsets =
    Offsets { tensor_storage: 24, tensor_autograd: 32, storage_data: 24, storage_bytes: 56 };
const OLD_RANK: usize = 72;
const OLD_SIZES: usize = 80;
const OLD_STORAGE_OFFSET: usize = 160;
const OLD_DTYPE: usize = 176;
/// More sizes than this lie behind a pointer.
const MAX_INLINE_SIZES: i64 = 5;

functions_of! {
    TensorApi {
        rank: c"aoti_torch_get_dim" fn(*const usize, *mut i64) -> i32;
        sizes: c"aoti_torch_get_sizes" fn(*const usize, *mut *const u64) -> i32;
        dtype: c"aoti_torch_get_dtype" fn(*const usize, *mut i32) -> i32;
        offset: c"aoti_torch_get_storage_offset" fn(*const usize, *mut u64) -> i32;
    }
}

/// The getters, if this version has them, and the virtual table of a plain `TensorImpl`.
static API: OnceLock<(Option<TensorApi>, usize)> = OnceLock::new();

pub(crate) fn offsets() -> Offsets {
    if matches!(API.get(), Some((None, _))) { OLD_OFFSETS } else { OFFSETS }
}

pub(super) fn prepare(module: &LoadedModule) -> Option<()> {
    let table = |module: &LoadedModule| find_symbol(module, c"_ZTVN3c1010TensorImplE");
    let table = table(&LoadedModule::find(|module| table(module).is_some())?)?;
    API.set((TensorApi::of(module), table.start as usize + 16)).ok()
}

/// The name and width of one of PyTorch's scalar types.
pub(super) fn dtype(number: u8) -> Option<(&'static str, u64)> {
    Some(match number {
        0 => ("u8", 1),
        1 => ("i8", 1),
        2 => ("i16", 2),
        3 => ("i32", 4),
        4 => ("i64", 8),
        5 => ("f16", 2),
        6 => ("f32", 4),
        7 => ("f64", 8),
        8 => ("c32", 4),
        9 => ("c64", 8),
        10 => ("c128", 16),
        11 => ("bool", 1),
        15 => ("bf16", 2),
        23 => ("f8e5m2", 1),
        24 => ("f8e4m3fn", 1),
        25 => ("f8e5m2fnuz", 1),
        26 => ("f8e4m3fnuz", 1),
        27 => ("u16", 2),
        28 => ("u32", 4),
        29 => ("u64", 8),
        44 => ("f8e8m0fnu", 1),
        45 => ("f4e2m1fn_x2", 1),
        _ => return None,
    })
}

/// # Safety
/// `tensor` must point to a live `TensorImpl`.
pub(super) unsafe fn dtype_of(tensor: &usize) -> Option<u8> {
    let ((api, plain), mut number) = (API.get()?, 0);
    // SAFETY: an `at::Tensor` is such a pointer.
    unsafe {
        (field::<usize>(*tensor, 0) == *plain).then_some(())?;
        match api {
            Some(api) => ((api.dtype)(tensor, &raw mut number) == 0).then_some(number as u8),
            None => field::<u16>(*tensor, OLD_DTYPE).try_into().ok(),
        }
    }
}

/// A dense tensor, valid as long as its object.
pub(crate) struct Tensor<'a> {
    inner: usize,
    storage: usize,
    object: PhantomData<Object<'a>>,
}

impl<'a> Tensor<'a> {
    pub(crate) fn of(object: Object<'a>) -> Option<Self> {
        object
            .type_names()
            .find(|name| [c"torch._C.TensorBase", c"torch._C._TensorBase"].contains(name))?;
        // SAFETY: the object is a `THPVariable`, which before PyTorch 2.10 has a flag ahead of
        // its pointer. The pointer is followed only if it leads to a plain tensor.
        unsafe {
            let first: usize = object_field(object.address(), 16);
            let inner = if first > 1 { first } else { object_field(object.address(), 24) };
            let is_plain =
                sys::is_readable(inner as u64) && field::<usize>(inner, 0) == API.get()?.1;
            let storage = is_plain.then(|| field(inner, offsets().tensor_storage))?;
            sys::is_readable(storage as u64).then_some(Self { inner, storage, object: PhantomData })
        }
    }

    /// The address of its storage's memory.
    pub(crate) fn data(&self) -> u64 {
        // SAFETY: the tensor keeps its storage alive.
        unsafe { field(self.storage, offsets().storage_data) }
    }

    /// The address of its `TensorImpl`.
    pub(crate) fn address(&self) -> usize {
        self.inner
    }

    pub(crate) fn storage_bytes(&self) -> u64 {
        // SAFETY: as above.
        unsafe { field(self.storage, offsets().storage_bytes) }
    }

    /// Whether autograd knows of it.
    pub(crate) fn has_autograd(&self) -> bool {
        // SAFETY: the tensor is live.
        unsafe { field::<usize>(self.inner, offsets().tensor_autograd) != 0 }
    }

    /// Its shape and dtype, and its offset and size in bytes. Only for a tensor whose `data` is
    /// real: PyTorch logs an error when asked for a symbolic shape.
    pub(crate) fn describe(&self) -> Option<(Tag, (u64, u64))> {
        let (shape, offset) = self.shape_and_offset()?;
        // SAFETY: the tensor is live.
        let (name, width) = dtype(unsafe { dtype_of(&self.inner) }?)?;
        let bytes = shape.iter().try_fold(width, |bytes, &extent| bytes.checked_mul(extent))?;
        let tag = Tag { shape: Some(shape), dtype: Some(name.to_owned()), ..Tag::default() };
        Some((tag, (offset.checked_mul(width)?, bytes)))
    }

    fn shape_and_offset(&self) -> Option<(Vec<u64>, u64)> {
        let (mut rank, mut sizes, mut offset) = (0, std::ptr::null(), 0);
        // SAFETY: the tensor is live, and its sizes stay put while the GIL is held.
        unsafe {
            if let Some(api) = &API.get()?.0 {
                let tensor = &raw const self.inner;
                let failed = (api.rank)(tensor, &raw mut rank)
                    | (api.sizes)(tensor, &raw mut sizes)
                    | (api.offset)(tensor, &raw mut offset);
                (failed == 0).then_some(())?;
            } else {
                (rank, offset) =
                    (field(self.inner, OLD_RANK), field(self.inner, OLD_STORAGE_OFFSET));
                let inline = (self.inner + OLD_SIZES) as *const u64;
                sizes = if rank > MAX_INLINE_SIZES { field(self.inner, OLD_SIZES) } else { inline };
            }
            Some(((0..rank as usize).map(|at| sizes.add(at).read()).collect(), offset))
        }
    }
}
