//! Sends a stopped thread through the stub, and takes it back.
//!
//! The stub and its frame are written to memory that the program does not use. Setting the
//! registers is the one step that commits: before it the thread is untouched, and after it the
//! stub can finish alone. When the call is over, the stub signals its own thread. If we are still
//! there, that stops it: we read the outcome and put its registers back, so that the kernel itself
//! decides between restarting its system call and failing it for a signal that came meanwhile.

use std::ffi::CStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::Error;
use crate::arch::{self, Registers, stub};
use crate::image::{Image, Memory, Role};
use crate::process::Process;
use crate::tracee::{Stop, Tracee};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// For the function, the loader, and the saved vector registers.
const CALL_STACK_BYTES: u64 = 112 << 10;
/// Ignored by default, and meaningless to a handler that finds no urgent data.
pub const DONE_SIGNAL: i32 = libc::SIGURG;
/// glibc's signal for `setuid`, whose sender holds a lock of the loader until all have taken it.
const SIGSETXID: i32 = 33;
pub const PTHREAD_CANCEL_DISABLE: u32 = 1;
/// Tells `__libc_dlopen_mode` to act as `dlopen` does.
const RTLD_DLOPEN: u64 = 0x8000_0000;

pub struct Request<'a> {
    pub library: &'a Path,
    pub function: &'a CStr,
    pub argument: &'a CStr,
}

impl Request<'_> {
    fn strings(&self) -> [&[u8]; 3] {
        [self.library.as_os_str().as_bytes(), self.function.to_bytes(), self.argument.to_bytes()]
    }
}

/// What the stub is given and what it leaves. Addresses are the target's.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Parameters {
    pub dlopen: u64,
    pub dlopen_flags: u64,
    pub dlsym: u64,
    /// Zero where there is none.
    pub dlerror: u64,
    pub errno_location: u64,
    pub set_cancel_state: u64,
    /// The library, the function's name and its argument.
    pub strings: [u64; 3],
    pub call_signal_mask: u64,
    pub own_signal_mask: u64,
    /// How many of `dlopen` and `dlsym` succeeded.
    pub steps_done: u64,
    /// What `dlerror` or the function returned.
    pub message: u64,
}

/// All that can be found out before a thread is stopped.
pub struct Call<'a> {
    process: &'a Process,
    image: &'a Image,
    request: &'a Request<'a>,
    stub_address: u64,
    parameters: Parameters,
}

impl<'a> Call<'a> {
    pub fn prepare(
        process: &'a Process,
        image: &'a Image,
        request: &'a Request,
    ) -> Result<Self, Error> {
        let find = |name| image.libc_symbols(name).next().map(|symbol| symbol.address);
        let need = |name| find(name).ok_or(Error::NotGlibc(process.pid));
        let flags = (libc::RTLD_NOW | libc::RTLD_GLOBAL) as u64;
        // Before glibc 2.34 `dlopen` is in libdl, which the program may lack.
        let (dlopen, dlsym, dlopen_flags) = match find("dlopen") {
            Some(dlopen) => (dlopen, need("dlsym")?, flags),
            None => (need("__libc_dlopen_mode")?, need("__libc_dlsym")?, flags | RTLD_DLOPEN),
        };
        // The program's handlers must not run inside the loader, but faults cannot wait.
        use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        let unblocked = [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGSETXID, DONE_SIGNAL];
        let parameters = Parameters {
            dlopen,
            dlopen_flags,
            dlsym,
            dlerror: find("dlerror").unwrap_or(0),
            errno_location: need("__errno_location")?,
            set_cancel_state: need("pthread_setcancelstate")?,
            call_signal_mask: unblocked.iter().fold(!0, |mask, it| mask & !(1 << (it - 1))),
            ..Parameters::default()
        };
        // These modules are never unloaded, and every attacher picks the same place in them.
        let loader = image.modules().filter(|module| module.role == Role::Loader);
        let mut hosts = image.libc().take(1).chain(loader).chain(image.program());
        let stub_address = hosts
            .find_map(|module| module.slack(arch::stub_code().len() as u64))
            .ok_or(Error::NoRoomForStub(process.pid))?;
        Ok(Self { process, image, request, stub_address, parameters })
    }

