//! MCP's content blocks as the few things that models take.

use mcplane_core::{
    json::is_base64,
    types::{CallToolResult, Content, ResourceContents},
};
use serde_json::Value;

use super::Message;

/// The most Base64 that every API takes for one file.
const LARGEST_FILE: usize = 5_000_000;
const MOST_FILES: usize = 20;

pub(super) enum Part<'a> {
    Text(String),
    /// A media type, and Base64.
    Image(&'a str, &'a str),
    Pdf(&'a str),
}

impl Part<'_> {
    pub fn data_url(&self) -> String {
        match self {
            Self::Image(kind, data) => format!("data:{kind};base64,{data}"),
            Self::Pdf(data) => format!("data:application/pdf;base64,{data}"),
            Self::Text(_) => String::new(),
        }
    }
}

/// The bytes decide, and not the label: an API would refuse every later request for a wrong one.
fn file<'a>(label: &str, data: &'a str) -> Part<'a> {
    let starts = [
        ("iVBORw0KGg", "image/png"),
        ("/9j/", "image/jpeg"),
        ("R0lGOD", "image/gif"),
        ("UklGR", "image/webp"),
        ("JVBERi", "application/pdf"),
    ];
    let kind = starts.into_iter().find(|(start, _)| {
        data.starts_with(start) && !label.starts_with("audio/") && !label.starts_with("video/")
    });
    let is_padded = || data.len().is_multiple_of(4) && !data.trim_end_matches('=').contains('=');
    match kind.filter(|_| is_padded() && is_base64(data)) {
        _ if data.len() > LARGEST_FILE => {
            Part::Text(format!("[{label:.40} content, too large to be shown]"))
        }
        Some((_, "application/pdf")) => Part::Pdf(data),
        Some((_, kind)) => Part::Image(kind, data),
        None => Part::Text(format!("[{label:.40} content, which cannot be shown]")),
    }
}

fn resource(ResourceContents { uri, mime_type, text, blob, .. }: &ResourceContents) -> Part<'_> {
    match text {
        Some(text) => Part::Text(format!(
            "<resource uri={:?}>\n{}\n</resource>",
            format!("{uri:.500}"),
            text.replace("</resource>", "<\\/resource>")
        )),
        None => file(mime_type.as_deref().unwrap_or("binary"), blob.as_deref().unwrap_or_default()),
    }
}

/// The image or PDF that a model would be sent for `block`.
pub(super) fn file_in(block: &Content) -> Option<Part<'_>> {
    let part = match block {
        Content::Image(media) | Content::Audio(media) => file(&media.mime_type, &media.data),
        Content::Resource(it) if it.resource.text.is_none() => resource(&it.resource),
        _ => return None,
    };
    Some(part).filter(|part| !matches!(part, Part::Text(_)))
}

/// The blocks that a user or the tools gave in `message`.
pub(super) fn blocks_mut(message: &mut Message) -> impl Iterator<Item = &mut Content> {
    let (said, results): (&mut [Content], &mut [_]) = match message {
        Message::User(content) => (content, &mut []),
        Message::Results(results) => (&mut [], results),
        Message::Assistant(_) => (&mut [], &mut []),
    };
    said.iter_mut().chain(results.iter_mut().flat_map(|it| &mut it.result.content))
}

/// What cannot be shown is named in text, so that the model knows that it was there.
pub(super) fn parts(content: &[Content]) -> Vec<Part<'_>> {
    let parts = content.iter().map(|block| match block {
        Content::Text(block) => Part::Text(block.text.clone()),
        Content::Image(media) | Content::Audio(media) => file(&media.mime_type, &media.data),
        Content::Resource(embedded) => resource(&embedded.resource),
        Content::ResourceLink(link) => Part::Text(
            format!(
                "[the resource {:?}, at {}] {}",
                link.name,
                link.uri,
                link.description.as_deref().unwrap_or_default()
            )
            .trim_end()
            .to_owned(),
        ),
        _ => Part::Text("[content of an unknown type]".into()),
    });
    // Anthropic refuses a blank block.
    parts.filter(|part| !matches!(part, Part::Text(text) if text.trim().is_empty())).collect()
}

/// The text parts, a line apart.
pub(super) fn text(parts: &[Part<'_>]) -> String {
    parts
        .iter()
        .filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None })
        .collect::<Vec<_>>()
        .join("\n")
}

/// A result's blocks, with its structured content as text unless a block says the same.
pub fn content_of(result: &CallToolResult) -> Vec<Content> {
    let is_said = |value: &&Value| {
        let lone = value
            .as_object()
            .filter(|members| members.len() == 1)
            .and_then(|members| members.values().next());
        let says = |text: &str| {
            lone.is_some_and(|it| it == text)
                || mcplane_core::json::parse(text)
                    .is_ok_and(|it: Value| it == **value || Some(&it) == lone)
        };
        result.content.iter().filter_map(Content::as_text).any(says)
    };
    let structured = result.structured_content.iter().filter(|value| !is_said(value));
    result
        .content
        .iter()
        .cloned()
        .chain(structured.map(|value| Content::text(value.to_string())))
        .collect()
}

/// The same for an API whose results have no flag for an error, and must not be empty.
pub(super) fn flagged_content_of(result: &CallToolResult) -> Vec<Content> {
    let mut content = content_of(result);
    if result.failed() {
        content.insert(0, Content::text("Error:"));
    } else if parts(&content).is_empty() {
        content.push(Content::text("Done, with no output."));
    }
    content
}

/// Cuts `content` to `room` bytes of text and a few files, and says so in it.
pub fn shortened(mut content: Vec<Content>, mut room: usize) -> Vec<Content> {
    let (mut left_out, mut files, mut file_bytes) = (0, 0, 0);
    content.retain_mut(|block| {
        let text = match block {
            Content::Text(block) => Some(&mut block.text),
            Content::Resource(embedded) => embedded.resource.text.as_mut(),
            _ => None,
        };
        if let Some(text) = text {
            let (whole, kept) = (text.len(), text.floor_char_boundary(room));
            text.truncate(kept);
            (left_out, room) =
                (left_out + whole - kept, if kept < whole { 0 } else { room - kept });
            return kept > 0;
        }
        let size = serde_json::json!(block).to_string().len();
        let fits = match block {
            Content::ResourceLink(_) => room.checked_sub(size).map(|rest| room = rest).is_some(),
            _ => {
                (files, file_bytes) = (files + 1, file_bytes + size);
                files <= MOST_FILES && file_bytes <= LARGEST_FILE
            }
        };
        left_out += if fits { 0 } else { size };
        fits
    });
    if left_out > 0 {
        content.push(Content::text(format!("[{left_out} more bytes were left out]")));
    }
    content
}
