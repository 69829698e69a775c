//! The workspace's skills: folders with a `SKILL.md`, which an agent reads when it needs one.

use std::{collections::BTreeMap, fs, path::Path};

use skep_shared::text::shorten;

/// Where skills are looked for. Of two with one name, the first is taken.
const FOLDERS: [&str; 5] =
    [".skep/skills", ".agents/skills", ".claude/skills", ".deepagents/skills", "skills"];

/// Entries of each folder that are looked at.
const PER_FOLDER: usize = 200;

/// Characters of a skill's description.
const DESCRIPTION: usize = 1024;

/// The list of skills for a system prompt, in about `room` bytes, if there are any.
pub fn section(workspace: &Path, room: usize) -> Option<String> {
    let mut skills = BTreeMap::new();
    let folders = FOLDERS.iter().filter_map(|folder| fs::read_dir(workspace.join(folder)).ok());
    for entry in folders.flat_map(|entries| entries.flatten().take(PER_FOLDER)) {
        let path = entry.path().join("SKILL.md");
        let Some(text) = super::read(&path) else { continue };
        let name = field(&text, "name").unwrap_or_else(|| entry.file_name().display().to_string());
        skills.entry(name).or_insert((path, field(&text, "description").unwrap_or_default()));
    }
    let each = DESCRIPTION.min(room.checked_div(skills.len())?);
    let mut section =
        "# Skills\nWhen a task matches a skill, read its file first and follow it.\n".to_owned();
    let end = section.len() + room;
    for (listed, (name, (path, description))) in skills.iter().enumerate() {
        if section.len() >= end {
            let more = skills.len() - listed;
            return Some(format!("{section}There are {more} more: glob for **/SKILL.md."));
        }
        let (name, description) = (shorten(name, 64), shorten(description, each));
        section += &format!("- {name} ({}): {description}\n", path.display());
    }
    Some(section)
}

/// A text field of a file's YAML front matter, be it plain, quoted or folded over several lines.
fn field(text: &str, name: &str) -> Option<String> {
    let mut lines = text.trim_start().strip_prefix("---")?.lines().skip(1);
    let mut matter = lines.by_ref().take_while(|line| line.trim_end() != "---");
    let first = matter.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?.trim();
    let first = if first.starts_with(['>', '|']) { "" } else { first };
    let rest = matter.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    let words: Vec<_> = [first].into_iter().chain(rest).flat_map(str::split_whitespace).collect();
    let value = words.join(" ");
    let unquoted = ['"', '\''].iter().find_map(|&q| value.strip_prefix(q)?.strip_suffix(q));
    Some(unquoted.unwrap_or(&value).to_owned()).filter(|value| !value.is_empty())
}
