//! A process under measurement.

use std::{
    io,
    process::{Child, Command},
};

use anyhow::{Context, Result, ensure};

/// Dropping it kills it.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Process {
    /// Its user and system time, over all its threads, in microseconds.
    pub fn cpu(&self) -> Result<f64> {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call only writes to the local that it is given. `/proc` counts in steps of 10 ms.
        let failed = unsafe {
            libc::clock_getcpuclockid(self.0.id() as _, &mut clock) != 0
                || libc::clock_gettime(clock, &mut time) != 0
        };
        ensure!(!failed, "the process's CPU clock cannot be read: {}", io::Error::last_os_error());
        Ok(time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3)
    }

    /// A figure of its `status` file, such as `VmRSS`, in KiB.
    pub fn memory(&self, figure: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find(|line| line.starts_with(figure));
        Ok(line
            .and_then(|line| line.split_whitespace().nth(1))
            .context("the process has ended")?
            .parse()?)
    }
}

/// Keeps this process and all that it starts on the first core.
pub fn pin_to_one_core() -> Result<()> {
    let pinned =
        Command::new("taskset").args(["-pc", "0", &std::process::id().to_string()]).output()?;
    ensure!(pinned.status.success(), "taskset failed");
    Ok(())
}
