//! The evaluator's strings and regular expressions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex::{Captures, Regex, RegexBuilder};

use super::calls::Arguments;
use super::evaluator::{Evaluated, Evaluator};
use super::value::Value;

/// No string that matters is longer, and one step must not make a huge one.
const LONGEST_TEXT: usize = 1 << 20;
/// As Python numbers them.
pub(super) const FLAGS: [(&str, &str, i64); 3] =
    [("re.I", "re.IGNORECASE", 2), ("re.M", "re.MULTILINE", 8), ("re.S", "re.DOTALL", 16)];

/// The template with one value in the place of each mark.
pub(super) fn filled(template: &str, mark: &str, values: &[Value]) -> Option<Value> {
    let (mut pieces, mut values) = (template.split(mark), values.iter());
    let mut text = pieces.next()?.to_owned();
    for piece in pieces {
        text = Some(text + &values.next()?.shown()? + piece).filter(|text| text.len() < LONGEST_TEXT)?;
    }
    let has_other_marks = template.replace(mark, "").contains(&mark[..1]);
    (!has_other_marks).then(|| text.into())
}

/// Python's limit on the number of splits or replacements, as Rust counts them.
fn at_most(limit: Option<&Value>) -> Option<usize> {
    limit.map_or(Some(usize::MAX), |limit| Some(usize::try_from(limit.int()?).unwrap_or(usize::MAX)))
}

/// `None` for what the `regex` crate lacks, such as look-ahead. A script compiles the same pattern for each of its
/// requirements, on each machine, and compiling is the dearest step of all.
fn compiled(text: &str, flags: i64) -> Option<Rc<Regex>> {
    type Patterns = HashMap<(String, i64), Option<Rc<Regex>>>;
    thread_local!(static KNOWN: RefCell<Patterns> = RefCell::default());
    let compile = || {
        let [ignores_case, by_lines, dot_all] = FLAGS.map(|(.., flag)| flags & flag != 0);
        let mut builder = RegexBuilder::new(text);
        builder.case_insensitive(ignores_case).multi_line(by_lines).dot_matches_new_line(dot_all);
        builder.size_limit(1 << 20).build().ok().map(Rc::new)
    };
    KNOWN.with_borrow_mut(|known| {
        if known.len() > 64 {
            known.clear();
        }
        known.entry((text.to_owned(), flags)).or_insert_with(compile).clone()
    })
}

