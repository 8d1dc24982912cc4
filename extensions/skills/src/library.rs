//! Finds skills in a folder or among embedded files, checks them, and holds them in memory.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use walkdir::WalkDir;

use crate::{
    Skill, SkillFile, digest, front_matter,
    skill::{MAIN_FILE, MOST_BYTES, MOST_FILES},
};

const MOST_SKILLS: usize = 10_000;
const MOST_BYTES_IN_ALL: u64 = 256 << 20;
/// How many files and folders are looked at in one folder of skills.
const MOST_ENTRIES: usize = 100_000;
const DEEPEST: usize = 16;
/// How many problems `build()` is given.
const MOST_PROBLEMS: usize = 20;

const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The skills that a server offers. Mount one, with all of them, as you would a function.
///
/// A skill is a folder with a `SKILL.md`, whose front matter has a `name` and a `description`. Its files
/// become the resources `skill://FOLDER/FILE`. They are read once, when they are added here, so what is
/// served always matches its digest. If anything is wrong, `build()` fails with the file and the cause.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, Server, skills::Skills, testing};
///
/// let text = "---\nname: refunds\ndescription: Use when a customer wants money back.\n---\nBe kind.";
/// let skills = Skills::new().embedded([("refunds/SKILL.md", text.as_bytes())]);
///
/// let server = Server::builder("shop", "1.0.0").mount(skills).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// assert_eq!(client.read_resource("skill://refunds/SKILL.md").await?.text(), text);
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use]
pub struct Skills {
    /// Both are by URI.
    pub(crate) entries: BTreeMap<String, Skill>,
    pub(crate) files: BTreeMap<String, File>,
    pub(crate) problems: Vec<String>,
    bytes: u64,
}

pub(crate) struct File {
    /// Its path from the folder of all the skills, with `/` between the steps.
    pub path: String,
    pub bytes: Cow<'static, [u8]>,
    digest: String,
}

/// A file that has been found, and has not been read yet.
enum Found {
    OnDisk(PathBuf),
    Embedded(&'static [u8]),
}

impl Found {
    /// It reads one byte more than a skill may have, at most.
    fn read(&self) -> io::Result<Cow<'static, [u8]>> {
        match self {
            Self::Embedded(bytes) => Ok((*bytes).into()),
            Self::OnDisk(path) if !path.is_file() => {
                Err(io::Error::other("it is not a regular file"))
            }
            Self::OnDisk(path) => {
                let mut bytes = Vec::new();
                fs::File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
                Ok(bytes.into())
            }
        }
    }

    /// What an error calls the file at `path`.
    fn describe(&self, path: &str) -> String {
        match self {
            Self::OnDisk(path) => format!("skill file {path:?}"),
            Self::Embedded(_) => format!("embedded skill file {path:?}"),
        }
    }
}

fn uri(path: &str) -> String {
    format!("skill://{}", utf8_percent_encode(path, ESCAPED))
}

/// The files under `folder`, by their paths from it. If it is itself a skill, they start with its name.
fn find_files(folder: &Path) -> io::Result<BTreeMap<String, Found>> {
    let (root, mut found) = (folder.canonicalize()?, BTreeMap::new());
    if !root.is_dir() {
        return Err(io::Error::other("it is not a folder"));
    }
    let own_name = std::path::absolute(folder)?.file_name().or(root.file_name()).map(PathBuf::from);
    let start = own_name.filter(|_| root.join(MAIN_FILE).exists()).unwrap_or_default();
    let is_hidden = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b".");
    let entries = WalkDir::new(folder).follow_links(true).min_depth(1).into_iter();
    for (count, entry) in entries.filter_entry(|it| !is_hidden(it.file_name())).enumerate() {
        let entry = entry?;
        let refuse = |cause: &str| Err(io::Error::other(format!("{:?} {cause}", entry.path())));
        if entry.path_is_symlink() && !entry.path().canonicalize()?.starts_with(&root) {
            return refuse(
                "is a link that leads out of the folder; copy what it names, or add that folder too",
            );
        } else if entry.depth() > DEEPEST {
            return refuse(&format!("is over {DEEPEST} folders deep"));
        } else if count == MOST_ENTRIES {
            return Err(io::Error::other(format!("it has over {MOST_ENTRIES} files and folders")));
        } else if !entry.file_type().is_dir() {
            let path = start.join(entry.path().strip_prefix(folder).map_err(io::Error::other)?);
            let Some(steps) = path.iter().map(|step| step.to_str()).collect::<Option<Vec<_>>>()
            else {
                return refuse("has a name that is not UTF-8");
            };
            found.insert(steps.join("/"), Found::OnDisk(entry.into_path()));
        }
    }
    Ok(found)
}

impl Skills {
    /// No skills yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds every skill under `folder`, at any depth. The folder may also be one skill itself.
    ///
    /// Names that begin with a dot, and files that belong to no skill, are left out. A link that leads out
    /// of the folder makes `build()` fail.
    pub fn folder(mut self, folder: impl AsRef<Path>) -> Self {
        let folder = folder.as_ref();
        let place =
            format!("skills folder {:?}", std::path::absolute(folder).as_deref().unwrap_or(folder));
        match find_files(folder) {
            Ok(found) => self.add(&place, &found),
            Err(error) => self.problems.push(format!("{place}: {error}")),
        }
        self
    }

