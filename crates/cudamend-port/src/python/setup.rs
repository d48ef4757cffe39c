//! Compiler flags in a `setup.py` that today's torch and nvcc refuse. torch chooses the right ones where none is given.

use ruff_python_ast::{Expr, Stmt};

use super::patterns::string_of;
use super::{Examiner, span};
use crate::rules::PythonPattern;
use crate::{Audience, Edit};

fn standard_of(flag: &str) -> Option<u32> {
    let year = ["-std=c++", "--std=c++", "-std=gnu++", "/std:c++"].iter().find_map(|start| flag.strip_prefix(start))?;
    year.parse().ok().filter(|&year| year != 98).or(["98", "0x", "1y", "1z"].contains(&year).then_some(11))
}

fn is_architecture_flag(flag: &str) -> bool {
    ["-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "arch=", "sm_"]
        .iter()
        .any(|it| flag.starts_with(it))
}

fn names_architecture_below(flag: &str, least: u32) -> bool {
    let numbers = flag
        .split(['=', ',', ' ', '[', ']'])
        .filter_map(|word| word.strip_prefix("sm_").or(word.strip_prefix("compute_")));
    is_architecture_flag(flag) && numbers.filter_map(|number| number.parse::<u32>().ok()).any(|number| number < least)
}

impl Examiner<'_> {
    /// Returns whether the expression was a list of strings, or one string, and so has been dealt with whole.
    pub(super) fn compiler_flags(&mut self, expression: &Expr) -> bool {
        let items = match expression {
            // A build's own compiler wrapper puts these flags right.
            _ if self.audience == Audience::Build || self.guards.attributes => return false,
            _ if !matches!(expression, Expr::List(_) | Expr::StringLiteral(_)) => return false,
            _ if !self.text.content.contains("BuildExtension") => return false,
            Expr::List(list) => &*list.elts,
            _ => std::slice::from_ref(expression),
        };
        let (ranges, mut removed, mut broken) = (Vec::from_iter(items.iter().map(span)), Vec::new(), Vec::new());
        let having = |test: &dyn Fn(&str) -> bool| {
            Vec::from_iter((0..items.len()).filter(|&index| string_of(&items[index]).is_some_and(test)))
        };
        // The newest rule comes first, and speaks for the older ones.
        for &(rule, pattern) in self.table.patterns.iter().rev() {
            let (found, least) = match pattern {
                PythonPattern::Standard(least) => {
                    (having(&|it| standard_of(it).is_some_and(|year| year < least)), Some(least))
                }
                PythonPattern::Architectures(least)
                    if !having(&|it| names_architecture_below(it, least)).is_empty() =>
                {
                    (having(&is_architecture_flag), None)
                }
                _ => continue,
            };
            if found.iter().any(|index| !removed.contains(index)) {
                broken.push((rule, found[0], least));
                removed.extend(found);
            }
        }
        let is_all_text = items.iter().all(Expr::is_string_literal_expr);
        for (rule, index, least) in broken {
            let edits = match (least, self.source(expression).rsplit_once("++")) {
                (Some(_), _) if expression.is_list_expr() => self.removal(&ranges, |index| removed.contains(&index)),
                (None, _) if expression.is_list_expr() && is_all_text => {
                    self.removal(&ranges, |index| removed.contains(&index))
                }
                (Some(least), Some((start, end))) => {
                    vec![Edit::new(span(expression), format!("{start}++{least}{}", &end[2..]))]
                }
                _ => Vec::new(),
            };
            self.report(rule, &items[index], edits);
        }
        is_all_text || !removed.is_empty()
    }

    /// `os.environ["TORCH_CUDA_ARCH_LIST"] = "3.7+PTX;5.0"` overrules the user, and names GPUs that nvcc has dropped.
    pub(super) fn architecture_list(&self, statement: &Stmt, least: u32) -> Option<Vec<Edit>> {
        let assignment = statement.as_assign_stmt()?;
        let target = assignment.targets.first()?.as_subscript_expr()?;
        string_of(&target.slice).filter(|&name| name == "TORCH_CUDA_ARCH_LIST")?;
        let mut numbers = string_of(&assignment.value)?
            .split([';', ' ', '+'])
            .filter_map(|it| it.replace('.', "").parse::<u32>().ok());
        let range = span(statement);
        numbers.any(|number| number < least).then(|| match self.text.indentation(range.start) {
            Some("") => vec![self.text.deletion(range)],
            _ => vec![Edit::new(range, "pass")],
        })
    }
}
