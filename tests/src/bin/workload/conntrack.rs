//! Tracked traffic, on the loopback device of a network namespace that ends with the process.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use probebox_tests::{command, vm};
use rustix::net::{AddressFamily, SendFlags, SocketType, ipproto, sendto, socket};
use rustix::thread::{UnshareFlags, unshare_unsafe};

const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7070);

/// Opens and closes connections to [`SERVER`].
pub fn connections(count: usize) -> Result<()> {
    connect(&listen()?, count)
}

/// Sends SYNs into an established connection. Each makes one call of `nf_ct_l4proto_log_invalid`.
pub fn invalid_syns(count: usize) -> Result<()> {
    send_syns(&listen()?, count)
}

/// A steady trickle of both, for the demo, which waits for the line that it prints.
pub fn traffic() -> Result<()> {
    let listener = listen()?;
    println!("started");
    loop {
        connect(&listener, 3)?;
        send_syns(&listener, 1)?;
        thread::sleep(Duration::from_millis(100));
    }
}

fn connect(listener: &TcpListener, count: usize) -> Result<()> {
    for _ in 0..count {
        let _client = TcpStream::connect(SERVER)?;
        listener.accept()?;
    }
    Ok(())
}

fn send_syns(listener: &TcpListener, count: usize) -> Result<()> {
    let client = TcpStream::connect(SERVER)?;
    let _server = listener.accept()?;

    // With no checksum, TCP drops it after conntrack has seen it, so nothing answers.
    let mut header = [0; 20];
    header[0..2].copy_from_slice(&client.local_addr()?.port().to_be_bytes());
    header[2..4].copy_from_slice(&SERVER.port().to_be_bytes());
    header[12] = 5 << 4; // The length, in words.
    header[13] = 0x02; // SYN
    let raw = socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::TCP))?;
    for _ in 0..count {
        sendto(&raw, &header, SendFlags::empty(), &SERVER)?;
    }
    Ok(())
}

fn listen() -> Result<TcpListener> {
    ensure!(
        vm::inside(),
        "this changes the firewall, so it runs only in the test VM"
    );
    // SAFETY: the table of file descriptors is not among what is unshared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
    command("busybox", ["ip", "link", "set", "lo", "up"]).succeeds();
    // A namespace tracks connections only once a rule asks about them.
    let rules =
        "table ip tracked { chain out { type filter hook output priority 0; ct state new; }; }";
    command("nft", [rules]).succeeds();
    Ok(TcpListener::bind(SERVER)?)
}
