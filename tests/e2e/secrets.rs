//! A secret's way from the host to one origin, under the programs of the default image.

use std::{fs, path::PathBuf, process::Command};

use axum::{http::StatusCode, response::IntoResponse};
use skep_tests::*;

const SECRET: &str = "s3cr3t-7f41c09be2d8a653";
/// `user:SECRET`.
const BASIC: &str = "Basic dXNlcjpzM2NyM3QtN2Y0MWMwOWJlMmQ4YTY1Mw==";

/// Makes a git repository and a wheel under `site`, and 5 MB of gzip under `in`.
const PUBLISH: &str = r#"set -e
git init -q source; echo cloned > source/file; git -C source add file
git -C source -c user.name=Test -c user.email=test@example.org commit -qm First
git clone -q --bare source site/repo.git; git -C site/repo.git update-server-info
mkdir demo-1.dist-info; echo 'print("installed")' > demo.py; touch demo-1.dist-info/RECORD
printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n' > demo-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > demo-1.dist-info/WHEEL
python3 -m zipfile -c site/demo-1-py3-none-any.whl demo.py demo-1.dist-info
head -c 5000000 /dev/urandom | gzip > in/body.gz"#;

/// Echoes the credentials at `/echo`, and serves `site` to those who have the secret.
fn registry(site: PathBuf) -> impl Fn(&Received) -> axum::response::Response {
    move |request| {
        let credentials = request.header("authorization");
        let known = credentials == BASIC || credentials == format!("Bearer {SECRET}");
        let index = "<a href='/demo-1-py3-none-any.whl'>demo</a>";
        match request.path.split('?').next().unwrap_or_default() {
            _ if !known => {
                (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")]).into_response()
            }
            "/echo" => credentials.to_owned().into_response(),
            "/simple/demo/" => ([("content-type", "text/html")], index).into_response(),
            path => fs::read(site.join(path.trim_start_matches('/')))
                .map_err(|_| StatusCode::NOT_FOUND)
                .into_response(),
        }
    }
}

#[test]
fn pip_git_curl_and_python_use_a_secret_that_the_guest_never_holds() {
    let (authority, masked) = (Authority::generate(), "*".repeat(SECRET.len()));
    let site = tempfile::tempdir().unwrap();
    let api = Origin::tls(&authority, "api.test", registry(site.path().join("site")));
    let other = Origin::tls(&authority, "other.test", |_| "other");
    let plain = Origin::http(|_| "plain");
    fs::create_dir(site.path().join("in")).unwrap();
    fs::write(site.path().join("in/ca.pem"), authority.pem()).unwrap();
    on_host(Command::new("sh").args(["-c", PUBLISH]).current_dir(&site));

    let (echo, login) = (
        format!("https://api.test:{}/echo", api.port),
        format!("https://user:$TOKEN@api.test:{}", api.port),
    );
    let curl = |rest: &str| format!("curl -sS -H \"Authorization: Bearer $TOKEN\" {rest}");
    let post = format!("-H 'Content-Encoding: gzip' --data-binary @body.gz {echo}?upload");
    let python = format!(
        "python3 - <<'END'
import os, ssl, urllib.request as http
assert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT
request = http.Request('{echo}', headers={{'Authorization': 'Bearer ' + os.environ['TOKEN']}})
print(http.urlopen(request).read().decode())
END"
    );
    let hidden = format!("Bearer {masked}");
    let model = Model::new([
        sh("env").gives("TOKEN=").lacks(SECRET),
        sh(&curl(&echo)).prints(&hidden),
        sh(&curl(&format!("--noproxy '*' -d \"$TOKEN\" \"{echo}?inert=$TOKEN\""))).prints(&hidden),
        sh(&python).prints(&hidden),
        sh(&format!("git clone -q {login}/repo.git /tmp/repo; cat /tmp/repo/file"))
            .prints("cloned"),
        sh(&format!("pip install -q --no-compile -i {login}/simple demo; python3 -m demo"))
            .prints("installed"),
        sh(&curl(&post)).and(sh(&curl(&format!("-H 'Transfer-Encoding: chunked' {post}")))),
        sh(&curl(&format!("-H 'Host: other.test' {echo}"))).gives("names another host"),
        // Only the origin's own authority is trusted here, so nothing has decrypted it.
        sh(&curl(&format!("--cacert ca.pem https://other.test:{}", other.port))).prints("other"),
        sh(&curl(&format!("http://api.test:{}", plain.port))).prints("plain"),
        say("Used"),
    ]);
    let skep = Skep::with(&model).env("SSL_CERT_FILE", site.path().join("in/ca.pem"));
    let allowed = [api.allow("api.test"), plain.allow("api.test"), other.allow("other.test")];
    let run = skep.run("Use it").args(["--secret=TOKEN@api.test", "--dir"]);
    let run = run.args([site.path().join("in")]).args(allowed.concat()).env("TOKEN", SECRET);
    let events = run.spawn().finish_within(3 * DEADLINE).completed();

    let body = fs::read(site.path().join("in/body.gz")).unwrap();
    let requests = api.requests();
    let uploads = requests.iter().filter(|request| request.path.ends_with("?upload"));
    let uploads = uploads.map(|it| (it.header("transfer-encoding"), it.body == body));
    assert_eq!(Vec::from_iter(uploads), [("", true), ("chunked", true)]);
    let inert = requests.iter().find(|request| request.path.contains("inert")).unwrap();
    assert_lacks(format!("{} {:?}", inert.path, inert.body), SECRET);
    assert_lacks(format!("{:?}", [other.requests(), plain.requests()]), SECRET);
    assert_lacks(model.requests().last().unwrap().body.to_string(), SECRET);
    skep.assert_never_stored(SECRET);

    let credentials = &skep.audit(events.task())["credentials"];
    assert_eq!(credentials["verdict"], "pass");
    assert_has(credentials["host"].to_string(), &format!("sent TOKEN to api.test:{}", api.port));
}
