//! Arguments that a function has lost, gained or renamed.

use cudamend_core::formats::hook::StandIn;
use ruff_python_ast::{Expr, ExprCall, Keyword};

use super::{Examiner, span};
use crate::Edit;
use crate::rules::Argument;

impl Examiner<'_> {
    /// The qualified name of what is called. `super().__init__` stands for the base class.
    fn callee(&self, call: &ExprCall) -> Option<String> {
        match &*call.func {
            Expr::Attribute(it) if it.attr.as_str() == "__init__" && self.source(&*it.value).starts_with("super(") => {
                self.base.clone()
            }
            function => self.scopes.resolve(function),
        }
    }

    pub(super) fn keyword<'c>(&self, call: &'c ExprCall, name: &str) -> Option<&'c Keyword> {
        call.arguments.keywords.iter().find(|it| it.arg.as_ref().is_some_and(|own| self.source(own) == name))
    }

    pub(super) fn without_argument(&self, call: &ExprCall, argument: std::ops::Range<usize>) -> Vec<Edit> {
        let mut all: Vec<_> =
            call.arguments.args.iter().map(span).chain(call.arguments.keywords.iter().map(span)).collect();
        all.sort_by_key(|range| range.start);
        // The range of an argument in brackets of its own leaves those out.
        for range in all.iter_mut().filter(|range| **range != argument) {
            let gap = self.text.content.get(range.end..argument.start).unwrap_or_default();
            range.end += gap.find(',').filter(|&comma| gap[..comma].trim_matches([')', ' ']).is_empty()).unwrap_or(0);
        }
        self.removal(&all, |index| all[index] == argument)
    }

    pub(super) fn call(&mut self, call: &ExprCall) {
        let callee = self.callee(call);
        let method = call.func.as_attribute_expr().map(|attribute| attribute.attr.as_str());
        let is_called =
            |name: &String| Some(name) == callee.as_ref() || (method.is_some() && name.strip_prefix('.') == method);
        let (module, name) = callee.as_deref().and_then(|it| it.rsplit_once('.')).unwrap_or_default();
        let (module, name) = (module.to_owned(), name.to_owned());
        let positional = &call.arguments.args;
        let is_open =
            positional.iter().any(Expr::is_starred_expr) || call.arguments.keywords.iter().any(|it| it.arg.is_none());
        for &(rule, argument) in self.table.calls.iter().filter(|(rule, _)| rule.python.calls.iter().any(is_called)) {
            let (module, name) = (module.clone(), name.clone());
            match argument {
                Argument::Drop { keyword, position } => {
                    let last =
                        positional.last().filter(|_| !is_open && *position == Some(positional.len().wrapping_sub(1)));
                    let Some(range) = self.keyword(call, keyword).map(span).or(last.map(span)) else { continue };
                    let stand_in = StandIn::Ignored { module, name, keyword: keyword.clone(), position: *position };
                    self.report_with(rule, call, self.without_argument(call, range), vec![stand_in], None);
                }
                Argument::Add { keyword, position, value } => {
                    let root = self.scopes.root_of(&call.func).map(|import| import.offset);
                    let Some(root) = root.filter(|_| !is_open && positional.len() <= *position) else { continue };
                    let spelled =
                        self.spell(value, Some(&call.func), root).filter(|_| self.keyword(call, keyword).is_none());
                    let Some((text, import)) = spelled else { continue };
                    let before = self.text.content[..span(call).end - 1].trim_end();
                    let comma = if before.ends_with(',') { "" } else { "," };
                    let edits =
                        import.into_iter().chain([Edit::insert(before.len(), format!("{comma} {keyword}={text}"))]);
                    // After a comment, the new argument would be a part of it.
                    let edits = edits.filter(|_| !self.source(call).contains('#')).collect();
                    let (keyword, position, value) = (keyword.clone(), *position, value.clone());
                    self.report_with(
                        rule,
                        call,
                        edits,
                        vec![StandIn::Default { module, name, keyword, position, value }],
                        None,
                    );
                }
                Argument::Rename { keyword, to } => {
                    if let Some(old) = self.keyword(call, keyword).and_then(|it| it.arg.as_ref()) {
                        self.report(rule, call, vec![Edit::new(span(old), to)]);
                    }
                }
            }
        }
    }
}
