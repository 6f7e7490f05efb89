//! An executable or a library: its unwind tables, symbols and lines.

use std::fmt;
use std::fs::File;
use std::ops::Range;

use addr2line::Context;
use cpp_demangle::{DemangleOptions, Symbol};
use gimli::{
    BaseAddresses, Dwarf, EhFrame, EhFrameHdr, FrameDescriptionEntry, Reader, UnwindSection,
};
use object::read::ReadCache;
use object::read::elf::ElfFile64;
use object::{
    CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind,
};

use super::paged::Paged;
use crate::frame::{Frame, MAX_FRAMES};

/// With more debug information than this, its index would take seconds, and only symbols are used.
const MAX_DEBUG_INFO: usize = 512 << 20;
const MAX_NAME: usize = 512;

/// Addresses are those that the file was linked for.
pub(super) struct Binary {
    file: Paged,
    /// The offsets in the file of each segment, and its address.
    segments: Vec<(Range<u64>, u64)>,
    pub bases: BaseAddresses,
    pub eh_frame: EhFrame<Paged>,
    eh_frame_index: EhFrameHdr<Paged>,
    /// The address, size and name of each function, in order.
    functions: Vec<(u64, u32, u32)>,
    names: Paged,
    debug: Option<Context<Paged>>,
}

impl Binary {
    pub fn load(file: File) -> Option<Self> {
        let file = Paged::new(file);
        let cache = ReadCache::new(file.file());
        let elf = ElfFile64::<LittleEndian, _>::parse(&cache).ok()?;
        let section = |name: &str| {
            let range = elf.section_by_name(name).and_then(|it| it.compressed_file_range().ok());
            let range = range.filter(|range| range.format == CompressionFormat::None);
            range.map_or(file.part(0, 0), |range| file.part(range.offset, range.compressed_size))
        };
        let address = |name| elf.section_by_name(name).map_or(0, |section| section.address());
        let (symbols, names) = match elf.symbol_table() {
            Some(_) => (elf.symbols(), section(".strtab")),
            None => (elf.dynamic_symbols(), section(".dynstr")),
        };
        let mut functions: Vec<_> = symbols
            .filter(|it| it.kind() == SymbolKind::Text && it.size() != 0)
            .map(|it| (it.address(), it.size() as u32, it.elf_symbol().st_name.get(LittleEndian)))
            .collect();
        functions.sort_unstable();
        let segment = |it: object::read::elf::ElfSegment64<'_, '_, _, _>| {
            let (offset, size) = it.file_range();
            (offset..offset.saturating_add(size), it.address())
        };
        let has_debug = (1..=MAX_DEBUG_INFO).contains(&section(".debug_info").len());
        let dwarf = has_debug.then(|| Dwarf::load(|id| Ok::<_, ()>(section(id.name()))).ok());
        let mut eh_frame = EhFrame::from(section(".eh_frame"));
        if cfg!(target_arch = "aarch64") {
            // Or a table that tells of a signed return address could not be read.
            eh_frame.set_vendor(gimli::Vendor::AArch64);
        }
        Some(Self {
            segments: elf.segments().map(segment).collect(),
            bases: BaseAddresses::default()
                .set_eh_frame(address(".eh_frame"))
                .set_eh_frame_hdr(address(".eh_frame_hdr")),
            eh_frame,
            eh_frame_index: section(".eh_frame_hdr").into(),
            functions,
            names,
            debug: dwarf.flatten().and_then(|dwarf| Context::from_dwarf(dwarf).ok()),
            file: file.clone(),
        })
    }

    pub fn file(&self) -> &File {
        self.file.file()
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (offsets, start) = self.segments.iter().find(|(it, _)| it.contains(&offset))?;
        start.checked_add(offset - offsets.start)
    }

