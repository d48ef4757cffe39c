//! Changing packages of the user's own conda environment: solved as conda would, and linked into a staging folder.

mod settings;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use cudamend_core::{CudaVersion, Host, distinct, listed};
use rattler_conda_types::{Channel, MatchSpec, Matches, PrefixRecord, RepoDataRecord, Subdir};
use rattler_repodata_gateway::RepoData;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use url::Url;

use self::settings::{Settings, name_of, specification};
use crate::download::without_secrets;
use crate::store::{check_space_in, unpacked_bytes};
use crate::vendors::VENDORS;
use crate::{Progress, Store, StoreError, conda_client};

/// What to change in an environment, or to put into one that does not exist yet.
pub struct CondaRequest<'a> {
    pub prefix: &'a Path,
    pub specifications: &'a [String],
    /// Each is taken as it is written, else in any version, else not at all.
    pub wishes: &'a [String],
    /// Limits on whatever comes along. One that conda cannot read is passed over.
    pub limits: &'a [String],
    /// Whether the packages that are named may get other builds only, and no other version.
    pub keeps_versions: bool,
    /// The newest CUDA that the driver supports.
    pub driver_level: Option<CudaVersion>,
}

/// A solved change.
pub struct CondaOffer {
    prefix: PathBuf,
    specifications: Vec<String>,
    /// The wishes that could not be had.
    pub left_out: Vec<String>,
    arriving: Vec<RepoDataRecord>,
    leaving: Vec<PrefixRecord>,
    staying: Vec<PrefixRecord>,
}

/// What happens to one package. A build is a version with its build string.
pub enum CondaChange {
    Arrives { name: String, build: String, in_place_of: Option<String> },
    Goes { name: String, build: String },
}

impl fmt::Display for CondaChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Arrives { name, build, in_place_of: None } => write!(formatter, "{name} {build}"),
            Self::Arrives { name, build, in_place_of: Some(old) } => {
                write!(formatter, "{name} {build} in place of {old}")
            }
            Self::Goes { name, build } => write!(formatter, "no more {name} {build}"),
        }
    }
}

fn name(record: &RepoDataRecord) -> &str {
    record.package_record.name.as_normalized()
}

fn is_same_build(one: &RepoDataRecord, other: &RepoDataRecord) -> bool {
    let (one, other) = (&one.package_record, &other.package_record);
    (&one.name, &one.version, &one.build) == (&other.name, &other.version, &other.build)
}

/// `None` for a package that was installed from a lone file.
fn channel_of(record: &RepoDataRecord) -> Option<Url> {
    let is_in_channel = record.url.path_segments()?.rev().nth(1) == Some(&record.package_record.subdir);
    record.url.join("..").ok().filter(|_| is_in_channel)
}

fn any_version(wish: &MatchSpec) -> Option<MatchSpec> {
    specification(name_of(wish)).ok()
}

/// Adds to `granted` those of `wishes` that go with it. They are halved, since mostly all do.
fn grant(wishes: &[MatchSpec], granted: &mut Vec<MatchSpec>, solves: &mut dyn FnMut(Vec<MatchSpec>) -> bool) {
    match wishes {
        [] => {}
        _ if solves([granted, wishes].concat()) => granted.extend_from_slice(wishes),
        [only] => grant(any_version(only).filter(|eased| eased != only).as_slice(), granted, solves),
        _ => wishes.chunks(wishes.len().div_ceil(2)).for_each(|half| grant(half, granted, solves)),
    }
}

