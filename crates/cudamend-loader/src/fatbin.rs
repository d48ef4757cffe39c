//! Which GPUs a binary has code for, from its fatbin headers. Nothing is decompressed.
//!
//! NVIDIA does not document the layout. A section is a run of containers, one for each source file, with zeros
//! between them; a container is a 16-byte header and then one entry for each target.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use cudamend_core::Capability;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAGIC: u64 = 0xBA55_ED50;
const CONTAINER_HEADER: usize = 16;
/// The part of an entry's header that is read; real ones are 64 to 120 bytes.
const ENTRY_HEADER: usize = 48;
/// Up to this size a section may hold nothing but the linker's empty images, so its entries are looked into.
const SMALL_SECTION: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reach {
    /// Machine code runs on later GPUs of its major version, and PTX on all later GPUs.
    Usual,
    /// `sm_90a`: that GPU alone.
    Exact,
    /// `sm_100f`: later GPUs of its major version.
    Family,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    /// The PTX version, or `None` for machine code.
    pub ptx: Option<(u32, u32)>,
    pub capability: Capability,
    pub reach: Reach,
}

impl Target {
    /// Whether this code suits a GPU, given a driver that can compile it if it is PTX.
    pub fn runs_on(self, gpu: Capability) -> bool {
        match self.reach {
            Reach::Exact => gpu == self.capability,
            Reach::Usual if self.ptx.is_some() => gpu >= self.capability,
            Reach::Usual | Reach::Family => gpu >= self.capability && gpu.major() == self.capability.major(),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.reach {
            Reach::Usual => "",
            Reach::Exact => "a",
            Reach::Family => "f",
        };
        write!(formatter, "{}_{}{suffix}", if self.ptx.is_some() { "compute" } else { "sm" }, self.capability.0)
    }
}

/// The containers that hold the same targets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    pub targets: BTreeSet<Target>,
    pub containers: u32,
}

fn number(bytes: &[u8], range: Range<usize>) -> u64 {
    bytes[range].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Reads the section at `range`. Gives `None` if it is not laid out as expected, since then nothing is known.
///
/// It seeks rather than maps: the headers lie far apart, and a map would keep 64 kB resident for each.
pub fn read(mut file: impl Read + Seek, range: Range<u64>) -> Option<Vec<Group>> {
    let mut read_at =
        |offset, buffer: &mut [u8]| file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(buffer)).ok();
    let mut groups = BTreeMap::<BTreeSet<Target>, u32>::new();
    for container in containers(&mut read_at, &range)? {
        let targets = targets(&mut read_at, container, range.end - range.start <= SMALL_SECTION)?;
        if !targets.is_empty() {
            *groups.entry(targets).or_default() += 1;
        }
    }
    Some(groups.into_iter().map(|(targets, containers)| Group { targets, containers }).collect())
}

type ReadAt<'a> = &'a mut dyn FnMut(u64, &mut [u8]) -> Option<()>;

/// Where the entries of each container lie.
fn containers(read_at: ReadAt<'_>, section: &Range<u64>) -> Option<Vec<Range<u64>>> {
    let (mut header, mut at, mut containers) = ([0; CONTAINER_HEADER], section.start, Vec::new());
    while at.checked_add(CONTAINER_HEADER as u64)? <= section.end {
        read_at(at, &mut header)?;
        if number(&header, 0..8) == 0 {
            at += 8;
            continue;
        }
        let header_size = number(&header, 6..8);
        (number(&header, 0..4) == MAGIC && header_size >= CONTAINER_HEADER as u64).then_some(())?;
        let start = at.checked_add(header_size)?;
        at = start.checked_add(number(&header, 8..16)).filter(|&end| end <= section.end)?;
        containers.push(start..at);
    }
    Some(containers)
}

fn targets(read_at: ReadAt<'_>, container: Range<u64>, may_be_empty: bool) -> Option<BTreeSet<Target>> {
    let (mut entry, mut at, mut targets) = ([0; ENTRY_HEADER], container.start, BTreeSet::new());
    while at < container.end {
        read_at(at, &mut entry)?;
        let header_size = Some(number(&entry, 4..8)).filter(|&size| size >= ENTRY_HEADER as u64)?;
        let (start, size) = (at.checked_add(header_size)?, number(&entry, 8..16));
        at = start.checked_add(size)?;
        if may_be_empty && at <= container.end {
            let mut image = vec![0; size as usize];
            read_at(start, &mut image)?;
            if has_no_functions(&image) {
                continue;
            }
        }
        targets.extend(target(&entry));
    }
    Some(targets)
}

/// Each function of an image has its own `.text.NAME` section. A compressed image is taken to have some.
fn has_no_functions(image: &[u8]) -> bool {
    image.starts_with(b"\x7fELF") && memchr::memmem::find(image, b".text.").is_none()
}

fn target(entry: &[u8; ENTRY_HEADER]) -> Option<Target> {
    const PTX: u64 = 1;
    const MACHINE_CODE: u64 = 2;
    const SUFFIX_A: u64 = 0x10_0000;
    const SUFFIX_F: u64 = 0x20_0000;
    let ptx = match number(entry, 0..2) {
        PTX => Some((number(entry, 26..28) as u32, number(entry, 24..26) as u32)),
        MACHINE_CODE => None,
        _ => return None,
    };
    let reach = match number(entry, 40..48) {
        flags if flags & SUFFIX_A != 0 => Reach::Exact,
        flags if flags & SUFFIX_F != 0 => Reach::Family,
        _ => Reach::Usual,
    };
    let capability = Some(number(entry, 28..32) as u32).filter(|number| (10..300).contains(number))?;
    Some(Target { ptx, capability: Capability(capability), reach })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_container_of_a_large_section_counts() {
        let container = |index: usize| {
            let capability = if index == 777 { 120 } else { [80, 90][index % 2] };
            [0xBA55_ED50_u32, 0x10_0001, 48, 0, 2, 48, 0, 0, 0, 0, 0, capability, 0, 0, 0, 0]
        };
        let section: Vec<_> = (0..1000).flat_map(container).flat_map(u32::to_le_bytes).collect();
        let groups = read(std::io::Cursor::new(&section), 0..section.len() as u64).unwrap();
        let counts = groups.iter().map(|group| (group.targets.first().unwrap().capability.0, group.containers));
        assert_eq!(counts.collect::<Vec<_>>(), [(80, 500), (90, 499), (120, 1)]);
    }

    #[test]
    fn each_kind_of_code_reaches_the_gpus_that_it_should() {
        let ptx = Some((8, 0));
        for (ptx, built, reach, runs, fails) in [
            (None, 80, Reach::Usual, [80, 89], [75, 90]),
            (None, 100, Reach::Usual, [100, 103], [90, 120]),
            (ptx, 80, Reach::Usual, [80, 120], [70, 75]),
            (ptx, 90, Reach::Exact, [90, 90], [89, 100]),
            (ptx, 100, Reach::Family, [100, 103], [90, 120]),
        ] {
            let target = Target { ptx, capability: Capability(built), reach };
            assert!(runs.iter().all(|&gpu| target.runs_on(Capability(gpu))), "{target}");
            assert!(!fails.iter().any(|&gpu| target.runs_on(Capability(gpu))), "{target}");
        }
    }
}
