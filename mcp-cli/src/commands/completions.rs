//! `completions`. The scripts ask this program for the names of the configured servers.

use clap::{CommandFactory, builder::PossibleValuesParser};
use clap_complete::Shell;
use mcplane::host::Config;

use crate::{args::Cli, failure::Result, output, trust};

/// With this variable set, the program prints those names for the command line that it is given.
const ASKING: &str = "MCPLANE_COMPLETE_SERVERS";
/// The only value of `--server` that the generator knows. The question takes its place.
const MARK: &str = "CONFIGURED_SERVERS";

fn mark_servers(command: clap::Command) -> clap::Command {
    command.mut_args(|arg| match arg.get_long() {
        Some("server") => arg.value_parser(PossibleValuesParser::new([MARK])),
        _ => arg,
    })
}

pub fn run(shell: Shell) -> Result {
    let (mut command, mut script) = (Cli::command().mut_subcommands(mark_servers), Vec::new());
    clap_complete::generate(shell, &mut command, "mcplane", &mut script);
    let script = String::from_utf8_lossy(&script);
    Ok(output::piece(&match shell {
        Shell::Bash => {
            script.replace(MARK, &format!(r#"$({ASKING}=1 mcplane "${{COMP_WORDS[@]}}")"#))
        }
        Shell::Zsh => script.replace(
            &format!("({MARK})"),
            &format!("{{compadd -- $({ASKING}=1 mcplane ${{(z)BUFFER}})}}"),
        ),
        _ => script.replace(
            &format!(r"{MARK}\t''"),
            &format!("(env {ASKING}=1 mcplane (commandline -o))"),
        ),
    })?)
}

/// Answers a script, if one is asking. It only reads the configuration, so that need not be trusted.
pub fn answer() -> Option<Result> {
    std::env::var_os(ASKING)?;
    let words = Vec::from_iter(std::env::args_os().map(|it| it.to_string_lossy().into_owned()));
    // Bash makes a word of the `=` in `--config=FILE`.
    let mut words = words.iter().filter(|it| *it != "=").flat_map(|it| match it.split_once('=') {
        Some(("--config", path)) => vec!["--config", path],
        _ => vec![&**it],
    });
    let named = words.find(|it| *it == "--config").and(words.next()).map(|path| {
        let in_home = path.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
        in_home.unwrap_or_else(|| path.into())
    });
    let config = named.as_deref().or(trust::find()).filter(|it| it.is_file()).map(Config::load);
    // A shell expands the words that it is offered, and the file may be a stranger's.
    let is_plain = |name: &&str| name.chars().all(|c| c.is_alphanumeric() || "-_.@/".contains(c));
    let servers = config.and_then(|it| it.ok()).unwrap_or_default().servers;
    let mut names =
        servers.iter().filter(|it| !it.is_disabled()).map(|it| it.name()).filter(is_plain);
    Some(names.try_for_each(output::line).map_err(Into::into))
}
