//! ELF files: what they need, where they look for it, and which symbols they import and define.

use std::fs::File;
use std::io::{BufRead, Read, Seek, SeekFrom};
use std::ops::Range;

use cudamend_core::Arch;
use object::elf::{self, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian, ReadRef, SectionIndex, read};

use crate::binary::{Binary, Defect, Import, SymbolFilter, SymbolTables, VersionNeed, text};
use crate::pages::Paged;

type Header = FileHeader64<LittleEndian>;
type Data<'d, 'f> = &'d ReadCache<Paged<'f>>;
type Sections<'d, 'f> = SectionTable<'d, Header, Data<'d, 'f>>;
const ENDIAN: LittleEndian = LittleEndian;

/// A table of strings, read as they are asked for. `object`'s own refuses those over 4 kB, which Spack's RPATHs are.
struct Strings<'f> {
    pages: Paged<'f>,
    table: Range<u64>,
    latest: Vec<u8>,
}

impl<'f> Strings<'f> {
    fn new(pages: Paged<'f>, (start, length): (u64, u64)) -> Self {
        Self { pages, table: start..start.saturating_add(length), latest: Vec::new() }
    }

    fn of_section(pages: Paged<'f>, sections: &Sections<'_, '_>, index: SectionIndex) -> Option<Self> {
        Some(Self::new(pages, sections.section(index).ok()?.file_range(ENDIAN)?))
    }

    fn bytes(&mut self, offset: u64) -> Option<&[u8]> {
        const LONGEST: u64 = 1 << 20;
        let start = self.pages.seek(SeekFrom::Start(self.table.start.checked_add(offset)?)).ok()?;
        let room = self.table.end.checked_sub(start)?.min(LONGEST);
        // Most lie within one page, and need no copy.
        if let Some(length) = memchr::memchr(0, self.pages.fill_buf().ok()?).filter(|&length| (length as u64) < room) {
            return self.pages.fill_buf().ok()?.get(..length);
        }
        self.latest.clear();
        self.pages.by_ref().take(room).read_until(0, &mut self.latest).ok()?;
        self.latest.strip_suffix(b"\0")
    }

    fn text(&mut self, offset: impl Into<u64>) -> Option<String> {
        self.bytes(offset.into()).map(text)
    }
}

pub(crate) fn parse(file: &File, size: u64, arch: Arch) -> Result<Binary, Defect> {
    const CLASS_32: &[u8] = b"\x7fELF\x01";
    let data = &ReadCache::new(Paged::new(file, size));
    let header = Header::parse(data).map_err(|_| match data.read_bytes_at(0, size.min(CLASS_32.len() as u64)) {
        Ok(CLASS_32) => Defect::ThirtyTwoBit,
        Ok(start) if start.starts_with(&elf::ELFMAG) => Defect::Truncated,
        Ok(_) => Defect::NotABinary,
        Err(()) => Defect::Unreadable,
    })?;
    let machine = match arch {
        Arch::X86_64 => elf::EM_X86_64,
        Arch::Aarch64 => elf::EM_AARCH64,
    };
    if header.e_machine(ENDIAN) != machine {
        return Err(Defect::OtherProcessor);
    }
    let mut binary = read_segments(header, data, file, size).ok_or(Defect::Truncated)?;
    // The loader never reads section headers, so a file with none, or with bad ones, still loads.
    let _ = read_sections(header, data, || Paged::new(file, size), &mut binary);
    Ok(binary)
}

