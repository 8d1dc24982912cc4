//! `bench-client` on rmcp.

use rmcp::{
    model::{CallToolRequestParams, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt},
    transport::TokioChildProcess,
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, server, calls] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("see the source".into());
    };
    let child = TokioChildProcess::new(tokio::process::Command::new(server))?;
    let modern =
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    let (client, calls) = (().serve_with_lifecycle(child, modern).await?, calls.parse::<u64>()?);
    let callers = [(); 64].map(|()| {
        let peer = client.peer().clone();
        tokio::spawn(async move {
            for a in 0..calls / 64 {
                let arguments =
                    [("a".into(), a.into()), ("b".into(), 1.into())].into_iter().collect();
                let result = peer
                    .call_tool(CallToolRequestParams::new("add").with_arguments(arguments))
                    .await
                    .unwrap();
                assert_eq!(result.content[0].as_text().unwrap().text.parse(), Ok(a + 1));
            }
        })
    });
    for caller in callers {
        caller.await?;
    }
    println!("done");
    std::io::stdin().lines().next();
    Ok(())
}
