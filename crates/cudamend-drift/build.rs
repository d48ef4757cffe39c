//! Compiles in each package's table of names.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=data/names");
    let mut tables = String::new();
    for entry in fs::read_dir("data/names")? {
        let path = entry?.path();
        let package = path.file_stem().unwrap_or_default();
        writeln!(tables, "({package:?}, include_bytes!({:?})),", std::path::absolute(&path)?)?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("tables.rs"), format!("&[{tables}]"))?)
}