fn read_segments(header: &Header, data: Data<'_, '_>, file: &File, size: u64) -> Option<Binary> {
    const NO_DEFAULT_LIBRARIES: u64 = 0x800;
    let segments = header.program_headers(ENDIAN, data).ok()?;
    let loaded = || segments.iter().filter(|segment| segment.p_type(ENDIAN) == elf::PT_LOAD);
    let is_whole =
        |(start, length): (u64, u64)| length == 0 || start.checked_add(length).is_some_and(|end| end <= size);
    loaded().all(|segment| is_whole(segment.file_range(ENDIAN))).then_some(())?;

    let mut binary = Binary::default();
    let Some(entries) = segments.iter().find_map(|segment| segment.dynamic(ENDIAN, data).ok().flatten()) else {
        return Some(binary);
    };
    let entries = || entries.iter().take_while(|entry| entry.tag(ENDIAN) != elf::DT_NULL);
    let value = |tag| entries().find(|entry| entry.tag(ENDIAN) == tag).map(|entry| entry.val(ENDIAN));
    let (address, length) = (value(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?);
    let start = loaded().find_map(|segment| {
        let (inside, (start, held)) = (address.checked_sub(segment.p_vaddr(ENDIAN))?, segment.file_range(ENDIAN));
        (inside.checked_add(length)? <= held).then(|| start + inside)
    })?;
    let mut strings = Strings::new(Paged::new(file, size), (start, length));
    for entry in entries() {
        let mut string = || strings.text(entry.val(ENDIAN));
        match entry.tag(ENDIAN) {
            elf::DT_NEEDED => binary.needed.extend(string()),
            elf::DT_SONAME => binary.soname = string(),
            elf::DT_RPATH => binary.rpath = string(),
            elf::DT_RUNPATH => binary.runpath = string(),
            elf::DT_FLAGS_1 => binary.skips_default_folders = entry.val(ENDIAN) & NO_DEFAULT_LIBRARIES != 0,
            _ => {}
        }
    }
    Some(binary)
}

fn read_sections<'f>(
    header: &Header,
    data: Data<'_, 'f>,
    pages: impl Fn() -> Paged<'f>,
    binary: &mut Binary,
) -> Option<()> {
    let sections = header.sections(ENDIAN, data).ok()?;
    let names = sections.section(header.section_strings_index(ENDIAN, data).ok()?).ok()?.data(ENDIAN, data).ok()?;
    let range = |name: &[u8]| {
        let rest =
            |section: &elf::SectionHeader64<_>| names.get(section.sh_name(ENDIAN) as usize..)?.strip_prefix(name);
        let section = sections.iter().find(|section| rest(section).is_some_and(|rest| rest.starts_with(b"\0")))?;
        let (start, size) = section.file_range(ENDIAN)?;
        Some(start..start.checked_add(size)?)
    };
    binary.device_code = range(b".nv_fatbin");
    binary.constants = range(b".rodata");
    binary.compatibility_note = range(b".note.cuda.fwd_compatibility");

    let of_kind = |kind| sections.iter().find(|section| section.sh_type(ENDIAN) == kind);
    binary.symbols = of_kind(elf::SHT_DYNSYM).and_then(|symbols| {
        Some(SymbolTables {
            symbols: symbols.file_range(ENDIAN)?,
            names: sections.section(symbols.link(ENDIAN)).ok()?.file_range(ENDIAN)?,
            versions: of_kind(elf::SHT_GNU_VERSYM).map(|table| table.sh_offset(ENDIAN)),
            gnu_hash: of_kind(elf::SHT_GNU_HASH).map(|table| table.sh_offset(ENDIAN)),
        })
    });
    binary.versions_needed = version_needs(&sections, data, pages())?;
    let (definitions, link) = sections.gnu_verdef(ENDIAN, data).ok()??;
    let mut strings = Strings::of_section(pages(), &sections, link)?;
    for definition in definitions {
        if let Some(version) = definition.ok()?.1.next().ok()? {
            binary.versions_defined.push(strings.text(version.vda_name.get(ENDIAN))?);
        }
    }
    Some(())
}

fn version_needs<'d, 'f>(
    sections: &Sections<'d, 'f>,
    data: Data<'d, 'f>,
    pages: Paged<'f>,
) -> Option<Vec<VersionNeed>> {
    const WEAK: u16 = 2;
    let Some((libraries, link)) = sections.gnu_verneed(ENDIAN, data).ok()? else { return Some(Vec::new()) };
    let (mut strings, mut needs) = (Strings::of_section(pages, sections, link)?, Vec::new());
    for library in libraries {
        let (library, versions) = library.ok()?;
        let library = strings.text(library.vn_file.get(ENDIAN))?;
        for version in versions {
            let version = version.ok()?;
            needs.push(VersionNeed {
                index: version.vna_other.get(ENDIAN),
                library: library.clone(),
                version: strings.text(version.vna_name.get(ENDIAN))?,
                is_weak: version.vna_flags.get(ENDIAN).0 & WEAK != 0,
            });
        }
    }
    Some(needs)
}

