//! Whatever a project says of hashes, indexes, overrides and locks reaches the model.

use cudamend_core::{Os, Variables};
use cudamend_project::{IndexKind, Origin, Parts, Project, expand_variables};

use crate::{asked, folder, losses, open, read, try_read};

#[test]
fn pips_options_are_kept() {
    let text = "--no-index\n--pre\n--only-binary :all:\n--no-binary A_b,c\n--trusted-host wheels.example\n\
        a==1 --hash sha256:AA \\\n --hash=sha256:bb\ngit+https://git.example/b.git\n-e git+https://git.example/x#egg=c-1.0[gpu]";
    let (_folder, project) = read(&[("requirements.txt", text)]);
    let step = &project.steps[0];
    assert!(step.no_index && step.allows_prereleases);
    assert_eq!([&step.only_binary, &step.no_binary].map(|names| names.join(" ")), [":all:", "a-b c"]);
    assert_eq!(step.trusted_hosts, ["wheels.example"]);
    assert_eq!(step.needs[0].hashes, ["sha256:aa", "sha256:bb"]);
    let names = step.needs.iter().map(|need| (need.name.as_str(), need.has_real_name()));
    assert_eq!(names.collect::<Vec<_>>(), [("a", true), ("b", false), ("c", true)]);
    assert_eq!(step.needs[2].extras, ["gpu"]);
}

#[test]
fn variables_fill_in_requirements_and_stay_out_of_indexes() {
    let text = "-i https://me:${TOKEN}@wheels.example\na==${A}\nb==${B}\n-r https://files.example/${TOKEN}/more.txt";
    let saved = folder(&[("requirements.txt", text.as_bytes())]);
    let variables = Variables::new(Os::Linux, [("TOKEN", "hunter2"), ("A", "1.5")]);
    let project = Project::read_with(saved.path(), "requirements.txt", &Parts::default(), &variables).unwrap();
    assert_eq!(asked(project.needs()), ["a==1.5"]);
    assert!(!project.steps[0].needs[0].is_editable_in_place());
    assert_eq!(losses(&project), ["requirements.txt:3", "requirements.txt:4"]);
    assert_eq!(project.unread[1].include.as_deref(), Some("https://files.example/${TOKEN}/more.txt"));
    assert!(!format!("{project:?}").contains("hunter2"));
    let url = &project.steps[0].indexes[0].url.text;
    assert_eq!(expand_variables(url, &variables).unwrap(), "https://me:hunter2@wheels.example");
    assert_eq!(expand_variables("${B}", &variables).unwrap_err(), "B");
}

#[test]
fn uvs_settings_pass_only_if_they_run_nothing() {
    let manifest = "[project]\nname = 'app'\ndependencies = ['a<2']\n[tool.uv]\noverride-dependencies = ['a==2']\n\
        constraint-dependencies = ['b<3']\nexclude-newer = '2024-01-01'\nresolution = 'lowest'\n\
        keyring-provider = 'subprocess'\n[[tool.uv.dependency-metadata]]\nname = 'c'";
    let own = "exclude-newer = '2023-01-01'\ncache-dir = 'x'\n[[index]]\nurl = 'https://own.example'\ndefault = true";
    let (_folder, project) = open(&[("pyproject.toml", manifest), ("uv.toml", own)]);
    let expected = "exclude-newer = '2023-01-01'\nresolution = 'lowest'\ndependency-metadata = [{ name = 'c' }]";
    assert_eq!(project.uv_settings.parse::<toml::Table>(), expected.parse());
    let kinds = project.needs().map(|need| (need.is_constraint, need.is_override));
    assert_eq!(asked(project.needs()), ["a", "b<3", "a==2"]);
    assert_eq!(kinds.collect::<Vec<_>>(), [(false, false), (true, false), (true, true)]);
    assert_eq!(project.steps[0].indexes[0].kind, IndexKind::Main);
}

