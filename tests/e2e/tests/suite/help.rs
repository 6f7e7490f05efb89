//! `--help` and completions.

use kernspan_tests::{Program, built};

fn stdout(arguments: &[&str]) -> String {
    let words =
        [built("kernspan").into_os_string()].into_iter().chain(arguments.iter().map(Into::into));
    Program::external(words).run().succeeded().stdout.clone()
}

fn subcommands() -> Vec<String> {
    let help = stdout(&["--help"]);
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = lines.map_while(|line| line.split_whitespace().next());
    let names = Vec::from_iter(names.filter(|name| *name != "help").map(str::to_owned));
    assert!(names.contains(&"run".to_owned()), "{help}");
    names
}

#[test]
fn each_subcommand_has_an_example_whose_options_exist() {
    for name in subcommands() {
        let help = stdout(&[&name, "--help"]);
        let (options, examples) = help.split_once("\nExample").expect(&name);
        let uses = Vec::from_iter(examples.split(&format!("kernspan {name}")).skip(1));
        assert!(!uses.is_empty(), "{help}");
        for words in uses.into_iter().filter_map(|rest| rest.split(['\n', '|', ')']).next()) {
            let ours = words.split(' ').take_while(|word| *word != "--");
            for option in ours.filter(|word| word.starts_with("--")) {
                assert!(options.contains(option), "{option} in {help}");
            }
        }
    }
}

#[test]
fn bash_completes_subcommands_and_options() {
    let complete = |line: &str| {
        let script = format!(
            r#"source <("$0" completions bash); COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _kernspan kernspan "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        let bash =
            Program::external(["bash".into(), "-c".into(), script.into(), built("kernspan")]);
        bash.run().succeeded().stdout.clone()
    };
    assert_eq!(complete("kernspan mar"), "markers\n");
    assert_eq!(complete("kernspan run --endp"), "--endpoint\n");
    assert_eq!(complete("kernspan run --keep s"), "slow\n");
}

#[test]
fn other_shells_get_every_subcommand() {
    for script in ["zsh", "fish"].map(|shell| stdout(&["completions", shell])) {
        assert!(subcommands().iter().all(|name| script.contains(name)), "{script}");
    }
}
