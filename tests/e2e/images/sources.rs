//! Archives and registries. tests/peers/registry has real ones.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Redirect},
};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{made::*, *};

/// Changes the first byte of the first file in a tar archive.
fn tamper(layer: &mut [u8]) {
    layer[512] ^= 1;
}

#[test]
fn every_kind_of_archive_gives_the_same_image_and_a_damaged_one_gives_none() {
    let (skep, mut made) = (without_vms(), Made::small());
    skep.write("saved.tar", made.saved("docker.io/team/app:1"));
    let saved = described(image(&skep, "import saved.tar"));
    assert_eq!(saved["names"], json!(["team/app:1"]));
    assert_eq!(
        json!([saved["env"], saved["user"], saved["workdir"]]),
        json!([{"A": "b=c"}, "7:8", "/etc"])
    );
    assert_eq!(paths(&skep, &saved), "etc etc/kept etc/new");

    let (index, blobs) = made.indexed("2");
    skep.write("layout/index.json", index);
    for (digest, bytes) in &blobs {
        skep.write(format!("layout/blobs/{}", digest.replace(':', "/")), bytes);
    }
    on_host(Command::new("tar").args(["-czf", "../oci.tgz", "."]).current_dir(skep.path("layout")));
    let piped = image(&skep, "import - -t piped").stdin(made.saved("other"));
    for import in [image(&skep, "import layout"), image(&skep, "import oci.tgz"), piped] {
        assert_eq!(described(import)["digest"], saved["digest"]);
    }
    image(&skep, "tag piped fifth").finish().ok();
    let names = json!(["fifth", "layout:2", "oci:2", "piped", "team/app:1"]);
    assert_eq!(described(image(&skep, "ls"))[0]["names"], names);
    assert_has(image(&skep, "rm fifth nothing").finish().exited(2).stderr, "nothing");
    image(&skep, "rm fifth layout:2 oci:2 piped team/app:1").finish().ok();

    tamper(&mut made.layers[0]);
    skep.write("damaged.tar", made.saved("damaged"));
    skep.write("plain.tar", Tar::new().file("note", "").bytes());
    assert_has(image(&skep, "import damaged.tar").finish().exited(1).stderr, "the digest");
    assert_has(image(&skep, "import plain.tar").finish().exited(2).stderr, "is no image");
    assert_eq!(described(image(&skep, "ls")), json!([]));
}

#[test]
fn a_pull_logs_in_checks_digests_and_shows_its_token_only_to_the_registry() {
    let (made, authority) = (Made::small(), Authority::generate());
    let (index, blobs) = made.indexed("1");
    let (pin, lower) = (digest(index.as_bytes()), digest(&made.layers[0]));
    let (stored, is_first) = (blobs.clone(), AtomicBool::new(true));
    let store = Origin::tls(&authority, "127.0.0.1", move |request| {
        let name = request.path.trim_start_matches('/');
        let mut bytes = stored[name].clone();
        if name == lower && is_first.swap(false, Ordering::SeqCst) {
            tamper(&mut bytes);
        }
        bytes
    });
    let login = BASE64_STANDARD.encode("ann:s3cret");
    let (basic, store_port, is_busy) =
        (format!("Basic {login}"), store.port, AtomicBool::new(true));
    let registry = Origin::tls(&authority, "127.0.0.1", move |request| {
        let (pass, last) = (request.header("authorization"), request.path.rsplit('/').next());
        let (path, last) = (request.path.as_str(), last.unwrap());
        let challenge = format!(r#"Bearer realm="https://{}/token""#, request.header("host"));
        if path.starts_with("/token?scope=repository%3Ateam%2Fapp%3Apull") && pass == basic {
            json!({"token": "granted"}).to_string().into_response()
        } else if pass != "Bearer granted" {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, challenge)]).into_response()
        } else if is_busy.swap(false, Ordering::SeqCst) {
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        } else if path.contains("/blobs/") {
            Redirect::temporary(&format!("https://127.0.0.1:{store_port}/{last}")).into_response()
        } else {
            blobs.get(last).cloned().unwrap_or_else(|| index.clone().into()).into_response()
        }
    });
    let (skep, host) = (without_vms(), format!("127.0.0.1:{}", registry.port));
    let pull = |skep: &Skep, rest: &str| image(skep, &format!("pull {host}/team/app{rest}"));
    let refusal = |pull: Invocation| pull.finish().exited(1).stderr;

    assert_has(refusal(pull(&skep, ":1")), "certificate");
    skep.write("authority.pem", authority.pem());
    let skep = skep.env("SSL_CERT_FILE", "authority.pem").env("DOCKER_CONFIG", "docker");
    assert_has(refusal(pull(&skep, ":1")), "docker login");
    assert_has(refusal(pull(&skep, ":1 --username ann").stdin("wrong\n")), "401");
    assert_has(refusal(pull(&skep, ":1 --username ann").stdin("s3cret\n")), "damaged");
    skep.write("docker/config.json", json!({"auths": {&host: {"auth": login}}}).to_string());
    assert_has(refusal(pull(&skep, &format!("@{}", digest(b"another")))), "damaged");
    assert_eq!(described(image(&skep, "ls")), json!([]));

    let pulled = described(pull(&skep, ":1"));
    assert_eq!(paths(&skep, &pulled), "etc etc/kept etc/new");
    let downloads = store.requests();
    assert!(downloads.iter().all(|request| request.header("authorization").is_empty()));
    assert_eq!(described(pull(&skep, &format!("@{pin}")))["digest"], pulled["digest"]);
    assert_eq!(store.requests().len(), downloads.len());

    let asked = registry.connections();
    let mistyped = pull(&skep, &format!(":2 --missing --map *:2={host}/team/app:3"));
    assert_has(mistyped.finish().exited(2).stderr, "no image");
    let mapped = pull(&skep, &format!(":2 --missing --map *:2={host}/team/app:1"));
    assert_eq!((&described(mapped)["digest"], registry.connections()), (&pulled["digest"], asked));
}
