use super::*;

fn runs(text: &str) -> Vec<Run> {
    let instructions = Dockerfile::parse(text).unwrap().stages.remove(0).instructions;
    let run = |it: Instruction| if let Kind::Run(run) = it.kind { Some(run) } else { None };
    instructions.into_iter().filter_map(run).collect()
}

#[test]
fn a_command_reaches_the_shell_as_it_would_under_docker() {
    let shell = |text: &str| Run::Shell(text.to_owned());
    for (text, run) in [
        ("  run a \\ \n  # why\n\n  b # c", shell("a   b # c")),
        (r#"RUN ["a", "b c"]"#, Run::Program(vec!["a".into(), "b c".into()])),
        ("RUN [ -f a ]", shell("[ -f a ]")),
        ("RUN <<END\na \\\n# b\nEND", shell("a \\\n# b\n")),
        ("RUN <<-END\n\t#!/bin/x\n\ta\n\tEND", Run::Script("#!/bin/x\na\n".into())),
        ("RUN a <<'X' && b << Y >c\n1\nX\n2\nY", shell("a <<'X' && b << Y >c\n1\nX\n2\nY")),
        ("RUN a '<<X' <<<b $((1 << n))", shell("a '<<X' <<<b $((1 << n))")),
    ] {
        assert_eq!(runs(&format!("FROM a\n{text}\n")), [run], "{text}");
    }
    assert_eq!(runs("# syntax=x\n#escape = `\nFROM a\nRUN a\\ `\nb"), [shell("a\\ b")]);
}

#[test]
fn what_is_wrong_or_not_supported_is_named_with_its_line() {
    for (text, cause) in [
        ("ONBUILD RUN a", "ONBUILD is not supported"),
        ("RUM a", "RUM is not an instruction"),
        ("RUN --mount=type=secret,id=a b", "RUN --mount=type=secret,id=a is not supported"),
        ("RUN --network=none b", "RUN --network=none is not supported"),
        ("COPY --parents a b", "COPY --parents is not supported"),
        ("COPY a", "COPY needs a source and a destination"),
        ("RUN <<END\na", "no line ends <<END"),
        ("ENV A=1 B", "ENV takes NAME=VALUE, and not B"),
        ("WORKDIR", "WORKDIR needs an argument"),
        ("FROM b AS One", "an earlier stage has that name"),
    ] {
        let error = Dockerfile::parse(&format!("FROM a as one\n\n{text}")).unwrap_err();
        assert_eq!(error.to_string(), format!("line 3 of the Dockerfile: {cause}"));
    }
}

#[test]
fn what_has_no_effect_is_named_too() {
    let file = Dockerfile::parse("FROM a\nCMD b\nRUN --mount=target=/c,type=cache d").unwrap();
    assert!(file.warnings[0].starts_with("line 2: CMD") && file.warnings[1].contains("cache"));
}
