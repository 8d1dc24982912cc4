//! Listing the instances of a template, page by page.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use mcplane::{
    Era, Limits, Route,
    prelude::*,
    protocol::Resource,
    source::{Cursor, Page},
    testing,
};
use serde_json::{Value, json};

use crate::{assert_says, serving};

/// Rows by their keys, and how many have been read.
#[derive(Default)]
struct Table(Mutex<BTreeSet<u32>>, AtomicUsize);

fn row_of(key: u32) -> Resource {
    Resource::new(format!("row://{key}"), "row")
}

async fn by_key(cursor: Cursor, table: &Table) -> Result<Page<Resource>> {
    let after = cursor.parse::<u32>()?.map_or(0, |last| last + 1);
    let keys: Vec<_> =
        table.0.lock().unwrap().range(after..).take(cursor.limit()).copied().collect();
    table.1.fetch_add(keys.len(), SeqCst);
    Ok(Page::of_rows(keys, &cursor, |key| *key).map(row_of))
}

async fn all_at_once(table: &Table) -> Vec<Resource> {
    table.0.lock().unwrap().iter().copied().map(row_of).collect()
}

#[resource("row://{key}", list = by_key)]
async fn paged(key: u32) -> String {
    key.to_string()
}

#[resource("row://{key}", list = all_at_once)]
async fn unpaged(key: u32) -> String {
    key.to_string()
}

/// Lists all, and after each page deletes its first and last rows.
async fn list_while_deleting(routes: Router, rows: u32) -> (Vec<String>, usize) {
    let table = Arc::new(Table(Mutex::new((0..rows).collect()), 0.into()));
    let fixed = Route::resource(Resource::new("fixed://", "fixed"), async |_, ()| "");
    let (client, _) = testing::connect(
        &serving(fixed).mount(routes).state(table.clone()).build().unwrap(),
        Era::Modern,
    )
    .await;
    let (mut uris, mut params) = (Vec::new(), json!({}));
    loop {
        let page: Value = client.request("resources/list", &params).await.unwrap();
        let listed: Vec<_> = page["resources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["uri"].as_str().unwrap().to_owned())
            .collect();
        assert!(listed.len() <= 1000);
        let keys = [listed.first(), listed.last()]
            .into_iter()
            .flatten()
            .filter_map(|uri| uri[6..].parse().ok());
        keys.for_each(|key: u32| _ = table.0.lock().unwrap().remove(&key));
        uris.extend(listed);
        let Some(cursor) = page.get("nextCursor") else {
            return (uris.split_off(1), table.1.load(SeqCst));
        };
        params = json!({ "cursor": cursor });
    }
}

#[tokio::test]
async fn a_lister_skips_no_row_and_one_with_a_cursor_reads_each_once() {
    let all = |rows| Vec::from_iter((0..rows).map(|key| row_of(key).uri));
    assert!(list_while_deleting(routes![paged], 100_000).await == (all(100_000), 100_000));
    assert!(list_while_deleting(routes![unpaged], 5000).await.0 == all(5000));
}

#[tool]
async fn nothing() {}

#[tokio::test]
async fn a_bad_cursor_is_refused() {
    let server = || {
        serving(routes![paged, nothing])
            .state(Table(Mutex::new((0..9).collect()), 0.into()))
            .limits(Limits::default().page_size(2))
    };
    testing::both_eras(server, async |client, _| {
        let list =
            |method, cursor: &str| client.request::<Value>(method, json!({ "cursor": cursor }));
        let first: Value = client.request("resources/list", ()).await.unwrap();
        let good = first["nextCursor"].as_str().unwrap();
        assert_eq!(list("resources/list", good).await.unwrap()["resources"][0]["uri"], "row://2");
        // The last holds the position "x", which the lister cannot parse.
        for bad in ["", "2", &good[..good.len() - 2], &format!("{good}!"), "p1.0.WzEsIngiLG51bGxd"]
        {
            assert_eq!(
                list("resources/list", bad).await.unwrap_err().code(),
                Some(-32602),
                "{bad}"
            );
        }
        assert_eq!(list("tools/list", good).await.unwrap_err().code(), Some(-32602));
    })
    .await;
}

async fn repeating() -> Vec<Resource> {
    [1, 2, 1, 3].map(row_of).into()
}

#[resource("repeating://{key}", list = repeating)]
async fn repeated(key: u32) -> String {
    key.to_string()
}

#[tokio::test]
async fn a_list_that_has_a_row_twice_still_ends() {
    let server = || serving(routes![repeated]).limits(Limits::default().page_size(2));
    testing::both_eras(server, async |client, _| {
        let first: Value = client.request("resources/list", ()).await.unwrap();
        let last: Value = client
            .request("resources/list", json!({ "cursor": first["nextCursor"] }))
            .await
            .unwrap();
        assert_eq!(
            (&last["resources"][1]["uri"], &last["nextCursor"]),
            (&json!(row_of(3).uri), &json!(null))
        );
    })
    .await;
}

async fn first_page_only(cursor: Cursor) -> Result<Vec<Resource>> {
    Ok((0..2500).take(cursor.limit()).map(row_of).collect())
}

#[resource("short://{key}", list = first_page_only)]
async fn cut_short(key: u32) -> String {
    key.to_string()
}

#[test]
fn a_lister_that_takes_a_cursor_must_return_a_page() {
    assert_says(
        serving(routes![cut_short]).build().unwrap_err(),
        &["short://{key}", "Page::of_rows"],
    );
}
