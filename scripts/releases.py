"""Writes DISTRIBUTION.jsonl beside each package.toml: one line for each release, from the index's own metadata.

The index is PIP_INDEX_URL, or else the client's default. Only the ends of wheels are read, with range requests.
"""

import email
import json
import os
import re
import sys
import tarfile
import tomllib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path
from typing import Any

import requests
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pypi_simple import PYPI_SIMPLE_ENDPOINT, DistributionPackage, PyPISimple
from remotezip import RemoteZip

KNOWN = Path(__file__).resolve().parent.parent / "crates/cudamend-packages/src/known"
SYSTEMS = {"linux": r"manylinux.*_x86_64", "arm": r"manylinux.*_aarch64", "windows": r"win_amd64", "any": r"any"}
GLIBC_OF_NAMED_TAGS = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
# How packages state their CUDA: `cuda = '12.4'`, `('cuda_version', '64_112')`, `"cuda": 1201`, `2.5.1+cu124`.
STATED_CUDA = re.compile(
    r"""\bcuda(?:_version(?:_number)?)?['"]?(?:: Optional\[str\])? ?[=:,] ?['"]?(?:64_)?([\d.]+)"""
)
DEFINED_CUDA = re.compile(r'#define TF_CUDA_VERSION "(?:64_)?([\d.]+)"')
TAGGED_CUDA = re.compile(r"\+cu(\d+)")
GPU_EXTRA = re.compile(r"extra == \"[^\"]*(cu(da|dnn|\d)|gpu|ctk|torch)")

Row = dict[str, Any]
# Shared, since setting up TLS costs more than any of the requests.
SESSION = requests.Session()


def cuda_in(text: str) -> str | None:
    found = STATED_CUDA.search(text) or DEFINED_CUDA.search(text) or TAGGED_CUDA.search(text)
    if not found:
        return None
    if "." in found[1]:
        return ".".join(found[1].split(".")[:2])
    number = int(found[1])
    if number < 80:  # A major version alone.
        return None
    # As CUDA's API counts (12040), as xformers does (1204), or as a wheel's tag does (124).
    if number >= 8000:
        return f"{number // 1000}.{number % 1000 // 10}"
    return f"{number // 100}.{number % 100}" if number >= 800 else f"{number // 10}.{number % 10}"


def glibc_of(platform: str) -> Version:
    numbered = re.match(r"manylinux_(\d+)_(\d+)", platform)
    return Version(f"{numbered[1]}.{numbered[2]}" if numbered else GLIBC_OF_NAMED_TAGS[platform.split("_")[0]])


def describe_wheel(filename: str) -> tuple[str, Version | None, int, bool] | None:
    """Its system, its glibc floor, its minor version of Python 3, and whether later ones take it too."""
    try:
        tags = parse_wheel_filename(filename)[3]
    except InvalidWheelFilename:
        return None
    for system, pattern in SYSTEMS.items():
        fitting = [tag for tag in tags if re.fullmatch(pattern, tag.platform) and not tag.abi.endswith("t")]
        fitting = [tag for tag in fitting if re.fullmatch(r"(cp|py)3\d*", tag.interpreter)]
        if fitting:
            glibc = min((glibc_of(tag.platform) for tag in fitting if "linux" in tag.platform), default=None)
            tag = min(fitting, key=str)
            return system, glibc, int(tag.interpreter[3:] or 0), tag.abi == "abi3" or tag.interpreter.startswith("py")
    return None


def read_in_wheel(file: DistributionPackage, pattern: str) -> str:
    with RemoteZip(file.url, session=SESSION, timeout=120) as wheel:
        return "".join(wheel.read(name).decode() for name in wheel.namelist() if re.fullmatch(pattern, name))


def as_metadata(requires: str) -> str:
    """An egg-info's requires.txt, whose headings are `[extra:marker]`, as Requires-Dist lines. Extras are left out.

    A line under no heading may have been added by setup.py for the maker's system alone, so it counts only on Linux.
    """
    marker, lines = 'sys_platform == "linux" and platform_machine == "x86_64"', []
    for line in filter(None, requires.splitlines()):
        if line.startswith("["):
            extra, _, condition = line.strip("[]").partition(":")
            marker = "" if extra else condition
        elif marker:
            lines.append(f"Requires-Dist: {line} ; {marker}\n")
    return "".join(lines)


