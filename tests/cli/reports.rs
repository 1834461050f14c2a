//! The report's formats, and that text from the machine stays text in each.

use std::process::Command;

use serde_json::json;

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        every_format_gives_the_same_status,
        json_has_the_promised_fields,
        junit_counts_passes_skips_and_failures,
        annotations_cannot_be_forged,
        markdown_keeps_machine_text_in_code,
        the_table_sends_no_escape_to_the_terminal,
        one_preflight_writes_several_reports,
        a_report_that_cannot_be_written_costs_no_other,
        a_narrow_terminal_wraps_all_but_commands,
        colour_is_for_terminals_without_no_color,
    ]
}

const HOSTILE: &str = "<b>&\"'|`` ```\n::error::x%0A##[error]\x1b[2J\x00]]> 模型";

/// A machine with an error, a warning, passes and skips, all with hostile text.
fn troubled(sandbox: &Sandbox, words: &str) -> Command {
    let packages = json!([{"name": "kt-kernel", "version": HOSTILE, "requires": ["gguf"]}]);
    let python = json!({"version": "3.11.7", "executable": format!("/{HOSTILE}/python"), "distributions": packages});
    let snapshot = json!({"cpu": {"present": {"model": HOSTILE}}, "python": {"present": python}});
    sandbox.doctor_from(snapshot, words)
}

fn every_format_gives_the_same_status() -> Done {
    let sandbox = Sandbox::new();
    for format in ["table", "json", "junit", "github", "markdown"] {
        let words = format!("--format {format}");
        assert_eq!(troubled(&sandbox, &words).finish().exits(1).says("cpu.no-avx2").stderr, "");
        sandbox.doctor_from(json!({"host": {}}), &words).finish().exits(0);
    }
    Ok(())
}

fn json_has_the_promised_fields() -> Done {
    let ran = troubled(&Sandbox::new(), "--format json").finish();
    assert_eq!((&ran.json()["schema"], &ran.json()["status"]), (&json!(1), &json!("blocked")));
    let finding = ran.finding("packages.missing");
    assert_eq!((&finding["severity"], &finding["subject"]), (&json!("warning"), &json!("gguf")));
    assert!(
        finding["message"].is_string()
            && finding["evidence"].is_array()
            && finding["fix"]["summary"].is_string()
    );
    assert_eq!(
        finding["fix"]["commands"],
        json!([[format!("/{HOSTILE}/python"), "-m", "pip", "install", "gguf"]])
    );
    Ok(())
}

fn junit_counts_passes_skips_and_failures() -> Done {
    let sandbox = Sandbox::new();
    for (words, failures) in [("", 1), ("--fail-on warning", 2)] {
        let ran = troubled(&sandbox, &format!("--format junit {words}")).finish();
        let xml = roxmltree::Document::parse(&ran.stdout).unwrap();
        let elements =
            |name: &str| xml.descendants().filter(|node| node.has_tag_name(name)).count();
        let total =
            |name: &str| xml.root_element().attribute(name).unwrap().parse::<usize>().unwrap();
        assert_eq!(
            (elements("failure"), total("failures"), elements("b")),
            (failures, failures, 0)
        );
        assert_eq!((elements("testcase"), elements("skipped")), (total("tests"), total("skipped")));
        assert!(total("skipped") > 0 && total("tests") > total("skipped") + failures);
        assert!(
            xml.descendants().any(|node| node.text().is_some_and(|text| text.contains("<b>&\"'")))
        );
    }
    Ok(())
}

fn annotations_cannot_be_forged() -> Done {
    let ran = troubled(&Sandbox::new(), "--format github").finish().says("x%250A");
    let (commands, plain): (Vec<_>, Vec<_>) =
        ran.stdout.lines().partition(|line| line.trim_start().starts_with("::"));
    let starts: Vec<_> = commands.iter().map(|line| line.split("::").nth(1).unwrap()).collect();
    assert_eq!(starts, ["error title=cpu.no-avx2", "warning title=packages.missing"]);
    assert!(!plain.concat().contains("##["), "{ran}");
    Ok(())
}

fn markdown_keeps_machine_text_in_code() -> Done {
    let sandbox = Sandbox::new();
    let page =
        sandbox.write("report.md", troubled(&sandbox, "--format markdown -v").finish().stdout);
    let render = "import sys, markdown_it; print(markdown_it.MarkdownIt().enable('table').render(open(sys.argv[1]).read()))";
    let python = real_env("healthy")?.join("bin/python");
    let html = stdout_of(Command::new(python).args(["-B", "-c", render]).arg(page));
    let outside_code: String = html
        .split("<code")
        .map(|part| part.split_once("</code>").map_or(part, |(_, rest)| rest))
        .collect();
    assert!(html.contains("&lt;b&gt;") && html.contains("<table>"), "{html}");
    assert!(!outside_code.contains("模型") && !html.contains("<b>"), "{html}");
    Ok(())
}

fn the_table_sends_no_escape_to_the_terminal() -> Done {
    let ran = troubled(&Sandbox::new(), "-v").finish().says("模型");
    assert!(!ran.stdout.contains(|c: char| c.is_control() && c != '\n'), "{ran}");
    Ok(())
}

fn one_preflight_writes_several_reports() -> Done {
    let sandbox = Sandbox::new();
    let words = "preflight --format json --report junit=out/kt.xml --report markdown=a=b.md --save machine.json";
    let report = sandbox.kt(words).finish().exits(0).json();
    let areas: Vec<_> = report["areas"]
        .as_array()
        .unwrap()
        .iter()
        .map(|area| area["area"].as_str().unwrap())
        .collect();
    assert!(["cpu", "build", "run"].iter().all(|area| areas.contains(area)), "{areas:?}");
    let read = |name| std::fs::read_to_string(sandbox.path(name)).unwrap();
    assert!(read("out/kt.xml").contains(r#"<testsuite name="Run""#));
    assert!(read("a=b.md").starts_with("## kt preflight: ready"));
    sandbox.kt("doctor --from machine.json").finish().exits(0);
    Ok(())
}

fn a_report_that_cannot_be_written_costs_no_other() -> Done {
    let sandbox = Sandbox::new();
    let ran = troubled(&sandbox, "--report json=/dev/full --report junit=kt.xml").finish();
    ran.exits(2).says("cannot write /dev/full").says("cpu.no-avx2");
    assert!(sandbox.path("kt.xml").exists());
    sandbox.kt("doctor --report yaml=x").finish().exits(2).says("expected table, json");
    Ok(())
}

fn a_narrow_terminal_wraps_all_but_commands() -> Done {
    let sandbox = Sandbox::new();
    let ran = troubled(&sandbox, "-v").env("COLUMNS", "40").finish();
    let long: Vec<_> =
        ran.stdout.lines().filter(|line| console::measure_text_width(line) > 40).collect();
    assert!(matches!(long[..], [command] if command.ends_with("-m pip install gguf")), "{long:?}");
    Ok(())
}

fn colour_is_for_terminals_without_no_color() -> Done {
    let sandbox = Sandbox::new();
    troubled(&sandbox, "");
    let terminal = program("script")?;
    let coloured = |variables: &[(&str, &str)]| {
        let mut script = sandbox.command(&terminal);
        script.args(["-qec", r#""$KT" doctor --from snapshot.json"#, "/dev/null"]);
        script.env("KT", KT).env("TERM", "xterm").envs(variables.to_vec());
        script.finish().exits(1).stdout.contains('\x1b')
    };
    assert!(coloured(&[]) && !coloured(&[("NO_COLOR", "1")]));
    Ok(())
}
