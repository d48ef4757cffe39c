//! The indexes that a project names, as uv is to be told of them.

use cudamend_core::Host;
use cudamend_core::install::PyTorchIndex;
use cudamend_diagnosis::project::Wanted;
use cudamend_installer::{Index, IndexRole};
use cudamend_project::{IndexKind, Origin, expand_variables};

use super::Resolver;
use crate::SetupError;

/// The names in the `${NAME}`s of a text.
fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

impl Resolver<'_> {
    /// The values that the project's addresses take from variables. They may be secrets.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let addresses = self.project.steps.iter().flat_map(|step| &step.indexes).map(|index| &index.url.text);
        addresses.flat_map(|text| variables_in(text)).filter_map(|name| self.host.variables().text(name)).collect()
    }

    fn address_of(&self, index: &cudamend_project::Index) -> Result<String, SetupError> {
        let address = expand_variables(&index.url.text, self.host.variables()).map_err(|name| {
            SetupError::Declined(format!(
                "{}: this index needs the variable {name}, which is not set",
                index.url.location
            ))
        })?;
        if address.contains('$') {
            return Err(SetupError::Declined(format!(
                "{}: this index's URL is computed by a shell",
                index.url.location
            )));
        }
        if address.contains("://") {
            return Ok(PyTorchIndex::current().in_place_of(&address));
        }
        let folder = index.folder(&self.root).unwrap_or_else(|| self.root.join(&address));
        let absent = || SetupError::Declined(format!("{}: there is no `{address}`", index.url.location));
        url::Url::from_file_path(&folder).ok().filter(|_| folder.exists()).map(String::from).ok_or_else(absent)
    }

    pub(super) fn indexes(&self, wanted: &Wanted) -> Result<Vec<Index>, SetupError> {
        let is_chosen = |name: &str| wanted.stack.iter().any(|install| install.name() == name);
        let (mut indexes, mut fallbacks) = (Vec::new(), Vec::new());
        for index in &wanted.indexes {
            let name = index.name.as_ref().map(|name| name.text.clone());
            let bound = wanted.needs.iter().filter(|need| name.is_some() && need.origin == Origin::Index(name.clone()));
            let packages: Vec<_> = bound.map(|need| need.name.clone()).filter(|name| !is_chosen(name)).collect();
            if let Some(need) = wanted.needs.iter().find(|need| need.is_override && packages.contains(&need.name)) {
                let reason = "is both overridden and bound to an index, and uv cannot be asked for both";
                return Err(SetupError::Declined(format!("{}: {} {reason}", need.location(), need.name)));
            }
            if index.kind == IndexKind::Explicit && packages.is_empty() {
                continue;
            }
            let url = self.address_of(index)?;
            let with_role = |role| Index { url: url.clone(), name: name.clone(), role };
            let is_flat = index.kind == IndexKind::Links;
            indexes.extend((!packages.is_empty()).then(|| with_role(IndexRole::Explicit { packages, is_flat })));
            match index.kind {
                IndexKind::Main => indexes.push(with_role(IndexRole::Default)),
                IndexKind::Extra => indexes.push(with_role(IndexRole::Extra)),
                IndexKind::Links => indexes.push(with_role(IndexRole::Links)),
                IndexKind::Fallback => fallbacks.push(with_role(IndexRole::Extra)),
                IndexKind::Explicit => {}
            }
        }
        // A package's own page on PyTorch's index serves that package alone, and unlike a source it outlives an override.
        let pages = wanted.stack.iter().filter_map(|install| {
            let url = format!("{}/{}/", PyTorchIndex::current().url(install.pytorch_index()?), install.name());
            Some(Index { url, name: None, role: IndexRole::Links })
        });
        Ok(cudamend_core::distinct(indexes.into_iter().chain(fallbacks).chain(pages)))
    }
}
