//! The manual's links lead somewhere, and none of its pages is left out.

use std::fs;

use regex_lite::Regex;

use super::{files, root};

fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
}

#[test]
fn links_lead_to_files_and_headings() {
    let (link, mut count, mut broken) =
        (Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap(), 0, Vec::new());
    for page in files(root(), "md") {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |wanted: &str| {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !target.exists() || found.get(2).is_some_and(|wanted| !has(wanted.as_str())) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            count += 1;
        }
    }
    assert!(count > 0 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn each_page_is_listed_and_compiled() {
    for list in ["README.md", "tests/src/manual.rs"] {
        let text = fs::read_to_string(root().join(list)).unwrap();
        for page in files(&root().join("docs"), "md") {
            let name = format!("docs/{}", page.file_name().unwrap().display());
            assert!(text.contains(&name), "{list} lacks {name}");
        }
    }
}
