//! The command's unit tests. Their modules stand alone, so they need no second build of the whole command.

#![expect(dead_code, reason = "the command uses the rest")]

#[path = "../src/commands/add/package.rs"]
mod package;
#[path = "../src/commands/pack/registry_rules.rs"]
mod registry_rules;
#[path = "../src/commands/dev/snapshot.rs"]
mod snapshot;
#[path = "../src/commands/gateway/store_key.rs"]
mod store_key;