/// The symbols that must be defined elsewhere and pass `wanted`, each with the library that its version names.
///
/// Those of the C and C++ runtimes are left out unread: their versions alone say whether a runtime has them.
pub(crate) fn imports(file: &File, binary: &Binary, wanted: SymbolFilter) -> Option<Vec<Import>> {
    type Symbol = elf::Sym64<LittleEndian>;
    const RUNTIMES: [&str; 3] = ["GLIBC", "CXXABI_", "GCC_"];
    let (tables, data) = (binary.symbols.as_ref()?, &ReadCache::new(Paged::new(file, binary.size)));
    // A GNU hash table's symbols come last and are the defined ones, so the walk can stop there.
    let hashes = tables.gnu_hash.and_then(|start| data.read_at::<elf::GnuHashHeader<LittleEndian>>(start).ok());
    let end = hashes.map(|hashes| hashes.symbol_base.get(ENDIAN) as usize).filter(|&base| base > 1);
    let count = (tables.symbols.1 as usize / size_of::<Symbol>()).min(end.unwrap_or(usize::MAX));
    let symbols: &[Symbol] = data.read_slice_at(tables.symbols.0, count).ok()?;
    let versions = tables.versions.map(|start| data.read_slice_at(start, count)).transpose().ok()?;
    let versions: &[elf::Versym<LittleEndian>] = versions.unwrap_or_default();

    let needs: foldhash::HashMap<_, _> = binary.versions_needed.iter().map(|need| (need.index, need)).collect();
    let need_of = |index: usize| needs.get(&versions.get(index)?.0.get(ENDIAN).index());
    let is_runtimes = |index| need_of(index).is_some_and(|need| RUNTIMES.iter().any(|it| need.version.starts_with(it)));
    let is_needed =
        |(index, symbol): &(usize, &Symbol)| symbol.is_undefined(ENDIAN) && !symbol.is_weak() && !is_runtimes(*index);
    let mut needed: Vec<_> = symbols
        .iter()
        .enumerate()
        .filter(is_needed)
        .map(|(index, symbol)| (symbol.st_name(ENDIAN), index as u32))
        .collect();
    // In this order no page of names is read twice.
    needed.sort_unstable_by_key(|&(offset, _)| offset);
    let (mut names, mut found) = (Strings::new(Paged::new(file, binary.size), tables.names), Vec::new());
    // The first symbol is a blank.
    for (offset, index) in needed.into_iter().filter(|&(_, index)| index > 0) {
        let name = names.bytes(offset.into())?;
        found.extend(wanted(name).then(|| (index as usize, text(name))));
    }
    found.sort_unstable();
    let import = |(index, symbol)| Import { symbol, library: need_of(index).map(|need| need.library.clone()) };
    Some(found.into_iter().map(import).collect())
}

/// Takes out of `pending` those whose symbol this file defines. Each comes with the GNU hash of its symbol.
pub(crate) fn strike_defined<T>(
    data: &[u8],
    pending: &mut Vec<(u32, T)>,
    name_of: impl Fn(&T) -> &str,
) -> read::Result<()> {
    let sections = Header::parse(data)?.sections(ENDIAN, data)?;
    let symbols = sections.symbols(ENDIAN, data, elf::SHT_DYNSYM)?;
    // Versions are checked apart, by library, so any version of a name counts here.
    let any_version = Default::default();
    let (gnu, old) = (sections.gnu_hash(ENDIAN, data)?, sections.hash(ENDIAN, data)?);
    pending.retain(|(hash, item)| {
        let name = name_of(item).as_bytes();
        let found = match (&gnu, &old) {
            (Some((table, _)), _) => table.find(ENDIAN, name, *hash, None, &symbols, &any_version),
            (None, Some((table, _))) => table.find(ENDIAN, name, elf::hash(name), None, &symbols, &any_version),
            (None, None) => None,
        };
        found.is_none_or(|(_, symbol)| symbol.is_undefined(ENDIAN))
    });
    Ok(())
}
