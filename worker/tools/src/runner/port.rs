//! A connection to a server in the cell.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
};

use skep_shared::{
    call::{Failure, FromCall},
    limits::STREAM_CHUNK,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{Link, failure};

pub async fn connect(port: u16, link: Link) -> Result<(), Failure> {
    carry(port, link).await.map_err(|error| failure(format_args!("port {port}"), &error))
}

async fn carry(port: u16, Link { mut input, output, mut controls }: Link) -> io::Result<()> {
    let mut stream = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Ok(stream) => stream,
        Err(error) => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.or(Err(error))?,
    };
    stream.set_nodelay(true)?;
    output.tell(FromCall::Started).await;

    let (mut from_server, mut to_server) = stream.split();
    // A server may answer and close before it has read all. Its answer must still get through.
    let inbound = async {
        while let Some(piece) = input.next().await? {
            to_server.write_all(&piece).await.ok();
        }
        to_server.shutdown().await.ok();
        Ok(())
    };
    let outbound = async {
        let mut buffer = vec![0; STREAM_CHUNK];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            output.send(FromCall::Stdout, &buffer[..length]).await?;
        }
        output.send(FromCall::Eof, &[]).await
    };
    tokio::select! {
        carried = async { tokio::try_join!(inbound, outbound) } => carried.map(drop),
        () = async { while controls.recv().await.is_some() {} } => Ok(()),
    }
}