def read_in_source(file: DistributionPackage) -> str:
    """Metadata with a source archive's requirements. Before 2023, setuptools left them out of PKG-INFO."""
    with (
        SESSION.get(file.url, stream=True, timeout=120) as response,
        tarfile.open(fileobj=response.raw, mode="r|gz") as archive,
    ):
        older = ""
        for member in archive:
            found = re.fullmatch(r"[^/]+/(PKG-INFO|(?:src/)?[^/]+\.egg-info/requires\.txt)", member.name)
            if found and (content := archive.extractfile(member)):
                text = content.read().decode()
                if found[1] != "PKG-INFO":
                    older = as_metadata(text)
                elif "Requires-Dist" in email.message_from_string(text):
                    return text
    return older


def ties(metadata: str, tabled: set[str]) -> list[str]:
    """The requirements on packages that have a table, apart from those of extras that have nothing to do with GPUs."""
    kept = []
    for line in email.message_from_string(metadata).get_all("Requires-Dist", []):
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        marker = str(requirement.marker)
        if canonicalize_name(requirement.name) in tabled and ("extra" not in marker or GPU_EXTRA.search(marker)):
            kept.append(str(requirement))
    return kept


def describe_release(version: Version, files: list[DistributionPackage], cuda_file: str, tabled: set[str]) -> Row:
    row: Row = {"version": str(version)}
    if times := [file.upload_time for file in files if file.upload_time]:
        row["day"] = (min(times).date() - date(1970, 1, 1)).days
    if all(file.is_yanked for file in files):
        row["is_yanked"] = True
    else:
        files = [file for file in files if not file.is_yanked]
    try:
        if python := str(SpecifierSet(files[-1].requires_python or "")):
            row["python"] = python
    except InvalidSpecifier:
        pass
    source = next((file for file in files if file.package_type == "sdist"), None)
    if source:
        row["has_source"] = True

    groups: dict[tuple[str, Version | None, bool], dict[int, DistributionPackage]] = defaultdict(dict)
    for file in files:
        if wheel := describe_wheel(file.filename):
            system, glibc, minor, is_open = wheel
            groups[system, glibc, is_open][minor] = file
    row["wheels"], samples = [], []
    for key in sorted(groups, key=lambda key: (list(SYSTEMS).index(key[0]), str(key))):
        (system, glibc, is_open), by_python = key, groups[key]
        samples.append(by_python[max(by_python)])
        wheels: Row = {"on": system} | ({"from_python": min(by_python)} if is_open else {"pythons": sorted(by_python)})
        if glibc:
            wheels["glibc"] = str(glibc)
        if cuda_file and (cuda := cuda_in(read_in_wheel(samples[-1], cuda_file))):
            wheels["cuda"] = cuda
        row["wheels"].append(wheels)

    metadata = ""
    if samples:
        metadata = read_in_wheel(samples[0], r"[^/]+\.dist-info/METADATA")
    elif source and source.filename.endswith(".tar.gz"):
        metadata = read_in_source(source)
    return row | ({"requires": requires} if (requires := ties(metadata, tabled)) else {})


def write_table(folder: Path, package: Row, distribution: str, tabled: set[str]) -> None:
    with PyPISimple(os.environ.get("PIP_INDEX_URL", PYPI_SIMPLE_ENDPOINT)) as index:
        files = index.get_project_page(distribution).packages
    releases = defaultdict(list)
    for file in files:
        try:
            version = Version(file.version or "")
        except InvalidVersion:
            continue
        if not version.is_prerelease and version >= Version(package.get("since", "0")):
            releases[version].append(file)

    def describe(version: Version) -> Row:
        return describe_release(version, releases[version], package.get("states_cuda_in", ""), tabled)

    with ThreadPoolExecutor(8) as pool:
        rows = list(pool.map(describe, sorted(releases)))
    text = "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
    (folder / f"{distribution}.jsonl").write_text(text, encoding="utf-8")
    print(f"{distribution}: {len(rows)} releases", file=sys.stderr)


def main(names: list[str]) -> None:
    packages = {file.parent: tomllib.loads(file.read_text("utf-8")) for file in sorted(KNOWN.glob("*/package.toml"))}
    if unknown := set(names) - {folder.name for folder in packages}:
        sys.exit(f"there is no package folder named {', '.join(sorted(unknown))}")
    distributions = {folder: package.get("distributions", [folder.name]) for folder, package in packages.items()}
    tabled = {name for own in distributions.values() for name in own}
    for folder, package in packages.items():
        if not names or folder.name in names:
            for distribution in distributions[folder]:
                write_table(folder, package, distribution, tabled)


if __name__ == "__main__":
    main(sys.argv[1:])
