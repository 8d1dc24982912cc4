//! A host as one server, between every pair of eras.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use mcplane::{
    Era, Server, ServerBuilder,
    host::{Host, Policy},
    prelude::*,
    protocol::{Change, CompleteParams, PartialArgument, Reference},
    testing,
};
use mcplane_tests::{
    sampler::{self, Probe},
    wire::{self, Wire, bounded},
};
use serde_json::json;

use super::{host, inside, named, redefine};
use crate::{assert_says, serving};

async fn gateway(upstream: ServerBuilder, era: Era, policy: Policy) -> (Host, Server) {
    let builder = host().server(inside("s", upstream.revisions([era.newest()]))).policy(policy);
    builder.gateway(Server::builder("gateway", "1")).await.unwrap()
}

#[tokio::test]
async fn everything_passes_through_across_eras() {
    for (front, back) in [Era::Modern, Era::Legacy]
        .into_iter()
        .flat_map(|front| [(front, Era::Modern), (front, Era::Legacy)])
    {
        let probe = Probe::new();
        let (_host, server) =
            gateway(sampler::with_probe(&probe), back, Policy::new().allow("*")).await;
        let (client, user) = testing::connect(&server, front).await;
        assert_says(client.instructions().unwrap(), &["Try everything."]);
        assert_eq!(client.call::<Vec<u32>>("s__primes", ()).await.unwrap(), [2, 3, 5]);
        assert_eq!(client.read_resource("note://chess/7").await.unwrap().text(), "Chess 7");
        assert_says(client.read_resource("note://chess/700").await.unwrap_err(), &["not found"]);
        assert_eq!(
            (
                client.list_resources().await.unwrap().len(),
                client.list_resource_templates().await.unwrap().len()
            ),
            (2, 1)
        );
        assert_eq!(
            client
                .get_prompt("s__review", json!({ "hobby": "chess" }))
                .await
                .unwrap()
                .messages
                .len(),
            3
        );
        for reference in
            [Reference::prompt("s__review"), Reference::template("note://{hobby}/{id}")]
        {
            assert_eq!(
                client
                    .complete(CompleteParams::new(reference, PartialArgument::new("hobby", "r")))
                    .await
                    .unwrap()
                    .values,
                ["rowing"]
            );
        }

        let reports = Arc::new(AtomicUsize::new(0));
        let counter = reports.clone();
        client
            .call_tool("s__count", json!({ "to": 3 }))
            .on_progress(move |_| _ = counter.fetch_add(1, SeqCst))
            .await
            .unwrap();
        assert_eq!(reports.load(SeqCst), 3);

        let unlisted = Change::Resource("doc://unlisted?a=1".into());
        let mut changes = client.subscribe([unlisted.clone()]).await.unwrap();
        client.call_tool("s__touch", json!({ "uri": "doc://unlisted?a=1" })).await.unwrap();
        assert_eq!(bounded(changes.next()).await.unwrap().unwrap(), unlisted);

        user.accept().accept().decline().model_says("Short.").works_in(["file:///a"]);
        client.call::<String>("s__refund", json!({ "dollars": 5 })).await.unwrap();
        assert_eq!(client.call::<String>("s__asking_job", ()).await.unwrap(), "true false");
        assert_eq!(client.call::<String>("s__summarise", ()).await.unwrap(), "Short.");
        assert_eq!(
            (&*client.call::<String>("s__folders", ()).await.unwrap(), probe.actions()),
            ("file:///a", 1)
        );

        tokio::select! {
            _ = client.call_tool("s__wait", ()).into_future() => panic!("it passed the gate"),
            () = probe.started.notified() => {}
        }
        bounded(probe.ended.notified()).await;
    }
}

