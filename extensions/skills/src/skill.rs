//! A skill's entry, and how a file is verified against it.

use std::collections::HashSet;

use mcplane_core::{
    json::{self, printable, quote},
    types::{JsonObject, ReadResourceResult, ResourceContents},
};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::front_matter;

/// A host looks through only so many folders above a file to find its skill.
/// Past the limit, a client refuses the skill.
const DEEPEST_ROOT: usize = 30;

/// The file that makes a folder a skill.
pub(crate) const MAIN_FILE: &str = "SKILL.md";
/// What the extension lets one skill have.
pub(crate) const MOST_FILES: usize = 512;
pub(crate) const MOST_BYTES: u64 = 16 << 20;

/// What a server says of one skill: its front matter, and the digest of each of its files.
///
/// It converts from and to the protocol's JSON. An entry that breaks the extension's rules or limits
/// cannot be read.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Entry")]
pub struct Skill {
    uri: String,
    front_matter: JsonObject,
    files: Option<Vec<SkillFile>>,
    extra: JsonObject,
}

/// One file of a skill.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkillFile {
    /// The URI by which it is read.
    pub uri: String,
    /// `sha256:` and the hash of its bytes.
    pub digest: String,
    /// How many bytes it has.
    pub size: u64,
}

/// Why a skill, or a file of one, could not be had. A server's text in it is escaped when it is displayed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SkillError {
    /// The request failed.
    #[cfg(feature = "client")]
    #[error(transparent)]
    Client(#[from] mcplane_client::ClientError),
    /// The skill's entry lists no such file. Nothing was sent.
    #[error("{}", printable(.0))]
    NoSuchFile(String),
    /// What came is not what the entry describes, so it must not be used. If the skill has only
    /// changed, get its entry again.
    #[error("{}", printable(.0))]
    Mismatch(String),
}

#[derive(Deserialize)]
struct Entry {
    uri: String,
    frontmatter: JsonObject,
    resources: Value,
    #[serde(flatten)]
    extra: JsonObject,
}

/// The digest of `bytes`, as an entry has it.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)
        .iter()
        .fold("sha256:".to_owned(), |text, byte| text + &format!("{byte:02x}"))
}

/// The path of `uri` inside the folder `root`. It is `None` if the URI lies, or could lead, outside.
fn path_inside(root: &str, uri: &str) -> Option<String> {
    let path = percent_decode_str(uri.strip_prefix(root)?.strip_prefix('/')?).decode_utf8().ok()?;
    path.split(['/', '\\']).all(|step| !["", ".", ".."].contains(&step)).then(|| path.into_owned())
}

impl TryFrom<Entry> for Skill {
    type Error = String;

    fn try_from(Entry { uri, frontmatter, resources, extra }: Entry) -> Result<Self, String> {
        let files = match resources {
            dynamic if dynamic == "dynamic" => None,
            files => Some(Vec::deserialize(files).map_err(|error| {
                format!("its `resources` must be a list of files or \"dynamic\": {error}")
            })?),
        };
        let skill = Self { uri, front_matter: frontmatter, files, extra };
        skill.check().map(|()| skill)
    }
}

impl Serialize for Skill {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let files = self.files.as_ref().map_or(json!("dynamic"), |files| json!(files));
        let own = [
            ("uri", &json!(self.uri)),
            ("frontmatter", &json!(self.front_matter)),
            ("resources", &files),
        ];
        serializer
            .collect_map(own.into_iter().chain(self.extra.iter().map(|(name, it)| (&**name, it))))
    }
}

impl Skill {
    pub(crate) fn new(uri: String, front_matter: JsonObject, files: Vec<SkillFile>) -> Self {
        Self { uri, front_matter, files: Some(files), extra: JsonObject::new() }
    }

    fn check(&self) -> Result<(), String> {
        let has_text = |field| {
            self.front_matter.get(field).and_then(Value::as_str).is_some_and(|it| !it.is_empty())
        };
        let folder = percent_decode_str(self.root().rsplit('/').next().unwrap_or_default())
            .decode_utf8_lossy();
        if !has_text("name") || !has_text("description") {
            return Err("its front matter lacks `name` or `description`".into());
        } else if self.root() == self.uri || folder != self.name() {
            return Err(format!("its URI does not end in its name and `/{MAIN_FILE}`"));
        }
        if self.root().matches('/').count() > DEEPEST_ROOT {
            return Err(format!("the URI of its folder has over {DEEPEST_ROOT} slashes"));
        }
        let Some(files) = &self.files else { return Ok(()) };
        if files.len() > MOST_FILES
            || files.iter().fold(0, |sum, it| it.size.saturating_add(sum)) > MOST_BYTES
        {
            return Err(format!("it has over {MOST_FILES} files or {} MiB", MOST_BYTES >> 20));
        }
        let (mut seen, is_hex) = (HashSet::new(), |it: &str| {
            it.len() == 64 && it.bytes().all(|it| b"0123456789abcdef".contains(&it))
        });
        for SkillFile { uri, digest, .. } in files {
            let problem = match path_inside(self.root(), uri).map(|path| seen.insert(path)) {
                None => "is outside its folder",
                Some(false) => "is listed twice",
                _ if !digest.strip_prefix("sha256:").is_some_and(is_hex) => "has no SHA-256 digest",
                _ => continue,
            };
            return Err(format!("its file {} {problem}", quote(uri)));
        }
        if files.iter().all(|file| file.uri != self.uri) {
            return Err(format!("its files lack {MAIN_FILE}"));
        }
        Ok(())
    }