    /// Adds skills whose files are in the program, such as those of `include_folder!("skills")`. Each file
    /// has its path, such as `refunds/SKILL.md`, and its bytes.
    pub fn embedded(
        mut self,
        files: impl IntoIterator<Item = (&'static str, &'static [u8])>,
    ) -> Self {
        let found =
            files.into_iter().map(|(path, bytes)| (path.to_owned(), Found::Embedded(bytes)));
        self.add("embedded skills", &found.collect());
        self
    }

    fn add(&mut self, place: &str, found: &BTreeMap<String, Found>) {
        let folders: BTreeSet<_> =
            found.keys().filter_map(|it| it.strip_suffix(MAIN_FILE)?.strip_suffix('/')).collect();
        let is_in_skill =
            |path: &str| path.match_indices('/').any(|(at, _)| folders.contains(&path[..at]));
        let earlier_problems = self.problems.len();
        for (path, file) in found.iter().filter(|(path, _)| !is_in_skill(path)) {
            let cause = match path.rsplit('/').next().unwrap_or_default() {
                MAIN_FILE => {
                    "it must be in a folder that has the skill's name; embed the folder above"
                }
                name if name.eq_ignore_ascii_case(MAIN_FILE) => {
                    "its name must be SKILL.md, in capitals"
                }
                _ => continue,
            };
            self.problems.push(format!("{}: {cause}", file.describe(path)));
        }
        if folders.is_empty() && self.problems.len() == earlier_problems {
            self.problems.push(format!("{place}: there is no {MAIN_FILE} in it"));
        } else if self.entries.len() + folders.len() > MOST_SKILLS {
            return self
                .problems
                .push(format!("{place}: a server may have {MOST_SKILLS} skills at most"));
        }
        let mut own_files = BTreeSet::new();
        for folder in folders {
            if self.problems.len() < MOST_PROBLEMS && self.bytes <= MOST_BYTES_IN_ALL {
                let problem = self.add_skill(folder, found, &mut own_files).err();
                self.problems.extend(problem);
            }
        }
        self.problems.truncate(MOST_PROBLEMS);
    }

    /// `own_files` are those of `found` that have been read, since a nested skill shares its files.
    fn add_skill<'a>(
        &mut self,
        folder: &str,
        found: &'a BTreeMap<String, Found>,
        own_files: &mut BTreeSet<&'a str>,
    ) -> Result<(), String> {
        let (main, inside) = (format!("{folder}/{MAIN_FILE}"), format!("{folder}/"));
        let fault = |path: &str, cause: &dyn fmt::Display| {
            format!("{}: {cause}", found[path].describe(path))
        };
        let (mut files, mut total) = (Vec::new(), 0);
        for (path, file) in
            found.range(inside.clone()..).take_while(|(path, _)| path.starts_with(&inside))
        {
            let uri = uri(path);
            if path.split(['/', '\\']).any(|step| ["", ".", ".."].contains(&step)) {
                return Err(fault(path, &"its path must be plain names with `/` between them"));
            } else if !own_files.contains(&**path) {
                if self.files.contains_key(&uri) {
                    return Err(fault(
                        path,
                        &format_args!("another skill already has the URI {uri}"),
                    ));
                }
                let mut bytes = file.read().map_err(|error| fault(path, &error))?;
                // Not every host reads past a byte-order mark.
                if path.ends_with(MAIN_FILE)
                    && let Some(rest) = bytes.strip_prefix("\u{feff}".as_bytes())
                {
                    bytes = rest.to_vec().into();
                }
                self.bytes += bytes.len() as u64;
                self.files.insert(
                    uri.clone(),
                    File { path: path.clone(), digest: digest(&bytes), bytes },
                );
                own_files.insert(path);
            }
            let File { bytes, digest, .. } = &self.files[&uri];
            total += bytes.len() as u64;
            files.push(SkillFile { uri, digest: digest.clone(), size: bytes.len() as u64 });
            if files.len() > MOST_FILES || total > MOST_BYTES {
                let limit = format!("{MOST_FILES} files and {} MiB", MOST_BYTES >> 20);
                return Err(fault(
                    path,
                    &format_args!("with it, the skill {folder:?} passes the limit of {limit}"),
                ));
            } else if self.bytes > MOST_BYTES_IN_ALL {
                return Err(fault(
                    path,
                    &format_args!(
                        "with it, the skills have over {} MiB in all",
                        MOST_BYTES_IN_ALL >> 20
                    ),
                ));
            }
        }
        let fields = front_matter::parse(&self.files[&uri(&main)].bytes)
            .map_err(|cause| fault(&main, &cause))?;
        front_matter::check(&fields, folder.rsplit('/').next().unwrap_or(folder))
            .map_err(|cause| fault(&main, &cause))?;
        self.entries.insert(uri(&main), Skill::new(uri(&main), fields, files));
        Ok(())
    }
}

impl fmt::Debug for Skills {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Skills")
            .field("uris", &self.entries.keys())
            .field("problems", &self.problems)
            .finish()
    }
}