    pub fn code<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let offset = self.segments.iter().find_map(|(offsets, start)| {
            offsets
                .start
                .checked_add(address.checked_sub(*start)?)
                .filter(|it| offsets.contains(it))
        })?;
        let mut bytes = [0; N];
        self.file.part(offset, N as u64).read_slice(&mut bytes).ok().map(|()| bytes)
    }

    pub fn unwind_entry(&self, address: u64) -> Option<FrameDescriptionEntry<Paged>> {
        let (frame, bases, cie) = (&self.eh_frame, &self.bases, EhFrame::cie_from_offset);
        let index = self.eh_frame_index.parse(bases, 8).ok();
        match index.as_ref().and_then(|index| index.table()) {
            Some(table) => table.fde_for_address(frame, bases, address, cie).ok(),
            // A static executable may have no index.
            None => frame.fde_for_address(bases, address, cie).ok(),
        }
    }

    /// The calls at an address, innermost first: any inlined ones, then the function that has them.
    pub fn frames(&self, address: u64, library: &str) -> Vec<Frame> {
        let mut frames = Vec::new();
        let found =
            self.debug.as_ref().and_then(|it| it.find_frames(address).skip_all_loads().ok());
        if let Some(mut found) = found {
            while let Some(call) = found.next().ok().flatten().filter(|_| frames.len() < MAX_FRAMES)
            {
                let name = call.function.and_then(|it| Some(demangle(&it.raw_name().ok()?)));
                let (file, line) = call.location.map_or((None, None), |it| (it.file, it.line));
                let (file, line) = (file.unwrap_or(library).to_owned(), line.unwrap_or(0));
                frames.push(Frame { function: name.unwrap_or_default(), file, line });
            }
        }
        let bare = || Frame { function: String::new(), file: library.to_owned(), line: 0 };
        let is_whole = frames.len() < MAX_FRAMES;
        let mut outermost = frames.pop().unwrap_or_else(bare);
        // Debug information that has only line tables leaves a name unqualified.
        if let Some(symbol) = self.symbol(address).filter(|_| is_whole) {
            outermost.function = demangle(&symbol);
        } else if outermost.function.is_empty() {
            // The function's start, so that all its samples are alike.
            let start = self.unwind_entry(address).map_or(address, |it| it.initial_address());
            outermost.function = format!("{start:#x}");
        }
        frames.push(outermost);
        frames
    }

    fn symbol(&self, address: u64) -> Option<String> {
        let before = &self.functions[..self.functions.partition_point(|it| it.0 <= address)];
        let &(start, ..) = before.last().filter(|it| address - it.0 < it.1.into())?;
        let name = |&(_, _, offset): &(u64, u32, u32)| {
            let mut names = self.names.clone();
            names.skip(offset as usize).ok()?;
            Some(names.read_null_terminated_slice().ok()?.to_string_lossy().ok()?.into_owned())
        };
        // Of aliases such as `read` and `__libc_read`, the shortest is the one that people know.
        let aliases = before.iter().rev().take(8).take_while(|it| it.0 == start);
        aliases.filter_map(name).min_by_key(String::len)
    }
}

fn demangle(symbol: &str) -> String {
    // Suffixes are versions, or mark a compiler's copies such as `.cold`.
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    let rust = || rustc_demangle::try_demangle(symbol).ok().map(|name| format!("{name:#}"));
    let plain = symbol.split('.').next().unwrap_or(symbol);
    let cpp = || {
        let options = DemangleOptions::new().no_params().no_return_type();
        // Plain names such as `i` would parse as mangled types.
        let parsed = plain.starts_with("_Z").then(|| Symbol::new(plain.as_bytes()).ok())??;
        let mut name = Bounded(String::new());
        let is_whole = parsed.structured_demangle(&mut name, &options).is_ok();
        (is_whole || name.0.len() >= MAX_NAME).then_some(name.0)
    };
    rust().or_else(cpp).as_deref().unwrap_or(plain).chars().take(MAX_NAME).collect()
}

/// Stops the demangler. Each few bytes of a symbol with nested templates can double its name.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (self.0.len() < MAX_NAME).then(|| self.0.push_str(text)).ok_or(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_of_gigabytes_is_never_spelled_out() {
        let doublings =
            "123456789ABCDEFGHIJKLMNOPQRSTU".chars().map(|it| format!("S0_IS{it}_S{it}_E"));
        let name = demangle(&format!("_Z1fI1pIiiE{}Evv", String::from_iter(doublings)));
        assert!(name.starts_with("f<p<int, int>, p<p<int, int>, p<int, int> >"), "{name}");
        assert_eq!(name.len(), MAX_NAME);
    }
}
