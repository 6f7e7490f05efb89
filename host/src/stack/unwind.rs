//! Finds the return addresses in a copy of a stack, on x86-64.

use std::rc::Rc;

use gimli::{CfaRule, RegisterRule, UnwindContext, X86_64};
use kernspan_probe::reader::Snapshot;

use super::binary::Binary;
use crate::frame::MAX_FRAMES;

const SEARCH_BYTES: u64 = 32 << 10;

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
}

struct Walk<'a, F> {
    snapshot: &'a Snapshot,
    code_at: F,
}

/// An address inside each call, innermost first.
pub(super) fn addresses(snapshot: &Snapshot, code_at: impl FnMut(u64) -> Option<Code>) -> Vec<u64> {
    let mut walk = Walk { snapshot, code_at };
    let mut at = Registers { pc: snapshot.pc, sp: snapshot.sp, bp: snapshot.bp };
    let mut addresses = vec![at.pc];
    while addresses.len() < MAX_FRAMES {
        let caller = match (walk.code_at)(at.pc) {
            Some(Code::InFile(binary, address)) => walk.by_table(at, &binary, address),
            _ => walk.by_frame_pointer(at),
        };
        let is_sound = |it: &Registers| it.sp > at.sp && (walk.code_at)(it.pc).is_some();
        let Some(caller) = caller.filter(is_sound) else { break };
        // A return address may already belong to the next line, or the next function.
        at = Registers { pc: caller.pc.saturating_sub(1), ..caller };
        addresses.push(at.pc);
    }
    addresses
}

impl<F: FnMut(u64) -> Option<Code>> Walk<'_, F> {
    fn word(&self, address: u64) -> Option<u64> {
        self.snapshot.stack.get((address.checked_sub(self.snapshot.sp)? / 8) as usize).copied()
    }

    fn by_frame_pointer(&self, at: Registers) -> Option<Registers> {
        let sp = at.bp?.checked_add(16)?;
        Some(Registers { pc: self.word(sp - 8)?, sp, bp: self.word(sp - 16) })
    }

    fn by_table(&mut self, at: Registers, binary: &Binary, address: u64) -> Option<Registers> {
        let Some(entry) = binary.unwind_entry(address) else { return self.by_frame_pointer(at) };
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&binary.eh_frame, &binary.bases, &mut context, address);
        let row = row.ok()?;
        let sp = match (row.cfa(), at.bp) {
            (&CfaRule::RegisterAndOffset { register: X86_64::RSP, offset }, _) => {
                at.sp.checked_add_signed(offset)?
            }
            (&CfaRule::RegisterAndOffset { register: X86_64::RBP, offset }, Some(bp)) => {
                bp.checked_add_signed(offset)?
            }
            (CfaRule::RegisterAndOffset { register: X86_64::RBP, .. }, None) => {
                let start = entry.initial_address();
                let size = 8 * row.registers().count() as u64 + locals(binary, start);
                self.search(at.sp.checked_add(size)?, binary, start)?
            }
            _ if entry.is_signal_trampoline() => return None,
            // Compilers use expressions for functions that realign their stack, and linkers for stubs.
            _ if matches!(row.register(X86_64::RBP), Some(RegisterRule::Expression(_))) => {
                return self.realigned(at);
            }
            _ if is_stub(binary, address) => at.sp.checked_add(8)?,
            _ => return None,
        };
        let saved = |register| match row.register(register)? {
            RegisterRule::Offset(offset) => self.word(sp.checked_add_signed(offset)?),
            _ => None,
        };
        // In an epilogue the rule may outlast the slot, and the register is then restored already.
        Some(Registers { pc: saved(X86_64::RA)?, sp, bp: saved(X86_64::RBP).or(at.bp) })
    }

    /// Such a frame has a copy of the return address, and the original lies a little higher.
    fn realigned(&self, at: Registers) -> Option<Registers> {
        let copy = self.by_frame_pointer(at)?;
        let mut slots = (copy.sp..copy.sp.checked_add(256)?).step_by(8);
        Some(Registers { sp: slots.find(|it| self.word(*it) == Some(copy.pc))? + 8, ..copy })
    }

    /// The kernel does not tell a sleeping thread's frame pointer, so a frame that needs it is taken
    /// to end where its prologue says. If it has grown since, it may hold stale return addresses, and
    /// only that of a direct call of this very function will do.
    fn search(&mut self, expected: u64, own: &Binary, function: u64) -> Option<u64> {
        (expected..expected.checked_add(SEARCH_BYTES)?).step_by(8).find(|&end| {
            let code = self.word(end - 8).and_then(|word| (self.code_at)(word));
            let Some(Code::InFile(binary, address)) = code else { return false };
            let Some(before) = binary.code::<7>(address.wrapping_sub(7)) else { return false };
            if let [_, _, 0xe8, a, b, c, d] = before {
                let target = address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
                return target == function && std::ptr::eq(&*binary, own)
                    || end == expected && is_stub(&binary, target);
            }
            let is_indirect =
                |length: usize| before[7 - length] == 0xff && before[8 - length] >> 3 & 7 == 2;
            end == expected && [2, 3, 4, 6, 7].into_iter().any(is_indirect)
        })
    }
}

/// The operand of the prologue's `sub rsp`.
fn locals(binary: &Binary, function: u64) -> u64 {
    let prologue = binary.code::<48>(function).unwrap_or([0; _]);
    let operand = prologue.windows(7).find_map(|bytes| match *bytes {
        [0x48, 0x83, 0xec, small @ ..0x80, ..] => Some(small.into()),
        [0x48, 0x81, 0xec, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    });
    operand.unwrap_or(0).into()
}

/// Whether the code is a jump through the table of imports, with or without `endbr64` before it.
fn is_stub(binary: &Binary, address: u64) -> bool {
    matches!(
        binary.code::<6>(address),
        Some(
            [0xff, 0x25, ..]
                | [0xf3, 0x0f, 0x1e, 0xfa, 0xf2, 0xff]
                | [0xf3, 0x0f, 0x1e, 0xfa, 0xff, 0x25]
        )
    )
}
