//! Breaks in C++ and CUDA that take more than a name to recognise.

use super::Examiner;
use crate::rules::NativePattern;
use crate::{Edit, Rule};

impl Examiner<'_> {
    pub(super) fn patterns(&mut self) {
        for &rule in self.table.rules {
            let Some(pattern) = rule.native.pattern else { continue };
            let (word, examine): (_, fn(&mut Self, _, _) -> Option<()>) = match pattern {
                NativePattern::DispatchOnType => ("DISPATCH", Self::dispatch_on_type),
                NativePattern::ThcState => ("THCState", Self::thc_state),
                NativePattern::DoubleAtomicAdd => ("atomicAdd", Self::double_atomic_add),
                NativePattern::TextureReference => ("texture", Self::texture_reference),
            };
            let tokens = if self.text.content.contains(word) { &self.unit.tokens[..] } else { &[] };
            for (index, token) in tokens.iter().enumerate() {
                if token.text.len() >= word.len()
                    && token.is_name()
                    && token.text.contains(word)
                    && !self.is_guarded(rule, token.branch)
                {
                    examine(self, rule, index);
                }
            }
        }
    }

    fn are(&self, start: usize, texts: &[&str]) -> bool {
        texts.iter().zip(0..).all(|(text, offset)| self.unit.near(start, offset) == *text)
    }

    /// The index of `type`, if the tokens before `end` are `.type()`.
    fn type_call_before(&self, end: usize) -> Option<usize> {
        end.checked_sub(3).filter(|&name| self.unit.is_member(name) && self.are(name, &["type", "(", ")"]))
    }

    /// Only this argument may change: elsewhere `.type()` also stands for the device. Where the type reaches torch's
    /// macro through a variable or the project's own macro, a header puts the old overload back.
    fn dispatch_on_type(&mut self, rule: &'static Rule, index: usize) -> Option<()> {
        let (tokens, name) = (&self.unit.tokens, self.unit.tokens[index].text);
        let separators = self.unit.separators(index + 1).filter(|_| !self.project.defines("scalar_type", self.file))?;
        let is_torchs = name.starts_with("AT_DISPATCH_") && !self.project.defines(name, self.file);
        // The type comes before the kernel's name, and after the extra types of the `_AND` macros.
        let arguments = || separators.windows(2).take_while(|pair| !tokens[pair[0] + 1].text.starts_with(['"', '[']));
        let is_assigned_type = |variable: &str| {
            let mut assignments = (0..index).rev().filter(|&at| self.are(at, &[variable, "="]));
            let end = assignments.next().and_then(|at| (at..index).find(|&end| tokens[end].text == ";"));
            end.and_then(|end| self.type_call_before(end)).is_some()
        };
        match arguments().find_map(|pair| self.type_call_before(pair[1])) {
            Some(call) if is_torchs => {
                self.report(rule, tokens[call].range(), vec![Edit::new(tokens[call].range(), "scalar_type")])
            }
            None if !arguments().any(|it| it[1] == it[0] + 2 && is_assigned_type(tokens[it[0] + 1].text)) => {}
            _ if !self.includes_any(&rule.native.only_with) => {}
            _ => {
                let edit = self.inclusion(rule, index)?;
                self.report(rule, tokens[index].range(), vec![edit]);
            }
        }
        Some(())
    }

    /// The state is deleted where only THC's own functions took it. Otherwise it stays, as a null pointer.
    fn thc_state(&mut self, rule: &'static Rule, index: usize) -> Option<()> {
        let (unit, tokens) = (self.unit, &self.unit.tokens);
        self.are(index, &["THCState"]).then_some(()).filter(|()| !self.project.defines("THCState", self.file))?;
        let first = index - usize::from(matches!(unit.near(index, -1), "extern" | "static"));
        let is_variable = unit.near(index, 1) == "*" && matches!(unit.near(index, 3), ";" | "=");
        let end = (index..tokens.len()).find(|&at| tokens[at].text == ";").filter(|_| is_variable);
        let is_needed = |at: usize| {
            tokens[at].text == unit.near(index, 2)
                && !unit.is_member(at)
                && unit.near(at, -2) != "THCState"
                && !(unit.near(at, -1) == "(" && self.table.names.contains_key(unit.near(at, -2)))
        };
        let mut edits = Vec::new();
        if let Some(end) = end {
            if !(0..tokens.len()).any(is_needed) && !super::project::is_header(self.project.path(self.file)) {
                self.report(
                    rule,
                    tokens[index].range(),
                    vec![self.text.deletion(tokens[first].start..tokens[end].range().end)],
                );
                return Some(());
            }
            if (index..end).any(|at| matches!(tokens[at].text, "lazyInitCUDA" | "getTHCState")) {
                edits.push(Edit::new(tokens[index + 4].start..tokens[end].start, "nullptr"));
            }
        }
        edits.extend(self.inclusion(rule, index));
        (!edits.is_empty()).then(|| self.report(rule, tokens[index].range(), edits))
    }

    /// The host's pass over a file reads `__CUDA_ARCH__` as 0, so a test for "below 600" alone does not hide it.
    fn double_atomic_add(&mut self, rule: &'static Rule, index: usize) -> Option<()> {
        let (unit, tokens) = (self.unit, &self.unit.tokens);
        let start =
            index.checked_sub(1).filter(|&start| self.are(start, &["double", "atomicAdd", "(", "double", "*"]))?;
        let body = unit.separators(index + 1)?.last()? + 1;
        let end = *unit.separators(body).filter(|_| unit.near(body, 0) == "{" && tokens[index].depth == 0)?.last()?;
        let mut directives = unit.around(tokens[index].branch).map(|branch| &unit.branches[branch].directives);
        let hides_from_host = |directives: &Vec<&str>| {
            let test = directives[0].replace([' ', '(', '\t'], "");
            let is_negated = test.contains("!defined__CUDA_ARCH__") || test.contains("ifndef__CUDA_ARCH__");
            (is_negated || test.contains("defined__CUDA_ARCH__") || test.contains("ifdef__CUDA_ARCH__"))
                && is_negated == (directives.len() > 1)
        };
        let tests_architecture = self.is_tested(tokens[index].branch, &["600"]);
        if tests_architecture && directives.any(hides_from_host)
            || self.is_tested(tokens[index].branch, &["HIP", "ROCM"])
        {
            return None;
        }
        let is_qualifier = |at: &usize| {
            tokens[*at].is_name() && !tokens[*at].is_in_macro && tokens[*at].branch == tokens[start].branch
        };
        let first = &tokens[(0..start).rev().take_while(is_qualifier).last().unwrap_or(start)];
        let (newline, after) = (self.text.newline(first.start), tokens[end].range().end);
        self.text.indentation(first.start)?;
        let guard = format!("#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600{newline}");
        let ends_line = self.text.content[after..self.text.next_line(after)].trim().is_empty();
        let close = format!("{newline}#endif{}", if ends_line { "" } else { newline });
        let edits = vec![Edit::insert(self.text.line_start(first.start), guard), Edit::insert(after, close)];
        self.report(rule, tokens[index].range(), edits);
        Some(())
    }

    fn texture_reference(&mut self, rule: &'static Rule, index: usize) -> Option<()> {
        let is_declaration = self.are(index, &["texture", "<"]) && self.unit.tokens[index].depth == 0;
        (is_declaration && !self.project.defines("texture", self.file)).then(|| self.leave_to_person(rule, index))
    }

    /// `device.clockRate`, where the file shows `device` to be a `cudaDeviceProp`.
    pub(super) fn device_property(&mut self, rule: &'static Rule, index: usize, attribute: &str) {
        let (unit, tokens, owner) = (self.unit, &self.unit.tokens, self.unit.near(index, -2));
        let declares = |at: usize| {
            let mut before = tokens[..at].iter().rev().filter(|token| !matches!(token.text, "*" | "&" | "const"));
            let is_assigned = unit.near(at, 1) == "=" && unit.near(at, 2).ends_with("DeviceProperties");
            tokens[at].text == owner && (is_assigned || before.next().is_some_and(|it| it.text == "cudaDeviceProp"))
        };
        if index >= 2 && !unit.is_member(index - 2) && (0..index).any(declares) {
            let star = if unit.near(index, -1) == "->" { "*" } else { "" };
            let range = tokens[index - 2].start..tokens[index].range().end;
            self.edit(rule, index, vec![Edit::new(range, format!("device_attribute({star}{owner}, {attribute})"))]);
        } else if self.text.content.contains("DeviceProp")
            && tokens
                .iter()
                .filter(|it| it.text == tokens[index].text)
                .all(|it| self.text.content[..it.start].ends_with(['.', '>']))
        {
            self.leave_to_person(rule, index);
        }
    }
}
