//! `cudamend verify`: real work in each installed framework.

use anyhow::ensure;
use cudamend_core::listed;
use cudamend_diagnosis::verdict;
use cudamend_packages::gather;
use cudamend_repair::proof::{self, Proof};
use schemars::JsonSchema;
use serde::Serialize;

use crate::report::text;
use crate::target::{Goal, Local};
use crate::terminal::{self, BAD, DOUBTFUL, GOOD, Page, SCHEMA};
use crate::{Exit, progress};

#[derive(clap::Args)]
pub struct Args {
    /// Only these packages [default: all that use CUDA]
    #[arg(value_name = "PACKAGE")]
    packages: Vec<String>,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    goal: Goal,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    /// Whether this machine has a GPU. Without one, a proof that passes shows only that libraries load and compilers work.
    has_gpu: bool,
    proofs: Vec<Proof>,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (host, subject) = args.local.open()?;
    let (facts, progress) = (gather(&host, &subject)?, progress::on_stderr());
    for name in &args.packages {
        ensure!(
            facts.consumers.iter().any(|consumer| consumer.is_called(name)),
            "`{name}` is not among this environment's packages that use CUDA"
        );
    }
    let chosen = facts.consumers.iter().filter(|consumer| match args.packages.as_slice() {
        [] => facts.python.is_some() && verdict::is_expected_to_work(&facts, consumer, args.goal.purpose),
        names => names.iter().any(|name| consumer.is_called(name)),
    });
    let chosen: Vec<_> = chosen.collect();
    let mut proofs = proof::of_each(&host, &facts, &chosen, args.goal.purpose, proof::has_gpu(&facts), &|consumer| {
        progress.step(&format!("trying {}", consumer.title()))
    })?;
    if proofs.is_empty() {
        proofs.extend(proof::of_driver(&host, &facts)?);
    }
    let document = Document { schema: SCHEMA, has_gpu: proof::has_gpu(&facts), proofs };
    terminal::print(args.json, &document, write)?;
    Ok(Exit::errors_if(document.proofs.iter().any(|proof| !proof.passed)))
}

fn write(page: &mut Page, document: &Document) {
    document.proofs.iter().for_each(|proof| text::write_proof(page, proof));
    let failed = document.proofs.iter().filter(|proof| !proof.passed).count();
    let (style, ending) = match document.proofs.as_slice() {
        proofs if failed > 0 => {
            (BAD, format!("{failed} of {} failed. `cudamend check` looks for the cause in the files.", proofs.len()))
        }
        [] => (DOUBTFUL, "Nothing was proved: there is no GPU here, and no GPU framework.".to_owned()),
        _ if !document.has_gpu => {
            (DOUBTFUL, "Nothing failed, but there is no GPU here, so the kernels were not proved.".to_owned())
        }
        proofs if proofs.iter().all(|proof| proof.on_gpu) => {
            (GOOD, "All ran on the GPU, with the right results.".to_owned())
        }
        proofs => {
            let untried = proofs.iter().filter(|proof| !proof.on_gpu).map(|proof| &proof.package);
            (
                GOOD,
                format!(
                    "Nothing failed. Not proved: that the kernels of {} run; `cudamend check` judges their GPU code.",
                    listed(untried)
                ),
            )
        }
    };
    page.gap().put(style, ending).line("");
}
