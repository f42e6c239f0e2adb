//! Reads the calling thread's Python frames, with or without the GIL.
//!
//! Only a thread itself changes its frames, each frame keeps its code alive, and the names and
//! line table of a code object never change. So these reads need no lock.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::{Layout, Python};
use crate::loading::field;

const OWNED_BY_GENERATOR: u8 = 1;
/// From 3.14, references on the stack carry flags in their low bits.
const REFERENCE_FLAGS: usize = 3;

/// A frame that this thread is running, which cannot return within `'a`.
#[derive(Clone, Copy)]
pub(crate) struct PythonFrame<'a> {
    python: &'a Python,
    address: usize,
    thread: PhantomData<*const ()>,
}

/// The calling thread's frames, innermost first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Frames<'a> {
    /// It never changes, so that a loop loads the layout once.
    python: Option<&'a Python>,
    /// The address of the next frame, or 0.
    next: usize,
    thread: PhantomData<*const ()>,
}

impl<'a> Iterator for Frames<'a> {
    type Item = PythonFrame<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let python = self.python.filter(|_| self.next != 0)?;
        let frame = PythonFrame { python, address: self.next, thread: PhantomData };
        self.next = frame.word(python.layout.frame_previous);
        Some(frame)
    }
}

impl<'a> Frames<'a> {
    /// The first frames, outermost first, as many as there is `room` to remember. Also returns
    /// whether those are all.
    pub(super) fn reversed(
        mut self,
        room: &mut [usize],
    ) -> (impl Iterator<Item = PythonFrame<'a>>, bool) {
        let first = { self }.next();
        let count = room.iter_mut().zip(&mut self).map(|(to, frame)| *to = frame.address).count();
        let addresses = room.iter().take(count).rev();
        (
            addresses.filter_map(move |&address| Some(PythonFrame { address, ..first? })),
            self.next == 0,
        )
    }
}

impl Python {
    /// Lends the frames to `work`, so that none is kept past the hook.
    #[inline(always)]
    pub(crate) fn with_frames<T>(&self, work: impl FnOnce(Frames<'_>) -> T) -> T {
        // SAFETY: both calls work without the GIL. A thread's state is valid until it ends or
        // the interpreter, which frees those of daemon threads, begins to finalise.
        work(unsafe {
            match self.is_loaded.load(Relaxed).then(|| (self.this_thread)()) {
                Some(thread @ 1..) if (self.is_finalizing)() == 0 => self.frames_of(thread),
                _ => Frames::default(),
            }
        })
    }

    /// # Safety
    /// `thread` must be a live thread state whose frames do not change while they are used.
    #[inline(always)]
    pub(crate) unsafe fn frames_of(&self, thread: usize) -> Frames<'_> {
        // SAFETY: passed on.
        let address = unsafe {
            let frame = field(thread, self.layout.thread_frame);
            match self.layout.c_frame_frame {
                Some(offset) if frame != 0 => field(frame, offset),
                _ => frame,
            }
        };
        Frames { python: Some(self), next: address, thread: PhantomData }
    }

    /// The offsets of a frame's code and of its variables.
    pub(crate) fn frame_offsets(&self) -> (usize, usize) {
        (self.layout.frame_code, self.layout.frame_locals)
    }

    pub(crate) fn code_name_offset(&self) -> usize {
        self.layout.code_name
    }
}

impl<'a> PythonFrame<'a> {
    #[inline(always)]
    fn word<T>(self, offset: usize) -> T {
        // SAFETY: the frame is live, and each caller pairs an offset with its type.
        unsafe { field(self.address, offset) }
    }

    /// The address of its code object. Valid only if [`has_code`](Self::has_code).
    #[inline(always)]
    pub(super) fn code(self) -> usize {
        self.word::<usize>(self.python.layout.frame_code) & !REFERENCE_FLAGS
    }

    /// Tells apart the instructions of one code object.
    #[inline(always)]
    pub(super) fn position(self) -> u32 {
        self.word(self.python.layout.frame_instruction)
    }

    #[inline(always)]
    pub(super) fn has_code(self) -> bool {
        self.python.layout.minor < 12 || !self.is_entry()
    }

    /// Whether native code called the interpreter's loop to run it.
    #[inline(always)]
    pub(super) fn is_entry(self) -> bool {
        let (offset, least) = self.python.layout.frame_entry;
        self.word::<u8>(offset) >= least
    }

