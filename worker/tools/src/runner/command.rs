//! A caller's command, from its start until its first process ends.

use std::{
    collections::BTreeMap,
    ffi::CString,
    future, io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStringExt, fs::PermissionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::process::{Signal, kill_process_group};
use skep_shared::{
    call::{CommandLine, Ending, Failure, FromCall, Program, ToCall},
    limits::STREAM_CHUNK,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
};
use tokio_util::sync::CancellationToken;

use super::{
    Link, Runner, failure,
    link::{Input, Output},
    streams::{self, Streams},
};
use crate::{
    execute::{COMMAND_BYTES, discard, full_disk},
    files::open,
    process::{self, Running, Spawn, User},
};

/// The most that a pipe can be made to hold, and so the most that an ended command has left in one.
const LEFT_OVER: usize = 1 << 20;

/// Ends the input of a terminal, at the start of a line.
const END_OF_TEXT: u8 = 4;

pub async fn run(runner: &Runner, program: Program, link: Link) -> Result<Ending, Failure> {
    let user = runner.user(program.user.as_deref())?;
    let cwd = runner.workspace.join(program.cwd.as_deref().unwrap_or_default());
    // A command may have deleted the workspace, and without it none could mend that.
    let open = if program.cwd.is_some() { open::folder } else { open::folder_or_create };
    let folder = open(&cwd).map_err(|error| failure(format!("cwd {}", cwd.display()), &error))?;
    let (streams, theirs) = streams::open(program.tty, user.as_ref())
        .map_err(|error| failure("the command's streams", &error))?;

    let started = start(runner, &program, user.as_ref(), (&cwd, folder), theirs);
    link.output.tell(FromCall::Started).await;
    let mut ending = match started {
        Ok(running) => attend(running, streams, link).await,
        Err(error) => refuse(&program, &error, &link.output).await,
    };
    ending.limits = runner.shell.limits_hit().await;
    ending.limits.extend(full_disk(&runner.workspace, ending.status != 0, ""));
    Ok(ending)
}

fn start(
    runner: &Runner,
    program: &Program,
    user: Option<&User>,
    (cwd, folder): (&Path, OwnedFd),
    streams: [OwnedFd; 3],
) -> io::Result<Running> {
    let mut env = runner.env.clone();
    user.inspect(|user| user.introduce(&mut env));
    env.extend(program.tty.map(|_| ("TERM".to_owned(), "xterm-256color".to_owned())));
    env.extend(program.env.clone());
    let (path, words) = match &program.command {
        CommandLine::Shell(script) => {
            let (path, name) = process::shell();
            (path.to_owned(), [vec![name.to_bytes().to_vec()], shell_arguments(script)].concat())
        }
        CommandLine::Argv(words) => {
            let path = look_up(words.first().map_or("", String::as_str), &env, cwd)?;
            let words = words.iter().map(|word| word.clone().into_bytes()).collect();
            (CString::new(path.into_os_string().into_vec())?, words)
        }
    };
    let words = words.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    runner.shell.spawn(&Spawn {
        program: &path,
        arguments: &words.iter().map(CString::as_c_str).collect::<Vec<_>>(),
        env: &process::variables(&env)?,
        folder: folder.as_fd(),
        streams: streams.each_ref().map(AsFd::as_fd),
        terminal: program.tty.is_some(),
        user,
    })
}

/// A script that is too long for one argument goes as several, which the shell joins.
fn shell_arguments(script: &str) -> Vec<Vec<u8>> {
    if script.len() <= COMMAND_BYTES {
        return vec!["-c".into(), script.into()];
    }
    let parts = script.as_bytes().chunks(COMMAND_BYTES);
    let joined: String = (1..=parts.len()).map(|number| format!("${{{number}}}")).collect();
    let head = ["-c".into(), format!("eval \"set --;{joined}\"").into(), "sh".into()];
    head.into_iter().chain(parts.map(<[u8]>::to_vec)).collect()
}

/// The first executable of that name or else, for the error that it gives, the first file.
fn look_up(name: &str, env: &BTreeMap<String, String>, cwd: &Path) -> io::Result<PathBuf> {
    if name.contains('/') {
        return Ok(name.into());
    }
    let places = env.get("PATH").into_iter().flat_map(|path| path.split(':'));
    let files = places.map(|place| cwd.join(place).join(name)).filter_map(|path| {
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some((metadata.permissions().mode() & 0o111 == 0, path))
    });
    let found = files.min_by_key(|(inert, _)| *inert).map(|(_, path)| path);
    found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "command not found"))
}

