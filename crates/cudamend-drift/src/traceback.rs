//! Python's tracebacks, as the interpreter, IPython, pytest and the launchers of several processes print them.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;

/// How much of the end of a program's output is read.
const READ_BYTES: usize = 256 << 10;
/// How many lines of an exception's message are kept.
const MESSAGE_LINES: usize = 12;

pub(crate) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the tests compile every pattern")
}

static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;]*[A-Za-z]"));
static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u:\b)[0-9][0-9a-fx]*"));
static RANK: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:\[[A-Za-z_]*[0-9]+\]:|E {2,})"));
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"^(?:File "([^"]+)", line ([0-9]+)|File ([^"]+\.py):([0-9]+)|([^ ]+\.py):([0-9]+): in |([^ ]+\.py)() in )"#,
    )
});
static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^((?:[A-Za-z_][A-Za-z0-9_]*\.)*[A-Za-z]*(?:Error|Exception|Interrupt|NotFound|Conflict))(?:: ?(.*))?$")
});
/// Any class can be raised, but only its place after the frames tells such a line from other output.
static ANY_EXCEPTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([A-Za-z_][A-Za-z0-9_.]*)(?:: ?(.*))?$"));

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub file: String,
    /// 0 where it is not shown.
    pub line: u32,
    /// The source that is shown for it.
    pub code: String,
    /// Whether it is a module's own body that is running, and no function.
    pub is_module_body: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exception {
    /// Outermost first. Those of the import system are left out.
    pub frames: Vec<Frame>,
    /// Without its module: `ImportError`.
    pub class: String,
    pub message: String,
}

impl Exception {
    /// Its class and the first line of its message.
    pub fn headline(&self) -> String {
        match self.message.lines().find(|line| !line.is_empty()) {
            Some(line) => format!("{}: {}", self.class, line.chars().take(240).collect::<String>()),
            None => self.class.clone(),
        }
    }
}

/// The exception that ended a program, with those that led to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// The likeliest root first: the direct causes from the innermost on, and then those that were being handled.
    chain: Vec<Exception>,
    /// The frames of the last exception, which start at the program's entry.
    stack: Vec<Frame>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Link {
    #[default]
    None,
    CausedBy,
    WhileHandling,
}

fn exceptions(output: &str) -> Vec<(Link, Exception)> {
    let (mut all, mut frames, mut link) = (Vec::<(Link, Exception)>::new(), Vec::<Frame>::new(), Link::None);
    let (mut is_in_message, mut frame_indent) = (false, 0);
    for line in COLOUR.replace_all(output, "").lines() {
        let line = RANK.replace(line.trim_end(), "");
        let text = line.trim_start();
        let indent = line.len() - text.len();
        let follows_frames = !frames.is_empty() && indent < frame_indent;
        if let Some(found) = FRAME.captures(text) {
            let mut parts = found.iter().skip(1).flatten().map(|part| part.as_str());
            let file = parts.next().unwrap_or_default().to_owned();
            let line = parts.next().and_then(|it| it.parse().ok()).unwrap_or(0);
            frames.push(Frame { file, line, code: String::new(), is_module_body: text.ends_with("in <module>") });
            (is_in_message, frame_indent) = (false, indent);
        } else if text.starts_with("Traceback (most recent call last)") {
            frames.clear();
            is_in_message = false;
        } else if text.starts_with("The above exception was the direct cause") {
            (link, is_in_message) = (Link::CausedBy, false);
        } else if text.starts_with("During handling of the above exception") {
            (link, is_in_message) = (Link::WhileHandling, false);
        } else if let Some(found) =
            EXCEPTION.captures(text).or_else(|| ANY_EXCEPTION.captures(text).filter(|_| follows_frames))
        {
            frames.retain(|frame| !frame.file.starts_with("<frozen "));
            let class = found[1].rsplit('.').next().unwrap_or_default().to_owned();
            let message = found.get(2).map_or("", |message| message.as_str()).to_owned();
            all.push((std::mem::take(&mut link), Exception { frames: std::mem::take(&mut frames), class, message }));
            is_in_message = true;
        } else if let Some((_, last)) = all.last_mut().filter(|_| is_in_message) {
            last.message.extend(["\n", text]);
            is_in_message = last.message.matches('\n').count() < MESSAGE_LINES;
        } else if let Some(frame) = frames.last_mut().filter(|_| !text.chars().all(|it| "^~ ".contains(it))) {
            frame.code.extend([text, "\n"]);
        }
    }
    all
}

impl Failure {
    /// The last failure in a program's output, if there is one.
    pub fn read(output: &str) -> Option<Self> {
        let mut all = exceptions(&output[output.ceil_char_boundary(output.len().saturating_sub(READ_BYTES))..]);
        // A launcher such as torchrun ends with an error of its own, which only says that a process failed.
        let is_echo = |it: &Exception| matches!(it.class.as_str(), "ChildFailedError" | "CalledProcessError");
        let last = all.iter().rposition(|(_, it)| !is_echo(it) && !it.frames.is_empty());
        all.truncate(last.map_or(all.len(), |last| last + 1));
        let stack = all.last()?.1.frames.clone();
        let (mut chain, mut insert_at) = (Vec::new(), 0);
        for (link, exception) in all.into_iter().rev() {
            chain.insert(insert_at, exception);
            match link {
                Link::None => break,
                Link::CausedBy => {}
                Link::WhileHandling => insert_at = chain.len(),
            }
        }
        Some(Self { chain, stack })
    }

