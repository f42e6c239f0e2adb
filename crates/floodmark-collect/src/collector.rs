//! The collector's loop, and the steps that close a recording.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use floodmark_format::wire::{LaneId, NO_PROCESS, spool};
use floodmark_format::{Definition, Ending, LaneBuffer, Problem, Symbolizer};
use floodmark_live::SizeLimit;
use floodmark_record::RECORDING_VARIABLE;
use floodmark_record::spool::Control;

use crate::file::SpoolFile;
use crate::naming::Naming;
use crate::own_heap;
use crate::sampler::ProcessSampler;
use crate::slots::Slots;
use crate::tampering::{self, Tampering};

const HEARTBEAT: Duration = Duration::from_millis(10);
/// For each of the first eight. Any further one adds twice as much.
const INTERVAL_PER_PROCESS: Duration = Duration::from_millis(5);
const HOST_INTERVAL: Duration = Duration::from_millis(25);

/// How to record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Recording stops rather than leave less than this free on the disk.
    pub min_free_bytes: Option<u64>,
    /// Older events are compacted to keep the file within this size.
    pub max_size: Option<SizeLimit>,
    /// Smaller blocks of the host are recorded without a stack.
    pub min_size_bytes: u64,
    /// Makes no search for what Python's objects refer to.
    pub skips_python_references: bool,
    /// Records Python's small objects one by one.
    pub records_python_objects: bool,
    /// Follows no bundled allocator whose code would have to be patched.
    pub leaves_code_alone: bool,
    /// Scans native memory for what refers to each block.
    pub seeks_native_references: bool,
    /// Compares every stack with libgcc's, slowly.
    pub checks_stacks: bool,
    /// Records a program that is already running, and that will run on afterwards.
    pub is_attached: bool,
    /// Cuts searches short, for a program that is in service.
    pub keeps_pauses_short: bool,
}

/// What to tell the user as soon as a recording ends.
#[derive(Debug)]
pub struct Outcome {
    /// What was lost, or was wrong.
    pub problems: Vec<Problem>,
    /// How many stacks were compared with libgcc's, and how many differed.
    pub stack_checks: (u64, u64),
    /// What someone else did to the file.
    pub tampering: Option<Tampering>,
}

/// Supplies, drains and finishes one recording.
pub struct Collector {
    control: &'static Control,
    slots: Slots,
    sampler: ProcessSampler,
    naming: Naming,
    /// Definitions about the whole recording, such as launches and exits.
    notes: LaneBuffer,
    problems: Vec<Problem>,
    started: Instant,
    next_heartbeat: Instant,
    next_sample: Instant,
    next_host_sample: Instant,
}

