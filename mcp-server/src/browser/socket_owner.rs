//! Finds which user of this machine a loopback connection comes from.
//!
//! Every user can read the arguments of the opener and of the browser, and so the address of a page.

use std::net::SocketAddr;

use tokio::net::TcpStream;

/// An address as `/proc/net/tcp` writes it.
fn listed(address: SocketAddr) -> Option<String> {
    let SocketAddr::V4(address) = address else { return None };
    Some(format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port()))
}

/// The user who owns the socket at `local` that is connected to `remote`. An IPv6 socket has an
/// IPv4 address at the end of its own.
fn owner<'a>(table: &'a str, local: &str, remote: &str) -> Option<Owner<'a>> {
    table.lines().find_map(|line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let [_, from, to, _, _, _, _, user, _, inode, ..] = columns[..] else { return None };
        let owner = if inode == "0" { Owner::Closed } else { Owner::User(user) };
        (from.ends_with(local) && to.ends_with(remote)).then_some(owner)
    })
}

#[derive(Debug, PartialEq)]
enum Owner<'a> {
    User(&'a str),
    /// Its process has closed it, after which the kernel lists it as root's.
    Closed,
}

/// Whether the socket at `theirs` belongs to neither the user of `ours` nor root.
fn is_foreign(table: &str, ours: &str, theirs: &str) -> bool {
    match owner(table, theirs, ours) {
        // A relay for a browser outside, as under WSL, runs as root or has no socket here.
        None | Some(Owner::User("0")) => false,
        Some(Owner::Closed) => true,
        user => user != owner(table, ours, theirs),
    }
}

pub(super) async fn is_another_user(socket: &TcpStream) -> bool {
    let ends = [socket.local_addr(), socket.peer_addr()].map(|end| listed(end.ok()?));
    let [Some(ours), Some(theirs)] = ends else { return true };
    let looking = tokio::task::spawn_blocking(move || {
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(std::fs::read_to_string);
        is_foreign(&tables.map(Result::unwrap_or_default).concat(), &ours, &theirs)
    });
    // A peer that has reset its connection has no socket either, and its request can still be read.
    looking.await.unwrap_or(true) || socket.peer_addr().is_err()
}

#[test]
fn only_the_same_user_and_root_are_let_in() {
    let (ours, theirs) = ("0100007F:1F90", "0100007F:C350");
    let row = |from: &str, to: &str, user, inode| {
        format!("0: {from} {to} 01 00000000:00000000 00:00000000 00000000 {user} 0 {inode} 1\n")
    };
    let is_refused = |peer: String| is_foreign(&(row(ours, theirs, 1000, 7) + &peer), ours, theirs);
    assert!(!is_refused(row(theirs, ours, 1000, 8)));
    assert!(!is_refused(row(theirs, ours, 0, 8)));
    assert!(is_refused(row(theirs, ours, 1001, 8)));
    assert!(is_refused(row(theirs, ours, 0, 0)));
    let mapped = |address| format!("0000000000000000FFFF0000{address}");
    assert!(is_refused(row(&mapped(theirs), &mapped(ours), 1001, 8)));
}