/// Ends as a shell would that cannot start a program.
async fn refuse(program: &Program, error: &io::Error, output: &Output) -> Ending {
    let name = match &program.command {
        CommandLine::Shell(_) => "sh",
        CommandLine::Argv(words) => words.first().map_or("", String::as_str),
    };
    let stream = if program.tty.is_some() { FromCall::Stdout } else { FromCall::Stderr };
    let complaint = format!("{}: {error}\n", skep_shared::text::shorten(name, 1000));
    output.send(stream, complaint.as_bytes()).await.ok();
    let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
    Ending { status, ..Ending::default() }
}

async fn attend(running: Running, streams: Streams, link: Link) -> Ending {
    let (Running { leader, mut exit, family }, ended) = (running, CancellationToken::new());
    let Streams { stdin, stdout, stderr, terminal } = streams;
    let Link { input, output, mut controls } = link;
    let wait = async {
        let _ended = ended.clone().drop_guard();
        let mut feeding = std::pin::pin!(feed(input, stdin, terminal.is_some()));
        loop {
            let control = tokio::select! {
                biased;
                status = &mut exit => return status.ok(),
                control = controls.recv() => control,
                () = &mut feeding => continue,
            };
            match (control, &terminal) {
                (None | Some(ToCall::Signal(libc::SIGKILL)), _) => {
                    family.kill().await;
                    return exit.await.ok();
                }
                (Some(ToCall::Signal(number)), _) => {
                    Signal::from_named_raw(number).map(|it| kill_process_group(leader, it));
                }
                (Some(ToCall::Resize(size)), Some(it)) => drop(streams::resize(it, size)),
                _ => {}
            }
        }
    };
    let (status, stdout, stderr) = tokio::join!(
        wait,
        relay(Some(stdout), FromCall::Stdout, &output, &ended),
        relay(stderr, FromCall::Stderr, &output, &ended),
    );
    // What a terminal's last user leaves behind gets a hang-up instead.
    for pipe in [stdout, stderr].into_iter().flatten().filter(|_| terminal.is_none()) {
        tokio::spawn(discard(pipe, Vec::with_capacity(STREAM_CHUNK)));
    }
    Ending {
        status: status.and_then(|status| status.exit_status()).unwrap_or_default() as u8,
        signal: status.and_then(|status| status.terminating_signal()).map(|signal| signal as u8),
        limits: Vec::new(),
    }
}

/// Passes the input on, or drops it if the command has closed its own. Never resolves.
async fn feed(mut input: Input, mut stdin: pipe::Sender, is_terminal: bool) {
    let mut in_line = false;
    while let Ok(Some(piece)) = input.next().await {
        stdin.write_all(&piece).await.ok();
        in_line = !piece.ends_with(b"\n");
    }
    if is_terminal {
        stdin.write_all(&[END_OF_TEXT; 2][..1 + usize::from(in_line)]).await.ok();
    }
    drop(stdin);
    future::pending().await
}

/// Passes on all that the command wrote. Returns the pipe if a background process still has it.
async fn relay(
    pipe: Option<pipe::Receiver>,
    stream: FromCall,
    output: &Output,
    ended: &CancellationToken,
) -> Option<pipe::Receiver> {
    let (mut pipe, mut buffer) = (pipe?, Vec::with_capacity(STREAM_CHUNK));
    while let Some(read) = ended.run_until_cancelled(pipe.read_buf(&mut buffer)).await {
        read.ok().filter(|length| *length > 0)?;
        output.send(stream.clone(), &buffer).await.ok();
        buffer.clear();
    }
    let mut left = LEFT_OVER;
    while left > 0 {
        match rustix::io::read(&pipe, rustix::buffer::spare_capacity(&mut buffer)) {
            Err(rustix::io::Errno::AGAIN) => break,
            read => left = left.saturating_sub(read.ok().filter(|length| *length > 0)?),
        }
        output.send(stream.clone(), &buffer).await.ok();
        buffer.clear();
    }
    Some(pipe)
}