impl Store {
    fn read_channels(&self, channels: &[Url], wanted: &[MatchSpec]) -> Result<Vec<RepoData>, StoreError> {
        let network = self.network()?;
        let first = channels.first().ok_or_else(|| StoreError::Lacking("conda's settings name no channel".into()))?;
        let may_fetch = channels.iter().all(|url| network.may_reach(url));
        let gateway = conda_client::gateway(network, &self.index_folder()?, may_fetch);
        let subdirs: Vec<_> = Subdir::current().into_iter().chain([Subdir::NoArch]).collect();
        let query = async || {
            let channels = channels.iter().cloned().map(Channel::from_url);
            gateway.query(channels, subdirs.clone(), wanted.to_vec()).recursive(true).execute().await
        };
        let address = listed(channels.iter().map(without_secrets));
        let failed = |cause| if may_fetch { StoreError::Download { address, cause } } else { StoreError::Offline };
        Ok(network.persist(first, query).map_err(failed)?.iter().cloned().collect())
    }

    /// Solves a change under the user's settings. Whatever can stay as it is does, and Python always.
    pub fn offer_conda(&self, host: &dyn Host, request: &CondaRequest<'_>) -> Result<CondaOffer, StoreError> {
        let settings = Settings::read(host, request.prefix, self.mirrors.conda()?)?;
        let installed: Vec<PrefixRecord> = PrefixRecord::collect_from_prefix(request.prefix)?;
        let records: Vec<_> = installed.iter().map(|record| &record.repodata_record).collect();
        let parse = |texts: Vec<String>| texts.iter().map(|text| specification(text)).collect::<Result<Vec<_>, _>>();
        let wanted = parse(request.specifications.to_vec()).map_err(StoreError::Lacking)?;
        let is_wanted = |name: &str| wanted.iter().any(|wanted| name_of(wanted) == name);

        let held = records.iter().filter(|record| request.keeps_versions && is_wanted(name(record)));
        let held = held.filter(|record| name(record) != "cuda-version");
        let held = held.map(|record| format!("{} =={}", name(record), record.package_record.version));
        let mut constraints = parse(held.collect()).map_err(StoreError::Lacking)?;
        constraints
            .extend(settings.requests.iter().filter(|own| !is_wanted(name_of(own))).chain(&settings.pins).cloned());
        constraints.extend(request.limits.iter().filter_map(|text| specification(text).ok()));

        // A package that only selects a variant, or one of NVIDIA's, may go if it stands in the way. No other does.
        let is_dispensable =
            |own: &PrefixRecord| own.files.is_empty() || VENDORS.is_toolkit_package(name(&own.repodata_record));
        let keeping = |all: bool| {
            let kept = installed.iter().filter(|own| all || !is_dispensable(own));
            let names = parse(kept.map(|own| name(&own.repodata_record).to_owned()).collect());
            names.map(|names| [wanted.clone(), names].concat()).map_err(StoreError::Lacking)
        };
        let in_use = records.iter().copied().filter_map(channel_of).map(String::from);
        let channels = settings.channels(in_use.chain(records.is_empty().then(|| VENDORS.conda_channel.clone())));
        let wishes = parse(request.wishes.to_vec()).map_err(StoreError::Lacking)?;
        let names: Vec<_> = wishes.iter().filter_map(any_version).collect();
        let (mut all, needed) = (keeping(true)?, keeping(false)?);
        let index = self.read_channels(&channels, &[all.clone(), names].concat())?;
        let newest = || Some(cudamend_core::cuda::releases().last()?.cuda);
        let machine = conda_client::virtual_packages(request.driver_level.or_else(newest));
        let solve = |specs| {
            resolvo::Solver.solve(SolverTask {
                specs,
                constraints: constraints.clone(),
                locked_packages: records.clone(),
                pinned_packages: records.iter().copied().filter(|record| name(record) == "python").collect(),
                virtual_packages: machine.clone(),
                channel_priority: settings.priority(),
                timeout: Some(Duration::from_secs(300)),
                ..SolverTask::from_iter(index.iter().map(|repodata| repodata.iter()))
            })
        };
        // An export from another channel has hundreds of versions that this one lacks, and those need no solve.
        let is_offered = |wish: &MatchSpec| index.iter().flat_map(RepoData::iter).any(|record| wish.matches(record));
        let as_offered =
            |wish: &MatchSpec| [Some(wish.clone()), any_version(wish)].into_iter().flatten().find(is_offered);
        let offered: Vec<_> = wishes.iter().filter_map(as_offered).collect();
        let mut solved = None;
        grant(&offered, &mut all, &mut |specs| solve(specs).map(|solution| solved = Some(solution)).is_ok());
        let left_out = wishes.iter().map(name_of).filter(|name| all.iter().all(|own| name_of(own) != *name));
        let left_out = left_out.map(str::to_owned).collect();
        let solved = solved.map_or_else(|| solve(all).or_else(|_| solve(needed)), Ok).map_err(|error| {
            let why = error.to_string().lines().take(8).collect::<Vec<_>>().join("\n");
            StoreError::Lacking(format!("conda's channels and pins allow no {}: {why}", listed(request.specifications)))
        })?;

        let arriving = solved.records.iter().filter(|new| !records.iter().any(|old| is_same_build(old, new)));
        let mut arriving: Vec<_> = arriving.cloned().collect();
        arriving.sort_by_key(|record| (!is_wanted(name(record)), name(record).to_owned()));
        let stays = |own: &PrefixRecord| solved.records.iter().any(|new| is_same_build(&own.repodata_record, new));
        let (staying, leaving) = installed.iter().cloned().partition(stays);
        let specifications = request.specifications.to_vec();
        Ok(CondaOffer { prefix: request.prefix.to_owned(), specifications, left_out, arriving, leaving, staying })
    }

