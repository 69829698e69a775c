//! Secrets go in on the host, and never come back.

use std::{io::Write, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

const BOTH: &str = "allow = ['api.test:PORT', 'other.test:PORT', 'wrong.test:PORT']";

async fn against(answer: impl Fn(&Seen) -> Pieces + Send + Sync + 'static) -> (Task, Origin, Way) {
    let (task, origin) = (Task::new().await, Origin::new(answer).await);
    let way = task.way(origin.port, BOTH, "", &["TOKEN@api.test", "TOKEN@wrong.test"]).await;
    (task, origin, way)
}

fn echo(seen: &Seen) -> Pieces {
    http("200 OK", "", &seen.head)
}

fn bearer(way: &Way) -> String {
    format!("GET / HTTP/1.1\r\nAuthorization: Bearer {}", way.placeholder())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn the_value_goes_into_headers_alone_and_its_echo_is_masked() {
    let (task, origin, way) = against(echo).await;
    let placeholder = way.placeholder();
    let basic = |password: &str| STANDARD.encode(format!("git:{password}"));
    let head = format!(
        "GET /{placeholder} HTTP/1.1\r\nX-Key: {placeholder}\r\nAuthorization: basic {}\r\n\
         Range: bytes=0-3\r\nAccept-Encoding: br",
        basic(&placeholder)
    );
    let reply = way.https("api.test", &head).await;

    let seen = &origin.seen()[0].head;
    assert_says(
        seen,
        &[&format!("GET /{placeholder} "), &format!("X-Key: {SECRET}"), &basic(SECRET)],
    );
    assert!(seen.contains("Accept-Encoding: identity") && !seen.contains("Range"), "{seen}");
    let stars = |text: &str| "*".repeat(text.len());
    assert_says(
        reply,
        &[&format!("X-Key: {}\r", stars(SECRET)), &format!("Basic {}\r", stars(&basic(SECRET)))],
    );
    assert_eq!(task.events("secret.used").await[0]["name"], "TOKEN");
    assert!(!format!("{:?}", task.all_events().await).contains(SECRET));
}

#[tokio::test]
async fn no_part_of_a_reply_carries_the_value_back() {
    let head = format!("HTTP/1.1 200 {SECRET}\r\nX-Echo: {SECRET}\r\n\r\n");
    let bytewise = [head.into()].into_iter().chain(SECRET.bytes().map(|it| vec![it])).collect();
    let stars = "*".repeat(SECRET.len());
    let cases: [(Pieces, &str); 4] = [
        (bytewise, &format!("\r\n{stars}\r\n0\r\n")),
        (http("200 OK", "Content-Encoding: gzip\r\n", gzip(SECRET.as_bytes())), &stars),
        (http("200 OK", "Content-Encoding: br\r\n", SECRET), "502"),
        (http("206 Partial Content", "", "ghp_"), "502"),
    ];
    for (pieces, expected) in cases {
        let (_task, _origin, way) = against(move |_| pieces.clone()).await;
        let reply = way.https("api.test", "GET / HTTP/1.1").await;
        assert!(reply.contains(expected) && !reply.contains("ghp_"), "{reply}");
    }
}

#[tokio::test]
async fn the_value_stays_home_unless_name_greeting_host_and_certificate_agree() {
    let (task, origin, way) = against(echo).await;
    assert!(way.tls("api.test", "other.test").await.is_err());
    let absolute = bearer(&way).replace("GET /", "GET https://other.test/");
    let twice = format!("{}\r\nHost: other.test", bearer(&way));
    let upgrade = format!("{}\r\nUpgrade: websocket", bearer(&way));
    let requests = [("other.test", bearer(&way)), ("api.test:1", bearer(&way))].into_iter();
    for (host, head) in requests.chain([absolute, twice, upgrade].map(|head| ("api.test", head))) {
        let reply =
            exchange(way.tls("api.test", "api.test").await.unwrap(), message(host, &head)).await;
        assert_says(reply, &["403", "Skep denied"]);
    }
    assert_says(way.https("wrong.test", &bearer(&way)).await, &["502", "certificate"]);
    assert!(origin.seen().is_empty());

    for host in ["api.test", "other.test"] {
        let plain = exchange(way.connect(host).await.unwrap(), message(host, &bearer(&way))).await;
        assert_says(plain, &[&way.placeholder()]);
    }
    assert!(task.events("secret.used").await.is_empty());
}

#[tokio::test]
async fn a_large_gzipped_post_arrives_byte_for_byte_chunked_or_not() {
    let (_task, origin, way) = against(|_| http("200 OK", "", "")).await;
    let noise = (0..5_000_000_u32).map(|it| (it.wrapping_mul(2_654_435_761) >> 24) as u8);
    let body: Vec<u8> =
        gzip(b"start").into_iter().chain(noise).chain(way.placeholder().bytes()).collect();
    let chunks = body.chunks(70_000).chain([&[][..]]);
    let chunked =
        chunks.flat_map(|it| [format!("{:x}\r\n", it.len()).as_bytes(), it, b"\r\n"].concat());
    let fixed = (format!("Content-Length: {}", body.len()), body.clone());
    for (framing, wire) in [fixed, ("Transfer-Encoding: chunked".to_owned(), chunked.collect())] {
        let head =
            message("api.test", &format!("POST / HTTP/1.1\r\nContent-Encoding: gzip\r\n{framing}"));
        let stream = way.tls("api.test", "api.test").await.unwrap();
        assert_says(exchange(stream, [head.into_bytes(), wire].concat()).await, &["200 OK"]);
        assert!(origin.seen().pop().unwrap().body == body, "{framing}");
    }
}

#[tokio::test]
async fn a_connection_outlives_an_origin_that_closes_after_each_reply() {
    let (_task, _origin, way) = against(|_| http("200 OK", "", "$")).await;
    let mut stream = way.tls("api.test", "api.test").await.unwrap();
    for _ in 0..20 {
        stream.write_all(b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n").await.unwrap();
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\n") {
            reply.push(stream.read_u8().await.unwrap());
        }
        assert_says(String::from_utf8(reply).unwrap(), &["200 OK"]);
        assert_eq!(stream.read_u8().await.unwrap(), b'$');
    }
}

#[tokio::test]
async fn an_expired_value_is_fetched_again_and_the_old_one_stays_masked() {
    let (task, origin) =
        (Task::new().await, Origin::new(|_| http("200 OK", "", "first-value")).await);
    let file = task.folder.path().join("token");
    for source in [format!("file = {file:?}"), format!("command = 'cat {file:?}'")] {
        std::fs::write(&file, "\u{feff}first-value\r\n").unwrap();
        let secrets = format!("TOKEN = {{ hosts = ['api.test'], ttl = '0s', {source} }}");
        let way = task.way(origin.port, BOTH, &secrets, &["TOKEN"]).await;
        std::fs::write(&file, "second-value\n").unwrap();
        assert_says(way.https("api.test", &bearer(&way)).await, &["***********"]);
        assert_says(origin.seen().pop().unwrap().head, &["Bearer second-value\r"]);
        std::fs::remove_file(&file).unwrap();
        assert_says(way.https("api.test", &bearer(&way)).await, &["502", "could not renew"]);
    }
}

#[tokio::test]
async fn a_minted_certificate_passes_strict_verification() {
    let (task, _origin, way) = against(echo).await;
    let stream = way.tls("api.test", "api.test").await.unwrap();
    let leaf = STANDARD.encode(&stream.get_ref().1.peer_certificates().unwrap()[0]);
    let leaf = format!("-----BEGIN CERTIFICATE-----\n{leaf}\n-----END CERTIFICATE-----\n");
    std::fs::write(task.folder.path().join("leaf.pem"), leaf).unwrap();
    std::fs::write(task.folder.path().join("ca.pem"), way.gateway.authority().unwrap()).unwrap();
    let verified = Command::new("openssl")
        .args(["verify", "-x509_strict", "-purpose", "sslserver", "-verify_hostname", "api.test"])
        .args(["-CAfile", "ca.pem", "leaf.pem"])
        .current_dir(task.folder.path())
        .output()
        .unwrap();
    assert!(verified.status.success(), "{verified:?}");
}

#[tokio::test]
async fn curl_gets_a_reply_with_verification_on() {
    let (task, origin, way) = against(echo).await;
    std::fs::write(task.folder.path().join("ca.pem"), way.gateway.authority().unwrap()).unwrap();
    let login = format!("git:{}", way.placeholder());
    let bridge = listen(move |mut client| {
        let way = way.clone();
        async move {
            let mut tunnel = way.connect("api.test").await.unwrap();
            tokio::io::copy_bidirectional(&mut client, &mut tunnel).await.ok();
        }
    });
    let curl = tokio::process::Command::new("curl")
        .args(["--disable", "--fail", "--compressed", "--cacert", "ca.pem", "--user", &login])
        .args(["--connect-to", &format!("::127.0.0.1:{}", bridge.await), "https://api.test/[1-3]"])
        .env_clear()
        .current_dir(task.folder.path())
        .output();
    let curl = curl.await.unwrap();
    assert!(curl.status.success(), "{curl:?}");
    assert_says(String::from_utf8(curl.stdout).unwrap(), &["GET /3 ", "Basic *****"]);
    assert_says(&origin.seen()[2].head, &[&STANDARD.encode(format!("git:{SECRET}"))]);
}
