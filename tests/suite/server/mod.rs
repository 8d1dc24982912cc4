mod approval;
mod arguments;
mod asking;
mod authoring;
#[cfg(target_os = "linux")]
mod browser;
mod cancellation;
mod defaults;
mod errors;
mod extensions;
#[cfg(unix)]
mod final_yes;
mod lifecycle;
mod listers;
mod middleware;
mod pause;
mod principals;
mod prompts;
mod resends;
mod resources;
mod routing;
mod schemas;
mod serde_types;
mod sources;
mod stdio;
mod store;
mod subscriptions;
mod visibility;