    pub fn memory(&self) -> &Memory {
        &self.image.memory
    }

    pub fn stack_bytes(&self) -> u64 {
        CALL_STACK_BYTES + self.request.strings().iter().map(|it| it.len() as u64).sum::<u64>()
    }

    /// Makes the call on a thread that is stopped at a safe point, and lets the thread go.
    pub fn run(&self, mut tracee: Tracee, own: &Registers) -> Result<(), Error> {
        let failed = self.process.failed_to("run a call in");
        let (frame_address, own_mask) = self.start(&tracee, own).map_err(&failed)?;
        self.await_stub(&mut tracee, Stop::Signal(DONE_SIGNAL), arch::stub_done_offset())?;
        tracee.discard_signal();
        let outcome = self.outcome(frame_address);
        if let Some(offset) = stub::last_call_offset(own) {
            tracee.trace_calls(true);
            // Into that call, and out of it.
            for _ in 0..2 {
                tracee.resume().map_err(&failed)?;
                self.await_stub(&mut tracee, Stop::Call, offset)?;
            }
        }
        // In this order, since the stub would restore the mask but the program would not.
        tracee.set_signal_mask(own_mask).map_err(&failed)?;
        own.restore(&tracee).map_err(&failed)?;
        outcome
    }

    /// Returns the address of the stub's frame, and the thread's own signal mask.
    fn start(&self, tracee: &Tracee, own: &Registers) -> io::Result<(u64, u64)> {
        let (memory, code) = (&self.image.memory, arch::stub_code());
        if memory.bytes(self.stub_address, code.len()).as_deref() != Some(code) {
            tracee.write_code(self.stub_address, code)?;
        }
        let mut parameters = self.parameters;
        parameters.own_signal_mask = tracee.signal_mask()?;
        let mut address = own.stack_pointer() - arch::RED_ZONE_BYTES;
        for (string, pointer) in self.request.strings().into_iter().zip(&mut parameters.strings) {
            address -= string.len() as u64 + 1;
            memory.write(address, &[string, b"\0"].concat())?;
            *pointer = address;
        }
        let frame = stub::Frame::new(parameters, own);
        address = (address - size_of_val(&frame) as u64) & !15;
        memory.write(address, object::bytes_of(&frame))?;

        own.enter_stub(tracee, self.stub_address, address)?;
        // The stub sets this mask too, but too late for a signal that is already pending.
        tracee.set_signal_mask(parameters.call_signal_mask)?;
        tracee.resume()?;
        Ok((address, parameters.own_signal_mask))
    }

    /// Lets the thread run until it makes the stop `wanted`, at this offset in the stub.
    fn await_stub(&self, tracee: &mut Tracee, wanted: Stop, offset: u64) -> Result<(), Error> {
        let (pid, tid, started) = (self.process.pid, tracee.tid(), Instant::now());
        let is_there = |it: &Tracee| {
            Registers::current_pc(it).is_ok_and(|pc| pc == self.stub_address + offset)
        };
        loop {
            match tracee.wait(CALL_TIMEOUT.saturating_sub(started.elapsed())) {
                None => return Err(Error::Unfinished { pid, tid }),
                Some(Stop::Ended) => return Err(Error::Ended(pid)),
                Some(stop) if stop == wanted && is_there(tracee) => return Ok(()),
                Some(Stop::Group) => tracee.listen(),
                Some(Stop::Signal(_) | Stop::Interrupt | Stop::Call) => tracee.resume(),
            }
            .map_err(self.process.failed_to("resume"))?;
        }
    }

    fn outcome(&self, frame_address: u64) -> Result<(), Error> {
        let (pid, memory) = (self.process.pid, &self.image.memory);
        let frame: stub::Frame = memory.read(frame_address).ok_or(Error::Ended(pid))?;
        let Parameters { steps_done, message, .. } = frame.parameters;
        let text = |otherwise: String| memory.string(message).unwrap_or(otherwise);
        match steps_done {
            0 => {
                Err(Error::Load { pid, message: text(self.request.library.display().to_string()) })
            }
            1 => Err(Error::Symbol { pid, message: text(format!("{:?}", self.request.function)) }),
            _ if message == 0 => Ok(()),
            _ => Err(Error::Function(text("the library failed, and gave no reason".into()))),
        }
    }
}
