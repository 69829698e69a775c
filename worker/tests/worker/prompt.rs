use std::fs;

use skep_shared::spec::Api;
use tempfile::TempDir;

fn prompt_with(files: &[(&str, &[u8])]) -> String {
    let workspace = TempDir::new().unwrap();
    for (path, bytes) in files {
        let path = workspace.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let prompt = skep_worker::prompt::system(&crate::launch(Api::Chat), workspace.path());
    prompt.replace(workspace.path().to_str().unwrap(), "/workspace")
}

#[test]
fn agents_md_is_read_however_it_was_saved() {
    let utf16: Vec<u8> =
        "\u{feff}Use\r\ntabs é".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(prompt_with(&[("AGENTS.md", &utf16)]).ends_with("/workspace/AGENTS.md\nUse\ntabs é"));
}

#[test]
fn a_long_agents_md_is_cut_to_the_window_and_says_so() {
    let prompt = prompt_with(&[("AGENTS.md", format!("x{}", "é".repeat(500_000)).as_bytes())]);
    assert!(
        prompt.len() < 8000
            && prompt.ends_with("é…\n(Cut short here. Read the file for the rest.)")
    );
}

#[test]
fn skills_are_listed_without_their_bodies() {
    let prompt = prompt_with(&[
        (
            ".agents/skills/a/SKILL.md",
            b"---\r\ndescription: >-\r\n  Makes\r\n  PDFs\r\nname: \"pdf\"\r\n---\r\nbody",
        ),
        ("skills/bare/SKILL.md", b"description: body"),
        ("skills/pdf/SKILL.md", b"---\ndescription: shadowed\n---\n"),
        ("skills/README.md", b"no skill"),
    ]);
    let listed = "- bare (/workspace/skills/bare/SKILL.md): \n\
                  - pdf (/workspace/.agents/skills/a/SKILL.md): Makes PDFs";
    assert!(prompt.ends_with(listed), "{prompt}");
}

#[test]
fn a_folder_named_agents_md_is_passed_over() {
    assert_eq!(prompt_with(&[("AGENTS.md/x", b"x")]), prompt_with(&[]));
}
