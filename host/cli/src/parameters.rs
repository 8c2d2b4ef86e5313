//! A recipe's own arguments, parsed as its manifest describes them.

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::error::ContextKind;
use clap::{Arg, ArgAction, CommandFactory};
use probebox_diagnostic::usage;
use probebox_output::Value;
use probebox_policy::{Manifest, Parameter, ParameterType};

use crate::args::{self, usage_error};
use crate::render::escape::{self, escaped};

/// Each parameter's name and values. Asking for help is a [`clap::Error`], and a mistake a usage error.
pub fn parse(
    manifest: &Manifest,
    invoked_as: &str,
    args: &[String],
) -> Result<Vec<(String, Vec<Value>)>> {
    let invocation = format!("probebox run {}", escaped(invoked_as));
    let matches = clap::Command::new(&invocation)
        .no_binary_name(true)
        .max_term_width(100)
        .about(Vec::from_iter(escape::lines(manifest.about.trim())).join("\n"))
        .after_help("probebox's own options come before the recipe: see `probebox run --help`.")
        .args(manifest.parameters.iter().map(argument))
        .try_get_matches_from(args)
        .map_err(|error| explain(error, &invocation))?;
    let values = |parameter: &Parameter| match parameter.kind {
        ParameterType::Flag => Ok(vec![Value::Boolean(matches.get_flag(&parameter.name))]),
        _ => (matches
            .get_many::<String>(&parameter.name)
            .into_iter()
            .flatten())
        .map(|text| parameter.parse(text))
        .collect::<Result<_>>(),
    };
    let named = |parameter: &Parameter| Ok((parameter.name.clone(), values(parameter)?));
    manifest.parameters.iter().map(named).collect()
}

fn argument(parameter: &Parameter) -> Arg {
    let mut arg = Arg::new(&parameter.name)
        .help(escaped(&parameter.help.replace('\n', " ")))
        .required(parameter.required);
    if !parameter.positional {
        arg = arg.long(&parameter.name).short(parameter.short);
    }
    let placeholder = match parameter.kind {
        ParameterType::Flag => return arg.action(ArgAction::SetTrue),
        ParameterType::Integer if !parameter.positional => "N",
        ParameterType::Duration if !parameter.positional => "TIME",
        _ => &parameter.name.to_uppercase(),
    };
    if parameter.repeated {
        arg = arg.action(ArgAction::Append);
    }
    arg = arg
        .value_name(placeholder.to_owned())
        .allow_negative_numbers(true)
        .default_values(&parameter.default);
    let parameter = parameter.clone();
    match parameter.kind {
        ParameterType::Choice => arg.value_parser(PossibleValuesParser::new(parameter.choices)),
        _ => arg.value_parser(move |text: &str| parameter.parse(text).map(|_| text.to_owned())),
    }
}

fn explain(error: clap::Error, invocation: &str) -> anyhow::Error {
    let stray = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    if let Some(option) = stray.filter(|option| is_host_option(option)) {
        return usage(format!("the recipe has no option {option}"))
            .help("probebox's own options come before the recipe's name")
            .into();
    }
    usage_error(error, &format!("see `{invocation} --help`"))
}

fn is_host_option(option: &str) -> bool {
    let is_it = |arg: &Arg| {
        let long = arg.get_long().map(|long| format!("--{long}"));
        let short = arg.get_short().map(|short| format!("-{short}"));
        [long, short].iter().flatten().any(|name| name == option)
    };
    let command = args::Cli::command();
    (command.find_subcommand("plan")).is_some_and(|plan| plan.get_arguments().any(is_it))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANIFEST: &str = r#"
        format = 1
        name = "demo"
        version = "1"
        parameter = [
            { name = "place", type = "text", positional = true, required = true, repeated = true },
            { name = "port", type = "integer", short = "P", repeated = true, default = [80, 443] },
            { name = "every", type = "duration" },
            { name = "loud", type = "flag" },
            { name = "as", type = "choice", choices = ["text", "svg"], default = "text" },
        ]"#;

    fn parsed(line: &str) -> String {
        let args: Vec<_> = line.split_whitespace().map(str::to_owned).collect();
        match parse(
            &Manifest::parse(MANIFEST.as_bytes()).unwrap(),
            "demo",
            &args,
        ) {
            Ok(parameters) => format!("{parameters:?}").replace("Value::", ""),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn arguments_get_their_types_and_defaults() {
        assert_eq!(
            parsed("a --every 2ms b"),
            r#"[("place", [Text("a"), Text("b")]), ("port", [Signed(80), Signed(443)]), ("every", [Unsigned(2000000)]), ("loud", [Boolean(false)]), ("as", [Text("text")])]"#
        );
        assert!(
            parsed("a -P -22 --loud")
                .contains(r#"[Signed(-22)]), ("every", []), ("loud", [Boolean(true)])"#)
        );
    }

    #[test]
    fn a_mistake_names_the_argument_and_the_next_step() {
        for (line, expected) in [
            ("", "<PLACE>...\nhelp: see `probebox run demo --help`"),
            ("a --every 5", "`5` is not a duration with a unit"),
            ("a --as png", "text, svg"),
            ("a --lod", "help: did you mean `--loud`?"),
            ("a --duration 5s", "come before the recipe"),
        ] {
            assert!(parsed(line).contains(expected), "{}", parsed(line));
        }
    }
}
