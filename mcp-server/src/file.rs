//! A file as a tool's argument or result.

use std::{borrow::Cow, fmt};

use base64::{
    Engine,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};
use mcplane_core::types::{CallToolResult, Content, ReadResourceResult, ResourceContents};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use crate::{IntoResourceResult, IntoToolResult, Result};

/// In Base64, a file of this size leaves room in a message of the default size.
const DEFAULT_MAX_BYTES: usize = 10 << 20;
/// What file systems allow.
const MAX_NAME_BYTES: usize = 255;

const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const BASE64_WITH_ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A file that a tool takes or returns, with a name and a media type.
///
/// A caller sends its contents as `text`, or in Base64 as `blob`. One of more than `MAX_BYTES`, which is
/// 10 MiB by default, is refused. So is a name that is a path, so you can join the name to a folder.
///
/// As a result, a picture or a sound becomes a block that the model can see or hear, and anything else
/// an embedded resource.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, File, prelude::*, serde_json::json, testing};
///
/// /// Write a short note in capitals.
/// #[tool(read_only)]
/// async fn shout(note: File<1000>) -> Result<File> {
///     let text = note.text().ok_or("The note must be text.")?;
///     Ok(File::new(note.name(), "text/plain", text.to_uppercase()))
/// }
///
/// let server = Server::builder("notes", "1.0.0").mount(routes![shout]).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// let note = json!({ "name": "todo.txt", "mimeType": "text/plain", "text": "milk" });
/// let result = client.call_tool("shout", json!({ "note": note })).await?;
/// let Content::Resource(file) = &result.content[0] else { panic!("no file") };
/// assert_eq!(file.resource.text.as_deref(), Some("MILK"));
/// # Ok(()) }
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct File<const MAX_BYTES: usize = DEFAULT_MAX_BYTES> {
    name: String,
    mime_type: String,
    bytes: Vec<u8>,
}

impl File {
    /// A file to return. Only a file that a caller sends is held to `MAX_BYTES`.
    pub fn new(
        name: impl Into<String>,
        mime_type: impl Into<String>,
        bytes: impl Into<Vec<u8>>,
    ) -> Self {
        Self { name: name.into(), mime_type: mime_type.into(), bytes: bytes.into() }
    }
}

impl<const MAX_BYTES: usize> File<MAX_BYTES> {
    /// Its name, such as `invoice.pdf`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its media type, as its sender has given it.
    pub fn mime_type(&self) -> &str {
        &self.mime_type
    }

    /// Its contents.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Gives up its contents.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Its contents, if they are UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.bytes).ok()
    }

    /// Its contents, if they are for reading. A PDF may be valid UTF-8 too.
    fn readable_text(&self) -> Option<&str> {
        let kind = self.mime_type.split(';').next().unwrap_or_default().trim_end();
        let is_text = kind.starts_with("text/")
            || ["json", "xml", "yaml", "toml", "sql"].iter().any(|it| kind.ends_with(it));
        self.text().filter(|_| is_text)
    }

    fn contents(&self, uri: String) -> ResourceContents {
        let contents = ResourceContents::new(uri).mime_type(&self.mime_type);
        match self.readable_text() {
            Some(text) => contents.text(text),
            None => contents.with_bytes(&self.bytes),
        }
    }
}

/// Leaves out the contents, which may be large or private.
impl<const MAX_BYTES: usize> fmt::Debug for File<MAX_BYTES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "File({:?}, {:?}, {} bytes)", self.name, self.mime_type, self.bytes.len())
    }
}

impl<const MAX_BYTES: usize> From<File<MAX_BYTES>> for Content {
    fn from(file: File<MAX_BYTES>) -> Self {
        match file.mime_type.as_str() {
            // Model APIs refuse a whole request for a picture of any other kind.
            "image/png" | "image/jpeg" | "image/gif" | "image/webp" => {
                Self::image(file.bytes, file.mime_type)
            }
            kind if kind.starts_with("audio/") => Self::audio(file.bytes, file.mime_type),
            _ => {
                let name = utf8_percent_encode(&file.name, ESCAPED_IN_URI);
                file.contents(format!("attachment:///{name}")).into()
            }
        }
    }
}

