//! What keeps a person in control: policy, pins, the scan and the audit log.

mod audit;
mod breaking;
mod lock;
mod policy;
mod redact;
mod review;
mod scan;

pub(crate) use self::{
    audit::Audit,
    lock::{Pin, Pins},
    redact::{is_secret_name, redact_text},
    scan::{is_base64, scan_definition, scan_json},
};
pub use self::{
    lock::LockFile,
    policy::{Decision, Policy},
    redact::redact,
    review::{Difference, Review},
    scan::{Finding, Sign, scan_result, scan_tool},
};
