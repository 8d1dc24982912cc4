//! A server as each host wants it written, in a form that the host can start.

use std::path::{Path, PathBuf};

use mcplane::protocol::JsonObject;
use serde_json::{Value, json};

use crate::{
    args::{Application, Install},
    failure::{Failure, Result},
    output, values,
};

/// Programs that only start another, which has the name that people know.
const RUNNERS: [&str; 21] = [
    "bun", "bunx", "cargo", "cmd", "deno", "docker", "dotnet", "java", "node", "npm", "npx", "php",
    "pipx", "pnpm", "pnpx", "podman", "py", "python", "ruby", "uv", "uvx",
];
/// Their words that are no name, and their flags that take a value.
const VERBS: [&str; 9] = ["run", "exec", "dlx", "x", "tool", "/c", "tsx", "ts-node", "fastmcp"];
const FLAGS: [&str; 20] = [
    "-e",
    "--env",
    "--env-file",
    "-v",
    "--volume",
    "--mount",
    "--name",
    "--network",
    "-p",
    "-w",
    "-u",
    "--user",
    "--package",
    "--from",
    "--with",
    "--python",
    "--directory",
    "--project",
    "--registry",
    "--import",
];
/// The names of scripts and folders that say nothing of the server.
const COMMON: [&str; 12] = [
    "index", "main", "__main__", "server", "cli", "app", "build", "dist", "src", "out", "bin",
    "lib",
];

