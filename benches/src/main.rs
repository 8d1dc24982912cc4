//! Builds mcplane and its peers, measures them in turns and prints a table. See docs/performance.md.

#[cfg(target_os = "linux")]
mod linux;

fn main() -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    return linux::run();
    #[cfg(not(target_os = "linux"))]
    anyhow::bail!("the benchmark reads CPU time and memory as Linux reports them")
}