    /// Downloads the new packages into `scratch` and links them there, with the environment's own path in their
    /// files. Gives the folder that holds them. Their install scripts are not run.
    pub fn stage_conda(
        &self,
        offer: &CondaOffer,
        scratch: &Path,
        progress: &dyn Progress,
    ) -> Result<PathBuf, StoreError> {
        let (network, tree, total) = (self.network()?, scratch.join("tree"), offer.download_bytes());
        check_space_in(scratch, total + unpacked_bytes(total))?;
        let remotes = offer.arriving.iter().map(conda_client::remote).collect::<Result<Vec<_>, _>>()?;
        let files = self.download(&Vec::from_iter(&remotes), &scratch.join("downloads"), progress)?;
        let mut local: Vec<_> = offer.arriving.iter().zip(&files).map(conda_client::downloaded).collect();

        progress.step("unpacking");
        // Pure Python packages need to know the environment's Python. A record of it, with no files, is lent to the tree.
        let python = offer.staying.iter().map(|own| &own.repodata_record).find(|record| name(record) == "python");
        local.extend(python.cloned());
        if let Some(python) = python {
            fs_err::create_dir_all(tree.join("conda-meta"))?;
            PrefixRecord::from_repodata_record(python.clone(), Vec::new())
                .write_to_path(tree.join(record_file(python)), false)?;
        }
        conda_client::link(network, local, &tree, &offer.prefix, &scratch.join("packages"))?;
        python.map(|python| fs_err::remove_file(tree.join(record_file(python)))).transpose()?;
        offer.arriving.iter().try_for_each(|record| name_origin(&tree, record))?;
        Ok(tree)
    }
}

fn record_file(record: &RepoDataRecord) -> PathBuf {
    let record = &record.package_record;
    Path::new("conda-meta").join(format!("{}-{}-{}.json", record.name.as_normalized(), record.version, record.build))
}

/// An address as it may be written to a file.
fn public(url: &Url) -> Url {
    let mut url = url.clone();
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    // conda's tokens stand in the path, as /t/TOKEN/.
    let without_token =
        url.path().strip_prefix("/t/").and_then(|rest| rest.split_once('/')).map(|(_, rest)| rest.to_owned());
    without_token.into_iter().for_each(|path| url.set_path(&path));
    url
}