fn program_name(program: &str) -> String {
    Path::new(program).file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn is_runner(word: &str) -> bool {
    RUNNERS.contains(&program_name(word).trim_end_matches(|c: char| c.is_ascii_digit()))
}

/// The name of what a runner is given: a script, a package or an image.
fn name_of(word: &str) -> Option<String> {
    let is_script = Path::new(word).extension().is_some_and(|it| {
        ["js", "mjs", "cjs", "ts", "py", "rb", "php", "jar", "dll"]
            .iter()
            .any(|ending| it == *ending)
    });
    if is_script {
        let path = std::path::absolute(word).ok()?.with_extension("");
        let steps = path.iter().rev().filter_map(|step| step.to_str());
        return steps
            .into_iter()
            .find(|step| !COMMON.contains(step) && step.contains(char::is_alphanumeric))
            .map(str::to_owned);
    }
    let steps = word.rsplit('/').filter_map(|step| {
        step.trim_start_matches('@').split(['@', ':', '=', '[', '>', '<']).next()
    });
    steps
        .into_iter()
        .find(|step| !step.is_empty() && !["mcp", "mcp-server", "server"].contains(step))
        .map(str::to_owned)
}

/// The name that the server gets if it is given none.
pub fn default_name(install: &Install) -> String {
    let name = match (&install.url, &install.command[..]) {
        (Some(url), _) => url::Url::parse(url).ok().and_then(|url| {
            let labels: Vec<_> = url.domain()?.split('.').collect();
            Some(labels.iter().find(|it| !["www", "mcp", "api"].contains(it))?.to_string())
        }),
        (None, words @ [program, ..]) if program_name(program) == "cargo" => {
            let named =
                words.windows(2).find(|pair| ["-p", "--package", "--bin"].contains(&&*pair[0]));
            let folder = || Some(std::env::current_dir().ok()?.file_name()?.to_str()?.to_owned());
            named.map(|pair| pair[1].clone()).or_else(folder)
        }
        (None, words @ [program, ..]) if is_runner(program) => {
            let is_name = |pair: &&[String]| {
                !FLAGS.contains(&&*pair[0])
                    && !pair[1].starts_with('-')
                    && !VERBS.contains(&&*pair[1])
                    && !is_runner(&pair[1])
            };
            Some(
                words
                    .windows(2)
                    .find(is_name)
                    .and_then(|pair| name_of(&pair[1]))
                    .unwrap_or_else(|| program_name(program)),
            )
        }
        (None, words) => words.first().map(|program| program_name(program)),
    };
    let name = name.unwrap_or_else(|| "server".into());
    // Codex refuses any other character.
    let is_plain = |c: char| {
        c.is_ascii_alphanumeric() || "-_".contains(c) || install.client != Application::Codex
    };
    name.replace(|c| !is_plain(c), "-")
}

fn absolute(path: impl AsRef<Path>) -> Result<String> {
    Ok(std::path::absolute(path)?.to_string_lossy().into_owned())
}

/// This program, as a host can start it.
pub fn own_program() -> Result<String> {
    absolute(std::env::current_exe()?)
}

/// The command and its variables. A host that does not start it in this folder needs whole paths.
fn command(
    install: &Install,
    words: &[String],
    starts_here: bool,
) -> Result<(Vec<String>, JsonObject)> {
    let pairs = install
        .env
        .iter()
        .map(|pair| values::pair(pair).map(|(name, value)| (name.to_owned(), json!(value))));
    let (mut words, mut env) = (words.to_vec(), pairs.collect::<Result<JsonObject>>()?);
    for word in words.iter_mut().skip(1).filter(|_| !starts_here) {
        let path = Path::new(word);
        // A bare word such as `build` may be a subcommand, though a folder has its name.
        if path.is_relative() && path.exists() && word.contains(['.', '/', '\\']) {
            *word = absolute(path)?;
        }
    }
    if Path::new(&words[0]).components().count() > 1 {
        words[0] = absolute(&words[0])?;
    } else if install.client == Application::ClaudeDesktop
        && cfg!(unix)
        && let Ok(found) = which::which(&words[0])
    {
        // An application does not get the `PATH` of the user's shell, to which nvm and uv add their folders.
        let usual = ["/usr/local/bin", "/opt/homebrew/bin", "/usr/bin", "/bin"].map(PathBuf::from);
        if let Some(folder) = found.parent().filter(|it| !usual.iter().any(|usual| usual == it)) {
            let path = std::env::join_paths([folder.to_owned()].iter().chain(&usual))
                .map_err(Failure::usage)?;
            env.entry("PATH").or_insert(json!(path.to_string_lossy()));
            words[0] = absolute(&found)?;
        }
    }
    Ok((words, env))
}

/// The entry. `starts_here` says whether the host starts a server in the working folder.
pub fn entry(install: &Install, starts_here: bool) -> Result<Value> {
    use Application::*;
    let header = |text: &String| {
        text.split_once(':').map(|(name, value)| (name.trim().to_owned(), json!(value.trim())))
    };
    let headers: Option<JsonObject> = install.header.iter().map(header).collect();
    let headers = headers.ok_or_else(|| Failure::usage("write a header as \"Name: value\""))?;
    if install
        .url
        .as_ref()
        .is_some_and(|it| !url::Url::parse(it).is_ok_and(|it| it.scheme().starts_with("http")))
    {
        return Err(Failure::usage("--url takes a URL such as https://example.com/mcp"));
    }
    let (mut entry, key) = match (&install.url, install.client) {
        (Some(url), ClaudeDesktop) => {
            output::note(
                "Claude Desktop's file holds only commands, so the entry runs the npm package mcp-remote. To do without it, add the URL under Settings, Connectors.",
            );
            let mut words = Vec::from(["npx", "-y", "mcp-remote", url].map(str::to_owned));
            words.extend(
                install.header.iter().flat_map(|header| ["--header".to_owned(), header.clone()]),
            );
            let (words, env) = command(install, &words, true)?;
            return Ok(command_entry(ClaudeDesktop, &words, env));
        }
        (Some(url), ClaudeCode | Vscode) => (json!({ "type": "http", "url": url }), "headers"),
        (Some(url), Cursor | Zed) => (json!({ "url": url }), "headers"),
        (Some(url), Codex) => (json!({ "url": url }), "http_headers"),
        (Some(url), Gemini) => (json!({ "httpUrl": url }), "headers"),
        (Some(url), Opencode) => (json!({ "type": "remote", "url": url }), "headers"),
        (None, client) => {
            let (mut words, env) = command(install, &install.command, starts_here || install.dev)?;
            if install.dev {
                words.splice(
                    ..0,
                    [own_program()?, "dev".into(), "--cwd".into(), absolute(".")?, "--".into()],
                );
            }
            return Ok(command_entry(client, &words, env));
        }
    };
    if !headers.is_empty() {
        entry[key] = headers.into();
    }
    Ok(entry)
}

/// The entry of a program that a host starts.
pub fn command_entry(client: Application, words: &[String], env: JsonObject) -> Value {
    let (mut entry, key) = match client {
        Application::Opencode => (json!({ "type": "local", "command": words }), "environment"),
        Application::Vscode => {
            (json!({ "type": "stdio", "command": words[0], "args": words[1..] }), "env")
        }
        _ => (json!({ "command": words[0], "args": words[1..] }), "env"),
    };
    if !env.is_empty() {
        entry[key] = env.into();
    }
    entry
}
