//! The echo server, on both of the loop's back ends.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sdt_test_support::{Need, Tests, cargo_bin, run};

const CONNECTIONS: usize = 5000;

fn main() -> ExitCode {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    // One test for both, so that this process never holds 10,000 sockets.
    let many = Tests::one("five_thousand_connections_at_once_lose_no_byte", || {
        for backend in ["epoll", "select"] {
            many_connections(backend);
        }
    });
    let long = ["epoll", "select"].map(|backend| {
        let name = format!("a_stream_longer_than_the_buffers_loses_no_byte::{backend}");
        Tests::one(name, move || long_stream(backend))
    });
    run(long.into_iter().chain([many.needs(Need::Descriptors(CONNECTIONS as u64 + 100))]))
}

struct Server {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    address: SocketAddr,
}

impl Server {
    fn start(backend: &str, connections: usize) -> Self {
        let mut command = Command::new(cargo_bin("evloop-echo"));
        command.args(["--backend", backend, "--connections", &connections.to_string()]);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let first = lines.next().unwrap().unwrap();
        Self { child, lines, address: first.strip_prefix("listening ").unwrap().parse().unwrap() }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        // Turns a lost byte into a failure rather than a hang.
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    fn assert_served(mut self, connections: usize, bytes: usize) {
        let expected = format!("served connections={connections} peak={connections} bytes={bytes}");
        assert_eq!(self.lines.next().unwrap().unwrap(), expected);
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn many_connections(backend: &str) {
    let server = Server::start(backend, CONNECTIONS);
    let clients: Vec<_> = (0..CONNECTIONS).map(|_| server.connect()).collect();
    let mut bytes = 0;
    for round in 0..2 {
        let message = |number: usize| format!("{round}:{number};").repeat(1 + number % 50);
        for (number, mut client) in clients.iter().enumerate() {
            client.write_all(message(number).as_bytes()).unwrap();
        }
        for (number, mut client) in clients.iter().enumerate() {
            let mut answer = vec![0; message(number).len()];
            client.read_exact(&mut answer).unwrap();
            assert_eq!(answer, message(number).as_bytes());
            bytes += answer.len();
        }
    }
    drop(clients);
    server.assert_served(CONNECTIONS, bytes);
}

fn long_stream(backend: &str) {
    let server = Server::start(backend, 1);
    let client = server.connect();
    // A prime period shows a chunk that is dropped or repeated.
    let data = (0..251).collect::<Vec<u8>>().repeat(100_000);
    // Nothing is read until no more can be sent, so the server must have waited to write.
    client.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
    let mut rest = &data[..];
    while let Ok(sent @ 1..) = (&client).write(rest) {
        rest = &rest[sent..];
    }
    client.set_write_timeout(None).unwrap();
    let mut answer = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (&client).write_all(rest).unwrap();
            client.shutdown(Shutdown::Write).unwrap();
        });
        (&client).read_to_end(&mut answer).unwrap();
    });
    assert!(answer == data, "{} bytes came back for {}", answer.len(), data.len());
    server.assert_served(1, data.len());
}
