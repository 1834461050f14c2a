//! Whether the server's port is taken, from the kernel's table. No socket is opened.

use std::net::Ipv4Addr;

use crate::formats::launch::{Command, Entry, flags};

const LISTENING: &str = "0A";

/// The command's port if it is taken, and the taken ports that directly follow it.
pub fn busy_ports(command: &Command) -> Vec<u16> {
    let (default_port, default_host) = match command.entry {
        Entry::Sglang => (30000, "127.0.0.1"),
        Entry::OldServer => (10002, "0.0.0.0"),
        Entry::LocalChat | Entry::Converter => return Vec::new(),
    };
    let Some(port) = flags::PORT.number(command).or(default_port) else { return Vec::new() };
    let host = flags::HOST.text(command).or(default_host).and_then(|host| host.parse().ok());
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(|path| std::fs::read_to_string(path).unwrap_or_default());
    let taken: Vec<u16> = tables
        .iter()
        .flat_map(|table| table.lines())
        .filter_map(|row| clashing_port(row, host.unwrap_or(Ipv4Addr::LOCALHOST)))
        .collect();
    (port..=u16::MAX).take_while(|port| taken.contains(port)).collect()
}

/// The port of a row, if it is listened to at an address that overlaps `host`.
fn clashing_port(row: &str, host: Ipv4Addr) -> Option<u16> {
    let mut fields = row.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    let clashes = address.bytes().all(|digit| digit == b'0')
        || u32::from_str_radix(address, 16)
            .is_ok_and(|address| host.is_unspecified() || address.to_ne_bytes() == host.octets())
            && address.len() == 8;
    u16::from_str_radix(port, 16).ok().filter(|_| clashes && fields.nth(1) == Some(LISTENING))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listener_on_an_overlapping_address_clashes() {
        let row =
            |address: &str, state: &str| format!("  0: {address}:7530 00000000:0000 {state} 0:0");
        let (local, any) = (Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED);
        assert_eq!(clashing_port(&row("0100007F", "0A"), local), Some(30000));
        assert_eq!(clashing_port(&row(&"0".repeat(32), "0A"), local), Some(30000));
        assert_eq!(clashing_port(&row("0200007F", "0A"), any), Some(30000));
        assert_eq!(clashing_port(&row("0200007F", "0A"), local), None);
        assert_eq!(clashing_port(&row("0100007F", "06"), local), None);
    }
}
