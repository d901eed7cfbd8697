//! An HTTP server of one file that misbehaves as told, one request after another.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Default)]
pub(crate) struct Answer {
    pub file: Vec<u8>,
    pub status: Option<u16>,
    pub etag: u32,
    pub html: bool,
    /// Gives no length, so that the reply ends where the connection does.
    pub no_length: bool,
    pub retry_after: Option<u64>,
    pub ignores_range: bool,
    /// Sends the file only up to here, then closes the connection.
    pub until: Option<usize>,
    /// Keeps the connection open instead.
    pub hangs: bool,
}

impl Answer {
    pub(crate) fn of(file: &[u8]) -> Self {
        Self { file: file.to_vec(), ..Self::default() }
    }

    pub(crate) fn status(status: u16) -> Self {
        Self { status: Some(status), ..Self::default() }
    }
}

pub(crate) struct Server {
    pub url: String,
    offsets: Arc<Mutex<Vec<usize>>>,
}

impl Server {
    /// The last answer repeats.
    pub(crate) async fn start(answers: Vec<Answer>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://me:secret@{}/os.img?sig=secret", listener.local_addr().unwrap());
        let server = Self { url, offsets: Arc::default() };
        let offsets = server.offsets.clone();
        tokio::spawn(async move {
            for turn in 0.. {
                let answer = answers[(answers.len() - 1).min(turn)].clone();
                tokio::spawn(serve(listener.accept().await.unwrap().0, answer, offsets.clone()));
            }
        });
        server
    }

    /// Where each request so far asked to start.
    pub(crate) fn offsets(&self) -> Vec<usize> {
        self.offsets.lock().unwrap().clone()
    }
}

async fn serve(mut stream: TcpStream, answer: Answer, offsets: Arc<Mutex<Vec<usize>>>) {
    let mut start = 0;
    let mut lines = BufReader::new(&mut stream).lines();
    while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
        if let Some(range) = line.strip_prefix("range: bytes=") {
            start = range.split('-').next().unwrap().parse().unwrap();
        }
    }
    offsets.lock().unwrap().push(start);

    let length = answer.file.len();
    let (start, status) = match answer.status {
        Some(status) => (0, format!("{status} No")),
        None if answer.ignores_range => (0, "200 OK".to_owned()),
        None if start == 0 => (0, "200 OK\r\nAccept-Ranges: bytes".to_owned()),
        None if start >= length => (length, "416 No".to_owned()),
        None => (start, format!("206 OK\r\nContent-Range: bytes {start}-{}/{length}", length - 1)),
    };
    let kind = if answer.html { "text/html" } else { "application/octet-stream" };
    let mut more = answer.retry_after.map(|s| format!("Retry-After: {s}\r\n")).unwrap_or_default();
    if !answer.no_length {
        more += &format!("Content-Length: {}\r\n", length - start);
    }
    let head = format!(
        "HTTP/1.1 {status}\r\n{more}Content-Type: {kind}\r\nETag: \"{}\"\r\n\
         Connection: close\r\n\r\n",
        answer.etag
    );
    let body = &answer.file[start..answer.until.unwrap_or(length)];
    // The client may have seen enough.
    let _ = stream.write_all(&[head.as_bytes(), body].concat()).await;
    if answer.hangs {
        std::future::pending::<()>().await;
    }
}
