//! Load on a stdio server.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
    process::Command,
};

use anyhow::{Result, ensure};

use super::{
    load::{Call, Load, META},
    process::Process,
};

#[derive(Clone, Copy)]
pub enum Channel {
    Pipes,
    /// As Node.js starts its children.
    Sockets,
}

impl Channel {
    fn pair(self) -> std::io::Result<(OwnedFd, OwnedFd)> {
        match self {
            Self::Pipes => std::io::pipe().map(|(read, write)| (read.into(), write.into())),
            Self::Sockets => UnixStream::pair().map(|(read, write)| (read.into(), write.into())),
        }
    }
}

pub struct Stdio {
    server: Process,
    input: File,
    output: BufReader<File>,
    call: Call,
    width: u64,
    next_id: u64,
    /// How many notifications each call causes.
    watchers: u64,
    /// What begins a tool's name, once a legacy session is open.
    legacy_prefix: Option<&'static str>,
}

impl Stdio {
    pub fn start(
        program: &Path,
        args: &[&str],
        channel: Channel,
        width: u64,
        call: Call,
    ) -> Result<Self> {
        let ((stdin, input), (output, stdout)) = (channel.pair()?, channel.pair()?);
        let server = Process(Command::new(program).args(args).stdin(stdin).stdout(stdout).spawn()?);
        let output = BufReader::with_capacity(1 << 16, output.into());
        Ok(Self {
            server,
            input: input.into(),
            output,
            call,
            width,
            next_id: 1_000_000,
            watchers: 0,
            legacy_prefix: None,
        })
    }

    /// Opens subscriptions, of which `watchers` watch what the tool `touch` updates.
    pub fn subscribed(mut self, subscribers: u64, watchers: u64) -> Result<Self> {
        for id in 0..subscribers {
            let uri =
                if id < watchers { "db://watched".to_owned() } else { format!("db://other/{id}") };
            let params =
                format!(r#"{{"notifications":{{"resourceSubscriptions":["{uri}"]}},{META}}}"#);
            let listen = format!(
                r#"{{"jsonrpc":"2.0","id":{id},"method":"subscriptions/listen","params":{params}}}"#
            );
            self.input.write_all((listen + "\n").as_bytes())?;
            ensure!(self.line()?.contains(&uri), "a subscription was refused");
        }
        Ok(Self { watchers, ..self })
    }

    /// Opens a legacy session. A gateway puts `prefix` before the name of each tool.
    pub fn legacy(mut self, prefix: &'static str) -> Result<Self> {
        let params = r#"{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"benchmark","version":"1"}}"#;
        writeln!(
            self.input,
            r#"{{"jsonrpc":"2.0","id":0,"method":"initialize","params":{params}}}"#
        )?;
        ensure!(self.line()?.contains("2025-11-25"), "the session was refused");
        writeln!(self.input, r#"{{"jsonrpc":"2.0","method":"notifications/initialized"}}"#)?;
        Ok(Self { legacy_prefix: Some(prefix), ..self })
    }

    fn request(&self, id: u64) -> String {
        let request = self.call.request(id, self.legacy_prefix.is_some()) + "\n";
        match self.legacy_prefix {
            Some(prefix) => request.replacen(r#""name":""#, &format!(r#""name":"{prefix}"#), 1),
            None => request,
        }
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        Ok(line)
    }
}

impl Load for Stdio {
    fn server(&self) -> &Process {
        &self.server
    }

    fn wave(&mut self) -> Result<u64> {
        let ids = self.next_id..self.next_id + self.width;
        self.next_id = ids.end;
        self.input
            .write_all(ids.clone().map(|id| self.request(id)).collect::<String>().as_bytes())?;
        let mut answered = Vec::new();
        for _ in 0..self.width * (1 + self.watchers) {
            let line = self.line()?;
            if self.watchers == 0 || !line.contains("notifications/resources/updated") {
                answered.push(self.call.check(&line)?);
            }
        }
        answered.sort_unstable();
        ensure!(answered.into_iter().eq(ids), "a request was not answered exactly once");
        Ok(self.width)
    }
}
