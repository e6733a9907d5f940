use std::time::{Duration, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// A heavy request computes for `heavy_work` before its reply.
async fn echo_all(mut stream: TcpStream, heavy_work: Duration) {
    stream.set_nodelay(true).unwrap();
    let mut buffer = [0; 1024];
    while let Ok(size @ 1..) = stream.read(&mut buffer).await {
        if !heavy_work.is_zero() && size >= 8 && buffer[7] == 0xff {
            let start = Instant::now();
            while start.elapsed() < heavy_work {}
        }
        stream.write_all(&buffer[..size]).await.unwrap();
    }
}

pub async fn serve(heavy_work: Duration) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("listening on {}", listener.local_addr().unwrap().port());
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        tokio::spawn(echo_all(stream, heavy_work));
    }
}
