//! The README's first command.

#[test]
fn the_example_prints_its_phases_and_operators() {
    let output =
        std::process::Command::new(env!("CARGO_BIN_EXE_inference")).env_clear().output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.lines().all(|line| line.starts_with("kernspan: tracing to ")), "{stderr}");
    let stdout = String::from_utf8(output.stdout).unwrap();
    let labels: Vec<String> = stdout
        .lines()
        .map(|line| line.chars().take(26).collect::<String>().trim_end().into())
        .collect();
    let start =
        ["load", "inference", "├─ preprocess", "├─ prefill", "│  ├─ attention", "│  │  ├─ matmul"];
    assert_eq!(labels[..6], start);
    assert!(stdout.contains("m=26  k=128  n=384") && stdout.contains("20 exported"), "{stdout}");
}
