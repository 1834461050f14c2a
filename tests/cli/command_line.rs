//! Usage errors, upstream's commands, completions and the manual page.

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        wrong_usage_exits_2,
        upstreams_commands_point_to_upstream,
        version_lists_the_stack,
        bash_completes_commands_and_flags,
        the_manual_page_renders_with_every_command,
        the_command_reference_names_every_flag,
    ]
}

const COMMANDS: [&str; 10] = [
    "doctor",
    "build",
    "run",
    "preflight",
    "env",
    "explain",
    "suggest",
    "bench",
    "diff",
    "version",
];

fn wrong_usage_exits_2() -> Done {
    let sandbox = Sandbox::new();
    for words in [
        "",
        "docter",
        "doctor --arch sm",
        "doctor --format yaml",
        "doctor --yes",
        "doctor --require cpu",
    ] {
        let ran = sandbox.kt(words).finish().exits(2);
        assert!(ran.stdout.is_empty() && !ran.stderr.is_empty(), "{words}: {ran}");
    }
    Ok(())
}

fn upstreams_commands_point_to_upstream() -> Done {
    let sandbox = Sandbox::new();
    for command in ["chat", "model", "quant", "sft", "config", "run deepseek-v3"] {
        let ran = sandbox.kt(&format!("{command} --some-flag")).finish().exits(2);
        assert_eq!(
            ran.says(&format!("python -m kt_kernel.cli.main {command}`")).stderr.lines().count(),
            1
        );
    }
    Ok(())
}

fn version_lists_the_stack() -> Done {
    let sandbox = Sandbox::new();
    let ours = env!("CARGO_PKG_VERSION");
    assert_eq!(
        sandbox.kt("version").env("PATH", "").finish().exits(0).stdout.lines().next().unwrap(),
        format!("kt {ours}")
    );
    let report = sandbox
        .kt("version --format json --python")
        .arg(real_env("healthy")?)
        .finish()
        .exits(0)
        .json();
    assert_eq!(
        (report["versions"]["kt"].as_str(), report["versions"]["kt-kernel"].as_str()),
        (Some(ours), Some("0.7.2"))
    );
    Ok(())
}

fn bash_completes_commands_and_flags() -> Done {
    let sandbox = Sandbox::new();
    sandbox.write("kt.bash", sandbox.kt("completions bash").finish().exits(0).stdout);
    let complete = r#". kt.bash; function=$(complete -p kt-preflight | sed -E 's/.*-F ([^ ]+).*/\1/')
        COMP_WORDS=(kt-preflight "$@"); COMP_CWORD=$#
        $function kt-preflight "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [("doc", "doctor\n"), ("build --arc", "--arch\n")] {
        let mut bash = sandbox.command("bash");
        assert_eq!(stdout_of(bash.args(["-c", complete, "bash"]).args(typed.split(' '))), offered);
    }
    Ok(())
}

fn the_manual_page_renders_with_every_command() -> Done {
    let sandbox = Sandbox::new();
    sandbox.write("kt.1", sandbox.kt("man").finish().exits(0).stdout);
    let page = sandbox
        .command(program("groff")?)
        .args(["-man", "-Tutf8", "-P-cbou", "kt.1"])
        .finish()
        .exits(0);
    assert_eq!(page.stderr, "");
    COMMANDS.iter().fold(page.says("--python"), |page, command| {
        page.says(&format!("kt-preflight {command}\n"))
    });
    Ok(())
}

fn the_command_reference_names_every_flag() -> Done {
    let sandbox = Sandbox::new();
    let reference = std::fs::read_to_string(repository("docs/commands.md")).unwrap();
    let flag = regex::Regex::new(r"(?m)^ +(?:-\w, )?(--[a-z-]+)").unwrap();
    for command in COMMANDS {
        let help = sandbox.kt(&format!("{command} --help")).finish().exits(0).stdout;
        for found in flag.captures_iter(&help) {
            assert!(
                reference.contains(&found[1]),
                "docs/commands.md lacks kt {command} {}",
                &found[1]
            );
        }
    }
    Ok(())
}
