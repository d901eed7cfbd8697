//! A static web server that counts what it sends.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Mood {
    #[default]
    Fine,
    IgnoresRanges,
    /// Closes the connection after so many bytes of each answer.
    CutsAfter(usize),
    /// Sends so many bytes of a range at most, and does not say how long the file is.
    CapsRanges(usize),
    /// Never answers for a byte of the image from this offset on.
    HangsFrom(usize),
    /// A login portal answers every other request, with a page of no stated length.
    LoginPages,
    /// Refuses the query that was given out for another file.
    SignsEachUrl,
}

#[derive(Default)]
struct State {
    mood: Mood,
    requests: usize,
    /// Each request's file, and what of it was sent.
    log: Vec<(String, Range<usize>)>,
}

pub(crate) struct Server {
    base: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub(crate) async fn start(directory: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://me:secret@{}/os", listener.local_addr().unwrap());
        let server = Self { base, state: Arc::default() };
        let state = server.state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, directory.clone(), state.clone()));
            }
        });
        server
    }

    pub(crate) fn url(&self, name: &str) -> String {
        format!("{}/{name}?token=secret&for={name}", self.base)
    }

    pub(crate) fn set(&self, mood: Mood) {
        self.state.lock().unwrap().mood = mood;
    }

    pub(crate) fn forget(&self) {
        self.state.lock().unwrap().log.clear();
    }

    /// How much each request got of the files whose names end so.
    pub(crate) fn answers(&self, end: &str) -> Vec<usize> {
        self.ranges(end).iter().map(Range::len).collect()
    }

    pub(crate) fn ranges(&self, end: &str) -> Vec<Range<usize>> {
        let log = &self.state.lock().unwrap().log;
        log.iter().filter(|(name, _)| name.ends_with(end)).map(|(_, sent)| sent.clone()).collect()
    }

    pub(crate) fn sent(&self, end: &str) -> usize {
        self.answers(end).iter().sum()
    }
}

async fn serve(mut stream: TcpStream, directory: PathBuf, state: Arc<Mutex<State>>) -> Option<()> {
    let mut lines = BufReader::new(&mut stream).lines();
    let request = lines.next_line().await.ok()??;
    let target = request.strip_prefix("GET /os/")?.split_once(' ')?.0;
    let (name, signed_for) = target.split_once("?token=secret&for=")?;
    let mut range = None;
    while let Some(line) = lines.next_line().await.ok()?.filter(|line| !line.is_empty()) {
        if let Some((first, last)) =
            line.strip_prefix("range: bytes=").and_then(|r| r.split_once('-'))
        {
            range = Some(
                first.parse::<usize>().ok()?..last.parse().map_or(usize::MAX, |n: usize| n + 1),
            );
        }
    }

    let mood = state.lock().unwrap().mood;
    let turn = {
        let mut state = state.lock().unwrap();
        state.requests += 1;
        state.requests
    };
    if mood == Mood::LoginPages && turn % 2 == 1 {
        let page = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<html><title>Sign in</title>";
        return stream.write_all(page.as_bytes()).await.ok();
    }
    let file = std::fs::read(directory.join(name));
    let mut first = 0;
    let (status, body) = match (&file, range.filter(|_| mood != Mood::IgnoresRanges)) {
        _ if mood == Mood::SignsEachUrl && signed_for != name => ("403 No".to_owned(), &[][..]),
        (Err(_), _) => ("404 No".to_owned(), &[][..]),
        (Ok(file), None) => ("200 OK\r\nAccept-Ranges: bytes".to_owned(), &file[..]),
        (Ok(file), Some(range)) if range.start >= file.len() => ("416 No".to_owned(), &[][..]),
        (Ok(file), Some(range)) => {
            let (start, mut end) = (range.start, range.end.min(file.len()));
            let mut length = file.len().to_string();
            if let Mood::CapsRanges(most) = mood {
                (end, length) = (end.min(start + most), "*".to_owned());
            }
            if matches!(mood, Mood::HangsFrom(offset) if end > offset && name.ends_with(".zst")) {
                std::future::pending::<()>().await;
            }
            let status = format!("206 OK\r\nContent-Range: bytes {start}-{}/{length}", end - 1);
            first = start;
            (status, &file[start..end])
        }
    };
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    let body = if let Mood::CutsAfter(most) = mood { &body[..most.min(length)] } else { body };
    state.lock().unwrap().log.push((name.to_owned(), first..first + body.len()));
    stream.write_all(&[head.as_bytes(), body].concat()).await.ok()
}
