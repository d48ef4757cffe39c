//! `cudamend toolkit install`: show what would be fetched and under which licence, ask, and install it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use cudamend_core::cuda;
use cudamend_core::formats::store::{Entry, HOME_VARIABLE, ToolkitRequest, user_store};
use cudamend_core::host::LiveHost;
use cudamend_core::shell::Shell;
use cudamend_core::{Component, CudaVersion, HostPath, Os, Version, listed, size_in_words};
use cudamend_inventory::facts::{Facts, PythonKind};
use cudamend_plan::supply::{self, Fit};
use cudamend_store::{Installer, Offer, Store};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Common, names};
use crate::commands::fix::download;
use crate::consent::Consent;
use crate::report::text::shortened;
use crate::target::Local;
use crate::terminal::{self, BOLD, GOOD, Page, SCHEMA};
use crate::{Exit, progress};

pub const BY_HAND: &str = "Download its \"deb (local)\" installer from NVIDIA's CUDA Toolkit Archive, \
    and give that to `cudamend toolkit install --from FILE`, which needs no root.";

#[derive(clap::Args)]
pub struct Args {
    /// A release such as 12.4, or 12 for the best of that series [default: the one that the environment needs]
    #[arg(value_name = "VERSION")]
    release: Option<Version>,
    /// Only these parts, with what they need: nvcc, nvvm, nvrtc, cudart, cublas, cudnn, cupti, nccl, headers, gcc...
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    only: Vec<Component>,
    /// Install an archive, wheel or .deb that you have downloaded
    #[arg(long, value_name = "FILE", conflicts_with = "only")]
    from: Option<PathBuf>,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    status: Status,
    release: CudaVersion,
    /// The toolkit's `CUDA_HOME`.
    root: HostPath,
    /// What the toolkit holds; for a plan, what would be added.
    components: BTreeSet<Component>,
    cudnn: Option<Version>,
    /// Null where nothing had to be fetched.
    source: Option<String>,
    packages: Vec<String>,
    download_bytes: u64,
    size_is_exact: bool,
    licences: Vec<String>,
    /// Why the release does not suit the GPU, the driver or the environment in full.
    warnings: Vec<String>,
    /// Whether its nvcc has no g++ that it accepts, as after `--from`.
    needs_gcc: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Status {
    /// A plan was shown and not carried out.
    Planned,
    Installed,
    AlreadyInstalled,
}

impl Document {
    fn new(facts: &Facts, store: &Store, release: CudaVersion) -> Self {
        Self {
            schema: SCHEMA,
            status: Status::AlreadyInstalled,
            release,
            root: store.users_root(release).into(),
            components: BTreeSet::new(),
            cudnn: None,
            source: None,
            packages: Vec::new(),
            download_bytes: 0,
            size_is_exact: true,
            licences: Vec::new(),
            warnings: Fit::of(facts, release).reasons().cloned().collect(),
            needs_gcc: false,
        }
    }

    fn planned(facts: &Facts, store: &Store, entry: &Entry, licences: &[String]) -> Self {
        let new = Self { status: Status::Planned, licences: licences.to_vec(), ..Self::new(facts, store, entry.cuda) };
        new.holding(entry.clone())
    }

