//! What the hand-written JSON scanner saves, beside `serde_json` finding the same members of a request.

use std::{borrow::Cow, hint::black_box, path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use mcplane_core::jsonrpc::{Field, Frame, Message};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    MIB,
    load::{self, Call},
    report::median,
    stdio::{Channel, Stdio},
};

// Each level is kept as text, because middleware, sources and the gateway are given it so.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Cow<'a, str>,
    id: &'a RawValue,
    #[serde(borrow)]
    method: Cow<'a, str>,
    params: &'a RawValue,
}

#[derive(Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    name: &'a RawValue,
    arguments: &'a RawValue,
    #[serde(rename = "_meta")]
    meta: &'a RawValue,
}

#[derive(Deserialize)]
struct Meta<'a> {
    #[serde(borrow, rename = "io.modelcontextprotocol/protocolVersion")]
    version: &'a RawValue,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    capabilities: &'a RawValue,
}

/// Each of the two gives the length of the arguments.
fn with_serde(bytes: Vec<u8>) -> Option<usize> {
    let text = String::from_utf8(bytes).ok()?;
    let Envelope { jsonrpc, id, method, params } = serde_json::from_str(&text).ok()?;
    let Params { name, arguments, meta } = serde_json::from_str(params.get()).ok()?;
    let Meta { version, capabilities } = serde_json::from_str(meta.get()).ok()?;
    black_box((jsonrpc, id.get().parse::<i128>().ok(), method, name, version, capabilities));
    Some(arguments.get().len())
}

fn with_scanner(bytes: Vec<u8>) -> Option<usize> {
    let Frame::Single(Message::Request(request)) = Frame::parse(bytes, 128, 1) else { return None };
    black_box(&request).params.field(Field::Arguments).map(str::len)
}

/// The microseconds that `read` takes for one request.
fn time(request: &str, read: fn(Vec<u8>) -> Option<usize>) -> Result<f64> {
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed().as_millis() < 200 {
        for _ in 0..16 {
            read(black_box(request.into())).context("the request was not read")?;
        }
        count += 16;
    }
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(count))
}

pub fn measure(server: &Path, rounds: usize) -> Result<()> {
    println!(
        "| | The scanner | `serde_json` | Saved of reading | The whole call | Saved of the call |\n|---|---|---|---|---|---|"
    );
    for (name, width, call) in
        [("A small call, 64 in flight", 64, Call::Add), ("A 1 MiB echo", 1, Call::Echo(MIB - 1024))]
    {
        let (request, mut samples) = (call.request(1_000_000, false), [const { Vec::new() }; 3]);
        ensure!(
            with_serde(request.clone().into()) == with_scanner(request.clone().into()),
            "they differ"
        );
        for _ in 0..rounds {
            samples[0].push(time(&request, with_scanner)?);
            samples[1].push(time(&request, with_serde)?);
            samples[2].push(load::cpu(&mut Stdio::start(
                server,
                &[],
                Channel::Pipes,
                width,
                call,
            )?)?);
        }
        let [scanner, serde, whole] = samples.map(median);
        let share = |of: f64| 100.0 * (serde - scanner) / of;
        println!(
            "| {name} | {scanner:.2} µs | {serde:.2} µs | {:.0}% | {whole:.1} µs | {:.0}% |",
            share(serde),
            share(whole + serde - scanner)
        );
    }
    Ok(())
}
