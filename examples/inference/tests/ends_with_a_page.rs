//! The README's first command.

#[test]
fn the_example_prints_its_profile_and_ends_with_a_page() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_inference"));
    let output = command.env_clear().current_dir(&folder).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(stderr.starts_with("kernspan: tracing to") && stderr.lines().count() == 1, "{stderr}");
    for (name, calls) in
        [("inference", "100"), ("decode", "300"), ("matmul", "1,604"), ("reload", "1")]
    {
        let has_them = |line: &str| line.split_whitespace().take(2).eq([name, calls]);
        assert!(stdout.lines().any(has_them), "{stdout}");
    }
    assert!(stdout.contains("blocked: lock"), "{stdout}");
    assert!(stdout.ends_with("inference.html in a browser\n"), "{stdout}");
    let page = std::fs::read_to_string(folder.path().join("inference.html")).unwrap();
    assert!(page.contains("tiny::op::cpu") && page.contains("gen_ai.usage.input_tokens"));
}
