//! A package's metadata: a wheel's `METADATA`, a source archive's `PKG-INFO`, and an egg-info's `requires.txt`.

pub const REQUIREMENT: &str = "Requires-Dist";

/// The values of one field. The description after the first empty line has none.
pub fn field<'t>(metadata: &'t str, key: &'t str) -> impl Iterator<Item = &'t str> {
    let headers = metadata.lines().take_while(|line| !line.is_empty());
    headers.filter_map(move |line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

/// With their markers, those of extras too.
pub fn requirement_lines(metadata: &str) -> impl Iterator<Item = &str> {
    field(metadata, REQUIREMENT)
}

/// The same of a `requires.txt`, whose sections are `[extra:marker]`.
pub fn egg_requirement_lines(text: &str) -> Vec<String> {
    let (mut lines, mut condition) = (Vec::new(), String::new());
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let Some(section) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) else {
            lines.push(format!("{line}{condition}"));
            continue;
        };
        condition = match section.split_once(':').unwrap_or((section, "")) {
            ("", marker) => format!(" ; {marker}"),
            (extra, "") => format!(" ; extra == '{extra}'"),
            (extra, marker) => format!(" ; ({marker}) and extra == '{extra}'"),
        };
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_holds_no_requirement() {
        let metadata = "Name: a\r\nRequires-Dist: b >=1\r\nRequires-Distro: c\r\n\r\nRequires-Dist: d";
        assert_eq!(Vec::from_iter(requirement_lines(metadata)), ["b >=1"]);
    }

    #[test]
    fn the_sections_of_an_egg_become_markers() {
        let text =
            "numpy>=1.18\n\n[:python_version < \"3.8\"]\nbackport\n\n[gl]\npyglet\n[gl:os_name == \"nt\"]\nwin\n";
        let expected = [
            "numpy>=1.18",
            "backport ; python_version < \"3.8\"",
            "pyglet ; extra == 'gl'",
            "win ; (os_name == \"nt\") and extra == 'gl'",
        ];
        assert_eq!(egg_requirement_lines(text), expected);
    }
}