/// Makes a staged record name its channel, where the installer has written the scratch folder.
fn name_origin(tree: &Path, origin: &RepoDataRecord) -> io::Result<()> {
    let (file, url) = (tree.join(record_file(origin)), public(&origin.url));
    let channel = url.join("..").ok().map(|channel| channel.as_str().trim_end_matches('/').to_owned());
    let mut record = PrefixRecord::from_path(&file)?;
    record.repodata_record = RepoDataRecord { url, channel, ..origin.clone() };
    (record.package_tarball_full_path, record.extracted_package_dir, record.link) = (None, None, None);
    record.write_to_path(&file, true)
}

impl CondaOffer {
    pub fn download_bytes(&self) -> u64 {
        self.arriving.iter().filter_map(|record| record.package_record.size).sum()
    }

    /// The channels that the new packages come from.
    pub fn channels(&self) -> Vec<String> {
        let names =
            self.arriving.iter().filter_map(|record| Some(record.url.path_segments()?.rev().nth(2)?.to_owned()));
        distinct(names)
    }

    pub fn licences(&self) -> BTreeSet<&str> {
        self.arriving.iter().filter_map(|record| record.package_record.license.as_deref()).collect()
    }

    /// Each package that comes or goes, those that were asked for first.
    pub fn changes(&self) -> Vec<CondaChange> {
        let build =
            |record: &RepoDataRecord| format!("{} ({})", record.package_record.version, record.package_record.build);
        let leaving = || self.leaving.iter().map(|own| &own.repodata_record);
        let arrival = |new| CondaChange::Arrives {
            name: name(new).to_owned(),
            build: build(new),
            in_place_of: leaving().find(|old| name(old) == name(new)).map(build),
        };
        let gone = leaving().filter(|old| self.arriving.iter().all(|new| name(new) != name(old)));
        let gone = gone.map(|old| CondaChange::Goes { name: name(old).to_owned(), build: build(old) });
        self.arriving.iter().map(arrival).chain(gone).collect()
    }

    /// The files of the packages that go, with their records, relative to the environment.
    pub fn leaving_files(&self) -> BTreeSet<PathBuf> {
        Self::files_of(&self.leaving)
    }

    pub fn staying_files(&self) -> BTreeSet<PathBuf> {
        Self::files_of(&self.staying)
    }

    fn files_of(records: &[PrefixRecord]) -> BTreeSet<PathBuf> {
        records.iter().flat_map(|own| own.files.iter().cloned().chain([record_file(&own.repodata_record)])).collect()
    }

    /// Whether the environment still holds just the packages that this was solved for.
    pub fn is_current(&self) -> bool {
        let entries = self.prefix.join("conda-meta").read_dir().into_iter().flatten().flatten();
        let records = entries.map(|entry| Path::new("conda-meta").join(entry.file_name()));
        let now: BTreeSet<_> = records.filter(|file| file.extension().is_some_and(|end| end == "json")).collect();
        now == self.leaving.iter().chain(&self.staying).map(|own| record_file(&own.repodata_record)).collect()
    }

    /// The entry for `conda-meta/history`. Without it, conda's next solve would go back to what was asked for before.
    pub fn history_entry(&self, time: &str) -> String {
        let line = |sign: char, record: &RepoDataRecord| {
            let (folder, own) =
                (public(&record.url).join(".").map(String::from).unwrap_or_default(), &record.package_record);
            format!("{sign}{}::{}-{}-{}\n", folder.trim_end_matches('/'), name(record), own.version, own.build)
        };
        let leaving = self.leaving.iter().map(|own| line('-', &own.repodata_record));
        let lines: String = leaving.chain(self.arriving.iter().map(|record| line('+', record))).collect();
        let gone = self.leaving.iter().map(|own| name(&own.repodata_record));
        let gone: Vec<_> = gone.filter(|&old| self.arriving.iter().all(|new| name(new) != old)).collect();
        let removal = if gone.is_empty() { String::new() } else { format!("# remove specs: {gone:?}\n") };
        format!("==> {time} <==\n{lines}{removal}# update specs: {:?}\n", self.specifications)
    }
}
