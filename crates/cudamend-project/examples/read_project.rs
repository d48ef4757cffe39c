//! Prints what is read from each folder or file that is named.

use std::path::Path;
use std::time::Instant;

use cudamend_project::{Need, Origin, Parts, Project, date_of, entry_files, provider_of, root_of, survey};

fn shown(need: &Need) -> String {
    let marker = need.marker.try_to_string().map(|marker| format!("; {marker}")).unwrap_or_default();
    match &need.origin {
        Origin::Folder { path, has_kernels, .. } => format!("{}@./{path}(kernels: {has_kernels:?})", need.name),
        Origin::Remote(address) => format!("{}@{address}", need.name),
        Origin::Conda { .. } => format!("conda:{}{}", need.name, need.range),
        _ => format!("{}{}{marker}", need.name, need.range),
    }
}

fn listed(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(" ")
}

fn main() {
    for argument in std::env::args().skip(1) {
        let (path, start) = (Path::new(&argument), Instant::now());
        let (root, entries) =
            if path.is_dir() { (path.to_owned(), entry_files(path)) } else { (root_of(path).0, vec![root_of(path).1]) };
        println!("== {argument}: {}", entries.join(" "));
        let project = match entries.first().map(|entry| Project::read(&root, entry, &Parts::default())) {
            Some(Ok(project)) => project,
            other => {
                println!("error     {}", other.and_then(Result::err).map_or("no entry".into(), |it| it.to_string()));
                continue;
            }
        };
        let (date, survey) = (date_of(&project), survey(&project));
        let required = survey.imports.iter().filter(|import| import.is_required);
        let required = required.map(|it| format!("{}{}", it.module, provider_of(&it.module).map_or("?", |_| "")));
        let pythons = listed(project.python.iter().map(|limit| limit.range.to_string()));
        println!(
            "date      {} {:?}; Python {pythons} {:?}; {:.2?}",
            date.at,
            date.basis,
            project.python_hint,
            start.elapsed()
        );
        for (label, line) in [
            ("needs", listed(project.needs().map(shown))),
            ("hints", listed(project.hints.iter().map(shown))),
            (
                "unread",
                listed(project.unread.iter().chain(&survey.notes).map(|it| format!("{}: {}", it.location, it.reason))),
            ),
            ("packages", survey.packages.join(" ")),
            ("scripts", listed(survey.scripts.iter().map(|script| script.file.clone()))),
            ("builds", survey.extensions.join(" ")),
            ("required", listed(required)),
        ] {
            if !line.is_empty() {
                println!("{label:9} {line}");
            }
        }
    }
}
