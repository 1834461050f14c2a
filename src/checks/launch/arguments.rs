//! Whether the shell and sglang's argument parser would accept the command as it is written.

use super::{Edit, Fault, Mend, Plan, Rule, Ruling, fault, faults, sound};
use crate::formats::launch::Argument;
use crate::formats::launch::flags::{self, Flag};
use crate::report::{Area, Fix, Page, Skipped, shell_word};
use crate::survey::serving::{ServerFlags, Takes};
use crate::words;

pub const CUT_SHORT: Rule = Rule {
    page: Page {
        id: "launch.cut-short",
        area: Area::Launch,
        summary: "The shell would end the command before its last flags",
        explanation: "A command continues only where a backslash is the very last character of the \
            line. A space after it, a missing backslash, or a comment among the flags ends the \
            command there: the server starts without the rest, and the shell complains only after \
            the server exits. The other checks judge the command as it was meant.",
    },
    run: cut_short,
};

fn cut_short(plan: &Plan) -> Ruling {
    plan.any_launch()?;
    let Some(line) = plan.command.cut_at_line else { return sound("one whole command") };
    let message =
        format!("the flags from line {line} of the script on are not part of the command");
    let finding = CUT_SHORT.page.error(format!("line {line}"), message);
    fault(
        finding
            .evidence("the line before it does not end with a backslash")
            .mended_by([Edit::Rejoin]),
    )
}

pub const UNKNOWN_FLAG: Rule = Rule {
    page: Page {
        id: "launch.unknown-flag",
        area: Area::Launch,
        summary: "The installed sglang does not have a flag of the command",
        explanation: "The flags are read from the installed `sglang/srt/server_args.py`, with \
            argparse's rule that a unique beginning of a name stands for it. Tutorials of 2025 use \
            `--kt-amx-weight-path` and `--kt-amx-method`, which are now `--kt-weight-path` and \
            `--kt-method`. An sglang without the KTransformers flags is the stock package, where \
            `sglang-kt` is needed.",
    },
    run: unknown_flag,
};

fn installed_flags<'a>(plan: &Plan<'a>) -> Result<&'a ServerFlags, Skipped> {
    plan.sglang_launch()?;
    let sglang = plan.sglang().ok_or(Skipped::Blocked("launch.program-missing"))?;
    let unreadable =
        || Skipped::Undecided("this sglang declares its flags in a way that kt cannot read".into());
    sglang.flags.as_ref().ok_or_else(unreadable)
}

fn unknown_flag(plan: &Plan) -> Ruling {
    let known = installed_flags(plan)?;
    let typed = plan.command.arguments.iter().filter(|argument| {
        !argument.flag.is_empty() && !plan.command.unexpanded.contains(&argument.flag)
    });
    let found = typed.filter_map(|argument| match known.matching(&argument.flag).as_slice() {
        [] => Some(not_offered(argument, known)),
        [_] => None,
        several => {
            let message = format!("{} could be any of several flags", argument.flag);
            let names = words::list_some(several.iter().map(|(name, _)| name), 6);
            let finding = UNKNOWN_FLAG.page.error(&argument.flag, message).evidence(names);
            Some(finding.fix(Fix::new("write its name in full")).into())
        }
    });
    faults(found, format!("sglang has all {}", words::count(plan.command.arguments.len(), "flag")))
}

/// The installed flag that an unknown one was renamed to, or is a slip for.
pub fn replacement<'a>(typed: &str, known: &'a ServerFlags) -> Option<&'a str> {
    let same_flag = Flag::typed_as(typed).map(Flag::names).unwrap_or_default();
    let renamed = same_flag.iter().find_map(|name| known.names().find(|known| known == name));
    let typed = format!("--{}", typed.trim_start_matches('-').replace('_', "-"));
    let is_slip =
        |name: &&str| strsim::damerau_levenshtein(name, &typed) <= typed.len().min(16) / 8;
    renamed.or_else(|| words::nearest(&typed, known.names().filter(is_slip)))
}

fn not_offered(argument: &Argument, known: &ServerFlags) -> Fault {
    let flag = &argument.flag;
    let finding = |message| {
        let finding = UNKNOWN_FLAG.page.error(flag, message);
        finding
            .evidence("sglang/srt/server_args.py does not declare it")
            .caused_by_subject("integrity.overwritten", "sglang")
    };
    if let Some(name) = replacement(flag, known) {
        let renamed = Argument { flag: name.to_owned(), ..argument.clone() };
        let message = format!("the installed sglang has no {flag}; it is called {name}");
        return finding(message).mended_by([Edit::Replace(argument.clone(), vec![renamed])]);
    }
    let finding = finding(format!("the installed sglang has no {flag}"));
    if Flag::typed_as(flag).is_some_and(|flag| flag.name().starts_with("--kt-")) {
        let fix = Fix::new("install the current sglang-kt, which has it");
        return finding.fix(crate::checks::model::with_current_release(fix)).into();
    }
    finding.mended_by([Edit::Replace(argument.clone(), Vec::new())])
}

pub const BAD_VALUE: Rule = Rule {
    page: Page {
        id: "launch.bad-value",
        area: Area::Launch,
        summary: "A flag has a value that it cannot take",
        explanation: "The type and the choices of each flag are read from the installed sglang. \
            A word too many is often a flag that lost its hyphens to a word processor, or that has \
            a space in front of it because a backslash was left in a command on one line. Counts \
            and fractions are also held to their ranges, and GPU experts to the model's.",
    },
    run: bad_value,
};