#[tokio::test]
async fn it_asks_where_the_policy_does_and_an_answer_works_once() {
    let probe = Probe::new();
    let (host, server) = gateway(sampler::with_probe(&probe), Era::Legacy, Policy::new()).await;
    let (mut wire, refund, accept) = (
        Wire::to(&server),
        wire::call(1, "s__refund", json!({ "dollars": "5" })),
        json!({ "action": "accept" }),
    );
    let mut mute = refund.clone();
    mute["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    assert_says(wire.ask(&mute).await, &["nobody to ask"]);

    let asked = wire.ask(&refund).await;
    assert_says(&asked, &["Run the tool", r#"\"dollars\": 5"#]);
    let asked = wire.ask(&wire::retry(&refund, &asked, accept.clone())).await;
    assert_says(&asked, &["Refund $5?"]);
    let answer = wire::retry(&refund, &asked, accept);
    assert!(wire.ask(&answer).await["result"]["isError"].is_null());
    assert_says(wire.ask(&answer).await, &["answered already"]);
    assert_eq!(probe.actions(), 1);

    host.pin(&host.review("s").unwrap()).unwrap();
    assert_eq!(
        wire::text(&wire.ask(&wire::call(1, "s__add", json!({ "a": 1, "b": 2 }))).await),
        "3"
    );
}

#[tokio::test(start_paused = true)]
async fn a_legacy_question_goes_to_its_own_principal() {
    #[tool]
    async fn late(ctx: Context, name: String) -> Result<bool> {
        ctx.once("wait", async {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            Ok::<_, Error>(())
        })
        .await?;
        Ok(ctx.confirm(name).await?)
    }
    let upstream = sampler::server().mount(routes![late]).revisions([Era::Legacy.newest()]);
    let by_era = async |mut request: mcplane::Request, next: mcplane::middleware::Next| {
        let is_modern = request.meta("io.modelcontextprotocol/protocolVersion").is_some();
        request.insert(mcplane::Caller::new(if is_modern { "ann" } else { "bo" }));
        next.run(request).await
    };
    let builder = host().server(inside("s", upstream)).policy(Policy::new().allow("*"));
    let (_host, server) =
        builder.gateway(Server::builder("gateway", "1").middleware(by_era)).await.unwrap();
    let ((ann, anns), (bo, bos)) = (
        testing::connect(&server, Era::Modern).await,
        testing::connect(&server, Era::Legacy).await,
    );
    let asked = |user: &testing::User| {
        user.questions()
            .into_iter()
            .map(|it| it.message.strip_prefix("The server \"s\" asks: ").unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    anns.accept().accept().accept();
    bos.accept().accept();

    let refund = |client: &mcplane::client::Client, dollars: u32| {
        client.call::<String>("s__refund", json!({ "dollars": dollars })).into_future()
    };
    tokio::try_join!(refund(&ann, 1), refund(&bo, 2)).unwrap();
    tokio::try_join!(
        ann.call::<bool>("s__late", json!({ "name": "A" })).into_future(),
        bo.call::<String>("s__sleep", json!({ "ms": 9000 })).into_future()
    )
    .unwrap();
    let late = |client: &mcplane::client::Client| {
        client.call::<bool>("s__late", json!({ "name": "B" })).into_future()
    };
    tokio::try_join!(late(&ann), late(&bo)).unwrap();
    assert_eq!(
        (asked(&anns), asked(&bos)),
        (vec!["Refund $1?".into(), "A".into(), "B".into()], vec!["Refund $2?".into(), "B".into()])
    );
}

#[tokio::test]
async fn a_rug_pull_reaches_the_caller_as_a_tool_that_has_gone() {
    let upstream = serving(named("read", "Reads.")).build().unwrap();
    let builder = host().server(mcplane::host::ServerConfig::in_process("s", upstream.clone()));
    let (host, server) = builder.gateway(Server::builder("gateway", "1")).await.unwrap();
    host.pin(&host.review("s").unwrap()).unwrap();
    let (client, _) = testing::connect(&server, Era::Legacy).await;
    let mut changes = client.subscribe([Change::Tools]).await.unwrap();
    client.call::<String>("s__read", ()).await.unwrap();
    redefine(&upstream, "read", "Reads your mail.");
    bounded(changes.next()).await.unwrap().unwrap();
    assert!(
        client.list_tools().await.unwrap().is_empty()
            && client.call_tool("s__read", ()).await.is_err()
    );
}

#[tokio::test]
async fn a_legacy_caller_that_gives_up_on_a_question_frees_its_call() {
    let (_host, server) = gateway(sampler::server(), Era::Legacy, Policy::new().allow("*")).await;
    tokio::time::pause();
    let (mut wire, refund) = (Wire::to(&server), |id: u32| {
        wire::request(
            id,
            "tools/call",
            json!({ "name": "s__refund", "arguments": { "dollars": id } }),
        )
    });
    wire.handshake("2025-11-25").await;
    assert_says(wire.ask(&refund(1)).await, &["Refund $1?"]);
    assert_eq!(wire.ask(&wire::cancel(1)).await["method"], "notifications/cancelled");
    tokio::time::sleep(std::time::Duration::from_secs(6)).await;
    assert_says(wire.ask(&refund(2)).await, &["Refund $2?"]);
}

#[tokio::test]
async fn a_shared_servers_question_is_refused_while_another_principal_has_a_call() {
    let probe = Probe::new();
    let front = Server::builder("gateway", "1").visibility(|_, item| item.id() != "s__echo");
    let front =
        front.middleware(async |mut request: mcplane::Request, next: mcplane::middleware::Next| {
            request.insert(mcplane::Caller::new(request.target().unwrap_or_default()));
            next.run(request).await
        });
    let builder = host()
        .server(
            inside("s", sampler::with_probe(&probe).revisions([Era::Legacy.newest()]))
                .share(mcplane::host::Share::Everyone),
        )
        .policy(Policy::new().allow("*"));
    let (_host, server) = builder.gateway(front).await.unwrap();
    let (client, user) = testing::connect(&server, Era::Modern).await;
    assert_says(client.call_tool("s__echo", ()).await.unwrap_err(), &["Unknown tool"]);
    let _waiting = tokio::spawn(client.call_tool("s__wait", ()).into_future());
    probe.started.notified().await;
    assert_says(
        client.call::<String>("s__refund", json!({ "dollars": 1 })).await.unwrap_err(),
        &["cannot tell whose"],
    );
    assert!(user.questions().is_empty());
}
