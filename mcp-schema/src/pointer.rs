//! The steps of a JSON Pointer.

/// The step to the member `name`, with its slash.
pub fn step(name: &str) -> String {
    format!("/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// The name that a step stands for, given without its slash.
pub fn name(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}
