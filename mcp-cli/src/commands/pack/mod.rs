//! `pack`: makes an MCPB bundle, which is a zip file of a server and a manifest that describes it.

mod registry;

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read, Write},
    path::{Component, Path, PathBuf},
};

use mcplane::client::Client;
use serde_json::{Value, json};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use self::registry::Listing;
use super::install::is_runner;
use mcplane_support::file::{self, Access};

use crate::{
    args::{Options, Pack},
    failure::{Failure, Result},
    output::{self, count},
};

const MANIFEST: &str = "manifest.json";
/// What a host replaces with the folder that it has unpacked the bundle in.
const UNPACKED: &str = "${__dirname}";
/// The bundle is put together in memory.
const MOST_BYTES: u64 = 2 << 30;
const MOST_FILES: usize = 60_000;

/// The files of a bundle, by their names in it.
type Contents = BTreeMap<String, PathBuf>;

/// The name in the bundle of a path that lies in the working folder.
fn name_in_bundle(path: &Path) -> Option<String> {
    let steps = path.components().filter(|it| *it != Component::CurDir).map(|step| match step {
        Component::Normal(name) => name.to_str(),
        _ => None,
    });
    Some(steps.collect::<Option<Vec<_>>>()?.join("/")).filter(|it| !it.is_empty())
}

fn program(word: &str) -> Result<PathBuf> {
    if is_runner(word)
        || ["sh", "bash", "zsh", "env"].iter().any(|it| Path::new(word).ends_with(it))
    {
        return Err(Failure::usage(format!(
            "{word:?} only starts a server, and a bundle holds the server's own program. Name the built binary, such as target/release/NAME"
        )));
    }
    let program = which::which(word).map_err(|_| {
        Failure::usage(format!("there is no program {word:?}; build the server first"))
    })?;
    let mut start = [0; 2];
    if fs::File::open(&program).and_then(|mut it| it.read_exact(&mut start)).is_ok()
        && start == *b"#!"
    {
        output::note(format!(
            "warning: {word:?} is a script. The bundle holds neither its interpreter nor what it imports, so it may run nowhere else."
        ));
    }
    Ok(program)
}

fn contents(pack: &Pack, (entry_point, program): (&str, &Path)) -> Result<Contents> {
    let (mut all, mut bytes) = (Contents::from([(entry_point.into(), program.into())]), 0);
    // Such files as `.env` and `.git` go in only if they are named.
    let is_wanted = |it: &walkdir::DirEntry| {
        it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk =
        |root| walkdir::WalkDir::new(root).follow_links(true).into_iter().filter_entry(is_wanted);
    for found in pack.include.iter().flat_map(walk) {
        let found = found.map_err(|error| Failure::usage(format!("--include: {error}")))?;
        let fault =
            |cause: &str| Failure::usage(format!("{:?} cannot be included: {cause}", found.path()));
        let name = name_in_bundle(found.path()).ok_or_else(|| {
            fault("name a file or folder inside the working folder, by a relative path")
        })?;
        bytes += found.metadata().map_or(0, |it| it.len());
        if name == MANIFEST || name == entry_point {
            return Err(fault("the bundle has a file of that name"));
        } else if bytes > MOST_BYTES || all.len() > MOST_FILES {
            return Err(fault(&format!(
                "a bundle holds at most {MOST_FILES} files and {MOST_BYTES} bytes"
            )));
        }
        all.extend(found.file_type().is_file().then(|| (name, found.into_path())));
    }
    Ok(all)
}

/// An argument as it must be written to work on another machine.
fn argument(word: &str, contents: &Contents, pack: &Pack) -> Result<String> {
    for (variable, _) in &pack.secret {
        if let Some(secret) =
            std::env::var(variable).ok().filter(|it| !it.is_empty() && word.contains(it))
        {
            return Ok(
                word.replace(&secret, &format!("${{user_config.{}}}", variable.to_lowercase()))
            );
        }
    }
    let (flag, path) =
        word.split_at(word.find('=').filter(|_| word.starts_with('-')).map_or(0, |at| at + 1));
    let is_bundled = |name: &String| contents.keys().any(|it| Path::new(it).starts_with(name));
    match name_in_bundle(Path::new(path)).filter(is_bundled) {
        Some(name) => Ok(format!("{flag}{UNPACKED}/{name}")),
        None if Path::new(path).is_relative() && Path::new(path).is_file() => {
            Err(Failure::usage(format!(
                "the argument {path:?} is a file here, and would be missing elsewhere; add it with --include"
            )))
        }
        None => {
            if Path::new(path).exists() {
                output::note(format!(
                    "warning: the argument {path:?} names a path of this machine, which is not in the bundle"
                ));
            }
            Ok(word.to_owned())
        }
    }
}

/// What the server says of itself, as the members of a manifest.
async fn describe(client: &Client, pack: &Pack, program: &Path) -> Result<Value> {
    let (tools, prompts) = tokio::try_join!(client.list_tools(), client.list_prompts())?;
    tools.problems().iter().for_each(|problem| output::note(format!("warning: {problem}")));
    let info = json!(client.server_info());
    let said = |member: &str| info[member].as_str().map(str::trim).filter(|it| !it.is_empty());
    let name = said("name")
        .map_or_else(|| program.file_stem().unwrap_or_default().to_string_lossy(), Into::into);
    let version = said("version")
        .ok_or_else(|| Failure::found("the server gives no version, which a bundle needs"))?;
    let first_paragraph = client
        .instructions()
        .and_then(|it| it.trim().split("\n\n").next())
        .filter(|it| !it.is_empty());
    let description =
        pack.description.as_deref().or(said("description")).or(first_paragraph).map_or_else(
            || {
                output::note("warning: the server has no description; give one with --description");
                format!("The MCP server {name}")
            },
            output::flat,
        );
    let tools = tools.iter().map(|tool| match &tool.description {
        Some(text) => json!({ "name": tool.name, "description": text }),
        None => json!({ "name": tool.name }),
    });
    let mut manifest = json!({
        "manifest_version": "0.3", "name": name, "display_name": said("title"), "version": version,
        "description": description, "author": { "name": pack.author.as_deref().unwrap_or(&format!("The authors of {name}")) },
        "homepage": said("websiteUrl").filter(|it| url::Url::parse(it).is_ok()),
        "tools": Value::from_iter(tools),
        // A manifest's own prompts are fixed texts, and a server makes its prompts as it is asked.
        "prompts_generated": (!prompts.is_empty()).then_some(true),
    });
    manifest.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| !value.is_null()));
    Ok(manifest)
}

