//! What keeps a person in control: pins, the scan and the audit log.

mod audit;
mod breaking;
mod kind;
mod lock;
mod pin;
mod review;
mod scan;

pub(crate) use self::{
    audit::Audit,
    pin::{Pin, Pins},
    scan::{is_base64, scan_definition, scan_json},
};
pub use self::{
    kind::Kind,
    lock::LockFile,
    review::{Difference, Review},
    scan::{Finding, Sign, scan_result, scan_tool},
};