#[test]
fn a_workspaces_members_share_its_sources_and_lock() {
    let root = "[tool.uv.workspace]\nmembers = ['libs/*']\nexclude = ['libs/old']\n[tool.uv.sources]\n\
        core = { workspace = true }\nclip = { git = 'git@git.example:a/clip', tag = 'v1', subdirectory = 'py' }";
    let (saved, project) = open(&[
        ("pyproject.toml", root),
        ("uv.lock", "version = 1"),
        ("libs/cli/pyproject.toml", "[project]\nname = 'cli'\ndependencies = ['core']"),
        ("libs/main/pyproject.toml", "[project]\nname = 'core'\ndependencies = ['clip']"),
        ("libs/old/pyproject.toml", "[project]\nname = 'old'"),
    ]);
    let clip = "clip git+ssh://git@git.example/a/clip@v1#subdirectory=py";
    assert_eq!(asked(project.needs())[..3], ["cli ./libs/cli", "core ./libs/main", clip]);
    assert!(project.needs().all(|need| need.name != "old"));
    let member = Project::read(&saved.path().join("libs/cli"), "pyproject.toml", &Parts::default()).unwrap();
    assert_eq!(asked(member.needs()), ["core ./../../libs/main", clip]);
    assert_eq!(member.lock.unwrap().file, "../../uv.lock");
}

#[test]
fn a_path_starts_where_its_installer_starts_it() {
    let inner = "[project]\nname = 'lib'\ndependencies = ['a']\n[tool.uv.sources]\na = { path = 'dist/a-1.tar.gz' }";
    let (saved, project) = open(&[
        ("requirements.txt", "-r more/base.txt"),
        ("more/base.txt", "-f wheels\n./lib"),
        ("more/wheels/b-1-py3-none-any.whl", ""),
        ("lib/pyproject.toml", inner),
    ]);
    assert_eq!(asked(project.needs()), ["lib ./lib", "a lib/dist/a-1.tar.gz"]);
    assert_eq!(project.steps[0].indexes[0].folder(saved.path()), Some(saved.path().join("more").join("wheels")));
}

#[test]
fn locks_give_hashes_and_commits() {
    let uv = "[[package]]\nname = 'a'\nversion = '1'\nsdist = { hash = 'sha256:00' }\nwheels = [{ hash = 'sha256:11' }]\n\
        [[package]]\nname = 'b'\nversion = '1'\nsource = { git = 'https://git.example/b?subdirectory=x%2Fy&rev=main#abc' }\n\
        [[package]]\nname = 'app'\nversion = '1'\nsource = { editable = '.' }";
    let poetry = "[[package]]\nname = 'a'\nversion = '1'\nsource = { type = 'legacy', url = 'https://own.example' }\n\
        [[package]]\nname = 'b'\nversion = '1'\n[package.source]\ntype = 'git'\nurl = 'https://git.example/b'\n\
        reference = 'main'\nresolved_reference = 'abc'\nsubdirectory = 'x/y'\n\
        [[package]]\nname = 'app'\nversion = '1'\nsource = { type = 'directory', url = 'app' }\n\
        [metadata.files]\nA = [{ hash = 'sha256:00' }, { hash = 'sha256:11' }]";
    let standard = "lock-version = '1.0'\n[[packages]]\nname = 'a'\nversion = '1'\nsdist.hashes.sha256 = '00'\n\
        wheels = [{ hashes = { sha256 = '11' } }]\n[[packages]]\nname = 'b'\n\
        vcs = { type = 'git', url = 'https://git.example/b', commit-id = 'abc', subdirectory = 'x/y' }\n\
        [[packages]]\nname = 'app'\ndirectory.path = '.'";
    for lock in [("uv.lock", uv), ("poetry.lock", poetry), ("pylock.toml", standard)] {
        let (_folder, project) = open(&[("pyproject.toml", "[project]\ndependencies = ['a']"), lock]);
        let [a, b, app] = &project.lock.unwrap().packages[..] else { panic!("{}", lock.0) };
        assert!(a.hashes == ["sha256:00", "sha256:11"] && a.address.is_none() && !a.is_local, "{a:?}");
        assert_eq!(b.address.as_deref(), Some("git+https://git.example/b@abc#subdirectory=x/y"));
        assert!(app.is_local && app.address.is_none());
    }
}

