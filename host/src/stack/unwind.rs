//! Finds the return addresses in a copy of a stack.

use std::rc::Rc;

use gimli::{CfaRule, RegisterRule, UnwindContext};
use kernspan_probe::reader::Snapshot;

use super::binary::Binary;
use super::call::Call;
use super::cpu::{self, BP, HAS_LINK_REGISTER, RETURN_ADDRESS, SP};
use crate::frame::MAX_FRAMES;

const SEARCH_BYTES: u64 = 32 << 10;
const MAX_CALLER_BYTES: u64 = 4 << 10;

/// What is at an address of the process.
pub(super) enum Code {
    /// With the address as the file has it.
    InFile(Rc<Binary>, u64),
    /// Such as the vDSO, or compiled at run time.
    Unreadable,
}

#[derive(Clone, Copy)]
struct Registers {
    pc: u64,
    sp: u64,
    bp: Option<u64>,
    /// Known only in the innermost frame of a running thread.
    lr: Option<u64>,
    /// If not, the stack pointer is at least `sp`. On Arm a frame may go on above its frame record.
    is_sp_exact: bool,
}

impl Registers {
    fn of_caller(return_address: u64, sp: u64, bp: Option<u64>) -> Self {
        Self { pc: return_address & cpu::ADDRESS_BITS, sp, bp, lr: None, is_sp_exact: true }
    }
}

struct Walk<'a, F> {
    snapshot: &'a Snapshot,
    code_at: F,
    /// An address inside each call so far.
    addresses: Vec<u64>,
}

/// An address inside each call, innermost first.
pub(super) fn addresses(snapshot: &Snapshot, code_at: impl FnMut(u64) -> Option<Code>) -> Vec<u64> {
    let &Snapshot { pc, sp, bp, lr, .. } = snapshot;
    let mut walk = Walk { snapshot, code_at, addresses: vec![pc] };
    let mut at = Registers { pc, sp, bp, lr, is_sp_exact: true };
    while walk.addresses.len() < MAX_FRAMES {
        let caller = match (walk.code_at)(at.pc) {
            Some(Code::InFile(binary, address)) => walk.by_table(at, &binary, address),
            _ => walk.without_table(at),
        };
        // A function whose return address is in a register may have no frame.
        let is_above = |it: &Registers| it.sp > at.sp || it.sp == at.sp && at.lr.is_some();
        let is_sound = |it: &Registers| is_above(it) && (walk.code_at)(it.pc).is_some();
        let Some(caller) = caller.filter(is_sound) else { break };
        // A return address may already belong to the next line, or the next function.
        at = Registers { pc: caller.pc.saturating_sub(1), ..caller };
        walk.addresses.push(at.pc);
    }
    walk.addresses
}

