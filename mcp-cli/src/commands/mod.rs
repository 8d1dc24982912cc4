//! One module for each command.

mod call;
mod chat;
mod check;
mod explain;
mod gateway;
mod generate;
mod install;
mod list;
mod lock;
mod login;
mod new;
mod read;
mod servers;

use clap::CommandFactory;

use crate::{
    args::{Cli, Command},
    failure::Result,
    output,
};

pub async fn run(Cli { command, options }: Cli) -> Result {
    match command {
        Command::List(inspect) => list::run(&options, inspect).await,
        Command::Call(call) => call::run(&options, call).await,
        Command::Read { uri, output, inspect } => {
            read::resource(&options, &uri, output, inspect).await
        }
        Command::Prompt { name, values, inspect } => {
            read::prompt(&options, &name, &values, inspect).await
        }
        Command::Watch { uri, count, inspect } => read::watch(&options, &uri, count, inspect).await,
        Command::Servers { json } => servers::run(&options, json).await,
        Command::Check(inspect) => check::run(&options, inspect).await,
        Command::Lock(lock) => lock::run(&options, lock).await,
        Command::Explain(explain) => explain::run(&options, explain).await,
        Command::Gateway(gateway) => gateway::run(&options, gateway).await,
        Command::Chat(chat) => chat::run(&options, chat).await,
        Command::Generate(generate) => generate::run(&options, generate).await,
        Command::Login(login) => login::log_in(&options, login).await,
        Command::Logout(target) => login::log_out(&options, &target).await,
        Command::New(new) => new::run(new),
        Command::Install(install) => install::run(options.config, install),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mcplane", &mut script);
            Ok(output::piece(&String::from_utf8_lossy(&script))?)
        }
    }
}