    pub fn root(&self) -> &Exception {
        &self.chain[0]
    }

    pub fn chain(&self) -> &[Exception] {
        &self.chain
    }

    /// From the program's entry to the place where the root was raised.
    pub fn frames(&self) -> Vec<&Frame> {
        let inner = if self.root().frames == self.stack { &[][..] } else { &self.root().frames };
        self.stack.iter().chain(inner).collect()
    }

    /// Whether the program got further this time than `earlier`: `None` where the two cannot be compared. Lines count
    /// only in the files that pass `is_unchanged`.
    pub fn progress_since(&self, earlier: &Self, is_unchanged: impl Fn(&str) -> bool) -> Option<Ordering> {
        let pairs = self.frames().into_iter().zip(earlier.frames());
        let mut comparable = pairs.take_while(|(new, old)| new.file == old.file && is_unchanged(&new.file));
        comparable.find(|(new, old)| new.line != old.line).map(|(new, old)| new.line.cmp(&old.line))
    }

    /// Whether it is the same error, wherever the packages' own lines have moved.
    pub fn is_like(&self, other: &Self) -> bool {
        let words = |failure: &Self| {
            let headline = failure.root().headline();
            let without_path =
                headline.split(" (").next().unwrap_or_default().split(". Did you mean").next().unwrap_or_default();
            NUMBER.replace_all(without_path, "").into_owned()
        };
        words(self) == words(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cause, Missing};

    const WRAPPED: &str = "Traceback (most recent call last):
  File \"/s/lazy.py\", line 9, in load
    return import_module(name)
           ^^^^^^^^^^^^^^^^^^^
  File \"<frozen importlib._bootstrap>\", line 1, in _gcd_import
  File \"/s/a.py\", line 2, in <module>
    from hub import fetch
ImportError: cannot import name 'fetch' from 'hub' (/s/hub.py)

The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File \"main.py\", line 4, in <module>
    import a
a.Broken: could not import a
";

    #[test]
    fn the_root_is_read_however_the_output_is_dressed() {
        let by_rank: String = WRAPPED.lines().map(|line| format!("[rank0]: \x1b[31m{line}\x1b[0m\r\n")).collect();
        let launcher = "Traceback (most recent call last):\n  File \"run.py\", line 1, in f\nerrors.ChildFailedError:";
        for output in [format!("ValueError: earlier\n{WRAPPED}"), by_rank, format!("{WRAPPED}{launcher}")] {
            let failure = Failure::read(&output).unwrap();
            assert_eq!(Missing::of(failure.root()).unwrap().to_string(), "`hub.fetch`");
            let files: Vec<_> = failure.frames().iter().map(|frame| frame.file.as_str()).collect();
            assert_eq!(files, ["main.py", "/s/lazy.py", "/s/a.py"]);
        }
        assert_eq!(Failure::read("all is well: yes"), None);
    }

    #[test]
    fn progress_is_judged_only_in_files_that_did_not_change() {
        let (first, read) =
            (Failure::read(WRAPPED).unwrap(), |old, new| Failure::read(&WRAPPED.replace(old, new)).unwrap());
        assert_eq!(read("line 4", "line 5").progress_since(&first, |_| true), Some(Ordering::Greater));
        assert_eq!(read("line 2", "line 1").progress_since(&first, |_| true), Some(Ordering::Less));
        assert_eq!(read("line 2", "line 7").progress_since(&first, |file| file != "/s/a.py"), None);
    }

    #[test]
    fn a_message_tells_what_is_missing_or_why_no_release_would_help() {
        for (message, expected) in [
            ("ModuleNotFoundError: No module named 'a.b'", "the module `a.b`"),
            ("AttributeError: module 'torch.jit' has no attribute 'script'. Did you mean: 'x'?", "`torch.jit.script`"),
            ("AttributeError: `np.float_` was removed in the NumPy 2.0 release.", "`numpy.float_`"),
            ("AttributeError: 'Font' object has no attribute 'getsize'", "`Font.getsize`"),
            ("TypeError: 'MultiPolygon' object is not iterable", "`MultiPolygon.__iter__`"),
            ("TypeError: Plateau.__init__() got an unexpected keyword argument 'verbose'", "`Plateau(verbose=)`"),
            (
                "TypeError: mel() takes 0 positional arguments but 2 were given",
                "a `mel` that takes 2 arguments by position",
            ),
            (
                "TypeError: load() missing 1 required positional argument: 'Loader'",
                "a `load` that does without `Loader`",
            ),
        ] {
            assert_eq!(Missing::of(Failure::read(message).unwrap().root()).unwrap().to_string(), expected);
        }
        assert_eq!(Missing::in_message("partially initialized module 'a' has no attribute 'b'"), None);
        assert_eq!(Missing::in_message("'NoneType' object is not iterable"), None);
        for (message, expected) in [
            ("torch.OutOfMemoryError: CUDA out of memory.", Cause::Memory),
            ("FileNotFoundError: [Errno 2] No such file or directory: 'w.pt'", Cause::File(Some("w.pt".into()))),
            (
                "ImportError: libGL.so.1: cannot open shared object file: No such file or directory",
                Cause::SystemLibrary("libGL.so.1".into()),
            ),
        ] {
            assert_eq!(Cause::stated_by(&Failure::read(message).unwrap()), Some(expected));
        }
    }
}
