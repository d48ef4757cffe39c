//! Windows programs and DLLs: imports, exports, delay imports, machine type and version resource.

use cudamend_core::{Arch, Version};
use object::read::pe::{self as format, ImageNtHeaders, PeFile64, optional_header_magic};
use object::{LittleEndian, pe, read};

use crate::binary::{Binary, Defect, Import, SymbolFilter, text};

pub(crate) fn parse(data: &[u8], arch: Arch) -> Result<Binary, Defect> {
    let file = PeFile64::parse(data).map_err(|_| match optional_header_magic(data) {
        Ok(pe::IMAGE_NT_OPTIONAL_HDR32_MAGIC) => Defect::ThirtyTwoBit,
        _ if data.starts_with(b"MZ") => Defect::Truncated,
        _ => Defect::NotABinary,
    })?;
    let machine = match arch {
        Arch::X86_64 => pe::IMAGE_FILE_MACHINE_AMD64,
        Arch::Aarch64 => pe::IMAGE_FILE_MACHINE_ARM64,
    };
    if file.nt_headers().file_header().machine.get(LittleEndian) != machine {
        return Err(Defect::OtherProcessor);
    }
    let sections = file.section_table();
    if sections.iter().any(|section| section.pe_data(data).is_err()) {
        return Err(Defect::Truncated);
    }
    let range = |name: &[u8]| {
        let (start, size) = sections.iter().find(|section| section.raw_name() == name)?.pe_file_range();
        Some(u64::from(start)..u64::from(start) + u64::from(size))
    };
    let mut binary = Binary {
        device_code: range(b".nv_fatb"),
        constants: range(b".rdata"),
        file_version: file_version(&file),
        ..Binary::default()
    };
    // Packed DLLs spread these tables in ways that the reader refuses, and Windows still loads them.
    let _ = read_imports(&file, &mut binary);
    Ok(binary)
}

fn read_imports(file: &PeFile64<'_>, binary: &mut Binary) -> read::Result<()> {
    if let Some(table) = file.import_table()? {
        for descriptor in table.descriptors()? {
            binary.needed.push(text(table.name(descriptor?.name.get(LittleEndian))?));
        }
    }
    if let Some(table) = file.delay_load_import_table()? {
        for descriptor in table.descriptors()? {
            binary.delayed.push(text(table.name(descriptor?.dll_name_rva.get(LittleEndian))?));
        }
    }
    Ok(())
}

/// `VS_FIXEDFILEINFO` is its signature, a format number, and then the version as four 16-bit parts.
fn file_version(file: &PeFile64<'_>) -> Option<Version> {
    const SIGNATURE: [u8; 4] = 0xFEEF_04BD_u32.to_le_bytes();
    let resources =
        file.data_directory(pe::IMAGE_DIRECTORY_ENTRY_RESOURCE)?.data(file.data(), &file.section_table()).ok()?;
    let start = memchr::memmem::find(resources, &SIGNATURE)? + 8;
    let bytes = resources.get(start..start + 8)?;
    Some(Version::new(&[2, 0, 6, 4].map(|at| u32::from(u16::from_le_bytes([bytes[at], bytes[at + 1]])))))
}

/// The symbols that are imported by name and pass `wanted`, each with its DLL.
pub(crate) fn imports(data: &[u8], wanted: SymbolFilter) -> read::Result<Vec<Import>> {
    let (Some(table), mut imports) = (PeFile64::parse(data)?.import_table()?, Vec::new()) else {
        return Ok(Vec::new());
    };
    for descriptor in table.descriptors()? {
        let descriptor = descriptor?;
        let lists = [descriptor.original_first_thunk, descriptor.first_thunk].map(|list| list.get(LittleEndian));
        let mut thunks = table.thunks(lists.into_iter().find(|&address| address != 0).unwrap_or_default())?;
        while let Some(thunk) = thunks.next::<pe::ImageNtHeaders64>()? {
            if let format::Import::Name(_, name) = table.import::<pe::ImageNtHeaders64>(thunk)?
                && wanted(name)
            {
                let library = text(table.name(descriptor.name.get(LittleEndian))?);
                imports.push(Import { symbol: text(name), library: Some(library) });
            }
        }
    }
    Ok(imports)
}

/// Those of `imports` that this file does not export. As Windows does, it relies on the names being sorted.
pub(crate) fn unexported<'i>(data: &[u8], imports: &'i [Import]) -> read::Result<Vec<&'i Import>> {
    let Some(table) = PeFile64::parse(data)?.export_table()? else { return Ok(imports.iter().collect()) };
    let name = |pointer: &object::U32<LittleEndian>| table.name_from_pointer(pointer.get(LittleEndian)).ok();
    let is_absent = |import: &&'i Import| {
        table.name_pointers().binary_search_by(|pointer| name(pointer).cmp(&Some(import.symbol.as_bytes()))).is_err()
    };
    Ok(imports.iter().filter(is_absent).collect())
}
