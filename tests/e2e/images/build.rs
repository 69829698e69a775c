//! Builds from Dockerfiles.

use super::{made::*, *};

const COPIES: &str = r#"ARG TAG=1
FROM base.test/app:${TAG} AS files
COPY . /all/
ADD bundle.tar /unpacked
FROM base.test/app:$TAG AS unused
RUN false
FROM scratch
ARG WHO=nobody
ENV GREETING="hello $WHO" \
    OTHER=${NONE:-default}
WORKDIR /app
COPY --from=files --chown=5:6 --chmod=640 /all/src/*.py ./
COPY --from=files /all/docs docs
COPY --from=files /unpacked /
COPY <<END note
$GREETING
END
USER 5
CMD ["ignored"]
"#;

const COMMANDS: &str = r#"FROM busybox AS tool
RUN <<END
#!/bin/awk -f
BEGIN { print "scripted" > "/tool" }
END
FROM busybox
ARG PORT
RUN mkdir -p /a/b /gone && echo 1 > /a/b/one && ln /a/b/one /a/twin && rm /bin/vi && touch /gone/x
RUN <<END
set -e
wget -q -O /page http://files.test:$PORT/page
! wget -q -O /dev/null http://closed.test:$PORT/
mv /a /moved && rm -r /gone /home/app && mkdir /home/app && chown app /home/app
(sleep 1000; touch /late) &
END
COPY --from=tool /tool /moved/
USER app
WORKDIR /workspace
SHELL ["/bin/env", "WAY=own", "sh", "-c"]
COPY last.sh .
RUN . ./last.sh
"#;

fn with_copies() -> Skep {
    let skep = without_vms().settings("images.map = { 'base.test/*' = 'base' }");
    image(&skep, "import -").stdin(Made::small().saved("base")).finish().ok();
    for file in ["src/a.py", "src/secret.py", "src/b.txt", "docs/old.md", "docs/keep.md"] {
        skep.write(format!("app/{file}"), file);
    }
    skep.write("app/bundle.tar", Tar::new().file("from/bundle", "").bytes());
    skep
}

#[test]
fn a_build_without_commands_needs_no_vm_however_its_files_were_saved() {
    let (skep, ignored) = (with_copies(), "# Why\n**/secret.py\n/docs/*.md\n!docs/keep.md\n");
    let savings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in savings {
        skep.write("app/Dockerfile", save(COPIES));
        skep.write("app/.dockerignore", save(ignored));
        let built = described(image(&skep, "build app --build-arg WHO").env("WHO", "you"));
        let all = "app app/a.py app/docs app/docs/keep.md app/note from from/bundle";
        assert_eq!(paths(&skep, &built), all);
        assert_has(unsquash(&skep, &built, "-lln", &["app/a.py"]), "-rw-r----- 5/6");
        assert_eq!(unsquash(&skep, &built, "-cat", &["app/note"]), "hello you\n");
        assert_eq!(built["env"], json!({"GREETING": "hello you", "OTHER": "default"}));
        assert_eq!([&built["user"], &built["workdir"]], ["5", "/app"]);
    }
    let stage = image(&skep, "build app --target files -t files --build-arg TYPO=1").finish();
    let said = stage.exited(0).stderr;
    assert_has(&said, "line 19: CMD has no effect");
    assert_has(&said, "no ARG takes the argument TYPO");
    assert_has(image(&skep, "rm --unused").finish().exited(0).stderr, "deleted 1 image");
}

#[test]
fn a_mistake_is_named_with_its_line_before_any_command_runs() {
    let skep = with_copies();
    skep.write("outside", "");
    std::os::unix::fs::symlink(skep.path("outside"), skep.path("app/link")).unwrap();
    for (line, cause) in [
        ("ONBUILD RUN true", "ONBUILD is not supported"),
        ("RUN --mount=type=ssh true", "RUN --mount=type=ssh is not supported"),
        ("COPY ../outside /", "there is no ../outside to copy"),
        ("COPY link /", "there is no link to copy"),
        ("FROM --platform=linux/arm64 base", "the platform linux/arm64 is not supported"),
    ] {
        skep.write("app/Dockerfile", format!("FROM base\nRUN true\n{line}\n"));
        let said = image(&skep, "build app").finish().exited(2).stderr;
        assert_has(said, &format!("line 3 of the Dockerfile: {cause}"));
    }
}

#[test]
fn commands_run_in_a_vm_under_the_policy_and_only_changed_steps_run_again() {
    let (skep, origin) = (with_vms(Skep::bare()), Origin::http(|_| "page"));
    let base = Made::new(json!({}), [Tar::busybox()]).saved("busybox");
    image(&skep, "import -").stdin(base).finish().ok();
    let images = || described(image(&skep, "ls")).as_array().unwrap().len();
    let before = images();
    skep.write("app/Dockerfile", COMMANDS);
    let build = |last: &str| {
        skep.write("app/last.sh", last);
        let words = format!("build app -t app --build-arg PORT={}", origin.port);
        image(&skep, &words)
            .args(origin.allow("files.test"))
            .args(["--resolve=closed.test=127.0.0.1"])
    };

    let failed = build("echo broken >&2; exit 3").finish().exited(1).stderr;
    assert_has(failed, "line 21 of the Dockerfile: the command exited with 3\n  broken");
    let mended = "cat /moved/tool /moved/twin /page > seen; echo \" $(id -un) $WAY\" >> seen";
    let second = build(mended).args(["--json"]).finish().exited(0);
    assert_eq!(second.stderr.matches("(cached)").count(), 3, "{second:?}");
    assert_eq!(origin.requests().len(), 1);

    let built: Value = serde_json::from_str(&second.stdout).unwrap();
    let seen = unsquash(&skep, &built, "-cat", &["workspace/seen"]);
    assert_eq!(seen, "scripted\n1\npage app own\n");
    let all = paths(&skep, &built);
    assert_has(&all, "moved moved/b moved/b/one moved/tool moved/twin page");
    for absent in ["a", "gone", "late", "bin/vi", "etc/resolv.conf", "dev/shm/heredoc"] {
        assert!(!all.split(' ').any(|path| path == absent), "{absent}");
    }
    assert_has(unsquash(&skep, &built, "-lln", &["workspace/seen"]), "-rw-r--r-- 1000/1000");
    assert_eq!(described(build(mended)), built);
    assert_eq!(images(), before + 1);
    assert_eq!(described(skep.command(["ls"])), json!([]));
    skep.assert_no_process();
}

#[test]
fn add_fetches_in_a_vm_under_the_policy() {
    let (skep, origin) = (with_vms(Skep::bare()), Origin::http(|_| "page"));
    let add = |name| format!("ADD http://{name}:{}/a.txt?q /in/\n", origin.port);
    let pinned = add("files.test").replace("ADD", &format!("ADD --checksum={}", digest(b"page")));
    let build = |steps: &str| {
        skep.write("app/Dockerfile", format!("FROM scratch\n{steps}"));
        image(&skep, "build app --resolve=closed.test=127.0.0.1").args(origin.allow("files.test"))
    };
    let denied = build(&(pinned.clone() + &add("closed.test"))).finish().exited(1).stderr;
    assert_has(denied, "line 3 of the Dockerfile");
    assert_eq!(unsquash(&skep, &described(build(&pinned)), "-cat", &["in/a.txt"]), "page");
    assert_eq!(origin.requests().len(), 1);
}