#[diagnostic::do_not_recommend]
impl<const MAX_BYTES: usize> IntoToolResult for File<MAX_BYTES> {
    fn into_tool_result(self) -> Result<CallToolResult> {
        let name = Content::text(format!("The file above is {}.", self.name));
        let file = Content::from(self);
        // A picture or a sound has no place for a name.
        let has_name = matches!(file, Content::Resource(_));
        Ok(CallToolResult::new(if has_name { vec![file] } else { vec![file, name] }))
    }
}

#[diagnostic::do_not_recommend]
impl<const MAX_BYTES: usize> IntoResourceResult for File<MAX_BYTES> {
    fn into_resource_result(self) -> Result<Option<ReadResourceResult>> {
        self.contents(String::new()).into_resource_result()
    }
}

/// A file as JSON.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Written<'a> {
    name: Cow<'a, str>,
    mime_type: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blob: Option<String>,
}

impl<const MAX_BYTES: usize> Serialize for File<MAX_BYTES> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.readable_text().map(Cow::from);
        let blob = text.is_none().then(|| STANDARD.encode(&self.bytes));
        let (name, mime_type) = (Cow::from(&self.name), Cow::from(&self.mime_type));
        Written { name, mime_type, text, blob }.serialize(serializer)
    }
}

impl<'de, const MAX_BYTES: usize> Deserialize<'de> for File<MAX_BYTES> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Written { name, mime_type, text, blob } = Written::deserialize(deserializer)?;
        let checked = check_name(&name).and_then(|()| check_mime_type(&mime_type));
        let bytes =
            checked.and_then(|()| contents(text, blob, MAX_BYTES)).map_err(D::Error::custom)?;
        Ok(Self { name: name.into(), mime_type: mime_type.into(), bytes })
    }
}

fn check_name(name: &str) -> Result<(), String> {
    let is_forbidden = |c: char| c.is_control() || ['/', '\\', ':'].contains(&c);
    if name.len() > MAX_NAME_BYTES || name.contains(is_forbidden) || matches!(name, "" | "." | "..")
    {
        return Err(format!(
            "its `name` must be a file's name such as report.pdf, with no folder or colon and at most \
             {MAX_NAME_BYTES} bytes"
        ));
    }
    Ok(())
}

fn check_mime_type(mime_type: &str) -> Result<(), String> {
    let is_printable = mime_type.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    if is_printable && mime_type.len() <= MAX_NAME_BYTES && mime_type.contains('/') {
        return Ok(());
    }
    Err("its `mimeType` must be a media type such as application/pdf".into())
}

fn contents(
    text: Option<Cow<'_, str>>,
    blob: Option<String>,
    most: usize,
) -> Result<Vec<u8>, String> {
    // Models fill in the member that they do not use with an empty string.
    let bytes = match (text, blob) {
        (Some(text), blob) if blob.as_deref().is_none_or(str::is_empty) => text.into_owned().into(),
        (text, Some(mut blob)) if text.as_deref().is_none_or(str::is_empty) => {
            blob.retain(|c| !c.is_ascii_whitespace());
            BASE64_WITH_ANY_PADDING.decode(blob).map_err(|_| "its `blob` is not Base64")?
        }
        _ => return Err("give its contents either as `text` or in Base64 as `blob`".into()),
    };
    if bytes.len() > most {
        return Err(format!("it has {} bytes, and the limit is {most}", bytes.len()));
    }
    Ok(bytes)
}

impl<const MAX_BYTES: usize> JsonSchema for File<MAX_BYTES> {
    fn schema_name() -> Cow<'static, str> {
        format!("File{MAX_BYTES}").into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let is_sent = generator.contract().is_deserialize();
        let limit = if is_sent { format!(" At most {MAX_BYTES} bytes.") } else { String::new() };
        json_schema!({
            "type": "object",
            "properties": {
                "name": { "type": "string", "description": "The file's name, with no folder." },
                "mimeType": { "type": "string", "description": "Its media type, such as text/csv." },
                "text": { "type": "string", "description": format!("Its contents, if they are text.{limit}") },
                "blob": { "type": "string", "description": format!("Or else its contents in Base64.{limit}") },
            },
            "required": ["name", "mimeType"],
        })
    }
}
