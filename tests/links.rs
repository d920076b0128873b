//! Every relative link in the Markdown files leads to a file, and to a heading if it names one.

use std::{fs, path::Path};

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

/// The anchors that GitHub gives the headings of `page`.
fn list_anchors(page: &str) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), None);
    for event in Parser::new(page) {
        match (event, &mut heading) {
            (Event::Start(Tag::Heading { .. }), _) => heading = Some(String::new()),
            (Event::Text(text) | Event::Code(text), Some(heading)) => heading.push_str(&text),
            (Event::End(TagEnd::Heading(_)), _) => anchors.extend(heading.take()),
            _ => {}
        }
    }
    let is_dropped = |it: char| !it.is_alphanumeric() && !"-_".contains(it);
    let to_anchor = |text: String| {
        text.to_lowercase()
            .replace(' ', "-")
            .replace(is_dropped, "")
    };
    anchors.into_iter().map(to_anchor).collect()
}

#[test]
fn relative_links_have_a_target() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = [root.join("docs"), root]
        .into_iter()
        .flat_map(|it| fs::read_dir(it).unwrap());
    let pages = files
        .map(|it| it.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == "md"));
    let (mut link_count, mut broken) = (0, Vec::new());
    for page in pages {
        for event in Parser::new(&fs::read_to_string(&page).unwrap()) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            else {
                continue;
            };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_anchor =
                || list_anchors(&fs::read_to_string(&target).unwrap()).contains(&anchor.into());
            link_count += 1;
            if !(file.contains("://") || (target.exists() && (anchor.is_empty() || has_anchor()))) {
                broken.push(format!("{}: {dest_url}", page.display()));
            }
        }
    }
    assert!(link_count > 50 && broken.is_empty(), "{broken:#?}");
}