    /// Its instruction's offset in bytes, unless it has not begun and so is in no traceback.
    pub(super) fn offset(self) -> Option<c_int> {
        let layout = &self.python.layout;
        if layout.minor == 10 {
            return Some((self.position() as c_int).wrapping_mul(2));
        }
        let code = self.has_code().then(|| self.code())?;
        let offset = self.position().wrapping_sub(self.instructions(code)? as u32) as c_int;
        // SAFETY: the frame keeps its code alive.
        let first: c_int = unsafe { field(code, layout.code_first_traceable) };
        (offset >= 2 * first || self.word::<u8>(layout.frame_owner) == OWNED_BY_GENERATOR)
            .then_some(offset)
    }

    /// The address of the first instruction in the copy that it runs.
    fn instructions(self, code: usize) -> Option<usize> {
        let layout = &self.python.layout;
        let copy = layout.thread_copies.map(|(table, index)| (table, self.word::<u32>(index)));
        let Some((table, index @ 1..)) = copy else { return Some(code + layout.code_instructions) };
        // SAFETY: a table holds its length and then the copies. Another thread may replace it by a
        // longer one, but frees the old one only later, and into an arena that stays mapped.
        let word = |address: usize| unsafe { AtomicUsize::from_ptr(address as _) }.load(Acquire);
        (0..4).find_map(|_| {
            let copies = word(code + table);
            Some(word(copies + 8 + 8 * index as usize)).filter(|_| word(code + table) == copies)
        })
    }

    /// Whether it runs code, and has got far enough to be in a traceback.
    pub(crate) fn has_begun(self) -> bool {
        self.offset().is_some()
    }

    pub(crate) fn address(self) -> usize {
        self.address
    }

    /// Whether it runs a function of this ASCII name.
    pub(crate) fn runs(self, function: &[u8]) -> bool {
        self.has_code() && self.function(&mut []) == function
    }

    /// The address of its first argument, if it runs a function of this name that has one.
    pub(crate) fn first_argument_of(self, function: &[u8]) -> Option<usize> {
        let local = || self.word::<usize>(self.python.layout.frame_locals) & !REFERENCE_FLAGS;
        self.runs(function).then(local).filter(|&object| object != 0)
    }

    pub(super) fn line(self) -> Option<u32> {
        let (code, offset, mut line) = (self.code(), self.offset()?, -1);
        // SAFETY: both calls only read the code's line table.
        unsafe {
            match self.python.location_at {
                Some(locate) => _ = locate(code, offset, &raw mut line, &mut 0, &mut 0, &mut 0),
                None => line = (self.python.line_at)(code, offset),
            }
        }
        line.try_into().ok()
    }

    /// Its function's name in UTF-8, made in `buffer` if need be.
    pub(super) fn function(self, buffer: &'a mut [u8]) -> &'a [u8] {
        self.text(self.python.layout.code_name, buffer)
    }

    /// As [`PythonFrame::function`], for its file.
    pub(super) fn file(self, buffer: &'a mut [u8]) -> &'a [u8] {
        self.text(self.python.layout.code_file, buffer)
    }

    fn text(self, offset: usize, buffer: &'a mut [u8]) -> &'a [u8] {
        const COMPACT: u16 = 1 << 3;
        const ASCII: u16 = 1 << 4;
        const MAX_CHARACTERS: usize = 4096;
        let Layout {
            longer_header,
            string_kind_bit,
            string_headers: (ascii_header, other_header),
            ..
        } = self.python.layout;
        // SAFETY: the code keeps the string alive, and a compact one's characters follow it.
        unsafe {
            let string = field(self.code(), offset);
            let len = field::<usize>(string, 16 + longer_header).min(MAX_CHARACTERS);
            let state = field::<u16>(string, 32 + longer_header) >> string_kind_bit;
            if state & COMPACT == 0 {
                return b"?";
            } else if state & ASCII != 0 {
                return std::slice::from_raw_parts((string + ascii_header) as *const u8, len);
            }
            let start = string + other_header;
            let characters = (0..len).map(|at| match state & 7 {
                1 => field::<u8>(start, at).into(),
                2 => field::<u16>(start, 2 * at).into(),
                _ => field::<u32>(start, 4 * at),
            });
            encode(characters, buffer)
        }
    }
}

fn encode(characters: impl Iterator<Item = u32>, buffer: &mut [u8]) -> &[u8] {
    let mut len = 0;
    for character in characters.map(|c| char::from_u32(c).unwrap_or(char::REPLACEMENT_CHARACTER)) {
        let Some(room) = buffer.get_mut(len..len + character.len_utf8()) else { break };
        len += character.encode_utf8(room).len();
    }
    buffer.get(..len).unwrap_or_default()
}