impl Evaluator<'_> {
    fn texts<'t>(&mut self, texts: impl IntoIterator<Item = &'t str>) -> Value {
        self.list(texts.into_iter().map(Value::from))
    }

    pub(super) fn text_method(&mut self, text: &str, name: &str, arguments: &Arguments) -> Option<Value> {
        let (first, count) = (arguments.positional.first(), arguments.positional.len());
        Some(match name {
            "strip" | "lstrip" | "rstrip" => {
                let given = first.map_or(Some(" \t\r\n\x0c"), Value::text)?;
                let start = if name == "rstrip" { text } else { text.trim_start_matches(|c| given.contains(c)) };
                if name == "lstrip" { start } else { start.trim_end_matches(|c| given.contains(c)) }.into()
            }
            "lower" => text.to_lowercase().into(),
            "upper" => text.to_uppercase().into(),
            "encode" | "decode" => text.into(),
            "isspace" => Value::Bool(!text.is_empty() && text.trim().is_empty()),
            "splitlines" => self.texts(text.lines()),
            "split" if count == 0 && arguments.named.is_empty() => self.texts(text.split_whitespace()),
            "split" | "rsplit" => {
                let separator = arguments.text(0).filter(|separator| !separator.is_empty())?;
                let pieces = at_most(arguments.get(1, "maxsplit"))?.saturating_add(1);
                match name {
                    "split" => self.texts(text.splitn(pieces, separator)),
                    _ => self.texts(Vec::from_iter(text.rsplitn(pieces, separator)).into_iter().rev()),
                }
            }
            "partition" => {
                let separator = arguments.text(0)?;
                self.texts(text.split_once(separator).map_or([text, "", ""], |(a, b)| [a, separator, b]))
            }
            "startswith" | "endswith" if count == 1 => {
                let choices = if let Value::List(_) = first? { self.heap.items(first?) } else { vec![first?.clone()] };
                let choices = choices.iter().map(Value::text).collect::<Option<Vec<_>>>()?;
                let fits =
                    |part: &str| if name == "startswith" { text.starts_with(part) } else { text.ends_with(part) };
                Value::Bool(choices.into_iter().any(fits))
            }
            "find" | "index" if count == 1 => {
                let found = text.find(arguments.text(0)?).map(|at| text[..at].chars().count() as i64);
                Value::Int(found.or((name == "find").then_some(-1))?)
            }
            "replace" => {
                let (old, new) = (arguments.text(0)?, arguments.text(1)?);
                let limit = at_most(arguments.positional.get(2))?;
                (text.matches(old).count() * new.len() < LONGEST_TEXT).then(|| text.replacen(old, new, limit))?.into()
            }
            "join" => {
                let items = self.heap.items(first?);
                let items = items.iter().map(Value::text).collect::<Option<Vec<_>>>()?;
                let length: usize = items.iter().map(|item| item.len() + text.len()).sum();
                (length < LONGEST_TEXT).then(|| items.join(text))?.into()
            }
            "format" => filled(text, "{}", &arguments.positional)?,
            _ => return None,
        })
    }

    /// `re.search(pattern, …)` and its kin.
    pub(super) fn regex_function(&mut self, name: &str, arguments: &Arguments) -> Evaluated<Option<Value>> {
        self.spend(16 << 10)?;
        let flags_at = match name {
            "compile" => 1,
            "split" => 3,
            "sub" => 4,
            _ => 2,
        };
        let flags = arguments.get(flags_at, "flags").map_or(Some(0), Value::int);
        let Some(pattern) = arguments.text(0).zip(flags).and_then(|(text, flags)| compiled(text, flags)) else {
            return Ok(None);
        };
        if name == "compile" {
            return Ok(Some(Value::Pattern(pattern)));
        }
        let rest = Arguments { positional: arguments.positional[1..].to_vec(), ..arguments.clone() };
        self.pattern_method(&pattern, name, &rest)
    }

    pub(super) fn pattern_method(
        &mut self,
        pattern: &Regex,
        name: &str,
        given: &Arguments,
    ) -> Evaluated<Option<Value>> {
        let Some(text) = given.text(usize::from(name == "sub")) else { return Ok(None) };
        self.spend(text.len() * pattern.as_str().len() / 8)?;
        // In Python, `$` also matches before a last line end.
        let text = if pattern.as_str().contains('$') && name != "sub" { text.trim_end_matches('\n') } else { text };
        let groups = |found: &Captures, absent: Value| -> Vec<Value> {
            found.iter().map(|group| group.map_or(absent.clone(), |group| group.as_str().into())).collect()
        };
        let limit = |at, name| at_most(given.get(at, name)).map(|limit| if limit == 0 { usize::MAX } else { limit });
        Ok(match name {
            "search" | "match" => {
                let found = pattern.captures(text).filter(|found| name == "search" || found.get_match().start() == 0);
                Some(match found.map(|found| self.list(groups(&found, Value::None))) {
                    Some(Value::List(groups)) => Value::Match(groups),
                    _ => Value::None,
                })
            }
            "findall" => {
                let each = pattern.captures_iter(text).map(|found| match &groups(&found, "".into())[..] {
                    [only] | [_, only] => only.clone(),
                    all => self.list(all[1..].to_vec()),
                });
                let each: Vec<_> = each.collect();
                Some(self.list(each))
            }
            "split" => limit(1, "maxsplit").map(|limit| {
                let (mut pieces, mut done) = (Vec::new(), 0);
                for found in pattern.captures_iter(text).take(limit) {
                    pieces.push(text[done..found.get_match().start()].into());
                    pieces.extend(groups(&found, Value::None).into_iter().skip(1));
                    done = found.get_match().end();
                }
                self.list(pieces.into_iter().chain([text[done..].into()]))
            }),
            "sub" => {
                let new = given.text(0).filter(|new| !new.contains('\\') && new.len() * text.len() < LONGEST_TEXT);
                new.zip(limit(2, "count"))
                    .map(|(new, limit)| (&*pattern.replacen(text, limit, regex::NoExpand(new))).into())
            }
            _ => None,
        })
    }
}