    fn holding(self, Entry { components, cudnn, source, packages, .. }: Entry) -> Self {
        Self { components, cudnn, source: Some(source), packages, ..self }
    }
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (host, facts) = args.common.examine(args.local.open()?)?;
    let root = store_root(&host, &facts)?;
    let python = facts.python.as_ref();
    let prefers_uv = python.is_some_and(|python| python.kind == PythonKind::Uv);
    let installer = || match python.filter(|_| args.consent.dry_run || !args.consent.yes) {
        // The toolkit's wheels go into the store, so the environment's own Python is not needed after the yes either.
        Some(python) => cudamend_repair::planning_installer(&host, python),
        None => Installer::find(&host, python.map(|python| &*python.executable), prefers_uv),
    };
    let store = Store::new(root.to_path_buf(), args.consent.offline, args.from.is_none().then(installer).flatten());
    let store = store.on_jetson(facts.system.is_jetson);
    let mut document = match &args.from {
        Some(file) => from_file(args, &facts, &store, file)?,
        None => from_sources(args, &facts, &store)?,
    };
    if document.status != Status::Planned {
        let entry = store.users_entry(document.release)?;
        let lacks = |component| !entry.components.contains(&component);
        document.needs_gcc =
            !lacks(Component::Nvcc) && lacks(Component::HostCompiler) && supply::lacks_gcc(&facts, entry.cuda);
        document = document.holding(entry);
    }
    terminal::print(args.common.json, &document, |page, document| write(page, args, store.root(), document))?;
    Ok(Exit::errors_if(document.status == Status::Planned && !args.consent.dry_run))
}

/// As for a repair, except that an environment that is not the user's to write in is passed over.
fn store_root(host: &LiveHost, facts: &Facts) -> anyhow::Result<HostPath> {
    let own = supply::own_store(host, facts).filter(|root| cudamend_store::may_write(root));
    own.or_else(|| user_store(host)).context("there is no home folder to keep toolkits in: name a folder with --store")
}

fn from_file(args: &Args, facts: &Facts, store: &Store, path: &Path) -> anyhow::Result<Document> {
    ensure!(
        args.release.as_ref().is_none_or(|named| named.parts().len() > 1),
        "--from needs a full release, such as 12.4"
    );
    let progress = progress::on_stderr();
    progress.step(&format!("checking that {} is whole", path.display()));
    let file = store.inspect(path, args.release.as_ref().map(Version::as_cuda))?;
    let mut document = Document::planned(facts, store, &file.entry, &file.licences);
    if args.consent.is_given(&plan(&document, &[]), args.common.json) {
        store.install_file(&file, &*progress)?;
        document.status = Status::Installed;
    }
    Ok(document)
}

fn from_sources(args: &Args, facts: &Facts, store: &Store) -> anyhow::Result<Document> {
    let (releases, chosen_for) = releases(args, facts)?;
    let request = request(args, facts, &releases)?;
    let first = &request.releases[0];
    let present = store.users_entry(first.cuda).ok().and_then(|entry| entry.cudnn);
    if let Some((present, (least, below))) = present.zip(request.cudnn.as_ref()) {
        let is_asked_for = supply::least_cudnn(facts, first.cuda).is_some();
        ensure!(
            present < *below && (present >= *least || !is_asked_for),
            "CUDA {0} has cuDNN {present}, and one from {least} and below {below} is needed here: run `cudamend toolkit \
             remove {0}` first, or keep both with --store",
            first.cuda
        );
    }
    let wanted = request.components.iter().copied().chain(first.gcc.map(|_| Component::HostCompiler));
    if store.users_components(first.cuda).is_superset(&wanted.collect()) {
        return Ok(Document::new(facts, store, first.cuda));
    }
    let progress = progress::on_stderr();
    progress.step("looking for the packages");
    let mut offer = store.offer_for_user(&request)?;
    loop {
        let mut document = Document::planned(facts, store, &offer.entry, &offer.licences);
        (document.download_bytes, document.size_is_exact) = (offer.download_bytes, offer.size_is_exact);
        if !args.consent.is_given(&plan(&document, &notes(args, &offer, chosen_for.clone())), args.common.json) {
            return Ok(document);
        }
        let Err(error) = store.install_for_user(&offer, &*progress) else {
            return Ok(Document { status: Status::Installed, ..document });
        };
        let Some(next) = store.offer_instead(&offer, &error) else { return Err(error.into()) };
        error.to_string().lines().for_each(|line| progress.step(line));
        offer = next;
    }
}

fn notes(args: &Args, offer: &Offer, chosen_for: Option<String>) -> Vec<(&'static str, String)> {
    let mut fields = Vec::from_iter(chosen_for.map(|whom| ("  for", whom)));
    if !args.only.contains(&Component::HostCompiler) && offer.entry.components.contains(&Component::HostCompiler) {
        fields.push(("  gcc", "comes with it, since this machine has no g++ that this nvcc accepts".to_owned()));
    }
    if args.only.is_empty() && !offer.entry.components.contains(&Component::Nvcc) {
        fields.push(("  no nvcc", format!("can be fetched for this release. {BY_HAND}")));
    }
    fields.push(("  space", format!("about {} while it is unpacked", size_in_words(offer.disk_bytes))));
    fields
}

/// The releases that would do, best first, and what they were chosen for unless the user named one.
fn releases(args: &Args, facts: &Facts) -> anyhow::Result<(Vec<CudaVersion>, Option<String>)> {
    const SEE_LIST: &str = "`cudamend toolkit list --available` shows what can be installed";
    if let Some(named) = args.release.as_ref().filter(|named| named.parts().len() > 1).map(Version::as_cuda) {
        let is_newer = cuda::releases().last().is_some_and(|newest| named > newest.cuda);
        ensure!(is_newer || cuda::release(named).is_some(), "there is no CUDA toolkit {named}; {SEE_LIST}");
        return Ok((vec![named], None));
    }
    let (consumer, releases) = supply::best(facts, args.release.as_ref().map(Version::major));
    match (releases.is_empty(), &args.release, consumer) {
        (false, ..) => Ok((releases, Some(consumer.map_or("this machine".to_owned(), |consumer| consumer.title())))),
        (true, Some(major), _) => bail!("no CUDA {major} can be fetched; {SEE_LIST}"),
        (true, None, Some(consumer)) => bail!("no release suits {} on this machine; {SEE_LIST}", consumer.title()),
        (true, None, None) => bail!("name a version: no GPU framework or driver here says which is needed; {SEE_LIST}"),
    }
}

fn request(args: &Args, facts: &Facts, releases: &[CudaVersion]) -> anyhow::Result<ToolkitRequest> {
    let (os, first) = (facts.os(), releases[0]);
    let mut components = BTreeSet::from_iter(args.only.iter().copied());
    if components.is_empty() {
        let with_parts = releases.iter().map(|&release| supply::whole_toolkit(os, release)).find(|all| !all.is_empty());
        components = with_parts.with_context(|| format!("CUDA {first} cannot be fetched. {BY_HAND}"))?;
        components.extend((args.release.is_none() && supply::lacks_cudnn(facts)).then_some(Component::Cudnn));
    }
    supply::request(facts, releases, components.clone(), supply::least_cudnn(facts, first)).with_context(|| {
        let lacking: Vec<_> = components.into_iter().filter(|&part| !supply::can_be_had(os, first, part)).collect();
        let is_in_installer =
            |part: &Component| matches!(part, Component::Nvcc | Component::Ptxas | Component::Headers);
        let advice = if lacking.iter().any(is_in_installer) { format!(". {BY_HAND}") } else { String::new() };
        format!("{} cannot be fetched for CUDA {first}{advice}", listed(lacking.iter().map(|part| part.title())))
    })
}

fn plan(document: &Document, fields: &[(&str, String)]) -> Page {
    let mut page = Page::default();
    let source = document.source.as_deref().unwrap_or_default();
    page.put(BOLD, format_args!("To install CUDA {}", document.release));
    page.line(format_args!(" from {source} ({})", download(document.download_bytes, document.size_is_exact)));
    if !document.components.is_empty() {
        page.field("  parts", names(&document.components, document.cudnn.as_ref()));
    }
    page.field("  into", shortened(&document.root.to_string()));
    let warnings = document.warnings.iter().map(|warning| ("  warning", warning));
    let licences = document.licences.iter().map(|licence| ("  licence", licence));
    for (label, text) in fields.iter().map(|(label, text)| (*label, text)).chain(warnings).chain(licences) {
        page.field(label, text);
    }
    page.gap();
    page
}

fn write(page: &mut Page, args: &Args, store: &Path, document: &Document) {
    let outcome = match document.status {
        Status::Planned => {
            page.line("Nothing was changed.");
            return;
        }
        Status::Installed => "is installed",
        Status::AlreadyInstalled => "was already installed",
    };
    page.put(GOOD, format_args!("CUDA {} {outcome}", document.release));
    page.line(format_args!(" in {}", shortened(&document.root.to_string())));
    if !document.components.is_empty() {
        page.field("  holds", names(&document.components, document.cudnn.as_ref()));
    }
    let shell = Shell::usual(Os::CURRENT);
    // `run` and `env` know a store of the user's choice only by the variable.
    let is_known = args.common.store.is_none() || user_store(&LiveHost::current()) == Some(store.into());
    if let Some(line) = shell.assignment(HOME_VARIABLE, store.to_str()).filter(|_| !is_known) {
        page.field("  first", line);
    }
    if document.needs_gcc {
        let command = format!("cudamend toolkit install {} --only gcc", document.release);
        page.field("  first", format_args!("{command}   # this machine has no g++ that this nvcc accepts"));
    }
    let python = args.local.environment.python.iter().flat_map(|path| ["--python".into(), path.display().to_string()]);
    let flags = shell.line(["--toolkit".to_owned(), document.release.to_string()].into_iter().chain(python));
    page.field("  to use", format_args!("cudamend run {flags} -- COMMAND"));
    page.field("", format_args!("or, for a whole shell, the lines of: cudamend env {flags}"));
}
