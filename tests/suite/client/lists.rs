//! Lists are followed to their end, and a bad entry costs only itself.

use mcplane::{Era, Limits};
use serde_json::{Value, json};

use super::mock;
use crate::{assert_says, client};

fn tool(name: &str) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" } })
}

#[tokio::test]
async fn an_empty_cursor_is_a_cursor_and_missing_cache_hints_do_no_harm() {
    let (client, mut server) = mock(client(), Era::Modern).await;
    let (tools, ()) = tokio::join!(client.list_tools(), async {
        server.answer("tools/list", json!({ "tools": [tool("a")], "nextCursor": "" })).await;
        let second =
            server.answer("tools/list", json!({ "tools": [tool("b")], "nextCursor": null })).await;
        assert_eq!(second["params"]["cursor"], "");
    });
    let tools = tools.unwrap();
    assert!(tools.iter().map(|tool| &tool.name).eq(["a", "b"]) && tools.problems().is_empty());
}

#[tokio::test]
async fn pages_that_never_end_are_cut_short_without_duplicates() {
    for (cursors, cause) in
        [(&["x", "x"][..], "repeated a cursor"), (&["1", "2", "3"], "more than 3 pages")]
    {
        let (client, mut server) =
            mock(client().limits(Limits::default().list_pages(3)), Era::Legacy).await;
        let (tools, ()) = tokio::join!(client.list_tools(), async {
            for cursor in cursors {
                server
                    .answer("tools/list", json!({ "tools": [tool("a")], "nextCursor": cursor }))
                    .await;
            }
        });
        let tools = tools.unwrap();
        assert_eq!(tools.len(), 1);
        assert_says(&tools.problems()[0], &[cause]);
    }
}

#[tokio::test]
async fn odd_schemas_are_kept_and_only_a_bad_tool_is_set_aside() {
    let odd = json!({
        "name": "odd",
        "inputSchema": { "$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": { "x": true } },
        "future": { "field": 1 },
    });
    let (client, mut server) = mock(client(), Era::Modern).await;
    let page = json!({ "tools": [odd, { "name": "bad", "inputSchema": 7 }, tool("good")] });
    let tools = tokio::join!(client.list_tools(), server.answer("tools/list", page)).0.unwrap();
    assert_eq!(json!(*tools), json!([odd, tool("good")]));
    assert_says(&tools.problems()[0], &["\"bad\" is set aside", "inputSchema"]);
}

#[tokio::test]
async fn a_list_that_is_not_offered_is_empty_and_not_asked_for() {
    let (client, mut server) = mock(client(), Era::Legacy).await;
    assert!(client.list_prompts().await.unwrap().is_empty());
    drop(client);
    assert_eq!(server.next().await, None);
}