/// Adds how the server is started, and what the host asks its user for at installation.
fn add_start(manifest: &mut Value, pack: &Pack, entry_point: &str, arguments: Vec<String>) {
    let mut start = json!({ "command": format!("{UNPACKED}/{entry_point}"), "args": arguments });
    let settings =
        pack.setting.iter().map(|it| (it, false)).chain(pack.secret.iter().map(|it| (it, true)));
    for ((variable, about), is_secret) in settings {
        let key = variable.to_lowercase();
        start["env"][variable] = format!("${{user_config.{key}}}").into();
        manifest["user_config"][key] = json!({ "type": "string", "title": variable, "description": about, "required": true, "sensitive": is_secret });
    }
    manifest["server"] =
        json!({ "type": "binary", "entry_point": entry_point, "mcp_config": start });
    // The program has just run here.
    let platform = [("macos", "darwin"), ("windows", "win32"), ("linux", "linux")];
    if let Some((_, platform)) = platform.iter().find(|(os, _)| *os == std::env::consts::OS) {
        manifest["compatibility"] = json!({ "platforms": [platform] });
    }
}

/// It has no dates in it, so the same files give the same bundle.
fn archive(manifest: &Value, contents: &Contents) -> io::Result<Vec<u8>> {
    let mut zip = ZipWriter::new(io::Cursor::new(Vec::new()));
    let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Deflated);
    zip.start_file(MANIFEST, options.unix_permissions(0o644))?;
    writeln!(zip, "{manifest:#}")?;
    for (name, path) in contents {
        let is_program = which::which(std::path::absolute(path)?).is_ok();
        zip.start_file(name, options.unix_permissions(if is_program { 0o755 } else { 0o644 }))?;
        fs::File::open(path)
            .and_then(|mut file| io::copy(&mut file, &mut zip))
            .map_err(|error| io::Error::other(format!("{path:?} cannot be read: {error}")))?;
    }
    Ok(zip.finish()?.into_inner())
}

pub async fn run(options: &Options, pack: Pack) -> Result {
    let mut keys = std::collections::HashSet::new();
    if let Some((name, _)) =
        pack.setting.iter().chain(&pack.secret).find(|it| !keys.insert(it.0.to_lowercase()))
    {
        return Err(Failure::usage(format!("there are two settings called {name:?}")));
    }
    let program = program(&pack.command[0])?;
    let entry_point =
        format!("server/{}", program.file_name().unwrap_or_default().to_string_lossy());
    let contents = contents(&pack, (&entry_point, &program))?;
    let arguments =
        pack.command[1..].iter().map(|it| argument(it, &contents, &pack)).collect::<Result<_>>()?;
    let listing = pack.server_json.as_deref().map(|path| Listing::open(path, &pack)).transpose()?;
    let is_output = |path: &PathBuf| {
        path.canonicalize()
            .is_ok_and(|it| pack.output.canonicalize().is_ok_and(|output| output == it))
    };
    if contents.values().any(is_output) || pack.server_json.as_ref() == Some(&pack.output) {
        return Err(Failure::usage(format!(
            "{:?} is also one of the inputs; give -o another name",
            pack.output
        )));
    }

    let aim = options.aim_at_command(&pack.command)?;
    let mut manifest = aim.run(async |client| describe(client, &pack, &program).await).await?;
    add_start(&mut manifest, &pack, &entry_point, arguments);
    let bundle = archive(&manifest, &contents)?;
    let write = |path: &Path, bytes: &[u8]| {
        file::replace(path, bytes, Access::Usual)
            .map_err(|error| Failure::usage(format!("{path:?} cannot be written: {error}")))
    };
    write(&pack.output, &bundle)?;
    output::note(format!(
        "Wrote {} ({} KiB), with {} and {}. It is for {} on {}.",
        pack.output.display(),
        bundle.len().div_ceil(1024),
        count(contents.len(), "file"),
        count(manifest["tools"].as_array().map_or(0, Vec::len), "tool"),
        std::env::consts::OS,
        std::env::consts::ARCH
    ));
    if let Some((path, listing)) = pack.server_json.as_ref().zip(listing) {
        write(path, listing.with(&manifest, &bundle).as_bytes())?;
        output::note(format!("Wrote {}.", path.display()));
    }
    Ok(())
}