#[test]
fn a_standard_lock_alone_is_the_project() {
    let lock = "lock-version = '1.0'\nextras = ['gpu']\n[[packages]]\nname = 'a'\nversion = '1'\n\
        index = 'https://own.example'\n[[packages]]\nname = 'b'\nversion = '2'\nmarker = \"'gpu' in extras and os_name == 'nt'\"";
    let (_folder, project) = open(&[("pylock.toml", lock)]);
    assert_eq!(asked(project.needs()), ["a==1"]);
    assert_eq!(project.steps[0].needs[0].origin, Origin::Index(Some("https://own.example".into())));
    let with_gpu = project.with_parts(&Parts { extras: vec!["gpu".into()], groups: Vec::new() }).unwrap();
    assert_eq!(asked(with_gpu.needs()), ["a==1", "b==2; os_name == 'nt'"]);
    let error = try_read(&[("pylock.toml", "lock-version = '2.0'")], &Parts::default()).unwrap_err();
    assert_eq!(error.to_string(), "pylock.toml:1: its `lock-version` is 2.0, not 1");
}

#[test]
fn a_pipfile_is_read_with_its_lock() {
    let manifest = "[[source]]\nurl = 'https://own.example'\n[packages]\ntorch = '*'\n\
        b = { git = 'https://git.example/b', ref = 'v1' }\nc = { version = '>=1', sys_platform = \"== 'win32'\" }";
    let lock = "{\"default\": {\n\"torch\": {\"version\": \"==1.7.1\", \"hashes\": [\"sha256:00\"]}}}";
    let (_folder, project) = open(&[("Pipfile", manifest), ("Pipfile.lock", lock), ("main.py", "")]);
    assert_eq!(asked(project.needs()), ["torch", "b git+https://git.example/b@v1", "c>=1; sys_platform == 'win32'"]);
    let torch = &project.lock.unwrap().packages[0];
    assert_eq!(format!("{} {} {}", torch.location, torch.version, torch.hashes[0]), "Pipfile.lock:2 1.7.1 sha256:00");
}

#[test]
fn a_file_counts_once_however_often_it_is_included() {
    // Each package needs the two before it, and each file includes the next twice: 2 to the power of 40 paths.
    let mut files =
        vec![("requirements.txt".to_owned(), "-r 0.txt\n./lib39".to_owned()), ("40.txt".into(), "last".into())];
    for number in 0..40 {
        let earlier = (number.max(2) - 2..number).map(|other| format!("'lib{other} @ file:../lib{other}',"));
        let manifest = format!("[project]\nname = 'lib{number}'\ndependencies = [{}]", earlier.collect::<String>());
        files.push((format!("lib{number}/pyproject.toml"), manifest));
        files.push((format!("{number}.txt"), format!("-r {0}.txt\n-r {0}.txt", number + 1)));
    }
    let (_folder, project) = read(&files.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>());
    assert_eq!(cudamend_core::distinct(project.needs().map(|need| &need.name)).len(), 41);
}

#[test]
fn a_hashed_file_of_megabytes_is_read() {
    let hashes = format!(" \\\n    --hash=sha256:{}", "0".repeat(64)).repeat(100);
    let text: String = (0..300).map(|number| format!("package{number}==1{hashes}\n")).collect();
    let (_folder, project) = read(&[("requirements.txt", &text)]);
    assert!(text.len() > 2 << 20);
    assert_eq!(project.needs().map(|need| need.hashes.len()).sum::<usize>(), 30_000);
}