/// Reaches a collector that is running on another thread.
#[derive(Clone, Copy)]
pub struct Handle(&'static Control);

impl Handle {
    /// The recording's time now.
    pub fn now(self) -> u64 {
        self.0.clock.now()
    }

    /// Whether the recording has stopped, as it does when the disk is full.
    pub fn is_closed(self) -> bool {
        self.0.is_closed()
    }

    /// Stops the recording, and makes [`Collector::run`] return.
    pub fn close(self) {
        self.0.close();
        self.0.wake_collector();
    }
}

impl Collector {
    /// Begins a recording in `file`, which is new and lies at `path`. `symbolizer` names frames
    /// as the run goes.
    pub fn new(
        file: File,
        path: &Path,
        options: Options,
        symbolizer: impl Symbolizer + Send + 'static,
    ) -> io::Result<Self> {
        own_heap::keep_small();
        tampering::survive_truncation();
        let file = SpoolFile::new(file, path, &options)?;
        let control = file.control;
        control.min_size_bytes.store(options.min_size_bytes, Relaxed);
        control.searches_python.store(!options.skips_python_references, Relaxed);
        control.records_python_objects.store(options.records_python_objects, Relaxed);
        control.patches_code.store(!options.leaves_code_alone, Relaxed);
        control.searches_native.store(options.seeks_native_references, Relaxed);
        control.checks_stacks.store(options.checks_stacks, Relaxed);
        control.ends_with_collector.store(options.is_attached, Relaxed);
        control.keeps_pauses_short.store(options.keeps_pauses_short, Relaxed);
        let mut slots = Slots::new(file)?;
        if !slots.offer() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        slots.file().calibrate();
        let (notes, now) =
            (LaneBuffer::new(LaneId { process: NO_PROCESS, lane: 0 }), Instant::now());
        let (mut sampler, problems) = (ProcessSampler::new(), Vec::new());
        // What is there before the program starts is not the program's.
        sampler.sample_hosts(&mut slots, false);
        Ok(Self {
            control,
            slots,
            sampler,
            naming: Naming::new(symbolizer),
            notes,
            problems,
            started: now,
            next_heartbeat: now,
            next_sample: now,
            next_host_sample: now,
        })
    }

    /// Follows the file to a new name that we have given it.
    pub fn note_renamed(&mut self, path: &Path) -> io::Result<()> {
        self.slots.file().path = path.canonicalize()?;
        Ok(())
    }

    /// Has [`Collector::finish`] replace this file with the recording, and leave the spool as it is.
    pub fn deliver_to(&mut self, path: &Path) {
        self.slots.file().destination = Some(path.to_owned());
    }

    /// The environment variable that makes a program join. `path` is the file as that program sees it.
    pub fn variable(&mut self, path: Option<&Path>) -> (OsString, OsString) {
        let file = self.slots.file();
        let mut value = OsString::from(format!("{:x}:{}:", file.key, file.link()));
        value.push(path.unwrap_or(&file.path));
        (RECORDING_VARIABLE.to_string_lossy().into_owned().into(), value)
    }

    /// Whether the file is on tmpfs, where its pages add to the memory being measured.
    pub fn is_in_memory(&mut self) -> bool {
        self.slots.file().is_in_memory
    }

    /// A way to stop [`Collector::run`].
    pub fn handle(&self) -> Handle {
        Handle(self.control)
    }

    /// Offers and drains slots until the recording is closed or the disk is nearly full.
    pub fn run(&mut self) {
        let mut served = 0;
        while !self.control.is_closed() && !self.slots.file().is_overwritten() {
            let wakeups = self.control.wakeups();
            // A pass touches every slot, which is too much for each heartbeat of an idle job.
            if std::mem::replace(&mut served, wakeups) == wakeups && self.is_idle() {
                self.beat();
            } else if let Err(error) = self.pass() {
                self.control.stop_out_of_space();
                if error.kind() == io::ErrorKind::Other {
                    self.problems.push(Problem::loss(format!("compaction failed: {error}")));
                }
            }
            let until_beat = self.next_heartbeat.saturating_duration_since(Instant::now());
            self.control.await_wakeup(wakeups, until_beat);
        }
        self.slots.file().let_go_if_overwritten();
    }

    fn is_idle(&self) -> bool {
        let now = Instant::now();
        now < self.next_sample.min(self.next_host_sample)
            && !self.control.awaits_compaction.load(Relaxed)
            && self.slots.drained_at.elapsed() > 10 * HEARTBEAT
            && self.control.offers.iter().all(|offer| offer.load(Relaxed) != 0)
    }

    fn pass(&mut self) -> io::Result<()> {
        if self.slots.is_lost() {
            self.control.close();
            return Ok(());
        }
        self.slots.discover();
        self.sampler.add_new(&mut self.slots);
        self.sample_if_due();
        self.naming.advance(&mut self.slots, self.sampler.hosts.own_room_bytes())?;
        self.beat();
        self.slots.file().compact_if_due()?;
        let mut is_drained = true;
        for index in (0..self.slots.len()).rev() {
            is_drained &= self.slots.drain(index, |process| self.sampler.has_ended(process))?;
            if index % 8 == 7 {
                self.beat();
            }
        }
        self.control.awaits_compaction.store(!is_drained, Relaxed);
        if !is_drained {
            // More slots would only fill up too.
            return Ok(());
        }
        self.sampler.forget_ended(&mut self.slots);
        // A bounded spool frees slots again by compaction, and waiting threads have a timeout.
        let can_go_on = self.slots.offer() || self.control.is_bounded();
        if can_go_on { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    /// Sampling slows down for a long run or for many processes, and speeds up as a limit nears.
    fn sample_if_due(&mut self) {
        self.sampler.poll(&mut self.slots);
        let now = Instant::now();
        if now < self.next_sample.min(self.next_host_sample) {
            return;
        }
        let interval = (self.started.elapsed() / 4000).min(10 * HEARTBEAT);
        let count = self.sampler.len() as u32;
        let interval = interval.max(INTERVAL_PER_PROCESS * (count + count.saturating_sub(8)));
        self.next_sample = now + interval;
        let has_lost_one = self.sampler.sample(&mut self.slots);
        if has_lost_one || now >= self.next_host_sample {
            if has_lost_one || !self.sampler.can_skip_hosts() {
                self.sampler.sample_hosts(&mut self.slots, false);
            }
            let urgent = self.sampler.hosts.full_in().map_or(Duration::MAX, |left| left / 4);
            self.next_host_sample = now + interval.max(HOST_INTERVAL).min(urgent);
        }
    }

    fn beat(&mut self) {
        let now = Instant::now();
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + HEARTBEAT;
            self.slots.file().calibrate();
            self.control.beat();
        }
    }

    /// Records that a program was started at `tick`, so that it is named if it never joins.
    pub fn note_launch(&mut self, pid: u32, tick: u64, program: &Path) {
        self.notes.define(&Definition::Launch {
            pid,
            tick,
            path: Some(program.as_os_str().as_encoded_bytes()),
            obstacle: None,
        });
    }

    /// Records the greatest RSS of any descendant.
    pub fn note_max_rss(&mut self, bytes: u64) {
        self.notes.define(&Definition::MaxRss { bytes });
    }

    /// Records how a process ended.
    pub fn note_ending(&mut self, pid: u32, tick: u64, ending: Ending) {
        self.notes.define(&Definition::Ended { pid, tick, ending });
        if self.notes.is_full() {
            // A failure leaves a gap in the lane, which a reader reports.
            let _ = self.notes.flush(&mut self.slots.writer);
        }
    }

    /// Stores the last slots, adds symbols and closes the file. The file opens even if this fails.
    pub fn finish(mut self, has_survivors: bool, symbolizer: &mut dyn Symbolizer) -> Outcome {
        self.control.close();
        let stack_checks =
            (self.control.stacks_checked.load(Relaxed), self.control.stacks_differed.load(Relaxed));
        if self.slots.is_lost() {
            let tampering = Some(self.slots.file().cause_of_loss());
            return Outcome { problems: Vec::new(), stack_checks, tampering };
        }
        let tampering = self.slots.file().follow_rename();
        let stopped_at = Some(self.control.stopped_at.load(Relaxed)).filter(|&tick| tick != 0);
        self.find_problems(stopped_at, has_survivors, stack_checks);
        if stopped_at.is_none() {
            self.slots.discover();
            self.sampler.add_new(&mut self.slots);
            self.sampler.sample(&mut self.slots);
            self.sampler.sample_hosts(&mut self.slots, true);
        }
        let mut problems = self.problems.clone();
        if let Err(error) = self.close_file(stopped_at.is_some() && !has_survivors, symbolizer) {
            problems.push(Problem::warning(format!(
                "could not finish the file: {error}; what was recorded still opens"
            )));
        }
        Outcome { problems, stack_checks, tampering }
    }

    fn close_file(mut self, free_disk: bool, symbolizer: &mut dyn Symbolizer) -> io::Result<()> {
        drop(self.sampler);
        self.slots.drain_all(free_disk)?;
        for Problem { message, lost_events } in &self.problems {
            self.notes.define(&Definition::Problem {
                message: message.as_bytes(),
                lost_events: *lost_events,
            });
        }
        self.notes.flush(&mut self.slots.writer)?;
        self.naming.finish(&mut self.slots, symbolizer)?;
        // The file is already complete; a failure here only leaves it larger.
        let _ = self.slots.writer.finish()?.repack();
        Ok(())
    }

    fn find_problems(
        &mut self,
        stopped_at: Option<u64>,
        has_survivors: bool,
        (checked, differed): (u64, u64),
    ) {
        let rate = self.slots.file().calibrate();
        let is_unexplained = stopped_at.is_some() && self.problems.is_empty();
        let dropped = self.control.dropped_events.load(Relaxed);
        self.problems.extend(spool::losses(stopped_at.map(|tick| rate.nanos(tick)), dropped));
        let bounded = self.slots.file().bounded.as_ref();
        if is_unexplained && bounded.is_some_and(|bounded| bounded.is_out_of_slots()) {
            self.problems.push(Problem::warning(
                "the program's threads had used up their third of the size limit, at 128 KiB \
                 each; allow the recording more",
            ));
        }
        if has_survivors && !self.control.ends_with_collector.load(Relaxed) {
            self.problems.push(Problem::loss(
                "the command left processes running in the background, and what they did after \
                 it ended is not recorded; have it wait for them",
            ));
        }
        if differed > 0 {
            self.problems.push(Problem::warning(format!(
                "{differed} of {checked} stacks differed from libgcc's"
            )));
        }
    }
}
