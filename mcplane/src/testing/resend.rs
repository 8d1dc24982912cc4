//! Stands between a test's client and server, and sends each round of a call that asks twice.

use std::{collections::HashMap, io, sync::Mutex};

use mcplane_core::{meta, method};
use mcplane_runtime::task::lock;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::User;
use crate::{
    Server,
    transport::{Lines, Transport},
};

enum Awaited {
    /// The response to a request of the client's.
    First(Value),
    /// The response to the copy. The client gets this first one only then, so that nothing of the
    /// call is still running when the test looks.
    Second { first: String, asked: Option<String> },
}

/// Serves `server`, and gives the client's end of the connection.
pub(super) fn proxy(server: &Server, user: User) -> impl Transport + use<> {
    let [
        (client_in, to_client),
        (client_out, from_client),
        (server_in, to_server),
        (server_out, from_server),
    ] = [(); 4].map(|()| tokio::io::duplex(1 << 16));
    tokio::spawn(server.serve(Lines::new(server_in, server_out)));
    tokio::spawn(relay(from_client, to_server, from_server, to_client, user));
    Lines::new(client_in, client_out)
}

fn asks(response: &Value) -> bool {
    response["result"]["resultType"] == "input_required"
}

async fn relay(
    from_client: DuplexStream,
    to_server: DuplexStream,
    from_server: DuplexStream,
    mut to_client: DuplexStream,
    user: User,
) -> io::Result<()> {
    let (awaited, to_server) = (Mutex::new(HashMap::new()), tokio::sync::Mutex::new(to_server));
    let send =
        async |line: String| to_server.lock().await.write_all((line + "\n").as_bytes()).await;
    let requests = async {
        let mut lines = BufReader::new(from_client).lines();
        while let Some(line) = lines.next_line().await? {
            let request: Value = serde_json::from_str(&line)?;
            if [method::CALL_TOOL, method::GET_PROMPT, method::READ_RESOURCE]
                .iter()
                .any(|it| request["method"] == *it)
            {
                lock(&awaited).insert(request["id"].to_string(), Awaited::First(request));
            }
            send(line).await?;
        }
        to_server.lock().await.shutdown().await
    };
    let responses = async {
        let mut lines = BufReader::new(from_server).lines();
        while let Some(mut line) = lines.next_line().await? {
            let response: Value = serde_json::from_str(&line)?;
            let own = lock(&awaited)
                .remove(&response["id"].to_string())
                .filter(|_| response["method"].is_null());
            match own {
                Some(Awaited::First(mut copy))
                    if asks(&response) || !copy["params"]["requestState"].is_null() =>
                {
                    copy["id"] = json!(format!("resent-{}", copy["id"]));
                    let params = &mut copy["params"];
                    if let Some(members) = params["_meta"].as_object_mut() {
                        members
                            .retain(|key, _| key != meta::PROGRESS_TOKEN && key != meta::LOG_LEVEL);
                    }
                    let target = params["name"].as_str().or(params["uri"].as_str());
                    // The copy of a later round is refused, since its answers have been used.
                    let is_first_round = params["requestState"].is_null();
                    let asked = target.filter(|_| is_first_round).map(str::to_owned);
                    lock(&awaited)
                        .insert(copy["id"].to_string(), Awaited::Second { first: line, asked });
                    send(copy.to_string()).await?;
                    continue;
                }
                Some(Awaited::Second { first, asked }) => {
                    // A rate limit may refuse the copy without running it.
                    let text =
                        response["result"]["content"][0]["text"].as_str().unwrap_or_default();
                    let has_run = response["error"]["code"] != crate::protocol::RpcError::BUSY
                        && !text.starts_with(mcplane_server::expansion::RATE_LIMIT_REACHED);
                    lock(&user.0).acted_early.extend(asked.filter(|_| has_run && !asks(&response)));
                    line = first;
                }
                Some(Awaited::First(_)) | None => {}
            }
            to_client.write_all((line + "\n").as_bytes()).await?;
        }
        to_client.shutdown().await
    };
    tokio::try_join!(requests, responses).map(drop)
}
