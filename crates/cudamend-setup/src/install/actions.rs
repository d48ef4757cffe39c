//! An installation as it is put to the user.

use cudamend_core::listed;
use cudamend_inventory::read::packages::Packages;
use cudamend_repair::{NewEnvironment, PlanItem};
use cudamend_store::nvidia_licence;

use super::Setup;
use super::sync::Lacking;
use crate::Plan;
use crate::source::Source;

impl Setup<'_> {
    pub(super) fn actions(&self, plan: &Plan, new: Option<&NewEnvironment>, installed: &Packages) -> Vec<PlanItem> {
        let Lacking { wheels, sources } = Lacking::of(self.host, plan, installed);
        let mut actions = new.map(NewEnvironment::actions).unwrap_or_default();
        if !wheels.is_empty() {
            let is_for_gpu = |name: &str| plan.mending.pins.contains_key(name);
            let (mut named, mut rest): (Vec<_>, Vec<_>) = wheels.iter().partition(|it| is_for_gpu(&it.name));
            if named.len() + rest.len() <= 6 {
                named.append(&mut rest);
            }
            let more = (!rest.is_empty())
                .then(|| format!("{} {}packages", rest.len(), if named.is_empty() { "" } else { "more " }));
            let names =
                named.iter().map(|it: &&&cudamend_installer::ResolvedPackage| format!("{}=={}", it.name, it.version));
            let replaced =
                wheels.iter().filter_map(|it| installed.get(&it.name)).map(|it| format!("{} {}", it.name, it.version));
            let replaced = Some(listed(replaced)).filter(|it| !it.is_empty()).map(|it| format!(", in place of {it}"));
            let summary = format!("installs {} with uv{}", listed(names.chain(more)), replaced.unwrap_or_default());
            let bytes = wheels.iter().filter_map(|package| package.size()).sum();
            let has_nvidias =
                wheels.iter().any(|package| package.name.starts_with("nvidia-") || package.name == "torch");
            // uv's cache may hold some of them.
            let action = PlanItem { size_is_exact: false, ..PlanItem::downloading(summary, Some(bytes)) };
            actions.push(PlanItem { licences: Vec::from_iter(has_nvidias.then(nvidia_licence)), ..action });
        }

        let titles = |sources: &[&Source]| listed(sources.iter().map(|source| source.title(&self.resolver.root)));
        let (with_cuda, plain): (Vec<_>, Vec<_>) = sources.into_iter().partition(|source| source.files.holds_cuda);
        if !plain.is_empty() {
            actions.push(PlanItem::downloading(
                format!("builds {}, and fetches any build dependencies", titles(&plain)),
                None,
            ));
        }
        if !with_cuda.is_empty() {
            let summary = format!(
                "builds {} for the GPU, and fetches nvcc if the machine has none that suits",
                titles(&with_cuda)
            );
            actions.push(PlanItem { licences: vec![nvidia_licence()], ..PlanItem::downloading(summary, None) });
        }
        let proof = "tests the project's imports, and adds packages, changes versions or ports code if they fail";
        actions.push(PlanItem::local(proof.to_owned()));
        let saving = |folder: &std::path::PathBuf| format!("saves what it installs as wheels in {}", folder.display());
        actions.extend(self.wheel_dir.as_ref().map(saving).map(PlanItem::local));
        actions.extend(self.kernel.map(crate::Kernel::action));
        actions
    }
}