impl<F: FnMut(u64) -> Option<Code>> Walk<'_, F> {
    fn word(&self, address: u64) -> Option<u64> {
        self.snapshot.stack.get((address.checked_sub(self.snapshot.sp)? / 8) as usize).copied()
    }

    /// The call that the word at `slot` would return from, with its file and the word as an address in that.
    fn call_at(&mut self, slot: u64) -> Option<(Call, Rc<Binary>, u64)> {
        let word = self.word(slot)? & cpu::ADDRESS_BITS;
        let Code::InFile(binary, address) = (self.code_at)(word)? else { return None };
        Some((cpu::call_before(&binary, address)?, binary, address))
    }

    fn by_frame_record(&self, record: u64) -> Option<Registers> {
        let sp = record.checked_add(16)?;
        let caller = Registers::of_caller(self.word(sp - 8)?, sp, self.word(record));
        Some(Registers { is_sp_exact: !HAS_LINK_REGISTER, ..caller })
    }

    /// The frame pointer is still the caller's, unless its record has the link register too, or that
    /// points back into code such as this.
    fn without_table(&mut self, at: Registers) -> Option<Registers> {
        let by_record = at.bp.and_then(|bp| self.by_frame_record(bp));
        let by_link = at.lr.map(|lr| Registers::of_caller(lr, at.sp, at.bp));
        let is_caller = |it: &Registers| {
            by_record.is_none_or(|other| other.pc != it.pc)
                && matches!((self.code_at)(it.pc), Some(Code::InFile(..)))
        };
        by_link.filter(is_caller).map(|it| Registers { is_sp_exact: false, ..it }).or(by_record)
    }

    fn by_table(&mut self, at: Registers, binary: &Binary, address: u64) -> Option<Registers> {
        let Some(entry) = binary.unwind_entry(address) else { return self.without_table(at) };
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&binary.eh_frame, &binary.bases, &mut context, address);
        let row = row.ok()?;
        let offset_of = |register| match row.register(register)? {
            RegisterRule::Offset(offset) => Some(offset),
            _ => None,
        };
        let sp = match (row.cfa(), at.bp) {
            (CfaRule::RegisterAndOffset { register: SP, .. }, bp) if !at.is_sp_exact => {
                bp?.checked_add_signed(offset_of(BP)?.checked_neg()?)?
            }
            (&CfaRule::RegisterAndOffset { register: SP, offset }, _) => {
                at.sp.checked_add_signed(offset)?
            }
            (&CfaRule::RegisterAndOffset { register: BP, offset }, Some(bp)) => {
                bp.checked_add_signed(offset)?
            }
            (CfaRule::RegisterAndOffset { register: BP, .. }, None) => {
                let start = entry.initial_address();
                let size = cpu::frame_bytes(binary, start, row.registers().count());
                self.search(at.sp.checked_add(size)?, offset_of(RETURN_ADDRESS)?, binary, start)?
            }
            _ if entry.is_signal_trampoline() || HAS_LINK_REGISTER => return None,
            // Compilers use expressions for functions that realign their stack, and linkers for stubs.
            _ if matches!(row.register(BP), Some(RegisterRule::Expression(_))) => {
                return self.realigned(at);
            }
            _ if cpu::is_stub(binary, address) => at.sp.checked_add(8)?,
            _ => return None,
        };
        let saved = |register| self.word(sp.checked_add_signed(offset_of(register)?)?);
        // In an epilogue the rule may outlast the slot, and the register is then restored already.
        let bp = saved(BP).or(at.bp);
        let is_in_link = HAS_LINK_REGISTER
            && self.addresses.len() == 1
            && row.register(RETURN_ADDRESS).is_none();
        match saved(RETURN_ADDRESS) {
            Some(pc) => Some(Registers::of_caller(pc, sp, bp)),
            None if is_in_link && at.lr.is_none() => self.past_caller(sp),
            None => Some(Registers::of_caller(at.lr?, sp, bp)),
        }
    }

    /// Such a frame has a copy of the return address, and the original lies a little higher.
    fn realigned(&self, at: Registers) -> Option<Registers> {
        let copy = self.by_frame_record(at.bp?)?;
        let mut slots = (copy.sp..copy.sp.checked_add(256)?).step_by(8);
        Some(Registers { sp: slots.find(|it| self.word(*it) == Some(copy.pc))? + 8, ..copy })
    }

    /// The kernel does not tell a sleeping thread's frame pointer, so a frame that needs it is taken
    /// to end where its prologue says. If it has grown since, it may hold stale return addresses, and
    /// only that of a direct call of this very function will do. `slot` is that address's offset from the end.
    fn search(&mut self, expected: u64, slot: i64, own: &Binary, function: u64) -> Option<u64> {
        (expected..expected.checked_add(SEARCH_BYTES)?).step_by(8).find(|&end| {
            match self.call_at(end.wrapping_add_signed(slot)) {
                Some((Call::Direct(target), binary, _)) => {
                    target == function && std::ptr::eq(&*binary, own)
                        || end == expected && cpu::is_stub(&binary, target)
                }
                Some((Call::Indirect, ..)) => end == expected,
                None => false,
            }
        })
    }

    /// Nor does the kernel tell the link register, so a sleeping function that has not saved it has an
    /// unknown caller, whose frame begins at `sp`. This gives that caller's caller.
    ///
    /// The frame holds the return address of a call, which names the function if the function's prologue
    /// puts it in that very slot. The line stays unknown. Failing that, GCC begins a frame with its record.
    fn past_caller(&mut self, sp: u64) -> Option<Registers> {
        let named = (sp..sp.checked_add(MAX_CALLER_BYTES)?).step_by(8).find_map(|slot| {
            let (Call::Direct(function), binary, address) = self.call_at(slot)? else {
                return None;
            };
            let end = sp.checked_add(cpu::frame_bytes(&binary, function, 0))?;
            (end.checked_add_signed(return_slot(&binary, function)?)? == slot).then_some(())?;
            let caller =
                Registers::of_caller(self.word(slot)?, end, self.word(slot.checked_sub(8)?));
            self.addresses.push(caller.pc.wrapping_sub(address).wrapping_add(function));
            Some(caller)
        });
        named.or_else(|| {
            self.call_at(sp + 8)?;
            self.by_frame_record(sp).filter(|caller| caller.bp > Some(sp))
        })
    }
}

/// Where a function saves its return address, as an offset from the end of its frame.
fn return_slot(binary: &Binary, function: u64) -> Option<i64> {
    let (entry, mut context) = (binary.unwind_entry(function)?, UnwindContext::new());
    let mut rows = entry.rows(&binary.eh_frame, &binary.bases, &mut context).ok()?;
    loop {
        if let Some(RegisterRule::Offset(offset)) = rows.next_row().ok()??.register(RETURN_ADDRESS)
        {
            return Some(offset);
        }
    }
}
