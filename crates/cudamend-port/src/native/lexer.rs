//! C++ as a list of tokens, each with the preprocessor conditions around it. Nothing is expanded.

use std::ops::Range;

pub struct Token<'a> {
    /// A name with all its `::` parts, a literal, `->`, or one other character.
    pub text: &'a str,
    pub start: usize,
    /// How many braces are open.
    pub depth: usize,
    pub branch: Option<usize>,
    pub is_in_macro: bool,
}

impl Token<'_> {
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    pub fn is_name(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && !self.text.ends_with('"')
    }
}

/// One branch of an `#if`.
pub struct Branch<'a> {
    /// The opening directive, and each `#elif` and `#else` up to this branch's own.
    pub directives: Vec<&'a str>,
    pub parent: Option<usize>,
}

pub struct Include<'a> {
    pub name: &'a str,
    /// From the `#` to the bracket or quote that ends the name.
    pub range: Range<usize>,
    pub depth: usize,
    pub branch: Option<usize>,
}

#[derive(Default)]
pub struct Unit<'a> {
    pub tokens: Vec<Token<'a>>,
    pub includes: Vec<Include<'a>>,
    pub branches: Vec<Branch<'a>>,
    pub macros: Vec<&'a str>,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// The end of the line at `at`, past any line that a backslash joins to it.
fn end_of_line(text: &str, mut at: usize) -> usize {
    while let Some(end) = text[at..].find('\n').map(|end| at + end) {
        if !text[at..end].trim_end_matches('\r').ends_with('\\') {
            return end;
        }
        at = end + 1;
    }
    text.len()
}

/// The end of the token that starts at `start`.
fn end_of_token(text: &str, start: usize) -> usize {
    let bytes = text.as_bytes();
    let at = |index: usize| bytes.get(index).copied().unwrap_or(b'\n');
    let mut end = start + 1;
    match bytes[start] {
        quote @ (b'"' | b'\'') => {
            while at(end) != quote && at(end) != b'\n' {
                end += if at(end) != b'\\' { 1 } else { 2 + usize::from(at(end + 1) == b'\r') };
            }
            end + usize::from(at(end) == quote)
        }
        b'-' if at(end) == b'>' => end + 1,
        first if is_word(first) => {
            loop {
                end += match at(end) {
                    byte if is_word(byte) => 1,
                    b':' if at(end + 1) == b':' && is_word(at(end + 2)) => 2,
                    b'\'' | b'.' if first.is_ascii_digit() => 1,
                    _ => break,
                };
            }
            let is_raw = at(end) == b'"' && matches!(&text[start..end], "R" | "LR" | "uR" | "UR" | "u8R");
            let opening = is_raw.then(|| text[end..].split_once('(')).flatten();
            match opening.map(|(open, _)| format!("){}\"", &open[1..])) {
                Some(close) => text[end..].find(&close).map_or(text.len(), |at| end + at + close.len()),
                None => end,
            }
        }
        _ => end,
    }
    .min(text.len())
}

