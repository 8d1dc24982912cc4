//! `pack`.

use std::fs;

use mcplane_tests::{peers, puppet::Puppet};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Desk, binary};

const REGISTRY: &str = "--server-json --registry-name com.example/notes --download-url https://example.com/1/notes.mcpb";

/// A desk with the script of a server that needs it as its argument.
fn desk() -> Desk {
    let (desk, mut puppet) = (Desk::new(), Puppet::with_tools(&["read"]));
    puppet.result("tools/call", mcplane_tests::wire::said("packed"));
    puppet.set(
        "greeting",
        json!({ "instructions": format!("{}\n\nMore.", "Keeps notes. ".repeat(10)) }),
    );
    desk.write("data/script", fs::read_to_string(puppet.path("script")).unwrap());
    desk
}

fn server() -> [String; 3] {
    [binary("puppet"), "data/script".into(), "UNUSED".into()]
}

#[tokio::test]
async fn a_bundle_describes_its_server_and_the_registry_file_describes_the_bundle() {
    let desk = desk();
    let other = json!({ "registryType": "npm", "identifier": "notes" });
    desk.write("server.json", json!({ "repository": { "source": "git" }, "version": "0", "packages": [other, { "registryType": "mcpb" }] }));
    let line =
        format!("pack -o out/notes.mcpb --include data/script --secret API_KEY=Yours {REGISTRY}");
    desk.on(&server(), &line).await.ends(0, &[]);
    let bundle = fs::read(desk.path("out/notes.mcpb")).unwrap();
    let mut zip = zip::ZipArchive::new(std::io::Cursor::new(&bundle)).unwrap();
    let manifest: Value = serde_json::from_reader(zip.by_name("manifest.json").unwrap()).unwrap();
    let start = &manifest["server"]["mcp_config"];
    assert_eq!(
        json!([
            manifest["name"],
            manifest["version"],
            manifest["tools"],
            start["args"],
            start["env"],
            manifest["user_config"]["api_key"]["sensitive"]
        ]),
        json!(["puppet", "1", [{ "name": "read", "description": "Reads." }], ["${__dirname}/data/script", "UNUSED"], { "API_KEY": "${user_config.api_key}" }, true])
    );

    let listing: Value = serde_json::from_str(&desk.read("server.json")).unwrap();
    let digest =
        String::from_iter(Sha256::digest(&bundle).iter().map(|byte| format!("{byte:02x}")));
    assert_eq!(
        json!([
            listing["name"],
            listing["version"],
            listing["repository"],
            listing["packages"][0],
            listing["packages"][1]["fileSha256"]
        ]),
        json!(["com.example/notes", "1", { "source": "git" }, other, digest])
    );
    assert!((90..=100).contains(&listing["description"].as_str().unwrap().chars().count()));
    desk.on(&server(), &line).await.ends(0, &[]);
    assert_eq!(
        serde_json::from_str::<Value>(&desk.read("server.json")).unwrap(),
        listing,
        "the same files give the same bundle"
    );
}

#[tokio::test]
async fn no_hidden_file_and_no_secret_goes_into_a_bundle() {
    let desk = desk();
    desk.write("data/.env", "API_KEY=t0p-s3cret");
    let line = format!(
        "pack -o notes.mcpb --include data --secret API_KEY=Yours -- {:?} data/script --key=t0p-s3cret",
        binary("puppet")
    );
    Desk::finish(desk.command(&line).env("API_KEY", "t0p-s3cret")).await.ends(0, &[]);
    let mut zip = zip::ZipArchive::new(fs::File::open(desk.path("notes.mcpb")).unwrap()).unwrap();
    let manifest: Value = serde_json::from_reader(zip.by_name("manifest.json").unwrap()).unwrap();
    assert_eq!(
        (zip.len(), &manifest["server"]["mcp_config"]["args"][1]),
        (3, &json!("--key=${user_config.api_key}"))
    );
}

#[tokio::test]
async fn what_could_not_run_elsewhere_is_refused_and_the_old_bundle_stays() {
    let desk = desk();
    desk.write("notes.mcpb", "old");
    for (flags, cause) in [
        ("", "--include"),
        ("--include ..", "inside the working folder"),
        ("--include none", "none"),
        ("--include data --include notes.mcpb", "also one of the inputs"),
        ("--include data --server-json", "--registry-name"),
        ("--include data --server-json --registry-name com.example/notes", "--download-url"),
        ("--include data --setting 'A B=c'", "API_KEY"),
    ] {
        desk.on(&server(), &format!("pack -o notes.mcpb {flags}")).await.ends(2, &[cause]);
    }
    desk.run("pack -o notes.mcpb -- cargo run").await.ends(2, &["target/release"]);
    desk.run("pack -o notes.mcpb -- target/release/notes")
        .await
        .ends(2, &["build the server first"]);
    desk.on(&[binary("sampler"), "stillborn".into()], "pack -o notes.mcpb")
        .await
        .ends(3, &["DATABASE_URL"]);
    assert_eq!(desk.read("notes.mcpb"), "old");
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn the_official_tool_validates_and_unpacks_a_bundle_that_then_runs() {
    let (desk, elsewhere) = (desk(), Desk::new());
    desk.on(&server(), "pack -o notes.mcpb --include data --setting FOLDER=Where --author Example")
        .await
        .ends(0, &[]);
    let mcpb = async |words: &[&str]| {
        let mut command = peers::node_on_loopback();
        Desk::finish(
            command
                .arg(peers::path("node_modules/.bin/mcpb"))
                .args(words)
                .current_dir(elsewhere.path(".")),
        )
        .await
    };
    mcpb(&["unpack", desk.path("notes.mcpb").to_str().unwrap(), "notes"]).await.ends(0, &[]);
    drop(desk);
    mcpb(&["validate", "notes/manifest.json"]).await.ends(0, &["validation passes"]);

    let manifest = elsewhere
        .read("notes/manifest.json")
        .replace("${__dirname}", elsewhere.path("notes").to_str().unwrap());
    let manifest: Value =
        serde_json::from_str(&manifest.replace("${user_config.folder}", "here")).unwrap();
    elsewhere
        .write("mcp.json", json!({ "mcpServers": { "notes": manifest["server"]["mcp_config"] } }));
    elsewhere.run("call read --config mcp.json --server notes").await.ends(0, &["packed"]);
}
