//! The forms of authoring that are promised, as an author writes them.

use std::sync::Mutex;

use mcplane::{
    Route,
    prelude::*,
    protocol::{Change, Tool, ToolAnnotations},
    testing,
};
use serde_json::json;

use crate::serving;

#[derive(Default)]
struct Shop(Mutex<Vec<String>>);

struct Order {
    total: f64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Refund {
    number: usize,
    notified: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
enum Severity {
    Low,
    High,
}

impl Shop {
    async fn order(&self, _: &str) -> anyhow::Result<Order> {
        Ok(Order { total: 12.5 })
    }

    async fn refund(
        &self,
        _: &Order,
        _: &str,
        notified: bool,
        key: &str,
    ) -> std::io::Result<Refund> {
        let mut keys = self.0.lock().unwrap();
        keys.push(key.to_owned());
        Ok(Refund { number: keys.len(), notified })
    }

    async fn incident_log(&self, id: &str) -> anyhow::Result<Option<String>> {
        Ok((id == "1").then(|| "It broke.".to_owned()))
    }
}

/// Cancel an order and refund it.
#[tool(destructive, rename_all = "camelCase")]
async fn cancel_order(
    ctx: Context,
    shop: &Shop,
    /// The order to cancel.
    #[schemars(pattern("^ORD-[0-9-]+$"))]
    order_id: String,
    /// Why it is cancelled.
    reason: String,
    #[serde(default)] notify: bool,
) -> Result<Json<Refund>> {
    let order = shop.order(&order_id).await?;
    if !ctx.confirm(format!("Refund {} for {order_id}?", order.total)).await? {
        return Err(Error::tool("The user declined the refund."));
    }
    let ctx = ctx.commit().await?;
    let refund = shop.refund(&order, &reason, notify, ctx.idempotency_key()).await?;
    ctx.resource_updated(format!("shop://orders/{order_id}"));
    Ok(Json(refund))
}

/// The log of one incident.
#[resource("log://service/incidents/{id}", mime = "text/plain")]
async fn incident_log(shop: &Shop, id: String) -> Result<Option<String>> {
    Ok(shop.incident_log(&id).await?)
}

/// Diagnose an incident.
#[prompt(name = "incident-triage", rename_all = "camelCase")]
async fn triage(ticket_id: String, severity: Severity) -> String {
    format!("Diagnose {ticket_id}, severity {severity:?}.")
}

#[tokio::test]
async fn the_shop_serves_both_eras() {
    let server = || serving(routes![cancel_order, incident_log, triage]).state(Shop::default());
    testing::both_eras(server, async |client, user| {
        let order = Change::Resource("shop://orders/ORD-1".into());
        let mut changes = client.subscribe([order.clone()]).await.unwrap();
        user.accept();
        let arguments = json!({ "orderId": "ORD-1", "reason": "고객 요청" });
        let refund: Refund = client.call("cancel_order", arguments).await.unwrap();
        assert_eq!(refund, Refund { number: 1, notified: false });
        assert_eq!(user.questions()[0].message, "Refund 12.5 for ORD-1?");
        assert_eq!(changes.next().await.unwrap().unwrap(), order);

        assert_eq!(
            client.read_resource("log://service/incidents/1").await.unwrap().text(),
            "It broke."
        );
        let prompt =
            client.get_prompt("incident-triage", json!({ "ticketId": "1", "severity": "High" }));
        assert_eq!(
            prompt.await.unwrap().messages[0].content.as_text(),
            Some("Diagnose 1, severity High.")
        );
    })
    .await;
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// What to look for.
    query: String,
}

/// Search.
///
/// It is slow.
#[tool(read_only, open_world = false, title = "Search")]
async fn query(
    /// What to look for.
    query: String,
) -> String {
    query
}

/// Search.
///
/// It is slow.
#[tool(name = "query", read_only, open_world = false, title = "Search")]
fn from_struct(#[args] Search { query }: Search) -> String {
    query
}

#[tokio::test]
async fn macros_and_builder_calls_give_one_manifest() {
    let hints = ToolAnnotations::new().read_only_hint(true).open_world_hint(false);
    let tool = Tool::named("query")
        .title("Search")
        .description("Search.\n\nIt is slow.")
        .annotations(hints);
    let by_hand = Route::tool(tool, async |_, search: Search| search.query);
    let mut manifests = Vec::new();
    for routes in [routes![query], routes![from_struct], by_hand.into()] {
        let (client, _) =
            testing::connect(&serving(routes).build().unwrap(), mcplane::Era::Modern).await;
        assert_eq!(client.call::<String>("query", json!({ "query": "q" })).await.unwrap(), "q");
        manifests.push(client.list_tools().await.unwrap());
    }
    assert_eq!(manifests[0], manifests[1]);
    assert_eq!(manifests[0], manifests[2]);
    assert_eq!(query("still a function".into()).await, "still a function");
}

#[tokio::test]
#[should_panic(expected = "no answer was scripted")]
async fn the_test_kit_fails_on_a_question_that_was_not_scripted() {
    testing::both_eras(mcplane_tests::sampler::server, async |client, _| {
        let _ = client.call_tool("refund", json!({ "dollars": 1 })).await;
    })
    .await;
}

#[tokio::test]
#[should_panic(expected = "never asked for")]
async fn the_test_kit_fails_on_an_answer_that_was_not_used() {
    testing::both_eras(mcplane_tests::sampler::server, async |_, user| _ = user.accept()).await;
}