    fn field(&self, name: &str) -> &str {
        self.front_matter.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    /// The URI of its `SKILL.md`, which identifies it on its server.
    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// The URI of its folder.
    pub fn root(&self) -> &str {
        self.uri.strip_suffix(MAIN_FILE).and_then(|it| it.strip_suffix('/')).unwrap_or(&self.uri)
    }

    /// Its name. Another skill may have the same.
    pub fn name(&self) -> &str {
        self.field("name")
    }

    /// What it is for, and when to load it.
    pub fn description(&self) -> &str {
        self.field("description")
    }

    /// Every field of its front matter.
    pub fn front_matter(&self) -> &JsonObject {
        &self.front_matter
    }

    /// Its files, `SKILL.md` included. A dynamic skill is generated as it is read, and has no such list.
    pub fn files(&self) -> Option<&[SkillFile]> {
        self.files.as_deref()
    }

    /// The paths of its files, from its folder.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.files.iter().flatten().filter_map(|file| path_inside(self.root(), &file.uri))
    }

    /// The URI of the file at `path`, which starts at the skill's folder, as in `references/limits.md`.
    pub fn uri_of(&self, path: &str) -> Result<String, SkillError> {
        let (path, root) = (path.trim_start_matches("./"), self.root());
        let as_written = format!("{root}/{path}");
        let found = match &self.files {
            Some(files) => {
                let is_it = |uri: &&String| {
                    **uri == as_written || path_inside(root, uri).is_some_and(|it| it == path)
                };
                files.iter().map(|file| &file.uri).find(is_it).cloned()
            }
            None => path_inside(root, &as_written).map(|_| as_written),
        };
        found.ok_or_else(|| {
            SkillError::NoSuchFile(format!(
                "the skill {} has no file {}",
                quote(self.name()),
                quote(path)
            ))
        })
    }

    /// Gives the contents of `read`, which is a read of `uri`, if they are what this entry describes.
    ///
    /// It compares the size and the digest, and for `SKILL.md` the front matter too. Of a dynamic skill
    /// only the front matter can be compared.
    pub fn verify(
        &self,
        uri: &str,
        read: ReadResourceResult,
    ) -> Result<ResourceContents, SkillError> {
        let mismatch = |cause: &str| {
            SkillError::Mismatch(format!(
                "{} is not as its skill's entry describes it: {cause}",
                quote(uri)
            ))
        };
        let [contents] = <[_; 1]>::try_from(read.contents)
            .map_err(|_| mismatch("it did not come in one part"))?;
        let bytes = contents.bytes().filter(|_| contents.text.is_none() || contents.blob.is_none());
        let bytes = bytes.ok_or_else(|| mismatch("it must be either text or Base64"))?;
        match self.files.as_ref().map(|files| files.iter().find(|file| file.uri == uri)) {
            Some(None) => return Err(mismatch("the entry does not list it")),
            Some(Some(file)) if file.size != bytes.len() as u64 => {
                return Err(mismatch(&format!(
                    "it has {} bytes and not {}",
                    bytes.len(),
                    file.size
                )));
            }
            Some(Some(file)) if file.digest != digest(&bytes) => {
                return Err(mismatch("its digest differs"));
            }
            None if bytes.len() as u64 > MOST_BYTES => {
                return Err(mismatch("it is larger than a skill may be"));
            }
            _ => {}
        }
        if uri != self.uri {
            return Ok(contents);
        }
        let written = front_matter::parse(&bytes).map_err(|cause| mismatch(&cause))?;
        if json::settled(written.into()) != json::settled(json!(self.front_matter)) {
            return Err(mismatch("its front matter differs"));
        }
        // It is UTF-8, even if it came as Base64.
        let mut contents = contents.text(String::from_utf8_lossy(&bytes));
        contents.blob = None;
        Ok(contents)
    }
}