impl<'a> Unit<'a> {
    pub fn read(text: &'a str) -> Self {
        let (mut unit, bytes) = (Self::default(), text.as_bytes());
        let (mut at, mut depth, mut branch, mut macro_end, mut starts_line) = (0, 0usize, None, 0, true);
        // Each branch of an `#if` starts from the same depth, since they may open the same block twice.
        let mut depths = Vec::new();
        while let Some(&byte) = bytes.get(at) {
            match (byte, bytes.get(at + 1)) {
                (b'\n', _) => (at, starts_line) = (at + 1, true),
                _ if byte.is_ascii_whitespace() || byte == b'\\' => at += 1,
                (b'/', Some(b'/')) => at = end_of_line(text, at),
                (b'/', Some(b'*')) => at = text[at + 2..].find("*/").map_or(text.len(), |end| at + end + 4),
                (b'#', _) if starts_line && at >= macro_end => {
                    let end = end_of_line(text, at);
                    let line = text[at + 1..end].trim_start();
                    let (word, rest) = line.split_at(line.bytes().take_while(u8::is_ascii_alphabetic).count());
                    let (rest, start) = (rest.trim_start(), at);
                    // A comment that starts on the directive's line may run past its end.
                    at =
                        rest.find("/*").filter(|_| word != "include").map_or(end, |comment| end - rest.len() + comment);
                    let directive = text[start + 1..at].trim().split("//").next().unwrap_or_default();
                    match word {
                        "include" => {
                            let name = rest.strip_prefix(['<', '"']).and_then(|it| Some(it.split_once(['>', '"'])?.0));
                            at = name.map_or(end, |name| end - rest.len() + name.len() + 2);
                            unit.includes.extend(name.map(|name| Include { name, range: start..at, depth, branch }));
                        }
                        "define" => {
                            let name = &rest[..rest.bytes().take_while(|&byte| is_word(byte)).count()];
                            unit.macros.push(name);
                            (at, macro_end) = (end - rest.len() + name.len(), end);
                        }
                        "if" | "ifdef" | "ifndef" => {
                            unit.branches.push(Branch { directives: vec![directive], parent: branch });
                            branch = Some(unit.branches.len() - 1);
                            depths.push(depth);
                        }
                        "elif" | "else" => {
                            if let Some(Branch { directives, parent }) = branch.map(|it| &unit.branches[it]) {
                                let (directives, parent) = ([&directives[..1], &[directive]].concat(), *parent);
                                unit.branches.push(Branch { directives, parent });
                                (branch, depth) =
                                    (Some(unit.branches.len() - 1), depths.last().copied().unwrap_or(depth));
                            }
                        }
                        "endif" => {
                            branch = branch.and_then(|it| unit.branches[it].parent);
                            depths.pop();
                        }
                        _ => {}
                    }
                    starts_line = false;
                }
                _ => {
                    let (end, is_in_macro) = (end_of_token(text, at), at < macro_end);
                    depth = depth.saturating_sub(usize::from(byte == b'}' && !is_in_macro));
                    unit.tokens.push(Token { text: &text[at..end], start: at, depth, branch, is_in_macro });
                    depth += usize::from(byte == b'{' && !is_in_macro);
                    (at, starts_line) = (end, false);
                }
            }
        }
        unit
    }

    /// The text of the token `offset` places from `index`; empty beyond either end.
    pub fn near(&self, index: usize, offset: isize) -> &'a str {
        index.checked_add_signed(offset).and_then(|index| self.tokens.get(index)).map_or("", |token| token.text)
    }

    pub fn is_member(&self, index: usize) -> bool {
        matches!(self.near(index, -1), "." | "->")
    }

    /// A branch, and those around it.
    pub fn around(&self, branch: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(branch, |&branch| self.branches[branch].parent)
    }

    /// Whether code in `outer` is compiled whenever code in `inner` is.
    pub fn covers(&self, outer: Option<usize>, inner: Option<usize>) -> bool {
        outer.is_none_or(|outer| self.around(inner).any(|branch| branch == outer))
    }

    /// For the bracket at `open`: its own index, those of the commas directly in it, and that of its partner.
    pub fn separators(&self, open: usize) -> Option<Vec<usize>> {
        let (mut separators, mut depth) = (vec![open], 0);
        for (index, token) in self.tokens.iter().enumerate().skip(open) {
            match token.text {
                "(" | "[" | "{" => depth += 1,
                _ if depth == 0 => return None,
                ")" | "]" | "}" if depth == 1 => return Some([separators, vec![index]].concat()),
                ")" | "]" | "}" => depth -= 1,
                "," if depth == 1 => separators.push(index),
                _ => {}
            }
        }
        None
    }

    /// The macros, functions and types that the file itself declares.
    pub fn definitions(&self) -> impl Iterator<Item = &'a str> {
        let declared = self.tokens.windows(3).filter(|three| {
            let [before, name, after] = [&three[0], &three[1], &three[2]];
            let is_type = before.is_name() && !["return", "else", "do", "new", "throw", "case"].contains(&before.text);
            let is_function = is_type && after.text == "(" && !before.is_in_macro && name.is_name();
            is_function
                || (["struct", "class", "using"].contains(&before.text) && matches!(after.text, "{" | "=" | ";"))
        });
        let aliases =
            (0..self.tokens.len()).filter(|&index| self.tokens[index].text == "typedef").filter_map(|index| {
                self.tokens[index..]
                    .iter()
                    .take(16)
                    .take_while(|token| token.text != ";")
                    .last()
                    .map(|token| token.text)
            });
        self.macros.iter().copied().chain(declared.map(|three| three[1].text)).chain(aliases)
    }
}