fn bad_value(plan: &Plan) -> Ruling {
    plan.sglang_launch()?;
    let mut found: Vec<_> =
        out_of_range(plan).into_iter().chain(too_many_gpu_experts(plan)).collect();
    if let Ok(known) = installed_flags(plan) {
        found.extend(
            plan.command.arguments.iter().filter_map(|argument| unparsable(plan, argument, known)),
        );
    }
    faults(found, "every value is of its flag's type and range")
}

fn unparsable(plan: &Plan, argument: &Argument, known: &ServerFlags) -> Option<Fault> {
    let Argument { flag, values } = argument;
    let takes = match known.matching(flag).as_slice() {
        _ if flag.is_empty() => &Takes::Nothing,
        [(_, takes)] => *takes,
        _ => return None,
    };
    let is_known = |value: &&String| !plan.command.unexpanded.contains(*value);
    let error =
        |message| BAD_VALUE.page.error(if flag.is_empty() { "arguments" } else { flag }, message);
    let room = match takes {
        Takes::Any => return None,
        Takes::Nothing => 0,
        Takes::Integers => values.len().max(1),
        _ => 1,
    };
    if values.len() < room {
        return Some(
            error(format!("{flag} has no value")).fix(Fix::new("give it one, or drop it")).into(),
        );
    }
    if let Some(extra) = values[room..].iter().find(is_known) {
        let finding = error(format!("the word {} belongs to no flag", shell_word(extra)));
        return Some(
            finding.mended_by([Edit::Replace(argument.clone(), regrouped(argument, room))]),
        );
    }

    let (wanted, is_valid): (_, &dyn Fn(&str) -> bool) = match takes {
        Takes::Integer | Takes::Integers => {
            ("a whole number".to_owned(), &|value| python_number::<i128>(value))
        }
        Takes::Number => ("a number".to_owned(), &|value| python_number::<f64>(value)),
        Takes::OneOf(choices) => (format!("one of {}", words::list(choices)), &|value| {
            choices.iter().any(|choice| choice == value)
        }),
        _ => return None,
    };
    let value = values[..room].iter().filter(is_known).find(|value| !is_valid(value))?;
    let finding = error(format!("{flag} cannot be {}", shell_word(value)));
    Some(finding.fix(Fix::new(format!("give it {wanted}"))).into())
}

fn python_number<T: std::str::FromStr>(text: &str) -> bool {
    text.trim().replace('_', "").parse::<T>().is_ok()
}

/// The argument without its extra words, and those of them that are damaged flags as flags.
fn regrouped(argument: &Argument, room: usize) -> Vec<Argument> {
    let (values, extra) = argument.values.split_at(room);
    let mut arguments = vec![Argument { flag: argument.flag.clone(), values: values.to_vec() }];
    for word in extra {
        let name = word.trim_start().trim_start_matches(['-', '–', '—']);
        if name.len() < word.trim_start().len() {
            let (name, value) =
                name.split_once('=').map_or((name, None), |(name, value)| (name, Some(value)));
            arguments.push(Argument {
                flag: format!("--{name}"),
                values: Vec::from_iter(value.map(str::to_owned)),
            });
        } else if let [_, .., last] = arguments.as_mut_slice() {
            last.values.push(word.clone());
        }
    }
    arguments.retain(|argument| !argument.flag.is_empty());
    arguments
}

fn out_of_range(plan: &Plan) -> Vec<Fault> {
    let ranges = [
        (flags::POOLS, 1.0..=1024.0),
        (flags::THREADS, 0.0..=65536.0),
        (flags::GPU_EXPERTS, 0.0..=f64::from(u32::MAX)),
        (flags::TENSOR_PARALLEL, 1.0..=1024.0),
        (flags::GPU_EXPERTS_RATIO, 0.0..=1.0),
        (flags::MEM_FRACTION, 0.01..=1.0),
        (flags::PORT, 0.0..=65535.0),
    ];
    let judge = |(flag, range): (Flag, std::ops::RangeInclusive<f64>)| {
        let value = flag.number(&plan.command).given().filter(|value| !range.contains(value))?;
        let name = flag.spelling(&plan.command);
        let finding = BAD_VALUE.page.error(&name, format!("{name} cannot be {value}"));
        let (least, most) = range.into_inner();
        Some(finding.fix(Fix::new(format!("give it a value from {least} to {most}"))).into())
    };
    ranges.into_iter().filter_map(judge).collect()
}

fn too_many_gpu_experts(plan: &Plan) -> Option<Fault> {
    let experts = plan.config().ok()?.experts?;
    let asked =
        flags::GPU_EXPERTS.number::<u32>(&plan.command).given().filter(|&asked| asked > experts)?;
    let message =
        format!("{asked} GPU experts are asked for in each layer, and the model has {experts}");
    let finding = BAD_VALUE.page.warning(flags::GPU_EXPERTS.name(), message);
    let finding = finding.evidence("so every expert goes to the GPU, and none to the CPU");
    // With no GPU to measure, the fit is only a note, which must not hide this.
    let finding = if plan.gpus().is_empty() { finding } else { finding.caused_by("fit.vram") };
    Some(finding.mended_by([Edit::set(flags::GPU_EXPERTS, experts)]))
}
