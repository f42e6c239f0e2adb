//! Walks a stopped thread's stack by its unwind information, and never guesses.

use std::collections::HashMap;

use gimli::{
    CfaRule, EvaluationResult, Location, Register, RegisterRule, UnwindContext, UnwindExpression,
    Value,
};

use crate::Obstacle;
use crate::arch::{self, DWARF_REGISTERS, DWARF_STACK_POINTER, Registers};
use crate::image::{Image, Memory, Module, UnwindEntry};

const MAX_FRAMES: usize = 4096;
const MAX_EXPRESSION_STEPS: u32 = 256;

pub struct Frame<'a> {
    pub module: &'a Module,
    /// Where its function starts.
    pub function: u64,
}

pub struct Unwinder<'a> {
    image: &'a Image,
    entries: HashMap<u64, Option<UnwindEntry>>,
    context: UnwindContext<usize>,
}

/// The registers in one frame, by their DWARF numbers.
#[derive(Clone, Copy)]
struct State {
    pc: u64,
    registers: [u64; DWARF_REGISTERS],
}

#[allow(clippy::large_enum_variant, reason = "nearly every frame has a caller")]
enum Caller {
    At(State),
    /// The unwind information says that this frame is the outermost.
    None,
    Signal,
}

impl<'a> Unwinder<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self { image, entries: HashMap::new(), context: UnwindContext::new() }
    }

    /// All frames, innermost first.
    pub fn unwind(&mut self, registers: &Registers) -> Result<Vec<Frame<'a>>, Obstacle> {
        let mut state = State { pc: registers.pc(), registers: registers.in_dwarf_order() };
        let mut frames = Vec::new();
        while frames.len() < MAX_FRAMES {
            // A return address may be just past the end of the function that made the call.
            let address = if frames.is_empty() { state.pc } else { state.pc.wrapping_sub(1) };
            let Some((frame, caller)) = self.step(address, &state) else {
                let is_there = |code| self.image.memory.read(state.pc) == Some(code);
                let is_signal = arch::UNMARKED_SIGNAL_RETURN.is_some_and(is_there);
                return Err(if is_signal {
                    Obstacle::Signal
                } else {
                    Obstacle::NoUnwindInformation
                });
            };
            frames.push(frame);
            match caller {
                Caller::At(caller) => state = caller,
                Caller::None => return Ok(frames),
                Caller::Signal => return Err(Obstacle::Signal),
            }
        }
        Err(Obstacle::NoUnwindInformation)
    }

    fn step(&mut self, address: u64, state: &State) -> Option<(Frame<'a>, Caller)> {
        let (module, memory) = (self.image.module_at(address)?, &self.image.memory);
        let fetch = || module.unwind_table.as_ref()?.entry(memory, address);
        let entry = self.entries.entry(address).or_insert_with(fetch).as_ref()?;
        let (section, parsed) = (entry.section(), entry.parse()?);
        let frame = Frame { module, function: parsed.initial_address() };
        if parsed.is_signal_trampoline() {
            return Some((frame, Caller::Signal));
        }
        let row =
            parsed.unwind_info_for_address(&section, &entry.bases, &mut self.context, address);
        let row = row.ok()?;
        let frame_address = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                state.get(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => state.evaluate(memory, entry, expression, None)?,
        };
        let recover = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => state.get(register),
            Some(RegisterRule::Offset(offset)) => {
                memory.read(frame_address.wrapping_add_signed(offset))
            }
            Some(RegisterRule::Register(other)) => state.get(other),
            Some(RegisterRule::Expression(expression)) => {
                memory.read(state.evaluate(memory, entry, &expression, Some(frame_address))?)
            }
            Some(_) => None,
        };
        let return_register = parsed.cie().return_address_register();
        // Without a rule, a link register still holds the address.
        let is_link_register = usize::from(return_register.0) < DWARF_REGISTERS;
        if row
            .register(return_register)
            .map_or(!is_link_register, |it| it == RegisterRule::Undefined)
        {
            return Some((frame, Caller::None));
        }
        let mut caller = State { pc: arch::without_signature(recover(return_register)?), ..*state };
        for (number, value) in (0..).zip(&mut caller.registers) {
            *value = recover(Register(number))?;
        }
        caller.registers[DWARF_STACK_POINTER] = frame_address;
        Some((frame, Caller::At(caller)))
    }
}

impl State {
    fn get(&self, register: Register) -> Option<u64> {
        let number = usize::from(register.0);
        self.registers.get(number).copied().or((number == DWARF_REGISTERS).then_some(self.pc))
    }

    /// Functions that realign their stack, and PLT entries, are described by expressions.
    fn evaluate(
        &self,
        memory: &Memory,
        entry: &UnwindEntry,
        expression: &UnwindExpression<usize>,
        initial_value: Option<u64>,
    ) -> Option<u64> {
        let encoding = entry.parse()?.cie().encoding();
        let mut evaluation = expression.get(&entry.section()).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(value) = initial_value {
            evaluation.set_initial_value(value);
        }
        let mut result = evaluation.evaluate();
        loop {
            result = match result.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.get(register)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory.read(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
